"""Checks a driver against the reference once, and caches the verdict in the user's cache folder.

The check runs in a separate process, so that a driver that crashes or hangs does not stop the caller.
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
"""A placeholder for the identity of the installed driver's device. The installer would have to load it to know."""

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
_RESOURCE_ERRORS = re.compile(
    "no space left|not enough space|quota exceeded|file too large|read-only file system|permission denied|"
    "access is denied|too many open files|temporarily unavailable|out.of.(host.)?memory|out.of.resources|"
    "cannot allocate|allocation.fail|bad.alloc",
    re.IGNORECASE,
)
_BUILD_BYTES = 2**26  # more disk space than the builds of a whole check take


class Verdict(NamedTuple):
    """The result of checking a device against the reference."""

    identity: str  # of the driver, its version and the device
    fault: str = ""  # empty if the device passed
    is_cacheable: bool = True  # False if a retry might give another result, as after running out of memory


def load_cached(identity: str) -> Verdict | None:
    """Return the cached verdict for this device and the current kernels, or None if there is none."""
    try:
        return Verdict(identity, json.loads(_cache_file(identity).read_bytes())["fault"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def save_to_cache(verdict: Verdict) -> None:
    """Write a cacheable verdict to the cache, atomically. Log a warning if the cache cannot be written."""
    if not verdict.is_cacheable:
        return
    file = _cache_file(verdict.identity)
    temporary_file = file.with_name(os.urandom(8).hex())
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        temporary_file.write_text(json.dumps({"identity": verdict.identity, "fault": verdict.fault}))
        temporary_file.replace(file)
    except OSError:
        fix = "make it writable" if sys.platform == "win32" else "set XDG_CACHE_HOME to a writable folder"
        log.warning("cannot remember the driver's check in %s; %s", file.parent, fix)


def check_once(identity: str, driver: str) -> Verdict:
    """Check a device and return the verdict. If another process is checking it, wait and use that verdict.

    `driver` is the driver's name in the log message.
    """
    from filelock import FileLock  # slow to import, and seldom needed

    with ExitStack() as stack:
        with suppress(OSError):  # without a writable cache there is no verdict to wait for
            stack.enter_context(FileLock(_cache_file(identity).with_suffix(".lock")))
        if verdict := load_cached(identity):
            return verdict
        log.info("checking %s against numpy before its first use, which can take a minute", driver)
        return _check(identity, {})


def check_again(identity: str) -> Verdict:
    """Check a device even if a verdict is cached, and return the new verdict. A cacheable one replaces the old."""
    return _check(identity, {})


def check_library(library: str) -> Verdict:
    """Check the CPU device of a driver's library, as if that were the installed driver, and return the verdict."""
    return _check(INSTALLED, {installed.CANDIDATE_VARIABLE: library})


def _check(identity: str, variables: dict[str, str]) -> Verdict:
    """Run the check, and cache and return its verdict."""
    verdict = _run_check(identity, variables)
    if verdict.identity != INSTALLED:
        save_to_cache(verdict)
    return verdict


def _run_check(identity: str, variables: dict[str, str]) -> Verdict:
    """Run `detectpp.selfcheck` in a subprocess with these extra environment variables, and return its verdict."""
    if not sys.executable or getattr(sys, "frozen", False):
        return Verdict(identity, "there is no Python to check it with", is_cacheable=False)
    import_path = os.pathsep.join(str(folder) for folder in sys.path if folder)  # so that it imports the same packages
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", "detectpp.selfcheck", identity],
            env=os.environ | {"PYTHONPATH": import_path} | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Verdict(identity, f"the check took over {_CHECK_SECONDS} s", is_cacheable=False)
    except OSError as error:
        return Verdict(identity, f"the check could not start: {error.strerror}", is_cacheable=False)
    for line in process.stdout.splitlines():  # the driver may have printed too
        with suppress(ValueError, TypeError):
            return Verdict(**json.loads(line))
    errors = process.stderr.decode(errors="replace")
    last_line = errors.strip().splitlines()[-1:]
    if crash := crash_name(process.returncode):
        fault = ": ".join([f"it crashed with {crash}", *last_line])
        return Verdict(identity, fault, is_cacheable=not may_be_shortage(errors))
    fault = ": ".join([f"the check ended with status {process.returncode}", *last_line])
    return Verdict(identity, fault, is_cacheable=False)


def crash_name(status: int) -> str | None:
    """Return the name of the crash that a process's exit status stands for, or None if it is not a crash."""
    if sys.platform == "win32":
        return _WINDOWS_CRASHES.get(status)
    return next((name for name in _CRASH_SIGNALS if -status == getattr(signal, name)), None)


def may_be_shortage(driver_output: str) -> bool:
    """Return True if a failed build or a crash may come from a lack of memory, disk space or permission.

    A driver does not always report a full disk, so this also checks the free space in the folders that drivers use.
    """
    for folder in (tempfile.gettempdir(), user_cache_path(), pocl.cache_folder()):
        with suppress(OSError):
            if shutil.disk_usage(folder).free < _BUILD_BYTES:
                return True
    return bool(_RESOURCE_ERRORS.search(driver_output))


def _cache_file(identity: str) -> Path:
    """Return the path of a verdict's file. It depends on the identity, detectpp's version and the kernels' source."""
    names = sorted(file.name for file in files("detectpp.kernels").iterdir() if file.name.endswith(".cl"))
    key = repr((identity, __version__, [sources.source(name.removesuffix(".cl")) for name in names]))
    digest = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
    return user_cache_path("detectpp", appauthor=False) / "drivers" / f"{digest}.json"
