"""Checked parameters, from Python values or from the text of options and model files.

Each function takes the parameter's name, for its message, and returns the value in plain form.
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
"""Float32 holds every whole number up to here, and sums of a few stay far inside an int32."""
CHANNELS = (1, 3, 4)
"""That a picture may have."""
_MAX_FLOAT = float(np.finfo(np.float32).max)


def refuse(name: str, value: object, expected: str) -> NoReturn:
    found = " ".join(repr(value.item() if isinstance(value, np.generic) else value).split())
    raise InputError(f"`{name}` is {found if len(found) < 80 else found[:76] + '...'}; expected {expected}")


def nearest(word: str, known: Collection[str]) -> str:
    """A hint to end a message with: the known word most like this one, or else all of them."""
    close = [each for each in known if each == f"{word}_threshold"] or difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"expected one of {', '.join(known)}"


def _to_float(value: Any) -> float:
    """The value as a number, or NaN."""
    if type(value) is float or (type(value) is int and abs(value) <= MAX_WHOLE):  # as nearly all are
        return float(value)
    with suppress(TypeError, ValueError, ZeroDivisionError, OverflowError):
        if isinstance(value, str) and "/" in value:
            above, below = value.split("/")
            return float(above) / float(below)
        if not isinstance(value, bool):
            return float(value)
    return math.nan


def number(name: str, value: object, least: float = -_MAX_FLOAT, most: float = _MAX_FLOAT) -> float:
    result = _to_float(value)
    if not least <= result <= most:
        bound = f" from {least:g} to {most:g}" if most < _MAX_FLOAT else f" of at least {least:g}"
        refuse(name, value, "a finite number" + (bound if least > -_MAX_FLOAT else ""))
    return result


def fraction(name: str, value: object) -> float:
    return number(name, value, 0, 1)


def not_negative(name: str, value: object) -> float:
    return number(name, value, 0)


def positive(name: str, value: object) -> float:
    result = _to_float(value)
    if not 1 / _MAX_FLOAT <= result <= _MAX_FLOAT:
        refuse(name, value, "a number above 0")
    return result


def whole(name: str, value: object, least: int = 1, most: int = MAX_WHOLE) -> int:
    result = _to_float(value)
    if not (result.is_integer() and least <= result <= most):
        refuse(name, value, f"a whole number from {least} to {most}")
    return int(result)


def index(name: str, value: object) -> int:
    return whole(name, value, 0)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        refuse(name, value, "true or false")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        refuse(name, value, f"one of {', '.join(choices)}")
    return value


def one_of(choices: Iterable[str]) -> Check:
    return partial(choice, choices=tuple(choices))


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        refuse(name, value, "text")
    return value


def known_keys(keys: Iterable[str], known: Collection[str], start: str = "") -> None:
    for key in keys:
        if key not in known:
            raise InputError(f"there is no key {start + key!r}; {nearest(key, known)}")


def items(value: object) -> list[Any]:
    """The members of a list, of text divided by commas or spaces, or the one value."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, Iterable) else [value]


def several(name: str, value: object, check: Callable[[str, object], T]) -> tuple[T, ...]:
    return tuple(check(name, item) for item in items(value))


def pair(name: str, value: object, check: Callable[[str, object], T]) -> tuple[T, T]:
    """`(height, width)` from a `Pair`."""
    parts = re.split("[xX×]", value)[::-1] if isinstance(value, str) else items(value)
    if len(parts) not in (1, 2) or any(math.isnan(_to_float(part)) for part in parts):
        form = "WIDTHxHEIGHT, such as 640x480," if isinstance(value, str) else "(height, width)"
        refuse(name, value, f"{form} or one number")
    return check(name, parts[0]), check(name, parts[-1])


def size(name: str, value: object) -> tuple[int, int]:
    return pair(name, value, whole)


def photo_size(name: str, value: object) -> tuple[int, int]:
    """As `size`, or from the shape of a photo's array, whose channels come last or first."""
    sides = [] if isinstance(value, str) else items(value)
    if len(sides) == 3 and (sides[2] in CHANNELS or sides[0] in CHANNELS):
        value = sides[:2] if sides[2] in CHANNELS else sides[1:]
    return size(name, value)


def anchor_sizes(name: str, value: object) -> tuple[tuple[float, float], ...]:
    """`(width, height)` pairs, from pairs or from a flat list."""
    flat = [positive(name, side) for item in items(value) for side in items(item)]
    if not flat or len(flat) % 2:
        raise InputError(f"`{name}` has {len(flat)} numbers; expected a width and a height for each anchor")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def variances(name: str, value: object) -> tuple[float, ...]:
    """A prior's gains for x, y, width and height."""
    gains = several(name, value, positive)
    if len(gains) not in (1, 4):
        refuse(name, value, "one number or four")
    return (gains * 4)[:4]


def mask_within(mask: Sequence[int], anchors: int) -> None:
    if mask and max(mask) >= anchors:
        raise InputError(f"`mask` names anchor {max(mask)}, but the anchors are numbered 0 to {anchors - 1}")
