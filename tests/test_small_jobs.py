"""What is done to cut the fixed cost of a call must not show in its results."""

import os
import subprocess
import sys

import numpy as np
import pyopencl.array
import pytest

from detectpp import Decoder, ops
from detectpp.devices.opencl import pocl
from detectpp.devices.opencl.device import OpenCL
from detectpp.devices.opencl.single_thread import WithSingleThread
from detectpp.ops import host_memory
from helpers import flat_v8, npy, run

pytestmark = pytest.mark.slow

DEVICES = """
import os
{before}
from detectpp import devices
from detectpp.devices.drivers import discovery
device = devices.select("cpu")
tied = [task for task in os.listdir("/proc/self/task") if os.sched_getaffinity(int(task)) != os.sched_getaffinity(0)]
names = [each.name for each in discovery.listed()]
print(type(device).__name__, bool(tied), any(name.startswith(("basic", "cpu-minimal")) for name in names))
assert {{name for name in os.environ if name.startswith("POCL")}} <= set({kept})
"""


@pytest.fixture
def threaded(opencl):
    if not pocl.is_pocl_cpu(opencl.runtime.device):
        pytest.skip("needs PoCL")
    return opencl


def started(before="", **variables):
    environment = os.environ | variables
    script = DEVICES.format(before=before, kept=[name for name in environment if name.startswith("POCL")])
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split()


@pytest.mark.skipif(sys.platform != "linux", reason="PoCL is set up only on Linux")
def test_pocl_is_set_up_only_where_that_overrides_nobody(threaded):
    is_tied = str(len(os.sched_getaffinity(0)) == os.cpu_count() > 1)
    assert started() == ["WithSingleThread", is_tied, "False"]
    assert started("import pyopencl") == ["OpenCL", is_tied, "False"]
    assert started(POCL_DEVICES="pthread", POCL_AFFINITY="0") == ["OpenCL", "False", "False"]
    assert started("os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])")[1] == "False"


@pytest.mark.skipif(sys.platform != "linux", reason="drivers are loaded early only on Linux")
def test_a_command_with_no_other_core_to_load_the_drivers_on_works(threaded):
    command, frame = "decode - -m yolov8 --quiet --device cpu", npy(flat_v8((50, 50, 20, 20, 0, 0.9)))
    result = run(command, stdin=frame, prefix=["taskset", "-c", str(max(os.sched_getaffinity(0)))])
    assert (len(result.records[0]["detections"]), result.err) == (1, "")


@pytest.mark.parametrize("system", ["darwin", "win32"])
@pytest.mark.parametrize("variables", [{}, {"POCL_DEVICES": "basic pthread"}])
def test_the_single_threaded_device_is_never_the_choice_on_other_systems(threaded, system, variables):
    script = f"""
from types import SimpleNamespace
from detectpp import devices
from detectpp.devices.opencl import pocl
pocl.sys = SimpleNamespace(platform={system!r})
print(devices.select("cpu").runtime.name)
"""
    name = subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables, text=True)
    assert name.strip() == threaded.name and not name.startswith(("basic", "cpu-minimal"))


def test_only_small_jobs_in_host_memory_leave_the_threads(threaded, monkeypatch):
    device, used = WithSingleThread(threaded.runtime, threaded.runtime.device), []
    monkeypatch.setattr(OpenCL, "run", lambda own, *_: used.append("threads" if own is device else "single"))
    small = np.ones((1, 4, 8, 8), np.float32)
    resident = pyopencl.array.to_device(threaded.runtime.queue, small)
    for x in (small, np.ones((8, 64, 80, 80), np.float32), resident):
        ops.pool(x, kernel=2, device=device)
    assert used == ["single", "threads", "threads"]


def test_a_large_result_is_reused_only_when_every_view_of_it_is_gone():
    shape = (5, 2**20)
    first = host_memory.empty(shape, np.float32)
    address, view = first.ctypes.data, first[1:].T[::2]
    del first
    second = host_memory.empty(shape, np.float32)
    assert not np.shares_memory(second, view)
    del view
    assert host_memory.empty(shape, np.int32).ctypes.data == address
    assert second.flags.writeable


def test_results_on_a_device_are_each_their_own(opencl):
    arrays = [pyopencl.array.to_device(opencl.runtime.queue, np.full((1, 1, 4, 4), n, np.float32)) for n in (1, 2)]
    first, second = (ops.pool(x, kernel=2) for x in arrays)
    second.add_event(pyopencl.enqueue_marker(second.queue))
    assert not first.events
    assert (first.get().tolist(), second[0, 0].get().tolist()) == ([[[[1, 1]] * 2]], [[2, 2]] * 2)


@pytest.mark.parametrize("background", ["first", "last"])
@pytest.mark.parametrize("classes", [2, 5, 21])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_the_gate_of_a_softmax_rejects_no_row_that_passes(kernels, tmp_path, background, classes, dtype, axes):
    model = tmp_path / "model.toml"
    model.write_text(f'version = 2\nbase = "detr"\nscore = {{ activation = "softmax", background = "{background}" }}')
    rng = np.random.default_rng(classes)
    logits = rng.normal(0, 1.5, (1, 300, classes)) + rng.uniform(-5, 5, (1, 300, 1))
    logits[..., 0 if background == "first" else -1] += 2
    logits = (logits * 8 + 9).round().clip(-128, 127) if dtype == np.int8 else logits
    tensors = [logits.astype(dtype).transpose(axes), rng.uniform(0.2, 0.4, (1, 300, 4)).astype("f4").transpose(axes)]
    options = {"quant": (1 / 8, 9)} if dtype == np.int8 else {}
    got, expected = (
        Decoder(model, device=each, score_threshold=0.3, input_size=100, values="logits", **options)(tensors)[0]
        for each in (kernels, "numpy")
    )
    assert 20 < len(expected) < 280
    np.testing.assert_allclose(got.scores, expected.scores, rtol=1e-5)
