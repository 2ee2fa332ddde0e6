"""Work whose arrays are larger than a device's largest allocation, done in halves."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detectpp.core.array_types import Array, Tensor
from detectpp.devices import plans, selection
from detectpp.devices.base import Device
from detectpp.devices.decode_plan import DecodePlan


def _halves(count: int) -> list[slice]:
    return [slice(0, count // 2), slice(count // 2, count)]


def run(device: Device, plan: plans.Plan, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
    """Run a plan in two halves, and return True. Return False if it cannot be divided."""
    if isinstance(plan, plans.RoiPool):
        return _run_rois(device, plan, inputs[0], inputs[1], outputs[0])
    if not isinstance(plan, plans.Region | plans.YoloDecode | plans.Pool) or len(inputs[0]) < 2:
        return False
    for half in _halves(len(inputs[0])):
        device.run(_for_half(plan, half), [inputs[0][half]], [output[half] for output in outputs])
    if isinstance(plan, plans.Pool) and plan.tensor_index and len(outputs) > 1:
        _count_within_tensor(plan, outputs[1])
    return True


def _for_half(plan: plans.Region | plans.YoloDecode | plans.Pool, half: slice) -> plans.Plan:
    count = half.stop - half.start
    if isinstance(plan, plans.YoloDecode):
        return replace(plan, region=replace(plan.region, batch=count))
    if isinstance(plan, plans.Region):
        return replace(plan, batch=count)
    if plan.pack == 1:
        return replace(plan, batch=count, tensor_index=False)
    return replace(plan, channels=min(plan.channels - 4 * half.start, 4 * count), tensor_index=False)


def _count_within_tensor(plan: plans.Pool, indices: Array) -> None:
    """Change indices within each plane to indices within the whole tensor, in place."""
    starts: Array = (
        np.arange(plan.batch * plan.channels, dtype=np.int32).reshape(plan.batch, -1) * plan.height * plan.width
    )
    if plan.pack > 1:
        starts = np.pad(starts, [(0, 0), (0, -plan.channels % 4)]).reshape(plan.batch, -1, 4).swapaxes(0, 1)
    np.add(indices, starts[:, :, None, None], out=indices, where=indices >= 0)


def _run_rois(device: Device, plan: plans.RoiPool, x: Array, rois: Array, y: Array) -> bool:
    """Run an ROI operator on half of the ROIs at a time, or else on half of the images."""
    if y.itemsize * plan.num_bins > x.nbytes and len(y) > 1:
        for half in _halves(len(y)):
            device.run(replace(plan, num_rois=len(y[half])), [x, rois[half]], [y[half]])
        return True
    y[rois[:, 0] < 0] = 0
    for half in _halves(len(x)) if len(x) > 1 else ():
        own = (rois[:, 0] >= half.start) & (rois[:, 0] < half.stop)
        if own.any():
            part, moved = y[own], rois[own] - np.array([half.start, 0, 0, 0, 0], np.float32)
            device.run(replace(plan, batch=len(x[half]), num_rois=len(part)), [x[half], moved], [part])
            y[own] = part
    return len(x) > 1


def detect(
    device: Device, source: selection.Source, rule: selection.Suppression, inputs: Sequence[Tensor]
) -> selection.KeptBoxes:
    """Detect in each half of a batch, and join the results."""
    batched = len(inputs) if isinstance(source, DecodePlan) else 2  # the rest are priors
    results = []
    for half in _halves(source.batch):
        tensors = [x.reshape(source.batch, -1)[half] for x in inputs[:batched]]
        results.append(
            device.detect(replace(source, batch=half.stop - half.start), rule, [*tensors, *inputs[batched:]])
        )
    first, second = results
    moved = [slice(part.start + len(first.candidates), part.stop + len(first.candidates)) for part in second.images]
    extras = None if first.extras is None or second.extras is None else np.vstack([first.extras, second.extras])
    candidates = np.concatenate([first.candidates, second.candidates])
    return selection.KeptBoxes(candidates, first.images + moved, first.dropped + second.dropped, extras)
