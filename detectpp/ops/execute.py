"""From a plan to its results: choose the device, make or check the output arrays, run."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from detectpp import devices
from detectpp.core import checks
from detectpp.core.array_types import Array, Shape, Tensor
from detectpp.core.arrays import adopted, check_size, is_cuda_type, is_device_type, on_cuda, on_device
from detectpp.devices.plans import Plan
from detectpp.devices.selection import CANDIDATE, NO_LIMIT, KeptBoxes, Source, Suppression
from detectpp.errors import InputError
from detectpp.ops import host_memory

P = ParamSpec("P")
T = TypeVar("T")

MAX_RESULT = 2**30
"""The values in an operator's outputs."""
MAX_READS = 2**36
"""The cells that an operator's windows or samples cover: about a minute's work for one core."""

log = logging.getLogger("detectpp")


def remembered(planner: Callable[P, T]) -> Callable[P, T]:
    """Checking parameters can take longer than a kernel does, so a plan is kept, if its parameters can be hashed."""
    cached: Callable[..., T] = lru_cache(maxsize=128, typed=True)(planner)

    def plan(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return cached(*arguments, **keywords)
        except TypeError:
            return planner(*arguments, **keywords)

    return plan


def execute(
    plan: Plan,
    inputs: Sequence[Tensor],
    shape: Shape,
    device: devices.DeviceChoice,
    out: Tensor | None = None,
    dtypes: Sequence[DTypeLike] = (np.float32,),
) -> list[Tensor]:
    """Run a plan that has one output of `shape` for each of `dtypes`."""
    check_size("the result", shape, MAX_RESULT // len(dtypes))
    inputs, beside = _located(inputs)
    if out is not None:
        return [_execute_into(plan, inputs, shape, device, out, dtypes)]
    kind: type = type(beside)
    chosen, make = devices.select(device, inputs), _maker(kind)
    outputs = [make(beside, shape, dtype) for dtype in dtypes]
    if 0 not in shape:
        chosen.run(plan, inputs, outputs)
    return list(map(_handed_back, outputs)) if on_cuda(beside) else outputs


def _execute_into(
    plan: Plan,
    inputs: Sequence[Tensor],
    shape: Shape,
    device: devices.DeviceChoice,
    out: Tensor,
    dtypes: Sequence[DTypeLike],
) -> Tensor:
    target = _checked_out(out, shape, len(dtypes))
    chosen = devices.select(device, [*inputs, target])
    result = target if _can_fill(target, inputs) else _maker(target.__class__)(target, shape, dtypes[0])
    if 0 not in shape:
        chosen.run(plan, inputs, [result])
    if result is not target:
        target[...] = result
    return out


def detect(source: Source, rule: Suppression, inputs: Sequence[Tensor], device: devices.DeviceChoice) -> KeptBoxes:
    """Find candidates and suppress among them, and say if any were damaged."""
    chosen = devices.select(device, inputs)
    for array in inputs:
        if array is not None and not array.size:
            return KeptBoxes(np.empty(0, CANDIDATE), [slice(0)] * source.batch, 0)
    found = chosen.detect(source, rule, inputs)
    if found.dropped:
        plural = "s" * (found.dropped > 1)
        log.warning("dropped %d candidate%s with a NaN score or a box that is not finite", found.dropped, plural)
    return found


def check_work(reads: int, fix: str) -> None:
    if reads > MAX_READS:
        raise InputError(f"that would read {reads:.2g} cells, past the limit of {MAX_READS:.2g}; use a smaller {fix}")


def limit(name: str, value: object) -> int:
    """A count for which -1 means no limit."""
    count = checks.whole(name, value, -1, NO_LIMIT)
    return NO_LIMIT if count < 0 else count


def in_image_order(found: KeptBoxes) -> tuple[Array, Array]:
    """The image of each survivor, and the survivors."""
    parts = [found.candidates[part] for part in found.images]
    images = np.repeat(np.arange(len(parts)), np.array([len(part) for part in parts], int))
    return images, np.concatenate([found.candidates[:0], *parts])


def place(inputs: Sequence[Tensor], result: Array, out: Tensor | None = None) -> Tensor:
    """A result that came to the host, put in `out` or else where the inputs are."""
    if out is not None:
        target = _checked_out(out, result.shape, 1)
    elif (beside := _located(inputs)[1]) is not None:
        target = _maker(beside.__class__)(beside, result.shape, result.dtype)
    else:
        return result.copy()
    if result.size:
        _fill(target, result.copy())  # a field of records has their strides
    return _handed_back(target) if out is None else out


def _fill(target: Tensor, values: Array) -> None:
    if on_device(target) and not on_cuda(target):
        _module("devices.opencl.results").fill(target, values)
    else:
        target[...] = values


def _located(inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Tensor | None]:
    """The inputs as devices know them, and the first that is on a device."""
    for array in inputs:
        if type(array) is not np.ndarray and array is not None:
            if len(inputs) == 1 and on_device(array):
                return inputs, array
            inputs = [None if each is None else adopted("an array", each) for each in inputs]
            return inputs, next(filter(on_device, inputs), None)
    return inputs, None


@cache
def _maker(kind: type) -> Callable[[Tensor, Shape, DTypeLike], Tensor]:
    """Return the function that makes room for a result beside an array of this kind."""
    if not is_device_type(kind):
        return lambda _, shape, dtype: host_memory.empty(shape, dtype)
    module = _module("devices.cuda.cards" if is_cuda_type(kind) else "devices.opencl.results")
    make: Callable[..., Tensor] = module.empty_like
    return make


def _handed_back(result: Tensor) -> Tensor:
    return _module("core.cuda.libraries").handed_back(result) if on_cuda(result) else result


@cache
def _module(name: str) -> Any:
    """Import a module that only arrays on a device need."""
    return import_module(f"detectpp.{name}")


def _checked_out(out: Tensor, shape: Shape, outputs: int) -> Tensor:
    """`out` as devices know it."""
    if outputs > 1:
        raise InputError("`out` takes one array, but this call has several results; leave it out")
    if not (isinstance(out, np.ndarray) or on_device(out)):
        if getattr(out, "requires_grad", False):
            raise InputError("`out` has a gradient, which writing to it would spoil; detach it")
        if not (hasattr(out, "__dlpack__") or hasattr(out, "__cuda_array_interface__")):
            raise InputError(f"`out` is a {type(out).__name__}; expected a float32 array of shape {shape}")
        out = adopted("`out`", out)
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


def _can_fill(out: Tensor, inputs: Sequence[Tensor]) -> bool:
    """Whether a device can write straight into `out`, while it reads the inputs."""
    if on_device(out):  # a card's runtime keeps CUDA arrays apart by itself
        return on_cuda(out) or not any(on_device(array) and array.base_data == out.base_data for array in inputs)
    shared = any(not on_device(array) and np.may_share_memory(array, out) for array in inputs)
    return bool(out.flags.c_contiguous and out.flags.aligned and not shared)
