"""Benchmarks decoding from tensors to boxes, with one benchmark for each decoding mechanism.

Each `Decoder` has already seen the frame, so its reading is cached.
"""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from backends import Backend
from detectpp import Decoder
from detectpp.core.array_types import Array
from harness import Benchmark, Call, Peer
from workloads import Sampler, shape_text

_SCORE, IOU = 0.25, 0.45


def _table(detections: Any) -> Array:
    """Return rows of class, score and corners, in an order that does not depend on how ties were broken."""
    boxes, scores, classes = map(
        np.asarray,
        (detections.xyxy, detections.scores, detections.class_ids) if hasattr(detections, "xyxy") else detections[:3],
    )
    return np.column_stack([classes, scores, boxes])[np.lexsort((boxes[:, 1], boxes[:, 0].round(), -scores.round(2)))]


def same_detections(ours: Any, theirs: Any) -> None:
    """Assert that two lists of results, with one result for each image, have the same boxes and masks."""
    for our_image, their_image in zip(ours, theirs, strict=True):
        assert len(_table(our_image))
        np.testing.assert_allclose(_table(our_image), _table(their_image), rtol=1e-4, atol=5e-3)
        if getattr(our_image, "masks", None) is not None:
            assert np.count_nonzero(our_image.masks != their_image[3]) <= our_image.masks.sum() // 10_000


def _scene(sampler: Sampler, model: str, export: str, classes: int = 0, **more: Any) -> tuple[list[Array], int]:
    """Return a model's output tensors for a random scene, and the side of its square input."""
    side = sampler.size(10, 40) * 32
    objects = sampler.between(2, min(60, (side // 64) ** 2))
    return sampler.frame(model, export, side, classes or sampler.one_of(3, 20, 80), objects, **more), side


def _benchmark(
    backend: Backend, title: str, model: str, tensors: list[Array], side: int, peers: Mapping[str, Peer], **options: Any
) -> Benchmark:
    """Return a benchmark of a `Decoder` on these tensors. `options` go to the `Decoder`."""
    settings = {"score_threshold": _SCORE, "input_size": side, "clip": False} | options
    if model not in ("detr", "centernet", "yolo26"):  # which have no NMS
        settings.setdefault("iou_threshold", IOU)
    ours = partial(Decoder(model, device=backend.device, **settings), backend.ours(*tensors))
    return Benchmark(f"{title}, {shape_text(tensors[0])}, {len(ours()[0])} objects", ours, peers, same_detections)


def _single_image_peer(backend: Backend, call: Callable[[Any], Any]) -> dict[str, Peer]:
    """Return the NumPy peer for a `call` that decodes one image."""
    return backend.numpy(lambda peer: [call(peer)])


def channels_first(x: Array) -> Array:
    """Transpose `(batch, rows, fields)` to a contiguous `(batch, fields, rows)`."""
    return np.ascontiguousarray(x.transpose(0, 2, 1))


def _edgefirst(frames: Array) -> Call:
    """Return a call of EdgeFirst's decoder, with its limits removed and each frame already in one of its tensors."""
    module, make = import_module("edgefirst.decoder"), import_module("edgefirst.tensor").Tensor
    decoder = module.Decoder.new_from_outputs([module.Output.detection(shape=[1, *frames.shape[1:]])], _SCORE, IOU)
    decoder.pre_nms_top_k, decoder.max_det = 0, frames.shape[2]
    tensors = [make([1, *frame.shape], "float32") for frame in frames]
    for tensor, frame in zip(tensors, frames, strict=True):
        tensor.from_numpy(frame)
    return lambda: [decoder.decode([tensor], frames.shape[2])[:3] for tensor in tensors]


def class_rows(sampler: Sampler, backend: Backend, classes: int, batches: tuple[int, int] = (1, 1)) -> Benchmark:
    (x,), side = _scene(sampler, "yolov8", "rows", classes)
    x = channels_first(x).repeat(sampler.between(*batches), 0)
    peers = backend.numpy(lambda peer: [peer.class_rows(image, _SCORE) for image in x])
    peers |= backend.torch(lambda peer, x: peer.rows(x.transpose(1, 2), _SCORE, IOU), x)
    peers |= {"edgefirst": partial(_edgefirst, x)} if backend.is_host else {}
    return _benchmark(backend, "YOLOv8 rows", "yolov8", [x], side, peers)


def quantised(sampler: Sampler, backend: Backend) -> Benchmark:
    (x,), side = _scene(sampler, "yolov8", "rows", 80, normalized=True)
    x = (channels_first(x) * 250 - 128).round().clip(-128, 127).astype(np.int8)

    def decode(peer: Any) -> Any:
        boxes, *rest = peer.class_rows(x[0], _SCORE, 0, 1 / 250, -128)
        return boxes * side, *rest

    return _benchmark(
        backend, "YOLOv8 rows in int8", "yolov8", [x], side, _single_image_peer(backend, decode), quant=(1 / 250, -128)
    )


def objectness_rows(sampler: Sampler, backend: Backend) -> Benchmark:
    (x,), side = _scene(sampler, "yolov5", "rows")
    peers = _single_image_peer(backend, lambda peer: peer.objectness_rows(x[0], _SCORE))
    peers |= backend.torch(lambda peer, x: peer.rows(x, _SCORE, IOU, has_objectness=True), x)
    return _benchmark(backend, "YOLOv5 rows", "yolov5", [x], side, peers)


def maps(sampler: Sampler, backend: Backend, title: str, model: str, function: str) -> Benchmark:
    tensors, side = _scene(sampler, model, "maps")
    heads = [tensor[0] for tensor in tensors]
    return _benchmark(
        backend,
        title,
        model,
        tensors,
        side,
        _single_image_peer(backend, lambda peer: getattr(peer, function)(heads, _SCORE)),
    )


def blocked(sampler: Sampler, backend: Backend) -> Benchmark:
    """Return a benchmark with channels in blocks of 16, as an NPU writes them. The peer reorders them first."""
    tensors, side = _scene(sampler, "yolov8", "maps", 80)
    tensors = [np.ascontiguousarray(np.moveaxis(x.reshape(1, -1, 16, *x.shape[2:]), 2, -1)) for x in tensors]

    def decode(peer: Any) -> Any:
        return peer.bin_maps([np.moveaxis(x[0], -1, 1).reshape(-1, *x.shape[2:4]) for x in tensors], _SCORE)

    return _benchmark(backend, "YOLOv8 maps in blocks", "yolov8", tensors, side, _single_image_peer(backend, decode))


def keypoints(sampler: Sampler, backend: Backend) -> Benchmark:
    (x,), side = _scene(sampler, "yolov8-pose", "rows", 1)
    x = channels_first(x)
    peer = _single_image_peer(backend, lambda peer: peer.class_rows(x[0], _SCORE, extras=51))
    return _benchmark(backend, "keypoints", "yolov8-pose", [x], side, peer)


def masks(sampler: Sampler, backend: Backend) -> Benchmark:
    (prototypes, x), side = _scene(sampler, "yolov8-seg", "rows", 80)
    x = channels_first(x)
    peer = _single_image_peer(backend, lambda peer: peer.masks(x[0], prototypes[0], _SCORE))
    return _benchmark(backend, "masks", "yolov8-seg", [x, prototypes], side, peer)


def priors(sampler: Sampler, backend: Backend) -> Benchmark:
    tensors, side = _scene(sampler, "retinaface", "rows", 1)
    table = np.float32(
        [
            [(column + 0.5) * stride, (row + 0.5) * stride, size, size]
            for stride, min_size in ((8, 16), (16, 64), (32, 256))
            for row, column in np.ndindex(side // stride, side // stride)
            for size in (min_size, 2 * min_size)
        ]
    )
    peer = _single_image_peer(backend, lambda peer: peer.prior_rows(*(tensor[0] for tensor in tensors), table, _SCORE))
    return _benchmark(backend, "priors, softmax and landmarks", "retinaface", tensors, side, peer, pixel_offset=0)


def queries(sampler: Sampler, backend: Backend) -> Benchmark:
    (logits, boxes), side = _scene(sampler, "detr", "rows", 91)
    logits = np.log(logits) + 3  # as the model gives them
    peer = _single_image_peer(backend, lambda peer: peer.queries(boxes[0], logits[0], side, _SCORE))
    return _benchmark(backend, "DETR queries", "detr", [logits, boxes], side, peer)


def peaks(sampler: Sampler, backend: Backend) -> Benchmark:
    tensors, side = _scene(sampler, "centernet", "maps")
    peer = _single_image_peer(backend, lambda peer: peer.peaks(*(tensor[0] for tensor in tensors), _SCORE))
    return _benchmark(backend, "heat map peaks", "centernet", tensors, side, peer, order="scores,sizes,centres")


def second_stage(sampler: Sampler, backend: Backend) -> Benchmark:
    tensors, side = _scene(sampler, "faster-rcnn", "rows", 90)
    peer = _single_image_peer(backend, lambda peer: peer.second_stage(*(tensor[0] for tensor in tensors), _SCORE))
    return _benchmark(backend, "a second stage", "faster-rcnn", tensors, side, peer)


def listed(sampler: Sampler, backend: Backend) -> Benchmark:
    (x,), side = _scene(sampler, "yolo26", "list")
    return _benchmark(
        backend,
        "a list after NMS",
        "yolo26",
        [x],
        side,
        _single_image_peer(backend, lambda peer: peer.listed(x[0], _SCORE)),
    )


BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {
    "class rows": partial(class_rows, classes=80),
    "one class": partial(class_rows, classes=1),
    "anchor maps": partial(maps, title="YOLOv5 maps, with anchors", model="yolov5", function="anchor_maps"),
    "bin maps": partial(maps, title="YOLOv8 maps, with bins", model="yolov8", function="bin_maps"),
    **{function.__name__: function for function in (quantised, objectness_rows, keypoints, masks, priors)},
    **{function.__name__: function for function in (queries, peaks, second_stage)},
}
LIST_BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {"listed": listed}
BATCH_BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {
    "batches": partial(class_rows, classes=80, batches=(4, 64))
}
