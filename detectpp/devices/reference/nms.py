"""Non-maximum suppression, and the merging and weighted blending of overlapping boxes.

An array named `shapes` has a column for each box: its corners, or the Gaussian of an oriented box.
"""

from collections.abc import Callable

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.neighbours import BoxTree
from detectpp.core.overlap import diou_penalty, prob_iou, to_gaussians, upright_iou
from detectpp.devices.plans import Blend, Merge
from detectpp.devices.selection import CANDIDATE, Method, Suppression


def make_candidates(
    boxes: Array, scores: Array, class_ids: Array | int, indices: Array, angles: Array | int = 0
) -> Array:
    """Return a `CANDIDATE` array with these fields."""
    candidates = np.empty(len(scores), CANDIDATE)
    candidates["box"], candidates["score"], candidates["class_id"], candidates["index"] = (
        boxes,
        scores,
        class_ids,
        indices,
    )
    candidates["angle"] = angles
    return candidates


def suppress(rule: Suppression, candidates: Array) -> Array:
    """Return the candidates that NMS keeps, with the highest score first."""
    candidates = _sorted_by_score(candidates)
    if rule.method != Method.NONE and len(candidates):
        nms = {Method.HARD: _hard_nms, Method.DIOU: _hard_nms, Method.FAST: _fast_nms}.get(rule.method, _soft_nms)
        classes = candidates["class_id"] if rule.class_aware else np.zeros(len(candidates))
        groups = [candidates[rows[: rule.pre_nms_top_k]] for rows in _rows_by_class(classes)]
        candidates = _sorted_by_score(np.concatenate([nms(rule, group, _shapes(rule, group)) for group in groups]))
    return candidates[: rule.max_detections]


def blend(plan: Blend, boxes: Array, scores: Array, classes: Array, keep: Array, rows: Array) -> Array:
    """Return, for each kept box, the mean of `rows` over the boxes in its group, weighted by their scores."""
    groups, _ = merge(plan, boxes, scores, classes, keep)
    has_weight = (groups >= 0) & (scores > 0)
    weights, sums = np.zeros((plan.kept, 1)), np.zeros((plan.kept, plan.columns))
    np.add.at(weights, groups[has_weight], scores[has_weight, None])
    np.add.at(sums, groups[has_weight], scores[has_weight, None] * rows[has_weight].astype(float))
    return np.asarray(np.divide(sums, weights, out=rows[keep].astype(float), where=weights > 0))


def merge(plan: Merge, boxes: Array, scores: Array, classes: Array, keep: Array) -> tuple[Array, Array]:
    """Return each box's group, or -1, and the box that encloses each group.

    Group `i` belongs to the kept box `keep[i]`. Any other box joins the first kept box of its class that it overlaps by
    more than the threshold.
    """
    groups, merged = np.full(plan.count, -1), boxes[keep]
    groups[keep] = np.arange(plan.kept)
    usable = np.flatnonzero(~np.isnan(scores) & np.isfinite(boxes).all(1) & _have_area(boxes.T, plan.pixel_offset))
    for of_class in _rows_by_class(classes[usable]):
        rows = usable[of_class]
        kept, others = keep[np.sort(groups[rows][groups[rows] >= 0])], rows[groups[rows] < 0]
        tree = BoxTree(_extents(boxes[others], plan.pixel_offset))
        for best, extent in zip(kept, _extents(boxes[kept], plan.pixel_offset).tolist(), strict=True):
            near = others[tree.near(extent)]
            near = near[groups[near] < 0]
            overlap = upright_iou(boxes[best, :, None], boxes[near].T, plan.pixel_offset, plan.over_smaller)
            groups[near[overlap > plan.iou_threshold]] = groups[best]
    members = groups >= 0
    np.minimum.at(merged[:, :2], groups[members], boxes[members, :2])
    np.maximum.at(merged[:, 2:], groups[members], boxes[members, 2:])
    return groups, merged


def _rows_by_class(classes: Array) -> list[Array]:
    """Return each class's rows, in their order."""
    rows = np.argsort(classes, kind="stable")
    return np.split(rows, np.flatnonzero(classes[rows[1:]] != classes[rows[:-1]]) + 1)


def _have_area(boxes: Array, offset: float) -> Array:
    """Return True for each `(4, N)` box whose width and height are positive."""
    return np.asarray((boxes[2:] - boxes[:2] + offset > 0).all(0))


def _extents(boxes: Array, offset: float) -> Array:
    """Return `(N, 4)` boxes that touch wherever the given `(N, 4)` boxes overlap."""
    return np.asarray(boxes + np.array([0.0, 0.0, offset, offset]))


def _sorted_by_score(candidates: Array) -> Array:
    """Sort by falling score. Among equal scores, the lower index comes first."""
    return candidates[np.lexsort((candidates["index"], -candidates["score"]))]


def _hard_nms(rule: Suppression, candidates: Array, shapes: Array) -> Array:
    """Return what greedy NMS keeps of some sorted candidates. This also does DIoU-NMS."""
    kept: list[int] = []
    is_undecided, neighbours_of = np.ones(len(candidates), bool), _neighbour_finder(rule, shapes)
    for best in range(len(candidates)):
        if len(kept) == rule.max_detections:
            break
        if not is_undecided[best]:
            continue
        kept.append(best)
        is_undecided[best] = False
        neighbours = neighbours_of(best)
        neighbours = neighbours[is_undecided[neighbours]]
        if len(neighbours):
            shape, others = shapes[:, best, None], shapes.take(neighbours, axis=1)
            overlap = _overlap(rule, shape, others)
            if rule.method == Method.DIOU:
                overlap -= diou_penalty(shape, others) ** np.float32(rule.beta)
            is_undecided[neighbours[_is_suppressed(rule, overlap)]] = False
    return candidates[kept]


def _neighbour_finder(rule: Suppression, shapes: Array) -> Callable[[int], Array]:
    """Return a function from a row to all the later rows that it could suppress, and perhaps some others."""
    rows = np.arange(shapes.shape[1])
    if rule.oriented or (rule.inclusive and rule.iou_threshold <= 0):  # then boxes need not touch to suppress
        return lambda row: rows[row:]
    have_area, extents = _have_area(shapes, rule.pixel_offset), _extents(shapes.T, rule.pixel_offset)
    rows_with_area = rows[have_area]
    tree = BoxTree(extents[rows_with_area])
    return lambda row: rows_with_area[tree.near(extents[row].tolist())] if have_area[row] else rows[:0]


def _fast_nms(rule: Suppression, candidates: Array, shapes: Array) -> Array:
    """Return what Fast NMS keeps: any better box can suppress a candidate, even one that is suppressed itself."""
    is_kept = [
        not _is_suppressed(rule, _overlap(rule, shapes[:, [row]], shapes[:, :row])).any()
        for row in range(len(candidates))
    ]
    return candidates[is_kept]


def _soft_nms(rule: Suppression, candidates: Array, shapes: Array) -> Array:
    """Return what linear or Gaussian Soft-NMS keeps. The scores of `candidates` are lowered in place."""
    kept: list[int] = []
    remaining, scores = np.argsort(candidates["index"]), candidates["score"]
    while len(remaining) and len(kept) < rule.max_detections:
        kept.append(remaining[scores[remaining].argmax()])
        remaining = remaining[remaining != kept[-1]]
        overlap = _overlap(rule, shapes[:, kept[-1:]], shapes[:, remaining])
        if rule.method == Method.LINEAR:
            scores[remaining] *= np.where(_is_suppressed(rule, overlap), 1 - overlap, 1)
        else:
            scores[remaining] *= np.exp(-overlap * overlap / rule.sigma)
        remaining = remaining[~(scores[remaining] <= rule.score_threshold) & ~np.isnan(scores[remaining])]
    return candidates[kept]


def _is_suppressed(rule: Suppression, overlap: Array) -> Array:
    return overlap >= rule.iou_threshold if rule.inclusive else overlap > rule.iou_threshold


def _shapes(rule: Suppression, candidates: Array) -> Array:
    """Return the candidates' boxes in the form that `_overlap` takes."""
    boxes: Array = candidates["box"].T.copy()
    return to_gaussians(boxes, candidates["angle"]) if rule.oriented else boxes


def _overlap(rule: Suppression, a: Array, b: Array) -> Array:
    return prob_iou(a, b) if rule.oriented else upright_iou(a, b, rule.pixel_offset, rule.over_smaller)
