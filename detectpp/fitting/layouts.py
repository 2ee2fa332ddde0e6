"""Every export that the vocabulary has for some tensors, as probes: models that say only where the fields are."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise, permutations, product
from math import prod
from typing import NamedTuple

import numpy as np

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
_RARE_POWERS = ((0.5, 0.5), (0.6, 0.4), (0.4, 0.6))  # of the objectness and the class
_SIZED = Term(unit=Unit.PRIOR)  # for which the binder also tries rows that are joined end to end, as Caffe's are
_MOST_TENSORS = 5  # of one grid


class Probe(NamedTuple):
    export: Export
    priors_per_cell: int = 1  # of maps. In rows, only the boxes can show it
    bins: int = 1

    def specs(self, known: ModelSpec, frame: Frame) -> Iterator[ModelSpec]:
        """With levels that take the frame's cells as they come, whatever the input was."""
        spec = replace(known, exports=(self.export,), box=Coder(bins=self.bins), input_size=None)
        count = len(frame.tensors) // len(self.export.tensors[0])
        if self.export.arrangement == Arrangement.LIST:
            yield spec
        elif self.export.arrangement == Arrangement.MAPS:
            yield replace(spec, priors=Priors((Level(points=self.priors_per_cell),) * count))
        else:
            for levels in _row_levels(frame, count):
                yield replace(spec, priors=Priors(levels), input_size=(1, 1), box=Coder(size=_SIZED, bins=self.bins))


def _row_levels(frame: Frame, count: int) -> list[tuple[Level, ...]]:
    if count == 1:
        joined = [shape[-1] // 4 for shape in frame.shapes if shape and prod(shape) == shape[-1]]
        return [(Level(feature_size=(1, rows)),) for rows in sorted({*frame.shapes[0], *joined}) if rows > 1]
    found = []
    for axes in axis_orders.LEVEL_ROW_AXES:
        read = filter(None, (axis_orders.read_as(at, shape, axes) for at, shape in enumerate(frame.shapes)))
        grids = sorted({(block.cells, block.priors or 1) for block in read}, reverse=True)
        if len(grids) == count:
            found.append(tuple(Level(points=priors, feature_size=(1, cells)) for cells, priors in grids))
    return found


def possible_spares(frames: Sequence[Frame]) -> Iterator[tuple[str, ...]]:
    """Yield values for `ignore`: each tensor of a few, or of many, those that have one number of channels."""
    shapes = frames[0].shapes
    groups: list[tuple[int, ...]] = [
        (at,) for at in reversed(range(len(shapes))) if 1 < len(shapes) <= _MOST_TENSORS + 2
    ]
    for axis in (1, -1) if len(shapes) > 3 and min(map(len, shapes)) > 2 else ():
        alike = {tuple(at for at, each in enumerate(shapes) if each[axis] == shape[axis]) for shape in shapes}
        if 1 < len(alike) < len(shapes) and len(set(map(len, alike))) == 1:
            groups += sorted(alike, reverse=True)
    for group in dict.fromkeys(groups):
        names = tuple(_shared_end([frame.names[at] for frame in frames]) for at in group if frames[0].names)
        are_lasting = all(name and "," not in name and not name.isdecimal() for name in names)
        are_lasting &= all(frame.places_of(names) == set(group) for frame in frames)
        yield (*(names if are_lasting else ()), *(str(at + 1) for at in group))


def _shared_end(names: Sequence[str]) -> str:
    """Return the last words that these names share, such as boxes for 0041_boxes and 0042_boxes."""
    words = re.split(r"(?<=[\W_])", names[0])
    ends = ("".join(words[at:]) for at in range(len(words)))
    return next((end for end in ends if all(is_named(name, end) for name in names)), "")


def keypoints_of(examples: Sequence[Example]) -> Keypoints | None:
    """An answer without visibilities was given 1 for each."""
    every = [example.answer.keypoints for example in examples if example.answer.keypoints is not None]
    return Keypoints(every[0].shape[1], 2 if all(np.all(each[..., 2] == 1) for each in every) else 3) if every else None


def probes(frame: Frame, has_keypoints: bool, rare: bool) -> Iterator[Probe]:
    """The usual exports; or, with `rare`, also those with a field to pass over."""
    extras = (Field.KEYPOINTS,) * has_keypoints
    tensors, has_maps = len(frame.tensors), all(len(shape) > 2 for shape in frame.shapes)
    boxes = (Field.BOX,), (Field.CENTRE, Field.SIZE)
    others = (Field.OBJECTNESS,), (), *([(Field.IGNORE,)] if rare else [])
    for each, box, other in product(range(1, _MOST_TENSORS + 1), boxes, others):
        if tensors % each:
            continue
        rows = Arrangement.ROWS if each == tensors else Arrangement.LEVEL_ROWS
        for layout, bins in product(
            _layouts((*box, *other, Field.CLASS, *extras), each), _BINS[: 1 if box[1:] else None]
        ):
            yield Probe(Export(rows.value, rows, (layout,)), 1, bins)
            for priors in range(1, MOST_PRIORS + 1 if bins == 1 else 2) if has_maps else ():
                yield Probe(Export("maps", Arrangement.MAPS, (layout,)), priors, bins)
    for more in ((), (Field.COUNT,), (Field.IMAGE,))[: 3 if tensors <= _MOST_TENSORS else 0]:
        for layout in _layouts((Field.BOX, Field.SCORE, Field.CLASS_ID, *extras, *more), tensors):
            if (Field.COUNT not in more or (Field.COUNT,) in layout) and (
                Field.IMAGE not in more or layout[0][:1] == more
            ):
                yield Probe(Export("list", Arrangement.LIST, (layout,), decoded=True))


@cache
def _layouts(fields: tuple[Field, ...], tensors: int) -> list[FieldGroups]:
    """Each way to deal some fields to so many tensors. The binder tries the tensors' own orders."""
    found: dict[frozenset[tuple[Field, ...]], FieldGroups] = {}
    for order, cuts in product(permutations(fields), combinations(range(1, len(fields)), tensors - 1)):
        layout = tuple(order[start:stop] for start, stop in pairwise((0, *cuts, len(order))))
        if not any({Field.CENTRE, Field.SIZE} <= set(own) for own in layout):
            found.setdefault(frozenset(layout), layout)
    return list(found.values())


def scorings(export: Export, rare: bool) -> list[list[Scoring]]:
    """The score rules, in groups that differ only in their background."""
    if export.has(Field.SCORE):
        return [] if rare else [[Scoring(stored=(values,))] for values in (Values.ACTIVATED, Values.LOGITS)]
    powers = (
        _RARE_POWERS if rare and export.has(Field.OBJECTNESS) else ((1.0, 1.0),) * (rare == export.has(Field.IGNORE))
    )
    kinds = (
        (Activation.SIGMOID, Values.ACTIVATED),
        (Activation.SIGMOID, Values.LOGITS),
        (Activation.SOFTMAX, Values.LOGITS),
    )
    return [
        [Scoring(activation, background, (values,), *power) for background in (None, 0, -1)]
        for power, (activation, values) in product(powers, kinds)
    ]
