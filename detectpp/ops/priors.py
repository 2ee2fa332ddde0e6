"""Prior boxes and anchor grids."""

import math
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from detectpp.core import arrays, checks
from detectpp.core.array_types import Shape, Tensor
from detectpp.core.checks import Number, Numbers, Pair
from detectpp.core.vocabulary import Sizes
from detectpp.devices import DeviceChoice
from detectpp.devices.plans import PriorBox, PriorGrid
from detectpp.errors import InputError
from detectpp.ops.execute import execute, remembered

CLIPS = ("none", "corners", "size")
_SIZES = ("min_sizes", "max_sizes", "widths", "heights")
_MOST_DENSITY = 32


class Priors(NamedTuple):
    boxes: Tensor
    variances: Tensor


class Shapes(NamedTuple):
    """The priors of one cell."""

    sizes: Sizes
    shifts: Sizes  # of their centres, as x and y
    dense: int = 0  # how many of the first come from `fixed_sizes`


def priorbox(
    *,
    feature_size: Pair,
    input_size: Pair,
    min_sizes: Numbers = (),
    max_sizes: Numbers = (),
    aspect_ratios: Numbers = (),
    flip: bool = True,
    order: str = "max_first",
    widths: Numbers = (),
    heights: Numbers = (),
    shifts: Numbers = (),
    fixed_sizes: Numbers = (),
    densities: Numbers = (),
    fixed_ratios: Numbers = (),
    step: Pair = (0, 0),
    offset: Number = 0.5,
    clip: str = "none",
    variances: Numbers = (0.1,),
    normalize: bool = True,
    device: DeviceChoice = None,
) -> Priors:
    """The priors of one SSD layer: P shapes on each cell, as two `(H·W·P, 4)` arrays.

    The shapes come from `min_sizes`, `max_sizes` and `aspect_ratios` (width / height), or are listed by
    `widths` and `heights`, all in input pixels. `shifts` moves each of those by an x and a y from the cell's centre.
    Before them come `fixed_sizes`, each repeated on a square of `densities` by `densities` places, with `fixed_ratios`
    or else `aspect_ratios`; their corners are always clipped. `clip` is `none`, `corners` or `size`.
    """
    centred = min_sizes, max_sizes, aspect_ratios, flip, order, widths, heights
    shapes = prior_shapes(*centred, shifts, fixed_sizes, densities, fixed_ratios)
    plan = _plan(feature_size, input_size, shapes, step, offset, clip, variances, normalize)
    return Priors(
        *execute(plan, [], (plan.height * plan.width * len(shapes.sizes), 4), device, dtypes=[np.float32] * 2)
    )


@remembered
def _plan(
    feature_size: Pair,
    input_size: Pair,
    shapes: Shapes,
    step: Pair,
    offset: Number,
    clip: str,
    variances: Numbers,
    normalize: bool,
) -> PriorBox:
    height, width = checks.size("feature_size", feature_size)
    input_height, input_width = checks.size("input_size", input_size)
    sizes = shapes.sizes
    if checks.choice("clip", clip, CLIPS) == "size":
        sizes = tuple((min(w, input_width), min(h, input_height)) for w, h in sizes)
    steps = checks.pair("step", step, checks.not_negative)
    step_y, step_x = steps if all(steps) else (input_height / height, input_width / width)
    return PriorBox(
        height=height,
        width=width,
        shapes=tuple(size + shift for size, shift in zip(sizes, shapes.shifts, strict=True)),
        clipped_shapes=len(sizes) if clip == "corners" else shapes.dense,
        variance=checks.variances("variances", variances),
        step_y=step_y,
        step_x=step_x,
        offset=checks.number("offset", offset),
        input_height=input_height,
        input_width=input_width,
        normalize=bool(normalize),
    )


@remembered
def prior_shapes(
    min_sizes: Numbers = (),
    max_sizes: Numbers = (),
    aspect_ratios: Numbers = (),
    flip: bool = True,
    order: str = "max_first",
    widths: Numbers = (),
    heights: Numbers = (),
    shifts: Numbers = (),
    fixed_sizes: Numbers = (),
    densities: Numbers = (),
    fixed_ratios: Numbers = (),
) -> Shapes:
    """Return a cell's priors, from the parameters of `priorbox`."""
    ratios = _ratios(checks.several("aspect_ratios", aspect_ratios, checks.positive), flip)
    own_ratios = checks.several("fixed_ratios", fixed_ratios, checks.positive)
    dense = _dense_shapes(
        checks.several("fixed_sizes", fixed_sizes, checks.positive),
        checks.several("densities", densities, partial(checks.whole, most=_MOST_DENSITY)),
        own_ratios or (1.0, *ratios),
    )
    if own_ratios and not dense.sizes:
        raise InputError("`fixed_ratios` are for `fixed_sizes`; give those, or `aspect_ratios`")
    least, most, listed_widths, listed_heights = (
        checks.several(name, value, checks.positive)
        for name, value in zip(_SIZES, (min_sizes, max_sizes, widths, heights), strict=True)
    )
    is_max_last = checks.choice("order", order, ("max_first", "max_last")) == "max_last"
    has_more = least or most or listed_widths or listed_heights or not dense.sizes
    sizes = _shapes(least, most, ratios, is_max_last, listed_widths, listed_heights) if has_more else ()
    moved = read_shifts(shifts, len(sizes)) or ((0.0, 0.0),) * len(sizes)
    return Shapes(dense.sizes + sizes, dense.shifts + moved, dense.dense)


def read_shifts(value: object, priors: int) -> Sizes:
    """Return an x and a y for each prior, or none at all, from pairs or from a flat list."""
    flat = [checks.number("shifts", number) for item in checks.items(value) for number in checks.items(item)]
    if len(flat) not in (0, 2 * priors):
        raise InputError(f"`shifts` has {len(flat)} numbers; expected an x and a y for each of {priors} priors")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def _dense_shapes(sides: tuple[float, ...], densities: tuple[int, ...], ratios: tuple[float, ...]) -> Shapes:
    """A size's copies are a whole number of pixels apart, and centred on the cell as nearly as that allows."""
    if len(sides) != len(densities):
        raise InputError(f"there are {len(sides)} `fixed_sizes` and {len(densities)} `densities`; give as many of each")
    sizes, shifts = [], []
    for side, density in zip(sides, densities, strict=True):
        gap = side // density
        places = [gap * (at + 0.5) - side / 2 for at in range(density)]
        for ratio, y, x in product(ratios, places, places):
            sizes.append((side * math.sqrt(ratio), side / math.sqrt(ratio)))
            shifts.append((x, y))
    return Shapes(tuple(sizes), tuple(shifts), len(sizes))


def _ratios(given: tuple[float, ...], flip: bool) -> list[float]:
    ratios = [1.0]
    for ratio in given:
        if all(abs(ratio - listed) >= 1e-6 for listed in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios[1:]


def _shapes(
    min_sizes: tuple[float, ...],
    max_sizes: tuple[float, ...],
    ratios: list[float],
    max_last: bool,
    widths: tuple[float, ...],
    heights: tuple[float, ...],
) -> Sizes:
    if bool(min_sizes) == bool(widths or heights) or (not min_sizes and (max_sizes or ratios)):
        raise InputError("give either `min_sizes`, with any `max_sizes` and `aspect_ratios`, or `widths` and `heights`")
    if len(widths) != len(heights):
        raise InputError(f"there are {len(widths)} `widths` and {len(heights)} `heights`; give as many of each")
    if max_sizes and (len(max_sizes) != len(min_sizes) or any(np.less(max_sizes, min_sizes))):
        checks.refuse("max_sizes", list(max_sizes), f"one for each of `min_sizes` {list(min_sizes)}, and no smaller")
    shapes = list(zip(widths, heights, strict=True))
    for at, size in enumerate(min_sizes):
        between = [(side := math.sqrt(size * max_sizes[at]), side)] if max_sizes else []
        oblongs = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        shapes += [(size, size), *(oblongs + between if max_last else between + oblongs)]
    return tuple(shapes)


def priorgrid(
    anchors: Tensor,
    *,
    feature_size: Pair,
    input_size: Pair | None = None,
    grid_size: Pair = (0, 0),
    stride: Pair = (0, 0),
    offset: Number = 0.5,
    flatten: bool = True,
    device: DeviceChoice = None,
    out: Tensor | None = None,
) -> Tensor:
    """Move `(A, 4)` anchors, in pixels around the origin, to each cell of a grid.

    On each axis a `grid_size` of 0 means `feature_size`, and a `stride` of 0 means `input_size` over the
    grid size. The result is `(GH·GW·A, 4)`, or `(GH, GW, A, 4)` without `flatten`.
    """
    is_half = getattr(anchors, "dtype", None) == np.float16
    anchors = (arrays.activations if is_half else arrays.reals)("the anchor array", anchors)
    plan, shape = _grid_plan(anchors.shape, feature_size, input_size, grid_size, stride, offset, flatten)
    return execute(plan, [anchors], shape, device, out)[0]


@remembered
def _grid_plan(
    anchors: Shape,
    feature_size: Pair,
    input_size: Pair | None,
    grid_size: Pair,
    stride: Pair,
    offset: Number,
    flatten: bool,
) -> tuple[PriorGrid, Shape]:
    arrays.check_axes("the anchor array", anchors, "anchors", 4)
    feature, grid = (
        checks.size("feature_size", feature_size),
        checks.pair("grid_size", grid_size, checks.index),
    )
    height, width = grid[0] or feature[0], grid[1] or feature[1]
    stride_y, stride_x = checks.pair("stride", stride, checks.not_negative)
    if not (stride_y and stride_x):
        if input_size is None:
            raise InputError("the stride is not known; give `stride` or `input_size`")
        input_height, input_width = checks.size("input_size", input_size)
        stride_y, stride_x = stride_y or input_height / height, stride_x or input_width / width
    count = anchors[0]
    plan = PriorGrid(height, width, count, stride_y, stride_x, checks.number("offset", offset))
    return plan, (height * width * count, 4) if flatten else (height, width, count, 4)
