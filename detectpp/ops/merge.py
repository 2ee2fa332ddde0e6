"""Joining boxes, where NMS would drop all but one."""

from typing import NamedTuple

import numpy as np

from detectpp import devices
from detectpp.core import arrays
from detectpp.core.array_types import Array, Tensor
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import Blend, Join, Merge
from detectpp.errors import InputError
from detectpp.ops.execute import limit, place
from detectpp.ops.nms import Kept, nms


class Merged(NamedTuple):
    keep: Tensor
    scores: Tensor
    boxes: Tensor
    groups: Tensor  # for each box given, the place in `keep` of the one that it became part of, or -1


class Blended(NamedTuple):
    keep: Tensor
    scores: Tensor
    boxes: Tensor
    values: Tensor


class Joined(NamedTuple):
    keep: Tensor
    scores: Tensor
    boxes: Tensor
    groups: Tensor
    whole_views: Tensor  # for each result, the index of the box that saw all of it, or -1 if it was pieced together


def merge_nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    *,
    iou_threshold: float = 0.5,
    overlap_measure: str = "iou",
    max_output: int = -1,
    pixel_offset: int = 0,
    device: DeviceChoice = None,
) -> Merged:
    """Hard NMS, after which each kept box grows to hold those that it suppressed.

    It keeps its own score. With `classes`, each is apart.
    """
    given, rule = [boxes, scores], (iou_threshold, overlap_measure, max_output, pixel_offset)
    kept, plan, inputs = _first_pass(boxes, scores, classes, *rule, device)
    groups, merged = np.full(plan.count, -1, np.int32), np.empty((plan.kept, 4), np.float32)
    if plan.kept:
        devices.select(device, inputs).run(plan, inputs, [groups, merged])
    return Merged(*kept, place(given, merged), place(given, groups))


def weighted_nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    *,
    values: Tensor | None = None,
    iou_threshold: float = 0.5,
    overlap_measure: str = "iou",
    max_output: int = -1,
    pixel_offset: int = 0,
    device: DeviceChoice = None,
) -> Blended:
    """MediaPipe's NMS: after hard NMS, each kept box is the score-weighted mean of itself and those it suppressed.

    It keeps its own score. `(M, V)` `values`, such as keypoints, are blended too. With `classes`, each is apart.
    """
    given, rule = [boxes, scores], (iou_threshold, overlap_measure, max_output, pixel_offset)
    kept, plan, inputs = _first_pass(boxes, scores, classes, *rule, device)
    rows = inputs[0]
    if values is not None:
        values = arrays.to_host(arrays.reals("`values`", values))
        arrays.check_axes("`values`", values.shape, plan.count, "values")
        rows = arrays.reals("`values`", np.hstack([rows, values]))
    blended = np.empty((plan.kept, rows.shape[1]), np.float32)
    if plan.kept:
        devices.select(device, inputs).run(Blend(**vars(plan), columns=rows.shape[1]), [*inputs, rows], [blended])
    return Blended(*kept, place(given, blended[:, :4]), place(given, blended[:, 4:]))


def _first_pass(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None,
    iou_threshold: float,
    overlap_measure: str,
    max_output: int,
    pixel_offset: int,
    device: DeviceChoice,
) -> tuple[Kept, Merge, list[Tensor]]:
    """Hard NMS, and the plan and inputs that find what each kept box suppressed."""
    kept = nms(
        boxes,
        scores,
        classes,
        class_aware=classes is not None,
        iou_threshold=iou_threshold,
        overlap_measure=overlap_measure,
        max_output=max_output,
        pixel_offset=pixel_offset,
        device=device,
    )
    rows, keep = arrays.to_host(arrays.rows_of("the box array", boxes, 4)), arrays.to_host(kept.keep)
    rule = float(iou_threshold), float(pixel_offset), overlap_measure == "ios"
    plan = Merge(len(rows), len(keep), _usual_size(rows[keep]), *rule)
    return kept, plan, [rows, arrays.reals("the score array", scores), _classes(classes, len(rows)), keep]


def join_tiles(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None = None,
    *,
    tiles: Tensor,
    windows: Tensor,
    max_output: int = -1,
    device: DeviceChoice = None,
) -> Joined:
    """Join the boxes that several tiles of one photo gave for one object. Boxes of one tile always stay apart.

    `boxes` and the `(T, 4)` `windows` are in the photo's pixels, and `tiles` is each box's row of `windows`. A result
    has its best box's index and score, and they come best first. With `classes`, each is apart.
    """
    given, most = [boxes, scores], limit("max_output", max_output)
    ranked = nms(boxes, scores, method="none", device=device)
    rows, order = arrays.to_host(arrays.rows_of("the box array", boxes, 4)), arrays.to_host(ranked.keep)
    windows = arrays.to_host(arrays.rows_of("`windows`", windows, 4))
    tiles = arrays.to_host(arrays.integers("`tiles`", tiles))
    arrays.check_axes("`tiles`", tiles.shape, len(rows))
    if not (np.isfinite(windows).all() and (windows[:, :2] < windows[:, 2:]).all()):
        raise InputError("one of `windows` has no area, or is not finite; expected rows of x1, y1, x2, y2")
    if len(strays := tiles[(tiles < 0) | (tiles >= len(windows))]):
        raise InputError(f"`tiles` holds {strays[0]}, but there are {len(windows)} windows; count them from 0")
    classes = _classes(classes, len(rows))

    firsts, whole_views = np.empty((2, len(order)), np.int32)
    joined = np.empty((len(order), 4), np.float32)
    if len(order):
        by_tile = np.argsort(tiles[order]).astype(np.int32)
        inputs = [rows[order], classes[order], tiles[order], _inner_edges(windows), by_tile]
        plan = Join(len(order), _usual_size(inputs[0]))
        devices.select(device, given).run(plan, inputs, [firsts, joined, whole_views])
    kept = np.flatnonzero(firsts == np.arange(len(order)))[:most]
    places, groups = np.full(len(order), -1, np.int32), np.full(len(rows), -1, np.int32)
    places[kept] = np.arange(len(kept))
    groups[order] = places[firsts]
    whole = np.where(whole_views[kept] < 0, np.int32(-1), order[whole_views[kept]])
    results = (order[kept], arrays.to_host(ranked.scores)[kept], joined[kept], groups, whole)
    return Joined(*(place(given, result) for result in results))


def _classes(classes: Tensor | None, count: int) -> Array:
    if classes is None:
        return np.zeros(count, np.int32)
    checked = arrays.to_host(arrays.integers("the class array", classes))
    arrays.check_axes("the class array", checked.shape, count)
    return checked


def _inner_edges(windows: Array) -> Array:
    """The windows, with their outermost sides at infinity, since no other tile sees past those."""
    outermost = np.hstack([windows[:, :2].min(0), windows[:, 2:].max(0)])
    return np.where(windows == outermost, np.array([-np.inf, -np.inf, np.inf, np.inf], np.float32), windows)


def _usual_size(boxes: Array) -> float:
    """Return a size for a grid's cells, from a sample of the boxes. It changes a search's time, and not its result."""
    boxes = boxes[(boxes[:, 0] < boxes[:, 2]) & (boxes[:, 1] < boxes[:, 3])]
    sides = sorted([max(x2 - x1, y2 - y1) for x1, y1, x2, y2 in boxes[:: len(boxes) // 32 + 1].tolist()] or [1.0])
    return float(min(max(2 * sides[len(sides) // 2], 1e-20), 1e20))
