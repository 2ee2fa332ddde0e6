"""Explains why a frame's shapes fit none of a model's exports, and suggests a fix."""

from dataclasses import replace
from math import prod

import numpy as np

from detectpp.core.array_types import Shape
from detectpp.core.geometry import size_text
from detectpp.decoding import axis_orders, priors, pyramids, slots
from detectpp.decoding.bind import bind
from detectpp.decoding.binding import Binding
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.models.spec import Arrangement, Export, Field, Level, ModelSpec


def why(spec: ModelSpec, frame: Frame) -> str:
    """Return the message for shapes that do not fit: the first specific cause, or else the shapes that would fit."""
    for explain in (
        _unknown_ignored_tensor,
        _wrong_class_count,
        _wrong_input_size,
        _missing_level,
        _missing_anchor_masks,
        _wrong_keypoint_count,
        _wrong_priors,
    ):
        if message := explain(spec, frame):
            return message
    return f"found {shapes_text(frame.shapes)}, but {spec.name} takes {_expected(spec)}"


def _best_binding(spec: ModelSpec, frame: Frame) -> Binding | None:
    """Return the most usual binding to an export that is not a list, or None."""
    exports = [export for export in spec.exports if export.arrangement != Arrangement.LIST]
    bindings = [binding for export in exports for binding in bind(spec, export, frame, include_rare=False)]
    return min(bindings, key=lambda binding: binding.rarity, default=None)


def _without_input_size(spec: ModelSpec) -> ModelSpec:
    return replace(spec, input_size=None, given=spec.given - {"input_size"})


def _unknown_ignored_tensor(spec: ModelSpec, frame: Frame) -> str | None:
    ignored = spec.stored.ignore
    if not ignored or frame.places_of(ignored):
        return None
    return f"`ignore` names {', '.join(ignored)}, but there is no such tensor among {shapes_text(frame.shapes)}"


def _wrong_class_count(spec: ModelSpec, frame: Frame) -> str | None:
    """Explain shapes that would fit with another number of classes."""
    binding = _best_binding(replace(spec, classes=None), frame) if spec.classes else None
    if not binding:
        return None
    source, classes = "`classes` is" if "classes" in spec.given else f"{spec.name} has", binding.widths.classes
    return f"the tensors hold {classes} classes, but {source} {spec.classes}; check `model`, or try `classes` {classes}"


def _wrong_input_size(spec: ModelSpec, frame: Frame) -> str | None:
    """Explain shapes that would fit another input size."""
    size = spec.input_size
    if not size:
        return None
    binding = _best_binding(_without_input_size(spec), frame)
    if not binding or not binding.pyramids:
        return None
    problem = f"{shapes_text(frame.shapes)} do not fit an input of {size_text(size)}"
    fix, pyramid = "check `input_size`, width first", binding.pyramids[0]
    if fitting_size := pyramid.input_size:
        problem += f", but one of {size_text(fitting_size)}"
        if not spec.has_anchors and (size[0], size[1]) == (2 * fitting_size[0], 2 * fitting_size[1]):
            fix += ", or give `strides` " + ",".join(f"{2 * (level.stride or 0):g}" for level in pyramid.levels)
    return f"{problem}; {fix}"


def _missing_level(spec: ModelSpec, frame: Frame) -> str | None:
    """Explain shapes that would fit a model with one level fewer."""
    levels = spec.priors.levels
    if len(levels) < 2 or "strides" in spec.given:
        return None
    finer = tuple(levels[index] for index in pyramids.finest_first(levels)[:-1])
    binding = _best_binding(replace(_without_input_size(spec), priors=replace(spec.priors, levels=finer)), frame)
    if not binding or len(binding.parts) < 2:
        return None
    fix = "add the missing tensors, or give `strides`"
    if spec.has_anchors:
        fix += " and their `anchors`"
    return f"{shapes_text(frame.shapes)} are of {len(levels) - 1} grids, and {spec.name} has {len(levels)}; {fix}"


def _missing_anchor_masks(spec: ModelSpec, frame: Frame) -> str | None:
    """Explain several heads for a model whose anchors are not divided among levels."""
    heads = len(frame.shapes)
    if not spec.has_anchors or len(spec.priors.levels) != 1 or heads < 2 or len(spec.anchors) % heads:
        return None
    anchor_masks = np.arange(len(spec.anchors)).reshape(heads, -1).tolist()
    example = " ".join(f"`mask` {','.join(map(str, indices))}" for indices in anchor_masks)
    problem = f"{shapes_text(frame.shapes)} may be {heads} heads, but the anchors are all for one"
    return f"{problem}; give each its own, such as {example}"


def _wrong_keypoint_count(spec: ModelSpec, frame: Frame) -> str | None:
    """Explain shapes that would fit with one class and another number of keypoints."""
    if spec.keypoints and not spec.keypoints.count and _best_binding(replace(spec, classes=1), frame):
        return f"{shapes_text(frame.shapes)} do not hold some classes and 17 keypoints; give `keypoints`"
    return None


def prior_counts(frame: Frame) -> set[int]:
    """Return the numbers of priors for which the tensors could be SSD's offsets and scores."""
    shapes = frame.shapes
    if len(shapes) < 2:
        return set()
    counts = {
        axes.width
        for index, shape in enumerate(shapes)
        for axes in axis_orders.as_rows(index, shape)
        if axes.channels == 4
    }
    if not counts:  # the rows may be flattened into one axis
        counts = {shape[1] // 4 for shape in shapes if len(shape) == 2 and shape[1] % 4 == 0}
    return {count for count in counts if count and all(prod(shape) % count == 0 for shape in shapes)}


def _wrong_priors(spec: ModelSpec, frame: Frame) -> str | None:
    """Explain SSD-style priors that cannot be made, or whose number differs from that in the tensors."""
    if not spec.has_sized_priors or spec.has_anchors:
        return None
    if spec.priors.table:
        count, source, fix = priors.given_table(spec).shape[1], "`priors` has", "check `priors`"
    elif not spec.priors.levels:
        return f"{spec.name} has no levels to make priors from; give `priors`, or a `model` with levels"
    elif not spec.input_size:
        return "the priors depend on the input's size, which is not known; give `input_size`"
    else:
        count = sum(pyramids.row_counts(spec.priors.levels, spec.input_size))
        source, fix = f"at {size_text(spec.input_size)} {spec.name} has", "check `model` and `input_size`"
    possible_counts = prior_counts(frame)
    if not possible_counts or count in possible_counts:
        return None
    counts = " or ".join(map(str, sorted(possible_counts)))
    return f"{shapes_text(frame.shapes)} hold {counts} priors, but {source} {count}; {fix}"


def _expected(spec: ModelSpec) -> str:
    """Describe the shapes that the model takes, with an example for each of its first two arrangements."""
    first_exports: dict[Arrangement, Export] = {}
    for export in spec.exports:
        first_exports.setdefault(export.arrangement, export)
    examples = []
    for export in list(first_exports.values())[:2]:
        shapes = example_shapes(spec, export)
        kind = {Arrangement.MAPS: "maps", Arrangement.LIST: "a list"}.get(export.arrangement, "rows")
        examples.append(f"{kind} such as {shapes_text(shapes)}")
    size = spec.input_size or (640, 640)
    prototypes = spec.masks and (1, spec.masks.channels, *(side // spec.masks.stride for side in size))
    return ", or ".join(examples) + (f", with prototypes such as {prototypes}" if prototypes else "")


def example_shapes(spec: ModelSpec, export: Export) -> list[Shape]:
    """Return typical shapes of an export's tensors."""
    size, field_groups = spec.input_size or (640, 640), next(slots.field_group_choices(spec, export))
    widths, levels = _example_widths(spec, export), _example_levels(spec)
    if export.arrangement == Arrangement.MAPS:
        return [
            (1, slots.map_channels(fields, level.priors_per_cell, spec, widths), *level.grid(size))
            for level in levels
            for fields in field_groups
        ]
    channel_counts = [sum(slots.width_of(field, spec, widths) for field in fields) for fields in field_groups]
    row_counts = pyramids.row_counts(levels, size)
    if export.arrangement == Arrangement.LEVEL_ROWS:
        return [(1, rows, channels) for rows in row_counts for channels in channel_counts]
    rows = 300 if export.arrangement == Arrangement.LIST or not row_counts else sum(row_counts)
    tensors = zip(field_groups, channel_counts, strict=True)
    return [(1,) if fields == (Field.COUNT,) else (1, rows, channels) for fields, channels in tensors]


def _example_widths(spec: ModelSpec, export: Export) -> slots.Widths:
    """Return the model's numbers of classes, keypoints and bins, with COCO's where it states none."""
    keypoints = (spec.keypoints.count or slots.COCO_KEYPOINTS, spec.keypoints.size) if spec.keypoints else (0, 0)
    classes = 1 if export.has(Field.SCORE) else spec.usual_classes or 80
    return slots.Widths(classes, *keypoints, 1 if export.decoded else export.bins or spec.box.bins)


def _example_levels(spec: ModelSpec) -> list[Level]:
    """Return the levels, finest first. A missing stride is 32 for the coarsest, and halves with each finer level."""
    levels = [spec.priors.levels[index] for index in pyramids.finest_first(spec.priors.levels)]
    for index, level in enumerate(levels):
        if not level.stride and not level.feature_size:
            levels[index] = level._replace(stride=max(32 / 2 ** (len(levels) - 1 - index), 1))
    return levels
