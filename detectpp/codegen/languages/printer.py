"""What the printers share. A printer notes all that it prints, so that only what is used gets a definition."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from detectpp.codegen.expressions import Constant, Expr, Value, expr
from detectpp.codegen.functions import FOLDS, Function, Statement

WIDTH = 110
INDENT = "    "
CONDITIONAL, OR, AND, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)
"""How tightly an operator binds."""


class Form(NamedTuple):
    """How an operation is written: its text, how tightly that binds, and how tightly each operand must."""

    text: str
    binding: int = ATOM
    operands: tuple[int, ...] = ()


def infix(symbol: str, binding: int) -> Form:
    return Form(f"{{0}} {symbol} {{1}}", binding, (binding + (binding == COMPARISON), binding + 1))


COMMON_FORMS = {
    **{symbol: infix(symbol, SUM) for symbol in "+-"},
    **{symbol: infix(symbol, PRODUCT) for symbol in "*/%"},
    **{symbol: infix(symbol, COMPARISON) for symbol in ("<", "<=", ">", ">=", "==", "!=")},
    "negate": Form("-{0}", UNARY, (ATOM,)),
    "index": Form("{0}[{1}]", ATOM, (ATOM,)),
}


class Member(NamedTuple):
    type: str
    length: Expr | None  # of an array


class Printer:
    forms: ClassVar[Mapping[str, Form | None]]  # None for an operation that the language does by itself
    comment_mark: ClassVar[str]
    blank_lines: ClassVar[int] = 1  # between functions

    def __init__(self) -> None:
        self.used: set[str] = set()  # operations, some of which need a helper from the template
        self.constants: dict[str, Constant] = {}
        self.records: dict[str, dict[str, Member]] = {}
        self._definitions: dict[Function, str] = {}
        self._function: Function | None = None  # that is being printed

    def code(self, value: Value, least_binding: int = CONDITIONAL) -> str:
        """Return an expression's text, in brackets if it binds less tightly than its place needs."""
        text, binding = self._text(expr(value))
        return text if binding >= least_binding else f"({text})"

    def _text(self, node: Expr) -> tuple[str, int]:
        match node.op:
            case "number":
                return self.number(node.value), UNARY if node.value < 0 else ATOM
            case "name":
                return self.name(node.value), ATOM
            case "constant":
                known = self.constants.setdefault(node.value.name, node.value)
                assert known.value == node.value.value, f"{known.name} has two values"
                return self.constant_name(known), ATOM
            case "member":
                return self.member(node.args[0], node.value), ATOM
            case "call":
                self._define(node.value)
                return f"{self.function_name(node.value)}({', '.join(map(self.argument, node.args))})", ATOM
        if not (form := self.form(node)):
            return self._text(node.args[0])
        self.used.add(node.op)
        needs = [*form.operands, *[CONDITIONAL] * len(node.args)]
        return form.text.format(*map(self.code, node.args, needs)), form.binding

    def call(self, call: Expr, **given: str) -> str:
        """Return a call for a template, which may say how some arguments are written there."""
        self._define(call.value)
        pairs = zip(call.value.parameters, call.args, strict=True)
        arguments = [given.get(parameter.value) or self.code(argument) for parameter, argument in pairs]
        return f"{self.function_name(call.value)}({', '.join(arguments)})"

    def _define(self, function: Function) -> None:
        if function not in self._definitions:
            assert function.name not in (each.name for each in self._definitions), f"{function.name} is defined twice"
            outer, self._function = self._function, function
            self._note_members(function.statements)
            lines = [part for line in self.function(function) for part in self.wrapped(line)]
            self._definitions[function], self._function = "\n".join(lines), outer

    def _note_members(self, statements: Sequence[Statement], length: Expr | None = None) -> None:
        for each in statements:
            if each.kind == "set" and each.target:
                member = each.target.args[0] if each.target.op == "index" else each.target
                own = Member(each.target.type, length if each.target.op == "index" else None)
                self.records.setdefault(member.args[0].type, {}).setdefault(member.value, own)
            self._note_members(each.body, each.value)

    def definitions(self) -> str:
        """Return the functions that were called, each after those that it calls."""
        return ("\n" * (self.blank_lines + 1)).join(self._definitions.values())

    def constant_definitions(self, is_public: bool) -> str:
        self._function = None
        chosen = [each for each in self.constants.values() if each.is_public == is_public]
        chosen.sort(key=lambda each: isinstance(each.value, tuple))
        return "\n".join(line for each in chosen for line in self.constant(each))

    def table(self, values: Any, brackets: str, start: str, end: str) -> list[str]:
        """Return the lines of a table's definition: one, or else a line for each row or for as many numbers as fit."""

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
        return f"  {self.comment_mark} {constant.comment}" if constant.comment else ""

    def wrapped(self, line: str) -> list[str]:
        """Break a long line at the outermost comma or operator that fits, unless it has text in it."""
        if len(line) <= WIDTH or line.lstrip().startswith((self.comment_mark, "/*", "*")) or re.search("[\"'`]", line):
            return [line]
        indent = line[: len(line) - len(line.lstrip())] + 2 * INDENT
        lines: list[str] = []
        depth = 0
        while len(line) > WIDTH and (
            breaks := [each for each in _breaks(line[:WIDTH], depth) if self.can_break(each[0])]
        ):
            depth, _, at = min(breaks, key=lambda each: (each[0], each[1], -each[2]))
            lines, line = [*lines, line[:at]], indent + line[at + 1 :]
        return [*lines, line]

    def can_break(self, depth: int) -> bool:
        return True

    def block(self, statements: Iterable[Statement]) -> list[str]:
        return [line for each in statements for line in self.statement(each)]

    def form(self, node: Expr) -> Form | None:
        return self.forms[node.op]

    def name(self, name: str) -> str:
        return name

    def constant_name(self, constant: Constant) -> str:
        return constant.name

    def function_name(self, function: Function) -> str:
        return self.name(function.name)

    def member(self, record: Expr, name: str) -> str:
        return f"{self.code(record)}.{self.name(name)}"

    def argument(self, value: Expr) -> str:
        return self.code(value)

    def parameters(self, variables: Sequence[Expr]) -> str:
        return ", ".join(map(self.code, variables))

    def number(self, value: float) -> str:
        raise NotImplementedError

    def string(self, text: str) -> str:
        """Return a literal for any text."""
        raise NotImplementedError

    def statement(self, statement: Statement) -> list[str]:
        raise NotImplementedError

    def function(self, function: Function) -> list[str]:
        raise NotImplementedError

    def constant(self, constant: Constant) -> list[str]:
        raise NotImplementedError


def indented(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]


def folds_of(loop: Statement) -> list[Statement]:
    return [each for each in loop.body if each.kind in FOLDS]


def _breaks(line: str, depth: int) -> Iterator[tuple[int, int, int]]:
    """Yield the depth of brackets, the tightness and the place of each space at which a line may well end."""
    for at, letter in enumerate(line):
        depth += (letter in "([") - (letter in ")]")
        if letter == " " and at > WIDTH // 2:
            word = line[:at].rsplit(" ", 1)[-1]
            for tightness, marks in enumerate(
                [(",", ";"), ("?", ":"), ("||", "&&", "&", "|", "and", "or"), ("+", "-"), ("*", "/")]
            ):
                if word in marks or (not tightness and word.endswith(marks)):
                    yield depth, tightness, at
