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
from detectpp.ops.execute import cached_plan, execute

CLIPS = ("none", "corners", "size")
_MAX_DENSITY = 32


class Priors(NamedTuple):
    """The result of `priorbox`, with one row for each prior."""

    boxes: Tensor  # x1, y1, x2, y2
    variances: Tensor  # for x, y, width and height


class Shapes(NamedTuple):
    """The priors of one cell, in input pixels."""

    sizes: Sizes
    shifts: Sizes  # of each prior's centre from the cell's centre, as x and y
    dense: int = 0  # the number of priors, at the start, that come from `fixed_sizes`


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
    """Return the prior boxes of one SSD layer and their variances, as `Priors` with two `(H·W·P, 4)` arrays.

    `feature_size` is `(H, W)`, and each cell has P priors. The rows are ordered by the cell's row, then its column,
    then the prior. Boxes are x1, y1, x2, y2 in fractions of `input_size`, or in input pixels if `normalize` is False.
    Cell j is centred on (j + `offset`)·`step`. If either step is 0, both are `input_size` divided by `feature_size`.

    Sizes are in input pixels, and ratios are width / height. A cell's priors are, in order:

    - For each s of `fixed_sizes` and its d of `densities`: d by d shifted copies for each of `fixed_ratios`, or else
      for 1 and each of `aspect_ratios`. Their corners are always clipped.
    - For each m of `min_sizes`: a square of side m, a square of side √(m·max) if there are `max_sizes`, and a box of
      area m² for each of `aspect_ratios`. `flip` adds the inverse of each ratio. `order="max_last"` moves the second
      square to the end.
    - Or, in place of `min_sizes`: one box for each of `widths` and `heights`.

    `shifts` has an x and a y for each prior that is not from `fixed_sizes`, and moves it from the cell's centre. `clip`
    is `none`, `corners` to clip the boxes to the input, or `size` to limit their sizes to the input's. `variances` is
    one number or four.
    """
    shapes = prior_shapes(
        min_sizes, max_sizes, aspect_ratios, flip, order, widths, heights, shifts, fixed_sizes, densities, fixed_ratios
    )
    plan = _plan(feature_size, input_size, shapes, step, offset, clip, variances, normalize)
    num_priors = plan.height * plan.width * len(shapes.sizes)
    return Priors(*execute(plan, [], (num_priors, 4), device, dtypes=(np.float32, np.float32)))


@cached_plan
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
    """Check the parameters of `priorbox`, and return the plan."""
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


@cached_plan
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
    ratios = _distinct_ratios(checks.several("aspect_ratios", aspect_ratios, checks.positive), flip)
    fixed_ratios = checks.several("fixed_ratios", fixed_ratios, checks.positive)
    dense = _dense_shapes(
        checks.several("fixed_sizes", fixed_sizes, checks.positive),
        checks.several("densities", densities, partial(checks.whole, most=_MAX_DENSITY)),
        fixed_ratios or (1.0, *ratios),
    )
    if fixed_ratios and not dense.sizes:
        raise InputError("`fixed_ratios` are for `fixed_sizes`; give those, or `aspect_ratios`")
    min_sizes = checks.several("min_sizes", min_sizes, checks.positive)
    max_sizes = checks.several("max_sizes", max_sizes, checks.positive)
    widths = checks.several("widths", widths, checks.positive)
    heights = checks.several("heights", heights, checks.positive)
    is_max_last = checks.choice("order", order, ("max_first", "max_last")) == "max_last"
    has_only_fixed_sizes = dense.sizes and not (min_sizes or max_sizes or widths or heights)
    sizes = () if has_only_fixed_sizes else _prior_sizes(min_sizes, max_sizes, ratios, is_max_last, widths, heights)
    centre_shifts = read_shifts(shifts, len(sizes)) or ((0.0, 0.0),) * len(sizes)
    return Shapes(dense.sizes + sizes, dense.shifts + centre_shifts, dense.dense)


def read_shifts(value: object, priors: int) -> Sizes:
    """Return an `(x, y)` shift for each prior, from a list of pairs or a flat list. An empty list gives no shifts."""
    flat = [checks.number("shifts", number) for item in checks.items(value) for number in checks.items(item)]
    if len(flat) not in (0, 2 * priors):
        raise InputError(f"`shifts` has {len(flat)} numbers; expected an x and a y for each of {priors} priors")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def _dense_shapes(sides: tuple[float, ...], densities: tuple[int, ...], ratios: tuple[float, ...]) -> Shapes:
    """Return the priors for `fixed_sizes`.

    The copies of one size are a whole number of pixels apart, and are centred on the cell as nearly as that allows.
    """
    if len(sides) != len(densities):
        raise InputError(f"there are {len(sides)} `fixed_sizes` and {len(densities)} `densities`; give as many of each")
    sizes, shifts = [], []
    for side, density in zip(sides, densities, strict=True):
        gap = side // density
        offsets = [gap * (index + 0.5) - side / 2 for index in range(density)]
        for ratio, y, x in product(ratios, offsets, offsets):
            sizes.append((side * math.sqrt(ratio), side / math.sqrt(ratio)))
            shifts.append((x, y))
    return Shapes(tuple(sizes), tuple(shifts), len(sizes))


def _distinct_ratios(aspect_ratios: tuple[float, ...], flip: bool) -> list[float]:
    """Return the aspect ratios without 1 and without duplicates. With `flip`, each is followed by its inverse."""
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - listed) >= 1e-6 for listed in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    return ratios[1:]


def _prior_sizes(
    min_sizes: tuple[float, ...],
    max_sizes: tuple[float, ...],
    ratios: list[float],
    max_last: bool,
    widths: tuple[float, ...],
    heights: tuple[float, ...],
) -> Sizes:
    """Return the width and height of each prior that does not come from `fixed_sizes`."""
    if bool(min_sizes) == bool(widths or heights) or (not min_sizes and (max_sizes or ratios)):
        raise InputError("give either `min_sizes`, with any `max_sizes` and `aspect_ratios`, or `widths` and `heights`")
    if len(widths) != len(heights):
        raise InputError(f"there are {len(widths)} `widths` and {len(heights)} `heights`; give as many of each")
    if max_sizes and (len(max_sizes) != len(min_sizes) or any(np.less(max_sizes, min_sizes))):
        checks.refuse("max_sizes", list(max_sizes), f"one for each of `min_sizes` {list(min_sizes)}, and no smaller")
    shapes = list(zip(widths, heights, strict=True))
    for index, size in enumerate(min_sizes):
        others = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(size * max_sizes[index])
            others.insert(len(others) if max_last else 0, (side, side))
        shapes += [(size, size), *others]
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
    """Return a copy of the anchors for each cell of a grid, shifted to that cell.

    `anchors` is `(A, 4)`, as x1, y1, x2, y2 in pixels around the origin. Along each axis, cell j shifts them by (j +
    `offset`)·`stride`. A `grid_size` of 0 means `feature_size`, and a `stride` of 0 means `input_size` divided by the
    grid size.

    For a grid of GH by GW cells, the result is `(GH·GW·A, 4)` in input pixels. It is ordered by the cell's row, then
    its column, then the anchor. If `flatten` is False, its shape is `(GH, GW, A, 4)`.
    """
    if getattr(anchors, "dtype", None) == np.float16:
        anchors = arrays.activations("the anchor array", anchors)
    else:
        anchors = arrays.reals("the anchor array", anchors)
    plan, shape = _grid_plan(anchors.shape, feature_size, input_size, grid_size, stride, offset, flatten)
    return execute(plan, [anchors], shape, device, out)[0]


@cached_plan
def _grid_plan(
    anchors_shape: Shape,
    feature_size: Pair,
    input_size: Pair | None,
    grid_size: Pair,
    stride: Pair,
    offset: Number,
    flatten: bool,
) -> tuple[PriorGrid, Shape]:
    """Check the parameters of `priorgrid`, and return the plan and the shape of the result."""
    arrays.check_axes("the anchor array", anchors_shape, "anchors", 4)
    feature = checks.size("feature_size", feature_size)
    grid = checks.pair("grid_size", grid_size, checks.index)
    height, width = grid[0] or feature[0], grid[1] or feature[1]
    stride_y, stride_x = checks.pair("stride", stride, checks.not_negative)
    if not (stride_y and stride_x):
        if input_size is None:
            raise InputError("the stride is not known; give `stride` or `input_size`")
        input_height, input_width = checks.size("input_size", input_size)
        stride_y, stride_x = stride_y or input_height / height, stride_x or input_width / width
    num_anchors = anchors_shape[0]
    plan = PriorGrid(height, width, num_anchors, stride_y, stride_x, checks.number("offset", offset))
    return plan, (height * width * num_anchors, 4) if flatten else (height, width, num_anchors, 4)
