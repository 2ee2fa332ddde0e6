"""Boxes to tensors, from a `ModelSpec`: the coder run backwards, written apart from the decoder.

The frames are like a network's in what the checks look at: every row holds a box near its cell, scores vary smoothly
and stay low, and several neighbouring rows fire on each object.
"""

import struct
from dataclasses import dataclass

import numpy as np

INVERSES = {
    "identity": lambda v: v,
    "sigmoid": lambda v: np.log(v / (1 - v)),
    "tanh": np.arctanh,
    "exp": np.log,
    "squared-sigmoid": lambda v: np.log(np.sqrt(v) / (2 - np.sqrt(v))),
}
logit = INVERSES["sigmoid"]


@dataclass
class Scene:
    """Objects in the pixels of an input of `size`."""

    size: tuple
    classes: int
    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray

    @property
    def centres(self):
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def sizes(self):
        return self.boxes[:, 2:] - self.boxes[:, :2]


def scene(size, classes=3, count=4, seed=0, first_class=0):
    """Objects apart from each other, one in each cell of a 3 by 2 grid, best first."""
    rng, cell = np.random.default_rng(seed), np.array(size[::-1]) / (3, 2)
    centres = (np.column_stack(divmod(rng.permutation(6)[:count], 2)) + rng.uniform(0.42, 0.58, (count, 2))) * cell
    halves = rng.uniform(0.2, 0.36, (count, 2)) * cell.min()
    class_ids = first_class + np.arange(count) % classes
    return Scene(
        size, classes, np.hstack([centres - halves, centres + halves]), 0.97 - 0.01 * np.arange(count), class_ids
    )


def keypoints_of(boxes, count, size):
    """Points on a ring inside each box."""
    turns = np.arange(count) * 2 * np.pi / count
    ring = 0.5 + 0.3 * np.column_stack([np.cos(turns), np.sin(turns)])
    points = boxes[:, None, :2] + ring * (boxes[:, None, 2:] - boxes[:, None, :2])
    return np.dstack([points, np.full(points.shape[:2], 0.8)])[..., :size]


ANGLE = 1.2


def _priors(spec, size):
    """For each level, `(height, width, priors, 12)`: point, stride, size, variances, scale_xy, number."""
    levels, sides = [], np.array(size[::-1])
    for level in spec.priors.levels:
        grid = np.ceil(sides / level.stride)
        step = {"stride": level.stride, "input/grid": sides / grid, "input//grid": sides // grid}[spec.priors.step]
        step = np.broadcast_to(level.step[::-1] if level.step else step, 2)
        unit = {"cells": step, "input": sides, "shorter-side": sides.min()}.get(spec.priors.unit, 1)
        shapes = np.multiply(level.sizes, unit) if level.sizes else np.zeros((level.points, 2))
        priors = np.empty((int(grid[1]), int(grid[0]), len(shapes), 12))
        offset = spec.priors.offset if level.offset is None else level.offset
        priors[..., :2] = (np.dstack(np.meshgrid(*map(np.arange, grid)))[:, :, None] + offset) * step
        priors[..., :2] += level.shifts or 0
        priors[..., 2:4] = step
        priors[..., 4:6] = np.minimum(shapes, sides) if spec.priors.clip == "size" else shapes
        priors[..., 6:10], priors[..., 10], priors[..., 11] = spec.priors.variances, level.scale_xy, range(len(shapes))
        levels.append(priors)
    return levels


def _unit(term, priors, size):
    return {"pixel": 1, "input": np.array(size[::-1]), "stride": priors[:, 2:4], "prior": priors[:, 4:6]}[term.unit]


def _box_fields(spec, bins, boxes, priors, size):
    """Raw fields, with NaN where a prior cannot reach its box."""
    coder, centres, sizes = spec.box, (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]

    def length(v):
        return INVERSES[coder.size.function](v / _unit(coder.size, priors, size)) / (coder.size.gain * priors[:, 8:10])

    if coder.form == "sides":
        shift, angle = centres - priors[:, :2], ANGLE * (spec.angle is not None)
        shift = shift @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        halves = [length(sizes / 2 - shift), length(sizes / 2 + shift)]
        halves = [np.where((half > 0) & (half < (bins - 1 or np.inf)), half, np.nan) for half in halves]
    else:
        offset = ((centres - priors[:, :2]) / _unit(coder.centre, priors, size) - 0.5) / priors[:, 10:11] + 0.5
        offset = (offset - coder.centre.bias) / (coder.centre.gain * priors[:, 6:8])
        halves = [INVERSES[coder.centre.function](offset), length(sizes)]
    t = np.hstack([half[:, :: -1 if coder.y_first else 1] for half in halves])
    if bins > 1:  # the two bins on either side share the weight
        t = np.log(np.maximum(1 - np.abs(t[..., None] - np.arange(bins)), 1e-9)).reshape(len(t), -1) + 12
    return t


def _raw_keypoints(spec, points, boxes, priors, size):
    term = spec.keypoints.point
    origin, unit = (boxes[:, :2], boxes[:, 2:] - boxes[:, :2]) if term.unit == "box" else (priors[:, :2], None)
    unit = np.broadcast_to(_unit(term, priors, size) if unit is None else unit, origin.shape)
    t = ((points[..., :2] - origin[:, None]) / unit[:, None] - term.bias) / term.gain
    return np.dstack([t[..., :: -1 if spec.box.y_first else 1], logit(points[..., 2:])])


def _smooth(points, rng, columns):
    """Values from 0 to 1 that are alike in neighbouring cells."""
    turns = points @ rng.normal(0, 0.04, (2, 8 * columns)) + rng.uniform(0, 7, 8 * columns)
    return 0.5 + np.sin(turns).reshape(len(points), columns, 8).mean(2) / 2


def _dense_rows(spec, export, objects, priors, rng, fires):
    """Each row's box, best score and class."""
    bins = export.bins or spec.box.bins
    usual = np.where(priors[:, 4:6] > 0, priors[:, 4:6], 3 * priors[:, 2:4]) * (
        0.8 + 0.4 * _smooth(priors[:, :2], rng, 2)
    )
    centres = priors[:, :2] + priors[:, 2:4] * (0.3 - spec.priors.offset / 2 + 0.3 * _smooth(priors[:, :2], rng, 2))
    centres -= priors[:, 2:4] * (0.45 - spec.priors.offset / 2) * (spec.box.centre.function == "identity")
    usual = np.minimum(usual, 0.9 * min(objects.size))
    boxes, scores, class_ids = (
        np.hstack([centres - usual / 2, centres + usual / 2]),
        np.zeros(len(priors)),
        np.zeros(len(priors), int),
    )
    for box, centre, score, class_id in zip(
        objects.boxes, objects.centres, objects.scores, objects.class_ids, strict=True
    ):
        fields = _box_fields(spec, bins, np.tile(box, (len(priors), 1)), priors, objects.size)
        distances = np.abs((priors[:, :2] - centre) / priors[:, 2:4] + 0.5 - spec.priors.offset).max(1)
        misfit = np.abs(np.log(usual.prod(1) / (box[2:] - box[:2]).prod())) / 3
        cost = np.where(np.isfinite(fields).all(1), distances + misfit, np.inf)
        rows = [row for row in np.argsort(cost)[:fires] if cost[row] < np.inf]
        boxes[rows], scores[rows], class_ids[rows] = box, score - 0.1 * np.arange(len(rows)), class_id
    return boxes, scores, class_ids


def _score_fields(spec, has_objectness, columns, scores, class_ids, points, rng, logits):
    """The class fields and the objectness. With an objectness, each is the same power of the score."""
    rule, fired = spec.score, scores > 0
    factor = scores ** (1 / (rule.class_power + rule.objectness_power * has_objectness))
    objectness = np.where(fired, factor, 1e-5 * (1 + _smooth(points, rng, 1)[:, 0]))[:, None]
    classes = (1e-2 if has_objectness else 1e-5) * (1 + _smooth(points, rng, columns))
    classes[fired, class_ids[fired]] = factor[fired]
    if rule.activation == "softmax" and rule.background is not None:
        classes[:, rule.background] = 0
        classes[:, rule.background] = 1 - classes.sum(1)
    elif rule.activation == "softmax":
        is_own = fired[:, None] & (np.arange(columns) == class_ids[:, None])
        classes = np.where(is_own, classes, classes * (1 - factor[:, None]) / (classes * ~is_own).sum(1, keepdims=True))
    if logits:
        return np.log(classes) + 3 if rule.activation == "softmax" else logit(classes), logit(objectness)
    return classes, objectness


def encode(spec, export, layout, objects, *, normalized=False, box_form=None, fires=5, seed=0):
    """A mapping of names to tensors. `layout` has all fields, as from `field_group_choices`. Raw exports get logits."""
    with np.errstate(all="ignore"):
        return _encode(spec, export, layout, objects, normalized, box_form, fires, np.random.default_rng(seed))


def _encode(spec, export, layout, objects, normalized, box_form, fires, rng):
    fields, size, count = {field for tensor in layout for field in tensor}, objects.size, len(objects.boxes)
    levels = _priors(spec, size) if export.arrangement != "list" else []
    if levels:
        priors = np.concatenate([level.reshape(-1, 12) for level in levels])
        boxes, scores, class_ids = _dense_rows(spec, export, objects, priors, rng, fires)
    else:  # the objects, and then queries, ROIs or a list's rows that have found nothing
        spare = (export.usual_rows or 150) - count
        centres, halves = (
            rng.uniform(0.2, 0.8, (spare, 2)) * size[::-1],
            rng.uniform(0.02, 0.2, (spare, 2)) * size[::-1],
        )
        boxes = np.vstack([objects.boxes, np.hstack([centres - halves, centres + halves])])
        scores, class_ids = np.pad(objects.scores, (0, spare)), np.pad(objects.class_ids, (0, spare), "edge")
        rois = boxes + rng.uniform(-2, 2, boxes.shape)
        sides = rois[:, 2:] - rois[:, :2] + spec.selection.pixel_offset
        priors = np.hstack([rois[:, :2] + sides / 2, sides, sides, np.ones((len(rois), 6))])

    columns = objects.classes + bool(spec.score.background is not None or export.first_class)
    is_raw, unit = not export.decoded, np.array(size[::-1]) if normalized else 1
    values = {
        "score": scores + 1e-3 * (scores == 0),
        "class_id": class_ids,
        "image": 0 * scores,
        "ones": 1 + 0 * scores,
    }
    values["class"], values["objectness"] = _score_fields(
        spec, "objectness" in fields, columns, scores, class_ids, priors[:, :2], rng, is_raw
    )
    values |= {
        "ignore": (1 / (1 + np.exp(-values["class"]))).sum(1).clip(0, 1),  # as Rockchip's sum of the classes
        "best": (1 / (1 + np.exp(-values["class"]))).max(1),
        "point_scores": rng.normal(size=(len(boxes), 17)),
        "roi": None if levels else rois,
        "coefficients": rng.normal(size=(len(boxes), 32)),
    }
    if "best" in fields:  # which comes with probabilities
        values["class"] = 1 / (1 + np.exp(-values["class"]))
    if export.arrangement == "list":
        values["ignore"] = values["image"]
    if is_raw:
        box = _box_fields(spec, export.bins or spec.box.bins, boxes, priors, size)
        values |= {"box": np.tile(box, columns if spec.box.per_class else 1), "centre": box[:, :2], "size": box[:, 2:]}
    else:
        form, low, high = "cxcywh" if spec.angle else box_form or export.box_forms[0], boxes[:, :2], boxes[:, 2:]
        halves = {"cxcywh": [(low + high) / 2, high - low]}.get(form, [low, high])
        values["box"] = np.hstack([(half / unit)[:, :: -1 if form == "yxyx" else 1] for half in halves])
    if spec.angle:
        raw = INVERSES[spec.angle.function]((ANGLE - spec.angle.bias) / spec.angle.gain)
        raw = (ANGLE - spec.angle.bias) / spec.angle.gain if export.joined_extras else raw
        values["angle"] = np.full(len(boxes), raw if is_raw else ANGLE)
    if spec.keypoints:
        points = keypoints_of(boxes, spec.keypoints.count or 17, spec.keypoints.size)
        scaled = np.dstack([points[..., :2] / unit, points[..., 2:]])
        values["keypoints"] = (
            _raw_keypoints(spec, points, boxes, priors, size) if is_raw and not export.joined_extras else scaled
        )

    tensors = {"prototypes": rng.normal(size=(1, 32, size[0] // 4, size[1] // 4))} if spec.masks else {}
    for number, own in enumerate(layout):
        name = f"{own[0]}_{number}".replace("class_id", "labels")
        name = export.names[number] if export.names else name
        if own == ("count",):
            tensors[name] = np.array([count], int if export.integers is None or "count" in export.integers else float)
        elif own[0] in ("mask", "mask_logits"):
            tensors[name] = rng.random((1, len(boxes), 14, 14))
        else:
            rows = np.hstack([np.reshape(values[field], (len(boxes), -1)) for field in own])
            rows = rows.astype(int if own[0] in (export.integers or ()) else float)
            is_joined = export.joined_extras and own is layout[-1]
            parts = {"": rows.T[None]} if is_joined else _arranged(export, rows, levels, objects)
            tensors |= {f"{name}{suffix}": tensor for suffix, tensor in parts.items()}
    return {name: tensor.astype(np.float32) if tensor.dtype.kind == "f" else tensor for name, tensor in tensors.items()}


def _arranged(export, rows, levels, objects):
    if export.by_score:
        records = b"".join(struct.pack("<5fH", *row[:5], int(row[5])) for row in rows)
        return {"": np.frombuffer(struct.pack("<H", len(objects.boxes)) + records, np.uint8)}
    if export.by_class:
        return {f"_{at}": rows[: len(objects.boxes)][objects.class_ids == at, :5] for at in range(objects.classes)}
    if not levels:
        return {"": rows[None]}
    ends = np.cumsum([level[..., 0].size for level in levels])[:-1]
    grids = [part.reshape(*level.shape[:3], -1) for part, level in zip(np.split(rows, ends), levels, strict=True)]
    if export.arrangement == "maps":
        return {f"_{at}": grid.reshape(*grid.shape[:2], -1).transpose(2, 0, 1)[None] for at, grid in enumerate(grids)}
    order = (2, 0, 1, 3) if export.row_order == "prior-major" else (0, 1, 2, 3)
    listed = [grid.transpose(order).reshape(1, -1, rows.shape[1]) for grid in grids]
    return (
        {f"_{at}": each for at, each in enumerate(listed)}
        if export.arrangement == "level-rows"
        else {"": np.hstack(listed)}
    )
