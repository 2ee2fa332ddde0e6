"""The program that checks one driver for `devices/opencl/verdicts.py`. It takes an identity, and prints a verdict."""

import json
import sys

from detectpp import selfcheck
from detectpp.devices.opencl import discovery
from detectpp.devices.opencl.probe import WrongResultError
from detectpp.devices.opencl.verdicts import INSTALLED, Verdict, may_be_shortage
from detectpp.errors import DeviceError


def judge(identity: str) -> Verdict:
    """The verdict on a device, which its first fault decides."""
    for device in discovery.listed():
        if identity == device.identity or (identity == INSTALLED and device.installed and device.kind == "cpu"):
            return _judge_device(device)
    return Verdict(identity, discovery.why_unlisted() or "its device is not listed", is_lasting=False)


def _judge_device(device: discovery.Listed) -> Verdict:
    try:
        fault = next(selfcheck.find_faults(device.start()), None)
    except DeviceError as error:
        fault = selfcheck.Fault(str(error), error)
    return Verdict(device.identity, fault.text, _is_lasting(fault.error)) if fault else Verdict(device.identity)


def _is_lasting(error: DeviceError | None) -> bool:
    """Return True for a wrong result, and for a failed build that no shortage explains."""
    if error is None or isinstance(error, WrongResultError):
        return True
    return bool(error.log) and not may_be_shortage(error.log)


if __name__ == "__main__":
    print(f"\n{json.dumps(judge(sys.argv[1])._asdict())}", flush=True)
