"""`devices --install`. It installs from a small channel on disk, whose PoCL is the one that this machine has."""

import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

import helpers
from detectpp.devices.drivers import installed
from detectpp.devices.opencl import pocl
from faulty_drivers import FEW_CHECKS, LOSES_BOXES, NO_DRIVER, during_check, in_every_process
from helpers import DEMO, ROOT

if sys.platform != "linux":
    pytest.skip("PoCL is installed only on Linux; test_install_elsewhere.py has the rest", allow_module_level=True)

import rattler

pytestmark = pytest.mark.slow


def add_package(folder, name, files):
    index = {"name": name, "version": "7.1", "build": "0", "build_number": 0, "depends": [], "subdir": folder.name}
    paths = [{"_path": path, "path_type": "hardlink"} for path in files]
    info = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps({"paths": paths, "paths_version": 1})}
    with tarfile.open(folder / f"{name}-7.1-0.tar.bz2", "w:bz2") as archive:
        for path, text in (files | info).items():
            member = tarfile.TarInfo(path)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return {f"{name}-7.1-0.tar.bz2": index}


def make_channel(channel, library):
    subdir = str(rattler.Subdir.current())
    for name in (subdir, "noarch"):
        (channel / name).mkdir(parents=True)
    packages = add_package(channel / subdir, "pocl-cpu", {"etc/OpenCL/vendors/pocl.icd": library})
    for name in ("patchelf", f"ld_impl_{subdir}"):
        packages |= add_package(channel / subdir, name, {})
    (channel / subdir / "repodata.json").write_text(json.dumps({"packages": packages}))
    (channel / "noarch/repodata.json").write_text(json.dumps({"packages": {}}))
    return channel.as_uri()


@pytest.fixture
def library(opencl):
    """The library of a PoCL that works here: the file whose memory holds the platform."""
    if not pocl.is_pocl_cpu(opencl.runtime.device):
        pytest.skip("needs PoCL")
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(address, 16) for address in line.split()[0].split("-"))
        if start <= opencl.runtime.device.platform.int_ptr < end:
            return line.split(maxsplit=5)[5]


@pytest.fixture
def folder(library, cli, tmp_path, monkeypatch):
    """Where the driver goes, on a machine that seems to have no other."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "no drivers"))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.setenv("DETECTPP_CONDA_CHANNEL", make_channel(tmp_path / "channel", library))
    monkeypatch.setenv("PYTHONPATH", in_every_process(FEW_CHECKS)["PYTHONPATH"])
    return tmp_path / "data/detectpp/driver"


@pytest.fixture
def unreachable():
    """A channel at a port that is ours, and takes no calls."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield {"DETECTPP_CONDA_CHANNEL": f"http://127.0.0.1:{closed.getsockname()[1]}/channel", "NO_PROXY": "*"}


def test_the_printed_command_gets_a_driver_that_later_runs_find(cli, folder):
    warning = cli("region", *DEMO, "--device auto").err
    assert "using numpy" in warning and not folder.exists()
    Path("detectpp").mkdir()  # as a clone would be, in the folder above it
    subprocess.run(warning.partition("with: ")[2], shell=True, check=True, env=os.environ | {"PATH": os.defpath})
    Path("detectpp").rmdir()
    result = cli("region", *DEMO, "--device cpu")
    assert result.err == "" and result.rows[0]["label"] == "person"
    assert b"(installed)" in cli("devices").out


def test_without_the_extra_the_command_installs_that_first(cli, folder):
    variables = in_every_process(NO_DRIVER, "sys.modules['rattler'] = None")
    for result in (
        cli("region", *DEMO, "--device auto", env=variables),
        cli("devices --install", env=variables, status=1),
    ):
        assert result.err.count("\n") == 1
        assert "py-rattler>=0.30' && " in result.err and result.err.endswith("detectpp devices --install\n")


def test_a_repeat_needs_no_network(cli, folder, unreachable):
    cli("devices --install")
    result = cli("devices --install", env=unreachable)
    assert "already installed" in result.err and b"(installed)" in result.out


def test_offline_is_one_line(cli, folder, unreachable):
    error = cli("devices --install", env=unreachable, status=1).err
    assert error.count("\n") == 1 and "cannot download the driver" in error
    assert list(folder.glob("pocl*")) == []


def test_an_unwritable_data_folder_is_one_line(cli, folder):
    Path("data").touch()
    error = cli("devices --install", status=1).err
    assert error.count("\n") == 1 and "set XDG_DATA_HOME" in error


def test_a_driver_that_fails_its_check_is_not_kept(cli, folder, tmp_path):
    variables = {"POCL_CACHE_DIR": str(pocl.cache_folder()), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    error = cli("devices --install", env=variables | in_every_process(FEW_CHECKS, LOSES_BOXES), status=1).err
    assert "nms, many differs from numpy" in error and list(folder.glob("pocl*")) == []


def test_a_damaged_driver_is_named_and_replaced(cli, folder):
    folder.mkdir(parents=True)
    (folder / "pocl.icd").write_text(str(folder / "gone.so"))
    assert "the installed driver cannot be loaded" in cli("region", *DEMO, "--device cpu", status=1).err
    assert b"(installed)" in cli("devices --install").out


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_install_leaves_no_driver_and_can_be_repeated(cli, folder, stop):
    variables = helpers.environment(**in_every_process(during_check("open('checking', 'w').close(); time.sleep(60)")))
    with subprocess.Popen([*helpers.COMMAND, "devices", "--install"], env=variables, start_new_session=True) as process:
        while process.poll() is None and not Path("checking").exists():
            time.sleep(0.05)
        os.killpg(process.pid, stop)
    assert Path("checking").exists() and installed.library() is None
    left = list(folder.glob("pocl-*"))
    assert len(left) == (stop == signal.SIGKILL)
    assert b"(installed)" in cli("devices --install").out
    assert not any(prefix.exists() for prefix in left)


def test_an_interrupted_download_ends_quietly(folder, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        monkeypatch.setenv("DETECTPP_CONDA_CHANNEL", f"http://127.0.0.1:{silent.getsockname()[1]}/channel")
        monkeypatch.setenv("NO_PROXY", "*")
        process = helpers.start("devices --install")
        with silent.accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.communicate() == (b"", b"") and process.returncode == 130
    assert installed.library() is None


def test_parallel_installs_download_once(folder):
    outputs = [process.communicate() for process in [helpers.start("devices --install") for _ in range(3)]]
    assert all(b"(installed)" in out for out, _ in outputs)
    assert sum(err.count(b"downloading") for _, err in outputs) == 1


def test_a_loader_that_started_too_soon_is_explained(cli, folder):
    cli("devices --install")
    early = in_every_process(
        "import contextlib, pyopencl", "with contextlib.suppress(pyopencl.Error): pyopencl.get_platforms()"
    )
    assert "set OCL_ICD_FILENAMES" in cli("region", *DEMO, "--device cpu", env=early, status=1).err


def test_without_a_driver_the_tests_fail_and_do_not_skip(folder):
    test = f"{ROOT}/tests/test_drivers.py::test_the_self_check_passes"
    done = subprocess.run([sys.executable, "-m", "pytest", "-p", "no:cacheprovider", test], capture_output=True)
    assert done.returncode == 1 and b"no OpenCL driver lists a CPU" in done.stdout


CLASHING_SOURCE = r"""
#include <stdlib.h>
#include <dlfcn.h>
int is_a_pocl;
__attribute__((constructor)) static void start(void) {
    void *first = dlopen("libpocl.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (first && dlsym(first, "is_a_pocl") != &is_a_pocl) abort();
}
"""


@pytest.fixture
def second_pocl(library, folder, tmp_path):
    """Another PoCL's .icd file, beside an installed driver. Like a real one, it aborts if it is loaded second."""
    if not Path(library).name.startswith("libpocl.so") or not shutil.which("cc"):
        pytest.skip("needs a C compiler, and a PoCL other than the embedded one")
    folder.mkdir(parents=True)
    (folder / "pocl.icd").write_text(library)
    other, icd_file = tmp_path / "libpocl.so.2.0", tmp_path / "vendors/other.icd"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libpocl.so.2", "-o", other, "-xc", "-"]
    subprocess.run(command, input=CLASHING_SOURCE.encode(), check=True)
    icd_file.parent.mkdir()
    icd_file.write_text(f"{other}\n")
    return icd_file


@pytest.mark.parametrize("way", ["folder", "default folder", "file", "library", "added library"])
def test_a_second_pocl_is_not_loaded_beside_the_installed_one(cli, second_pocl, way):
    other = second_pocl.read_text().strip()
    variables = {
        "folder": {"OCL_ICD_VENDORS": str(second_pocl.parent)},
        "default folder": {"OCL_ICD_VENDORS": "", "OPENCL_VENDOR_PATH": str(second_pocl.parent)},
        "file": {"OCL_ICD_VENDORS": str(second_pocl)},
        "library": {"OCL_ICD_VENDORS": other},
        "added library": {"OCL_ICD_FILENAMES": other},
    }[way]
    assert b"(installed)" in cli("devices", env=variables).out


def test_the_installed_driver_is_not_loaded_after_another_pocl(cli, second_pocl):
    variables = in_every_process(f"ctypes.CDLL({second_pocl.read_text().strip()!r})")
    assert "would clash with another copy" in cli("region", *DEMO, "--device cpu", env=variables, status=1).err


def test_other_drivers_stay_listed_when_a_pocl_is_hidden(cli, second_pocl):
    other = second_pocl.with_name("libvendor.so")
    source = b'#include <stdio.h>\n__attribute__((constructor)) static void start(void) { puts("vendor"); }'
    subprocess.run(["cc", "-shared", "-fPIC", "-o", other, "-xc", "-"], input=source, check=True)
    second_pocl.with_name("vendor.icd").write_text(str(other))
    assert b"vendor\n" in cli("devices", env={"OCL_ICD_VENDORS": str(second_pocl.parent)}).out


@pytest.mark.skipif("DETECTPP_TEST_DOWNLOAD" not in os.environ, reason="downloads PoCL; set DETECTPP_TEST_DOWNLOAD")
def test_the_real_driver_is_preferred_needs_no_linker_and_keeps_its_llvm_private(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    subprocess.run([*helpers.COMMAND, "devices", "--install"], check=True)
    code = """
import ctypes
from detectpp import ops
from detectpp.devices.drivers import discovery
(device,) = [device for device in discovery.listed() if device.installed]
ops.nms([[0, 0, 1, 1]], [1], device=device.opened)
earlier = discovery.listed()[: discovery.listed().index(device)]
print(any(other.embedded for other in earlier), hasattr(ctypes.CDLL(None), "LLVMContextCreate"))
"""
    variables = os.environ | {"PATH": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path / "cold")}
    variables.pop("OCL_ICD_VENDORS", None)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=variables)
    assert done.stdout == "False False\n", done.stderr
