"""Races of each method of NMS. A detector's frame is crowded, so two in three pictures are 640 pixels wide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from detectpp import ops
from detectpp.core.array_types import Array
from harness import Call, Peer, Race, on_host
from places import Place
from workloads import Draw

_LEAST_SCORE = 0.01
"""Of soft NMS."""


def _crowd(draw: Draw, most: int, least: int = 100) -> tuple[Array, Array, str]:
    count, side = draw.size(least, most), draw.one_of(640, 640, draw.between(1280, 4000))
    return *draw.crowd(count, side, draw.between(5, 40)), f"{count:,} boxes in {side} px"


def _ours(place: Place, *arrays: Array, **rule: Any) -> Call:
    given = place.ours(*arrays)
    return lambda: ops.nms(*given, **rule, device=place.device).keep


def _openvino(place: Place, boxes: Array, scores: Array, *limits: float) -> dict[str, Peer]:
    constants = [np.int64([len(boxes)]), *np.float32(limits)[:, None]]
    return place.openvino(
        lambda op, *ins: op.non_max_suppression(*ins, *map(op.constant, constants)), boxes[None], scores[None, None]
    )


def _indices(found: Any) -> Array:
    found = np.asarray(on_host(found))
    return found[found[:, 2] >= 0, 2] if found.ndim == 2 else found


def _nearly_same(ours: Any, theirs: Any) -> None:
    """Where libraries round an overlap differently, a box at the threshold may go either way."""
    assert len(np.setxor1d(_indices(ours), _indices(theirs))) <= len(_indices(ours)) // 100


def hard(draw: Draw, place: Place, least: int = 100, most: int = 30_000) -> Race:
    (boxes, scores, text), iou = _crowd(draw, most, least), draw.one_of(0.45, 0.5, 0.7)
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return Race(
        f"hard NMS at {iou}, {text}",
        _ours(place, boxes, scores, iou_threshold=iou),
        _openvino(place, boxes, scores, iou, 0)
        | place.numpy(lambda peer: peer.cv2.dnn.NMSBoxes(rects, scores, 0, iou), "OpenCV")
        | place.torch(lambda peer, *ins: peer.vision.nms(*ins, iou), boxes, scores),
        _nearly_same,
    )


def by_class(draw: Draw, place: Place) -> Race:
    boxes, scores, text = _crowd(draw, 30_000)
    classes = draw.rng.integers(count := draw.one_of(3, 20, 80), size=len(boxes)).astype(np.int32)
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return Race(
        f"hard NMS in {count} classes, {text}",
        _ours(place, boxes, scores, classes, class_aware=True),
        place.numpy(lambda peer: peer.cv2.dnn.NMSBoxesBatched(rects, scores, classes, 0, 0.5), "OpenCV")
        | place.torch(lambda peer, *ins: peer.vision.batched_nms(*ins, 0.5), boxes, scores, classes),
        _nearly_same,
    )


def soft(draw: Draw, place: Place, method: str) -> Race:
    """The boxes are whole numbers, as OpenCV needs."""
    boxes, scores, text = _crowd(draw, 8_000)
    boxes = boxes.round()
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.int32)
    number = {"linear": 1, "gaussian": 2}[method]
    return Race(
        f"{method} soft NMS, {text}",
        _ours(place, boxes, scores, method=method, score_threshold=_LEAST_SCORE),
        place.numpy(
            lambda peer: peer.cv2.dnn.softNMSBoxes(rects, scores, _LEAST_SCORE, 0.5, 0, 0.5, number)[1], "OpenCV"
        )
        | (_openvino(place, boxes, scores, 1, _LEAST_SCORE, 0.25) if method == "gaussian" else {}),
        _nearly_same,
    )


def diou(draw: Draw, place: Place) -> Race:
    boxes, scores, text = _crowd(draw, 10_000)
    peer = place.numpy(lambda peer: peer.diou_nms(boxes, scores), "NumPy")
    return Race(f"DIoU NMS, {text}", _ours(place, boxes, scores, method="diou"), peer, _nearly_same)


def fast(draw: Draw, place: Place) -> Race:
    boxes, scores, text = _crowd(draw, 4_000)
    peer = place.torch(lambda peer, *ins: peer.fast_nms(*ins), boxes, scores)
    return Race(f"fast NMS, {text}", _ours(place, boxes, scores, method="fast"), peer, _nearly_same)


def oriented(draw: Draw, place: Place) -> Race:
    boxes, scores, text = _crowd(draw, 3_000)
    boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    angles = boxes[:, 0] / 200 + draw.noise(len(boxes)) / 20
    ours = _ours(place, boxes, scores, angles=place.ours(angles)[0], method="fast")
    peer = place.torch(lambda peer, *ins: peer.fast_nms(*ins), boxes, scores, angles)
    return Race(f"oriented NMS, {text}", ours, peer, _nearly_same)


def weighted(draw: Draw, place: Place) -> Race:
    boxes, scores, text = _crowd(draw, 4_000)
    given = place.ours(boxes, scores)
    peer = place.numpy(lambda peer: peer.weighted_nms(boxes, scores, 0.5)[0], "NumPy")
    return Race(f"weighted NMS, {text}", lambda: ops.weighted_nms(*given, device=place.device).boxes, peer)


def merge(draw: Draw, place: Place) -> Race:
    boxes, scores, text = _crowd(draw, 4_000)
    given = place.ours(boxes, scores)
    peer = place.numpy(lambda peer: peer.merge_nms(boxes, scores), "NumPy")
    ours = partial(ops.merge_nms, *given, overlap_measure="iou", device=place.device)
    return Race(f"merging NMS, {text}", lambda: ours().boxes, peer)


RACES: dict[str, Callable[[Draw, Place], Race]] = {
    "hard": hard,
    "by class": by_class,
    "linear": partial(soft, method="linear"),
    "gaussian": partial(soft, method="gaussian"),
    **{each.__name__: each for each in (diou, fast, oriented, weighted, merge)},
}
PLAIN_RACES = {"plain": partial(hard, least=300, most=3_000)}
