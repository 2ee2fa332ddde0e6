"""The text of the kernel files, and the arguments that their kernels declare."""

import re
from functools import cache
from importlib.resources import files

import numpy as np

_SCALARS = {"int": np.int32, "float": np.float32}


@cache
def source(file: str) -> str:
    """A kernel file after `common.cl`, with its includes written out: drivers cannot read from a wheel."""
    return _read("common.cl") + _read(f"{file}.cl")


def _read(name: str) -> str:
    text = (files("detectpp.kernels") / name).read_text("utf-8")
    return re.sub(r'^#include "(.+)"$', lambda match: _read(match[1]), text, flags=re.MULTILINE)


def parameters(file: str, kernel: str) -> dict[str, type[np.generic] | None]:
    """A kernel's arguments in order, each with its scalar type, or None for a buffer."""
    (declarations,) = re.findall(rf"kernel void {kernel}\((.*?)\)", source(file), flags=re.DOTALL)
    words = [declaration.split() for declaration in declarations.split(",")]
    return {name.lstrip("*"): None if name[0] == "*" else _SCALARS[kind] for *_, kind, name in words}
