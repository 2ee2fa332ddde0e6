"""Starting a thread that really runs beside its starter."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Thread


def start_beside(work: Callable[[], None], daemon: bool = False) -> None:
    """Run the work in a new thread, on any core but this one.

    Linux tends to keep a thread on the core of whoever wakes it, where the two would only take turns.
    """
    thread = Thread(target=work, daemon=daemon)
    thread.start()
    if sys.platform == "linux" and thread.native_id:
        with suppress(OSError):  # there is no other core, or the thread has ended
            os.sched_setaffinity(thread.native_id, os.sched_getaffinity(0) - {ctypes.CDLL(None).sched_getcpu()})
