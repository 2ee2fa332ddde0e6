"""Why a frame's shapes are none of a model's exports, in words that name the fix."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from detectpp.core.array_types import Shape
from detectpp.core.geometry import size_text
from detectpp.decoding import blocks, priors, pyramids, slots
from detectpp.decoding.bind import Binding, bind
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.models.spec import Arrangement, Export, Field, ModelSpec


def why(spec: ModelSpec, frame: Frame) -> str:
    return next(
        _near_misses(spec, frame), f"found {shapes_text(frame.shapes)}, but {spec.name} takes {_expected(spec)}"
    )


def _first(spec: ModelSpec, frame: Frame) -> Binding | None:
    exports = [export for export in spec.exports if export.arrangement != Arrangement.LIST]
    found = [binding for export in exports for binding in bind(spec, export, frame, odd=False)]
    return min(found, key=lambda binding: binding.rarity, default=None)


def _near_misses(spec: ModelSpec, frame: Frame) -> Iterator[str]:
    """What the shapes would fit, if one thing were left open."""
    shapes, size = shapes_text(frame.shapes), spec.input_size
    if spec.stored.ignore and not frame.places_of(spec.stored.ignore):
        yield f"`ignore` names {', '.join(spec.stored.ignore)}, but there is no such tensor among {shapes}"
    if spec.classes and (near := _first(replace(spec, classes=None), frame)):
        owner, classes = "`classes` is" if "classes" in spec.given else f"{spec.name} has", near.widths.classes
        fix = f"check `model`, or try `classes` {classes}"
        yield f"the tensors hold {classes} classes, but {owner} {spec.classes}; {fix}"
    any_input = replace(spec, input_size=None, given=spec.given - {"input_size"})
    if size and (near := _first(any_input, frame)) and near.pyramids:
        other = near.pyramids[0].input_size
        instead = f", but one of {size_text(other)}" if other else ""
        fix = "check `input_size`, width first"
        if other and not spec.has_anchors and (size[0], size[1]) == (2 * other[0], 2 * other[1]):
            fix += f", or give `strides` {','.join(f'{2 * (each.stride or 0):g}' for each in near.pyramids[0].levels)}"
        yield f"{shapes} do not fit an input of {size_text(size)}{instead}; {fix}"
    levels = spec.priors.levels
    if len(levels) > 1 and "strides" not in spec.given:
        finer = tuple(levels[at] for at in pyramids.finest_first(levels)[:-1])
        fewer = replace(any_input, priors=replace(spec.priors, levels=finer))
        if (near := _first(fewer, frame)) and near.parts[1:]:
            fix = "add the missing tensors, or give `strides`" + " and their `anchors`" * spec.has_anchors
            yield f"{shapes} are of {len(levels) - 1} grids, and {spec.name} has {len(levels)}; {fix}"
    heads = len(frame.shapes)
    if spec.has_anchors and len(levels) == 1 < heads and len(spec.anchors) % heads == 0:
        masks = np.arange(len(spec.anchors)).reshape(heads, -1).tolist()
        fix = " ".join(f"`mask` {','.join(map(str, mask))}" for mask in masks)
        yield f"{shapes} may be {heads} heads, but the anchors are all for one; give each its own, such as {fix}"
    if spec.keypoints and not spec.keypoints.count and _first(replace(spec, classes=1), frame):
        yield f"{shapes_text(frame.shapes)} do not hold some classes and 17 keypoints; give `keypoints`"
    if spec.has_sized_priors and not spec.has_anchors:
        yield from _prior_count(spec, frame)


def prior_counts(frame: Frame) -> set[int]:
    """The numbers of priors for which the tensors could be SSD's offsets and scores."""
    shapes = frame.shapes
    counts = {
        block.width for at, shape in enumerate(shapes) for block in blocks.as_rows(at, shape) if block.channels == 4
    }
    counts = counts or {shape[1] // 4 for shape in shapes if len(shape) == 2 and shape[1] % 4 == 0}  # rows end to end
    return {count for count in counts if count and shapes[1:] and all(prod(shape) % count == 0 for shape in shapes)}


def _prior_count(spec: ModelSpec, frame: Frame) -> Iterator[str]:
    if not spec.priors.levels and not spec.priors.table:
        yield f"{spec.name} has no levels to make priors from; give `priors`, or a `model` with levels"
    if not spec.priors.table and not spec.input_size:
        yield "the priors depend on the input's size, which is not known; give `input_size`"
    held = prior_counts(frame)
    if spec.priors.table:
        count, source, fix = priors.given_table(spec).shape[1], "`priors` has", "check `priors`"
    else:
        size = spec.input_size or (1, 1)
        count, fix = sum(pyramids.row_counts(spec.priors.levels, size)), "check `model` and `input_size`"
        source = f"at {size_text(size)} {spec.name} has"
    if held and count not in held:
        counts = " or ".join(map(str, sorted(held)))
        yield f"{shapes_text(frame.shapes)} hold {counts} priors, but {source} {count}; {fix}"


def _expected(spec: ModelSpec) -> str:
    """An example of the model's first export of each of two arrangements."""
    firsts: dict[Arrangement, Export] = {}
    for export in spec.exports:
        firsts.setdefault(export.arrangement, export)
    examples = []
    for export in list(firsts.values())[:2]:
        shapes = example_shapes(spec, export)
        kind = {Arrangement.MAPS: "maps", Arrangement.LIST: "a list"}.get(export.arrangement, "rows")
        examples.append(f"{kind} such as {shapes_text(shapes)}")
    size = spec.input_size or (640, 640)
    prototypes = spec.masks and (1, spec.masks.channels, *(side // spec.masks.stride for side in size))
    return ", or ".join(examples) + (f", with prototypes such as {prototypes}" if prototypes else "")


def example_shapes(spec: ModelSpec, export: Export) -> list[Shape]:
    size, layout = spec.input_size or (640, 640), next(slots.layouts(spec, export))
    points = (spec.keypoints.count or slots.COCO_KEYPOINTS, spec.keypoints.size) if spec.keypoints else (0, 0)
    classes = 1 if export.has(Field.SCORE) else spec.usual_classes or 80
    widths = slots.Widths(classes, *points, 1 if export.decoded else export.bins or spec.box.bins)
    channels = [sum(slots.width_of(field, spec, widths) for field in fields) for fields in layout]
    levels = [spec.priors.levels[at] for at in pyramids.finest_first(spec.priors.levels)]
    # Without strides, suppose the usual ones: the coarsest is 32, and each other is half the next.
    levels = [
        each if each.stride or each.feature_size else each._replace(stride=max(32 / 2 ** (len(levels) - 1 - at), 1))
        for at, each in enumerate(levels)
    ]
    counts = pyramids.row_counts(levels, size)
    if export.arrangement == Arrangement.MAPS:
        return [
            (1, slots.map_channels(fields, level.priors_per_cell, spec, widths), *level.grid(size))
            for level in levels
            for fields in layout
        ]
    if export.arrangement == Arrangement.LEVEL_ROWS:
        return [(1, count, each) for count in counts for each in channels]
    rows = 300 if export.arrangement == Arrangement.LIST or not counts else sum(counts)
    return [
        (1,) if fields == (Field.COUNT,) else (1, rows, each) for fields, each in zip(layout, channels, strict=True)
    ]
