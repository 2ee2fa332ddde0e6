"""Builds the typer application from the table of commands, and turns failures into messages and exit statuses."""

import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from detectpp.cli import console, signals, wildcards
from detectpp.errors import DetectppError, InputError
from detectpp.io import pipes

_TO_BOXES, _DETECTIONS, _OPERATORS, _CHOICES = "Tensors to boxes", "Detections", "Operators", "Devices and presets"
COMMANDS = {
    "decode": ("decode", _TO_BOXES, "Turn any detector's tensors into boxes or a picture."),
    "region": ("decode", _TO_BOXES, "Turn anchor-based YOLO heads into boxes or a picture."),
    "inspect": ("inspect", _TO_BOXES, "Say what some tensors are, what looks wrong, and how to decode them."),
    "tiles": ("tiles", _TO_BOXES, "Cut a large photo into overlapping tiles."),
    "fit": ("fit", _TO_BOXES, "Find the model file that reproduces a framework's own detections."),
    "codegen": ("codegen", _TO_BOXES, "Write a small decoder in C, JavaScript or Python that needs no detectpp."),
    "nms": ("stages", _DETECTIONS, "Filter detections by score and overlap."),
    "draw": ("draw", _DETECTIONS, "Draw detections or ROIs on their photo, or on a video."),
    "compare": ("compare", _DETECTIONS, "Compare two sets of detections, box by box, or two dumps, tensor by tensor."),
    "eval": ("eval", _DETECTIONS, "Score detections by COCO AP, in all and for each class."),
    "priorbox": ("priors", _OPERATORS, "Make SSD priors, as one (2, P, 4) array: boxes, then variances."),
    "priorgrid": ("priors", _OPERATORS, "Move anchors to each cell of a grid, as Detectron does."),
    "pool": ("pool", _OPERATORS, "Max, average or global pooling."),
    "roipool": ("roipool", _OPERATORS, "Pool feature maps over regions of interest."),
    "proposal": ("proposal", _OPERATORS, "Propose regions as Faster R-CNN does: (R, 5) ROIs, ready for roipool."),
    "devices": ("devices", _CHOICES, "List the devices that --device can name."),
    "models": ("listings", _CHOICES, "List the presets, or print one as a model file to start from."),
}
"""Each command's module, its heading in the help, and its docstring's first line. `--help` then imports no command."""


_UsageError: Any = typer.BadParameter.__base__  # which typer does not export
_ALIASES = {"score-threshold": "score", "iou-threshold": "iou", "method": "nms", "max-output": "max-detections"}
_ALIASES["color-by"] = "colour-by"
"""Other names for some options, most of them the operators' own."""


def _show_version(asked: bool) -> None:
    if asked:
        raise typer.Exit(console.say_version())


def _main_options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Raw object-detector tensors in, right boxes out."""


def make_app(only: str | None = None) -> typer.Typer:
    """Return the typer application. If `only` is the name of a command, import and build only that command."""
    app = typer.Typer(
        add_completion=only not in COMMANDS,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": lambda n: _ALIASES.get(n, n)},
        epilog="Example: detectpp decode output.npy --model yolov8 --image photo.jpg -o boxes.png",
    )
    app.callback()(_main_options)
    if only in ("--help", "-h") and "_DETECTPP_COMPLETE" not in os.environ:  # a shell that completes needs the options
        for name, (_, panel, summary) in COMMANDS.items():
            app.command(name, help=summary, rich_help_panel=panel)(lambda: None)
    else:
        for name in [only] if only and only in COMMANDS else COMMANDS:
            _add_command(app, name)
    return app


def _add_command(app: typer.Typer, name: str) -> None:
    """Import a command, and add it. The "Example:" at the end of its docstring becomes the last line of its help."""
    from detectpp.cli.options import as_command

    module, panel, _ = COMMANDS[name]
    function = getattr(import_module(f"detectpp.cli.{module}"), name)
    text, _, example = function.__doc__.partition("Example:")
    # Typer keeps a docstring's line breaks, which would leave ragged lines in a narrow terminal.
    text = "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
    epilog = f"Example: {' '.join(example.split())}"
    app.command(name, help=text, epilog=epilog, rich_help_panel=panel)(as_command(function))


def _with_notes(message: str, error: BaseException) -> str:
    """Return the message followed by the error's notes, such as where the finished frames were kept."""
    return "; ".join([message, *getattr(error, "__notes__", ())])


def _prepare_for_work() -> None:
    """Silence NumPy's floating-point warnings, and tell the devices that this process is short-lived."""
    import numpy as np

    from detectpp.devices import expect_short_run

    np.seterr(all="ignore")
    expect_short_run()


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status. Report any failure as one line on stderr."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it was closed, and the next file to be opened would take its place
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, closefd=False))
    signals.stop_cleanly()
    if sys.platform == "win32":
        arguments = wildcards.expand(arguments)
        sys.stdout, sys.stderr = pipes.reopened(sys.stdout), pipes.reopened(sys.stderr)
    if arguments[0] in COMMANDS:
        _prepare_for_work()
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
    return console.finish(status or 0)
