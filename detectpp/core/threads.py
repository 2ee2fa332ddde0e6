"""Starts a thread on a different CPU core from the caller's."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Thread


def start_beside(work: Callable[[], None], daemon: bool = False) -> None:
    """Run `work` in a new thread. On Linux, keep that thread off the caller's current core.

    Linux tends to run a thread on the core of the thread that wakes it, and then the two cannot run in parallel.
    """
    thread = Thread(target=work, daemon=daemon)
    thread.start()
    if sys.platform == "linux" and thread.native_id:
        with suppress(OSError):  # there is no other core, or the thread has ended
            os.sched_setaffinity(thread.native_id, os.sched_getaffinity(0) - {ctypes.CDLL(None).sched_getcpu()})
