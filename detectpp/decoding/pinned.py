"""Makes the reading of a pinned model file from the file and a frame's shapes, without looking at any value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np

from detectpp.core import arrays
from detectpp.core.geometry import size_text
from detectpp.core.vocabulary import Quant
from detectpp.decoding.bind import bind
from detectpp.decoding.binding import Binding
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.decoding.pyramids import Pyramid, row_counts
from detectpp.decoding.quant import quant_of
from detectpp.decoding.reading import Reading
from detectpp.decoding.unpack import is_packed, unpack
from detectpp.errors import InputError
from detectpp.io.tensors.headerless import is_named
from detectpp.models.spec import ModelSpec
from detectpp.models.stored import PinnedTensor

_SHAPE_OPTIONS = {"layout", "classes", "input_size", "strides", "keypoints", "decoded"}
"""Options that can make even the pinned tensors fail to fit."""
Role = tuple[str, str]
"""What a tensor holds, and the order of its axes."""


def roles_of(binding: Binding) -> list[Role]:
    """Return the role of each tensor of a binding's frame."""
    roles = [("unused", "")] * len(binding.frame.tensors)
    for part in binding.parts:
        for fields, tensor in zip(binding.field_groups, part.tensor_axes, strict=True):
            axes = "nwc" if tensor.axes == "ncw" and tensor.channels == 1 else tensor.axes  # these are the same
            roles[tensor.tensor_index] = " ".join(fields), axes
        if part.views.filled_rows:
            roles[part.views.filled_rows.tensor] = "count", ""
    if binding.prototypes:
        roles[binding.prototypes.tensor_index] = "prototypes", binding.prototypes.axes
    return roles


def reading_of(spec: ModelSpec, frame: Frame, least_images: int = 1) -> Reading:
    """Return the reading that the pinned file describes. Raise InputError for tensors of other shapes or types."""
    assert spec.pinned
    matches = _bindings(spec, frame, least_images)
    best = min(matches, key=lambda match: _count_inversions(spec, frame, match[1]), default=None)
    if not best:
        raise InputError(_mismatch_message(spec, frame))
    binding, pinned_indices = best
    _check_size(binding)
    if spec.stored.quant or not pinned_indices:
        quant = quant_of(binding)
    else:
        indices = _match_by_name(spec, frame) or pinned_indices
        quant = tuple(spec.pinned.tensors[index].quant or Quant() for index in indices)
    export, box_form, normalized = binding.export, None, False
    if export.decoded:
        box_form = spec.stored.box_form or export.box_forms[0]
        normalized = bool(export.normalized if spec.stored.normalized is None else spec.stored.normalized)
    pyramid = binding.pyramids[0] if binding.pyramids else Pyramid((), spec.input_size)
    keypoints_normalized = bool(spec.keypoints and spec.keypoints.normalized)
    return Reading(binding, quant, spec.score.stored[0], pyramid, box_form, normalized, keypoints_normalized)


def _mismatch_message(spec: ModelSpec, frame: Frame) -> str:
    assert spec.pinned
    pinned, options = spec.pinned.tensors, sorted(spec.given & _SHAPE_OPTIONS)
    actual = _tensors_text(frame.shapes, [tensor.dtype.name for tensor in frame.tensors])
    expected = _tensors_text([tensor.shape for tensor in pinned], [tensor.dtype for tensor in pinned])
    fix = f"leave out `{options[0]}`" if options else "for another export, pin another file with 'detectpp inspect'"
    return f"found {actual}, but {spec.name} is pinned to {expected}; {fix}"


def _check_size(binding: Binding) -> None:
    """Raise InputError if the number of decoded rows contradicts the input size. `bind` has checked raw rows."""
    spec, levels = binding.spec, binding.spec.priors.levels
    is_fixed = "input_size" in spec.given or not (spec.pinned and spec.pinned.is_dynamic)
    if is_fixed and spec.input_size and levels and not binding.pyramids and not spec.priors.table:
        count = sum(row_counts(levels, spec.input_size))
        if count != binding.rows:
            size = size_text(spec.input_size)
            raise InputError(f"there are {binding.rows} rows, but an input of {size} gives {count}; check `input_size`")


def fits(spec: ModelSpec, frame: Frame) -> bool:
    """Return True if the frame has the tensors that the pinned file was made for."""
    return any(_bindings(spec, frame, 1))


def _bindings(spec: ModelSpec, frame: Frame, least_images: int) -> Iterator[tuple[Binding, list[int]]]:
    """Yield each binding that has the pinned roles, with each tensor's index among the pinned tensors.

    A variable-length list has no roles and no indices, because `unpack` turns it into a new tensor.
    """
    assert spec.pinned
    export, pinned = spec.exports[0], spec.pinned.tensors
    if len(frame.tensors) != len(pinned):
        return
    unpacked = unpack(spec, export, frame, least_images)
    if not unpacked:
        return
    if not export.names and not spec.stored.ignore:
        unpacked = unpacked._replace(names=())
    fixed_keys = {"strides"} if spec.pinned.is_dynamic else {"strides", "input_size"}
    for binding in bind(replace(spec, given=spec.given | fixed_keys), export, unpacked):
        if is_packed(export) and not pinned[0].holds:
            yield binding, []
        elif spec.pinned.rows in (None, binding.rows) and (indices := _match_by_role(binding, pinned)):
            yield binding, indices


def _match_by_role(binding: Binding, pinned: Sequence[PinnedTensor]) -> list[int] | None:
    """Return each tensor's index among the pinned tensors, or None if the roles or the types differ.

    Tensors with the same role are paired in order of size.
    """
    tensors, roles = binding.frame.tensors, roles_of(binding)
    frame_order = sorted(range(len(tensors)), key=lambda index: (roles[index], tensors[index].size))
    pinned_order = sorted(
        range(len(pinned)), key=lambda index: ((pinned[index].holds, pinned[index].axes), prod(pinned[index].shape))
    )
    indices = [index for _, index in sorted(zip(frame_order, pinned_order, strict=True))]
    for tensor, role, index in zip(tensors, roles, indices, strict=True):
        dtype = arrays.stored("a tensor", np.empty(0, pinned[index].dtype)).dtype  # int64, say, is held as int32
        is_same_type = tensor.dtype == dtype or tensor.dtype.kind == dtype.kind == "f"
        if role != (pinned[index].holds, pinned[index].axes) or not is_same_type:
            return None
    return indices


def _match_by_name(spec: ModelSpec, frame: Frame) -> list[int] | None:
    """Return each tensor's index among the pinned tensors, or None unless all have their pinned names."""
    assert spec.pinned
    pinned_names = [tensor.name for tensor in spec.pinned.tensors]
    indices = []
    for name in frame.names:
        if matches := [index for index, pinned in enumerate(pinned_names) if pinned and is_named(name, pinned)]:
            indices.append(max(matches, key=lambda index: len(pinned_names[index])))
    return indices if sorted(indices) == list(range(len(pinned_names))) else None


def _count_inversions(spec: ModelSpec, frame: Frame, indices: Sequence[int]) -> int:
    """Count the pairs of same-shaped tensors that `indices` swaps, compared with their names or else their order."""
    order, shapes = _match_by_name(spec, frame) or range(len(indices)), frame.shapes
    pairs = combinations(range(len(indices)), 2)
    return sum((indices[a] < indices[b]) != (order[a] < order[b]) for a, b in pairs if shapes[a] == shapes[b])


def _tensors_text(shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str]) -> str:
    return f"{' and '.join(dict.fromkeys(dtypes))} {shapes_text(shapes)}".strip()
