"""Builds the levels of priors, from a table for each level or from darknet's lists of anchors and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from detectpp.core import checks
from detectpp.core.vocabulary import Sizes
from detectpp.errors import InputError, about
from detectpp.models.spec import Level, ModelSpec, Priors
from detectpp.ops.priors import CLIPS, Shapes, prior_shapes, read_shifts

AnchorMasks: TypeAlias = tuple[tuple[int, ...], ...]
"""For each head, the indices of its anchors. Darknet calls these a layer's `mask`."""

_SHAPE_KEYS = ("min_sizes", "max_sizes", "aspect_ratios", "flip", "order", "widths", "heights")
_DENSE_KEYS = ("fixed_sizes", "densities", "fixed_ratios")
_GRID_KEYS = ("stride", "sizes", "shifts", "points", "scale_xy", "feature_size", "step", "offset", "clip", "variances")
LEVEL_KEYS = (*_GRID_KEYS, *_SHAPE_KEYS, *_DENSE_KEYS)


def read_levels(name: str, tables: Any) -> tuple[Level, ...]:
    """Read a list of tables, one for each level. `name` is their key, for error messages."""
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Mapping) for table in tables):
        checks.refuse(name, tables, "a list of tables")
    levels = []
    for number, table in enumerate(tables, 1):
        with about(f"{name.rpartition('.')[2].removesuffix('s')} {number}"):
            levels.append(read_level(table, needs_grid=name != "priors.levels" or "sizes" not in table))
    return tuple(levels)


def read_level(table: Mapping[str, Any], needs_grid: bool = True) -> Level:
    """Read one level's table. Without `needs_grid` it may omit its stride, as YOLO's anchor levels may."""
    checks.known_keys(table, LEVEL_KEYS)
    priorbox_keys = {key: table[key] for key in (*_SHAPE_KEYS, *_DENSE_KEYS) if key in table}
    if sum(map(bool, (priorbox_keys, "sizes" in table, "points" in table))) > 1:
        raise InputError("give only one of `points`, `sizes`, and the parameters of priorbox")
    step = checks.pair("step", table.get("step", 0), checks.not_negative)
    stride_y, stride = checks.pair("stride", table.get("stride", step), checks.not_negative)
    if needs_grid and not (stride and stride_y) and "feature_size" not in table:
        raise InputError("its grid is not known; give `feature_size`, `stride` or `step`")

    def optional(key: str, check: Any) -> Any:
        return check(key, table[key]) if key in table else None

    shapes = prior_shapes(**priorbox_keys) if priorbox_keys else Shapes(optional("sizes", _sizes) or (), ())
    if 0 < shapes.dense < len(shapes.sizes) and table.get("clip") != "corners":
        raise InputError("only the priors of `fixed_sizes` would be clipped; give all as a table, from priorbox")
    default_shifts, default_clip = (shapes.shifts, "corners") if shapes.dense else ((), None)
    return Level(
        stride=stride or None,
        stride_y=stride_y if stride_y != stride else None,
        sizes=shapes.sizes,
        shifts=read_shifts(table.get("shifts", default_shifts), len(shapes.sizes)),
        points=checks.whole("points", table.get("points", 1), most=1024),
        scale_xy=checks.positive("scale_xy", table.get("scale_xy", 1)),
        feature_size=optional("feature_size", checks.size),
        step=step if all(step) else None,
        offset=optional("offset", checks.number),
        clip=optional("clip", checks.one_of(CLIPS)) or default_clip,
        variances=optional("variances", checks.variances),
    )


def _sizes(name: str, value: Any) -> Sizes:
    """Read the sizes of priors. Each is a width and a height, or the side of a square."""
    pairs = [checks.several(name, member, checks.positive) for member in checks.items(value)]
    if not pairs or any(len(pair) not in (1, 2) for pair in pairs):
        checks.refuse(name, value, "a list of [width, height] pairs, or of the sides of squares")
    return tuple((pair[0], pair[-1]) for pair in pairs)


def with_strides(old: tuple[Level, ...], strides: Sequence[float]) -> tuple[Level, ...]:
    """Return levels with these strides, in this order.

    The finest new level keeps the priors of the finest old level, and so on.
    """
    if len(strides) != len(old):
        if len({level[1:] for level in old}) > 1:
            raise InputError(f"`strides` has {len(strides)} values; expected one for each of the {len(old)} grids")
        old = (old or (Level(),))[:1] * len(strides)
    finest_first = sorted(old, key=lambda level: level.stride or 0)
    ranks = np.argsort(np.argsort(strides))
    return tuple(finest_first[rank]._replace(stride=stride) for rank, stride in zip(ranks, strides, strict=True))


def with_darknet_lists(spec: ModelSpec, lists: Mapping[str, Any]) -> Priors:
    """Return the spec's priors after a change to any of the keys `anchors`, `mask`, `strides` and `scale_xy`."""
    if spec.has_anchors:
        return _anchor_priors(spec, lists)
    if "strides" not in lists:
        return spec.priors
    old = spec.priors.levels
    is_coarse_first = len(old) > 1 and (old[0].stride or 0) > (old[-1].stride or 0)
    return replace(spec.priors, levels=with_strides(old, sorted(lists["strides"], reverse=is_coarse_first)))


def _anchor_priors(spec: ModelSpec, lists: Mapping[str, Any]) -> Priors:
    """Return priors with one level for each anchor mask. A list that is not in `lists` comes from the spec."""
    anchors = lists.get("anchors", spec.anchors)
    if not anchors:
        return replace(spec.priors, levels=())
    anchor_masks = lists.get("mask") or _default_anchor_masks(spec, anchors, lists.get("strides"))
    strides, scales = _strides_and_scales(spec.priors.levels, lists, _size_ranks(anchor_masks, anchors))
    heads = len(anchor_masks)
    if len(scales) == 1:
        scales *= heads
    for key, values in (("strides", strides), ("scale_xy", scales)):
        if len(values) not in (0, heads):
            raise InputError(f"`{key}` has {len(values)} values; expected one for each of the {heads} heads")
    levels = []
    for head, anchor_mask in enumerate(anchor_masks):
        sizes = tuple(anchors[index] for index in anchor_mask)
        levels.append(Level(strides[head] if strides else None, sizes, scale_xy=scales[head]))
    return replace(spec.priors, levels=tuple(levels), anchors=anchors, anchor_masks=anchor_masks)


def _strides_and_scales(
    old: tuple[Level, ...], lists: Mapping[str, Any], size_ranks: list[int]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the heads' strides (empty if unknown) and their `scale_xy` (one value if all are equal)."""
    scales = lists.get("scale_xy", tuple(level.scale_xy for level in old) or (1.0,))
    if len(set(scales)) == 1:
        scales = scales[:1]
    if "strides" in lists:
        return lists["strides"], scales
    strides = tuple(level.stride for level in old if level.stride)
    if len(strides) != len(size_ranks):
        return (), scales
    if "mask" in lists:  # reorder the old levels, so that larger anchors get coarser grids
        order = np.argsort(strides)[size_ranks]
        strides = tuple(strides[index] for index in order)
        if "scale_xy" not in lists and len(scales) > 1:
            scales = tuple(scales[index] for index in order)
    return strides, scales


def _default_anchor_masks(spec: ModelSpec, anchors: Sizes, strides: tuple[int, ...] | None) -> AnchorMasks:
    """Return the spec's anchor masks if they still fit. Otherwise split the anchors evenly, finest grid first."""
    old = spec.priors.levels
    if spec.priors.anchor_masks and len(anchors) == len(spec.anchors) and len(strides or old) == len(old):
        return spec.priors.anchor_masks
    heads = len(strides) if strides else _head_count(old, len(anchors))
    per_head, remainder = divmod(len(anchors), heads)
    if remainder:
        raise InputError(f"{len(anchors)} anchors do not divide among {heads} heads; give each head's `mask`")
    coarseness = strides or [level.stride or index for index, level in enumerate(old)]
    ranks = np.argsort(np.argsort(coarseness)) if len(coarseness) == heads else range(heads)
    return tuple(tuple(range(rank * per_head, (rank + 1) * per_head)) for rank in ranks)


def _head_count(old: tuple[Level, ...], anchor_count: int) -> int:
    """Return the number of heads for new anchors. If possible, each head keeps its old number of anchors."""
    if len(old) > 1 and old[0].sizes and anchor_count % len(old[0].sizes) == 0:
        return anchor_count // len(old[0].sizes)
    return len(old) or 1


def _size_ranks(anchor_masks: AnchorMasks, anchors: Sizes) -> list[int]:
    """Return each head's rank by the mean area of its anchors. The head with the smallest anchors has rank 0."""
    areas = []
    for anchor_mask in anchor_masks:
        checks.mask_within(anchor_mask, len(anchors))
        areas.append(sum(anchors[index][0] * anchors[index][1] for index in anchor_mask) / len(anchor_mask))
    return [int(rank) for rank in np.argsort(np.argsort(areas, kind="stable"))]
