"""Runs one command line: prepares the standard streams, and turns failures into messages and exit statuses."""

import os
import sys

from detectpp.cli import console
from detectpp.errors import DetectppError, InputError
from detectpp.io import pipes


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status. Report any failure as one line on stderr."""
    _prepare_streams()
    try:
        status = _run_command(arguments)
    except (DetectppError, OSError) as error:
        status = console.fail(_with_notes(str(error), error), 2 if isinstance(error, InputError | OSError) else 1)
    except MemoryError as error:
        message = "there is not enough memory for this; split the batch, or use smaller sizes"
        status = console.fail(_with_notes(message, error), 2)
    try:
        sys.stdout.flush()
    except OSError:  # or Python reports it again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def _prepare_streams() -> None:
    """Replace closed standard streams with the null device, and make Windows report closed pipes as others do."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it was closed, and the next file to be opened would take its place
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))
    if sys.platform == "win32":
        sys.stdout, sys.stderr = pipes.reopened(sys.stdout), pipes.reopened(sys.stderr)


def _run_command(arguments: list[str]) -> int:
    if arguments == ["--version"]:  # which is faster without typer
        console.say_version()
        return 0
    from detectpp.cli.app import run_app

    return run_app(arguments)


def _with_notes(message: str, error: BaseException) -> str:
    """Return the message followed by the error's notes, such as where the finished frames were kept."""
    return "; ".join([message, *getattr(error, "__notes__", ())])
