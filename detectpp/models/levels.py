"""Levels of priors, from the two ways in which people write them: darknet's lists, and a table for each level."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detectpp.core import checks
from detectpp.core.vocabulary import Sizes
from detectpp.errors import InputError, about
from detectpp.models.spec import Level, ModelSpec, Priors
from detectpp.ops.priors import CLIPS, Shapes, prior_shapes, read_shifts

_SHAPE_KEYS = ("min_sizes", "max_sizes", "aspect_ratios", "flip", "order", "widths", "heights")
_DENSE_KEYS = ("fixed_sizes", "densities", "fixed_ratios")
_OWN_KEYS = ("stride", "sizes", "shifts", "points", "scale_xy", "feature_size", "step", "offset", "clip", "variances")
LEVEL_KEYS = (*_OWN_KEYS, *_SHAPE_KEYS, *_DENSE_KEYS)


def read_levels(name: str, tables: Any) -> tuple[Level, ...]:
    if not isinstance(tables, list | tuple) or not all(isinstance(table, Mapping) for table in tables):
        checks.refuse(name, tables, "a list of tables")
    levels = []
    for number, table in enumerate(tables, 1):
        with about(f"{name.rpartition('.')[2].removesuffix('s')} {number}"):
            levels.append(read_level(table, needs_grid=name != "priors.levels" or "sizes" not in table))
    return tuple(levels)


def read_level(table: Mapping[str, Any], needs_grid: bool = True) -> Level:
    """Read one level. One of anchors may leave its grid to the maps, as darknet's do."""
    checks.known_keys(table, LEVEL_KEYS)
    shapes = {key: table[key] for key in (*_SHAPE_KEYS, *_DENSE_KEYS) if key in table}
    if sum(map(bool, (shapes, "sizes" in table, "points" in table))) > 1:
        raise InputError("give only one of `points`, `sizes`, and the parameters of priorbox")
    step = checks.pair("step", table.get("step", 0), checks.not_negative)
    stride_y, stride = checks.pair("stride", table.get("stride", step), checks.not_negative)
    if needs_grid and not (stride and stride_y) and "feature_size" not in table:
        raise InputError("its grid is not known; give `feature_size`, `stride` or `step`")

    def optional(key: str, check: Any) -> Any:
        return check(key, table[key]) if key in table else None

    own = prior_shapes(**shapes) if shapes else Shapes(optional("sizes", _sizes) or (), ())
    if 0 < own.dense < len(own.sizes) and table.get("clip") != "corners":
        raise InputError("only the priors of `fixed_sizes` would be clipped; give all as a table, from priorbox")
    return Level(
        stride=stride or None,
        stride_y=stride_y if stride_y != stride else None,
        sizes=own.sizes,
        shifts=read_shifts(table.get("shifts", own.shifts if own.dense else ()), len(own.sizes)),
        points=checks.whole("points", table.get("points", 1), most=1024),
        scale_xy=checks.positive("scale_xy", table.get("scale_xy", 1)),
        feature_size=optional("feature_size", checks.size),
        step=step if all(step) else None,
        offset=optional("offset", checks.number),
        clip=optional("clip", checks.one_of(CLIPS)) or ("corners" if own.dense else None),
        variances=optional("variances", checks.variances),
    )


def _sizes(name: str, value: Any) -> Sizes:
    """Each member is a width and a height, or the side of a square."""
    pairs = [checks.several(name, member, checks.positive) for member in checks.items(value)]
    if not pairs or any(len(pair) not in (1, 2) for pair in pairs):
        checks.refuse(name, value, "a list of [width, height] pairs, or of the sides of squares")
    return tuple((pair[0], pair[-1]) for pair in pairs)


def with_strides(old: tuple[Level, ...], strides: Sequence[float]) -> tuple[Level, ...]:
    """Return levels of these strides, in this order. The finest keeps the priors of the old finest, and so on."""
    if len(strides) != len(old):
        if len({level[1:] for level in old}) > 1:
            raise InputError(f"`strides` has {len(strides)} values; expected one for each of the {len(old)} grids")
        old = (old or (Level(),))[:1] * len(strides)
    finest_first = sorted(old, key=lambda level: level.stride or 0)
    ranks = np.argsort(np.argsort(strides))
    return tuple(finest_first[rank]._replace(stride=stride) for rank, stride in zip(ranks, strides, strict=True))


def with_lists(spec: ModelSpec, lists: Mapping[str, Any]) -> Priors:
    """The spec's priors, after a change to any of darknet's lists: `anchors`, `mask`, `strides` and `scale_xy`."""
    priors, old = spec.priors, spec.priors.levels
    strides = lists.get("strides", tuple(level.stride for level in old if level.stride))
    if not spec.has_anchors:
        if "strides" not in lists:
            return priors
        is_coarse_first = len(old) > 1 and (old[0].stride or 0) > (old[-1].stride or 0)
        return replace(priors, levels=with_strides(old, sorted(strides, reverse=is_coarse_first)))

    anchors = lists.get("anchors", spec.anchors)
    if not anchors:
        return replace(priors, levels=())
    mask = lists.get("mask") or _mask(spec, anchors, lists.get("strides"))
    scales = lists.get("scale_xy", tuple(level.scale_xy for level in old) or (1.0,))
    scales = scales[:1] if len(set(scales)) == 1 else scales
    ranks = _size_ranks(mask, anchors)
    if "strides" not in lists and len(strides) != len(mask):
        strides = ()
    elif "strides" not in lists and "mask" in lists:  # larger anchors go with coarser grids
        places = np.argsort(strides)[ranks]
        strides = tuple(strides[at] for at in places)
        scales = tuple(scales[at] for at in places) if "scale_xy" not in lists and scales[1:] else scales
    for key, values in (("strides", strides), ("scale_xy", scales[1:] and scales)):
        if len(values) not in (0, len(mask)):
            raise InputError(f"`{key}` has {len(values)} values; expected one for each of the {len(mask)} heads")
    levels = [
        Level(strides[at] if strides else None, tuple(anchors[n] for n in own), scale_xy=scales[at % len(scales)])
        for at, own in enumerate(mask)
    ]
    return replace(priors, levels=tuple(levels), anchors=anchors, mask=mask)


def _mask(spec: ModelSpec, anchors: Sizes, strides: tuple[int, ...] | None) -> tuple[tuple[int, ...], ...]:
    """The spec's own mask if it still fits, or else the anchors dealt out evenly, smallest to the finest grid."""
    old = spec.priors.levels
    if spec.priors.mask and len(anchors) == len(spec.anchors) and len(strides or old) == len(old):
        return spec.priors.mask
    heads = len(strides or old) or 1
    if not strides and heads > 1 and old[0].sizes and len(anchors) % len(old[0].sizes) == 0:
        heads = len(anchors) // len(old[0].sizes)
    each, spare = divmod(len(anchors), heads)
    if spare:
        raise InputError(f"{len(anchors)} anchors do not divide among {heads} heads; give each head's `mask`")
    known = strides or [level.stride or at for at, level in enumerate(old)]
    ranks = np.argsort(np.argsort(known)) if len(known) == heads else range(heads)
    return tuple(tuple(range(rank * each, (rank + 1) * each)) for rank in ranks)


def _size_ranks(mask: tuple[tuple[int, ...], ...], anchors: Sizes) -> list[int]:
    """For each head, how many others have smaller anchors."""
    for own in mask:
        checks.mask_within(own, len(anchors))
    areas = [sum(anchors[at][0] * anchors[at][1] for at in own) / len(own) for own in mask]
    return [int(rank) for rank in np.argsort(np.argsort(areas, kind="stable"))]
