"""Validates parameters, which may be Python values or text from options and model files.

Each check takes the parameter's name and its value. It returns the value as a plain Python type, or raises an
`InputError` that names the parameter.
"""

import difflib
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from detectpp.errors import InputError

T = TypeVar("T")

Number: TypeAlias = float | str
"""A number, or text such as `1/16`."""
Numbers: TypeAlias = Sequence[float] | float | str
"""A list, one number, or text such as `30,60`."""
Pair: TypeAlias = Sequence[float] | float | str
"""`(height, width)`, one number for both, or the text `WIDTHxHEIGHT`."""

Check: TypeAlias = Callable[[str, Any], Any]

MAX_WHOLE = 2**24
"""The largest integer parameter. Float32 is exact up to here, and a sum of a few such values fits in int32."""
CHANNELS = (1, 3, 4)
"""The numbers of channels that a picture may have."""
_MAX_FLOAT = float(np.finfo(np.float32).max)


def refuse(name: str, value: object, expected: str) -> NoReturn:
    """Raise an `InputError` that shows the parameter's value, shortened to one line, and what was expected."""
    if isinstance(value, np.generic):
        value = value.item()
    shown = " ".join(repr(value).split())
    if len(shown) >= 80:
        shown = shown[:76] + "..."
    raise InputError(f"`{name}` is {shown}; expected {expected}")


def nearest(word: str, known: Collection[str]) -> str:
    """Return the end of an error message, which suggests the closest known word, or else lists all of them."""
    if f"{word}_threshold" in known:
        return f"did you mean {word}_threshold?"
    if matches := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {matches[0]}?"
    return f"expected one of {', '.join(known)}"


def _to_float(value: Any) -> float:
    """Return the value as a float, or NaN if it is not a number. Text may be a fraction, such as `1/16`."""
    if type(value) is float or (type(value) is int and abs(value) <= MAX_WHOLE):  # fast path for the usual case
        return float(value)
    with suppress(TypeError, ValueError, ZeroDivisionError, OverflowError):
        if isinstance(value, str) and "/" in value:
            numerator, denominator = value.split("/")
            return float(numerator) / float(denominator)
        if not isinstance(value, bool):
            return float(value)
    return math.nan


def number(name: str, value: object, least: float = -_MAX_FLOAT, most: float = _MAX_FLOAT) -> float:
    """Return a finite float from `least` to `most`, both included."""
    result = _to_float(value)
    if not least <= result <= most:
        bound = f" from {least:g} to {most:g}" if most < _MAX_FLOAT else f" of at least {least:g}"
        refuse(name, value, "a finite number" + (bound if least > -_MAX_FLOAT else ""))
    return result


def fraction(name: str, value: object) -> float:
    """Return a float from 0 to 1, both included."""
    return number(name, value, 0, 1)


def not_negative(name: str, value: object) -> float:
    """Return a finite float that is 0 or more."""
    return number(name, value, 0)


def positive(name: str, value: object) -> float:
    """Return a finite float above 0, whose reciprocal also fits in float32."""
    result = _to_float(value)
    if not 1 / _MAX_FLOAT <= result <= _MAX_FLOAT:
        refuse(name, value, "a number above 0")
    return result


def whole(name: str, value: object, least: int = 1, most: int = MAX_WHOLE) -> int:
    """Return an integer from `least` to `most`, both included."""
    result = _to_float(value)
    if not (result.is_integer() and least <= result <= most):
        refuse(name, value, f"a whole number from {least} to {most}")
    return int(result)


def index(name: str, value: object) -> int:
    """Return an integer that is 0 or more."""
    return whole(name, value, 0)


def flag(name: str, value: object) -> bool:
    """Return a bool. Numbers and text are rejected."""
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "true or false")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return the value, which must be one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        refuse(name, value, f"one of {', '.join(choices)}")
    return value


def one_of(choices: Iterable[str]) -> Check:
    """Return a check that accepts only these choices."""
    return partial(choice, choices=tuple(choices))


def text(name: str, value: object) -> str:
    """Return the value, which must be a string."""
    if not isinstance(value, str):
        refuse(name, value, "text")
    return value


def known_keys(keys: Iterable[str], known: Collection[str], start: str = "") -> None:
    """Raise `InputError` for the first key that is not in `known`. The message puts `start` before the key."""
    for key in keys:
        if key not in known:
            raise InputError(f"there is no key {start + key!r}; {nearest(key, known)}")


def items(value: object) -> list[Any]:
    """Return the value as a list. Text is split at commas and spaces, and a scalar gives a list of one item."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, Iterable) else [value]


def several(name: str, value: object, check: Callable[[str, object], T]) -> tuple[T, ...]:
    """Return a tuple of the value's `items`, each passed through `check`."""
    return tuple(check(name, item) for item in items(value))


def pair(name: str, value: object, check: Callable[[str, object], T]) -> tuple[T, T]:
    """Return `(height, width)` from a `Pair`, each passed through `check`."""
    parts = re.split("[xX×]", value)[::-1] if isinstance(value, str) else items(value)
    if len(parts) not in (1, 2) or any(math.isnan(_to_float(part)) for part in parts):
        form = "WIDTHxHEIGHT, such as 640x480," if isinstance(value, str) else "(height, width)"
        refuse(name, value, f"{form} or one number")
    return check(name, parts[0]), check(name, parts[-1])


def size(name: str, value: object) -> tuple[int, int]:
    """Return `(height, width)` from a `Pair`, as positive integers."""
    return pair(name, value, whole)


def photo_size(name: str, value: object) -> tuple[int, int]:
    """Return `(height, width)` from a `Pair`, or from the shape of a photo's array, with channels last or first."""
    sides = [] if isinstance(value, str) else items(value)
    if len(sides) == 3 and (sides[2] in CHANNELS or sides[0] in CHANNELS):
        value = sides[:2] if sides[2] in CHANNELS else sides[1:]
    return size(name, value)


def anchor_sizes(name: str, value: object) -> tuple[tuple[float, float], ...]:
    """Return `(width, height)` pairs, from a list of pairs or a flat list."""
    flat = [positive(name, side) for item in items(value) for side in items(item)]
    if not flat or len(flat) % 2:
        raise InputError(f"`{name}` has {len(flat)} numbers; expected a width and a height for each anchor")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def variances(name: str, value: object) -> tuple[float, ...]:
    """Return a prior's four variances, for x, y, width and height. One number is used for all four."""
    gains = several(name, value, positive)
    if len(gains) not in (1, 4):
        refuse(name, value, "one number or four")
    return (gains * 4)[:4]


def mask_within(mask: Sequence[int], anchors: int) -> None:
    """Raise `InputError` if a darknet anchor mask has an index that is `anchors` or more."""
    if mask and max(mask) >= anchors:
        raise InputError(f"`mask` names anchor {max(mask)}, but the anchors are numbered 0 to {anchors - 1}")
