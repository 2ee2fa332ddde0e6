"""Finds each tensor's scale and zero point, from the options, the model file or the export's file."""

import numpy as np

from detectpp.core.array_types import Tensor
from detectpp.core.vocabulary import Quant
from detectpp.decoding.binding import Binding
from detectpp.errors import InputError
from detectpp.io.tensors.headerless import is_named
from detectpp.models.spec import Field
from detectpp.models.stored import NamedTensor

_UNSCALED_FIELDS = (Field.CLASS_ID, Field.COUNT, Field.MASK)
"""Fields that integers can hold without a scale."""


class NoQuantError(InputError):
    """A tensor holds integers, and their scale and zero point were not given."""


def quant_of(binding: Binding) -> tuple[Quant, ...]:
    """Return each tensor's scale and zero point. Floats need none, and nor do class ids, counts and binary masks."""
    spec, tensors = binding.spec, binding.frame.tensors
    pairs = spec.stored.quant or _quant_by_name(binding)
    quantised = _quantised_tensors(binding)
    _check_pairs(binding, pairs, quantised)
    quant = [Quant()] * len(tensors)
    for index, tensor in enumerate(tensors):
        if not pairs or tensor.dtype.kind == "f":
            continue
        pair = pairs[index % len(pairs)]
        if index in quantised and not np.float32(pair.scale):
            raise InputError(
                f"`quant` has a scale of 0 for the {tensor.dtype} tensor {tensor.shape}; expected one above 0"
            )
        if index in quantised or (len(pairs) > 1 and pair.scale):
            quant[index] = pair
    return tuple(quant)


def _quantised_tensors(binding: Binding) -> list[int]:
    """Return the indices of the integer tensors that need a scale and a zero point."""
    indices = {
        view.tensor for part in binding.parts for field, view in part.fields.items() if field not in _UNSCALED_FIELDS
    }
    if binding.prototypes:
        indices.add(binding.prototypes.tensor_index)
    return [index for index in sorted(indices) if binding.frame.tensors[index].dtype.kind != "f"]


def _check_pairs(binding: Binding, pairs: tuple[Quant, ...], quantised: list[int]) -> None:
    """Raise InputError if the pairs of scale and zero point are missing, not needed, or wrong in number."""
    tensors = binding.frame.tensors
    if quantised and not pairs:
        tensor = tensors[quantised[0]]
        raise NoQuantError(
            f"{tensor.shape} holds {tensor.dtype} values, which mean nothing without their scale and zero point; "
            "give `quant`"
        )
    are_floats = all(tensor.dtype.kind == "f" for tensor in tensors)
    if are_floats and "quant" in binding.spec.given and any(pair.scale for pair in pairs):
        raise InputError("`quant` is for integer tensors, but these hold floats; leave it out")
    if quantised and len(pairs) not in (1, len(tensors)):
        raise InputError(f"there are {len(pairs)} `quant` pairs for {len(tensors)} tensors; give one, or one each")


def _quant_by_name(binding: Binding) -> tuple[Quant, ...]:
    """Return each tensor's pair from the key `tensors`, or else from the export's file. Empty if neither has any.

    Tensors without names, as from a pipe, are taken to be in the order of the model file.
    """
    described, frame = binding.spec.stored.tensors, binding.frame
    if not any(entry.quant for entry in described):
        return frame.quant if any(pair.scale for pair in frame.quant) else ()
    if not any(frame.names):
        return tuple(entry.quant or Quant(0) for entry in described)
    return tuple(_quant_for(name, tensor, described) for name, tensor in zip(frame.names, frame.tensors, strict=True))


def _quant_for(name: str, tensor: Tensor, described: tuple[NamedTensor, ...]) -> Quant:
    """Return the pair of the entry with the longest matching name, or a scale of 0 if there is none."""
    if matches := [entry for entry in described if is_named(name, entry.name)]:
        return max(matches, key=lambda entry: len(entry.name)).quant or Quant(0)
    if tensor.dtype.kind != "f" and tensor.dtype.itemsize <= 2:
        raise InputError(f"{name} is none of the model's tensors: {', '.join(entry.name for entry in described)}")
    return Quant(0)
