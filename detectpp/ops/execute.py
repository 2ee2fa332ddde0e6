"""Runs an operator's plan: chooses the device, allocates or checks the output arrays, and returns the results."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from detectpp import devices
from detectpp.core import checks
from detectpp.core.array_types import Array, Shape, Tensor
from detectpp.core.arrays import as_tensor, check_size, is_cuda_type, is_device_type, on_cuda, on_device
from detectpp.devices.plans import Plan
from detectpp.devices.selection import CANDIDATE, NO_LIMIT, KeptBoxes, Source, Suppression
from detectpp.errors import InputError
from detectpp.ops import host_memory

P = ParamSpec("P")
T = TypeVar("T")

MAX_RESULT = 2**30
"""The limit on the total number of values in an operator's outputs."""
MAX_READS = 2**36
"""The limit on the cells that an operator's windows or samples read. It is about a minute's work for one core."""

log = logging.getLogger("detectpp")


def cached_plan(planner: Callable[P, T]) -> Callable[P, T]:
    """Cache the results of a function that builds a plan. It gets any list or array as a tuple, if that is valid.

    Checking the parameters can take longer than running the kernel, and a device replays its recorded commands only if
    it gets the same plan object.
    """
    cached: Callable[..., T] = lru_cache(maxsize=128, typed=True)(planner)

    def plan(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return cached(*arguments, **keywords)
        except TypeError:  # an argument is not hashable
            with suppress(TypeError, InputError):  # an error should quote the argument as it was given
                return cached(*map(_frozen, arguments), **keywords)
            return planner(*arguments, **keywords)

    return plan


def _frozen(value: Any) -> Any:
    """Return a list or an array as a tuple, at any depth. Return any other value unchanged."""
    value = value.tolist() if type(value) is np.ndarray else value
    return tuple(map(_frozen, value)) if type(value) in (list, tuple) else value


def execute(
    plan: Plan,
    inputs: Sequence[Tensor],
    shape: Shape,
    device: devices.DeviceChoice,
    out: Tensor | None = None,
    dtypes: Sequence[DTypeLike] = (np.float32,),
) -> list[Tensor]:
    """Run a plan, and return its outputs: one array of `shape` for each of `dtypes`.

    The outputs are allocated where the inputs are, unless `out` is given.
    """
    check_size("the result", shape, MAX_RESULT // len(dtypes))
    inputs, device_array = _find_device_array(inputs)
    if out is not None:
        return [_execute_into(plan, inputs, shape, device, out, dtypes)]
    selected_device = devices.select(device, inputs)
    if device_array is None:
        outputs = [host_memory.empty(shape, dtype) for dtype in dtypes]
    else:
        outputs = [_allocator_for(device_array.__class__)(device_array, shape, dtype) for dtype in dtypes]
    if 0 not in shape:
        selected_device.run(plan, inputs, outputs)
    return outputs if device_array is None else [_to_callers_type(output) for output in outputs]


def _execute_into(
    plan: Plan,
    inputs: Sequence[Tensor],
    shape: Shape,
    device: devices.DeviceChoice,
    out: Tensor,
    dtypes: Sequence[DTypeLike],
) -> Tensor:
    """Run a plan, write its one output into `out`, and return `out`."""
    target = _checked_out(out, shape, len(dtypes))
    selected_device = devices.select(device, [*inputs, target])
    if _can_write_directly(target, inputs):
        result = target
    else:
        result = _allocator_for(target.__class__)(target, shape, dtypes[0])
    if 0 not in shape:
        selected_device.run(plan, inputs, [result])
    if result is not target:
        target[...] = result
    return out


def detect(source: Source, rule: Suppression, inputs: Sequence[Tensor], device: devices.DeviceChoice) -> KeptBoxes:
    """Find the candidates in `inputs`, run NMS, and return the kept boxes. Log a warning for invalid candidates."""
    selected_device = devices.select(device, inputs)
    for array in inputs:
        if array is not None and not array.size:
            return KeptBoxes(np.empty(0, CANDIDATE), [slice(0)] * source.batch, 0)
    kept = selected_device.detect(source, rule, inputs)
    if kept.dropped:
        plural = "s" if kept.dropped > 1 else ""
        log.warning("dropped %d candidate%s with a NaN score or a box that is not finite", kept.dropped, plural)
    return kept


def check_work(reads: int, parameter: str) -> None:
    """Raise `InputError` if an operator would read more than `MAX_READS` cells. `parameter` is the one to reduce."""
    if reads > MAX_READS:
        raise InputError(
            f"that would read {reads:.2g} cells, past the limit of {MAX_READS:.2g}; use a smaller {parameter}"
        )


def checked_limit(name: str, value: object) -> int:
    """Check a parameter that is a maximum count, and return it. -1 gives `NO_LIMIT`."""
    count = checks.whole(name, value, -1, NO_LIMIT)
    return NO_LIMIT if count < 0 else count


def in_image_order(kept: KeptBoxes) -> tuple[Array, Array]:
    """Return the image index of each kept box, and the boxes' `CANDIDATE` records, both sorted by image."""
    parts = [kept.candidates[part] for part in kept.images]
    images = np.repeat(np.arange(len(parts)), np.array([len(part) for part in parts], int))
    return images, np.concatenate([kept.candidates[:0], *parts])


def deliver(inputs: Sequence[Tensor], result: Array, out: Tensor | None = None) -> Tensor:
    """Copy a result that is on the host into `out`, or else into a new array where the inputs are, and return it."""
    if out is not None:
        target = _checked_out(out, result.shape, 1)
    else:
        _, device_array = _find_device_array(inputs)
        if device_array is None:
            return result.copy()
        target = _allocator_for(device_array.__class__)(device_array, result.shape, result.dtype)
    if result.size:
        _fill(target, result.copy())  # a field of a structured array is not contiguous until it is copied
    return _to_callers_type(target) if out is None else out


def _fill(target: Tensor, values: Array) -> None:
    """Copy host values into an array on the host or on a device."""
    if on_device(target) and not on_cuda(target):
        _module("devices.opencl.results").fill(target, values)
    else:
        target[...] = values


def _find_device_array(inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Tensor | None]:
    """Return the inputs after `as_tensor`, and the first of them that is on a device, or None."""
    for array in inputs:
        if type(array) is not np.ndarray and array is not None:
            if len(inputs) == 1 and on_device(array):
                return inputs, array
            inputs = [None if value is None else as_tensor("an array", value) for value in inputs]
            return inputs, next(filter(on_device, inputs), None)
    return inputs, None


@cache
def _allocator_for(array_type: type) -> Callable[[Tensor, Shape, DTypeLike], Tensor]:
    """Return a function `(like, shape, dtype)` that allocates a result in the same kind of memory as `like`."""
    if not is_device_type(array_type):
        return lambda _, shape, dtype: host_memory.empty(shape, dtype)
    module = _module("devices.cuda.cards" if is_cuda_type(array_type) else "devices.opencl.results")
    allocate: Callable[..., Tensor] = module.empty_like
    return allocate


def _to_callers_type(result: Tensor) -> Tensor:
    """Convert a CUDA result to the caller's type of array. Return any other result unchanged."""
    return _module("core.cuda.libraries").to_callers_type(result) if on_cuda(result) else result


@cache
def _module(name: str) -> Any:
    """Import a module that only arrays on a device need."""
    return import_module(f"detectpp.{name}")


def _checked_out(out: Tensor, shape: Shape, num_outputs: int) -> Tensor:
    """Check that `out` is a writable float32 array of this shape, and return it after `as_tensor`."""
    if num_outputs > 1:
        raise InputError("`out` takes one array, but this call has several results; leave it out")
    if not (isinstance(out, np.ndarray) or on_device(out)):
        if getattr(out, "requires_grad", False):
            raise InputError("`out` requires a gradient, which writing to it would invalidate; detach it")
        if not (hasattr(out, "__dlpack__") or hasattr(out, "__cuda_array_interface__")):
            raise InputError(f"`out` is a {type(out).__name__}; expected a float32 array of shape {shape}")
        out = as_tensor("`out`", out)
        if isinstance(out, np.ndarray) and out.flags.owndata:
            raise InputError("`out` gives NumPy only a copy of itself; expected an array on the host or in CUDA memory")
    if out.shape != shape or out.dtype != np.float32:
        raise InputError(f"`out` is {out.dtype} of shape {out.shape}; expected float32 of shape {shape}")
    if not _is_writable(out):
        raise InputError("`out` cannot be written; expected a writable array, contiguous if it is on a device")
    return out


def _is_writable(out: Tensor) -> bool:
    if isinstance(out, np.ndarray):
        return out.flags.writeable
    return bool(_module("core.cuda.libraries").is_writable(out) if on_cuda(out) else out.flags.c_contiguous)


def _can_write_directly(out: Tensor, inputs: Sequence[Tensor]) -> bool:
    """Return True if a device can write directly into `out` while it reads the inputs."""
    if on_device(out):  # for CUDA arrays, `SharingRuntime` itself handles an `out` that is also an input
        return on_cuda(out) or not any(on_device(array) and array.base_data == out.base_data for array in inputs)
    overlaps_input = any(not on_device(array) and np.may_share_memory(array, out) for array in inputs)
    return bool(out.flags.c_contiguous and out.flags.aligned and not overlaps_input)
