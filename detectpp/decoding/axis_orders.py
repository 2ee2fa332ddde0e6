"""Lists the ways to read one tensor's axes. Each is a strided view, so no order of axes needs a copy.

Axes are named by letters: n is the batch, c the channels, h and w the grid, a the priors of a cell, and b the channels
within a block (NC1HWC2). Rows count as a grid that is one cell high.
"""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from detectpp.core.array_types import Shape
from detectpp.core.arrays import trimmed
from detectpp.devices.decode_plan import View

MAP_AXES = ("nchw", "nhwc", "nahwc", "nachw", "nhwac", "nchwb")
LEVEL_ROW_AXES = ("nwc", "ncw", "nawc")
_MAX_ASPECT_RATIO = 16
"""A grid whose sides differ by more than this factor is taken for rows, not for a map."""
_BLOCK_SIZES = (4, 8, 16, 32)


class TensorAxes(NamedTuple):
    """One tensor with its axes named: their order, their lengths, and the view that steps through them."""

    view: View
    axes: str
    batch: int
    height: int
    width: int
    channels: int
    priors: int | None = None  # the priors of a cell, if they have their own axis

    @property
    def cells(self) -> int:
        return self.height * self.width

    @property
    def tensor_index(self) -> int:
        """Return the tensor's index in its frame."""
        return self.view.tensor


def layout_of(axes: str) -> str:
    """Return the value of the option `layout` for these axes: nchw if the channels come before the cells."""
    return "nchw" if axes.index("c") < axes.index("w") else "nhwc"


def allows(layout: str, axes: str) -> bool:
    """Return True if the option `layout` allows this order of axes."""
    return layout in ("auto", layout_of(axes))


def is_map(grid: tuple[int, int]) -> bool:
    """Return True if a grid is square enough to be a feature map."""
    return max(grid) <= _MAX_ASPECT_RATIO * min(grid)


def read_as(tensor_index: int, shape: Shape, axes: str) -> TensorAxes | None:
    """Return a tensor read with these axes, or None if its shape does not fit them.

    The batch axis may be missing, and extra axes of length 1 may come before it.
    """
    shape = trimmed(shape, len(axes))
    if len(shape) == len(axes) - 1:
        shape = (1, *shape)
    if len(shape) != len(axes) or ("b" in axes and shape[-1] not in _BLOCK_SIZES):
        return None
    size = dict(zip(axes, shape, strict=True))
    if size.get("a") == size["n"] == 1:  # this is only an extra axis of length 1
        return None
    step = {axis: prod(shape[index + 1 :]) for index, axis in enumerate(axes)}
    view = View(tensor_index, step["n"], step["w"], step["c"], step.get("a", 0), block=size.get("b", 1))
    return TensorAxes(view, axes, size["n"], size.get("h", 1), size["w"], size["c"] * view.block, size.get("a"))


def as_rows(tensor_index: int, shape: Shape) -> Iterator[TensorAxes]:
    """Yield every way to read a tensor as a batch of rows."""
    squeezed = _without_spare_axes(shape)
    if len(shape) > 3 and len(squeezed) == 3 and squeezed[0] > 1 and _could_be_a_map(squeezed):
        return
    options_by_rank: dict[int, list[tuple[Shape, str]]] = {
        0: [((1, 1, 1), "nwc")],
        1: [((1, *squeezed, 1), "nwc"), ((1, 1, *squeezed), "nwc")],
        2: [((1, *squeezed), "nwc"), ((1, *squeezed), "ncw"), ((*squeezed, 1), "nwc")],
        3: [(squeezed, "nwc"), (squeezed, "ncw")],
    }
    seen = set()
    for tensor in filter(None, (read_as(tensor_index, *option) for option in options_by_rank.get(len(squeezed), []))):
        sizes = tensor.batch, tensor.width, tensor.channels
        if tensor.channels and (sizes not in seen or min(sizes[1:]) > 1):
            seen.add(sizes)
            yield tensor


def flattened(tensor_index: int, shape: Shape, rows: int) -> TensorAxes | None:
    """Return a tensor whose rows are joined end to end, as in Caffe, read as `rows` rows. None if it cannot be."""
    if not shape or not rows or prod(shape[:-2]) != 1 or not shape[-1] or shape[-1] % rows:
        return None
    return read_as(tensor_index, (prod(shape[:-1]), rows, shape[-1] // rows), "nwc")


def _without_spare_axes(shape: Shape) -> Shape:
    """Remove axes of length 1 until three are left. Runtimes with only four-axis tensors store rows that way."""
    while len(shape) > 3 and 1 in shape[2:]:
        index = shape.index(1, 2)
        shape = shape[:index] + shape[index + 1 :]
    return trimmed(shape, 3)


def _could_be_a_map(shape: Shape) -> bool:
    return any(max(grid) <= 4 * min(grid) for grid in (shape[:2], shape[1:]))
