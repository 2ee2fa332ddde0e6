"""A frame: the tensors of one run of a network."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detectpp.core import arrays
from detectpp.core.array_types import Shape, Tensor
from detectpp.core.vocabulary import Quant
from detectpp.io.tensors.headerless import is_named

ALL_ZEROS = "the tensors are all zeros; was the output read before the network had run?"


class Frame(NamedTuple):
    tensors: list[Tensor]
    names: Sequence[str] = ()  # for each tensor, if it has one: its file's stem, or its key
    source: str = ""  # the files, for notes about the frame
    is_headerless: bool = False  # the caller gave the shapes
    quant: tuple[Quant, ...] = ()  # for each tensor, as its export's file declares it
    given_types: Sequence[np.dtype[Any]] = ()  # of the tensors as the runtime gave them, such as int64 for class ids

    @property
    def type_names(self) -> list[str]:
        """The type of each tensor in the runtime's own buffer. A bool is a byte."""
        types = self.given_types or [tensor.dtype for tensor in self.tensors]
        return ["uint8" if each.kind == "b" else each.name for each in types]

    @property
    def shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.tensors]

    def unfilled_images(self, batch: int) -> list[int]:
        """The images of which every byte is 0. A first or a last value nearly always shows that one is not."""
        first = self.tensors[0]
        if batch == 1 and type(first) is np.ndarray and first.size and first.item(0):
            return []
        images = list(range(batch))
        for tensor in self.tensors:
            if type(tensor) is not np.ndarray:  # looking would cost a trip to the device
                return []
            if length := tensor.size // (batch or 1):
                images = [at for at in images if not (tensor.item(at * length) or tensor.item((at + 1) * length - 1))]
            if not images:
                return []
        return [
            at
            for at in images
            if not any(tensor.reshape(batch, -1)[at].any() for tensor in self.tensors if tensor.size)
        ]

    def places_of(self, words: Sequence[str]) -> set[int]:
        """Return the places of the tensors with some names. If there is none, take the words for places from 1."""
        names = [word for word in words if not word.isdecimal()]
        named = {at for at, own in enumerate(self.names) for name in names if is_named(own, name)}
        return named or {int(word) - 1 for word in words if word.isdecimal() and 0 < int(word) <= len(self.tensors)}

    def about(self, message: str) -> str:
        return f"{self.source}: {message}" if self.source else message

    def outline(self) -> "Frame":
        """Return a frame with the same names, shapes and types, which holds no memory."""
        return self._replace(tensors=[np.broadcast_to(np.zeros((), each.dtype), each.shape) for each in self.tensors])

    def on_host(self) -> "Frame":
        return self._replace(tensors=[arrays.to_host(tensor) for tensor in self.tensors])


def frame_of(tensors: Any) -> Frame:
    """From one tensor, several, or a mapping of names to tensors."""
    names: Sequence[str] = ()
    if isinstance(tensors, list):
        pass
    elif isinstance(tensors, Mapping):
        names, tensors = list(map(_name_of, tensors)), tensors.values()
    elif hasattr(tensors, "shape") or not isinstance(tensors, Iterable):
        tensors = [tensors]
    stored, types = [], []
    for tensor in tensors:
        stored.append(arrays.stored("a tensor", tensor))
        types.append((tensor if type(tensor) is np.ndarray else stored[-1]).dtype)
    return Frame(stored, names, "", False, (), types)


def _name_of(key: Any) -> str:
    """OpenVINO's results have ports as their keys."""
    return min(key.get_names(), default="") if hasattr(key, "get_names") else str(key)


def shapes_text(shapes: Sequence[Shape]) -> str:
    if len(shapes) > 6:
        return f"{', '.join(map(str, shapes[:3]))} and {len(shapes) - 3} more"
    return " and ".join(filter(None, [", ".join(map(str, shapes[:-1])), *map(str, shapes[-1:])])) or "no tensor"
