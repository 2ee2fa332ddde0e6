"""Makes tables of priors, from a model's levels or from the array that the caller gave."""

from functools import lru_cache

import numpy as np

from detectpp import ops
from detectpp.core import arrays
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.devices import DeviceChoice
from detectpp.devices.decode_plan import PRIOR
from detectpp.devices.reference import maths
from detectpp.errors import InputError
from detectpp.models.spec import Level, ModelSpec, RowOrder, SizeUnit, Step


def step_of(spec: ModelSpec, level: Level, grid: Size, input_size: Size) -> tuple[float, float]:
    """Return the distance from one cell to the next in input pixels, as `(x, y)`."""
    if level.step:
        return level.step[1], level.step[0]
    if level.stride and spec.priors.step == Step.STRIDE:
        return level.stride, level.stride_y or level.stride
    if spec.priors.step == Step.WHOLE:
        return input_size[1] // grid[1], input_size[0] // grid[0]
    return input_size[1] / grid[1], input_size[0] / grid[0]


def first_cell(spec: ModelSpec, level: Level, grid: Size, input_size: Size) -> Array:
    """Return the priors of a grid's top left cell."""
    step, (height, width) = step_of(spec, level, grid, input_size), input_size
    units = {
        SizeUnit.PIXELS: (1.0, 1.0),
        SizeUnit.CELLS: step,
        SizeUnit.INPUT: (width, height),
        SizeUnit.SHORTER_SIDE: (min(input_size), min(input_size)),
    }
    sizes = np.multiply(level.sizes or 0.0, units[spec.size_unit])
    priors = np.empty(level.priors_per_cell, PRIOR)
    priors["point"] = np.multiply(step, spec.priors.offset if level.offset is None else level.offset)
    priors["point"] += level.shifts or 0
    priors["stride"] = step
    priors["size"] = np.minimum(sizes, (width, height)) if spec.priors.clip_of(level) == "size" else sizes
    priors["variances"] = level.variances or spec.priors.variances
    return priors


@lru_cache(maxsize=32)
def table(spec: ModelSpec, levels: tuple[Level, ...], input_size: Size, order: RowOrder) -> Array:
    """Return one prior for each row, in input pixels."""
    if spec.priors.table:
        corners, variances = given_table(spec)
        priors = np.zeros(len(corners), PRIOR)
        priors["variances"] = variances
        return _with_corners(priors, corners * np.tile(input_size[::-1], 2))
    return np.concatenate([_level_table(spec, level, input_size, order) for level in levels])


def _level_table(spec: ModelSpec, level: Level, input_size: Size, order: RowOrder) -> Array:
    grid = level.grid(input_size)
    first = first_cell(spec, level, grid, input_size)
    priors = np.tile(first.view(np.float32), (grid[0] * grid[1], 1)).view(PRIOR)
    priors["point"] += maths.cell_positions(*grid)[:, None] * first["stride"]
    priors = (priors if order == RowOrder.CELL_MAJOR else priors.T).ravel()
    if spec.priors.clip_of(level) != "corners":
        return priors
    corners = maths.corners(priors["point"], priors["size"])
    return _with_corners(priors, corners.clip(0, np.tile(input_size[::-1], 2)))


def _with_corners(priors: Array, corners: Array) -> Array:
    """Set the priors' points and sizes from these corners, in place, and return the priors."""
    priors["point"], priors["size"] = (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]
    return priors


@lru_cache(maxsize=32)
def given_table(spec: ModelSpec) -> Array:
    """Return the caller's priors as `(2, P, 4)`: their corners in fractions of the input, and their variances."""
    return np.concatenate([_read_given(spec, array) for array in spec.priors.table], axis=1)


def _read_given(spec: ModelSpec, array: Array) -> Array:
    """Validate one array of the caller's priors, and return it as `(2, P, 4)`."""
    priors: Array = arrays.reals("`priors`", array)
    shape, form = arrays.trimmed(priors.shape, 2), spec.priors.table_form
    if len(shape) == 2 and shape[1] == 4 and shape[0] and (form or priors.shape != (1, 2, 4)):
        boxes = priors.reshape(shape)
        if not form:
            raise InputError(f"`priors` of shape {priors.shape} need `prior_form`: xyxy, cxcywh or cycxhw")
        if form != "xyxy":
            boxes = boxes if form == "cxcywh" else boxes[:, [1, 0, 3, 2]]
            boxes = maths.corners(boxes[:, :2], boxes[:, 2:])
        priors = np.stack([boxes, np.broadcast_to(np.array(spec.priors.variances, np.float32), boxes.shape)])
    elif shape[:1] == (2,) and shape[2:] in ((), (4,), (1,)) and priors.size and priors.size % 8 == 0:
        priors = priors.reshape(2, -1, 4)
    else:
        raise InputError(f"`priors` has shape {priors.shape}; expected (2, P, 4), (1, 2, 4P), or (P, 4)")
    if not np.isfinite(priors).all() or np.median(np.abs(priors[0])) > 2:
        raise InputError(f"`priors` reach {np.abs(priors[0]).max():g}; expected fractions of the input, not pixels")
    return priors


def prior_boxes(spec: ModelSpec, device: DeviceChoice, normalize: bool = True) -> Array:
    """Return a model's priors as `(2, P, 4)`, level after level, as the `priorbox` operator makes them."""
    if spec.priors.table:
        return given_table(spec)
    if not spec.has_sized_priors or not spec.priors.levels or not all(level.sizes for level in spec.priors.levels):
        raise InputError(f"{spec.name} has no levels of priors with sizes; give a `model` that has, such as ssd300")
    if not spec.input_size or not all(level.stride or level.feature_size for level in spec.priors.levels):
        raise InputError("the priors depend on the input's size and the strides; give `input_size`")
    tables, gains = [], np.repeat([spec.box.centre.gain, spec.box.size.gain], 2)
    for level in spec.priors.levels:
        grid = level.grid(spec.input_size)
        first = first_cell(spec, level, grid, spec.input_size)
        tables.append(
            ops.priorbox(
                feature_size=grid,
                input_size=spec.input_size,
                widths=first["size"][:, 0].tolist(),
                heights=first["size"][:, 1].tolist(),
                shifts=np.ravel(level.shifts).tolist(),
                step=step_of(spec, level, grid, spec.input_size)[::-1],
                offset=spec.priors.offset if level.offset is None else level.offset,
                clip=spec.priors.clip_of(level),
                variances=(first["variances"][0] * gains).tolist(),
                normalize=normalize,
                device=device,
            )
        )
    return np.concatenate(tables, axis=1)
