"""C99 that also compiles as C++."""

from collections.abc import Mapping, Sequence
from math import isinf

import numpy as np

from detectpp.codegen.expressions import BOOL, INT, REAL, Constant, Expr
from detectpp.codegen.functions import Function
from detectpp.codegen.languages.braces import BRACES_FORMS, Braces
from detectpp.codegen.languages.printer import CONDITIONAL, PRODUCT, UNARY, Form, indented

PREFIX = "decoder_"
_RECORDS = {name: PREFIX + name for name in ("box", "placement", "settings")}
_RECORDS |= {"axis": "mask_axis", "taps": "mask_taps", "found": "box_list"}
_TYPES = {INT: "int", BOOL: "int", "void": "void", "float32": "float", "float64": "double", "float16": "uint16_t"}
_LIBM = {name: name for name in ("ceil", "cos", "exp", "floor", "log", "pow", "rint", "sin", "sqrt", "tanh")}
_LIBM |= {"abs": "fabs"}


class C(Braces):
    forms = BRACES_FORMS | {
        "min": Form("smaller({0}, {1})"),
        "max": Form("larger({0}, {1})"),
        "clamp": Form("clamp({0}, {1}, {2})"),
        "whole_min": Form("{0} < {1} ? {0} : {1}", CONDITIONAL, (PRODUCT - 1,) * 2),
        "whole_max": Form("{0} > {1} ? {0} : {1}", CONDITIONAL, (PRODUCT - 1,) * 2),
        "is_finite": Form("isfinite({0})"),
        "from_half": Form("from_half({0})"),
        "from_wide": Form("(float){0}", UNARY, (UNARY,)),
        "float_at": Form("float_at({0}, {1})"),
        "keep": Form("keep({0}, &{1})"),
        "next_above": Form("next_above({0} + {1}, {4}, {2}, {3})", operands=(UNARY,)),
        "same": None,
        "single": None,
        "widen": None,
    }

    @property
    def _is_precise(self) -> bool:
        return bool(self._function and self._function.is_precise)

    def type(self, name: str) -> str:
        if name.endswith("[]"):
            return f"const {self.type(name[:-2])} *"
        if name == REAL:
            return "double" if self._is_precise else "float"
        return _TYPES.get(name) or _RECORDS.get(name) or f"{name}_t"

    def form(self, node: Expr) -> Form | None:
        if node.op in _LIBM:
            return Form(f"{_LIBM[node.op]}{'' if self._is_precise else 'f'}({', '.join(['{}'] * len(node.args))})")
        if node.op == "/" and all(arg.is_whole for arg in node.args):
            return Form(f"({self.type(REAL)}){{0}} / {{1}}", PRODUCT, (UNARY, UNARY))
        if node.op == "to_real":
            return Form(f"({self.type(REAL)}){{0}}", UNARY, (UNARY,))
        if node.op == "to_int":
            self.used.add("clamp")
            return Form(f"({self.type(node.type)})clamp({{0}}, {{1}}, {{2}})", UNARY)
        if node.op == "tensor":
            return Form(f"({self.type(node.type)}){{0}}[{{1}}].data", UNARY)
        return super().form(node)

    def _text(self, node: Expr) -> tuple[str, int]:
        if node.op == "length":
            tensor = node.args[0]
            return f"(int)(outputs[{self.code(tensor.args[1])}].bytes / sizeof({self.type(tensor.type[:-2])}))", UNARY
        if node.op in ("min", "max") and self._is_precise:  # which need no helper
            return f"f{node.op}({', '.join(map(self.code, node.args))})", UNARY + 1
        return super()._text(node)

    def number(self, value: float) -> str:
        if isinf(value):
            return "INFINITY" if value > 0 else "-INFINITY"
        if isinstance(value, int) or self._is_precise:
            return repr(value)
        return f"{np.float32(value)!s}f"

    def string(self, text: str) -> str:
        """Bytes outside ASCII are octal, which every compiler reads alike. A `?` could start a trigraph."""
        encoded = text.encode(errors="replace")
        letters = (
            "\\" + chr(byte) if byte in b'"\\?' else chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}"
            for byte in encoded
        )
        return f'"{"".join(letters)}"'

    def constant_name(self, constant: Constant) -> str:
        return PREFIX.upper() * constant.is_public + constant.name

    def function_name(self, function: Function) -> str:
        return PREFIX * function.is_public + function.name

    def _is_value(self, record: Expr) -> bool:
        """Return whether a record is a variable of the function, and not a pointer that it was given."""
        return bool(self._function and record not in self._function.parameters)

    def member(self, record: Expr, name: str) -> str:
        return f"{record.value}{'.' if self._is_value(record) else '->'}{name}"

    def argument(self, value: Expr) -> str:
        return "&" * (value.type in _RECORDS and self._is_value(value)) + self.code(value)

    def members(self, record: str, remarks: Mapping[str, str]) -> list[tuple[str, str, str]]:
        """Return the type, the names and the remark of each line of a struct. A name among `remarks` starts a line."""
        lines: list[tuple[str, str, str]] = []
        for name, member in self.records[record].items():
            type, declared = self.type(member.type), name + (f"[{self.code(member.length)}]" if member.length else "")
            if lines and lines[-1][0] == type and name not in remarks:
                lines[-1] = type, f"{lines[-1][1]}, {declared}", lines[-1][2]
            else:
                lines.append((type, declared, remarks.get(name, "")))
        return lines

    def declaration(self, target: Expr, is_changed: bool) -> str:
        type = self.type(target.type)
        if type.endswith("*"):
            return f"{type}{target.value}"
        return f"{'' if is_changed or target.type in _RECORDS else 'const '}{type} {target.value}"

    def new(self, record: Expr) -> list[str]:
        return [f"{self.type(record.type)} {record.value};"]

    def any(self, flag: str, condition: str) -> str:
        return f"{flag} |= {condition};"

    def parameters(self, variables: Sequence[Expr], changed: Sequence[str] = ()) -> str:
        def declared(each: Expr) -> str:
            if each.type == "outputs":
                return f"const {PREFIX}output *outputs"
            if each.type in _RECORDS:
                return f"{'' if each.value in (*changed, 'found') else 'const '}{self.type(each.type)} *{each.value}"
            return f"{self.type(each.type)} {each.value}"

        return ", ".join(map(declared, variables)) or "void"

    def function(self, function: Function) -> list[str]:
        changed = [each.value for each in function.parameters if function.changes(each)]
        parameters = self.parameters(function.parameters, changed)
        head = f"{self.type(function.type)} {self.function_name(function)}({parameters})"
        head, body = "static " * (not function.is_public) + head, self.block(function.statements)
        if not function.doc and len(body) == 1:
            return [f"{head} {{ {body[0]} }}"]
        return [*([] if function.is_public else [f"// {function.doc}"]), head + " {", *indented(body), "}"]

    def constant(self, constant: Constant) -> list[str]:
        name, value = self.constant_name(constant), constant.value
        if not isinstance(value, tuple):
            return [f"#define {name} {self.code(value, UNARY + 1)}{self.remark(constant)}"]
        sizes = "".join(f"[{size}]" for size in np.shape(value))
        return self.table(
            value, "{}", f"static const {self.type(constant.type)} {name}{sizes} = ", ";" + self.remark(constant)
        )
