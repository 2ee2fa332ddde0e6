"""What a model file or an option says of how the tensors are stored."""

from dataclasses import dataclass
from typing import NamedTuple

from detectpp.core.array_types import Shape
from detectpp.core.vocabulary import Quant
from detectpp.io.tensors.headerless import RawForm


class NamedTensor(NamedTuple):
    """What a model file says of one of the model's outputs."""

    name: str
    form: RawForm | None = None  # for a headerless file
    quant: Quant | None = None


class PinnedTensor(NamedTuple):
    name: str
    shape: Shape
    dtype: str
    holds: str = ""  # its fields as a layout has them; or count, prototypes or unused
    axes: str = ""  # a letter for each, as in `decoding.blocks`
    quant: Quant | None = None


class Pinned(NamedTuple):
    """The tensors that a pinned model file was made for."""

    tensors: tuple[PinnedTensor, ...]
    rows: int | None = None  # of one image, if that is fixed
    is_dynamic: bool = False  # each frame has an input of its own size
    is_headerless: bool = False  # files are read by these tensors' shapes and types


@dataclass(frozen=True)
class Stored:
    """What the caller says of the tensors. None leaves it to the evidence."""

    normalized: bool | None = None
    decoded: bool | None = None  # of the exports that are rows, try only those whose own `decoded` is this
    box_form: str | None = None
    layout: str = "auto"
    order: tuple[str, ...] = ()
    quant: tuple[Quant, ...] = ()
    tensors: tuple[NamedTensor, ...] = ()
    ignore: tuple[str, ...] = ()  # spare tensors, by name; or, if none has such a name, by place
