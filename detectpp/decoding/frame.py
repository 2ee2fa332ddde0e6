"""Defines `Frame`: the output tensors of one run of a network."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detectpp.core import arrays
from detectpp.core.array_types import Shape, Tensor
from detectpp.core.vocabulary import Quant
from detectpp.io.tensors.headerless import is_named

ALL_ZEROS = "the tensors are all zeros; was the output read before the network had run?"


class Frame(NamedTuple):
    """The output tensors of one run of a network, which cover a batch of images."""

    tensors: list[Tensor]
    names: Sequence[str] = ()  # for each tensor, if it has one: its file's stem, or its key
    source: str = ""  # the files, for notes about the frame
    is_headerless: bool = False  # the caller gave the shapes
    quant: tuple[Quant, ...] = ()  # for each tensor, as its export's file declares it
    given_types: Sequence[np.dtype[Any]] = ()  # of the tensors as the runtime gave them, such as int64 for class ids

    @property
    def type_names(self) -> list[str]:
        """Return the name of each tensor's type in the runtime's own buffer. A bool counts as uint8."""
        types = self.given_types or [tensor.dtype for tensor in self.tensors]
        return ["uint8" if dtype.kind == "b" else dtype.name for dtype in types]

    @property
    def shapes(self) -> list[Shape]:
        return [tensor.shape for tensor in self.tensors]

    def unfilled_images(self, batch: int) -> list[int]:
        """Return the indices of the images whose values are all zero in every tensor.

        This runs for every frame, so it first tests each image's first and last values, which are rarely both zero.
        """
        first = self.tensors[0]
        if batch == 1 and type(first) is np.ndarray and first.size and first.item(0):
            return []
        images = list(range(batch))
        for tensor in self.tensors:
            if type(tensor) is not np.ndarray:  # reading a value would need a transfer from the device
                return []
            if length := tensor.size // (batch or 1):
                images = [
                    image
                    for image in images
                    if not (tensor.item(image * length) or tensor.item((image + 1) * length - 1))
                ]
            if not images:
                return []
        batched = [tensor for tensor in self.tensors if images and tensor.size and not tensor.size % batch]
        return [image for image in images if not any(values.any() for values in of_one_image(batched, batch, image))]

    def places_of(self, words: Sequence[str]) -> set[int]:
        """Return the indices of the tensors with these names. If none matches, read numbers as positions from 1."""
        names = [word for word in words if not word.isdecimal()]
        named = {index for index, actual in enumerate(self.names) for name in names if is_named(actual, name)}
        return named or {int(word) - 1 for word in words if word.isdecimal() and 0 < int(word) <= len(self.tensors)}

    def about(self, message: str) -> str:
        """Return the message with the frame's source in front, if it has one."""
        return f"{self.source}: {message}" if self.source else message

    def outline(self) -> "Frame":
        """Return a frame with the same names, shapes and types, but without memory for the values."""
        return self._replace(
            tensors=[np.broadcast_to(np.zeros((), tensor.dtype), tensor.shape) for tensor in self.tensors]
        )

    def on_host(self) -> "Frame":
        """Return the frame with all its tensors as NumPy arrays."""
        return self._replace(tensors=[arrays.to_host(tensor) for tensor in self.tensors])


def frame_of(tensors: Any) -> Frame:
    """Return a frame made of one tensor, several tensors, or a mapping from names to tensors."""
    names: Sequence[str] = ()
    if isinstance(tensors, list):  # tested first only because that is fast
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
    """Return a mapping's key as a tensor name. OpenVINO's results have port objects as their keys."""
    return min(key.get_names(), default="") if hasattr(key, "get_names") else str(key)


def shapes_text(shapes: Sequence[Shape]) -> str:
    """Return the shapes as text for a message. A long list is shortened."""
    if len(shapes) > 6:
        return f"{', '.join(map(str, shapes[:3]))} and {len(shapes) - 3} more"
    if len(shapes) > 1:
        return f"{', '.join(map(str, shapes[:-1]))} and {shapes[-1]}"
    return str(shapes[0]) if shapes else "no tensor"


def of_one_image(tensors: Sequence[Tensor], batch: int, image: int) -> list[Tensor]:
    """Return one image's values in each tensor. An ignored tensor may have no batch axis, and then stays whole."""
    return [tensor if tensor.size % batch else tensor.reshape(batch, -1)[image] for tensor in tensors]
