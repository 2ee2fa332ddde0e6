"""`auto` on a machine with both a CPU device and a GPU, which are faked."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from detectpp import DeviceError, devices, ops
from detectpp.devices.auto import Auto
from detectpp.devices.drivers import discovery, short_runs
from detectpp.devices.selection import CANDIDATE, KeptBoxes


class Idle:
    """A device that only notes that it was used."""

    def __init__(self, name, used):
        self.name, self.used = name, used

    def run(self, plan, inputs, outputs):
        self.used.append(self.name)

    def detect(self, source, rule, inputs):
        self.used.append(self.name)
        return KeptBoxes(np.empty(0, CANDIDATE), [slice(0)], 0)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def pooling(batch, **keywords):
    return lambda device: ops.pool(zeros(batch, 512, 20, 20), stride=1, padding="same", **keywords, device=device)


def aligning(samples):
    arrays = zeros(1, 256, 38, 63), zeros(300, 5)
    return lambda device: ops.roi_align(*arrays, output_size=7, sampling_ratio=samples, device=device)


def suppressing(count, method):
    return lambda device: ops.nms(zeros(count, 4), zeros(count), method=method, device=device)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (pooling(8, mode="max", kernel=13), "cpu"),
        (pooling(8, mode="avg", kernel=13), "cpu"),
        (aligning(2), "cpu"),
        (aligning(4), "gpu"),
        (suppressing(10_000, "hard"), "cpu"),
        (suppressing(20_000, "hard"), "gpu"),
        (suppressing(2000, "diou"), "cpu"),
        (suppressing(5000, "fast"), "gpu"),
        (suppressing(20_000, "gaussian"), "cpu"),
    ],
)
def test_only_heavy_work_opens_the_gpu(call, expected):
    used = []
    call(Auto(Idle("cpu", used), lambda: used.append("opened") or Idle("gpu", used)))
    assert used == (["cpu"] if expected == "cpu" else ["opened", "gpu"])


def test_heavy_work_stays_on_the_cpu_if_the_gpu_does_not_work():
    def fail():
        raise DeviceError("broken")

    used = []
    suppressing(20_000, "hard")(Auto(Idle("cpu", used), fail))
    assert used == ["cpu"]


@pytest.fixture
def machine(monkeypatch, tmp_path, opencl):
    """Lists a GPU, unless the cards are hidden, and then the real device as a CPU. Each `restart` is a new process."""
    gpu = SimpleNamespace(kind="gpu", opened=discovery.OpenCL(opencl.runtime))
    cpu, seen = SimpleNamespace(kind="cpu", opened=opencl), []

    def listed():
        if not seen:
            seen.extend([cpu] if os.environ.get("CUDA_VISIBLE_DEVICES") == "" else [gpu, cpu])
        return tuple(seen)

    def kind_of(handle):
        return SimpleNamespace(kind="cpu" if cpu.opened is opencl else "gpu")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(short_runs, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(discovery, "listed", listed)
    monkeypatch.setattr(discovery, "Listed", kind_of)
    return SimpleNamespace(gpu=gpu, cpu=cpu, restart=seen.clear)


def test_auto_tries_a_cpu_and_then_a_gpu(machine):
    assert discovery.first_working("auto") is machine.cpu.opened
    assert isinstance(devices._start("auto"), Auto)
    machine.cpu.opened = DeviceError("broken")
    assert devices._start("auto") is machine.gpu.opened


def test_later_commands_do_not_start_the_gpus_driver_while_the_cpu_works(machine):
    for lists_a_gpu in (True, False):
        machine.restart()
        assert short_runs.first_working("auto") is machine.cpu.opened
        assert discovery.lists_a_gpu() == lists_a_gpu
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"

    machine.cpu.opened = DeviceError("broken")
    machine.restart()
    with pytest.raises(DeviceError):
        short_runs.first_working("auto")
    machine.restart()
    assert short_runs.first_working("auto") is machine.gpu.opened
