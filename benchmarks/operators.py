"""Benchmarks the pooling, ROI, region and prior operators."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from backends import Backend
from detectpp import ops
from detectpp.core.array_types import Array
from harness import Benchmark, Call, on_host
from workloads import Sampler, shape_text

_VALUES = {"cpu": (1e5, 1e7), "gpu": (1e5, 1e8), "cuda": (1e5, 1e8)}


def _ours(backend: Backend, function: Callable[..., Any], *arrays: Array, **parameters: Any) -> Call:
    """Return a call of an operator, with its arrays already on the backend."""
    return partial(function, *backend.ours(*arrays), **parameters, device=backend.device)


def _values(sampler: Sampler, backend: Backend) -> int:
    """Return a random number of values for an input tensor."""
    return sampler.size(*_VALUES[backend.name])


def pool(
    sampler: Sampler, backend: Backend, mode: str, windows: list[tuple[int, int]], widths: tuple[int, int]
) -> Benchmark:
    (kernel, stride), x = sampler.one_of(*windows), sampler.maps(_values(sampler, backend), *widths)
    pad = (kernel - 1) // 2

    def build(_: Any, x: Any) -> Any:  # opset 1, whose max pool does not compute indices
        first, window = import_module("openvino.opset1"), ([stride] * 2, [pad] * 2, [pad] * 2, [kernel] * 2)
        return first.max_pool(x, *window) if mode == "max" else first.avg_pool(x, *window, exclude_pad=True)

    return Benchmark(
        f"{mode} pool {kernel}×{kernel}, stride {stride}, {shape_text(x)}",
        _ours(backend, ops.pool, x, mode=mode, kernel=kernel, stride=stride, pads=pad),
        backend.openvino(build, x) | backend.torch(lambda peer, x: peer.pool(x, mode, kernel, stride, pad), x),
    )


def pool_indices(sampler: Sampler, backend: Backend) -> Benchmark:
    x = sampler.maps(_values(sampler, backend), 20, 224)
    ours = _ours(backend, ops.pool, x, kernel=2, return_indices=True)
    peer = backend.torch(lambda peer, x: peer.functional.max_pool2d(x, 2, return_indices=True)[1], x)
    return Benchmark(f"max pool 2×2 with indices, {shape_text(x)}", lambda: ours().indices, peer)


def global_pool(sampler: Sampler, backend: Backend, mode: str, widths: tuple[int, int]) -> Benchmark:
    x = sampler.maps(_values(sampler, backend), *widths)
    return Benchmark(
        f"global {mode} pool, {shape_text(x)}",
        _ours(backend, ops.pool, x, mode=mode, global_pool=True),
        backend.openvino(lambda op, x: (op.reduce_max if mode == "max" else op.reduce_mean)(x, [2, 3]), x)
        | backend.torch(lambda _, x: (x.amax if mode == "max" else x.mean)((2, 3)), x),
    )


def region(sampler: Sampler, backend: Backend, softmax: bool) -> Benchmark:
    num, classes, side = (
        (5, sampler.one_of(20, 80), 13) if softmax else (3, sampler.one_of(3, 80), sampler.one_of(13, 40, 80))
    )
    image = (num * (5 + classes), side, side)
    x, mask = (
        sampler.noise(max(_values(sampler, backend) // np.prod(image), 1), *image),
        [] if softmax else list(range(num)),
    )
    return Benchmark(
        f"`region` {'softmax' if softmax else 'logistic'}, {shape_text(x)}",
        _ours(backend, ops.region, x, classes=classes, num=num, softmax=softmax),
        backend.openvino(lambda op, x: op.region_yolo(x, 4, classes, num, softmax, mask, 1, 3), x)
        | backend.torch(lambda peer, x: peer.region(x, num, softmax), x),
    )


def _maps_and_rois(
    sampler: Sampler, backend: Backend, channels: int, strides: tuple[int, ...]
) -> tuple[Array, Array, int, str]:
    """Return a feature map for a 1216 by 800 input, its ROIs, its stride and a text for the title."""
    stride, batch = sampler.one_of(*strides), 1 if backend.is_host else sampler.one_of(1, 2, 8)
    x = sampler.noise(batch, channels, 800 // stride, 1216 // stride)
    rois = sampler.rois(x, batch * sampler.size(10, 1000), stride)
    return x, rois, stride, f"{shape_text(x)}, {len(rois)} ROIs"


def _same_except_edges(ours: Any, theirs: Any) -> None:
    """Assert that 99% of the values agree. torchvision's rounding widens a few bins; see docs/operators.md."""
    assert np.mean(~np.isclose(on_host(ours), on_host(theirs), rtol=1e-3, atol=1e-3)) < 0.01


def roi_max(sampler: Sampler, backend: Backend) -> Benchmark:
    x, rois, stride, text = _maps_and_rois(sampler, backend, sampler.one_of(64, 256, 512), (4, 8, 16, 32))
    return Benchmark(
        f"`roi_max`, {text}",
        _ours(backend, ops.roi_max, x, rois, output_size=7, spatial_scale=1 / stride),
        backend.openvino(lambda op, *ins: op.roi_pooling(*ins, [7, 7], 1 / stride, "max"), x, rois)
        | backend.torch(lambda peer, *ins: peer.vision.roi_pool(*ins, 7, 1 / stride), x, rois),
        _same_except_edges,
    )


def roi_align(sampler: Sampler, backend: Backend) -> Benchmark:
    x, rois, stride, text = _maps_and_rois(sampler, backend, sampler.one_of(64, 256), (4, 8, 16, 32))
    size, parts = sampler.one_of(7, 14), (rois[:, 1:].copy(), rois[:, 0].astype(np.int32))
    return Benchmark(
        f"`roi_align` {size}×{size}, {text}",
        _ours(backend, ops.roi_align, x, rois, output_size=size, spatial_scale=1 / stride, sampling_ratio=2),
        backend.openvino(lambda op, *ins: op.roi_align(*ins, size, size, 2, 1 / stride, "avg"), x, *parts)
        | backend.torch(lambda peer, *ins: peer.vision.roi_align(*ins, size, 1 / stride, 2), x, rois),
    )


def psroi_average(sampler: Sampler, backend: Backend) -> Benchmark:
    x, rois, stride, text = _maps_and_rois(sampler, backend, 49 * sampler.one_of(8, 21, 81), (16, 32))
    peer = backend.torch(lambda peer, *ins: peer.vision.ps_roi_pool(*ins, 7, 1 / stride), x, rois)
    ours = _ours(backend, ops.psroi_average, x, rois, output_size=7, spatial_scale=1 / stride, convention="torchvision")
    return Benchmark(f"`psroi_average`, {text}", ours, peer, _same_except_edges)


def vote(sampler: Sampler, backend: Backend) -> Benchmark:
    x, rois, stride, text = _maps_and_rois(sampler, backend, 49 * sampler.one_of(8, 21, 81), (16, 32))
    peer = backend.torch(lambda peer, *ins: peer.vision.ps_roi_pool(*ins, 7, 1 / stride).mean((2, 3)), x, rois)
    rule = {"output_size": 7, "spatial_scale": 1 / stride, "convention": "torchvision", "vote": True}
    return Benchmark(
        f"R-FCN's vote, {text}", _ours(backend, ops.psroi_average, x, rois, **rule), peer, _same_except_edges
    )


def psroi_bilinear(sampler: Sampler, backend: Backend) -> Benchmark:
    depth = sampler.one_of(8, 21, 81)
    x, rois, _, text = _maps_and_rois(sampler, backend, 9 * depth, (16, 32))
    rois = rois / np.float32([1, 1216, 800, 1216, 800])
    return Benchmark(
        f"`psroi_bilinear`, {text}",
        _ours(backend, ops.psroi_bilinear, x, rois, output_size=6, spatial_bins=3),
        backend.openvino(lambda op, *ins: op.psroi_pooling(*ins, depth, 6, 1.0, 3, 3, "bilinear"), x, rois),
    )


def priorbox(sampler: Sampler, backend: Backend) -> Benchmark:
    cells = sampler.size(10, 160)
    layer = {"min_size": [30.0], "max_size": [60.0], "aspect_ratio": [2.0, 3.0], "flip": True, "offset": 0.5}
    shapes = {"min_sizes": 30, "max_sizes": 60, "aspect_ratios": (2, 3)}
    return Benchmark(
        f"`priorbox`, {cells}×{cells} cells of 6",
        _ours(backend, ops.priorbox, feature_size=cells, input_size=8 * cells, **shapes),
        backend.openvino(lambda op, *ins: op.prior_box(*ins, layer), np.int32([cells] * 2), np.int32([8 * cells] * 2)),
    )


def priorgrid(sampler: Sampler, backend: Backend) -> Benchmark:
    anchors, side = sampler.noise(sampler.one_of(3, 9, 15), 4), sampler.size(20, 300)
    cells = (np.indices((side, side), np.float32)[::-1].reshape(2, -1).T + 0.5) * 4
    return Benchmark(
        f"`priorgrid`, {side}×{side} cells of {len(anchors)}",
        _ours(backend, ops.priorgrid, anchors, feature_size=side, stride=4),
        backend.numpy(lambda _: np.tile(cells, 2)[:, None] + anchors, "NumPy")
        | backend.torch(lambda _, cells, anchors: cells.repeat(1, 2)[:, None] + anchors, cells.copy(), anchors),
    )


def proposal(sampler: Sampler, backend: Backend) -> Benchmark:
    height = sampler.size(20, 60)
    width = height * 5 // 3
    scores, deltas = sampler.rng.permutation(18 * height * width), sampler.noise(1, 36, height, width) / 5
    scores = (scores / scores.size).astype(np.float32).reshape(1, 18, height, width)
    counts = {"base_size": 16, "pre_nms_topn": 6000, "post_nms_topn": 300, "feat_stride": 16, "min_size": 16}
    layer: dict[str, Any] = {key: np.uint32(count) for key, count in counts.items()}
    layer |= {"nms_thresh": 0.7, "ratio": [0.5, 1.0, 2.0], "scale": [8.0, 16.0, 32.0]}
    ours = _ours(backend, ops.proposal, scores, deltas, input_size=(16 * height, 16 * width))
    peer = backend.openvino(
        lambda op, *ins: op.proposal(*ins, layer), scores, deltas, np.float32([16 * height, 16 * width, 1])
    )
    return Benchmark(f"`proposal`, {width}×{height} cells of 9", lambda: ours().rois, peer)


BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {
    "max pool, down": partial(pool, mode="max", windows=[(2, 2), (3, 2)], widths=(13, 320)),
    "max pool, same size": partial(pool, mode="max", windows=[(3, 1), (5, 1), (9, 1), (13, 1)], widths=(13, 80)),
    "max pool, indices": pool_indices,
    "avg pool": partial(pool, mode="avg", windows=[(2, 2), (3, 1), (3, 2), (5, 3)], widths=(13, 160)),
    "global avg pool, small": partial(global_pool, mode="avg", widths=(7, 14)),
    "global avg pool": partial(global_pool, mode="avg", widths=(14, 160)),
    "global max pool": partial(global_pool, mode="max", widths=(7, 160)),
    "region logistic": partial(region, softmax=False),
    "region softmax": partial(region, softmax=True),
    **{function.__name__: function for function in (roi_max, roi_align, psroi_average, psroi_bilinear)},
    **{function.__name__: function for function in (priorbox, priorgrid, proposal)},
}
