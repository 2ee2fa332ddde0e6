"""Races of the pooling, ROI, region and prior operators."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from detectpp import ops
from detectpp.core.array_types import Array
from harness import Call, Race, on_host
from places import Place
from workloads import Draw, shape_text

_VALUES = {"cpu": (1e5, 1e7), "gpu": (1e5, 1e8), "cuda": (1e5, 1e8)}


def _ours(place: Place, function: Callable[..., Any], *arrays: Array, **parameters: Any) -> Call:
    return partial(function, *place.ours(*arrays), **parameters, device=place.device)


def _values(draw: Draw, place: Place) -> int:
    return draw.size(*_VALUES[place.name])


def pool(draw: Draw, place: Place, mode: str, windows: list[tuple[int, int]], widths: tuple[int, int]) -> Race:
    (kernel, stride), x = draw.one_of(*windows), draw.maps(_values(draw, place), *widths)
    pad = (kernel - 1) // 2

    def build(_: Any, x: Any) -> Any:  # the first version of each operator, which finds no indices
        first, window = import_module("openvino.opset1"), ([stride] * 2, [pad] * 2, [pad] * 2, [kernel] * 2)
        return first.max_pool(x, *window) if mode == "max" else first.avg_pool(x, *window, exclude_pad=True)

    return Race(
        f"{mode} pool {kernel}×{kernel}, stride {stride}, {shape_text(x)}",
        _ours(place, ops.pool, x, mode=mode, kernel=kernel, stride=stride, pads=pad),
        place.openvino(build, x) | place.torch(lambda peer, x: peer.pool(x, mode, kernel, stride, pad), x),
    )


def pool_indices(draw: Draw, place: Place) -> Race:
    x = draw.maps(_values(draw, place), 20, 224)
    ours = _ours(place, ops.pool, x, kernel=2, return_indices=True)
    peer = place.torch(lambda peer, x: peer.functional.max_pool2d(x, 2, return_indices=True)[1], x)
    return Race(f"max pool 2×2 with indices, {shape_text(x)}", lambda: ours().indices, peer)


def global_pool(draw: Draw, place: Place, mode: str, widths: tuple[int, int]) -> Race:
    x = draw.maps(_values(draw, place), *widths)
    return Race(
        f"global {mode} pool, {shape_text(x)}",
        _ours(place, ops.pool, x, mode=mode, global_pool=True),
        place.openvino(lambda op, x: (op.reduce_max if mode == "max" else op.reduce_mean)(x, [2, 3]), x)
        | place.torch(lambda _, x: (x.amax if mode == "max" else x.mean)((2, 3)), x),
    )


def region(draw: Draw, place: Place, softmax: bool) -> Race:
    num, classes, side = (5, draw.one_of(20, 80), 13) if softmax else (3, draw.one_of(3, 80), draw.one_of(13, 40, 80))
    image = (num * (5 + classes), side, side)
    x, mask = draw.noise(max(_values(draw, place) // np.prod(image), 1), *image), [] if softmax else list(range(num))
    return Race(
        f"`region` {'softmax' if softmax else 'logistic'}, {shape_text(x)}",
        _ours(place, ops.region, x, classes=classes, num=num, softmax=softmax),
        place.openvino(lambda op, x: op.region_yolo(x, 4, classes, num, softmax, mask, 1, 3), x)
        | place.torch(lambda peer, x: peer.region(x, num, softmax), x),
    )


def _maps_and_rois(draw: Draw, place: Place, channels: int, strides: tuple[int, ...]) -> tuple[Array, Array, int, str]:
    """A level of an input of 1216 by 800."""
    stride, batch = draw.one_of(*strides), 1 if place.is_host else draw.one_of(1, 2, 8)
    x = draw.noise(batch, channels, 800 // stride, 1216 // stride)
    rois = draw.rois(x, batch * draw.size(10, 1000), stride)
    return x, rois, stride, f"{shape_text(x)}, {len(rois)} ROIs"


def _same_but_for_edges(ours: Any, theirs: Any) -> None:
    """torchvision's rounding widens a few bins; see docs/operators.md."""
    assert np.mean(~np.isclose(on_host(ours), on_host(theirs), rtol=1e-3, atol=1e-3)) < 0.01


def roi_max(draw: Draw, place: Place) -> Race:
    x, rois, stride, text = _maps_and_rois(draw, place, draw.one_of(64, 256, 512), (4, 8, 16, 32))
    return Race(
        f"`roi_max`, {text}",
        _ours(place, ops.roi_max, x, rois, output_size=7, spatial_scale=1 / stride),
        place.openvino(lambda op, *ins: op.roi_pooling(*ins, [7, 7], 1 / stride, "max"), x, rois)
        | place.torch(lambda peer, *ins: peer.vision.roi_pool(*ins, 7, 1 / stride), x, rois),
        _same_but_for_edges,
    )


def roi_align(draw: Draw, place: Place) -> Race:
    x, rois, stride, text = _maps_and_rois(draw, place, draw.one_of(64, 256), (4, 8, 16, 32))
    size, parts = draw.one_of(7, 14), (rois[:, 1:].copy(), rois[:, 0].astype(np.int32))
    return Race(
        f"`roi_align` {size}×{size}, {text}",
        _ours(place, ops.roi_align, x, rois, output_size=size, spatial_scale=1 / stride, sampling_ratio=2),
        place.openvino(lambda op, *ins: op.roi_align(*ins, size, size, 2, 1 / stride, "avg"), x, *parts)
        | place.torch(lambda peer, *ins: peer.vision.roi_align(*ins, size, 1 / stride, 2), x, rois),
    )


def psroi_average(draw: Draw, place: Place) -> Race:
    x, rois, stride, text = _maps_and_rois(draw, place, 49 * draw.one_of(8, 21, 81), (16, 32))
    peer = place.torch(lambda peer, *ins: peer.vision.ps_roi_pool(*ins, 7, 1 / stride), x, rois)
    ours = _ours(place, ops.psroi_average, x, rois, output_size=7, spatial_scale=1 / stride, convention="torchvision")
    return Race(f"`psroi_average`, {text}", ours, peer, _same_but_for_edges)


def vote(draw: Draw, place: Place) -> Race:
    x, rois, stride, text = _maps_and_rois(draw, place, 49 * draw.one_of(8, 21, 81), (16, 32))
    peer = place.torch(lambda peer, *ins: peer.vision.ps_roi_pool(*ins, 7, 1 / stride).mean((2, 3)), x, rois)
    rule = {"output_size": 7, "spatial_scale": 1 / stride, "convention": "torchvision", "vote": True}
    return Race(f"R-FCN's vote, {text}", _ours(place, ops.psroi_average, x, rois, **rule), peer, _same_but_for_edges)


def psroi_bilinear(draw: Draw, place: Place) -> Race:
    depth = draw.one_of(8, 21, 81)
    x, rois, _, text = _maps_and_rois(draw, place, 9 * depth, (16, 32))
    rois = rois / np.float32([1, 1216, 800, 1216, 800])
    return Race(
        f"`psroi_bilinear`, {text}",
        _ours(place, ops.psroi_bilinear, x, rois, output_size=6, spatial_bins=3),
        place.openvino(lambda op, *ins: op.psroi_pooling(*ins, depth, 6, 1.0, 3, 3, "bilinear"), x, rois),
    )


def priorbox(draw: Draw, place: Place) -> Race:
    cells = draw.size(10, 160)
    layer = {"min_size": [30.0], "max_size": [60.0], "aspect_ratio": [2.0, 3.0], "flip": True, "offset": 0.5}
    shapes = {"min_sizes": 30, "max_sizes": 60, "aspect_ratios": (2, 3)}
    return Race(
        f"`priorbox`, {cells}×{cells} cells of 6",
        _ours(place, ops.priorbox, feature_size=cells, input_size=8 * cells, **shapes),
        place.openvino(lambda op, *ins: op.prior_box(*ins, layer), np.int32([cells] * 2), np.int32([8 * cells] * 2)),
    )


def priorgrid(draw: Draw, place: Place) -> Race:
    anchors, side = draw.noise(draw.one_of(3, 9, 15), 4), draw.size(20, 300)
    cells = (np.indices((side, side), np.float32)[::-1].reshape(2, -1).T + 0.5) * 4
    return Race(
        f"`priorgrid`, {side}×{side} cells of {len(anchors)}",
        _ours(place, ops.priorgrid, anchors, feature_size=side, stride=4),
        place.numpy(lambda _: np.tile(cells, 2)[:, None] + anchors, "NumPy")
        | place.torch(lambda _, cells, anchors: cells.repeat(1, 2)[:, None] + anchors, cells.copy(), anchors),
    )


def proposal(draw: Draw, place: Place) -> Race:
    height = draw.size(20, 60)
    width = height * 5 // 3
    scores, deltas = draw.rng.permutation(18 * height * width), draw.noise(1, 36, height, width) / 5
    scores = (scores / scores.size).astype(np.float32).reshape(1, 18, height, width)
    counts = {"base_size": 16, "pre_nms_topn": 6000, "post_nms_topn": 300, "feat_stride": 16, "min_size": 16}
    layer: dict[str, Any] = {key: np.uint32(count) for key, count in counts.items()}
    layer |= {"nms_thresh": 0.7, "ratio": [0.5, 1.0, 2.0], "scale": [8.0, 16.0, 32.0]}
    ours = _ours(place, ops.proposal, scores, deltas, input_size=(16 * height, 16 * width))
    peer = place.openvino(
        lambda op, *ins: op.proposal(*ins, layer), scores, deltas, np.float32([16 * height, 16 * width, 1])
    )
    return Race(f"`proposal`, {width}×{height} cells of 9", lambda: ours().rois, peer)


RACES: dict[str, Callable[[Draw, Place], Race]] = {
    "max pool, down": partial(pool, mode="max", windows=[(2, 2), (3, 2)], widths=(13, 320)),
    "max pool, same size": partial(pool, mode="max", windows=[(3, 1), (5, 1), (9, 1), (13, 1)], widths=(13, 80)),
    "max pool, indices": pool_indices,
    "avg pool": partial(pool, mode="avg", windows=[(2, 2), (3, 1), (3, 2), (5, 3)], widths=(13, 160)),
    "global avg pool, small": partial(global_pool, mode="avg", widths=(7, 14)),
    "global avg pool": partial(global_pool, mode="avg", widths=(14, 160)),
    "global max pool": partial(global_pool, mode="max", widths=(7, 160)),
    "region logistic": partial(region, softmax=False),
    "region softmax": partial(region, softmax=True),
    **{each.__name__: each for each in (roi_max, roi_align, psroi_average, psroi_bilinear)},
    **{each.__name__: each for each in (priorbox, priorgrid, proposal)},
}
