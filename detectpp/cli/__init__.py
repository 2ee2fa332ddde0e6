"""The `detectpp` command: thin commands over the library, and the only place with typer and rich."""

import gc
import os
import sys


def main() -> None:
    """Run the command line, and exit with its status.

    Most runs are short and spend most of their time on imports, so these settings come before the imports.
    """
    arguments = sys.argv[1:] or ["--help"]
    gc.set_threshold(10_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin against the device's
    try:
        from detectpp.cli.process import run

        status = run(arguments)
    except KeyboardInterrupt:
        status = 130
    gc.freeze()  # skips the garbage collection at exit
    sys.exit(status)
