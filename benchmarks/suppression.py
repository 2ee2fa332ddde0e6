"""Benchmarks each NMS method. A detector's boxes are crowded, so two in three pictures are only 640 pixels wide."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from backends import Backend
from detectpp import ops
from detectpp.core.array_types import Array
from harness import Benchmark, Call, Peer, on_host
from workloads import Sampler

_SOFT_SCORE_THRESHOLD = 0.01


def _crowd(sampler: Sampler, max_boxes: int, min_boxes: int = 100) -> tuple[Array, Array, str]:
    """Return random overlapping boxes, their scores and a text for the title."""
    count, side = sampler.size(min_boxes, max_boxes), sampler.one_of(640, 640, sampler.between(1280, 4000))
    return *sampler.crowd(count, side, sampler.between(5, 40)), f"{count:,} boxes in {side} px"


def _ours(backend: Backend, *arrays: Array, **rule: Any) -> Call:
    inputs = backend.ours(*arrays)
    return lambda: ops.nms(*inputs, **rule, device=backend.device).keep


def _openvino(backend: Backend, boxes: Array, scores: Array, *limits: float) -> dict[str, Peer]:
    constants = [np.int64([len(boxes)]), *np.float32(limits)[:, None]]
    return backend.openvino(
        lambda op, *ins: op.non_max_suppression(*ins, *map(op.constant, constants)), boxes[None], scores[None, None]
    )


def _indices(result: Any) -> Array:
    """Return the kept indices from any peer's result. OpenVINO gives rows of image, class and index."""
    result = np.asarray(on_host(result))
    return result[result[:, 2] >= 0, 2] if result.ndim == 2 else result


def _nearly_same(ours: Any, theirs: Any) -> None:
    """Assert that the kept boxes differ by at most 1%. Rounding may change the outcome for an IoU at the threshold."""
    assert len(np.setxor1d(_indices(ours), _indices(theirs))) <= len(_indices(ours)) // 100


def hard(sampler: Sampler, backend: Backend, min_boxes: int = 100, max_boxes: int = 30_000) -> Benchmark:
    (boxes, scores, text), iou = _crowd(sampler, max_boxes, min_boxes), sampler.one_of(0.45, 0.5, 0.7)
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return Benchmark(
        f"hard NMS at {iou}, {text}",
        _ours(backend, boxes, scores, iou_threshold=iou),
        _openvino(backend, boxes, scores, iou, 0)
        | backend.numpy(lambda peer: peer.cv2.dnn.NMSBoxes(rects, scores, 0, iou), "OpenCV")
        | backend.torch(lambda peer, *ins: peer.vision.nms(*ins, iou), boxes, scores),
        _nearly_same,
    )


def by_class(sampler: Sampler, backend: Backend) -> Benchmark:
    boxes, scores, text = _crowd(sampler, 30_000)
    classes = sampler.rng.integers(count := sampler.one_of(3, 20, 80), size=len(boxes)).astype(np.int32)
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return Benchmark(
        f"hard NMS in {count} classes, {text}",
        _ours(backend, boxes, scores, classes, class_aware=True),
        backend.numpy(lambda peer: peer.cv2.dnn.NMSBoxesBatched(rects, scores, classes, 0, 0.5), "OpenCV")
        | backend.torch(lambda peer, *ins: peer.vision.batched_nms(*ins, 0.5), boxes, scores, classes),
        _nearly_same,
    )


def soft(sampler: Sampler, backend: Backend, method: str) -> Benchmark:
    """Return a benchmark of soft NMS. The coordinates are integers, because OpenCV needs that."""
    boxes, scores, text = _crowd(sampler, 8_000)
    boxes = boxes.round()
    rects = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(np.int32)
    number = {"linear": 1, "gaussian": 2}[method]
    return Benchmark(
        f"{method} soft NMS, {text}",
        _ours(backend, boxes, scores, method=method, score_threshold=_SOFT_SCORE_THRESHOLD),
        backend.numpy(
            lambda peer: peer.cv2.dnn.softNMSBoxes(rects, scores, _SOFT_SCORE_THRESHOLD, 0.5, 0, 0.5, number)[1],
            "OpenCV",
        )
        | (_openvino(backend, boxes, scores, 1, _SOFT_SCORE_THRESHOLD, 0.25) if method == "gaussian" else {}),
        _nearly_same,
    )


def diou(sampler: Sampler, backend: Backend) -> Benchmark:
    boxes, scores, text = _crowd(sampler, 10_000)
    peer = backend.numpy(lambda peer: peer.diou_nms(boxes, scores), "NumPy")
    return Benchmark(f"DIoU NMS, {text}", _ours(backend, boxes, scores, method="diou"), peer, _nearly_same)


def fast(sampler: Sampler, backend: Backend) -> Benchmark:
    boxes, scores, text = _crowd(sampler, 4_000)
    peer = backend.torch(lambda peer, *ins: peer.fast_nms(*ins), boxes, scores)
    return Benchmark(f"fast NMS, {text}", _ours(backend, boxes, scores, method="fast"), peer, _nearly_same)


def oriented(sampler: Sampler, backend: Backend) -> Benchmark:
    boxes, scores, text = _crowd(sampler, 3_000)
    boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    angles = boxes[:, 0] / 200 + sampler.noise(len(boxes)) / 20
    ours = _ours(backend, boxes, scores, angles=backend.ours(angles)[0], method="fast")
    peer = backend.torch(lambda peer, *ins: peer.fast_nms(*ins), boxes, scores, angles)
    return Benchmark(f"oriented NMS, {text}", ours, peer, _nearly_same)


def weighted(sampler: Sampler, backend: Backend) -> Benchmark:
    boxes, scores, text = _crowd(sampler, 4_000)
    inputs = backend.ours(boxes, scores)
    peer = backend.numpy(lambda peer: peer.weighted_nms(boxes, scores, 0.5)[0], "NumPy")
    return Benchmark(f"weighted NMS, {text}", lambda: ops.weighted_nms(*inputs, device=backend.device).boxes, peer)


def merge(sampler: Sampler, backend: Backend) -> Benchmark:
    boxes, scores, text = _crowd(sampler, 4_000)
    inputs = backend.ours(boxes, scores)
    peer = backend.numpy(lambda peer: peer.merge_nms(boxes, scores), "NumPy")
    ours = partial(ops.merge_nms, *inputs, overlap_measure="iou", device=backend.device)
    return Benchmark(f"merging NMS, {text}", lambda: ours().boxes, peer)


BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {
    "hard": hard,
    "by class": by_class,
    "linear": partial(soft, method="linear"),
    "gaussian": partial(soft, method="gaussian"),
    **{function.__name__: function for function in (diou, fast, oriented, weighted, merge)},
}
PLAIN_BENCHMARKS = {"plain": partial(hard, min_boxes=300, max_boxes=3_000)}
