"""The text of the kernel files, and the arguments and structs that they declare.

Reading these from the source keeps the host's view of them from drifting.
"""

import re
import struct
from collections.abc import Mapping
from enum import Enum
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from detectpp.core.vocabulary import ENUMS

SCALARS = {"int": np.int32, "float": np.float32}


@cache
def source(file: str) -> str:
    """Return a kernel file after `common.cl`, with its includes written out: drivers cannot read from a wheel."""
    return _read("common.cl") + _read(f"{file}.cl")


@cache
def _read(name: str) -> str:
    if name == "enums.cl":
        return "".join(map(_enum, ENUMS))
    text = (files("detectpp.kernels") / name).read_text("utf-8")
    return re.sub('#include "(.+)"', lambda match: _read(match[1]), text)


def _enum(kind: type[Enum]) -> str:
    """Return a Python enum as a C one: `BoxForm.SIDES` becomes `BOX_FORM_SIDES`, numbered by its place."""
    prefix = re.sub("(?<=.)(?=[A-Z])", "_", kind.__name__).upper()
    return f"enum {{ {', '.join(f'{prefix}_{member.name}' for member in kind)} }};\n"


@cache
def parameters(file: str, kernel: str) -> dict[str, str]:
    """Return a kernel's parameters in order, each with its type. A buffer's type ends in `*`."""
    declarations = source(file).partition(f"kernel void {kernel}(")[2].partition(")")[0]
    parts = re.findall(r"(\w+) (\*?)(?:restrict )?(\w+)(?:,|$)", declarations)
    return {name: kind + star for kind, star, name in parts}


@cache
def typed_parameter(file: str, kernel: str) -> str | None:
    """Return the name of the parameter whose type the kernel is built for, if there is one."""
    return next((name for name, kind in parameters(file, kernel).items() if kind == "input_t*"), None)


@cache
def _members(file: str, name: str) -> list[tuple[str, str]]:
    """Return the name and type of each of a struct's members."""
    text, end = source(file), source(file).index(f"}} {name};")
    body = re.sub("//.*", "", text[text.rindex("typedef struct {", 0, end) : end].partition("{")[2])
    lines = [line.replace(",", " ").split() for line in body.split(";")]
    return [(member, line[0]) for line in lines for member in line[1:]]


def pack(file: str, name: str, values: Any) -> bytes:
    """Return the bytes of a kernel's struct. Its members are taken from `values` by name, as keys or attributes."""
    packed = []
    for member, kind in _members(file, name):
        value = values[member] if isinstance(values, Mapping) else getattr(values, member)
        if isinstance(value, ENUMS):
            value = list(type(value)).index(value)
        packed.append(struct.pack(kind[0], value) if kind in SCALARS else pack(file, kind, value))
    return b"".join(packed)
