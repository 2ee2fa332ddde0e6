"""Checking a driver against the reference once, and remembering the verdict in the user's cache folder.

The check runs in a process of its own, so a driver that crashes or hangs in it does not take the caller along.
"""

import hashlib
import json
import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from detectpp import __version__
from detectpp.devices.drivers import installed
from detectpp.devices.opencl import pocl, sources

log = logging.getLogger("detectpp")

INSTALLED = "installed"
"""Stands for the identity of the installed driver's device, which the installer cannot know without loading it."""

_CHECK_SECONDS = 600
_CRASH_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE", "SIGTRAP", "SIGABRT")
_WINDOWS_CRASHES = {
    3: "an abort",
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC0000095: "an integer overflow",
    0xC0000096: "a privileged instruction",
    0xC00000FD: "a stack overflow",
    0xC0000374: "a corrupt heap",
    0xC0000409: "an abort",
    0xE06D7363: "an unhandled C++ exception",
}
_SHORTAGES = re.compile(
    "no space left|not enough space|quota exceeded|file too large|read-only file system|permission denied|"
    "access is denied|too many open files|temporarily unavailable|out.of.(host.)?memory|out.of.resources|"
    "cannot allocate|allocation.fail|bad.alloc",
    re.IGNORECASE,
)
_BUILD_BYTES = 2**26  # more disk space than the builds of a whole check take


class Verdict(NamedTuple):
    identity: str  # of the driver, its version and the device
    fault: str = ""  # empty if the device passed
    is_lasting: bool = True  # false if another try might end differently, as after running out of memory


def recall(identity: str) -> Verdict | None:
    """The remembered verdict on this device, with the kernels as they are now."""
    try:
        return Verdict(identity, json.loads(_file(identity).read_bytes())["fault"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def remember(verdict: Verdict) -> None:
    """Keep a lasting verdict, where the cache can be written. Other processes see all of it or none."""
    if not verdict.is_lasting:
        return
    file = _file(verdict.identity)
    draft = file.with_name(os.urandom(8).hex())
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(json.dumps({"identity": verdict.identity, "fault": verdict.fault}))
        draft.replace(file)
    except OSError:
        fix = "make it writable" if sys.platform == "win32" else "set XDG_CACHE_HOME to a writable folder"
        log.warning("cannot remember the driver's check in %s; %s", file.parent, fix)


def check_once(identity: str, driver: str) -> Verdict:
    """Check a device, unless another process does so first. `driver` is its name for the user."""
    from filelock import FileLock  # slow to import, and seldom needed

    with ExitStack() as stack:
        with suppress(OSError):  # without a writable cache there is no verdict to wait for
            stack.enter_context(FileLock(_file(identity).with_suffix(".lock")))
        if verdict := recall(identity):
            return verdict
        log.info("checking %s against numpy before its first use, which can take a minute", driver)
        return _check(identity, {})


def check_again(identity: str) -> Verdict:
    """Check a device, and replace the verdict that was remembered."""
    return _check(identity, {})


def check_library(library: str) -> Verdict:
    """Check the CPU device of a driver's library, as if that were the installed driver."""
    return _check(INSTALLED, {installed.CANDIDATE_VARIABLE: library})


def _check(identity: str, variables: dict[str, str]) -> Verdict:
    verdict = _run_check(identity, variables)
    if verdict.identity != INSTALLED:
        remember(verdict)
    return verdict


def _run_check(identity: str, variables: dict[str, str]) -> Verdict:
    if not sys.executable or getattr(sys, "frozen", False):
        return Verdict(identity, "there is no Python to check it with", is_lasting=False)
    import_path = os.pathsep.join(str(folder) for folder in sys.path if folder)  # to import what this process did
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "detectpp.selfcheck", identity],
            env=os.environ | {"PYTHONPATH": import_path} | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Verdict(identity, f"the check took over {_CHECK_SECONDS} s", is_lasting=False)
    except OSError as error:
        return Verdict(identity, f"the check could not start: {error.strerror}", is_lasting=False)
    for line in done.stdout.splitlines():  # the driver may have printed too
        with suppress(ValueError, TypeError):
            return Verdict(**json.loads(line))
    errors = done.stderr.decode(errors="replace")
    last_words = errors.strip().splitlines()[-1:]
    if crash := crash_name(done.returncode):
        return Verdict(identity, ": ".join([f"it crashed with {crash}", *last_words]), not may_be_shortage(errors))
    return Verdict(identity, ": ".join([f"the check ended with status {done.returncode}", *last_words]), False)


def crash_name(status: int) -> str | None:
    """Return the name of the crash that a process's exit status stands for, or None if it is not a crash."""
    if sys.platform == "win32":
        return _WINDOWS_CRASHES.get(status)
    return next((name for name in _CRASH_SIGNALS if -status == getattr(signal, name)), None)


def may_be_shortage(driver_output: str) -> bool:
    """Return True if a failed build or a crash may come from a lack of memory, disk space or permission.

    A driver does not always say that a disk is full, so the folders where drivers write are looked at too.
    """
    for folder in (tempfile.gettempdir(), user_cache_path(), pocl.cache_folder()):
        with suppress(OSError):
            if shutil.disk_usage(folder).free < _BUILD_BYTES:
                return True
    return bool(_SHORTAGES.search(driver_output))


def _file(identity: str) -> Path:
    names = sorted(file.name for file in files("detectpp.kernels").iterdir() if file.name.endswith(".cl"))
    key = repr((identity, __version__, [sources.source(name.removesuffix(".cl")) for name in names]))
    digest = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
    return user_cache_path("detectpp", appauthor=False) / "drivers" / f"{digest}.json"
