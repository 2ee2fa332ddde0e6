"""The operators' contract: outputs, device arrays, empty input and refusals."""

import subprocess
import sys

import numpy as np
import pyopencl.array as cl_array
import pytest

from detectpp import Decoder, InputError, ops
from helpers import assert_same, flat_v8

X = np.random.default_rng(0).normal(size=(2, 8, 6, 7)).astype(np.float32)
ROIS = np.float32([[0, 0, 0, 4, 4], [1, 1, 2, 6, 5]])
LAYER = {"classes": 3, "num": 1}


def test_importing_starts_no_driver():
    code = "import sys; from detectpp import Decoder, ops\n"
    code += "assert not {'pyopencl', 'typer', 'rich', 'PIL'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_out_is_filled_wherever_it_lies(device):
    expected = ops.region(X, **LAYER, device=device)
    for out in (np.empty_like(X), np.empty((2, 8, 6, 14), np.float32)[..., ::2]):
        assert ops.region(X, **LAYER, device=device, out=out) is out
        np.testing.assert_array_equal(out, expected)
    x = X.copy()
    np.testing.assert_array_equal(ops.region(x, **LAYER, device=device, out=x), expected)


def test_any_storage_gives_the_same(device):
    frozen = X.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (np.asfortranarray(X), X.astype(">f4"), X.astype(np.float64), X.tolist(), frozen, unaligned):
        np.testing.assert_array_equal(ops.pool(x, kernel=2, device=device), ops.pool(X, kernel=2, device="numpy"))


def test_device_arrays_stay_on_their_device(opencl):
    x = cl_array.to_device(opencl.runtime.queue, X)
    y = ops.pool(ops.roi_max(ops.region(x, **LAYER), ROIS, output_size=2), global_pool=True)
    assert isinstance(y, cl_array.Array)
    on_host = ops.roi_max(ops.region(X, **LAYER, device="numpy"), ROIS, output_size=2, device="numpy")
    np.testing.assert_allclose(y.get(), on_host.max((2, 3), keepdims=True), atol=1e-6)
    np.testing.assert_array_equal(ops.pool(x[1:], kernel=2).get(), ops.pool(X[1:], kernel=2, device="numpy"))

    kept = ops.nms(cl_array.to_device(opencl.runtime.queue, ROIS[:, 1:].copy()), [0.1, 0.9])
    assert kept.keep.get().tolist() == [1, 0]
    assert ops.nms(cl_array.to_device(opencl.runtime.queue, ROIS[:1, 1:].copy()), [0.5]).scores.get() == [0.5]
    frame = flat_v8((50, 60, 20, 30, 7, 0.9))
    (found,) = Decoder("yolov8")([cl_array.to_device(opencl.runtime.queue, frame)])
    assert_same(found, Decoder("yolov8", device="numpy")([frame])[0])


def test_nothing_in_gives_nothing_out(device):
    assert ops.region(X[:0], **LAYER, device=device).shape == (0, 8, 6, 7)
    assert ops.psroi_average(X, ROIS[:0], output_size=2, device=device).shape == (0, 2, 2, 2)
    assert ops.nms([], [], device=device).keep.shape == (0,)
    priors = np.empty((0, 4))
    assert ops.proposal(np.empty((0, 18, 2, 2)), np.empty((0, 36, 2, 2)), input_size=9).rois.shape == (0, 5)
    assert ops.detection_output(np.empty((1, 0, 4)), np.empty((1, 0, 3)), priors, priors).shape == (0, 7)


def test_diou_by_hand(device):
    # IoU is 60/140, and the centres are 4 apart in a 14 by 10 box: 0.4286 - (16/296)^0.6 = 0.2549.
    boxes, scores = [[0, 0, 10, 10], [4, 0, 14, 10]], [0.9, 0.8]
    for threshold, kept in ((0.25, [0]), (0.26, [0, 1])):
        assert ops.nms(boxes, scores, method="diou", iou_threshold=threshold, device=device).keep.tolist() == kept


def test_prob_iou_by_hand(device):
    # A 4:1 box across itself: B = ln(17 / 8), so the overlap is 1 - sqrt(9 / 17) = 0.2724.
    boxes, scores, angles = [[50, 50, 40, 10]] * 2, [0.9, 0.8], [0.3, 0.3 + np.pi / 2]
    for threshold, kept in ((0.272, [0]), (0.273, [0, 1])):
        assert ops.nms(boxes, scores, angles=angles, iou_threshold=threshold, device=device).keep.tolist() == kept


def test_in_fast_nms_a_suppressed_box_still_suppresses(device):
    chain, scores = [[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]], [0.9, 0.8, 0.7]
    assert ops.nms(chain, scores, device=device).keep.tolist() == [0, 2]
    assert ops.nms(chain, scores, method="fast", device=device).keep.tolist() == [0]


def test_forty_thousand_equal_scores_go_by_index(kernels):
    corners = np.indices((200, 200)).reshape(2, -1).T // 2 * 10  # each box four times
    kept = ops.nms(np.hstack([corners, corners + 9]), np.ones(len(corners)), device=kernels).keep
    assert kept.tolist() == sorted(np.unique(corners, axis=0, return_index=True)[1])


def test_a_vast_roi_costs_no_more_than_the_map(kernels):
    y = ops.roi_align(np.ones((1, 1, 4, 4), np.float32), [[0, -8e6, -8e6, 8e6, 8e6]], output_size=1, device=kernels)
    assert 0 < y.item() < 1e-12


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ops.region(X, classes=20, num=1), "no channel axis of 25.*try `classes` 3"),
        (lambda: ops.region(np.zeros((1, 8, 2, 8)), **LAYER), "both nchw and nhwc"),
        (lambda: ops.region(X.astype(np.int8), **LAYER), "int8 values"),
        (lambda: ops.region(X.astype(complex), **LAYER), "complex128 values"),
        (lambda: ops.region([[1], [1, 2]], **LAYER), "not one array"),
        (lambda: ops.region(X, **LAYER, out=np.empty(3, np.float32)), "`out` is float32 of shape"),
        (lambda: ops.pool(X, kernel=9), "window is 9 high"),
        (lambda: ops.pool(X, kernel=0), "`kernel` is 0"),
        (lambda: ops.pool(X, kernel=2, mode="avg", return_indices=True), "no indices"),
        (lambda: ops.pool(X, kernel=1, pads=2**20), "past the limit"),
        (lambda: ops.psroi_average(X, ROIS, output_size=3), "multiple of the 9 bins"),
        (lambda: ops.psroi_average(X, ROIS, output_size=2, output_dim=3), "try `output_dim` 2"),
        (lambda: ops.roi_max(X, [[2, 0, 0, 1, 1]], output_size=1), "names image 2"),
        (lambda: ops.roi_max(X, [[0, 0, np.nan, 1, 1]], output_size=1), "expected finite"),
        (lambda: ops.roi_align(X, ROIS, output_size=1, sampling_ratio=10**6), "`sampling_ratio`"),
        (lambda: ops.nms(ROIS[:, 1:], [1, 1], iou_threshold=45), "from 0 to 1"),
        (lambda: ops.nms(ROIS[:, 1:], [1, -1], method="linear"), "below 0"),
        (lambda: ops.nms(ROIS[:, 1:], [1, 1], class_aware=True), "each box's class"),
        (lambda: ops.nms(ROIS[:, 1:], [1, 1], [0, 2**32], class_aware=True), "more than 32 bits"),
        (lambda: ops.priorbox(feature_size=1, input_size=1), "either `min_sizes`"),
        (lambda: ops.proposal(X, X, input_size=9), "9 anchors need 18"),
        (lambda: ops.pool(X, kernel=2, device="no such thing"), "matches no device"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(InputError, match=words):
        call()
