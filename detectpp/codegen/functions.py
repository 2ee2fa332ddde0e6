"""Builds the statements and functions of generated code.

A function's parameters are the variables that it reads and does not define, so it never has an unused one. By default,
a call passes the caller's variables of the same names.

A formula has no branches and no nested loops. It can therefore be printed for scalars, or for NumPy arrays with a value
for each row. Only the scan for C and JavaScript has branches.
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
    """A statement of generated code. Its `kind` is one of these:

    - `let`: define the variable `target` as `value`.
    - `new`: define `target` as an empty record. Later statements set its members.
    - `set`: assign `value` to the member `target`.
    - `do`: evaluate the call `value`.
    - `return`: return `value`.
    - `require`: return early unless `value` is true.
    - `if`: run `body` if `value` is true.
    - `for`: run `body` for `target` in `range(first, value)`.
    - `each`: run `body` for each index `target` that the `next_above` search in `value` finds.
    - `sum`, `max`, `min`, `any`, `argmax`: in a loop, reduce `value` into `target`, which starts as `first`.
    """

    kind: str
    target: Expr | None = None
    value: Expr | None = None
    first: Expr | None = None
    body: tuple["Statement", ...] = ()

    def walk(self) -> Iterator["Statement"]:
        """Yield this statement and all the statements inside it."""
        yield self
        for inner in self.body:
            yield from inner.walk()

    def variables(self) -> list[Expr]:
        """Return the variables that this statement and its body read."""
        expressions = []
        for statement in self.walk():
            expressions += [statement.value, statement.first]
            if statement.kind == "set":
                expressions.append(statement.target)
        return [node for tree in expressions if tree for node in tree.walk() if node.op == "name"]


FOLDS = ("sum", "max", "min", "any", "argmax")
"""The kinds of statement that are reductions over a loop."""


@dataclass(frozen=True, eq=False)
class Function:
    """A function of generated code. Calling it in Python gives the expression for a call."""

    name: str
    doc: str
    statements: tuple[Statement, ...]
    is_scalar: bool = False  # it runs once for a frame, and not for each row
    is_precise: bool = False  # it needs double precision
    is_public: bool = False  # the user of the decoder may call it

    @property
    def type(self) -> str:
        """Return the type of the result."""
        last = self.statements[-1]
        return last.value.type if last.kind == "return" and last.value else "void"

    @cached_property
    def parameters(self) -> list[Expr]:
        """Return the variables that the function reads and does not define."""
        defined = {inner.target for outer in self.statements for inner in outer.walk() if inner.kind != "set"}
        read = [name for statement in self.statements for name in statement.variables()]
        return in_usual_order([name for name in read if name not in defined])

    def changes(self, record: Expr) -> bool:
        """Return True if the function assigns to a member of this record."""
        targets = [inner.target for outer in self.statements for inner in outer.walk() if inner.kind == "set"]
        return any(record in target.walk() for target in targets if target)

    def __call__(self, **given: Value) -> Expr:
        args = tuple(expr(given.get(parameter.value, parameter)) for parameter in self.parameters)
        return Expr("call", self.type, args, self)


def in_usual_order(variables: Sequence[Expr]) -> list[Expr]:
    """Return the distinct variables in the standard order of parameters."""

    def rank(parameter: Expr) -> int:
        if parameter.value in _USUAL_ORDER:
            return _USUAL_ORDER.index(parameter.value) - len(_USUAL_ORDER)
        return _LAST.index(parameter.value) + 1 if parameter.value in _LAST else 0

    return sorted(dict.fromkeys(variables), key=rank)


@dataclass
class Body:
    """A builder that collects the statements of a function."""

    statements: list[Statement] = field(default_factory=list)

    def let(self, name: str, value: Value) -> Expr:
        """Define a variable for a value, and return it. A literal, variable, constant or member needs none."""
        value = expr(value)
        if value.op in ("number", "name", "constant", "member"):
            return value
        self.statements.append(Statement("let", target := variable(name, value.type), value))
        return target

    def new(self, record: str) -> Expr:
        """Define an empty record, whose variable has the name of its type, and return it."""
        self.statements.append(Statement("new", target := variable(record, record)))
        return target

    def set(self, target: Expr, value: Value) -> None:
        """Assign a value to a member of a record, unless that would change nothing."""
        if target != value:
            self.statements.append(Statement("set", target, expr(value)))

    def do(self, call: Expr) -> None:
        """Add a call whose result is not used."""
        self.statements.append(Statement("do", value=call))

    def stop_unless(self, condition: Expr) -> None:
        """Add an early return, which is taken if the condition is false."""
        self.statements.append(Statement("require", value=condition))

    def fold(self, kind: str, name: str, value: Expr, first: Value = 0, type: str | None = None) -> Expr:
        """Return a variable that reduces a value over the iterations of the enclosing loop. `kind` is in `FOLDS`."""
        target = variable(name, type or {"any": BOOL, "argmax": INT}.get(kind, value.type))
        self.statements.append(Statement(kind, target, value, expr(first)))
        return target

    @contextmanager
    def loop(self, name: str, end: Value, first: Value = 0) -> Iterator[Expr]:
        """Put the enclosed statements in a loop, and yield its counter. A single iteration needs no loop."""
        if (expr(end) - first).is_number(1):
            yield expr(first)
        else:
            with self._nested(Statement("for", counter := variable(name, INT), expr(end), expr(first))):
                yield counter

    @contextmanager
    def each(self, index: Expr, search: Expr) -> Iterator[None]:
        """Run the enclosed statements for each index that a `next_above` search finds."""
        with self._nested(Statement("each", index, search)):
            yield

    @contextmanager
    def when(self, condition: Expr | None) -> Iterator[None]:
        """Run the enclosed statements only if the condition is true. With None, always run them."""
        if condition is None:
            yield
        else:
            with self._nested(Statement("if", value=condition)):
                yield

    @contextmanager
    def _nested(self, compound: Statement) -> Iterator[None]:
        """Collect the enclosed statements as the body of a loop or an `if`."""
        outer, self.statements = self.statements, []
        yield
        self.statements = [*outer, replace(compound, body=tuple(self.statements))]

    def function(self, name: str, doc: str, result: Value | None = None, **traits: bool) -> Function:
        """Return the statements as a function that returns `result`. `traits` are the flags of `Function`."""
        ending = [] if result is None else [Statement("return", value=expr(result))]
        return Function(name, doc, _without_unused([*self.statements, *ending]), **traits)


def _without_unused(statements: Sequence[Statement]) -> tuple[Statement, ...]:
    """Drop each `let` whose variable is never read, so that a formula may define values that it might not need."""
    kept: list[Statement] = []
    used: set[Expr] = set()
    for statement in reversed(statements):
        if statement.kind != "let" or statement.target in used:
            kept.insert(0, replace(statement, body=_without_unused(statement.body)))
            used.update(kept[0].variables())
    return tuple(kept)
