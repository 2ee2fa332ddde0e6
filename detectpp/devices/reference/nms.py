"""Non-maximum suppression."""

import numpy as np

from detectpp.arrays import Array
from detectpp.devices.plans import CANDIDATE, Method, Suppression


def make_pile(boxes: Array, scores: Array, class_ids: Array | int, indices: Array) -> Array:
    pile = np.empty(len(scores), CANDIDATE)
    pile["box"], pile["score"], pile["class_id"], pile["index"] = boxes, scores, class_ids, indices
    return pile


def load(rule: Suppression, boxes: Array, scores: Array, classes: Array | None) -> tuple[Array, int]:
    """The boxes that pass the score threshold, and how many were dropped as damaged."""
    pile = make_pile(boxes, scores, 0 if classes is None else classes, np.arange(len(scores)))
    pile = pile[~(scores <= rule.score_threshold)]
    sound = ~np.isnan(pile["score"]) & np.isfinite(pile["box"]).all(1)
    return pile[sound], int((~sound).sum())


def suppress(rule: Suppression, pile: Array) -> Array:
    pile = _ranked(pile)
    if rule.method != Method.NONE and len(pile):
        rivals = pile["class_id"] if rule.class_aware else np.zeros(len(pile))
        pile = _ranked(np.concatenate([_hard(rule, pile[rivals == run]) for run in np.unique(rivals)]))
    return pile[: rule.limit]


def _ranked(pile: Array) -> Array:
    return pile[np.lexsort((pile["index"], -pile["score"]))]


def _hard(rule: Suppression, run: Array) -> Array:
    kept: list[int] = []
    left, boxes = np.arange(len(run)), run["box"].T.copy()
    while len(left) and len(kept) < rule.limit:
        kept.append(left[0])
        best, boxes = boxes[:, :1], boxes[:, 1:]
        closeness = _overlap(rule, best, boxes)
        if rule.method == Method.DIOU:
            closeness -= _distance(best, boxes) ** np.float32(rule.beta)
        spared = ~_too_close(rule, closeness)
        left, boxes = left[1:][spared], boxes.compress(spared, axis=1)
    return run[kept]


def _too_close(rule: Suppression, closeness: Array) -> Array:
    return closeness >= rule.iou_threshold if rule.inclusive else closeness > rule.iou_threshold


def _overlap(rule: Suppression, a: Array, b: Array) -> Array:
    """The IoU of boxes, whose four coordinates run down the first axis."""

    def area(low: Array, high: Array) -> Array:
        return np.asarray(np.maximum(high - low + rule.pixel_offset, 0).prod(0))

    shared = area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    return np.where(shared > 0, shared / (area(a[:2], a[2:]) + area(b[:2], b[2:]) - shared), 0)


def _distance(a: Array, b: Array) -> Array:
    """The squared distance between centres, over the squared diagonal of the box around both."""
    apart = np.square(((a[:2] + a[2:]) - (b[:2] + b[2:])) / 2).sum(0)
    diagonal = np.square(np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])).sum(0)
    return np.where(diagonal > 0, apart / diagonal, 0)
