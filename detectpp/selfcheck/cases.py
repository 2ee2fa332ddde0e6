"""Runs a small test case of every kernel on a device, and compares the results with the NumPy reference."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from detectpp import ops
from detectpp.core.array_types import Array
from detectpp.decoder import Decoder
from detectpp.devices import DeviceChoice
from detectpp.errors import DeviceError

Check = Callable[[DeviceChoice], Any]
"""A function that runs one test case on a device, and returns an array or a tuple of arrays."""


class Fault(NamedTuple):
    """A check that failed."""

    text: str
    error: DeviceError | None = None  # None for a wrong result


def _noise(*shape: int) -> Array:
    """Return normally distributed values. The shape is the seed, so every call gives the same values."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _boxes(count: int) -> Array:
    """Return random boxes, mostly between 0 and 1."""
    corners = np.abs(_noise(count, 4))
    return np.hstack([corners[:, :2] / 4, (corners[:, :2] + corners[:, 2:] + 0.1) / 4])


def _rois(scale: float) -> Array:
    """Return nine random ROIs for a batch of two images."""
    return np.column_stack([np.arange(9) % 2, _boxes(9) * scale])


def _operator(function: Callable[..., Any], inputs: Callable[[], list[Array]], **parameters: Any) -> Check:
    """Return a check that calls an operator. `inputs` creates its arrays when the check runs."""
    return lambda device: function(*inputs(), **parameters, device=device)


def _decoding(model: str, *shapes: tuple[int, ...], dtype: type = np.float32, **options: Any) -> Check:
    """Return a check that decodes random tensors of these shapes with a preset."""

    def check(device: DeviceChoice) -> tuple[Array, ...]:
        tensors: list[Array] = [(_noise(*shape) * (20 if dtype == np.int8 else 1)).astype(dtype) for shape in shapes]
        (detections,) = Decoder(model, device=device, values="logits", score_threshold=0.6, **options)(
            tensors, (50, 70)
        )
        arrays = (
            detections.xyxy,
            detections.scores,
            detections.class_ids,
            detections.keypoints,
            detections.obb,
            detections.masks,
        )
        return tuple(array for array in arrays if array is not None)

    return check


def _level_shapes(channels: int) -> list[tuple[int, ...]]:
    """Return the shapes of a feature pyramid with three levels."""
    return [(1, channels, 8 >> level, 12 >> level) for level in range(3)]


def _map_and_rois(scale: float) -> Callable[[], list[Array]]:
    """Return a function that creates the inputs of an ROI operator."""
    return lambda: [_noise(2, 36, 11, 13), _rois(scale)]


def _dense_boxes() -> list[Array]:
    return [_boxes(300), np.abs(_noise(300))]


def _scattered_boxes(count: int) -> list[Array]:
    corners = _noise(count, 2) * 2
    return [np.hstack([corners, corners + 1]), _noise(count)]


def _check_join_tiles(device: DeviceChoice) -> ops.Joined:
    """Split some boxes over four overlapping tiles, and join them again."""
    windows = np.array([[x, y, x + 120, y + 120] for y in (0, 100) for x in (0, 100)], np.float32)
    views = (_boxes(40) * 200).round()[None].clip(windows[:, None, [0, 1, 0, 1]], windows[:, None, [2, 3, 2, 3]])
    tiles, rows = np.nonzero((views[..., :2] < views[..., 2:]).all(2))
    return ops.join_tiles(views[tiles, rows], _noise(len(rows)), rows % 2, tiles=tiles, windows=windows, device=device)


def _mixed_size_boxes() -> list[Array]:
    corners = _noise(1400, 2) * 30
    return [np.hstack([corners, corners + 0.5 + np.abs(_noise(1400, 1))]), _noise(1400)]


# NMS is first, because drivers are known to fail in its long loops, and the first fault decides the verdict.
CHECKS: dict[str, Check] = {
    "nms": _operator(ops.nms, _dense_boxes),
    "nms, many": _operator(ops.nms, lambda: _scattered_boxes(1500)),
    "nms, best few": _operator(ops.nms, lambda: _scattered_boxes(600), max_output=30),
    "nms, soft": _operator(ops.nms, _dense_boxes, method="gaussian", max_output=40),
    "nms, fast": _operator(ops.nms, lambda: _scattered_boxes(1500), method="fast"),
    "nms, weighted": _operator(ops.weighted_nms, _dense_boxes),
    "nms, merge by ios": _operator(ops.merge_nms, _mixed_size_boxes, overlap_measure="ios"),
    "join_tiles": _check_join_tiles,
    "region": _operator(ops.region, lambda: [_noise(2, 24, 9, 11)], classes=3, num=3, softmax=False),
    "region, even": _operator(ops.region, lambda: [_noise(1, 8, 6, 10)], classes=3, num=1, softmax=False),
    "region, float16": _operator(ops.region, lambda: [_noise(2, 9, 11, 24).astype("f2")], classes=3, num=3),
    "yolo_decode": _operator(
        ops.yolo_decode, lambda: [_noise(1, 8, 5, 7)], classes=3, num=1, anchors=[1, 2], anchor_units="cells"
    ),
    "priorbox": _operator(ops.priorbox, list, feature_size=(5, 7), input_size=90, min_sizes=20, aspect_ratios=2),
    "priorgrid": _operator(ops.priorgrid, lambda: [_boxes(3)], feature_size=(5, 7), stride=8),
    "pool, float16": _operator(ops.pool, lambda: [_noise(2, 3, 21, 43).astype("f2")], kernel=3, stride=2, pads=1),
    "pool, wide": _operator(ops.pool, lambda: [_noise(2, 3, 9, 21)], kernel=5, stride=1, pads=2),
    "pool, average": _operator(ops.pool, lambda: [_noise(2, 3, 9, 21)], mode="avg", kernel=3, stride=1, pads=1),
    "pool, unpadded": _operator(ops.pool, lambda: [_noise(2, 3, 9, 21)], kernel=5, stride=1),
    "pool, far": _operator(ops.pool, lambda: [_noise(2, 3, 9, 21)], mode="avg", kernel=5, stride=3, pads=2),
    "pool, small planes": _operator(ops.pool, lambda: [_noise(2, 3, 7, 7)], global_pool=True, mode="avg"),
    "pool, indices": _operator(ops.pool, lambda: [_noise(2, 3, 21, 23)], kernel=3, return_indices=True),
    "pool, global max": _operator(ops.pool, lambda: [_noise(2, 3, 31, 33)], global_pool=True, return_indices=True),
    "pool, global average": _operator(ops.pool, lambda: [_noise(1, 2, 257, 257)], global_pool=True, mode="avg"),
    "psroi_average": _operator(ops.psroi_average, _map_and_rois(100), output_size=2, spatial_scale=1 / 8),
    "psroi_average, vote": _operator(
        ops.psroi_average, _map_and_rois(100), output_size=2, spatial_scale=1 / 8, vote=True
    ),
    "psroi_bilinear": _operator(ops.psroi_bilinear, _map_and_rois(1), output_size=3, spatial_bins=2),
    "roi_max": _operator(ops.roi_max, _map_and_rois(12), output_size=3),
    "roi_max, large": _operator(ops.roi_max, lambda: [_noise(2, 3, 40, 50), _rois(45)], output_size=2),
    "roi_align": _operator(ops.roi_align, _map_and_rois(12), output_size=3),
    "detection_output": _operator(
        ops.detection_output, lambda: [_noise(2, 60, 4), _noise(2, 60, 3), _boxes(60), np.full((60, 4), 0.1)]
    ),
    "proposal": _operator(ops.proposal, lambda: [_noise(2, 18, 5, 7), _noise(2, 36, 5, 7) / 4], input_size=300),
    "decode, anchors": _decoding("yolov4", *_level_shapes(24)),
    "decode, int8": _decoding("yolov8", *_level_shapes(67), dtype=np.int8, quant=(0.05, 3)),
    "decode, keypoints": _decoding("yolov8-pose", *_level_shapes(116)),
    "decode, masks": _decoding("yolov8-seg", *_level_shapes(98), (1, 32, 16, 24)),
    "decode, oriented": _decoding("yolov8-obb", *_level_shapes(67)),
    "decode, peaks": _decoding("centernet", (1, 3, 9, 11), (1, 2, 9, 11), (1, 2, 9, 11), order="sizes,centres"),
    "decode, blocked": _decoding(
        "yolov8", *[(1, 9, 8 >> level, 12 >> level, 8) for level in range(3)], classes=3, only=[0, 2]
    ),
    "decode, weighted": _decoding("blazeface", (1, 56, 16), (1, 56, 1), input_size=32),
    "decode, ssd": _decoding("ssd", (1, 60, 4), (1, 60, 3), priors=_boxes(60), prior_form="xyxy"),
}


def faults(device: DeviceChoice) -> list[str]:
    """Run all checks, and return a message for each one that raises an error or differs from the reference."""
    return [fault.text for fault in find_faults(device)]


def find_faults(device: DeviceChoice) -> Iterator[Fault]:
    """Run the checks in order, and yield each fault as soon as it is found."""
    for name, check in CHECKS.items():
        try:
            results = [result if isinstance(result, tuple) else (result,) for result in (check(device), check("numpy"))]
        except DeviceError as error:
            yield Fault(f"{name}: {error}", error)
            continue
        if not all(map(_agree, *results)):
            yield Fault(f"{name} differs from numpy")


def _agree(actual: Array, expected: Array) -> bool:
    """Return True if two results are equal, apart from rounding."""
    if actual.shape != expected.shape:
        return False
    if actual.dtype == bool:  # rounding may move a mask's pixel across the threshold
        return int(np.count_nonzero(actual != expected)) <= 2
    return bool(np.allclose(actual, expected, rtol=1e-4, atol=1e-4))
