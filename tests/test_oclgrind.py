"""Every kernel under Oclgrind, which reports races, stray accesses and divergent barriers."""

import os
import shutil
import subprocess
import sys

import pytest

needs_oclgrind = pytest.mark.skipif(
    not shutil.which("oclgrind") and "DETECTPP_REQUIRE_OCLGRIND" not in os.environ, reason="needs oclgrind"
)
pytestmark = [pytest.mark.slow, needs_oclgrind]

SCRIPT = """
import pyopencl as cl
from detectpp.selfcheck import cases
from detectpp.devices.opencl import runtime, sources
from detectpp.devices.opencl.device import OpenCL

{change}
(platform,) = cl.get_platforms()
(handle,) = platform.get_devices()
assert platform.name == "Oclgrind"
print(cases.faults(OpenCL(runtime.Runtime(cl.Context([handle]), handle, runtime.{tuning}))))
"""
PLANTED = """
read = sources._read
sources._read = lambda name: read(name).replace("sync_group();", "" if name == "pool_bands.cl" else "sync_group();")
cases.CHECKS = {"wide": cases.CHECKS["pool, wide"]}
"""
CHECKED_ROIS = """
from dataclasses import replace
run = OpenCL.run
OpenCL.run = lambda self, plan, *arrays: run(self, replace(plan, must_check_rois=True), *arrays)
cases.CHECKS = {"roi_max": cases.CHECKS["roi_max"]}
"""


def simulate(tuning, change=""):
    command = [
        "oclgrind",
        "--data-races",
        "--uniform-writes",
        "--max-errors",
        "5",
        sys.executable,
        "-c",
        SCRIPT.format(tuning=tuning, change=change),
    ]
    return subprocess.run(command, capture_output=True, text=True, timeout=200)


@pytest.mark.parametrize("tuning", ["CPU_TUNING", "GPU_TUNING"])
@pytest.mark.parametrize("change", ["", CHECKED_ROIS], ids=["host arrays", "ROIs checked on the device"])
def test_nothing_is_reported(tuning, change):
    done = simulate(tuning, change)
    assert (done.returncode, done.stderr[:3000], done.stdout) == (0, "", "[]\n")


def test_a_missing_barrier_is_reported():
    assert "data race" in simulate("GPU_TUNING", PLANTED).stderr
