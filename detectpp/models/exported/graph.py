"""The inputs, outputs and metadata of an exported model, in one form for all formats."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from detectpp.core.vocabulary import Quant


class Port(NamedTuple):
    """An input or an output."""

    name: str
    shape: tuple[int | None, ...] | None  # None for a dynamic axis, or for a shape that is not stated
    dtype: str | None = None  # as NumPy names it
    quant: Quant | None = None
    alias: str | None = None  # the name that the operator which makes it usually gives it

    @property
    def shape_text(self) -> str:
        return "(?)" if self.shape is None else str(self.shape).replace("None", "?")


class Graph(NamedTuple):
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()  # in the graph's order
    metadata: Mapping[str, Any] = MappingProxyType({})  # under Ultralytics' keys


def shape_of(lengths: Iterable[int]) -> tuple[int | None, ...]:
    """Return a shape with None for each dynamic axis, which formats store as 0 or -1."""
    return tuple(int(length) if length > 0 else None for length in lengths)
