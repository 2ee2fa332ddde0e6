"""Getting a driver on Windows, on macOS and on systems for which there is no download."""

import ctypes
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import helpers
from detectpp import DeviceError
from detectpp.devices.drivers import installed, intel_download
from faulty_drivers import FEW_CHECKS, NO_DRIVER, in_every_process
from helpers import DEMO

pytestmark = pytest.mark.slow


def on_system(name, machine="x86_64"):
    return f"""
import platform, sysconfig, types
from detectpp.devices.drivers import installed
installed.sys = types.SimpleNamespace(platform={name!r}, maxsize=sys.maxsize, executable=sys.executable)
platform.machine, sysconfig.get_platform = lambda: {machine!r}, lambda: "win-{machine}"
"""


@pytest.mark.parametrize(
    ("system", "fix"),
    [
        (on_system("darwin", "arm64"), "-c conda-forge pyopencl pocl"),
        (on_system("linux", "armv7l"), "pocl-opencl-icd"),
        (on_system("win32", "arm64"), "vendor's OpenCL driver"),
    ],
    ids=["macOS", "32-bit Arm", "Windows on Arm"],
)
def test_a_download_that_cannot_work_is_neither_advised_nor_started(cli, system, fix):
    variables = in_every_process(NO_DRIVER, system, "sys.modules['detectpp.devices.drivers.installer'] = None")
    variables["XDG_DATA_HOME"] = str(Path("data").absolute())
    warning = cli("region", *DEMO, "--device auto", env=variables).err
    refusal = cli("devices --install", env=variables, status=1).err
    assert fix in warning and "--install" not in warning
    assert fix in refusal and refusal.count("\n") == 1


def test_windows_needs_one_command_and_no_extra(cli):
    variables = in_every_process(NO_DRIVER, on_system("win32", "amd64"), "sys.modules['rattler'] = None")
    warning = cli("region", *DEMO, "--device auto", env=variables).err
    assert "detectpp devices --install" in warning and "&&" not in warning


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    """An empty folder, which stands for PyPI."""
    pytest.importorskip("pip")
    (tmp_path / "wheels").mkdir()
    (tmp_path / "driver").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", (tmp_path / "wheels").as_uri())
    return tmp_path / "wheels"


def test_intels_library_is_found_among_its_wheels_data(wheels, tmp_path):
    files = {
        f"data/data/Library/bin/{installed.SHARED_NAME}": "the driver",
        "dist-info/METADATA": "Metadata-Version: 2.1\nName: intel-opencl-rt\nVersion: 1.0\n",
        "dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "dist-info/RECORD": "",
    }
    with zipfile.ZipFile(wheels / "intel_opencl_rt-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(f"intel_opencl_rt-1.0.{name}", text)
    library = Path(intel_download.download(tmp_path / "driver", show_progress=False))
    assert library.is_relative_to(tmp_path / "driver") and library.read_text() == "the driver"


def test_a_failed_download_is_one_line(wheels, tmp_path):
    with pytest.raises(DeviceError, match=r"cannot download the driver \(.*intel-opencl-rt.*\); check") as caught:
        intel_download.download(tmp_path / "driver", show_progress=False)
    assert "\n" not in str(caught.value)


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
def test_on_windows_the_installed_driver_needs_no_help_from_the_loader(cli, opencl):
    kernel32, path = ctypes.WinDLL("kernel32"), ctypes.create_unicode_buffer(4096)
    if not installed.is_any_copy_loaded():
        pytest.skip("needs Intel's driver")
    kernel32.GetModuleFileNameW(ctypes.c_void_p(ctypes.CDLL(installed.SHARED_NAME)._handle), path, len(path))
    variables = in_every_process("import pyopencl; pyopencl.get_platforms = list", FEW_CHECKS)
    variables |= {installed.CANDIDATE_VARIABLE: path.value, "DETECTPP_TRUST_DRIVER": "1"}
    assert b"(installed)" in cli("devices --check", env=variables).out


@pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")
@pytest.mark.skipif("DETECTPP_TEST_DOWNLOAD" not in os.environ, reason="downloads; set DETECTPP_TEST_DOWNLOAD")
def test_the_real_driver_for_windows(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path / "data"))
    monkeypatch.setenv("PYTHONPATH", in_every_process("import pyopencl; pyopencl.get_platforms = list")["PYTHONPATH"])
    subprocess.run([*helpers.COMMAND, "devices", "--install"], check=True)
    result = cli("region", *DEMO, "--device cpu")
    assert result.err == "" and result.rows[0]["label"] == "person"
