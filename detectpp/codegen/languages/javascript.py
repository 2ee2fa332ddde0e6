"""Prints JavaScript: an ES module that works on typed arrays."""

import json
import re
from math import isinf

from detectpp.codegen.expressions import Constant, Expr
from detectpp.codegen.functions import Function, Statement
from detectpp.codegen.languages.braces import BRACES_FORMS, Braces
from detectpp.codegen.languages.printer import COMPARISON, PRODUCT, Form, indented, infix

_MATH = ("abs", "ceil", "cos", "exp", "floor", "log", "sin", "sqrt", "tanh")
_ARRAYS = {"float16": "Uint16Array", "int64": "BigInt64Array", "uint64": "BigUint64Array"}


class JavaScript(Braces):
    """The printer for JavaScript."""

    forms = BRACES_FORMS | {
        **{name: Form(f"Math.{name}({{0}})") for name in _MATH},
        **{
            name: Form(f"Math.{name.removeprefix('whole_')}({{0}}, {{1}})")
            for name in ("pow", "min", "max", "whole_min", "whole_max")
        },
        "==": infix("===", COMPARISON),
        "!=": infix("!==", COMPARISON),
        "//": Form("Math.floor({0} / {1})", operands=(PRODUCT, PRODUCT + 1)),
        "rint": Form("roundToEven({0})"),
        "clamp": Form("clamp({0}, {1}, {2})"),
        "to_int": Form("clamp({0}, {1}, {2})"),
        "is_finite": Form("Number.isFinite({0})"),
        "tensor": Form("{0}[{1}]"),
        "length": Form("{0}.length"),
        "from_half": Form("fromHalf({0})"),
        "from_wide": Form("Number({0})"),
        "float_at": Form("floatAt({0}, {1})"),
        "keep": Form("{0}.push({1})"),
        "next_above": Form("nextAbove({0}, {1}, {4}, {2}, {3})"),
        "same": None,
        "widen": None,
        "to_real": None,
        "single": Form("Math.fround({0})"),
    }

    def array(self, dtype: str) -> str:
        """Return the name of the typed array for a NumPy type."""
        return _ARRAYS.get(dtype) or f"{dtype.capitalize()}Array"

    def name(self, name: str) -> str:
        return re.sub("_(.)", lambda match: match[1].upper(), name)

    def number(self, value: float) -> str:
        return ("Infinity" if value > 0 else "-Infinity") if isinf(value) else repr(value)

    def string(self, text: str) -> str:
        return json.dumps(text, ensure_ascii=not text.isprintable())

    def declaration(self, target: Expr, is_changed: bool) -> str:
        return f"{'let' if is_changed else 'const'} {self.code(target)}"

    def new(self, record: Expr) -> list[str]:
        return [f"const {record.value} = {{}};"]

    def any(self, flag: str, condition: str) -> str:
        return f"if ({condition}) {flag} = 1;"

    def statement(self, statement: Statement) -> list[str]:
        """Return the lines of a statement. Before a loop, create the arrays that it fills in a new record."""
        is_new = self._function and any(other.kind == "new" for other in self._function.statements)
        filled = [inner.target.args[0] for inner in statement.body if is_new and inner.kind == "set" and inner.target]
        return [*(f"{self.code(array)} = [];" for array in filled), *super().statement(statement)]

    def function(self, function: Function) -> list[str]:
        name, parameters = self.function_name(function), self.parameters(function.parameters)
        if not function.doc and len(function.statements) == 1 and (result := function.statements[0].value):
            return [f"const {name} = ({parameters}) => {self.code(result)};"]
        prefix = "export " if function.is_public else ""
        signature = f"{prefix}function {name}({parameters}) {{"
        comment = f"/** {function.doc} */" if function.is_public else f"// {function.doc}"
        return [comment, signature, *indented(self.statements(function.statements)), "}"]

    def constant(self, constant: Constant) -> list[str]:
        prefix = "export " if constant.is_public else ""
        start, end = f"{prefix}const {constant.name} = ", ";" + self.remark(constant)
        if isinstance(constant.value, tuple):
            return self.table(constant.value, "[]", start, end)
        return [start + self.number(constant.value) + end]
