"""`vote`: the mean of each ROI's bins."""

import json

import numpy as np
import pytest

from detectpp import ops
from detectpp.devices.opencl.device import OpenCL
from detectpp.devices.opencl.runtime import Runtime
from helpers import assert_close

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 5 * 6, 9, 11)).astype(np.float32)
CORNERS = np.sort(RNG.uniform(-1, 10, (37, 2, 2)), axis=1).reshape(-1, 4)
ROIS = np.column_stack([np.arange(37) % 3 - 1, CORNERS]).astype(np.float32)  # every third one is padding


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("operator", "more"),
    [
        (ops.psroi_average, {}),
        (ops.psroi_bilinear, {"spatial_bins": (3, 2), "spatial_scale": 0.1}),
        (ops.roi_max, {}),
        (ops.roi_align, {}),
    ],
)
def test_a_vote_is_the_mean_of_the_bins(device, operator, more, dtype):
    bins = operator(X.astype(dtype), ROIS, output_size=(2, 3), **more, device="numpy")
    votes = operator(X.astype(dtype), ROIS, output_size=(2, 3), **more, vote=True, device=device)
    assert_close(votes, bins.mean((2, 3)), atol=1e-5)


def test_empty_bins_vote_zero_and_no_rois_give_no_votes(device):
    x, out = np.ones((1, 4, 4, 4), np.float32), np.empty((1, 1), np.float32)
    assert ops.psroi_average(x, [[0, 0, 0, 7, 7]], output_size=2, vote=True, device=device, out=out) is out
    assert out.item() == 0.25  # three of the four bins are off the map
    assert ops.psroi_average(x, np.empty((0, 5)), output_size=2, vote=True, device=device).shape == (0, 1)


def test_bins_past_the_largest_allocation_are_split(opencl, monkeypatch):
    runtime = Runtime(opencl.runtime.context, opencl.runtime.device)
    runtime.most_bytes, sizes, allocate = 2 * X.nbytes, [], runtime.empty
    monkeypatch.setattr(runtime, "empty", lambda count, *more: sizes.append(4 * count) or allocate(count, *more))
    votes = ops.roi_max(X, ROIS, output_size=7, vote=True, device=OpenCL(runtime))
    np.testing.assert_allclose(votes, ops.roi_max(X, ROIS, output_size=7, device="numpy").mean((2, 3)), atol=1e-5)
    assert max(sizes) <= runtime.most_bytes


def test_the_command(cli):
    np.save("x.npy", X)
    np.save("rois.npy", ROIS)
    (votes,) = cli("roipool x.npy rois.npy --output-size 3x2 --vote").arrays
    bins = ops.psroi_average(X, ROIS, output_size=(2, 3), device="numpy")
    assert_close(votes, bins.mean((2, 3)), atol=1e-6)


@pytest.mark.parametrize("case", ["bus-stop", "sidewalk"])
def test_votes_give_the_scores_of_r_fcn(device, corpus, case):
    folder = corpus.parent / "families/rfcn-synthetic" / case
    maps, rois = np.load(folder / "rfcn_cls.npy"), np.load(folder / "rois.npy")
    odds = np.exp(ops.psroi_average(maps, rois, output_size=7, spatial_scale=1 / 16, vote=True, device=device))
    scores = odds / odds.sum(1, keepdims=True)
    expected = json.loads((folder / "expected.json").read_text())
    assert max(np.abs(scores[:, row["class_id"]] - row["score"]).min() for row in expected) < 2e-6
