"""Choosing a device, and drivers that misbehave."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import helpers
from detectpp import selfcheck
from detectpp.devices.opencl import discovery
from helpers import DEMO

BOX = pytest.approx([11.324, 41.956, 227.969, 314.409], abs=0.01)


@pytest.fixture
def pocl_alone():
    """These faults are PoCL's. Beside another driver, `auto` would rightly say nothing of them."""
    if {device.driver.split()[0] for device in discovery.listed()} != {"PoCL"}:
        pytest.skip("needs PoCL, and no other driver")


def patched(code):
    """A prefix that runs the command after some Python."""
    return [sys.executable, "-c", f"import sys; del sys.argv[1:4]\n{code}\nfrom detectpp.cli import main; main()"]


NO_DRIVER = "import pyopencl; pyopencl.get_platforms = list"
OLD_COMPILER = """
from detectpp.devices.opencl import sources
read = sources._read
sources._read = lambda name: "#error unknown target CPU 'generic'\\n" + read(name)
"""


def assert_falls_back(cli, cure, **how):
    result = cli("region", *DEMO, "--device auto", **how)
    assert result.rows[0]["box"] == BOX
    assert result.err.count("\n") == 1 and "using numpy" in result.err and cure in result.err
    refusal = cli("region", *DEMO, "--device cpu", status=1, **how)
    assert refusal.out == b"" and refusal.err.count("\n") == 1 and cure in refusal.err


def test_no_driver(cli):
    assert_falls_back(cli, "pocl-cpu", prefix=patched(NO_DRIVER))
    assert b"numpy" in cli("devices", prefix=patched(NO_DRIVER)).out


def test_a_driver_that_cannot_build(cli, pocl_alone):
    assert_falls_back(
        cli, "too old to build for this CPU; install conda-forge's pocl-cpu", prefix=patched(OLD_COMPILER)
    )


def test_no_linker(cli, pocl_alone, tmp_path):
    assert_falls_back(cli, "install binutils", env={"PATH": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path)})


def test_an_unwritable_home(cli, pocl_alone, monkeypatch):
    Path("file").touch()
    for name in ("POCL_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert_falls_back(cli, "POCL_CACHE_DIR", env={"HOME": str(Path("file/home").absolute())})


def test_eight_processes_on_a_cold_cache(pocl_alone, opencl, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    processes = [helpers.start("region", *DEMO, "--device auto") for _ in range(8)]
    for out, err in [process.communicate() for process in processes]:
        assert err == b""
        assert helpers.Result(0, out, "").rows[0]["box"] == BOX


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    helpers.run("region", *DEMO, "--device auto", env={"POCL_CACHE_DIR": str(folder)})
    return folder


@pytest.mark.parametrize(("files", "kept"), [("*", 0), ("*", 0.5), ("*.so", 0.5), ("*.bc", 0.5), ("*.so", 0)])
def test_a_damaged_cache(cli, pocl_alone, opencl, warm_cache, files, kept):
    cache = shutil.copytree(warm_cache, Path("cache").absolute())
    damaged = [file for file in cache.rglob(files) if file.is_file()]
    for file in damaged:
        file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)] or b"junk")
    result = cli("region", *DEMO, "--device cpu", env={"POCL_CACHE_DIR": str(cache)})
    assert damaged and result.rows[0]["box"] == BOX and result.err == ""


def test_a_named_device_is_never_swapped(cli):
    assert "matches no device" in cli("region", *DEMO, "--device 99", status=2).err
    assert "matches no device" in cli("region", *DEMO, env={"DETECTPP_DEVICE": "abacus"}, status=2).err
    assert "no OpenCL GPU" in cli("region", *DEMO, "--device gpu", status=1, prefix=patched(NO_DRIVER)).err


def test_a_device_by_index_or_name(cli, opencl):
    index = [device.opened for device in discovery.listed()].index(opencl)
    assert opencl.name in cli("devices").out.decode().splitlines()[1 + index]
    for choice in (str(index), Path(opencl.name[1:].upper())):
        assert cli("region", *DEMO, "--device", choice).rows[0]["box"] == BOX


def test_the_self_check_passes(kernels):
    assert selfcheck.faults(kernels) == []


def test_the_self_check_can_fail(cli, opencl):
    wrong = """
from detectpp.devices.opencl import sources
read = sources._read
sources._read = lambda name: read(name).replace("+ shift.xyxy", "- shift.xyxy")
"""
    assert b"priorgrid differs from numpy" in cli("devices --check", prefix=patched(wrong), status=1).out


def test_a_fork_is_refused_rather_than_hanging(opencl):
    code = """
import os
from detectpp import DeviceError, ops
ops.nms([[0, 0, 1, 1]], [1])
if not os.fork():
    try:
        ops.nms([[0, 0, 1, 1]], [1])
    except DeviceError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60, env=os.environ)
    assert "spawn" in done.stdout
