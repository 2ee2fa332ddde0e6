"""Handles requests to stop. Each ends a run as Ctrl-C does, so live results are kept and no temporary file is left."""

import os
import signal
import sys
import threading
import time

from detectpp.io.files import Output

_GRACE_SECONDS = 1.0
_THREAD_TERMINATE = 1  # the right that Windows asks of whoever cancels a thread's reads and writes


def stop_cleanly() -> None:
    """Make termination signals raise KeyboardInterrupt, and start a thread that exits if the main one does not."""
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    read_end, write_end = os.pipe()
    if sys.platform != "win32":  # where Python does not ask for this, and 3.11 cannot do it
        os.set_blocking(write_end, False)
    signal.set_wakeup_fd(write_end)
    threading.Thread(target=_force_exit, args=[read_end], daemon=True).start()


def _force_exit(signals: int) -> None:
    """Wait for a signal. If the process still runs after a grace period, close the outputs and exit.

    Python handles a signal only between bytecodes, and one kernel call may run for a long time.
    """
    os.read(signals, 1)
    time.sleep(_GRACE_SECONDS)
    if _cancel_waiting_io():
        time.sleep(_GRACE_SECONDS)
    try:
        Output.interrupt_all()
    finally:
        os._exit(130)


def _cancel_waiting_io() -> bool:
    """End the main thread's wait to read or write a pipe, as a signal does on POSIX. Return True if it was waiting."""
    if sys.platform != "win32":
        return False
    import ctypes

    kernel = ctypes.WinDLL("kernel32")
    kernel.OpenThread.restype = ctypes.c_void_p
    thread = kernel.OpenThread(_THREAD_TERMINATE, False, threading.main_thread().native_id)
    return bool(kernel.CancelSynchronousIo(ctypes.c_void_p(thread)))
