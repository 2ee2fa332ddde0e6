"""Prints Python 3.8 with NumPy. A formula takes arrays with a value for each row, and a loop becomes a leading axis."""

import json
from math import isinf

from detectpp.codegen.expressions import REAL, Constant, Expr, expr
from detectpp.codegen.functions import Function, Statement
from detectpp.codegen.languages.printer import (
    AND,
    ATOM,
    COMMON_FORMS,
    COMPARISON,
    CONDITIONAL,
    OR,
    PRODUCT,
    SUM,
    Form,
    Printer,
    indented,
    infix,
)

_MATHS = ("ceil", "cos", "exp", "floor", "log", "sin", "sqrt", "tanh")
_SCALAR_FORMS = {
    **{name: Form(f"math.{name}({{0}})") for name in _MATHS},
    **{
        name: Form(f"{name.removeprefix('whole_')}({{0}}, {{1}})")
        for name in ("pow", "min", "max", "whole_min", "whole_max")
    },
    "and": Form("{0} and {1}", AND, (AND, AND)),
    "or": Form("{0} or {1}", OR, (OR, OR)),
    "where": Form("{1} if {0} else {2}", CONDITIONAL, (OR, OR, CONDITIONAL)),
    "rint": Form("round({0})"),
    "clamp": Form("min({2}, max({1}, {0}))"),
    "to_int": Form("int(min({2}, max({1}, {0})))"),
    "to_real": Form("float({0})"),
    "widen": Form("int({0})"),
}
"""The forms for functions that run once for each frame, on plain numbers and not arrays."""


class Python(Printer):
    """The printer for Python."""

    comment_mark = "#"
    blank_lines = 2
    forms = COMMON_FORMS | {
        **{name: Form(f"np.{name}({{0}})") for name in (*_MATHS, "rint")},
        **{name: Form("np.minimum({0}, {1})") for name in ("min", "whole_min")},
        **{name: Form("np.maximum({0}, {1})") for name in ("max", "whole_max")},
        "//": infix("//", PRODUCT),
        "and": Form("{0} & {1}", COMPARISON, (SUM, SUM)),
        "or": Form("{0} | {1}", COMPARISON, (SUM, SUM)),
        "where": Form("np.where({0}, {1}, {2})"),
        "abs": Form("abs({0})"),
        "pow": Form("np.power({0}, {1})"),
        "clamp": Form("clamp({0}, {1}, {2})"),
        "to_int": Form("clamp({0}, {1}, {2}).astype(int)"),
        "is_finite": Form("np.isfinite({0})"),
        "tensor": Form("{0}[{1}]"),
        "length": Form("{0}.size"),
        **{name: Form("{0}.astype(np.float32)", operands=(ATOM,)) for name in ("from_half", "from_wide", "to_real")},
        "widen": Form("{0}.astype(int)", operands=(ATOM,)),
        "float_at": Form("float_at({0}, {1})"),
        "same": None,
        "single": None,
    }

    def __init__(self) -> None:
        super().__init__()
        self._is_in_loop = False

    def form(self, node: Expr) -> Form | None:
        if self._function and self._function.is_scalar and not self._is_in_loop and node.op in _SCALAR_FORMS:
            if node.op in ("ceil", "floor", "rint") and not self._function.is_precise:  # the number may be NaN
                return self.forms[node.op]
            self.used.add("math" if _SCALAR_FORMS[node.op].text.startswith("math.") else "")
            return _SCALAR_FORMS[node.op]
        if node.op in ("clamp", "to_int"):
            self.used.add("array_clamp")
        if node.op in ("and", "or") and node.args[0].op == node.op:
            return self.forms[node.op]._replace(operands=(COMPARISON, SUM))  # type: ignore[union-attr]
        if node.op == "index" and node.args[0].op == "member":  # the member holds the values of all iterations
            return None
        return super().form(node)

    def can_break(self, depth: int) -> bool:
        return depth > 0

    def number(self, value: float) -> str:
        return ("np.inf" if value > 0 else "-np.inf") if isinf(value) else repr(value)

    def string(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)

    def statement(self, statement: Statement) -> list[str]:
        kind, target, value = statement.kind, statement.target, statement.value
        if kind == "new" and target:
            return [f"{target.value} = {'Boxes' if target.type == 'box' else 'SimpleNamespace'}()"]
        assert value
        if not target:
            return [f"return {self.code(value)}"]
        if kind == "for":
            return self._loop(statement, target, value)
        if kind in ("let", "set"):
            return [f"{self.code(target)} = {self.code(value)}"]
        return [f"{self.code(target)} = {self._folded(statement, value)}"]

    def _loop(self, loop: Statement, counter: Expr, end: Expr) -> list[str]:
        """Return a loop's body as array operations. The counter becomes a column, which broadcasts over the rows."""
        self._is_in_loop = True
        first = loop.first or expr(0)
        bounds = [end] if first.is_number(0) else [first, end]
        # The bounds are printed even if the counter is not used, because that records their constants.
        definition = f"{counter.value} = np.arange({', '.join(map(self.code, bounds))})[:, None]"
        is_used = any(counter in inner.variables() and not _only_indexes(inner, counter) for inner in loop.body)
        lines = self.statements(loop.body)
        self._is_in_loop = False
        return [definition, *lines] if is_used else lines

    def _folded(self, fold: Statement, value: Expr) -> str:
        """Return the NumPy reduction over the loop's axis."""
        first = fold.first or expr(0)
        if fold.kind == "min":
            return f"int({self.code(value, ATOM)}.min(initial={self.code(first)}))"
        if fold.kind != "argmax":
            return f"{self.code(value, ATOM)}.{fold.kind}(0)"
        without_nan = self.code(value, ATOM) if value.is_whole else f"np.fmax({self.code(value)}, -np.inf)"
        return f"{without_nan}.argmax(0)" + ("" if first.is_number(0) else f" + {self.code(first)}")

    def function(self, function: Function) -> list[str]:
        outer, self._is_in_loop = self._is_in_loop, False
        body = self.statements(function.statements)
        if function.doc:
            body.insert(0, f'"""{function.doc}"""')
        self._is_in_loop = outer
        return [f"def {function.name}({self.parameters(function.parameters)}):", *indented(body)]

    def constant(self, constant: Constant) -> list[str]:
        start, end, value = f"{constant.name} = ", self.remark(constant), constant.value
        if not isinstance(value, tuple):
            return [start + self.number(value) + end]
        if constant.is_by_level:
            return self.table(value, "[]", start, end)
        return self.table(value, "[]", start + "np.array(", (", np.float32)" if constant.type == REAL else ")") + end)


def _only_indexes(statement: Statement, counter: Expr) -> bool:
    """Return True if a statement uses the loop's counter only to index arrays of a record."""
    nodes = [node for part in (statement.target, statement.value) if part for node in part.walk()]
    return nodes.count(counter) == sum(node.op == "index" and node.args[0].op == "member" for node in nodes)
