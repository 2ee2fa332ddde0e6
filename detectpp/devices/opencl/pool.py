"""Launches `pool.cl`."""

from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import Pool


def pool(runtime: Runtime, plan: Pool, x: Buffer, y: Buffer, indices: Buffer | None = None) -> None:
    planes, span = plan.batch * -(-plan.channels // plan.pack) * plan.pack, runtime.tuning.span
    arguments = vars(plan) | {
        "x": x,
        "y": y,
        "indices": indices,
        "cells": plan.height * plan.width,
        "span": span,
    }
    if plan.global_pool:
        name = "pool_global_average" if plan.average else "pool_global_max"
        runtime.launch("pool", name, arguments, groups=planes)
    else:
        spans = -(-plan.out_height * plan.out_width // span)
        runtime.launch("pool", "pool_windows", arguments, groups=planes * spans)
