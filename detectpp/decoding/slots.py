"""Which tensor holds which fields of a row: by width, then by the caller's `order`, then by name."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, groupby, permutations
from typing import NamedTuple

from detectpp.core.vocabulary import Extra
from detectpp.decoding.blocks import TensorAxes
from detectpp.devices.decode_plan import View, Views
from detectpp.models.spec import MASK_FIELDS, Arrangement, Export, Field, FieldGroups, ModelSpec

COCO_KEYPOINTS = 17
_MOST_KEYPOINTS = 133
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
"""The words of `order`."""
_NAMES = {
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
"""What the names of tensors that hold a field tend to contain."""


class Widths(NamedTuple):
    """The numbers that a model may leave open."""

    classes: int
    keypoints: int = 0
    keypoint_size: int = 0
    bins: int = 1


def layouts(spec: ModelSpec, export: Export) -> Iterator[FieldGroups]:
    """Keypoints, coefficients or an angle that a layout does not place come last, or in a tensor of their own."""
    for layout in export.tensors:
        if spec.extra != Extra.NONE and layout[-1][0] in MASK_FIELDS:  # an object has one or the other
            continue
        if export.by_class:  # which `unpack` has added
            layout = ((*layout[0], Field.CLASS_ID), *layout[1:])
        placed = {Field.KEYPOINTS, Field.ANGLE, Field.COEFFICIENTS}.intersection(sum(layout, ()))
        if spec.extra == Extra.NONE or placed:
            wanted = () if spec.extra == Extra.NONE else (Field(spec.extra),)
            without = [tuple(field for field in fields if field in wanted or field not in placed) for fields in layout]
            yield tuple(filter(None, without))
            continue
        if len(layout) == 1 and not export.joined_extras:
            yield ((*layout[0], Field(spec.extra)),)
        yield (*layout, (Field(spec.extra),))


def width_of(field: Field, spec: ModelSpec, widths: Widths) -> int:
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
    """The blocks of one grid, in the order of a layout's tensors."""

    layout: FieldGroups
    blocks: tuple[TensorAxes, ...]
    widths: Widths
    rarity: int


def fillings(
    spec: ModelSpec,
    export: Export,
    layout: FieldGroups,
    blocks: Sequence[TensorAxes],
    priors: int,
    names: Sequence[str],
    odd: bool,
) -> list[Filling]:
    """Each way to fill a layout with the blocks of one grid. Only with `odd` are rare splits and padding tried."""
    found = []
    for order in permutations(blocks):
        for widths, rarity in _open_widths(spec, export, layout, order, priors, odd):
            spare = [
                spare_channels(fields, block, priors, spec, widths) for fields, block in zip(layout, order, strict=True)
            ]
            is_padded = any(left and block.view.block == 1 for left, block in zip(spare, order, strict=True))
            may_be_padded = export.arrangement == Arrangement.MAPS or (spec.classes and not export.decoded)
            if None not in spare and (not is_padded or (odd and may_be_padded)):
                found.append(Filling(layout, order, widths, rarity + is_padded))
    if len({filling.blocks for filling in found}) > 1:
        found = [filling for filling in found if _follows_order(filling, spec)]
        best = max((_name_matches(filling, names) for filling in found), default=0)
        found = [filling for filling in found if _name_matches(filling, names) == best]
    return found


def map_channels(fields: Sequence[Field], priors: int, spec: ModelSpec, widths: Widths) -> int:
    """The channels that hold these fields for all the priors of a cell."""
    return sum(width_of(field, spec, widths) * (1 if _is_shared(field, spec) else priors) for field in fields)


def _is_shared(field: Field, spec: ModelSpec) -> bool:
    return field == Field.CLASS and spec.score.shared


def spare_channels(
    fields: Sequence[Field], block: TensorAxes, priors: int, spec: ModelSpec, widths: Widths
) -> int | None:
    """How many of a block's channels are padding, or None if it cannot hold these fields."""
    needed = map_channels(fields, 1 if block.priors else priors, spec, widths)
    alignments = (block.view.block,) if block.view.block > 1 else (1, *_ALIGNMENTS)
    fits = block.priors in (None, priors) and any(-(-needed // each) * each == block.channels for each in alignments)
    return block.channels - needed if fits else None


def _copies(field: Field, block: TensorAxes, priors: int, spec: ModelSpec) -> int:
    """How many times a field comes among a block's channels."""
    return 1 if block.priors or _is_shared(field, spec) else priors


def _open_widths(
    spec: ModelSpec, export: Export, layout: FieldGroups, blocks: Sequence[TensorAxes], priors: int, odd: bool
) -> Iterator[tuple[Widths, int]]:
    """The counts of classes and keypoints that are worth trying, each with its rarity."""

    def room_for(field: Field, widths: Widths) -> int:
        """The channels of a prior that the other fields of its tensor leave."""
        (fields, block), *_ = [pair for pair in zip(layout, blocks, strict=True) if field in pair[0]]
        others = [width_of(each, spec, widths) * _copies(each, block, priors, spec) for each in fields if each != field]
        return (block.channels - sum(others)) // _copies(field, block, priors, spec)

    start = Widths(spec.classes or 1, bins=1 if export.decoded else export.bins or spec.box.bins)
    points = [(start, 0)]
    if spec.keypoints:
        count, size = spec.keypoints.count, spec.keypoints.size
        shares_with_classes = any({Field.CLASS, Field.KEYPOINTS} <= set(fields) for fields in layout)
        room, is_unknown = room_for(Field.KEYPOINTS, start), shares_with_classes and not spec.classes
        usual = count or (COCO_KEYPOINTS if is_unknown else room // size)
        points = [(start._replace(keypoints=usual, keypoint_size=size), 0)] if usual > 0 else []
        if odd and export.decoded and not count:  # the values will show which
            for other in (size,) if "keypoint_size" in spec.given else (2, 3):
                counts = range(1, min(room // other, _MOST_KEYPOINTS) + 1)[0 if is_unknown else -1 :]
                rare = [each for each in counts if (each, other) != (usual, size)]
                points += [(start._replace(keypoints=each, keypoint_size=other), 1) for each in rare]
    for widths, rarity in points:
        if not any(Field.CLASS in fields for fields in layout):
            yield widths._replace(classes=1), rarity
        elif spec.classes:
            yield widths, rarity
        else:
            room = room_for(Field.CLASS, widths)
            may_be_padded = odd and export.arrangement == Arrangement.MAPS
            for classes in range(room, max(room - (_ALIGNMENTS[-1] if may_be_padded else 1), 0), -1):
                yield widths._replace(classes=classes), rarity + (classes not in (room, spec.usual_classes))


def _main_field(fields: Sequence[Field]) -> Field:
    return next((field for field in fields if field in ROLES), Field.IGNORE)


def _follows_order(filling: Filling, spec: ModelSpec) -> bool:
    """Whether tensors of one width are in the caller's `order`. Any order does for two that are only multiplied."""
    order = spec.stored.order
    if not order and spec.score.objectness_power == spec.score.class_power:
        order = ("objectness", "scores")
    roles = [ROLES.get(_main_field(fields)) for fields in filling.layout]
    ranked = [(order.index(role), block) for role, block in zip(roles, filling.blocks, strict=True) if role in order]
    return all(
        a.channels != b.channels or (rank_a < rank_b) == (a.view.tensor < b.view.tensor)
        for (rank_a, a), (rank_b, b) in combinations(ranked, 2)
    )


def name_hints(names: Sequence[str]) -> tuple[frozenset[Field], ...]:
    """For each tensor, the fields that its name suggests."""
    return tuple(map(_hints, names))


@lru_cache(maxsize=1024)
def _hints(name: str) -> frozenset[Field]:
    return frozenset(field for field, pattern in _NAMES.items() if re.search(pattern, name.lower()))


def _name_matches(filling: Filling, names: Sequence[str]) -> int:
    pairs = zip(filling.layout, filling.blocks, strict=True) if names else ()
    return sum(_main_field(fields) in _hints(names[block.view.tensor]) for fields, block in pairs)


def field_views(
    spec: ModelSpec, layout: FieldGroups, blocks: Sequence[TensorAxes], widths: Widths, priors: int = 1
) -> dict[Field, View]:
    views = {}
    for fields, block in zip(layout, blocks, strict=True):
        # Each run of fields comes for one prior and then for the next. Shared classes are a run by themselves.
        runs = groupby(
            enumerate(fields),
            lambda pair: pair[0] if spec.priors.by_field else _is_shared(pair[1], spec),
        )
        start = 0
        for run in ([field for _, field in pairs] for _, pairs in runs):
            total, copies = sum(width_of(field, spec, widths) for field in run), _copies(run[0], block, priors, spec)
            view = block.view.skip(start)._replace(prior_channels=total if copies > 1 else 0)
            for field in run:
                views[field], view = view, view.skip(width_of(field, spec, widths))
            start += total * copies
    return views


def plan_views(views: dict[Field, View], widths: Widths) -> Views:
    """The fields under the names that a device knows."""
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
