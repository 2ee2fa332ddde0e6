"""A repeated call replays its recorded commands, and must still answer for its own arrays."""

from functools import cache

import numpy as np
import pyopencl.array as cl_array
import pytest

from detectpp import Decoder, InputError, ops
from helpers import assert_close

ROIS = np.float32([[0, 1, 2, 9, 12], [1, 0, 0, 15, 7], [-1, 0, 0, 0, 0]])
ANCHOR = {"input_size": 256, "ratios": [1], "scales": [3], "post_nms_top_n": 9}


def nms_of(x, device, **parameters):
    corners = x[0, 0, :, :2] * 5
    return ops.nms(np.hstack([corners, corners + 8]), x[1, 1, 0], device=device, **parameters).keep


@cache
def pose_decoder(device):
    return Decoder("yolov8-pose", device=device, values="logits", score_threshold=0.6)


def keypoints_of(x, device):
    rng = np.random.default_rng(x.view(np.uint32)[0, 0, 0])
    maps = [rng.standard_normal((1, 116, 8 >> level, 12 >> level), np.float32) for level in range(3)]
    return pose_decoder(device)(maps)[0].keypoints


CALLS = [
    lambda x, device: ops.pool(x, kernel=2, device=device),
    lambda x, device: ops.pool(x, kernel=3, device=device),
    lambda x, device: ops.pool(x.astype(np.float16), kernel=3, device=device),
    lambda x, device: ops.pool(x, kernel=3, return_indices=True, device=device).indices,
    lambda x, device: ops.pool(x, mode="avg", global_pool=True, device=device),
    lambda x, device: ops.pool(x, kernel=[3, 2], stride=[1, 2], device=device),
    lambda x, device: ops.pool(x, kernel=[2, 3], stride=[1, 2], device=device),
    lambda x, device: ops.proposal(x[:, :2], x.repeat(2, 1)[:, :4] / 9, **ANCHOR, device=device).rois,
    keypoints_of,
    lambda x, device: ops.roi_align(x, ROIS, output_size=2, vote=True, device=device),
    lambda x, device: nms_of(x, device, iou_threshold=0.1),
    lambda x, device: nms_of(x, device, iou_threshold=0.6),
]


def test_calls_that_repeat_and_take_turns(kernels):
    rng = np.random.default_rng(0)
    for number in rng.integers(len(CALLS), size=60).repeat(rng.integers(1, 4, 60)):
        x = rng.normal(size=(2, 3, 16, 16)).astype(np.float32)
        assert_close(CALLS[number](x, kernels), CALLS[number](x, "numpy"), rtol=1e-5, atol=1e-5)


def test_rois_on_the_device_are_checked_on_every_call(kernels):
    x = np.random.default_rng(0).normal(size=(2, 3, 16, 16)).astype(np.float32)
    maps, good, stray = (
        cl_array.to_device(kernels.runtime.queue, array) for array in (x, ROIS, ROIS + np.float32([1, 0, 0, 0, 0]))
    )
    expected = ops.roi_max(x, ROIS, output_size=2, device="numpy")
    for _ in range(4):
        assert_close(ops.roi_max(maps, good, output_size=2, device=kernels).get(), expected)
        with pytest.raises(InputError, match="ROI 1 names image 2"):
            ops.roi_max(maps, stray, output_size=2, device=kernels)
