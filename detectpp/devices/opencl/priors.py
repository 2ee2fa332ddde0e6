"""Launches `priorbox.cl` and `priorgrid.cl`."""

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import PriorBox, PriorGrid


def priorbox(runtime: Runtime, plan: PriorBox, boxes: Buffer, variances: Buffer) -> None:
    """Enqueue the kernel that makes SSD priors."""
    arguments = vars(plan) | {
        "shapes": runtime.table(plan.shapes),
        "num_shapes": len(plan.shapes),
        "variance": runtime.table(plan.variance),
        "boxes": boxes,
        "variances": variances,
    }
    runtime.launch("priorbox", "priorbox", arguments, groups=plan.height)


def priorgrid(runtime: Runtime, plan: PriorGrid, anchors: Buffer, boxes: Buffer) -> None:
    """Enqueue the kernel that moves anchors to each cell of a grid."""
    arguments = vars(plan) | {"anchors": anchors, "boxes": boxes}
    runtime.launch("priorgrid", "priorgrid", arguments, groups=plan.height)
