"""The ways to read one tensor's axes. Each is a strided view, so no layout costs a copy.

Axes are named by letters: n is the batch, c the channels, h and w the grid, a the priors of a cell, and b the channels
within a block. Rows are a grid one cell high.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from detectpp.core.array_types import Shape
from detectpp.core.arrays import trimmed
from detectpp.devices.decode_plan import View

MAP_AXES = ("nchw", "nhwc", "nahwc", "nachw", "nhwac", "nchwb")
LEVEL_ROW_AXES = ("nwc", "ncw", "nawc")
MOST_OBLONG = 16
"""A grid whose sides differ by more than this factor is rows."""
_BLOCK_SIZES = (4, 8, 16, 32)


class TensorAxes(NamedTuple):
    view: View
    axes: str
    batch: int
    height: int
    width: int
    channels: int
    priors: int | None = None  # if they have an axis of their own

    @property
    def cells(self) -> int:
        return self.height * self.width


def layout_of(axes: str) -> str:
    """The word of the option `layout` for these axes. In nchw the channels come before the cells."""
    return "nchw" if axes.index("c") < axes.index("w") else "nhwc"


def allows(layout: str, axes: str) -> bool:
    return layout in ("auto", layout_of(axes))


def read_as(tensor: int, shape: Shape, axes: str) -> TensorAxes | None:
    """The batch axis may be missing, and spare axes of 1 may come before it."""
    shape = trimmed(shape, len(axes))
    if len(shape) == len(axes) - 1:
        shape = (1, *shape)
    if len(shape) != len(axes) or ("b" in axes and shape[-1] not in _BLOCK_SIZES):
        return None
    size = dict(zip(axes, shape, strict=True))
    if size.get("a") == size["n"] == 1:  # which is a spare axis
        return None
    step = {axis: prod(shape[at + 1 :]) for at, axis in enumerate(axes)}
    view = View(tensor, step["n"], step["w"], step["c"], step.get("a", 0), block=size.get("b", 1))
    return TensorAxes(view, axes, size["n"], size.get("h", 1), size["w"], size["c"] * view.block, size.get("a"))


def as_rows(tensor: int, shape: Shape) -> Iterator[TensorAxes]:
    """Every reading as a batch of rows."""
    core = _without_spare_axes(shape)
    if len(shape) > 3 and len(core) == 3 and core[0] > 1 and _could_be_a_map(core):
        return
    readings: dict[int, list[tuple[Shape, str]]] = {
        0: [((1, 1, 1), "nwc")],
        1: [((1, *core, 1), "nwc"), ((1, 1, *core), "nwc")],
        2: [((1, *core), "nwc"), ((1, *core), "ncw"), ((*core, 1), "nwc")],
        3: [(core, "nwc"), (core, "ncw")],
    }
    seen = set()
    for block in filter(None, (read_as(tensor, *reading) for reading in readings.get(len(core), []))):
        sizes = block.batch, block.width, block.channels
        if block.channels and (sizes not in seen or min(sizes[1:]) > 1):
            seen.add(sizes)
            yield block


def flattened(tensor: int, shape: Shape, rows: int) -> TensorAxes | None:
    """Caffe joins a tensor's rows end to end."""
    if not shape or not rows or prod(shape[:-2]) != 1 or not shape[-1] or shape[-1] % rows:
        return None
    return read_as(tensor, (prod(shape[:-1]), rows, shape[-1] // rows), "nwc")


def _without_spare_axes(shape: Shape) -> Shape:
    """Runtimes that know only four axes store rows as a map one cell high, or wide."""
    while len(shape) > 3 and 1 in shape[2:]:
        at = shape.index(1, 2)
        shape = shape[:at] + shape[at + 1 :]
    return trimmed(shape, 3)


def _could_be_a_map(shape: Shape) -> bool:
    return any(max(grid) <= 4 * min(grid) for grid in (shape[:2], shape[1:]))
