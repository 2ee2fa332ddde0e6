"""Decides which tensor holds which fields of a row: by width, then by the option `order`, then by name."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, groupby, permutations
from typing import NamedTuple

from detectpp.core.vocabulary import Extra
from detectpp.decoding.axis_orders import TensorAxes
from detectpp.devices.decode_plan import View, Views
from detectpp.models.spec import MASK_FIELDS, Arrangement, Export, Field, FieldGroups, ModelSpec

COCO_KEYPOINTS = 17
_MAX_KEYPOINTS = 133
_ALIGNMENTS = (4, 8, 16, 32, 64)
"""Accelerators pad channels to a multiple of one of these."""

ROLES = {
    Field.BOX: "boxes",
    Field.CENTRE: "centres",
    Field.SIZE: "sizes",
    Field.OBJECTNESS: "objectness",
    Field.CLASS: "scores",
    Field.SCORE: "scores",
    Field.CLASS_ID: "classes",
    Field.ROI: "rois",
    **dict.fromkeys((Field.KEYPOINTS, Field.ANGLE, Field.COEFFICIENTS), "extras"),
}
"""Each field's word in the option `order`."""
_NAME_PATTERNS = {
    Field.BOX: "box|loc|reg|dis|dets|delta",
    Field.CENTRE: "off|reg|cent(re|er)(?!.?ness)",
    Field.SIZE: "wh|size|scale",
    Field.OBJECTNESS: "obj|ctr|cent(re|er).?ness",
    Field.CLASS: "cls|class|score|conf|logit|prob|heat|hm",
    Field.SCORE: "score|conf|prob",
    Field.CLASS_ID: "cls|class|label",
    Field.KEYPOINTS: "kp|keypoint|landm",
    Field.ANGLE: "angle",
    Field.COEFFICIENTS: "coef|mask",
    Field.ROI: "roi|proposal",
    Field.IGNORE: "sum",
}
"""For each field, a pattern that the name of its tensor often contains."""


class Widths(NamedTuple):
    """The counts that decide how wide a row's fields are. A model may leave them to the shapes."""

    classes: int
    keypoints: int = 0
    keypoint_size: int = 0
    bins: int = 1


def field_group_choices(spec: ModelSpec, export: Export) -> Iterator[FieldGroups]:
    """Yield each way in which the export can divide this model's fields among tensors.

    Keypoints, coefficients or an angle that the export does not list come last in a single tensor, or in their own.
    """
    extra = None if spec.extra == Extra.NONE else Field(spec.extra)
    for groups in export.tensors:
        if extra and groups[-1][0] in MASK_FIELDS:  # an object cannot have both
            continue
        if export.by_class:  # `unpack` has added the class ids
            groups = ((*groups[0], Field.CLASS_ID), *groups[1:])
        listed_extras = {Field.KEYPOINTS, Field.ANGLE, Field.COEFFICIENTS}.intersection(sum(groups, ()))
        if not extra or listed_extras:
            unused = listed_extras - {extra}
            remaining = [tuple(field for field in fields if field not in unused) for fields in groups]
            yield tuple(filter(None, remaining))
            continue
        if len(groups) == 1 and not export.joined_extras:
            yield ((*groups[0], extra),)
        yield (*groups, (extra,))


def width_of(field: Field, spec: ModelSpec, widths: Widths) -> int:
    """Return the number of values that a field has in one row."""
    if field == Field.BOX:
        return 4 * widths.bins * (widths.classes if spec.box.per_class else 1)
    if field == Field.KEYPOINTS:
        return widths.keypoints * widths.keypoint_size
    if field == Field.COEFFICIENTS:
        return spec.masks.channels if spec.masks else 0
    return {
        Field.CLASS: widths.classes,
        Field.POINT_SCORES: widths.keypoints,
        Field.CENTRE: 2,
        Field.SIZE: 2,
        Field.ROI: 4,
    }.get(field, 1)


class Filling(NamedTuple):
    """An assignment of one grid's tensors to field groups."""

    field_groups: FieldGroups
    tensor_axes: tuple[TensorAxes, ...]  # one for each field group
    widths: Widths
    rarity: int


def fillings(
    spec: ModelSpec,
    export: Export,
    field_groups: FieldGroups,
    tensors: Sequence[TensorAxes],
    priors_per_cell: int,
    names: Sequence[str],
    include_rare: bool,
) -> list[Filling]:
    """Return each way to assign one grid's tensors to the field groups.

    Padded channels and unusual keypoint counts are tried only with `include_rare`.
    """
    may_be_padded = include_rare and (export.arrangement == Arrangement.MAPS or (spec.classes and not export.decoded))
    candidates = []
    for order in permutations(tensors):
        for widths, rarity in _width_choices(spec, export, field_groups, order, priors_per_cell, include_rare):
            padding = [
                spare_channels(fields, tensor, priors_per_cell, spec, widths)
                for fields, tensor in zip(field_groups, order, strict=True)
            ]
            is_padded = any(count and tensor.view.block == 1 for count, tensor in zip(padding, order, strict=True))
            if None not in padding and (may_be_padded or not is_padded):
                candidates.append(Filling(field_groups, order, widths, rarity + is_padded))
    return _best_by_order_and_names(candidates, spec, names)


def _best_by_order_and_names(candidates: list[Filling], spec: ModelSpec, names: Sequence[str]) -> list[Filling]:
    """If the widths allow several assignments, keep those that follow `order` and best match the tensors' names."""
    if len({filling.tensor_axes for filling in candidates}) <= 1:
        return candidates
    candidates = [filling for filling in candidates if _follows_order(filling, spec)]
    best = max((_name_matches(filling, names) for filling in candidates), default=0)
    return [filling for filling in candidates if _name_matches(filling, names) == best]


def map_channels(fields: Sequence[Field], priors_per_cell: int, spec: ModelSpec, widths: Widths) -> int:
    """Return the number of channels that hold these fields for all the priors of a cell."""
    return sum(width_of(field, spec, widths) * (1 if _is_shared(field, spec) else priors_per_cell) for field in fields)


def _is_shared(field: Field, spec: ModelSpec) -> bool:
    """Return True if all the priors of a cell share one copy of this field."""
    return field == Field.CLASS and spec.score.shared


def spare_channels(
    fields: Sequence[Field], tensor: TensorAxes, priors_per_cell: int, spec: ModelSpec, widths: Widths
) -> int | None:
    """Return how many of a tensor's channels are padding, or None if it cannot hold these fields."""
    needed = map_channels(fields, 1 if tensor.priors else priors_per_cell, spec, widths)
    alignments = (tensor.view.block,) if tensor.view.block > 1 else (1, *_ALIGNMENTS)
    is_aligned = any(needed + -needed % alignment == tensor.channels for alignment in alignments)
    fits = is_aligned and tensor.priors in (None, priors_per_cell)
    return tensor.channels - needed if fits else None


def _copies(field: Field, tensor: TensorAxes, priors_per_cell: int, spec: ModelSpec) -> int:
    """Return how many times a field occurs among a tensor's channels."""
    return 1 if tensor.priors or _is_shared(field, spec) else priors_per_cell


def _width_choices(
    spec: ModelSpec,
    export: Export,
    field_groups: FieldGroups,
    tensors: Sequence[TensorAxes],
    priors_per_cell: int,
    include_rare: bool,
) -> Iterator[tuple[Widths, int]]:
    """Yield the counts of classes and keypoints that are worth trying, each with its rarity."""
    base = Widths(spec.classes or 1, bins=1 if export.decoded else export.bins or spec.box.bins)
    choices = [(base, 0)]
    if spec.keypoints:
        room = _room_for(Field.KEYPOINTS, spec, field_groups, tensors, priors_per_cell, base)
        # Rare counts are tried only for decoded rows, whose values will show which count is right.
        choices = _keypoint_choices(spec, field_groups, base, room, include_rare and export.decoded)
    max_padding = _ALIGNMENTS[-1] - 1 if include_rare and export.arrangement == Arrangement.MAPS else 0
    for widths, rarity in choices:
        if not any(Field.CLASS in fields for fields in field_groups):
            yield widths._replace(classes=1), rarity
        elif spec.classes:
            yield widths, rarity
        else:
            room = _room_for(Field.CLASS, spec, field_groups, tensors, priors_per_cell, widths)
            for classes in reversed(range(max(room - max_padding, 1), room + 1)):
                yield widths._replace(classes=classes), rarity + (classes not in (room, spec.usual_classes))


def _keypoint_choices(
    spec: ModelSpec, field_groups: FieldGroups, base: Widths, room: int, include_rare: bool
) -> list[tuple[Widths, int]]:
    """Return `base` with each count and size of keypoints that is worth trying in `room` channels, and its rarity."""
    assert spec.keypoints
    stated_count, usual_size = spec.keypoints.count, spec.keypoints.size
    # If keypoints share a tensor with an unknown number of classes, its width does not show their count.
    is_ambiguous = not spec.classes and any({Field.CLASS, Field.KEYPOINTS} <= set(fields) for fields in field_groups)
    usual_count = stated_count or (COCO_KEYPOINTS if is_ambiguous else room // usual_size)
    choices = [(base._replace(keypoints=usual_count, keypoint_size=usual_size), 0)] if usual_count > 0 else []
    if stated_count or not include_rare:
        return choices
    sizes = (usual_size,) if "keypoint_size" in spec.given else (2, 3)
    for size in sizes:
        counts = range(1, min(room // size, _MAX_KEYPOINTS) + 1)
        for count in counts if is_ambiguous else counts[-1:]:
            if (count, size) != (usual_count, usual_size):
                choices.append((base._replace(keypoints=count, keypoint_size=size), 1))
    return choices


def _room_for(
    field: Field,
    spec: ModelSpec,
    field_groups: FieldGroups,
    tensors: Sequence[TensorAxes],
    priors_per_cell: int,
    widths: Widths,
) -> int:
    """Return how many channels of one prior are left for `field` by the other fields of its tensor."""
    (fields, tensor), *_ = [pair for pair in zip(field_groups, tensors, strict=True) if field in pair[0]]
    taken = sum(
        width_of(other, spec, widths) * _copies(other, tensor, priors_per_cell, spec)
        for other in fields
        if other != field
    )
    return (tensor.channels - taken) // _copies(field, tensor, priors_per_cell, spec)


def _main_field(fields: Sequence[Field]) -> Field:
    """Return the first field of a group that has a word in `order`."""
    return next((field for field in fields if field in ROLES), Field.IGNORE)


def _follows_order(filling: Filling, spec: ModelSpec) -> bool:
    """Return True if tensors of equal width come in the order that the option `order` gives.

    Without the option, objectness is taken to come before the scores if the two are simply multiplied, because either
    order then gives the same result.
    """
    order = spec.stored.order
    if not order and spec.score.objectness_power == spec.score.class_power:
        order = ("objectness", "scores")
    roles = [ROLES.get(_main_field(fields)) for fields in filling.field_groups]
    ranked = [
        (order.index(role), tensor) for role, tensor in zip(roles, filling.tensor_axes, strict=True) if role in order
    ]
    return all(
        a.channels != b.channels or (rank_a < rank_b) == (a.tensor_index < b.tensor_index)
        for (rank_a, a), (rank_b, b) in combinations(ranked, 2)
    )


def name_hints(names: Sequence[str]) -> tuple[frozenset[Field], ...]:
    """Return, for each tensor name, the fields that it suggests."""
    return tuple(map(_hints, names))


@lru_cache(maxsize=1024)
def _hints(name: str) -> frozenset[Field]:
    return frozenset(field for field, pattern in _NAME_PATTERNS.items() if re.search(pattern, name.lower()))


def _name_matches(filling: Filling, names: Sequence[str]) -> int:
    """Count the tensors whose names suggest the fields that they were assigned."""
    if not names:
        return 0
    pairs = zip(filling.field_groups, filling.tensor_axes, strict=True)
    return sum(_main_field(fields) in _hints(names[tensor.tensor_index]) for fields, tensor in pairs)


def field_views(
    spec: ModelSpec, field_groups: FieldGroups, tensors: Sequence[TensorAxes], widths: Widths, priors_per_cell: int = 1
) -> dict[Field, View]:
    """Return the view of each field, given the tensor of each field group."""
    views = {}
    for fields, tensor in zip(field_groups, tensors, strict=True):
        # A run is a sequence of fields that is repeated for each prior. Shared classes form their own run.
        runs = groupby(
            enumerate(fields),
            lambda pair: pair[0] if spec.priors.by_field else _is_shared(pair[1], spec),
        )
        start = 0
        for run in ([field for _, field in pairs] for _, pairs in runs):
            total, copies = (
                sum(width_of(field, spec, widths) for field in run),
                _copies(run[0], tensor, priors_per_cell, spec),
            )
            view = tensor.view.skip(start)._replace(prior_channels=total if copies > 1 else 0)
            for field in run:
                views[field], view = view, view.skip(width_of(field, spec, widths))
            start += total * copies
    return views


def plan_views(views: dict[Field, View], widths: Widths) -> Views:
    """Return the fields' views under the names that a `DecodePlan` uses."""
    box = views.get(Field.BOX)
    return Views(
        box_first=box or views[Field.CENTRE],
        box_second=box.skip(2 * widths.bins) if box else views[Field.SIZE],
        scores=views.get(Field.CLASS) or views[Field.SCORE],
        objectness=views.get(Field.OBJECTNESS),
        class_ids=views.get(Field.CLASS_ID),
        extras=views.get(Field.KEYPOINTS) or views.get(Field.COEFFICIENTS) or views.get(Field.ANGLE),
        rois=views.get(Field.ROI),
        filled_rows=views.get(Field.COUNT),
    )
