"""Non-maximum suppression. Here a box's numbers run down the first axis."""

from collections.abc import Callable

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.neighbours import BoxTree
from detectpp.devices.plans import Blend, Merge
from detectpp.devices.selection import CANDIDATE, Method, Suppression


def make_pile(boxes: Array, scores: Array, class_ids: Array | int, indices: Array, angles: Array | int = 0) -> Array:
    pile = np.empty(len(scores), CANDIDATE)
    pile["box"], pile["score"], pile["class_id"], pile["index"] = boxes, scores, class_ids, indices
    pile["angle"] = angles
    return pile


def suppress(rule: Suppression, pile: Array) -> Array:
    pile = _ranked(pile)
    if rule.method != Method.NONE and len(pile):
        choose = {Method.HARD: _hard, Method.DIOU: _hard, Method.FAST: _fast}.get(rule.method, _soft)
        rivals = pile["class_id"] if rule.class_aware else np.zeros(len(pile))
        runs = [pile[rows[: rule.pre_nms_top_k]] for rows in _rows_by_class(rivals)]
        pile = _ranked(np.concatenate([choose(rule, run, _shapes(rule, run)) for run in runs]))
    return pile[: rule.max_detections]


def blend(plan: Blend, boxes: Array, scores: Array, classes: Array, keep: Array, rows: Array) -> Array:
    groups, _ = merge(plan, boxes, scores, classes, keep)
    weighed = (groups >= 0) & (scores > 0)
    weights, sums = np.zeros((plan.kept, 1)), np.zeros((plan.kept, plan.columns))
    np.add.at(weights, groups[weighed], scores[weighed, None])
    np.add.at(sums, groups[weighed], scores[weighed, None] * rows[weighed].astype(float))
    return np.asarray(np.divide(sums, weights, out=rows[keep].astype(float), where=weights > 0))


def merge(plan: Merge, boxes: Array, scores: Array, classes: Array, keep: Array) -> tuple[Array, Array]:
    groups, merged = np.full(plan.count, -1), boxes[keep]
    groups[keep] = np.arange(plan.kept)
    usable = np.flatnonzero(~np.isnan(scores) & np.isfinite(boxes).all(1) & _have_area(boxes.T, plan.pixel_offset))
    for of_class in _rows_by_class(classes[usable]):
        rows = usable[of_class]
        kept, others = keep[np.sort(groups[rows][groups[rows] >= 0])], rows[groups[rows] < 0]
        tree = BoxTree(_reaches(boxes[others], plan.pixel_offset))
        for best, reach in zip(kept, _reaches(boxes[kept], plan.pixel_offset).tolist(), strict=True):
            near = others[tree.near(reach)]
            near = near[groups[near] < 0]
            closeness = _upright(boxes[best, :, None], boxes[near].T, plan.pixel_offset, plan.over_smaller)
            groups[near[closeness > plan.iou_threshold]] = groups[best]
    members = groups >= 0
    np.minimum.at(merged[:, :2], groups[members], boxes[members, :2])
    np.maximum.at(merged[:, 2:], groups[members], boxes[members, 2:])
    return groups, merged


def _rows_by_class(classes: Array) -> list[Array]:
    """Return each class's rows, in their order."""
    rows = np.argsort(classes, kind="stable")
    return np.split(rows, np.flatnonzero(classes[rows[1:]] != classes[rows[:-1]]) + 1)


def _have_area(boxes: Array, offset: float) -> Array:
    return np.asarray((boxes[2:] - boxes[:2] + offset > 0).all(0))


def _reaches(boxes: Array, offset: float) -> Array:
    """Return `(N, 4)` boxes that touch wherever the given `(N, 4)` boxes overlap."""
    return np.asarray(boxes + np.array([0.0, 0.0, offset, offset]))


def _ranked(pile: Array) -> Array:
    return pile[np.lexsort((pile["index"], -pile["score"]))]


def _hard(rule: Suppression, run: Array, shapes: Array) -> Array:
    kept: list[int] = []
    is_open, rivals_of = np.ones(len(run), bool), _rival_finder(rule, shapes)
    for best in range(len(run)):
        if len(kept) == rule.max_detections:
            break
        if not is_open[best]:
            continue
        kept.append(best)
        is_open[best] = False
        rivals = rivals_of(best)
        if len(rivals := rivals[is_open[rivals]]):
            own, others = shapes[:, best, None], shapes.take(rivals, axis=1)
            closeness = _overlap(rule, own, others)
            if rule.method == Method.DIOU:
                closeness -= _distance(own, others) ** np.float32(rule.beta)
            is_open[rivals[_too_close(rule, closeness)]] = False
    return run[kept]


def _rival_finder(rule: Suppression, shapes: Array) -> Callable[[int], Array]:
    """Return a function that gives at least all the shapes that are too close to one."""
    rows = np.arange(shapes.shape[1])
    if rule.oriented or (rule.inclusive and rule.iou_threshold <= 0):  # these can clash without touching
        return lambda row: rows[row:]
    have_area, reaches = _have_area(shapes, rule.pixel_offset), _reaches(shapes.T, rule.pixel_offset)
    listed = rows[have_area]
    tree = BoxTree(reaches[listed])
    return lambda row: listed[tree.near(reaches[row].tolist())] if have_area[row] else rows[:0]


def _fast(rule: Suppression, run: Array, shapes: Array) -> Array:
    return run[[not _too_close(rule, _overlap(rule, shapes[:, [i]], shapes[:, :i])).any() for i in range(len(run))]]


def _soft(rule: Suppression, run: Array, shapes: Array) -> Array:
    kept: list[int] = []
    left, scores = np.argsort(run["index"]), run["score"]
    while len(left) and len(kept) < rule.max_detections:
        kept.append(left[scores[left].argmax()])
        left = left[left != kept[-1]]
        closeness = _overlap(rule, shapes[:, kept[-1:]], shapes[:, left])
        if rule.method == Method.LINEAR:
            scores[left] *= np.where(_too_close(rule, closeness), 1 - closeness, 1)
        else:
            scores[left] *= np.exp(-closeness * closeness / rule.sigma)
        left = left[~(scores[left] <= rule.score_threshold) & ~np.isnan(scores[left])]
    return run[kept]


def _too_close(rule: Suppression, closeness: Array) -> Array:
    return closeness >= rule.iou_threshold if rule.inclusive else closeness > rule.iou_threshold


def overlaps(boxes: Array, others: Array) -> Array:
    """Return the overlap of a box, or of each row of boxes, with each row of others.

    A row is corners, or cx, cy, w, h and radians.
    """
    a, b = boxes.T[..., None], np.ascontiguousarray(others.T)
    b = b[:, None] if boxes.ndim == 2 else b
    if len(a) == 4:
        return _upright(a, b, 0)
    return _prob_iou(_gaussians(a[:4], a[4]), _gaussians(b[:4], b[4]))


def _shapes(rule: Suppression, run: Array) -> Array:
    boxes: Array = run["box"].T.copy()
    return _gaussians(boxes, run["angle"]) if rule.oriented else boxes


def _gaussians(boxes: Array, angles: Array) -> Array:
    """The mean, the variances and the covariance."""
    along, cos, sin = np.square(boxes[2:]) / 12, np.cos(angles), np.sin(angles)
    return np.stack([*boxes[:2], *(along * cos**2 + along[::-1] * sin**2), (along[0] - along[1]) * cos * sin])


def _overlap(rule: Suppression, a: Array, b: Array) -> Array:
    return _prob_iou(a, b) if rule.oriented else _upright(a, b, rule.pixel_offset, rule.over_smaller)


def _upright(a: Array, b: Array, offset: float, over_smaller: bool = False) -> Array:
    """The intersection over the union, or over the smaller box."""

    def area(low: Array, high: Array) -> Array:
        return np.asarray(np.maximum(high - low + offset, 0).prod(0))

    shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    a_area, b_area = area(a[:2], a[2:]), area(b[:2], b[2:])
    return np.where(shared > 0, shared / (np.minimum(a_area, b_area) if over_smaller else a_area + b_area - shared), 0)


def _prob_iou(a: Array, b: Array) -> Array:
    def determinant(shape: Array) -> Array:
        return np.asarray(shape[2] * shape[3] - shape[4] * shape[4])

    (dx, dy), (spread_x, spread_y, covariance) = (a - b)[:2], (a + b)[2:]
    own, joint = np.sqrt(determinant(a)) * np.sqrt(determinant(b)), determinant(a + b)
    apart = (spread_x * dy * dy + spread_y * dx * dx - 2 * covariance * dx * dy) / (4 * joint)
    likeness = np.exp(-apart) * np.sqrt(4 * own / joint)  # e to the minus Bhattacharyya distance
    return np.where((own > 0) & (joint > 0), 1 - np.sqrt(np.maximum(1 - likeness, 0)), 0)


def _distance(a: Array, b: Array) -> Array:
    """The squared distance between centres, over the squared diagonal of the box around both."""
    apart = np.square(((a[:2] + a[2:]) - (b[:2] + b[2:])) / 2).sum(0)
    diagonal = np.square(np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])).sum(0)
    return np.where(diagonal > 0, apart / diagonal, 0)
