"""Checks one driver in a separate process, for `devices/drivers/verdicts.py`.

Its argument is a device's identity. It prints the `Verdict` as one line of JSON.
"""

import json
import sys

from detectpp.devices.drivers import discovery
from detectpp.devices.drivers.probe import WrongResultError
from detectpp.devices.drivers.verdicts import INSTALLED, Verdict, may_be_shortage
from detectpp.errors import DeviceError
from detectpp.selfcheck import cases


def check_identity(identity: str) -> Verdict:
    """Find the device with this identity, check it, and return the verdict."""
    for device in discovery.listed():
        if identity == device.identity or (identity == INSTALLED and device.installed and device.kind == "cpu"):
            return _check_device(device)
    return Verdict(identity, discovery.why_unlisted() or "its device is not listed", is_cacheable=False)


def _check_device(device: discovery.Listed) -> Verdict:
    """Run the checks until the first fault, and return the verdict."""
    try:
        fault = next(cases.find_faults(device.start()), None)
    except DeviceError as error:
        fault = cases.Fault(str(error), error)
    return Verdict(device.identity, fault.text, _is_cacheable(fault.error)) if fault else Verdict(device.identity)


def _is_cacheable(error: DeviceError | None) -> bool:
    """Return True if the fault would happen again: a wrong result, or a failed build with enough resources."""
    if error is None or isinstance(error, WrongResultError):
        return True
    return bool(error.log) and not may_be_shortage(error.log)


if __name__ == "__main__":
    print(f"\n{json.dumps(check_identity(sys.argv[1])._asdict())}", flush=True)
