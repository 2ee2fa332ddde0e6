"""Statements and functions for generated code.

A function's parameters are the variables that it uses and does not define, so it never has a spare one. A call passes
the caller's variables of the same names, unless it is given others.

A formula has no branch and no loop inside a loop. So it can be printed for single numbers, or for NumPy arrays with a
value for each row. Only the scan for C and JavaScript has branches.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from detectpp.codegen.expressions import BOOL, INT, Expr, Value, expr, variable

_USUAL_ORDER = (
    "outputs",
    "level",
    "start",
    "cell",
    "prior",
    "class_id",
    "kept",
    "best",
    "box",
    "axis",
    "width",
    "height",
)
_LAST = ("placement", "settings", "found")


@dataclass(frozen=True)
class Statement:
    """One of these, by its `kind`:

    - `let`: the variable `target` is `value`. `new`: it is a record, whose members follow.
    - `set`: the member `target` is `value`. `do`: `value` is called. `return`: it is the result.
    - `require`: the function ends unless `value` holds.
    - `for`: `body` runs with `target` from `first` to before `value`. `if`: it runs if `value` holds.
    - `each`: `body` runs for the places `target` that the call `value` of `next_above` finds.
    - `sum`, `max`, `min`, `any`, `argmax`: in a loop, `target` gathers `value`, and starts as `first`.
    """

    kind: str
    target: Expr | None = None
    value: Expr | None = None
    first: Expr | None = None
    body: tuple["Statement", ...] = ()

    def walk(self) -> Iterator["Statement"]:
        yield self
        for inner in self.body:
            yield from inner.walk()

    def variables(self) -> list[Expr]:
        """Return the variables that this statement and its body read."""
        parts = (part for each in self.walk() for part in (each.value, each.first, each.kind == "set" and each.target))
        return [node for part in parts if part for node in part.walk() if node.op == "name"]


FOLDS = ("sum", "max", "min", "any", "argmax")


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    doc: str
    statements: tuple[Statement, ...]
    is_scalar: bool = False  # it runs once for a frame, and not for each row
    is_precise: bool = False  # it needs double precision
    is_public: bool = False

    @property
    def type(self) -> str:
        last = self.statements[-1]
        return last.value.type if last.kind == "return" and last.value else "void"

    @cached_property
    def parameters(self) -> list[Expr]:
        own = {each.target for top in self.statements for each in top.walk() if each.kind != "set"}
        return in_usual_order([each for top in self.statements for each in top.variables() if each not in own])

    def changes(self, record: Expr) -> bool:
        targets = [each.target for top in self.statements for each in top.walk() if each.kind == "set"]
        return any(record in target.walk() for target in targets if target)

    def __call__(self, **given: Value) -> Expr:
        args = tuple(expr(given.get(parameter.value, parameter)) for parameter in self.parameters)
        return Expr("call", self.type, args, self)


def in_usual_order(variables: Sequence[Expr]) -> list[Expr]:
    def rank(each: Expr) -> int:
        if each.value in _USUAL_ORDER:
            return _USUAL_ORDER.index(each.value) - len(_USUAL_ORDER)
        return _LAST.index(each.value) + 1 if each.value in _LAST else 0

    return sorted(dict.fromkeys(variables), key=rank)


@dataclass
class Body:
    """Gathers the statements of a function."""

    statements: list[Statement] = field(default_factory=list)

    def let(self, name: str, value: Value) -> Expr:
        """Return a variable for a value. What is already as short as a name is returned as it is."""
        value = expr(value)
        if value.op in ("number", "name", "constant", "member"):
            return value
        self.statements.append(Statement("let", target := variable(name, value.type), value))
        return target

    def new(self, record: str) -> Expr:
        self.statements.append(Statement("new", target := variable(record, record)))
        return target

    def set(self, target: Expr, value: Value) -> None:
        if target != value:
            self.statements.append(Statement("set", target, expr(value)))

    def do(self, call: Expr) -> None:
        self.statements.append(Statement("do", value=call))

    def stop_unless(self, condition: Expr) -> None:
        self.statements.append(Statement("require", value=condition))

    def fold(self, kind: str, name: str, value: Expr, first: Value = 0, type: str | None = None) -> Expr:
        """Return a variable that gathers a value over the turns of the open loop."""
        target = variable(name, type or {"any": BOOL, "argmax": INT}.get(kind, value.type))
        self.statements.append(Statement(kind, target, value, expr(first)))
        return target

    @contextmanager
    def loop(self, name: str, end: Value, first: Value = 0) -> Iterator[Expr]:
        """Repeat the statements inside. For one turn there is no loop, and its counter is a number."""
        if (expr(end) - first).is_number(1):
            yield expr(first)
        else:
            with self._block(Statement("for", counter := variable(name, INT), expr(end), expr(first))):
                yield counter

    @contextmanager
    def each(self, place: Expr, search: Expr) -> Iterator[None]:
        with self._block(Statement("each", place, search)):
            yield

    @contextmanager
    def when(self, condition: Expr | None) -> Iterator[None]:
        """Run the statements inside only if the condition holds. None always does."""
        if condition is None:
            yield
        else:
            with self._block(Statement("if", value=condition)):
                yield

    @contextmanager
    def _block(self, head: Statement) -> Iterator[None]:
        outer, self.statements = self.statements, []
        yield
        self.statements = [*outer, replace(head, body=tuple(self.statements))]

    def function(self, name: str, doc: str, result: Value | None = None, **traits: bool) -> Function:
        ending = [] if result is None else [Statement("return", value=expr(result))]
        return Function(name, doc, _without_unused([*self.statements, *ending]), **traits)


def _without_unused(statements: Sequence[Statement]) -> tuple[Statement, ...]:
    """Drop each `let` whose variable nothing reads, so that a formula may name all that it might need."""
    kept: list[Statement] = []
    used: set[Expr] = set()
    for statement in reversed(statements):
        if statement.kind != "let" or statement.target in used:
            kept.insert(0, replace(statement, body=_without_unused(statement.body)))
            used.update(kept[0].variables())
    return tuple(kept)
