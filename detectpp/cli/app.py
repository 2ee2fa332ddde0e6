"""Builds the typer application from the table of commands, and runs it."""

import gc
import os
import sys
from importlib import import_module
from typing import Annotated, Any

import typer

from detectpp.cli import console, signals, wildcards
from detectpp.errors import InputError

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
        console.say_version()
        raise typer.Exit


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


def _prepare_for_work(arguments: list[str]) -> None:
    """Silence NumPy's floating-point warnings, and prepare the devices for a short-lived process."""
    import numpy as np

    from detectpp.devices import expect_short_run

    np.seterr(all="ignore")
    expect_short_run()
    if _will_use_opencl(arguments):
        from detectpp.devices.drivers import preload

        preload.start()


def _will_use_opencl(arguments: list[str]) -> bool:
    """Return True if the command seems sure to start a driver. Its options have not been parsed yet."""
    name = arguments[0]
    runs_kernels = name in ("decode", "region") or COMMANDS[name][1] == _OPERATORS
    may_name_numpy = "numpy" in " ".join([*arguments, os.environ.get("DETECTPP_DEVICE", "")]).lower()
    return runs_kernels and not may_name_numpy and not {"--help", "-h"} & set(arguments)


def run_app(arguments: list[str]) -> int:
    """Run the command that the arguments name, and return its exit status. Raise `InputError` for wrong usage."""
    signals.stop_cleanly()
    if sys.platform == "win32":
        arguments = wildcards.expand(arguments)
    if arguments[0] in COMMANDS:
        _prepare_for_work(arguments)
    app = make_app(arguments[0])
    gc.freeze()  # no collection need look at the modules so far
    gc.enable()
    try:
        return app(arguments, prog_name="detectpp", standalone_mode=False) or 0
    except _UsageError as error:
        command = f"detectpp {arguments[0]}" if arguments[0] in COMMANDS else "detectpp"
        raise InputError(f"{' '.join(error.format_message().split()).rstrip('.')} (see {command} --help)") from None
