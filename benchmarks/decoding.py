"""Races from a frame to its boxes, one for each mechanism, on a `Decoder` that has settled its reading."""

from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from detectpp import Decoder
from detectpp.core.array_types import Array
from harness import Call, Peer, Race
from places import Place
from workloads import Draw, shape_text

_SCORE, IOU = 0.25, 0.45


def _table(found: Any) -> Array:
    """Class, score and corners, in an order that ties do not change."""
    boxes, scores, classes = map(
        np.asarray, (found.xyxy, found.scores, found.class_ids) if hasattr(found, "xyxy") else found[:3]
    )
    return np.column_stack([classes, scores, boxes])[np.lexsort((boxes[:, 1], boxes[:, 0].round(), -scores.round(2)))]


def same_detections(ours: Any, theirs: Any) -> None:
    for one, other in zip(ours, theirs, strict=True):
        assert len(_table(one))
        np.testing.assert_allclose(_table(one), _table(other), rtol=1e-4, atol=5e-3)
        if getattr(one, "masks", None) is not None:
            assert np.count_nonzero(one.masks != other[3]) <= one.masks.sum() // 10_000


def _scene(draw: Draw, model: str, export: str, classes: int = 0, **more: Any) -> tuple[list[Array], int]:
    side = draw.size(10, 40) * 32
    objects = draw.between(2, min(60, (side // 64) ** 2))
    return draw.frame(model, export, side, classes or draw.one_of(3, 20, 80), objects, **more), side


def _race(
    place: Place, title: str, model: str, tensors: list[Array], side: int, peers: Mapping[str, Peer], **options: Any
) -> Race:
    settings = {"score_threshold": _SCORE, "input_size": side, "clip": False} | options
    if model not in ("detr", "centernet", "yolo26"):  # which have no NMS
        settings.setdefault("iou_threshold", IOU)
    ours = partial(Decoder(model, device=place.device, **settings), place.ours(*tensors))
    return Race(f"{title}, {shape_text(tensors[0])}, {len(ours()[0])} objects", ours, peers, same_detections)


def _one(place: Place, call: Callable[[Any], Any]) -> dict[str, Peer]:
    return place.numpy(lambda peer: [call(peer)])


def channels_first(x: Array) -> Array:
    return np.ascontiguousarray(x.transpose(0, 2, 1))


def _edgefirst(frames: Array) -> Call:
    """With its caps lifted, and each frame already in one of its own tensors."""
    module, make = import_module("edgefirst.decoder"), import_module("edgefirst.tensor").Tensor
    decoder = module.Decoder.new_from_outputs([module.Output.detection(shape=[1, *frames.shape[1:]])], _SCORE, IOU)
    decoder.pre_nms_top_k, decoder.max_det = 0, frames.shape[2]
    tensors = [make([1, *frame.shape], "float32") for frame in frames]
    for tensor, frame in zip(tensors, frames, strict=True):
        tensor.from_numpy(frame)
    return lambda: [decoder.decode([tensor], frames.shape[2])[:3] for tensor in tensors]


def class_rows(draw: Draw, place: Place, classes: int, batches: tuple[int, int] = (1, 1)) -> Race:
    (x,), side = _scene(draw, "yolov8", "rows", classes)
    x = channels_first(x).repeat(draw.between(*batches), 0)
    peers = place.numpy(lambda peer: [peer.class_rows(image, _SCORE) for image in x])
    peers |= place.torch(lambda peer, x: peer.rows(x.transpose(1, 2), _SCORE, IOU), x)
    peers |= {"edgefirst": partial(_edgefirst, x)} if place.is_host else {}
    return _race(place, "YOLOv8 rows", "yolov8", [x], side, peers)


def quantised(draw: Draw, place: Place) -> Race:
    (x,), side = _scene(draw, "yolov8", "rows", 80, normalized=True)
    x = (channels_first(x) * 250 - 128).round().clip(-128, 127).astype(np.int8)

    def decode(peer: Any) -> Any:
        boxes, *rest = peer.class_rows(x[0], _SCORE, 0, 1 / 250, -128)
        return boxes * side, *rest

    return _race(place, "YOLOv8 rows in int8", "yolov8", [x], side, _one(place, decode), quant=(1 / 250, -128))


def objectness_rows(draw: Draw, place: Place) -> Race:
    (x,), side = _scene(draw, "yolov5", "rows")
    peers = _one(place, lambda peer: peer.objectness_rows(x[0], _SCORE))
    peers |= place.torch(lambda peer, x: peer.rows(x, _SCORE, IOU, has_objectness=True), x)
    return _race(place, "YOLOv5 rows", "yolov5", [x], side, peers)


def maps(draw: Draw, place: Place, title: str, model: str, function: str) -> Race:
    tensors, side = _scene(draw, model, "maps")
    heads = [tensor[0] for tensor in tensors]
    return _race(place, title, model, tensors, side, _one(place, lambda peer: getattr(peer, function)(heads, _SCORE)))


def blocked(draw: Draw, place: Place) -> Race:
    """Channels in blocks of 16, as an NPU leaves them. The peer puts them in order first."""
    tensors, side = _scene(draw, "yolov8", "maps", 80)
    tensors = [np.ascontiguousarray(np.moveaxis(x.reshape(1, -1, 16, *x.shape[2:]), 2, -1)) for x in tensors]

    def decode(peer: Any) -> Any:
        return peer.bin_maps([np.moveaxis(x[0], -1, 1).reshape(-1, *x.shape[2:4]) for x in tensors], _SCORE)

    return _race(place, "YOLOv8 maps in blocks", "yolov8", tensors, side, _one(place, decode))


def keypoints(draw: Draw, place: Place) -> Race:
    (x,), side = _scene(draw, "yolov8-pose", "rows", 1)
    x = channels_first(x)
    peer = _one(place, lambda peer: peer.class_rows(x[0], _SCORE, extras=51))
    return _race(place, "keypoints", "yolov8-pose", [x], side, peer)


def masks(draw: Draw, place: Place) -> Race:
    (prototypes, x), side = _scene(draw, "yolov8-seg", "rows", 80)
    x = channels_first(x)
    peer = _one(place, lambda peer: peer.masks(x[0], prototypes[0], _SCORE))
    return _race(place, "masks", "yolov8-seg", [x, prototypes], side, peer)


def priors(draw: Draw, place: Place) -> Race:
    tensors, side = _scene(draw, "retinaface", "rows", 1)
    table = np.float32(
        [
            [(column + 0.5) * stride, (row + 0.5) * stride, size, size]
            for stride, least in ((8, 16), (16, 64), (32, 256))
            for row, column in np.ndindex(side // stride, side // stride)
            for size in (least, 2 * least)
        ]
    )
    peer = _one(place, lambda peer: peer.prior_rows(*(tensor[0] for tensor in tensors), table, _SCORE))
    return _race(place, "priors, softmax and landmarks", "retinaface", tensors, side, peer, pixel_offset=0)


def queries(draw: Draw, place: Place) -> Race:
    (logits, boxes), side = _scene(draw, "detr", "rows", 91)
    logits = np.log(logits) + 3  # as the model gives them
    peer = _one(place, lambda peer: peer.queries(boxes[0], logits[0], side, _SCORE))
    return _race(place, "DETR queries", "detr", [logits, boxes], side, peer)


def peaks(draw: Draw, place: Place) -> Race:
    tensors, side = _scene(draw, "centernet", "maps")
    peer = _one(place, lambda peer: peer.peaks(*(tensor[0] for tensor in tensors), _SCORE))
    return _race(place, "heat map peaks", "centernet", tensors, side, peer, order="scores,sizes,centres")


def second_stage(draw: Draw, place: Place) -> Race:
    tensors, side = _scene(draw, "faster-rcnn", "rows", 90)
    peer = _one(place, lambda peer: peer.second_stage(*(tensor[0] for tensor in tensors), _SCORE))
    return _race(place, "a second stage", "faster-rcnn", tensors, side, peer)


def listed(draw: Draw, place: Place) -> Race:
    (x,), side = _scene(draw, "yolo26", "list")
    return _race(place, "a list after NMS", "yolo26", [x], side, _one(place, lambda peer: peer.listed(x[0], _SCORE)))


RACES: dict[str, Callable[[Draw, Place], Race]] = {
    "class rows": partial(class_rows, classes=80),
    "one class": partial(class_rows, classes=1),
    "anchor maps": partial(maps, title="YOLOv5 maps, with anchors", model="yolov5", function="anchor_maps"),
    "bin maps": partial(maps, title="YOLOv8 maps, with bins", model="yolov8", function="bin_maps"),
    **{each.__name__: each for each in (quantised, objectness_rows, keypoints, masks, priors)},
    **{each.__name__: each for each in (queries, peaks, second_stage)},
}
LIST_RACES: dict[str, Callable[[Draw, Place], Race]] = {"listed": listed}
BATCH_RACES: dict[str, Callable[[Draw, Place], Race]] = {"batches": partial(class_rows, classes=80, batches=(4, 64))}
