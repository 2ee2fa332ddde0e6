"""Describes tensors whose files have no header: their shape, type and name."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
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
    """The shape and type of a headerless or flat tensor. If it has a name, it applies only to files of that name."""

    shape: Shape
    dtype: np.dtype[Any]
    name: str | None = None
    is_stated: bool = True
    """True if the user gave it. A form from an export's file is used only for files that can be read no other way."""

    @property
    def bytes(self) -> int:
        """Return the size of the tensor's file."""
        return math.prod(self.shape) * self.dtype.itemsize


def raw_forms(shapes: Sequence[str], dtypes: Sequence[str]) -> list[RawForm]:
    """Return the form of each headerless tensor in a frame, from `--shape` and `--dtype`."""
    if dtypes and not shapes:
        raise InputError("`dtype` is for headerless files, which need `shape` too")
    if len(dtypes) not in (0, 1, len(shapes)):
        raise InputError(f"there are {len(dtypes)} of `dtype` for {len(shapes)} of `shape`; give one, or one each")
    sizes = [checks.several("shape", re.sub("[xX×()\\[\\]]", " ", shape), checks.whole) for shape in shapes]
    return list(map(RawForm, sizes, cycle(map(raw_dtype, dtypes or ["float32"]))))


@lru_cache(maxsize=1024)
def is_named(stem: str, name: str) -> bool:
    """Return True if a file's stem or an archive's key is this tensor's name, perhaps after a photo's name.

    Punctuation is ignored, because SDKs replace the slashes and colons of a name with other characters.
    """
    stem, name = (re.sub(r"[\W_]+", "_", text).strip("_") for text in (stem, name))
    return stem == name or stem.endswith(f"_{name}")


def raw_dtype(name: str) -> np.dtype[Any]:
    """Return the little-endian NumPy type for a name such as "float16" or "fp16"."""
    return np.dtype(DTYPES[checks.choice("dtype", name.lower(), DTYPES)]).newbyteorder("<")
