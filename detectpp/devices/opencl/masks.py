"""Launches `masks.cl`."""

import numpy as np

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import Masks

_TEAMS = 16


def masks(runtime: Runtime, plan: Masks, *buffers: Buffer) -> None:
    """Enqueue the kernels that mix each object's mask, and resample it to the photo."""
    names = ("prototypes", "coefficients", "cell_boxes", "crops", "rows", "columns", "pixels")
    cells = plan.count * plan.height * plan.width
    arguments = vars(plan) | dict(zip(names, buffers, strict=True))
    arguments |= {"mixes": runtime.empty(cells, np.float32), "teams": _TEAMS}
    runtime.launch("masks", "mask_mix", arguments, groups=plan.count * _TEAMS)
    runtime.launch("masks", "mask_cut", arguments, groups=plan.count * _TEAMS)
