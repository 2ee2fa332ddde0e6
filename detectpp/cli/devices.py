"""The `devices` command, which lists, checks and installs OpenCL devices."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

from detectpp.cli import console
from detectpp.cli.options import option
from detectpp.errors import DeviceError
from detectpp.selfcheck import cases

if TYPE_CHECKING:
    from detectpp.devices.drivers.discovery import Listed


def devices(
    check: Annotated[
        bool, option("Test each device: run every operator, and compare with the NumPy reference.", "--check")
    ] = False,
    install: Annotated[
        bool, option("Download an OpenCL driver for the CPU into your data folder, for later runs.", "--install")
    ] = False,
) -> int:
    """List the devices that --device can name.

    Example: detectpp devices --check
    """
    from detectpp.devices.drivers import discovery

    if install:
        _install()
    rows, failed = [], False
    for index, device in enumerate(discovery.listed()):
        faults = _faults(device, check)
        failed |= bool(faults)
        ok_text = f"ok: {len(cases.CHECKS)} checks agree with numpy" if check else "ok"
        rows.append((index, device.kind, device.name, device.driver, "; ".join(faults) or ok_text))
    if not rows:
        console.fail(discovery.why_none("cpu"), 0)
    reference = ("numpy", "cpu", "the reference, without OpenCL", "NumPy", "ok")
    console.say(console.table(("device", "kind", "name", "driver", "state"), [*rows, reference], sys.stdout.isatty()))
    return int(check and (failed or not rows))


def _install() -> None:
    """Download the CPU driver, or raise DeviceError with another way to get one."""
    from detectpp.devices.drivers import installed

    if other_way := installed.other_way():
        raise DeviceError(f"`install` has no driver that works on this system; {other_way}")
    if not installed.has_installer():
        raise DeviceError(f"`install` needs py-rattler, from the driver extra; run: {installed.install_command()}")
    from detectpp.devices.drivers import installer

    try:
        installer.install(show_progress=sys.stderr.isatty())
    except KeyboardInterrupt:
        os._exit(130)  # rattler's threads cannot be stopped, and they panic if Python shuts down under them


def _faults(device: "Listed", check: bool) -> list[str]:
    """Return what is wrong with a device. An untested driver is checked in another process, as it may crash."""
    from detectpp.devices.drivers import verdicts

    if check and not device.trusted:
        fault = verdicts.check_again(device.identity).fault
        return [fault] if fault else []
    if isinstance(device.opened, DeviceError):
        return [str(device.opened)]
    return cases.faults(device.opened) if check else []
