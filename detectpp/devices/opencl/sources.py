"""The text of the kernel files, and the arguments and structs that they declare.

Reading these from the source keeps the host's view of them from drifting.
"""

import re
import struct
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

SCALARS = {"int": np.int32, "float": np.float32}


@cache
def source(file: str) -> str:
    """A kernel file after `common.cl`, with its includes written out: drivers cannot read from a wheel."""
    return _read("common.cl") + _read(f"{file}.cl")


def _read(name: str) -> str:
    text = (files("detectpp.kernels") / name).read_text("utf-8")
    return re.sub(r'^#include "(.+)"$', lambda match: _read(match[1]), text, flags=re.MULTILINE)


@cache
def parameters(file: str, kernel: str) -> dict[str, str]:
    """A kernel's arguments in order, each with its type. A buffer's type ends in `*`."""
    (declarations,) = re.findall(rf"kernel void {kernel}\((.*?)\)", source(file), flags=re.DOTALL)
    parts = re.findall(r"(\w+) (\*?)(?:restrict )?(\w+)(?:,|$)", declarations)
    return {name: kind + star for kind, star, name in parts}


@cache
def typed_parameter(file: str, kernel: str) -> str | None:
    """The argument whose type the kernel is built for."""
    return next((name for name, kind in parameters(file, kernel).items() if kind == "input_t*"), None)


@cache
def _members(file: str, name: str) -> list[tuple[str, str]]:
    (body,) = re.findall(rf"typedef struct {{([^}}]*)}} {name};", re.sub("//.*", "", source(file)))
    lines = [line.replace(",", " ").split() for line in body.split(";")]
    return [(member, line[0]) for line in lines for member in line[1:]]


def pack(file: str, name: str, values: Mapping[str, Any]) -> bytes:
    """A struct of ints, floats and such structs, with its members taken from `values` by name."""
    return b"".join(
        struct.pack(kind[0], values[member]) if kind in SCALARS else pack(file, kind, values[member])
        for member, kind in _members(file, name)
    )
