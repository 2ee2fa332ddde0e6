"""`devices` and `models`."""

import sys
from typing import Annotated

import typer

from detectpp import selfcheck
from detectpp.cli import console
from detectpp.cli.options import option
from detectpp.errors import DeviceError
from detectpp.models.load import load_model, preset_names, preset_text


def devices(
    check: Annotated[bool, option("Run every operator on each device, against the reference.", "--check")] = False,
) -> int:
    """List the devices that --device can name, in the order that auto tries them.

    Example: detectpp devices --check
    """
    from detectpp.devices.opencl import discovery

    rows, failed = [], False
    for index, device in enumerate(discovery.listed()):
        if isinstance(device.opened, DeviceError):
            faults = [str(device.opened)]
        else:
            faults = selfcheck.faults(device.opened) if check else []
        failed |= bool(faults)
        sound = f"ok: {len(selfcheck.CHECKS)} checks agree with numpy" if check else "ok"
        rows.append((index, device.kind, device.name, device.driver, "; ".join(faults) or sound))
    if not rows:
        console.fail(discovery.why_none("cpu"), 0)
    reference = ("numpy", "cpu", "the reference, without OpenCL", "NumPy", "ok")
    console.say(console.table(("device", "kind", "name", "driver", "state"), [*rows, reference], sys.stdout.isatty()))
    return int(check and (failed or not rows))


def models(
    name: Annotated[
        str | None, typer.Argument(help="A preset to print.", metavar="[NAME]", autocompletion=preset_names)
    ] = None,
) -> None:
    """List the presets, or print one as a model file to start from.

    Example: detectpp models yolov5 > mine.toml
    """
    if name:
        console.say(preset_text(name))
        return
    presets = [load_model(name, {}) for name in preset_names()]
    rows = [(model.name, model.task, model.resize, model.description) for model in presets]
    console.say(console.table(("preset", "task", "resize", "detector"), rows, sys.stdout.isatty()))
