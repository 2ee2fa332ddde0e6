"""Holds the base class of the printers. A printer records what it prints, so that only used names get definitions."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from detectpp.codegen.expressions import Constant, Expr, Value, expr
from detectpp.codegen.functions import FOLDS, Function, Statement

WIDTH = 110
INDENT = "    "
CONDITIONAL, OR, AND, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)
"""The levels of operator precedence, lowest first."""
_BREAK_AFTER = ((",", ";"), ("?", ":"), ("||", "&&", "&", "|", "and", "or"), ("+", "-"), ("*", "/"))
"""The marks after which a long line may be broken, best first."""


class Form(NamedTuple):
    """The syntax of an operation: a format string, its precedence, and the precedence that each operand needs."""

    text: str
    precedence: int = ATOM
    operands: tuple[int, ...] = ()


def infix(symbol: str, precedence: int) -> Form:
    """Return the form of a left-associative binary operator. Comparisons do not associate at all."""
    left = precedence + 1 if precedence == COMPARISON else precedence
    return Form(f"{{0}} {symbol} {{1}}", precedence, (left, precedence + 1))


COMMON_FORMS = {
    **{symbol: infix(symbol, SUM) for symbol in "+-"},
    **{symbol: infix(symbol, PRODUCT) for symbol in "*/%"},
    **{symbol: infix(symbol, COMPARISON) for symbol in ("<", "<=", ">", ">=", "==", "!=")},
    "negate": Form("-{0}", UNARY, (ATOM,)),
    "index": Form("{0}[{1}]", ATOM, (ATOM,)),
}


class Member(NamedTuple):
    """A member of a record of generated code."""

    type: str
    length: Expr | None  # of an array


class Printer:
    """The base class of the printers. A subclass supplies the syntax of one language."""

    forms: ClassVar[Mapping[str, Form | None]]  # None for an operation that needs no code in this language
    comment_mark: ClassVar[str]
    blank_lines: ClassVar[int] = 1  # between functions

    def __init__(self) -> None:
        self.used: set[str] = set()  # operations, some of which need a helper from the template
        self.constants: dict[str, Constant] = {}
        self.records: dict[str, dict[str, Member]] = {}
        self._definitions: dict[Function, str] = {}
        self._function: Function | None = None  # the function that is being printed

    def code(self, value: Value, min_precedence: int = CONDITIONAL) -> str:
        """Return an expression's source code, in parentheses if its precedence is below `min_precedence`."""
        text, precedence = self._text(expr(value))
        return text if precedence >= min_precedence else f"({text})"

    def _text(self, node: Expr) -> tuple[str, int]:
        """Return an expression's source code and its precedence."""
        match node.op:
            case "number":
                return self.number(node.value), UNARY if node.value < 0 else ATOM
            case "name":
                return self.name(node.value), ATOM
            case "constant":
                recorded = self.constants.setdefault(node.value.name, node.value)
                assert recorded.value == node.value.value, f"{recorded.name} has two values"
                return self.constant_name(recorded), ATOM
            case "member":
                return self.member(node.args[0], node.value), ATOM
            case "call":
                self._define(node.value)
                return f"{self.function_name(node.value)}({', '.join(map(self.argument, node.args))})", ATOM
        if not (form := self.form(node)):
            return self._text(node.args[0])
        self.used.add(node.op)
        operand_precedences = [*form.operands, *[CONDITIONAL] * len(node.args)]
        return form.text.format(*map(self.code, node.args, operand_precedences)), form.precedence

    def call(self, call: Expr, **given: str) -> str:
        """Return the source code of a call. A template may pass the text of some arguments in `given`."""
        self._define(call.value)
        pairs = zip(call.value.parameters, call.args, strict=True)
        arguments = [given.get(parameter.value) or self.code(argument) for parameter, argument in pairs]
        return f"{self.function_name(call.value)}({', '.join(arguments)})"

    def _define(self, function: Function) -> None:
        """Print a function's definition and store it, unless that was done before."""
        if function not in self._definitions:
            assert function.name not in (other.name for other in self._definitions), f"{function.name} is defined twice"
            outer, self._function = self._function, function
            self._record_members(function.statements)
            lines = [part for line in self.function(function) for part in self.wrapped(line)]
            self._definitions[function], self._function = "\n".join(lines), outer

    def _record_members(self, statements: Sequence[Statement], length: Expr | None = None) -> None:
        """Record the members that the statements assign to, so that their records can be declared."""
        for statement in statements:
            if statement.kind == "set" and statement.target:
                member = statement.target.args[0] if statement.target.op == "index" else statement.target
                declared = Member(statement.target.type, length if statement.target.op == "index" else None)
                self.records.setdefault(member.args[0].type, {}).setdefault(member.value, declared)
            self._record_members(statement.body, statement.value)

    def definitions(self) -> str:
        """Return the definitions of all the functions that were called, each after those that it calls."""
        return ("\n" * (self.blank_lines + 1)).join(self._definitions.values())

    def constant_definitions(self, is_public: bool) -> str:
        """Return the definitions of the public or the private constants that were used, with tables last."""
        self._function = None
        chosen = [constant for constant in self.constants.values() if constant.is_public == is_public]
        chosen.sort(key=lambda constant: isinstance(constant.value, tuple))
        return "\n".join(line for constant in chosen for line in self.constant(constant))

    def table(self, values: Any, brackets: str, start: str, end: str) -> list[str]:
        """Return the lines that define a table. If one line is too short, each row starts a line and is wrapped."""

        def text(value: Any) -> str:
            if not isinstance(value, tuple):
                return self.number(value)
            return brackets[0] + ", ".join(map(text, value)) + brackets[1]

        if len(line := start + text(values) + end) <= WIDTH:
            return [line]
        rows = list(map(text, values)) if isinstance(values[0], tuple) else [", ".join(map(text, values))]
        lines = [line for row in rows for line in textwrap.wrap(row + ",", WIDTH - len(INDENT))]
        return [start + brackets[0], *indented(lines), brackets[1] + end]

    def remark(self, constant: Constant) -> str:
        """Return the comment that follows a constant's definition, or ""."""
        return f"  {self.comment_mark} {constant.comment}" if constant.comment else ""

    def wrapped(self, line: str) -> list[str]:
        """Break a long line at the outermost commas or operators. Comments and lines with strings stay whole."""
        if len(line) <= WIDTH or line.lstrip().startswith((self.comment_mark, "/*", "*")) or re.search("[\"'`]", line):
            return [line]
        indent = line[: len(line) - len(line.lstrip())] + 2 * INDENT
        lines: list[str] = []
        depth = 0
        while len(line) > WIDTH:
            breaks = [point for point in _breaks(line[:WIDTH], depth) if self.can_break(point.depth)]
            if not breaks:
                break
            depth, _, column = min(breaks, key=lambda point: (point.depth, point.precedence, -point.column))
            lines.append(line[:column])
            line = indent + line[column + 1 :]
        return [*lines, line]

    def can_break(self, depth: int) -> bool:
        """Return True if a line may end inside this many brackets."""
        return True

    def statements(self, statements: Iterable[Statement]) -> list[str]:
        """Return the lines of several statements."""
        return [line for statement in statements for line in self.statement(statement)]

    def form(self, node: Expr) -> Form | None:
        """Return the syntax of a node's operation, or None to print only its first operand."""
        return self.forms[node.op]

    def name(self, name: str) -> str:
        """Return a snake_case name in the language's own style."""
        return name

    def constant_name(self, constant: Constant) -> str:
        return constant.name

    def function_name(self, function: Function) -> str:
        return self.name(function.name)

    def member(self, record: Expr, name: str) -> str:
        """Return the code that accesses a member of a record."""
        return f"{self.code(record)}.{self.name(name)}"

    def argument(self, value: Expr) -> str:
        """Return the code that passes a value to a function."""
        return self.code(value)

    def parameters(self, variables: Sequence[Expr]) -> str:
        """Return a function's list of parameters."""
        return ", ".join(map(self.code, variables))

    def number(self, value: float) -> str:
        """Return the literal for a number."""
        raise NotImplementedError

    def string(self, text: str) -> str:
        """Return a literal for any text."""
        raise NotImplementedError

    def statement(self, statement: Statement) -> list[str]:
        """Return the lines of a statement."""
        raise NotImplementedError

    def function(self, function: Function) -> list[str]:
        """Return the lines of a function's definition."""
        raise NotImplementedError

    def constant(self, constant: Constant) -> list[str]:
        """Return the lines of a constant's definition."""
        raise NotImplementedError


def indented(lines: Iterable[str]) -> list[str]:
    """Return the lines indented by one level."""
    return [INDENT + line for line in lines]


def folds_of(loop: Statement) -> list[Statement]:
    """Return the reductions in a loop's body."""
    return [statement for statement in loop.body if statement.kind in FOLDS]


class _Break(NamedTuple):
    """A space at which a line may be broken."""

    depth: int  # the number of open brackets
    precedence: int  # of the operator before it, as an index into `_BREAK_AFTER`
    column: int


def _breaks(line: str, depth: int) -> Iterator[_Break]:
    """Yield the possible breaks in the second half of a line that starts inside `depth` brackets."""
    for column, character in enumerate(line):
        if character in "([":
            depth += 1
        elif character in ")]":
            depth -= 1
        elif character == " " and column > WIDTH // 2:
            word = line[:column].rsplit(" ", 1)[-1]
            for precedence, marks in enumerate(_BREAK_AFTER):
                if word in marks or (precedence == 0 and word.endswith(marks)):
                    yield _Break(depth, precedence, column)
