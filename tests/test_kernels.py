"""Each kernel against the reference, on generated and awkward shapes."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from detectpp import InputError, ops
from helpers import assert_close

seeds = st.integers(0, 2**32 - 1).map(np.random.default_rng)
dtypes = st.sampled_from([np.float32, np.float16])
sides = st.one_of(st.integers(1, 9), st.sampled_from([15, 16, 17, 31, 33, 40]))
small = st.integers(1, 4)
SPECIALS = [np.nan, np.inf, -np.inf, 0, -0.0, 6e4, -6e4]


def pairs(side):
    return st.tuples(side, side)


def noise(rng, shape, dtype=np.float32, specials=False):
    x = rng.normal(0, 3, shape)
    if specials:
        x = np.where(rng.random(shape) < 0.1, rng.choice(SPECIALS, shape), x.round())
    return x.astype(dtype)


def agree(function, device, *arrays, atol=1e-5, **parameters):
    got, expected = (function(*arrays, **parameters, device=each) for each in (device, "numpy"))
    for one, other in zip(got, expected, strict=True) if isinstance(got, tuple) else [(got, expected)]:
        assert_close(one, other, rtol=1e-5 if one.dtype.kind == "f" else 0, atol=atol)


@given(seeds, dtypes, small, pairs(sides), small, sides, st.integers(2, 6), st.booleans(), st.booleans())
def test_region(kernels, rng, dtype, batch, grid, num, classes, coords, softmax, channels_last):
    channels = num * (coords + 1 + classes)
    x = noise(rng, (batch, *grid, channels) if channels_last else (batch, channels, *grid), dtype)
    layout = "nhwc" if channels_last else "nchw"
    agree(ops.region, kernels, x, classes=classes, num=num, coords=coords, softmax=softmax, layout=layout, atol=1e-6)


@pytest.mark.parametrize("softmax", [False, True])
def test_extreme_logits_stay_finite(device, softmax):
    x = np.random.default_rng(0).choice(np.float32([-3e38, -1e4, -88, 0, 88, 89, 1e4, 3e38]), (1, 9, 7, 33))
    assert np.isfinite(ops.region(x, classes=4, num=1, softmax=softmax, device=device)).all()
    agree(ops.region, device, x, classes=4, num=1, softmax=softmax)


@given(seeds, dtypes, pairs(sides), small, small, st.booleans())
def test_yolo_decode(kernels, rng, dtype, grid, num, classes, softmax):
    x, anchors = noise(rng, (2, num * (5 + classes), *grid), dtype), rng.uniform(1, 90, (num, 2))
    layer = {"classes": classes, "num": num, "softmax": softmax, "layout": "nchw"}
    agree(ops.yolo_decode, kernels, x, **layer, anchors=anchors, anchor_units="pixels", input_size=(96, 160))


@given(seeds, pairs(sides), small, st.sampled_from(["none", "corners", "size"]), st.booleans())
def test_priorbox(kernels, rng, grid, count, clip, normalize):
    sizes = rng.uniform(5, 200, count)
    shapes = {"min_sizes": sizes, "max_sizes": sizes * 2, "aspect_ratios": rng.uniform(0.3, 3, count - 1)}
    agree(ops.priorbox, kernels, feature_size=grid, input_size=(123, 301), **shapes, clip=clip, normalize=normalize)


@given(seeds, dtypes, pairs(sides), sides, st.booleans())
def test_priorgrid(kernels, rng, dtype, grid, count, flatten):
    agree(ops.priorgrid, kernels, noise(rng, (count, 4), dtype), feature_size=grid, input_size=4099, flatten=flatten)


@given(
    seeds,
    dtypes,
    st.tuples(small, small, sides, st.one_of(sides, st.integers(40, 140))),
    st.fixed_dictionaries(
        {
            "kernel": pairs(st.one_of(small, st.integers(5, 13))),
            "stride": pairs(small),
            "pads": st.tuples(*[st.integers(0, 6)] * 4),
            "padding": st.sampled_from(["explicit", "explicit", "valid", "same", "same_lower"]),
            "rounding": st.sampled_from(["floor", "ceil", "ceil_torch"]),
            "count_include_pad": st.booleans(),
            "index_base": st.sampled_from(["plane", "tensor"]),
        }
    ),
    st.booleans(),
)
def test_pool(kernels, rng, dtype, shape, window, packed):
    if packed:
        window = window | {"layout": "nc4hw4", "channels": 4 * shape[0] - int(rng.integers(4))}
    x = noise(rng, (*shape, 4) if packed else shape, dtype, specials=True)
    try:
        ops.pool(x, **window, device="numpy")
    except InputError:
        assume(False)
    for extent in (window, window | {"global_pool": True}):
        agree(ops.pool, kernels, x, **extent, atol=0)
        agree(ops.pool, kernels, x, **extent, return_indices=True, atol=0)
        agree(ops.pool, kernels, x, **extent, mode="avg")


def regions(rng, count, batch, reach):
    """Some inside the map, some across its edges or inside out, and some padding."""
    corners = rng.uniform(-0.2, 1.2, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(-0.1, 0.9, (count, 2))]) * np.tile(reach, 2)
    boxes = np.where(rng.random((count, 1)) < 0.3, (boxes * 2).round() / 2, boxes)
    return np.column_stack([rng.integers(-1, batch, count), boxes]).astype(np.float32)


@given(seeds, dtypes, pairs(sides), pairs(small), sides, sides, st.sampled_from([1, 1 / 3, 1 / 16]), st.booleans())
def test_roi_operators(kernels, rng, dtype, grid, bins, depth, count, scale, flag):
    rois = regions(rng, count, 2, np.divide(grid[::-1], scale))
    shared = {"output_size": bins, "spatial_scale": scale}
    x = noise(rng, (2, depth * bins[0] * bins[1], *grid), dtype)
    agree(ops.psroi_average, kernels, x, rois, **shared, convention="rfcn" if flag else "torchvision")
    fractions = regions(rng, count, 2, [1 / scale] * 2)
    agree(ops.psroi_bilinear, kernels, x, fractions, output_size=bins[::-1], spatial_bins=bins, spatial_scale=scale)
    x = noise(rng, (2, depth, *grid), dtype)
    agree(ops.roi_align, kernels, x, rois, **shared, aligned=flag, sampling_ratio=int(rng.integers(4)), atol=1e-4)
    agree(ops.roi_max, kernels, noise(rng, x.shape, dtype, specials=True), rois, **shared, atol=0)


def test_a_bad_cell_reaches_only_the_bins_that_hold_it(device):
    x, rois = np.ones((1, 20, 12, 12), np.float32), [[0, 0, 0, 3, 3], [0, 4, 0, 9, 3]]
    x[:, :, 1, 5] = np.nan
    for operator in (ops.psroi_average, ops.roi_align):
        y = operator(x, rois, output_size=1, device=device)
        assert (y[0] == 1).all() and np.isnan(y[1]).all()


def scattered(rng, count):
    """Whole-number boxes and few scores, so that overlaps and scores tie."""
    corners = rng.integers(0, 40, (count, 2))
    return np.hstack([corners, corners + rng.integers(-1, 14, (count, 2))]), rng.integers(0, 9, count) / 8


@given(
    seeds,
    st.one_of(sides, st.sampled_from([255, 256, 257, 1500])),
    st.fixed_dictionaries(
        {
            "method": st.sampled_from(["hard", "hard", "diou", "fast", "linear", "none"]),
            "iou_threshold": st.sampled_from([0, 0.25, 0.5, 1]),
            "score_threshold": st.sampled_from([None, 0.25]),
            "max_output": st.sampled_from([-1, -1, 0, 7]),
            "pixel_offset": st.integers(0, 1),
            "inclusive": st.booleans(),
            "class_aware": st.booleans(),
        }
    ),
)
def test_nms(kernels, rng, count, rule):
    agree(ops.nms, kernels, *scattered(rng, count), rng.integers(-2, 5, count), **rule, atol=0)


@pytest.mark.slow
@given(seeds, sides, st.sampled_from(["hard", "fast", "gaussian"]))
def test_oriented_and_gaussian_nms(kernels, rng, count, method):
    boxes, scores = rng.uniform(5, 30, (count, 4)), rng.random(count)
    agree(ops.nms, kernels, boxes, scores, angles=rng.uniform(-3, 3, count), method=method, atol=1e-4)
    agree(ops.nms, kernels, boxes + np.array([0, 0, 25, 25]), scores, method=method, score_threshold=0.1)


@given(seeds, dtypes, small, sides, small, st.booleans(), st.booleans(), st.sampled_from([-1, 3]))
def test_detection_output(kernels, rng, dtype, batch, count, classes, shared, corner, top_k):
    loc = noise(rng, (batch, count, 4) if shared else (batch, count, classes, 4), dtype)
    arrays = (
        loc,
        rng.random((batch, count, classes)).astype(dtype),
        scattered(rng, count)[0] / 50,
        np.full((count, 4), 0.1),
    )
    code = "corner" if corner else "center_size"
    agree(ops.detection_output, kernels, *arrays, share_location=shared, code_type=code, top_k=top_k, keep_top_k=20)


@given(seeds, dtypes, small, pairs(st.integers(1, 14)), st.booleans(), st.sampled_from([-1, 50]))
def test_proposal(kernels, rng, dtype, batch, grid, clip, top):
    scores, deltas = rng.random((batch, 18, *grid)).astype(dtype), noise(rng, (batch, 36, *grid), dtype) / 9
    agree(
        ops.proposal, kernels, scores, deltas, input_size=(200, 230), clip_before_nms=clip, pre_nms_top_n=top, atol=1e-3
    )


@pytest.mark.parametrize("threshold", [0, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("rule", [{}, {"class_aware": True, "pixel_offset": 1, "inclusive": True}, {"method": "diou"}])
def test_nms_of_a_crowd(kernels, threshold, rule):
    """Enough boxes for the grid and for thinning: in clusters, in one long chain, and of every size."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(-2000, 2000, (900, 2)).repeat(5, 0) + rng.normal(0, 4, (4500, 2))
    sizes = np.exp(rng.normal(3, 1, (900, 2))).repeat(5, 0) * rng.uniform(0.8, 1.2, (4500, 2))
    scores = rng.random(4500).round(2)
    centres[:99], sizes[:99], scores[:99] = np.arange(99)[:, None] * [3, 0] + 1e6, 10, np.linspace(1, 0, 99)
    sizes[99:103] = [[1e30, 1], [0, 0], [1e-3, 4000], [4000, 4000]]
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    agree(ops.nms, kernels, boxes, scores, rng.integers(0, 3, 4500), iou_threshold=threshold, **rule, atol=0)


def test_a_large_upload(kernels):
    agree(ops.pool, kernels, noise(np.random.default_rng(0), (1, 17, 1001, 1001)), kernel=1, stride=7)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(2, 3, 5, 6), (1, 2, 23, 50)])
@pytest.mark.parametrize(
    ("kernel", "stride", "pads"), [(2, 2, 0), (3, 2, 1), ((1, 3), 1, 0), ((3, 2), 3, 1), (5, 1, 2), (4, 2, 4)]
)
def test_the_fast_ways_to_a_maximum(kernels, dtype, shape, kernel, stride, pads):
    x = noise(np.random.default_rng(0), shape, dtype, specials=True)
    agree(ops.pool, kernels, x, kernel=kernel, stride=stride, pads=pads, atol=0)


@pytest.mark.parametrize(("side", "stride"), [(2, 2), (3, 2), (3, 1), (5, 1), (9, 1), (13, 1)])
def test_the_windows_that_have_a_program_of_their_own(opencl, side, stride):
    rng, half = np.random.default_rng(side), side // 2
    for shape in [(2, 3, 20, 20), (1, 5, 13, 13), (1, 2, 17, 1), (1, 2, 2, 9), (3, 1, 35, 67)]:
        for pads in [half, (side - 1, 0, 0, side - 1), (half, half, half + 1, half + 1)]:
            window = {"kernel": side, "stride": stride, "pads": pads}
            x = noise(rng, shape, specials=True)
            agree(ops.pool, opencl, x, **window, atol=0)
            agree(ops.pool, opencl, x, **window, return_indices=True, atol=0)
            for count_include_pad in (False, True):
                agree(ops.pool, opencl, noise(rng, shape), **window, mode="avg", count_include_pad=count_include_pad)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("kernel", [4, (2, 7), (16, 1), 16, 17])
@pytest.mark.parametrize("padding", ["same", "same_lower"])
def test_pooling_that_keeps_the_size(kernels, dtype, kernel, padding):
    rng, window = np.random.default_rng(0), {"kernel": kernel, "stride": 1, "padding": padding}
    for shape in [(2, 3, 4, 4), (1, 1, 3, 5), (2, 40, 19, 21)]:
        agree(ops.pool, kernels, noise(rng, shape, dtype, specials=True), **window, atol=0)
        agree(ops.pool, kernels, noise(rng, shape, dtype), **window, mode="avg")


@pytest.mark.parametrize("method", ["hard", "diou", "fast"])
@pytest.mark.parametrize("class_aware", [False, True])
@pytest.mark.parametrize("levels", [3, 10_000], ids=["tied scores", "distinct scores"])
def test_nms_for_the_best_few_of_many(kernels, method, class_aware, levels):
    """The best boxes lie in a few piles, so that looking at only them leaves too few."""
    rng = np.random.default_rng(0)
    scores = rng.integers(0, levels, 3000) / levels
    corners = rng.uniform(0, 900, (3000, 2))
    corners = np.where(scores[:, None] > 0.9, corners.round(-3) + rng.normal(0, 1, (3000, 2)), corners)
    arrays = np.hstack([corners, corners + 40]), scores, rng.integers(0, 3, 3000)
    for limit in (1, 5, 40, 300):
        agree(ops.nms, kernels, *arrays, method=method, class_aware=class_aware, max_output=limit, atol=0)


@pytest.mark.parametrize(("before", "after"), [(6000, 50), (700, 300), (40, 30), (-1, 10)])
def test_proposals_from_many_anchors(kernels, before, after):
    rng = np.random.default_rng(0)
    scores, deltas = rng.random((2, 18, 19, 25), np.float32), noise(rng, (2, 36, 19, 25)) / 9
    limits = {"pre_nms_top_n": before, "post_nms_top_n": after}
    agree(ops.proposal, kernels, scores, deltas, input_size=(300, 400), **limits, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_wide_reads(kernels, dtype):
    x = noise(np.random.default_rng(0), (2, 16, 30, 34), dtype)
    agree(ops.region, kernels, x, classes=3, num=2, softmax=False, atol=1e-6)
    agree(ops.pool, kernels, x, mode="avg", global_pool=True)


@pytest.mark.parametrize("rule", [{}, {"class_aware": True}, {"max_output": 50}])
@pytest.mark.parametrize("method", ["linear", "gaussian"])
def test_soft_nms_of_a_crowd(kernels, method, rule):
    """Enough boxes for several clusters on a GPU, with one box that covers all, and some with no area."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(-900, 900, (300, 2)).repeat(4, 0) + rng.normal(0, 4, (1200, 2))
    sizes = np.exp(rng.normal(3, 0.7, (300, 2))).repeat(4, 0) * rng.uniform(0.8, 1.2, (1200, 2))
    sizes[:3] = [[4000, 4000], [0, 0], [0, 9]]
    boxes, scores = np.hstack([centres - sizes / 2, centres + sizes / 2]), rng.random(1200)
    settings = {"method": method, "iou_threshold": 0.3, "score_threshold": 0.05, **rule}
    agree(ops.nms, kernels, boxes, scores, rng.integers(0, 2, 1200), **settings)
