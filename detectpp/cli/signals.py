"""Being told to stop. Every way ends a run as Ctrl-C does, so that live results are kept and no draft is left."""

import os
import signal
import threading
import time

from detectpp.io.files import Output

_PATIENCE = 1.0


def stop_cleanly() -> None:
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    if os.name == "posix":
        ours, pythons = os.pipe()
        os.set_blocking(pythons, False)
        signal.set_wakeup_fd(pythons)
        threading.Thread(target=_overrule, args=[ours], daemon=True).start()


def _overrule(signals: int) -> None:
    """Python sees a signal only between its own steps, and a kernel may be one long step."""
    os.read(signals, 1)
    time.sleep(_PATIENCE)
    try:
        Output.interrupt_all()
    finally:
        os._exit(130)
