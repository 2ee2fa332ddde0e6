"""The devices that tests run on, and the corpus of real tensors."""

import os
import signal
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import helpers
from detectpp.devices import select
from detectpp.devices.drivers.discovery import first_working
from detectpp.devices.opencl.device import OpenCL
from detectpp.devices.opencl.runtime import Runtime, Tuning

pytest.register_assert_rewrite("generated")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of a thousand commands would compile the package again

# Commands inherit an ignored signal, as under nohup, and tests could not stop them. They do not inherit a handler.
for stop in (signal.SIGINT, getattr(signal, "SIGHUP", signal.SIGTERM)):
    if signal.getsignal(stop) == signal.SIG_IGN:
        signal.signal(stop, lambda *_: None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=20_000)
settings.load_profile("seeded")

# The GPU's shape of kernel, with a group that is no power of two and a span that small inputs cross.
ODD_TUNING = Tuning(group=12, lanes=1, runs=1, span=40)


@cache
def open_device(name):
    if name == "numpy":
        return select("numpy")
    device = first_working(os.environ.get("DETECTPP_DEVICE", "auto"))  # without one, tests fail and do not skip
    if name == "opencl":  # with its threads even for small jobs. Tests that name no device run those without
        return OpenCL(device.runtime)
    return OpenCL(Runtime(device.runtime.context, device.runtime.device, ODD_TUNING))


RETUNED = pytest.param("retuned", marks=pytest.mark.slow)  # PoCL is slow to build kernels with barriers


@pytest.fixture(params=["opencl", RETUNED, "numpy"])
def device(request):
    return open_device(request.param)


@pytest.fixture(params=["opencl", RETUNED])
def kernels(request):
    """An OpenCL device, to compare with the reference."""
    return open_device(request.param)


@pytest.fixture
def opencl():
    return open_device("opencl")


@pytest.fixture(scope="session")
def corpus():
    """Real tensors with their own frameworks' answers. Their licences keep them out of this repository."""
    folder = os.environ.get("DETECTPP_CORPUS")
    if not folder:
        pytest.skip("DETECTPP_CORPUS is not set")
    return Path(folder)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command in a scratch folder, which is also the test's own working folder."""
    monkeypatch.chdir(tmp_path)
    return helpers.run


def pytest_terminal_summary(terminalreporter):
    if not os.environ.get("DETECTPP_CORPUS") and terminalreporter.stats.get("skipped"):
        terminalreporter.write_line("DETECTPP_CORPUS is not set, so the tests on real detectors' tensors are skipped.")
