"""Being told to stop. Every way ends a run as Ctrl-C does, so that live results are kept and no draft is left."""

import os
import signal
import sys
import threading
import time

from detectpp.io.files import Output

_PATIENCE = 1.0
_THREAD_TERMINATE = 1  # the right that Windows asks of whoever cancels a thread's reads and writes


def stop_cleanly() -> None:
    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    ours, pythons = os.pipe()
    if sys.platform != "win32":  # where Python does not ask for this, and 3.11 cannot do it
        os.set_blocking(pythons, False)
    signal.set_wakeup_fd(pythons)
    threading.Thread(target=_overrule, args=[ours], daemon=True).start()


def _overrule(signals: int) -> None:
    """Python sees a signal only between its own steps, and a kernel may be one long step."""
    os.read(signals, 1)
    time.sleep(_PATIENCE)
    if _cancel_waiting_io():
        time.sleep(_PATIENCE)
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
