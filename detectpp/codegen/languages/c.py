"""Prints C99 that also compiles as C++."""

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
    """The printer for C."""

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
        """Return the C type for one of the types of `expressions`."""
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
        if node.op in ("min", "max") and self._is_precise:  # libm's functions for doubles need no helper
            return f"f{node.op}({', '.join(map(self.code, node.args))})", UNARY + 1
        return super()._text(node)

    def number(self, value: float) -> str:
        if isinf(value):
            return "INFINITY" if value > 0 else "-INFINITY"
        if isinstance(value, int) or self._is_precise:
            return repr(value)
        return f"{np.float32(value)!s}f"

    def string(self, text: str) -> str:
        """Return a string literal. Bytes outside ASCII are written in octal, which every compiler reads alike."""
        characters = []
        for byte in text.encode(errors="replace"):
            if byte in b'"\\?':  # a ? could start a trigraph
                characters.append("\\" + chr(byte))
            elif 32 <= byte < 127:
                characters.append(chr(byte))
            else:
                characters.append(f"\\{byte:03o}")
        return f'"{"".join(characters)}"'

    def constant_name(self, constant: Constant) -> str:
        return PREFIX.upper() + constant.name if constant.is_public else constant.name

    def function_name(self, function: Function) -> str:
        return PREFIX + function.name if function.is_public else function.name

    def _is_local(self, record: Expr) -> bool:
        """Return True if a record is a local variable, and False if it is a pointer parameter."""
        return bool(self._function and record not in self._function.parameters)

    def member(self, record: Expr, name: str) -> str:
        return f"{record.value}{'.' if self._is_local(record) else '->'}{name}"

    def argument(self, value: Expr) -> str:
        needs_address = value.type in _RECORDS and self._is_local(value)
        return f"&{self.code(value)}" if needs_address else self.code(value)

    def members(self, record: str, remarks: Mapping[str, str]) -> list[tuple[str, str, str]]:
        """Return the type, names and comment of each line of a struct. A name in `remarks` starts a new line."""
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
        """Return a list of parameters. Records are passed as pointers, which are const unless named in `changed`."""

        def declared(variable: Expr) -> str:
            if variable.type == "outputs":
                return f"const {PREFIX}output *outputs"
            if variable.type in _RECORDS:
                qualifier = "" if variable.value in (*changed, "found") else "const "
                return f"{qualifier}{self.type(variable.type)} *{variable.value}"
            return f"{self.type(variable.type)} {variable.value}"

        return ", ".join(map(declared, variables)) or "void"

    def function(self, function: Function) -> list[str]:
        changed = [parameter.value for parameter in function.parameters if function.changes(parameter)]
        parameters = self.parameters(function.parameters, changed)
        signature = f"{self.type(function.type)} {self.function_name(function)}({parameters})"
        if not function.is_public:
            signature = f"static {signature}"
        body = self.statements(function.statements)
        if not function.doc and len(body) == 1:
            return [f"{signature} {{ {body[0]} }}"]
        definition = [signature + " {", *indented(body), "}"]
        return definition if function.is_public else [f"// {function.doc}", *definition]

    def constant(self, constant: Constant) -> list[str]:
        name, value = self.constant_name(constant), constant.value
        if not isinstance(value, tuple):
            return [f"#define {name} {self.code(value, UNARY + 1)}{self.remark(constant)}"]
        sizes = "".join(f"[{size}]" for size in np.shape(value))
        return self.table(
            value, "{}", f"static const {self.type(constant.type)} {name}{sizes} = ", ";" + self.remark(constant)
        )
