"""The `detectpp` command: thin commands over the library, and the only place with typer and rich."""

import atexit
import gc
import os
import sys


def main() -> None:
    """Run the command line, and exit with its status.

    Most runs are short and spend most of their time on imports, so these settings come before the imports.
    """
    arguments, status = sys.argv[1:] or ["--help"], None
    gc.set_threshold(10_000)
    gc.disable()  # until the command is imported
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin against the device's
    os.environ.setdefault("PILLOW_BLOCKS_MAX", "8")  # a photo then reuses the memory of an earlier one
    atexit.register(lambda: _end_process(status))  # first, so that it runs last
    try:
        from detectpp.cli.process import run

        status = run(arguments)
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def _end_process(status: int | None) -> None:
    """End a run that has a status, without the time that Python takes to free every module."""
    if status is not None:
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(status)
