"""Leaving the host program's signal handlers and environment as they were.

Drivers change both behind Python's back. LLVM, which most of them compile with, takes over fifteen signals when it
first runs, and PoCL sets a variable.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count, takewhile
from threading import RLock

_LOCK = RLock()  # or one thread could save what a driver has changed in another, and put that back later
_Action = ctypes.c_size_t * 32  # room for any system's `struct sigaction`, which starts with the handler

forks = 0
"""The number of forks between the program's start and this process. Comparing it is faster than `os.getpid`."""


def _count_fork() -> None:
    global forks
    forks += 1


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_count_fork)


@contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    """Give environment variables these values inside the block. None removes one."""
    with _LOCK:
        before = {name: os.environ.get(name) for name in values}
        try:
            _set_variables(values)
            yield
        finally:
            _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def preserved() -> Iterator[None]:
    """Undo what native code does to signal handlers and to the environment inside the block.

    What Python code changes meanwhile, as in another thread, is kept.
    """
    with _LOCK, _handlers_preserved(), _environment_preserved():
        yield


@contextmanager
def _environment_preserved() -> Iterator[None]:
    in_python, native = dict(os.environ), native_environment()
    try:
        yield
    finally:
        for name in {name for name, _ in native.items() ^ native_environment().items()}:
            if os.environ.get(name) != in_python.get(name):
                continue
            if name in native:
                os.putenv(name, native[name])
            else:
                os.unsetenv(name)


def native_environment() -> dict[str, str]:
    """Return the variables that a child process would inherit. `os.environ` misses those that native code sets."""
    pairs = [entry.partition("=") for entry in _native_entries()]
    return {name: value for name, _, value in pairs if name}


if sys.platform == "win32":
    _kernel32 = ctypes.WinDLL("kernel32")
    _kernel32.GetEnvironmentStringsW.restype = ctypes.c_void_p

    def _native_entries() -> Iterator[str]:
        start = address = _kernel32.GetEnvironmentStringsW()
        while entry := ctypes.wstring_at(address):
            yield entry
            address += len(entry.encode("utf-16-le", "surrogatepass")) + 2
        _kernel32.FreeEnvironmentStringsW(ctypes.c_void_p(start))

    @contextmanager
    def _handlers_preserved() -> Iterator[None]:
        """Do nothing. Windows keeps a list of Ctrl-C handlers, and LLVM's passes the event on."""
        yield

else:
    _libc = ctypes.CDLL(None)

    def _native_entries() -> Iterator[str]:
        entries = ctypes.POINTER(ctypes.c_char_p).in_dll(_libc, "environ")
        return map(os.fsdecode, takewhile(lambda entry: entry is not None, (entries[index] for index in count())))

    @contextmanager
    def _handlers_preserved() -> Iterator[None]:
        saved = {number: (signal.getsignal(number), _action(number)) for number in range(1, signal.NSIG)}
        # PoCL's handler of SIGFPE lets a kernel divide by zero, as OpenCL requires. It stays if the host has none.
        if saved[signal.SIGFPE][1][0] == signal.SIG_DFL:
            del saved[signal.SIGFPE]
        try:
            yield
        finally:
            for number, (in_python, action) in saved.items():
                if _action(number)[0] != action[0] and signal.getsignal(number) is in_python:
                    _libc.sigaction(number, action, None)

    def _action(number: int) -> "ctypes.Array[ctypes.c_size_t]":
        action = _Action()
        _libc.sigaction(number, None, action)
        return action
