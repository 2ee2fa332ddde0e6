"""Choosing a device, drivers that misbehave, and checking those that are not known to be sound."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from platformdirs import user_data_path

import helpers
from conftest import open_device
from detectpp import DeviceError
from detectpp.devices.drivers import discovery, installed
from detectpp.devices.drivers.verdicts import crash_name, may_be_shortage
from detectpp.devices.opencl import pocl
from detectpp.selfcheck import cases
from faulty_drivers import (
    ABORTS_IN_THE_PROBE,
    BROKEN_FILL,
    CRASH,
    CUTS_LOOPS,
    FEW_CHECKS,
    LOSES_BOXES,
    NO_DRIVER,
    OLD_COMPILER,
    UNTESTED,
    alone,
    during_check,
    failing_build,
    in_every_process,
    rewriting,
)
from helpers import DEMO

pytestmark = pytest.mark.slow

INSTALL = installed.other_way() or "detectpp devices --install"
BOX = pytest.approx([11.324, 41.956, 227.969, 314.409], abs=0.01)


@pytest.fixture
def pocl_alone():
    """These faults are PoCL's. Beside another driver, `auto` would rightly say nothing of them."""
    if {device.driver.split()[0] for device in discovery.listed()} != {"PoCL"}:
        pytest.skip("needs PoCL, and no other driver")
    if sys.platform != "linux":
        pytest.skip("PoCL's linker and cache are looked after only on Linux")


def patched(code):
    """A prefix that runs the command after some Python."""
    return [sys.executable, "-c", f"import sys; del sys.argv[1:4]\n{code}\nfrom detectpp.cli import main; main()"]


def assert_falls_back(cli, fix, env=(), **how):
    how["env"] = {"DETECTPP_TRUST_DRIVER": "1", **dict(env)}  # so that the probe decides on any system
    result = cli("region", *DEMO, "--device auto", **how)
    assert result.rows[0]["box"] == BOX
    assert result.err.count("\n") == 1 and "using numpy" in result.err and fix in result.err
    refusal = cli("region", *DEMO, "--device cpu", status=1, **how)
    assert refusal.out == b"" and refusal.err.count("\n") == 1 and fix in refusal.err


def test_no_driver(cli):
    assert_falls_back(cli, INSTALL, prefix=patched(NO_DRIVER))
    assert b"numpy" in cli("devices", prefix=patched(NO_DRIVER)).out


def test_a_driver_that_cannot_build(cli, pocl_alone):
    assert_falls_back(cli, f"too old to build for this CPU; {installed.advice()}", prefix=patched(OLD_COMPILER))


def test_a_broken_buffer_fill(cli, opencl):
    assert_falls_back(cli, "filling a buffer did not clear it", prefix=patched(BROKEN_FILL))


def test_a_driver_that_cuts_long_loops(cli, opencl):
    assert_falls_back(cli, "a loop of 70,000 turns did not run to its end", env=in_every_process(CUTS_LOOPS))


def test_a_trusted_driver_that_aborts_in_the_probe_is_heard(cli, opencl):
    variables = in_every_process(ABORTS_IN_THE_PROBE) | {"DETECTPP_TRUST_DRIVER": "1"}
    result = cli("region", *DEMO, "--device auto", env=variables, status=None)
    assert result.status != 0 and "LLVM ERROR: planted" in result.err


def test_a_failing_driver_is_told_to_have_the_full_profile(cli, opencl):
    embedded_profile = "import pyopencl; pyopencl.Device.profile = 'EMBEDDED_PROFILE'\n"
    assert_falls_back(cli, "the full profile is needed", prefix=patched(embedded_profile + BROKEN_FILL))


def test_no_linker(cli, pocl_alone, tmp_path):
    without_its_own = patched("from detectpp.devices.drivers import discovery; discovery.Listed.installed = False")
    variables = {"PATH": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path)}
    assert_falls_back(cli, "install binutils", env=variables, prefix=without_its_own)


def test_an_unwritable_home(cli, pocl_alone, monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(user_data_path()))  # where any installed driver stays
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
def test_a_damaged_cache_fails_at_most_one_run(cli, pocl_alone, opencl, warm_cache, files, kept):
    cache = shutil.copytree(warm_cache, Path("cache").absolute())
    damaged = [file for file in cache.rglob(files) if file.is_file()]
    for file in damaged:
        file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)] or b"junk")
    run = partial(cli, "region", *DEMO, "--device cpu", env={"POCL_CACHE_DIR": str(cache)})
    if files != "*":  # only PoCL's own files, which detectpp cannot check
        first = run(status=None)
        assert first.status or first.rows[0]["box"] == BOX
    result = run()
    assert damaged and result.rows[0]["box"] == BOX and result.err == ""


def test_a_kernel_that_cannot_be_written_to_the_cache_gives_no_result(cli, pocl_alone, opencl):
    np.save("x.npy", np.ones((1, 2, 4, 4), np.float32))
    blocked = in_every_process("""
import glob, shutil
from detectpp.devices.opencl.runtime import Runtime
def enqueue(runtime, name, *arguments, enqueue=Runtime._enqueue):
    for folder in glob.glob(f"cache/*/*/{name}") if name != "probe" else ():
        shutil.rmtree(folder)
        open(folder, "w").close()
    enqueue(runtime, name, *arguments)
Runtime._enqueue = enqueue
""")
    variables = blocked | {"POCL_CACHE_DIR": str(Path("cache").absolute())}
    result = cli("pool x.npy --global-pool --device cpu", env=variables, status=None)
    assert result.status not in (0, 2) and result.out == b""  # the embedded PoCL aborts, and newer ones skip it


def test_a_named_device_is_never_swapped(cli):
    assert "matches no device" in cli("region", *DEMO, "--device 99", status=2).err
    assert "matches no device" in cli("region", *DEMO, env={"DETECTPP_DEVICE": "abacus"}, status=2).err
    assert "no OpenCL GPU" in cli("region", *DEMO, "--device gpu", status=1, prefix=patched(NO_DRIVER)).err


def test_a_device_by_index_or_name(cli, opencl):
    index = [device.handle for device in discovery.listed()].index(opencl.runtime.device)
    assert opencl.name in cli("devices").out.decode().splitlines()[1 + index]
    for choice in (str(index), Path(opencl.name[1:].upper())):
        assert cli("region", *DEMO, "--device", choice).rows[0]["box"] == BOX


def test_the_self_check_passes(kernels):
    assert cases.faults(kernels) == []


def test_the_self_check_can_fail(cli, opencl):
    wrong = rewriting("+ shift.xyxy", "- shift.xyxy")
    variables = in_every_process(wrong) | {"DETECTPP_TRUST_DRIVER": "1"}  # so that no verdict is kept
    assert b"priorgrid differs from numpy" in cli("devices --check", env=variables, status=1).out


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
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


@pytest.fixture
def cache(opencl, tmp_path, monkeypatch):
    """An empty folder for verdicts. PoCL keeps its own cache, so that kernels are not built again."""
    monkeypatch.setenv("POCL_CACHE_DIR", str(pocl.cache_folder()))
    monkeypatch.setenv(installed.CANDIDATE_VARIABLE, installed.library() or "")  # on Windows it is in the same folder
    for name in ("XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):  # which platformdirs reads
        monkeypatch.setenv(name, str(tmp_path / "cache"))
    monkeypatch.delenv("DETECTPP_TRUST_DRIVER", raising=False)
    return tmp_path / "cache"


def untested(*changes):
    """Variables under which there is one device, whose driver is not on the tested list."""
    index = [device.handle for device in discovery.listed()].index(open_device("opencl").runtime.device)
    return in_every_process(alone(index), UNTESTED, FEW_CHECKS, *changes)


def verdicts(cache):
    return list(cache.glob("detectpp/**/drivers/*.json"))


def test_a_tested_driver_is_not_checked(cli, cache):
    tested = [
        at for at, one in enumerate(discovery.listed()) if one.trusted and not isinstance(one.started, DeviceError)
    ]
    if not tested:
        pytest.skip("needs a driver from the tested list")
    assert cli("region", *DEMO, f"--device {tested[0]}").err == ""
    assert not (cache / "detectpp").exists()


def test_an_untested_driver_is_checked_once(cli, cache):
    first, second = (cli("region", *DEMO, "--device auto", env=untested()) for _ in range(2))
    assert first.err.count("\n") == 1 and "checking" in first.err and second.err == ""
    assert first.rows[0]["box"] == second.rows[0]["box"] == BOX


@pytest.mark.parametrize(
    "change",
    [
        rewriting("// The least that", "// The least which"),
        "import pyopencl; pyopencl.Device.driver_version = '99'",
        "import pyopencl; pyopencl.Device.name = 'another'",
    ],
    ids=["kernels", "version", "device"],
)
def test_a_verdict_does_not_outlive_its_subject(cli, cache, change):
    cli("devices", env=untested())
    assert "checking" in cli("devices", env=untested(change)).err
    assert len(verdicts(cache)) == 2


def test_a_driver_that_loses_boxes_is_never_used(cli, cache):
    variables = untested(LOSES_BOXES)
    assert "failed its check, and is not used" in cli("region", *DEMO, "--device auto", env=variables).err
    result = cli("region", *DEMO, "--device auto", env=variables)
    assert result.rows[0]["box"] == BOX and result.err.count("\n") == 1
    assert "using numpy" in result.err and "nms, many differs from numpy" in result.err and INSTALL in result.err
    refusal = cli("region", *DEMO, "--device 0", env=variables, status=1)
    assert refusal.out == b"" and "nms, many differs from numpy" in refusal.err


def test_auto_moves_on_to_the_next_driver(cli, cache):
    two_drivers = """
class Faulty(discovery.Listed):
    identity = "faulty"
    driver = "Faulty 1.0"
(sound,) = discovery.listed()
discovery.listed = lambda: (Faulty(sound.handle), sound)
"""
    variables = untested(two_drivers, f"if 'faulty' in sys.orig_argv: exec({LOSES_BOXES!r}, {{}})")
    result = cli("region", *DEMO, "--device auto", env=variables)
    assert "Faulty 1.0 failed its check" in result.err and "using numpy" not in result.err
    assert result.rows[0]["box"] == BOX


def test_arrays_on_a_faulty_driver_are_refused(cli, cache):
    code = """
import numpy as np, pyopencl as cl, pyopencl.array
from detectpp import ops
from detectpp.devices.drivers import discovery
context = cl.Context([discovery.listed()[0].handle])
queue = cl.CommandQueue(context)
ops.nms(*(cl.array.to_device(queue, np.ones(shape, np.float32)) for shape in [(1, 4), 1]))
"""
    variables = os.environ | untested(LOSES_BOXES)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=variables)
    assert "DeviceError" in done.stderr and "nms, many differs from numpy" in done.stderr


@pytest.mark.parametrize(
    ("change", "reason", "is_remembered"),
    [
        (rewriting("kernel void nms(", "#error no\nkernel void nms("), "cannot build kernels", True),
        (failing_build("Error: the compiler gave up"), "cannot build kernels", True),
        (CUTS_LOOPS, "did not run to its end", True),
        (during_check(CRASH), "crashed with", True),
        (ABORTS_IN_THE_PROBE, "LLVM ERROR: planted", True),
        (during_check("os.write(2, b'LLVM ERROR: out of memory'); os.abort()"), "out of memory", False),
        (during_check("os.kill(os.getpid(), signal.SIGTERM)"), "the check ended with status", False),
        (during_check("raise KeyboardInterrupt"), "KeyboardInterrupt", False),
        (during_check("raise detectpp.DeviceError('OUT_OF_RESOURCES')"), "OUT_OF_RESOURCES", False),
        (during_check("raise detectpp.DeviceError('no build', 'No space left on device')"), "no build", False),
        (during_check("time.sleep(60)") + "verdicts._CHECK_SECONDS = 1", "took over 1 s", False),
    ],
    ids=[
        "rejected source",
        "no line number",
        "cut loop",
        "crash",
        "abort in the probe",
        "abort for memory",
        "killed",
        "interrupt",
        "busy",
        "full disk",
        "slow",
    ],
)
def test_only_a_lasting_fault_is_remembered(cli, cache, change, reason, is_remembered):
    result = cli("region", *DEMO, "--device auto", env=untested(change))
    assert result.rows[0]["box"] == BOX and "using numpy" in result.err and reason in result.err
    assert len(verdicts(cache)) == is_remembered


@pytest.mark.parametrize(
    ("status", "is_crash"), [(0xC0000005, True), (0xC0000409, True), (3, True), (0xC000013A, False), (1, False)]
)
def test_a_crash_on_windows_is_told_from_ctrl_c(monkeypatch, status, is_crash):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        name = crash_name(status)
    assert bool(name) == is_crash


def test_a_full_disk_is_noticed_even_if_the_driver_does_not_name_it(monkeypatch):
    assert not may_be_shortage("linking failed")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=4096))
    assert may_be_shortage("linking failed")


def test_devices_check_reports_a_crash_of_an_untested_driver(cli, cache):
    assert b"crashed with" in cli("devices --check", env=untested(ABORTS_IN_THE_PROBE), status=1).out


def test_a_new_check_replaces_the_verdict(cli, cache):
    cli("devices", env=untested(during_check(CRASH)))
    cli("region", *DEMO, "--device 0", env=untested(), status=1)
    cli("devices --check", env=untested())
    assert cli("region", *DEMO, "--device 0", env=untested()).err == ""


def test_a_damaged_verdict_is_made_again(cli, cache):
    cli("devices", env=untested())
    (file,) = verdicts(cache)
    file.write_bytes(file.read_bytes()[:20])
    assert "checking" in cli("devices", env=untested()).err


def test_a_driver_is_checked_where_nothing_can_be_remembered(cli, cache):
    cache.touch()  # a file, so that even root can make no folder in it
    result = cli("region", *DEMO, "--device 0", env=untested())
    assert result.rows[0]["box"] == BOX and "cannot remember" in result.err
    cli("region", *DEMO, "--device 0", env=untested(LOSES_BOXES), status=1)


def test_the_check_can_be_waived(cli, cache):
    assert cli("region", *DEMO, "--device 0", env=untested() | {"DETECTPP_TRUST_DRIVER": "1"}).err == ""


def test_parallel_processes_share_one_check(cli, cache, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", untested()["PYTHONPATH"])
    outputs = [process.communicate() for process in [helpers.start("region", *DEMO, "--device 0") for _ in range(4)]]
    assert [helpers.Result(0, out, "").rows[0]["box"] for out, _ in outputs] == [BOX] * 4
    assert sum(err.count(b"checking") for _, err in outputs) == 1
