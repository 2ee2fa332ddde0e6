"""Tests quickly that a driver can build a kernel, run a long loop and fill a buffer."""

import numpy as np

from detectpp.devices.opencl.runtime import Runtime
from detectpp.errors import DeviceError

_ITERATIONS = 70_000  # Mesa's llvmpipe silently ends any loop after 65,535
_FACTOR = 1_664_525


class WrongResultError(DeviceError):
    """A driver gave a wrong result without reporting an error."""


def run(runtime: Runtime) -> None:
    """Run the probe, and raise `DeviceError` if it fails.

    A kernel runs a long loop and writes some values. Part of them is then cleared with the buffer fill that NMS uses to
    reset its counters.
    """
    count, cleared, value = 24, 16, 7
    with runtime:
        y = runtime.empty(count + 1, np.uint32)
        arguments = {"y": y, "count": count, "value": value, "turns": _ITERATIONS, "factor": _FACTOR}
        runtime.launch("probe", "probe", arguments, items=count)
        runtime.zero(y, cleared)
        *values, loop_result = np.frombuffer(runtime.read(y, count + 1), y.dtype).tolist()
    if values[:cleared] != [0] * cleared:
        raise WrongResultError("filling a buffer did not clear it")
    if values[cleared:] != [value] * (count - cleared):
        raise WrongResultError("a test kernel's values did not come back")
    # The loop sums a geometric series, modulo 2**32.
    if loop_result != pow(_FACTOR, _ITERATIONS, (_FACTOR - 1) * 2**32) // (_FACTOR - 1):
        raise WrongResultError(f"a loop of {_ITERATIONS:,} turns did not run to its end")
