"""Operators that combine overlapping boxes into one, where plain NMS would keep only the best."""

from typing import NamedTuple

import numpy as np

from detectpp import devices
from detectpp.core import arrays
from detectpp.core.array_types import Array, Tensor
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import Blend, Join, Merge
from detectpp.errors import InputError
from detectpp.ops.execute import checked_limit, deliver
from detectpp.ops.nms import Kept, nms


class Merged(NamedTuple):
    """The result of `merge_nms`: K boxes from M, by descending score."""

    keep: Tensor  # (K,) indices of the kept input boxes
    scores: Tensor  # (K,)
    boxes: Tensor  # (K, 4)
    groups: Tensor  # (M,) for each input box, the position in `keep` of the box that it was merged into, or -1


class Blended(NamedTuple):
    """The result of `weighted_nms`: K boxes, by descending score."""

    keep: Tensor  # (K,) indices of the kept input boxes
    scores: Tensor  # (K,)
    boxes: Tensor  # (K, 4)
    values: Tensor  # (K, V), where V is 0 if no `values` were given


class Joined(NamedTuple):
    """The result of `join_tiles`: K objects from M boxes, by descending score."""

    keep: Tensor  # (K,) index of each object's best-scoring input box
    scores: Tensor  # (K,) that box's score
    boxes: Tensor  # (K, 4)
    groups: Tensor  # (M,) for each input box, the position in `keep` of its object, or -1
    whole_views: Tensor  # (K,) index of the input box that covers the whole object, or -1 if it was joined from pieces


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
    """Run hard NMS, enlarge each kept box to enclose the boxes that it suppressed, and return a `Merged`.

    `boxes` is `(M, 4)`, as x1, y1, x2, y2 in any unit, and `scores` is `(M,)`. If `(M,)` `classes` are given, only
    boxes of the same class are merged. A box is suppressed if its overlap with a better kept box is > `iou_threshold`.
    The other parameters are those of `nms`.

    The results are sorted by descending score. Each box keeps its own score.
    """
    user_arrays = [boxes, scores]
    kept, plan, inputs = _first_pass(
        boxes, scores, classes, iou_threshold, overlap_measure, max_output, pixel_offset, device
    )
    groups, merged = np.full(plan.count, -1, np.int32), np.empty((plan.kept, 4), np.float32)
    if plan.kept:
        devices.select(device, inputs).run(plan, inputs, [groups, merged])
    return Merged(*kept, deliver(user_arrays, merged), deliver(user_arrays, groups))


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
    """Run hard NMS, average each kept box with the boxes that it suppressed, and return a `Blended`.

    This is MediaPipe's NMS. The average is weighted by score. `(M, V)` `values`, such as keypoints, are averaged in the
    same way.

    `boxes` is `(M, 4)`, as x1, y1, x2, y2 in any unit, and `scores` is `(M,)`. If `(M,)` `classes` are given, only
    boxes of the same class are averaged. A box is suppressed if its overlap with a better kept box is >
    `iou_threshold`. The other parameters are those of `nms`.

    The results are sorted by descending score. Each box keeps its own score.
    """
    user_arrays = [boxes, scores]
    kept, plan, inputs = _first_pass(
        boxes, scores, classes, iou_threshold, overlap_measure, max_output, pixel_offset, device
    )
    rows = inputs[0]
    if values is not None:
        values = arrays.to_host(arrays.reals("`values`", values))
        arrays.check_axes("`values`", values.shape, plan.count, "values")
        rows = arrays.reals("`values`", np.hstack([rows, values]))
    blended = np.empty((plan.kept, rows.shape[1]), np.float32)
    if plan.kept:
        devices.select(device, inputs).run(Blend(**vars(plan), columns=rows.shape[1]), [*inputs, rows], [blended])
    return Blended(*kept, deliver(user_arrays, blended[:, :4]), deliver(user_arrays, blended[:, 4:]))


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
    """Run hard NMS. Return its result, and the plan and inputs that find which boxes each kept box suppressed."""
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
    plan = Merge(len(rows), len(keep), _grid_cell_size(rows[keep]), *rule)
    return kept, plan, [rows, arrays.reals("the score array", scores), _checked_classes(classes, len(rows)), keep]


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
    """Join the boxes that different tiles of a photo gave for the same object, and return a `Joined`.

    `boxes` is `(M, 4)` and `scores` is `(M,)`. `windows` is `(T, 4)`, with the area of each tile, and `tiles` is
    `(M,)`, with each box's row in `windows`. Boxes and windows are x1, y1, x2, y2 in the photo's pixels.

    Boxes from the same tile are never joined, so run NMS on each tile first. If `(M,)` `classes` are given, only boxes
    of the same class are joined. `docs/operators.md` has the rule that matches boxes.

    An object's box is the best one from a tile that contains the whole object, or else the box around all its pieces.
    Its index and score are those of its best-scoring box. The results are sorted by descending score, and limited to
    `max_output`; -1 means no limit.
    """
    user_arrays = [boxes, scores]
    max_count = checked_limit("max_output", max_output)
    ranked = nms(boxes, scores, method="none", device=device)
    order = arrays.to_host(ranked.keep)
    rows = arrays.to_host(arrays.rows_of("the box array", boxes, 4))
    tiles, windows = _checked_tiles(tiles, windows, len(rows))
    classes = _checked_classes(classes, len(rows))

    # The device sees the boxes in order of rank. A group's leader is the rank of its best box.
    leaders, whole_view_ranks = np.empty((2, len(order)), np.int32)
    joined = np.empty((len(order), 4), np.float32)
    if len(order):
        by_tile = np.argsort(tiles[order]).astype(np.int32)
        inputs = [rows[order], classes[order], tiles[order], _inner_edges(windows), by_tile]
        plan = Join(len(order), _grid_cell_size(inputs[0]))
        devices.select(device, user_arrays).run(plan, inputs, [leaders, joined, whole_view_ranks])

    kept = np.flatnonzero(leaders == np.arange(len(order)))[:max_count]
    position_in_result = np.full(len(order), -1, np.int32)
    position_in_result[kept] = np.arange(len(kept))
    groups = np.full(len(rows), -1, np.int32)
    groups[order] = position_in_result[leaders]
    whole_views = np.where(whole_view_ranks[kept] < 0, np.int32(-1), order[whole_view_ranks[kept]])
    results = (order[kept], arrays.to_host(ranked.scores)[kept], joined[kept], groups, whole_views)
    return Joined(*(deliver(user_arrays, result) for result in results))


def _checked_tiles(tiles: Tensor, windows: Tensor, num_boxes: int) -> tuple[Array, Array]:
    """Check the `tiles` and `windows` of `join_tiles`, and return them as host arrays."""
    windows = arrays.to_host(arrays.rows_of("`windows`", windows, 4))
    tiles = arrays.to_host(arrays.integers("`tiles`", tiles))
    arrays.check_axes("`tiles`", tiles.shape, num_boxes)
    if not (np.isfinite(windows).all() and (windows[:, :2] < windows[:, 2:]).all()):
        raise InputError("one of `windows` has no area, or is not finite; expected rows of x1, y1, x2, y2")
    out_of_range = tiles[(tiles < 0) | (tiles >= len(windows))]
    if len(out_of_range):
        raise InputError(f"`tiles` holds {out_of_range[0]}, but there are {len(windows)} windows; count them from 0")
    return tiles, windows


def _checked_classes(classes: Tensor | None, count: int) -> Array:
    """Return the class of each box as a host array. Without `classes`, every box has class 0."""
    if classes is None:
        return np.zeros(count, np.int32)
    checked = arrays.to_host(arrays.integers("the class array", classes))
    arrays.check_axes("the class array", checked.shape, count)
    return checked


def _inner_edges(windows: Array) -> Array:
    """Return the windows with their outermost sides moved to infinity, because no other tile sees past those sides."""
    outermost = np.hstack([windows[:, :2].min(0), windows[:, 2:].max(0)])
    return np.where(windows == outermost, np.array([-np.inf, -np.inf, np.inf, np.inf], np.float32), windows)


def _grid_cell_size(boxes: Array) -> float:
    """Return a cell size for the neighbour search: twice the median of the longer side, in a sample of the boxes.

    It affects only the speed of the search, and not its result.
    """
    boxes = boxes[(boxes[:, 0] < boxes[:, 2]) & (boxes[:, 1] < boxes[:, 3])]
    sample = boxes[:: len(boxes) // 32 + 1].tolist()
    sides = sorted([max(x2 - x1, y2 - y1) for x1, y1, x2, y2 in sample])
    median = sides[len(sides) // 2] if sides else 1.0
    return float(min(max(2 * median, 1e-20), 1e20))
