"""From a plan to its results: choose the device, make or check the output arrays, run."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from detectpp import devices
from detectpp.arrays import Array, Shape, Tensor, check_size, on_device
from detectpp.devices.plans import Plan
from detectpp.errors import InputError


def execute(
    plan: Plan,
    inputs: Sequence[Tensor],
    shape: Shape,
    device: devices.DeviceChoice,
    out: Tensor | None = None,
    dtypes: Sequence[DTypeLike] = (np.float32,),
) -> list[Tensor]:
    """Run a plan that has one output of `shape` for each of `dtypes`."""
    check_size("the result", shape)
    if out is not None:
        _check_out(out, shape, len(dtypes))
    chosen = devices.select(device, [*inputs, out])
    if out is not None and _can_fill(out, inputs):
        outputs = [out]
    else:
        outputs = [_empty(shape, dtype, inputs if out is None else [out]) for dtype in dtypes]
    if 0 not in shape:
        chosen.run(plan, inputs, outputs)
    if out is not None and outputs[0] is not out:
        out[...] = outputs[0]
    return outputs if out is None else [out]


def beside(inputs: Sequence[Tensor], result: Array) -> Tensor:
    """A result that came to the host, put where the inputs are."""
    placed = _empty(result.shape, result.dtype, inputs)
    if result.size:
        placed[...] = np.ascontiguousarray(result)
    return placed


def _empty(shape: Shape, dtype: DTypeLike, inputs: Sequence[Tensor]) -> Tensor:
    for array in inputs:
        if on_device(array):
            return type(array)(array.queue or array.context, shape, dtype, allocator=array.allocator)
    return np.empty(shape, dtype)


def _check_out(out: Tensor, shape: Shape, outputs: int) -> None:
    if outputs > 1:
        raise InputError("`out` takes one array, but this call has several results; leave it out")
    if not (on_device(out) or isinstance(out, np.ndarray)):
        raise InputError(f"`out` is a {type(out).__name__}; expected a float32 array of shape {shape}")
    if out.shape != shape or out.dtype != np.float32:
        raise InputError(f"`out` is {out.dtype} of shape {out.shape}; expected float32 of shape {shape}")
    if not (out.flags.c_contiguous if on_device(out) else out.flags.writeable):
        raise InputError(
            "`out` cannot be written; expected a writable array, contiguous if it is on a device"
        )


def _can_fill(out: Tensor, inputs: Sequence[Tensor]) -> bool:
    """Whether a device can write straight into `out`, while it reads the inputs."""
    if on_device(out):
        return not any(on_device(array) and array.base_data == out.base_data for array in inputs)
    shared = any(not on_device(array) and np.may_share_memory(array, out) for array in inputs)
    return bool(out.flags.c_contiguous and out.flags.aligned and not shared)
