"""Lists every export that some tensors could be, as probes. A probe says where the fields are, and no more."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise, permutations, product
from math import prod
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Shape
from detectpp.core.vocabulary import Activation, Term, Unit
from detectpp.decoding import axis_orders
from detectpp.decoding.frame import Frame
from detectpp.fitting.examples import Example
from detectpp.io.tensors.headerless import is_named
from detectpp.models.spec import (
    Arrangement,
    Coder,
    Export,
    Field,
    FieldGroups,
    Keypoints,
    Level,
    ModelSpec,
    Priors,
    Scoring,
    Values,
)

MOST_PRIORS = 9  # in a cell
_BINS = (1, 16, 17, 8)
_RARE_POWERS = ((0.5, 0.5), (0.6, 0.4), (0.4, 0.6))  # the exponents of the objectness and the class score
_SIZED = Term(unit=Unit.PRIOR)  # with this unit, the binder also tries Caffe's rows, which are flattened
_MOST_TENSORS = 5  # of one grid


class Probe(NamedTuple):
    """An export to try, with its number of priors per cell and of DFL bins."""

    export: Export
    priors_per_cell: int = 1  # for maps. For rows, only the boxes can show it
    bins: int = 1

    def specs(self, base: ModelSpec, frame: Frame) -> Iterator[ModelSpec]:
        """Yield specs for this export, with levels that accept the frame's cells at any input size."""
        spec = replace(base, exports=(self.export,), box=Coder(bins=self.bins), input_size=None)
        count = len(frame.tensors) // len(self.export.tensors[0])
        if self.export.arrangement == Arrangement.LIST:
            yield spec
        elif self.export.arrangement == Arrangement.MAPS:
            yield replace(spec, priors=Priors((Level(points=self.priors_per_cell),) * count))
        else:
            for levels in _row_levels(frame, count):
                yield replace(spec, priors=Priors(levels), input_size=(1, 1), box=Coder(size=_SIZED, bins=self.bins))


def _row_levels(frame: Frame, count: int) -> list[tuple[Level, ...]]:
    """Return each set of `count` placeholder levels that the frame's shapes allow. Each level is one line of cells."""
    if count == 1:
        flattened = [shape[-1] // 4 for shape in frame.shapes if shape and prod(shape) == shape[-1]]
        return [(Level(feature_size=(1, rows)),) for rows in sorted({*frame.shapes[0], *flattened}) if rows > 1]
    level_sets = []
    for axes in axis_orders.LEVEL_ROW_AXES:
        tensors = filter(None, (axis_orders.read_as(index, shape, axes) for index, shape in enumerate(frame.shapes)))
        grids = sorted({(tensor.cells, tensor.priors or 1) for tensor in tensors}, reverse=True)
        if len(grids) == count:
            level_sets.append(tuple(Level(points=priors, feature_size=(1, cells)) for cells, priors in grids))
    return level_sets


def tensors_to_ignore(frames: Sequence[Frame]) -> Iterator[tuple[str, ...]]:
    """Yield values to try for `ignore`. Each has the tensors' positions, and their names if all frames share those."""
    for group in _ignorable_groups(frames[0].shapes):
        positions = tuple(str(index + 1) for index in group)
        names: tuple[str, ...] = ()
        if frames[0].names:
            names = tuple(_common_suffix([frame.names[index] for frame in frames]) for index in group)
        are_valid = all(name and "," not in name and not name.isdecimal() for name in names)
        select_the_group = all(frame.places_of(names) == set(group) for frame in frames)
        yield names + positions if are_valid and select_the_group else positions


def _ignorable_groups(shapes: Sequence[Shape]) -> list[tuple[int, ...]]:
    """Return groups of tensor indices: each single tensor if there are few, and those with equal channel counts."""
    groups: list[tuple[int, ...]] = []
    if 1 < len(shapes) <= _MOST_TENSORS + 2:
        groups += [(index,) for index in reversed(range(len(shapes)))]
    if len(shapes) > 3 and min(map(len, shapes)) > 2:
        for axis in (1, -1):
            channels = [shape[axis] for shape in shapes]
            by_channels = {tuple(index for index, other in enumerate(channels) if other == count) for count in channels}
            if 1 < len(by_channels) < len(shapes) and len(set(map(len, by_channels))) == 1:
                groups += sorted(by_channels, reverse=True)
    return list(dict.fromkeys(groups))


def _common_suffix(names: Sequence[str]) -> str:
    """Return the last words that these names share, such as boxes for 0041_boxes and 0042_boxes."""
    words = re.split(r"(?<=[\W_])", names[0])
    ends = ("".join(words[start:]) for start in range(len(words)))
    return next((end for end in ends if all(is_named(name, end) for name in names)), "")


def keypoints_of(examples: Sequence[Example]) -> Keypoints | None:
    """Return the form of the answer's keypoints, or None if it has none."""
    keypoints = [example.answer.keypoints for example in examples if example.answer.keypoints is not None]
    if not keypoints:
        return None
    lacks_visibility = all(np.all(points[..., 2] == 1) for points in keypoints)  # a missing visibility is read as 1
    return Keypoints(keypoints[0].shape[1], 2 if lacks_visibility else 3)


def probes(frame: Frame, has_keypoints: bool, rare: bool) -> Iterator[Probe]:
    """Yield the probes of the usual exports. With `rare`, also yield those that have a field to ignore."""
    extras = (Field.KEYPOINTS,) if has_keypoints else ()
    yield from _dense_probes(frame, extras, rare)
    if len(frame.tensors) <= _MOST_TENSORS:
        yield from _list_probes(len(frame.tensors), extras)


def _dense_probes(frame: Frame, extras: tuple[Field, ...], rare: bool) -> Iterator[Probe]:
    """Yield the probes of rows and of feature maps, which have a score for each class."""
    tensors, has_maps = len(frame.tensors), all(len(shape) > 2 for shape in frame.shapes)
    box_fields = (Field.BOX,), (Field.CENTRE, Field.SIZE)
    other_fields: list[tuple[Field, ...]] = [(Field.OBJECTNESS,), ()]
    if rare:
        other_fields.append((Field.IGNORE,))
    for tensors_per_grid, box, other in product(range(1, _MOST_TENSORS + 1), box_fields, other_fields):
        if tensors % tensors_per_grid:
            continue
        arrangement = Arrangement.ROWS if tensors_per_grid == tensors else Arrangement.LEVEL_ROWS
        groupings = _field_groupings((*box, *other, Field.CLASS, *extras), tensors_per_grid)
        for field_groups, bins in product(groupings, _BINS if Field.BOX in box else (1,)):
            yield Probe(Export(arrangement.value, arrangement, (field_groups,)), 1, bins)
            if has_maps:
                most_priors = MOST_PRIORS if bins == 1 else 1
                for priors in range(1, most_priors + 1):
                    yield Probe(Export("maps", Arrangement.MAPS, (field_groups,)), priors, bins)


def _list_probes(tensors: int, extras: tuple[Field, ...]) -> Iterator[Probe]:
    """Yield the probes of post-NMS lists. A count must have its own tensor, and an image index must come first."""
    for optional in ((), (Field.COUNT,), (Field.IMAGE,)):
        for field_groups in _field_groupings((Field.BOX, Field.SCORE, Field.CLASS_ID, *extras, *optional), tensors):
            if Field.COUNT in optional and (Field.COUNT,) not in field_groups:
                continue
            if Field.IMAGE in optional and field_groups[0][0] != Field.IMAGE:
                continue
            yield Probe(Export("list", Arrangement.LIST, (field_groups,), decoded=True))


@cache
def _field_groupings(fields: tuple[Field, ...], tensors: int) -> list[FieldGroups]:
    """Return each way to divide the fields among the tensors. The binder tries the orders of the tensors."""
    groupings: dict[frozenset[tuple[Field, ...]], FieldGroups] = {}
    for order, cuts in product(permutations(fields), combinations(range(1, len(fields)), tensors - 1)):
        field_groups = tuple(order[start:stop] for start, stop in pairwise((0, *cuts, len(order))))
        if not any({Field.CENTRE, Field.SIZE} <= set(group) for group in field_groups):
            groupings.setdefault(frozenset(field_groups), field_groups)
    return list(groupings.values())


def scorings(export: Export, rare: bool) -> list[list[Scoring]]:
    """Return the score rules to try, in groups that differ only in their background class."""
    if export.has(Field.SCORE):
        return [] if rare else [[Scoring(stored=(values,))] for values in (Values.ACTIVATED, Values.LOGITS)]
    powers: Sequence[tuple[float, float]]
    if rare and export.has(Field.OBJECTNESS):
        powers = _RARE_POWERS
    elif rare == export.has(Field.IGNORE):
        powers = [(1.0, 1.0)]
    else:
        return []  # the round of usual exports has tried this one
    kinds = (
        (Activation.SIGMOID, Values.ACTIVATED),
        (Activation.SIGMOID, Values.LOGITS),
        (Activation.SOFTMAX, Values.LOGITS),
    )
    return [
        [Scoring(activation, background, (values,), *power) for background in (None, 0, -1)]
        for power, (activation, values) in product(powers, kinds)
    ]
