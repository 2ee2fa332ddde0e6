"""The shape, type and name of a tensor whose file has no header."""

import math
import re
from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from detectpp.core import checks
from detectpp.core.array_types import Shape
from detectpp.errors import InputError

DTYPES = {f"float{bits}": f"float{bits}" for bits in (32, 16, 64)}
DTYPES |= {f"{sign}int{bits}": f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")}
DTYPES |= {"float": "float32", "half": "float16", "fp32": "float32", "fp16": "float16"}


class RawForm(NamedTuple):
    """What a headerless or flat tensor is. With a name, it is only for files of that name."""

    shape: Shape
    dtype: np.dtype[Any]
    name: str | None = None
    is_stated: bool = True  # by the caller. An export's own forms are only for files that can be read no other way

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def raw_forms(shapes: Sequence[str], dtypes: Sequence[str]) -> list[RawForm]:
    """What `--shape` and `--dtype` say of each headerless tensor in a frame."""
    if dtypes and not shapes:
        raise InputError("`dtype` is for headerless files, which need `shape` too")
    if len(dtypes) not in (0, 1, len(shapes)):
        raise InputError(f"there are {len(dtypes)} of `dtype` for {len(shapes)} of `shape`; give one, or one each")
    sizes = [checks.several("shape", re.sub("[xX×()\\[\\]]", " ", shape), checks.whole) for shape in shapes]
    return list(map(RawForm, sizes, cycle(map(raw_dtype, dtypes or ["float32"]))))


def is_named(found: str, name: str) -> bool:
    """Whether a file's stem or an archive's key is this tensor's name, perhaps after a photo's.

    SDKs write the slashes and colons of a name as other marks.
    """
    found, name = (re.sub(r"[\W_]+", "_", each).strip("_") for each in (found, name))
    return found == name or found.endswith(f"_{name}")


def raw_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(DTYPES[checks.choice("dtype", name.lower(), DTYPES)]).newbyteorder("<")
