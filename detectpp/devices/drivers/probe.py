"""A quick test that a driver can build a kernel, run a long loop and fill a buffer."""

import numpy as np

from detectpp.devices.opencl.runtime import Runtime
from detectpp.errors import DeviceError

_TURNS = 70_000  # Mesa's llvmpipe silently ends any loop after 65,535
_FACTOR = 1_664_525


class WrongResultError(DeviceError):
    """A driver reported no error, and gave a wrong result."""


def run(runtime: Runtime) -> None:
    """Set some values with a kernel, and clear part of them with the buffer fill that resets NMS's counters."""
    count, cleared, value = 24, 16, 7
    with runtime:
        y = runtime.empty(count + 1, np.uint32)
        arguments = {"y": y, "count": count, "value": value, "turns": _TURNS, "factor": _FACTOR}
        runtime.launch("probe", "probe", arguments, items=count)
        runtime.zero(y, cleared)
        *found, after_loop = runtime.read(y, count + 1).tolist()
    if found[:cleared] != [0] * cleared:
        raise WrongResultError("filling a buffer did not clear it")
    if found[cleared:] != [value] * (count - cleared):
        raise WrongResultError("a test kernel's values did not come back")
    # The loop sums a geometric series, modulo 2**32.
    if after_loop != pow(_FACTOR, _TURNS, (_FACTOR - 1) * 2**32) // (_FACTOR - 1):
        raise WrongResultError(f"a loop of {_TURNS:,} turns did not run to its end")
