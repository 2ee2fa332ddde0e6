"""Prints the statements that are the same in C and JavaScript."""

from dataclasses import replace
from math import inf

from detectpp.codegen.expressions import REAL, Expr, expr, variable
from detectpp.codegen.functions import Statement
from detectpp.codegen.languages.printer import (
    AND,
    ATOM,
    COMMON_FORMS,
    COMPARISON,
    CONDITIONAL,
    OR,
    Form,
    Printer,
    folds_of,
    indented,
    infix,
)

BRACES_FORMS = COMMON_FORMS | {
    "and": Form("{0} && {1}", AND, (AND, AND)),
    "or": Form("{0} || {1}", OR, (COMPARISON, COMPARISON)),
    "where": Form("{0} ? {1} : {2}", CONDITIONAL, (OR, OR, CONDITIONAL)),
    "//": infix("/", COMMON_FORMS["/"].precedence),
}


class Braces(Printer):
    """The base class of the printers for C and JavaScript."""

    comment_mark = "//"

    def declaration(self, target: Expr, is_changed: bool) -> str:
        """Return a variable's declaration, up to but not including the `=`."""
        raise NotImplementedError

    def new(self, record: Expr) -> list[str]:
        """Return the lines that define an empty record."""
        raise NotImplementedError

    def any(self, flag: str, condition: str) -> str:
        """Return the statement that sets a flag if a condition is true."""
        raise NotImplementedError

    def form(self, node: Expr) -> Form | None:
        if node.op == "or" and node.args[0].op == "or":
            return BRACES_FORMS["or"]._replace(operands=(OR, COMPARISON))
        return super().form(node)

    def statement(self, statement: Statement) -> list[str]:
        kind, target, value = statement.kind, statement.target, statement.value
        if kind == "new" and target:
            return self.new(target)
        assert value
        if kind == "require":
            return [f"if (!{self.code(value, ATOM)}) return;"]
        if kind == "if":
            return self._with_body(f"if ({self.code(value)})", statement)
        if not target:
            return [f"return {self.code(value)};" if kind == "return" else f"{self.code(value)};"]
        if kind == "let":
            return [f"{self.declaration(target, is_changed=False)} = {self.code(value)};"]
        if kind == "set":
            return [f"{self.code(target)} = {self.code(value)};"]
        if kind == "for":
            return self._loop(statement, target, value)
        if kind == "each":
            return self._each(statement, target, value)
        return self._fold(kind, target, value)

    def _with_body(self, header: str, statement: Statement) -> list[str]:
        return [header + " {", *indented(self.statements(statement.body)), "}"]

    def _loop(self, loop: Statement, counter: Expr, end: Expr) -> list[str]:
        """Return a `for` loop, preceded by the declarations of its reductions."""
        lines, name, self._counter = [], self.code(counter), counter
        for fold in folds_of(loop):
            assert fold.target and fold.first
            lines.append(f"{self.declaration(fold.target, is_changed=True)} = {self.code(fold.first)};")
            if fold.kind == "argmax":
                lines.append(f"{self.declaration(variable('highest', REAL), is_changed=True)} = {self.code(-inf)};")
        first = f"{self.declaration(counter, is_changed=True)} = {self.code(loop.first or expr(0))}"
        return [*lines, *self._with_body(f"for ({first}; {name} < {self.code(end, COMPARISON + 1)}; {name}++)", loop)]

    def _each(self, loop: Statement, index: Expr, search: Expr) -> list[str]:
        """Return a loop over the indices that `next_above` finds. Each search starts after the previous index."""
        next_index = self.code(replace(search, args=(*search.args, index)))
        name, end = self.code(index), self.code(search.args[2])
        return self._with_body(
            f"for ({self.declaration(index, True)} = 0; ({name} = {next_index}) < {end}; {name}++)", loop
        )

    def _fold(self, kind: str, target: Expr, value: Expr) -> list[str]:
        """Return the lines that update a reduction in one iteration."""
        name = self.code(target)
        if kind == "sum":
            return [f"{name} += {self.code(value)};"]
        if kind == "any":
            return [self.any(name, self.code(value))]
        temporary = variable("value", REAL if kind == "argmax" else value.type)
        line = f"{self.declaration(temporary, is_changed=False)} = {self.code(value)};"
        if kind == "argmax":
            return [
                line,
                "if (value > highest) {",
                *indented(["highest = value;", f"{name} = {self.code(self._counter)};"]),
                "}",
            ]
        return [line, f"if (value {'>' if kind == 'max' else '<'} {name}) {name} = value;"]
