"""Large batches, long streams and work-groups of any size."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import awkward
import helpers
from detectpp import Decoder, ops
from detectpp.core.neighbours import BoxTree
from detectpp.devices.opencl.device import OpenCL
from detectpp.devices.opencl.runtime import Runtime, Tuning
from detectpp.io.detections import rle
from detectpp.selfcheck import cases
from helpers import assert_same, flat_v8, npy
from test_kernels import agree, noise, regions

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)


@pytest.fixture
def cramped(opencl):
    """A device that fails on any buffer past 200 kB."""

    class Cramped(Runtime):
        def input(self, array):
            assert array is None or array.nbytes <= 200_000
            return super().input(array)

        def output(self, array):
            assert array.nbytes <= 200_000
            return super().output(array)

        def empty(self, *arguments, **keywords):
            buffer = super().empty(*arguments, **keywords)
            assert buffer.memory.size <= 200_000
            return buffer

    runtime = Cramped(opencl.runtime.context, opencl.runtime.device)
    runtime.most_bytes = 160_000
    return OpenCL(runtime)


def test_operators_split_a_batch(cramped):
    x = noise(RNG, (7, 16, 40, 40))
    agree(ops.region, cramped, x, classes=3, num=2)
    agree(ops.yolo_decode, cramped, x, classes=3, num=2, anchors=[1, 2, 3, 4], anchor_units="cells")
    indexed = {"kernel": 2, "pads": 2, "return_indices": True, "index_base": "tensor"}
    agree(ops.pool, cramped, x, **indexed)
    agree(ops.pool, cramped, x.reshape(7, 4, 40, 40, 4), **indexed, layout="nc4hw4", channels=26)
    agree(ops.psroi_average, cramped, x, regions(RNG, 50, 7, [40, 40]), output_size=2)
    agree(ops.roi_max, cramped, x, regions(RNG, 400, 7, [40, 40]), output_size=7)
    agree(
        ops.proposal, cramped, noise(RNG, (9, 18, 12, 12)), noise(RNG, (9, 36, 12, 12)) / 9, input_size=200, atol=1e-3
    )


def test_a_decoder_splits_a_batch(cramped):
    tensors = [noise(RNG, (9, 64 + 1 + 51, 16 >> level, 16 >> level)) for level in range(3)]
    got, expected = (Decoder("yolov8-pose", device=each, score_threshold=0.9)(tensors) for each in (cramped, "numpy"))
    for a, b in zip(got, expected, strict=True):
        assert len(b) > 0
        assert_same(a, b)


def test_results_repeat_exactly(kernels):
    x = RNG.integers(-128, 128, (2, 7, 8400)).astype(np.int8)  # in which scores tie by the thousand
    options = {"quant": (1 / 255, -128), "multi_label": True, "score_threshold": 0.8, "iou_threshold": 0.3}
    expected = Decoder("yolov8", device="numpy", **options)([x])
    for _ in range(3):
        for got, wanted in zip(Decoder("yolov8", device=kernels, **options)([x]), expected, strict=True):
            assert got.to_dict() == wanted.to_dict()


@pytest.mark.parametrize("group", [1, 2, 33])
def test_a_launch_may_get_a_smaller_group(opencl, group):
    """Some drivers allow a kernel fewer work-items than it was built for."""
    runtime = Runtime(opencl.runtime.context, opencl.runtime.device, Tuning(64, 1, 1, 128))
    runtime.most_items = group
    for name in ("nms", "pool, global max", "roi_max"):
        got, expected = (cases.CHECKS[name](each) for each in (OpenCL(runtime), "numpy"))
        np.testing.assert_array_equal(got, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_stream_holds_no_more_memory(opencl):
    frames = npy(flat_v8((9, 9, 9, 9, 0, 0.9), rows=189)) * 500

    def peak_after(rounds):
        for _ in range(rounds):
            process.stdin.write(frames)
        process.stdin.flush()
        with open(f"/proc/{process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmRSS"))

    with helpers.start("decode - -m yolov8 -q --device auto", stdout=subprocess.DEVNULL) as process:
        early, late = peak_after(1), peak_after(19)
        process.stdin.close()
    assert process.returncode == 0 and late - early < 2000  # in kB


@pytest.mark.parametrize("spare", [0, 1])
def test_maps_that_just_fit_local_memory_or_just_do_not(kernels, spare):
    runtime = kernels.runtime
    cells = runtime.local_bytes // (64 if runtime.tuning.lanes > 1 else 16) + spare
    x, rois = noise(RNG, (1, 3, 1, cells)), [[0, 0, 0, cells, 0], [0, cells - 40, 0, cells, 0]]
    agree(ops.roi_max, kernels, x, rois, output_size=(1, cells // 20), atol=0)
    agree(
        ops.pool, kernels, noise(RNG, (1, 1, 6, runtime.local_bytes // 4 - 40 + 40 * spare)), kernel=5, stride=1, atol=0
    )


@pytest.mark.parametrize("kind", awkward.KINDS)
def test_merging_on_numpy_looks_at_boxes_in_step_with_their_number(kind, monkeypatch):
    near, looked_at = BoxTree.near, []

    def counting(tree, box):
        looked_at[-1] += len(found := near(tree, box))
        return found

    monkeypatch.setattr(BoxTree, "near", counting)
    for count in (2000, 8000):
        looked_at.append(0)
        ops.merge_nms(*awkward.boxes_and_scores(kind, count), device="numpy")
    assert 0 < looked_at[1] < 7 * looked_at[0]  # all pairs would be 16 times as many


COUNTED = """
import sys
sys.path.append({tests!r})
import pyopencl as cl
import awkward
from detectpp import ops
from detectpp.devices.opencl.device import OpenCL
from detectpp.devices.opencl.runtime import CPU_TUNING, Runtime, Tuning

(handle,) = cl.get_platforms()[0].get_devices()
device = OpenCL(Runtime(cl.Context([handle]), handle, {tuning}))
for kind in {kinds}:
    for count in (70, 170, 570):
        ops.merge_nms(*awkward.boxes_and_scores(kind, count), overlap_measure="{measure}", device=device)
        print("END", flush=True)
"""


@pytest.mark.skipif(
    not shutil.which("oclgrind") and "DETECTPP_REQUIRE_OCLGRIND" not in os.environ, reason="needs oclgrind"
)
@pytest.mark.parametrize(
    ("tuning", "measure", "kinds"),
    [
        ("CPU_TUNING", "iou", ["half zero padding", "a few huge", "many huge"]),
        ("Tuning(8, 1, 1, 64)", "iou", ["half zero padding", "identical", "one huge"]),
        ("Tuning(8, 1, 1, 64)", "ios", ["a few huge"]),
    ],
    ids=["cpu", "gpu", "gpu by ios"],
)
def test_merging_runs_instructions_in_step_with_the_boxes(tuning, measure, kinds):
    script = COUNTED.format(tests=str(Path(__file__).parent), tuning=tuning, measure=measure, kinds=kinds)
    command = ["oclgrind", "--inst-counts", sys.executable, "-c", script]
    runs = subprocess.check_output(command, text=True).replace(",", "").split("END")[:-1]
    counts = [sum(map(int, re.findall(r"^ *(\d+) - ", run, flags=re.MULTILINE))) for run in runs]
    fixed, small, large = np.reshape(counts, (-1, 3)).T
    ratios = dict(zip(kinds, (large - fixed) / (small - fixed), strict=True))
    assert all(1 < ratio < 7 for ratio in ratios.values()), ratios  # for 500 more boxes, against 100 more


PEAK = "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"


@pytest.mark.skipif(sys.platform != "linux", reason="reads a peak in kB")
@pytest.mark.parametrize("method", ["hard", "merge"])
def test_nms_keeps_stored_masks_encoded(tmp_path, method):
    """Decoded, they would take 2.5 GB."""
    code = rle.compressed({"size": [2160, 3840], "counts": [0, 2160 * 3840]})
    rows = [{"class_id": at, "score": 0.5, "box": [0, 0, 3840, 2160], "mask": code} for at in range(300)]
    (given := tmp_path / "in.json").write_text(json.dumps([{"width": 3840, "height": 2160, "detections": rows}]))
    command = [sys.executable, "-m", "detectpp", "nms", given, "--nms", method, "--device", "numpy"]
    record, peak = subprocess.check_output([sys.executable, "-c", PEAK, *command]).splitlines()
    assert [row["mask"] for row in json.loads(record)["detections"]] == [code] * 300
    assert int(peak) < 300_000
