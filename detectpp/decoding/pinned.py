"""The reading of a pinned model file. It follows from the file and a frame's shapes, and no value is looked at."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from math import prod

import numpy as np

from detectpp.core import arrays
from detectpp.core.geometry import size_text
from detectpp.core.vocabulary import Quant
from detectpp.decoding.bind import Binding, bind
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.decoding.pyramids import Pyramid, row_counts
from detectpp.decoding.reading import Reading, quant_of
from detectpp.decoding.unpack import is_packed, unpack
from detectpp.errors import InputError
from detectpp.io.tensors.headerless import is_named
from detectpp.models.spec import ModelSpec
from detectpp.models.stored import PinnedTensor

_OF_SHAPES = {"layout", "classes", "input_size", "strides", "keypoints", "decoded"}
"""Options that can make the pinned tensors themselves no longer fit."""
Role = tuple[str, str]
"""What a tensor holds, and the order of its axes."""


def roles_of(binding: Binding) -> list[Role]:
    """Return the role of each tensor of a binding's frame."""
    roles = [("unused", "")] * len(binding.frame.tensors)
    for part in binding.parts:
        for fields, block in zip(binding.layout, part.blocks, strict=True):
            roles[block.view.tensor] = (
                " ".join(fields),
                "nwc" if block.axes == "ncw" and block.channels == 1 else block.axes,
            )
        if part.views.filled_rows:
            roles[part.views.filled_rows.tensor] = "count", ""
    if binding.prototypes:
        roles[binding.prototypes.view.tensor] = "prototypes", binding.prototypes.axes
    return roles


def reading_of(spec: ModelSpec, frame: Frame, least_images: int = 1) -> Reading:
    """Return the reading that the file describes, or refuse tensors of other shapes or types."""
    assert spec.pinned
    found = min(_bindings(spec, frame, least_images), key=lambda pair: _disorder(spec, frame, pair[1]), default=None)
    if not found:
        pinned, options = spec.pinned.tensors, sorted(spec.given & _OF_SHAPES)
        fix = f"leave out `{options[0]}`" if options else "for another export, pin another file with 'detectpp inspect'"
        raise InputError(
            f"found {_described(frame.shapes, [tensor.dtype.name for tensor in frame.tensors])}, but {spec.name} is "
            f"pinned to {_described([each.shape for each in pinned], [each.dtype for each in pinned])}; {fix}"
        )
    binding, places = found
    export = binding.export
    _check_size(binding)
    own = [spec.pinned.tensors[place].quant or Quant() for place in _by_name(spec, frame) or places]
    return Reading(
        binding,
        quant_of(binding) if spec.stored.quant or not places else tuple(own),
        spec.score.stored[0],
        binding.pyramids[0] if binding.pyramids else Pyramid((), spec.input_size),
        (spec.stored.box_form or export.box_forms[0]) if export.decoded else None,
        bool(export.decoded and (export.normalized if spec.stored.normalized is None else spec.stored.normalized)),
        bool(spec.keypoints and spec.keypoints.normalized),
    )


def _check_size(binding: Binding) -> None:
    """Refuse an input's size that the number of decoded rows contradicts. The binder has checked that of raw ones."""
    spec, levels = binding.spec, binding.spec.priors.levels
    is_fixed = "input_size" in spec.given or not (spec.pinned and spec.pinned.is_dynamic)
    if is_fixed and spec.input_size and levels and not binding.pyramids and not spec.priors.table:
        count = sum(row_counts(levels, spec.input_size))
        if count != binding.rows:
            size = size_text(spec.input_size)
            raise InputError(f"there are {binding.rows} rows, but an input of {size} gives {count}; check `input_size`")


def fits(spec: ModelSpec, frame: Frame) -> bool:
    return any(_bindings(spec, frame, 1))


def _bindings(spec: ModelSpec, frame: Frame, least_images: int) -> Iterator[tuple[Binding, list[int]]]:
    """Yield each binding that has the pinned roles, with each tensor's place among the pinned ones.

    A ragged list has no roles, for it is one tensor by the time it is bound.
    """
    assert spec.pinned
    export, pinned = spec.exports[0], spec.pinned.tensors
    fixed = replace(spec, given=spec.given | ({"strides"} if spec.pinned.is_dynamic else {"strides", "input_size"}))
    ready = unpack(spec, export, frame, least_images) if len(frame.tensors) == len(pinned) else None
    for binding in (
        bind(fixed, export, ready if export.names or spec.stored.ignore else ready._replace(names=())) if ready else ()
    ):
        if is_packed(export) and not pinned[0].holds:
            yield binding, []
        elif spec.pinned.rows in (None, binding.rows) and (places := _places(binding, pinned)):
            yield binding, places


def _places(binding: Binding, pinned: Sequence[PinnedTensor]) -> list[int] | None:
    """Pair tensors of one role from the largest down. Return None if the roles or the types differ."""
    tensors, roles = binding.frame.tensors, roles_of(binding)
    ours = sorted(range(len(tensors)), key=lambda at: (roles[at], tensors[at].size))
    theirs = sorted(range(len(pinned)), key=lambda at: ((pinned[at].holds, pinned[at].axes), prod(pinned[at].shape)))
    places = [place for _, place in sorted(zip(ours, theirs, strict=True))]
    for tensor, role, place in zip(tensors, roles, places, strict=True):
        dtype = arrays.stored("a tensor", np.empty(0, pinned[place].dtype)).dtype  # int64, say, is held as int32
        is_of_type = tensor.dtype == dtype or tensor.dtype.kind == dtype.kind == "f"
        if role != (pinned[place].holds, pinned[place].axes) or not is_of_type:
            return None
    return places


def _by_name(spec: ModelSpec, frame: Frame) -> list[int] | None:
    """Return each tensor's place among the pinned ones, if all have their pinned names."""
    assert spec.pinned
    names = [each.name for each in spec.pinned.tensors]
    places = [[at for at, name in enumerate(names) if name and is_named(own, name)] for own in frame.names]
    places_of_longest = [max(own, key=lambda at: len(names[at])) for own in places if own]
    return places_of_longest if sorted(places_of_longest) == list(range(len(names))) else None


def _disorder(spec: ModelSpec, frame: Frame, places: Sequence[int]) -> int:
    """Count the pairs of tensors of one shape that are not in the order of their names, or else of the file."""
    order, shapes = _by_name(spec, frame) or range(len(places)), frame.shapes
    pairs = combinations(range(len(places)), 2)
    return sum((places[a] < places[b]) != (order[a] < order[b]) for a, b in pairs if shapes[a] == shapes[b])


def _described(shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str]) -> str:
    return f"{' and '.join(dict.fromkeys(dtypes))} {shapes_text(shapes)}".strip()
