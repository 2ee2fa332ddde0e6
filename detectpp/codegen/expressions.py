"""Builds the expression trees of generated code. Python's operators create the nodes, and fold constants.

A type is `int`, `real` or `bool`; a NumPy type such as `int8`, for a value as a tensor stores it; an array of one of
those, such as `int8[]`; or the name of a record, such as `box`.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, TypeAlias, Union

import numpy as np

INT, REAL, BOOL = "int", "real", "bool"
Value: TypeAlias = Union["Expr", float]

_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Constant:
    """A named number, or a named table of numbers."""

    name: str
    value: Any  # a number, or nested tuples of them
    type: str
    comment: str = ""
    is_public: bool = False
    is_by_level: bool = False  # a table that is indexed only by the level, and never by an array of rows


@dataclass(frozen=True)
class Expr:
    """A node of an expression tree: the operation `op` on `args`, with a result of type `type`."""

    op: str
    type: str
    args: tuple["Expr", ...] = ()
    value: Any = None  # the number, the name, the Constant or the called Function, depending on `op`

    def __add__(self, other: Value) -> "Expr":
        return _arithmetic("+", self, other)

    def __radd__(self, other: Value) -> "Expr":
        return _arithmetic("+", other, self)

    def __sub__(self, other: Value) -> "Expr":
        return _arithmetic("-", self, other)

    def __rsub__(self, other: Value) -> "Expr":
        return _arithmetic("-", other, self)

    def __mul__(self, other: Value) -> "Expr":
        return _arithmetic("*", self, other)

    def __rmul__(self, other: Value) -> "Expr":
        return _arithmetic("*", other, self)

    def __truediv__(self, other: Value) -> "Expr":
        return _arithmetic("/", self, other)

    def __rtruediv__(self, other: Value) -> "Expr":
        return _arithmetic("/", other, self)

    def __floordiv__(self, other: Value) -> "Expr":
        return _arithmetic("//", self, other)

    def __mod__(self, other: Value) -> "Expr":
        return _arithmetic("%", self, other)

    def __neg__(self) -> "Expr":
        return Expr("negate", self.type, (self,))

    def __lt__(self, other: Value) -> "Expr":
        return apply("<", BOOL, self, other)

    def __le__(self, other: Value) -> "Expr":
        return apply("<=", BOOL, self, other)

    def __gt__(self, other: Value) -> "Expr":
        return apply(">", BOOL, self, other)

    def __ge__(self, other: Value) -> "Expr":
        return apply(">=", BOOL, self, other)

    def equals(self, other: Value) -> "Expr":
        """Return the expression `self == other`. Python's `==` compares the trees themselves."""
        return apply("==", BOOL, self, other)

    def differs_from(self, other: Value) -> "Expr":
        """Return the expression `self != other`."""
        return apply("!=", BOOL, self, other)

    def __getitem__(self, index: Value) -> "Expr":
        element = self.type.removesuffix("[]")
        return apply("index", element, self, index)

    def member(self, name: str, type: str = REAL) -> "Expr":
        """Return a member of this record."""
        return Expr("member", type, (self,), name)

    def is_number(self, *values: float) -> bool:
        """Return True if this is a literal number and, if `values` are given, one of them."""
        return self.op == "number" and (not values or self.value in values)

    @property
    def is_whole(self) -> bool:
        """Return True if the type is an integer type."""
        return "int" in self.type

    def walk(self) -> Iterator["Expr"]:
        """Yield this node and all the nodes below it."""
        yield self
        for arg in self.args:
            yield from arg.walk()


def expr(value: Value) -> Expr:
    """Return a value as an expression. A whole number becomes an `int` literal."""
    if isinstance(value, Expr):
        return value
    is_whole = float(value).is_integer() and abs(value) < 2**31
    return Expr("number", INT, value=int(value)) if is_whole else Expr("number", REAL, value=float(value))


def apply(op: str, type: str, *args: Value) -> Expr:
    """Return a node for an operation, without constant folding."""
    return Expr(op, type, tuple(map(expr, args)))


def variable(name: str, type: str) -> Expr:
    """Return a reference to the variable with this name."""
    return Expr("name", type, value=name)


def constant(name: str, value: Any, comment: str = "", is_public: bool = False) -> Expr:
    """Return a named number or table. Its type is `int` if all the numbers are whole."""
    array = np.asarray(value, float)
    is_whole = bool((array == np.rint(array)).all() and (abs(array) < 2**31).all())
    numbers = np.vectorize(_shortest)(array) if not is_whole else array.astype(int)
    definition = Constant(name, _as_tuples(numbers.tolist()), INT if is_whole else REAL, comment, is_public)
    return Expr("constant", definition.type + "[]" * array.ndim, value=definition)


def _shortest(number: float) -> float:
    """Return the number with the fewest digits that is the same in float32."""
    return float(str(np.float32(number)))


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def lookup(name: str, values: Any, *indices: Expr, comment: str = "") -> Expr:
    """Return `values[indices]` as a lookup in a named table.

    An axis along which the values do not change is dropped. If only a 0 or a 1 is left, it becomes a literal.
    """
    array, kept_indices = np.asarray(values), list[Expr]()
    for axis in reversed(range(array.ndim)):
        if (array == array.take([0], axis)).all():
            array = array.take(0, axis)
        else:
            kept_indices.insert(0, indices[axis])
    if not kept_indices and array in (0, 1):
        return expr(float(array))
    table = constant(name, array, comment if kept_indices or len(indices) < 2 else "")
    table = replace(table, value=replace(table.value, is_by_level=[index.value for index in kept_indices] == ["level"]))
    return reduce(operator.getitem, kept_indices, table)


def _arithmetic(op: str, left: Value, right: Value) -> Expr:
    """Return `left op right`, simplified where an operand is a literal."""
    a, b = expr(left), expr(right)
    if a.is_number() and b.is_number():
        return expr(_FOLDS[op](a.value, b.value))
    if simplified := _trivial_result(op, a, b):
        return simplified
    if op in ("+", "-") and b.is_number() and b.value < 0:
        return _arithmetic("-" if op == "+" else "+", a, -b.value)
    return apply(op, INT if a.is_whole and b.is_whole and op != "/" else REAL, a, b)


def _trivial_result(op: str, a: Expr, b: Expr) -> Expr | None:
    """Return the result of a trivial operation with 0 or 1, such as `x + 0` or `x * 0`, or else None."""
    if (op in ("+", "-") and b.is_number(0)) or (op in ("*", "/", "//") and b.is_number(1)):
        return a
    if (op == "+" and a.is_number(0)) or (op == "*" and a.is_number(1)):
        return b
    if (op == "*" and (a.is_number(0) or b.is_number(0))) or (op == "%" and b.is_number(1)):
        return expr(0)
    return None


def total(values: Sequence[Value]) -> Expr:
    """Return the sum of the values."""
    return reduce(operator.add, values, expr(0))


def all_of(*conditions: Expr) -> Expr:
    """Return the logical AND of the conditions."""
    return reduce(lambda a, b: apply("and", BOOL, a, b), conditions)


def any_of(*conditions: Expr) -> Expr:
    """Return the logical OR of the conditions."""
    return reduce(lambda a, b: apply("or", BOOL, a, b), conditions)


def where(condition: Expr, if_true: Value, if_false: Value) -> Expr:
    """Return one of two values. Both may be evaluated, so both must be safe to read."""
    a, b = expr(if_true), expr(if_false)
    return apply("where", INT if a.is_whole and b.is_whole else REAL, condition, a, b)


def smaller(a: Value, b: Value) -> Expr:
    """Return the smaller number. It is NaN if the first is."""
    return _extreme("min", expr(a), expr(b))


def larger(a: Value, b: Value) -> Expr:
    """Return the larger number. It is NaN if the first is."""
    return _extreme("max", expr(a), expr(b))


def _extreme(op: str, a: Expr, b: Expr) -> Expr:
    if a.is_number() and b.is_number():
        return expr(_FOLDS[op](a.value, b.value))
    return apply(f"whole_{op}", INT, a, b) if a.is_whole and b.is_whole else apply(op, REAL, a, b)


def clamp(value: Value, low: Value, high: Value) -> Expr:
    """Return the value limited to the range from `low` to `high`."""
    return apply("clamp", REAL, value, low, high)


def to_int(value: Expr, low: Value, high: Value, type: str = INT) -> Expr:
    """Convert a whole real number to an integer from `low` to `high`. Even for NaN, the result is a safe index."""
    return apply("to_int", type, value, low, high)


def maths(function: str, *args: Value) -> Expr:
    """Return a call of one of: abs, ceil, cos, exp, floor, log, pow, rint, sin, sqrt, tanh."""
    return apply(function, REAL, *args)


def to_float32(value: Expr) -> Expr:
    """Return a number rounded to float32, so that ties and threshold tests are the same in every language."""
    return value if value.is_whole else apply("single", REAL, value)


def is_finite(value: Expr) -> Expr:
    """Return the condition that a value is neither NaN nor infinite."""
    return apply("is_finite", BOOL, value)
