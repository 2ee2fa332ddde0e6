"""The library leaves its host program's signal handlers and environment as they were."""

import os
import signal
import subprocess
import sys

import pytest

from detectpp.devices.drivers import discovery
from detectpp.devices.opencl import host
from detectpp.devices.opencl.device import OpenCL

pytestmark = pytest.mark.slow

PROGRAM = """
import os, signal, subprocess, sys

def inherited():
    return subprocess.check_output([sys.executable, "-c", "import os; print(sorted(os.environ.items()))"])

# SIGUSR1 is first, because LLVM gives up all its handlers when it gets most of the others.
names = "SIGUSR1 SIGQUIT SIGUSR2 SIGINT SIGTERM SIGBREAK SIGHUP SIGPIPE SIGXCPU SIGABRT SIGFPE".split()
numbers, caught = [getattr(signal, name) for name in names if hasattr(signal, name)], []
for number in numbers:
    signal.signal(number, lambda number, frame: caught.append(number))
before = dict(os.environ), inherited()

import numpy as np
from detectpp import ops
for side in (8, 1500):  # the second is too large for PoCL's single-threaded device
    ops.pool(np.ones((1, 2, side, side), np.float32), kernel=2, device=sys.argv[1])

assert (dict(os.environ), inherited()) == before
for number in numbers * 3:
    signal.raise_signal(number)
assert caught == numbers * 3, caught
"""


def test_handlers_and_variables_outlast_every_driver(opencl, tmp_path):
    working = [index for index, device in enumerate(discovery.listed()) if isinstance(device.opened, OpenCL)]
    variables = os.environ | {"POCL_CACHE_DIR": str(tmp_path)}  # an empty cache, so that the compiler runs
    assert working
    for index in working:
        done = subprocess.run([sys.executable, "-c", PROGRAM, str(index)], env=variables, capture_output=True)
        assert done.returncode == 0, done.stderr


def test_only_native_changes_to_the_environment_are_undone(monkeypatch):
    for name in ("DETECTPP_CHANGED", "DETECTPP_REMOVED", "DETECTPP_BY_PYTHON"):
        monkeypatch.setenv(name, "before")
    expected = host.native_environment() | {"DETECTPP_BY_PYTHON": "after"}
    with host.preserved():
        os.putenv("DETECTPP_ADDED", "after")  # which changes the environment as native code does
        os.putenv("DETECTPP_CHANGED", "after")
        os.unsetenv("DETECTPP_REMOVED")
        os.environ["DETECTPP_BY_PYTHON"] = "after"
    assert host.native_environment() == expected


def test_a_handler_that_python_sets_during_a_build_is_kept():
    caught, before = [], signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        with host.preserved():
            signal.signal(signal.SIGTERM, lambda number, frame: caught.append(number))
        signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert caught == [signal.SIGTERM]


@pytest.mark.parametrize("before", [None, "before"])
def test_variables_are_put_back_after_an_error(monkeypatch, before):
    if before:
        monkeypatch.setenv("DETECTPP_CHANGED", before)
    with pytest.raises(ValueError, match="inside"), host.variables({"DETECTPP_CHANGED": "inside"}):
        raise ValueError(os.environ["DETECTPP_CHANGED"])
    assert os.environ.get("DETECTPP_CHANGED") == before
