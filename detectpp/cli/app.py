"""The application: its commands, and what becomes of a failure."""

import os
import sys
from importlib import import_module
from typing import Annotated, Any

import numpy as np
import typer

from detectpp import __version__
from detectpp.cli import console, signals, wildcards
from detectpp.cli.options import as_command
from detectpp.errors import DetectppError, InputError
from detectpp.io import pipes

COMMANDS = {
    "decode": ("decode", "Tensors to boxes"),
    "region": ("decode", "Tensors to boxes"),
    "inspect": ("inspect", "Tensors to boxes"),
    "tiles": ("tiles", "Tensors to boxes"),
    "fit": ("fit", "Tensors to boxes"),
    "codegen": ("codegen", "Tensors to boxes"),
    "nms": ("stages", "Detections"),
    "draw": ("draw", "Detections"),
    "compare": ("compare", "Detections"),
    "eval": ("eval", "Detections"),
    "priorbox": ("priors", "Operators"),
    "priorgrid": ("priors", "Operators"),
    "pool": ("pool", "Operators"),
    "roipool": ("roipool", "Operators"),
    "proposal": ("proposal", "Operators"),
    "devices": ("devices", "What can be chosen"),
    "models": ("listings", "What can be chosen"),
}
"""Each command's module, and its group in the help."""


_UsageError: Any = typer.BadParameter.__base__  # which typer does not export
_ALIASES = {"score-threshold": "score", "iou-threshold": "iou", "method": "nms", "max-output": "max-detections"}
_ALIASES["color-by"] = "colour-by"
"""Other names for some options, most of them the operators' own."""


def _show_version(asked: bool) -> None:
    if asked:
        console.say(f"detectpp {__version__}\n")
        raise typer.Exit


def _top(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Raw object-detector tensors in, right boxes out."""


def make_app(only: str | None = None) -> typer.Typer:
    """The application. With the name of a command, only that one is imported and built."""
    app = typer.Typer(
        add_completion=only not in COMMANDS,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": lambda n: _ALIASES.get(n, n)},
        epilog="Example: detectpp decode output.npy --model yolov8 --image photo.jpg -o boxes.png",
    )
    app.callback()(_top)
    for name in [only] if only and only in COMMANDS else COMMANDS:
        module, panel = COMMANDS[name]
        function = getattr(import_module(f"detectpp.cli.{module}"), name)
        text, _, example = function.__doc__.partition("Example:")
        epilog = f"Example: {' '.join(example.split())}"
        app.command(name, help=text, epilog=epilog, rich_help_panel=panel)(as_command(function))
    return app


def _with_notes(message: str, error: BaseException) -> str:
    """The message, and what was added to the error on its way here, such as where the finished frames are."""
    return "; ".join([message, *getattr(error, "__notes__", ())])


def run(arguments: list[str]) -> int:
    """Run a command, and make one line and an exit status of any failure."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it was closed, and the next file to be opened would take its place
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))
    signals.stop_cleanly()
    if sys.platform == "win32":
        arguments = wildcards.expand(arguments)
        sys.stdout, sys.stderr = pipes.reopened(sys.stdout), pipes.reopened(sys.stderr)
    np.seterr(all="ignore")
    try:
        status = make_app(arguments[0])(arguments, prog_name="detectpp", standalone_mode=False)
    except _UsageError as error:
        command = f"detectpp {arguments[0]}" if arguments[0] in COMMANDS else "detectpp"
        status = console.fail(f"{' '.join(error.format_message().split()).rstrip('.')} (see {command} --help)", 2)
    except DetectppError as error:
        status = console.fail(_with_notes(str(error), error), 2 if isinstance(error, InputError) else 1)
    except MemoryError as error:
        message = "there is not enough memory for this; split the batch, or use smaller sizes"
        status = console.fail(_with_notes(message, error), 2)
    try:
        sys.stdout.flush()
    except OSError:  # or Python reports it again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status or 0
