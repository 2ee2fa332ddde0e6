"""The program that checks one driver for `devices/drivers/verdicts.py`. It takes an identity, and prints a verdict."""

import json
import sys

from detectpp.devices.drivers import discovery
from detectpp.devices.drivers.probe import WrongResultError
from detectpp.devices.drivers.verdicts import INSTALLED, Verdict, may_be_shortage
from detectpp.errors import DeviceError
from detectpp.selfcheck import cases


def judge(identity: str) -> Verdict:
    """The verdict on a device, which its first fault decides."""
    for device in discovery.listed():
        if identity == device.identity or (identity == INSTALLED and device.installed and device.kind == "cpu"):
            return _judge_device(device)
    return Verdict(identity, discovery.why_unlisted() or "its device is not listed", is_lasting=False)


def _judge_device(device: discovery.Listed) -> Verdict:
    try:
        fault = next(cases.find_faults(device.start()), None)
    except DeviceError as error:
        fault = cases.Fault(str(error), error)
    return Verdict(device.identity, fault.text, _is_lasting(fault.error)) if fault else Verdict(device.identity)


def _is_lasting(error: DeviceError | None) -> bool:
    """Return True for a wrong result, and for a failed build that no shortage explains."""
    if error is None or isinstance(error, WrongResultError):
        return True
    return bool(error.log) and not may_be_shortage(error.log)


if __name__ == "__main__":
    print(f"\n{json.dumps(judge(sys.argv[1])._asdict())}", flush=True)
