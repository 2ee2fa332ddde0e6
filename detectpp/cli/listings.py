"""The `models` command, which lists or prints the presets."""

import sys
from itertools import groupby
from typing import Annotated

import typer

from detectpp.cli import console
from detectpp.models.load import preset, preset_names, preset_text


def models(
    name: Annotated[
        str | None,
        typer.Argument(help="Preset to print. Default: list them all.", metavar="[NAME]", autocompletion=preset_names),
    ] = None,
) -> None:
    """List the presets, or print one as a model file to start from.

    Example: detectpp models yolov5 > mine.toml
    """
    if name:
        console.say(preset_text(name))
        return
    by_group = sorted(map(preset, preset_names()), key=lambda spec: spec.group)
    rows = []
    for group, members in groupby(by_group, lambda spec: spec.group):
        for index, spec in enumerate(members):
            rows.append(("" if index else group, spec.name, spec.task, spec.resize or "", spec.description))
    console.say(console.table(("group", "preset", "task", "resize", "detector"), rows, sys.stdout.isatty()))
