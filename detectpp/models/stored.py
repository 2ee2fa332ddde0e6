"""Defines what a model file or an option can say about how the tensors are stored."""

from dataclasses import dataclass
from typing import NamedTuple

from detectpp.core.array_types import Shape
from detectpp.core.vocabulary import Quant
from detectpp.io.tensors.headerless import RawForm


class NamedTensor(NamedTuple):
    """A model file's description of one output tensor."""

    name: str
    form: RawForm | None = None  # for a headerless file
    quant: Quant | None = None


class PinnedTensor(NamedTuple):
    """One of the tensors that a pinned model file was made for."""

    name: str
    shape: Shape
    dtype: str
    holds: str = ""  # its field group, such as "box class"; or "count", "prototypes" or "unused"
    axes: str = ""  # a letter for each axis, as in `decoding.axis_orders`
    quant: Quant | None = None


class Pinned(NamedTuple):
    """The tensors that a pinned model file was made for."""

    tensors: tuple[PinnedTensor, ...]
    rows: int | None = None  # of one image, if that is fixed
    is_dynamic: bool = False  # each frame has an input of its own size
    is_headerless: bool = False  # files are read by these tensors' shapes and types


@dataclass(frozen=True)
class Stored:
    """What the caller says about the tensors. An attribute that is None is inferred from the frame."""

    normalized: bool | None = None
    decoded: bool | None = None  # of the exports that are rows, try only those whose own `decoded` is this
    box_form: str | None = None
    layout: str = "auto"
    order: tuple[str, ...] = ()
    quant: tuple[Quant, ...] = ()
    tensors: tuple[NamedTensor, ...] = ()
    ignore: tuple[str, ...] = ()  # tensors to skip: by name or, if no name matches, by position from 1
