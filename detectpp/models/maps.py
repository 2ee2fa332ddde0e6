"""Frames of feature maps: one or more tensors for each grid, in any order."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from detectpp.arrays import Shape
from detectpp.devices.plans import Sizes
from detectpp.devices.search import Coding, Head, Values
from detectpp.errors import InputError
from detectpp.geometry import Size, size_text
from detectpp.models.blocks import Block, Form, best_of, head_of, layouts, read_all
from detectpp.models.model import Model, size_ranks


class Level(NamedTuple):
    """One of a model's grids."""

    stride: int | None
    anchors: Sizes = ((1.0, 1.0),)
    scale_xy: float = 1.0
    place: int = 0  # in the model's own order


def levels(model: Model) -> list[Level]:
    """The model's grids, finest first."""
    if model.family != "anchors":
        return [Level(stride, place=place) for place, stride in enumerate(sorted(model.strides))]
    count = len(model.mask) or len(model.strides) or 1
    each, spare = divmod(len(model.anchors), count)
    if spare and not model.mask:
        raise InputError(f"{len(model.anchors)} anchors do not divide among {count} heads; give each head's `mask`")
    for key, values in (("strides", model.strides), ("scale_xy", model.scale_xy[1:] and model.scale_xy)):
        if len(values) not in (0, count):
            raise InputError(f"`{key}` has {len(values)} values; expected one for each of the {count} heads")
    by_stride = [sorted(model.strides).index(stride) for stride in model.strides] or [0]
    masks = model.mask or tuple(tuple(range(rank * each, (rank + 1) * each)) for rank in by_stride)
    by_size = size_ranks(masks, model.anchors)
    found = [
        Level(stride, tuple(model.anchors[at] for at in mask), model.scale_xy[place % len(model.scale_xy)], place)
        for place, (mask, stride) in enumerate(zip(masks, model.strides or [None] * count, strict=True))
    ]
    return sorted(found, key=lambda level: level.stride or by_size[level.place])


def box_fields(model: Model) -> int:
    """The fields of a box that is not yet decoded."""
    return 4 * model.bins if model.family == "yolov8" else 4


def match_maps(model: Model, shapes: dict[int, Shape]) -> Form | None:
    forms: list[Form] = []
    for tier in (("nchw", "nhwc"), ("nahwc", "nachw", "nhwac")):
        for axes in layouts(model, *tier):
            forms += filter(None, [_match(model, read_all(shapes, axes))])
        if forms or model.family != "anchors":
            break
    if not forms:
        return None
    form = best_of(forms, lambda form: form.classes == model.likely_classes, lambda form: _has_size(model, form))
    return _scaled(model, form)


def _match(model: Model, blocks: list[Block]) -> Form | None:
    """The heads of some blocks, finest first, still without their scale."""
    grids = sorted({block.grid for block in blocks}, key=lambda grid: grid[0] * grid[1], reverse=True)
    known = levels(model)
    if not grids or len(grids) != len(known) or 0 in grids[-1] or not _in_step(grids, known):
        return None
    heads, counts = [], set()
    for grid, level in zip(grids, known, strict=True):
        own = [_by_anchor(block, len(level.anchors)) for block in blocks if block.grid == grid]
        found = None if None in own else head_of(model, list(filter(None, own)), box_fields(model))
        if not found or (model.family == "anchors" and len(own) > 1):
            return None
        heads.append(found[0])
        counts.add((found[0].num_classes, found[1], len(own)))
    if len(counts) > 1:
        return None
    ((classes, extras, each),) = counts
    is_joined = each == 1 and (model.family == "anchors" or classes == model.likely_classes)
    most = 3 + (model.task in ("pose", "segment") or (model.task == "oriented" and model.has_objectness))
    return Form("maps", blocks[0].batch, tuple(heads), extras, may_grow=not is_joined and each < most)


def _by_anchor(block: Block, anchors: int) -> Block | None:
    """The block with an axis for the anchors, which in four dimensions share the channel axis."""
    if block.anchors > 1 or block.view.anchor_step:
        return block if block.anchors == anchors else None
    fields, spare = divmod(block.fields, anchors)
    view = block.view._replace(anchor_step=fields * block.view.field_step)
    return None if spare else block._replace(view=view, anchors=anchors, fields=fields)


def _in_step(grids: list[Size], known: list[Level]) -> bool:
    """Whether one input could give all the grids."""
    (height, width), finest = grids[0], known[0].stride
    for (rows, columns), level in zip(grids, known, strict=True):
        ratio = level.stride / finest if finest and level.stride else max(height, width) / max(rows, columns)
        if abs(height / ratio - rows) >= 1 or abs(width / ratio - columns) >= 1:
            return False
    return True


def _has_size(model: Model, form: Form) -> bool:
    with suppress(InputError):
        return bool(_input_size(model, form.heads[0], levels(model)[0].stride))
    return False


def _input_size(model: Model, finest: Head, stride: int | None) -> Size | None:
    grid, size = (finest.height, finest.width), model.input_size
    if stride and "input_size" not in model.given:
        return grid[0] * stride, grid[1] * stride
    step = stride or (size and max(size) / max(grid))
    if size and step and any(abs(side / step - cells) >= 1 for side, cells in zip(size, grid, strict=True)):
        cure = f"at stride {stride} it means {size_text((grid[0] * stride, grid[1] * stride))}" if stride else ""
        raise InputError(
            f"a grid of {size_text(grid)} does not fit an input of {size_text(size)}; "
            + (f"{cure}, so check `input_size` or `strides`" if stride else "check `input_size`, width first")
        )
    return size


def _scaled(model: Model, form: Form) -> Form:
    known = levels(model)
    size = _input_size(model, form.heads[0], known[0].stride)
    heads = [scaled_head(model, head, level, size) for head, level in zip(form.heads, known, strict=True)]
    ordered = sorted(zip(known, heads, strict=True), key=lambda pair: pair[0].place)
    return replace(form, heads=tuple(head for _, head in ordered), input_size=size)


def scaled_head(model: Model, head: Head, level: Level, input_size: Size | None) -> Head:
    """A grid's head with its family's rule, in input pixels, or in fractions if the input's size is unknown."""
    if model.family != "anchors":
        stride = float(level.stride or 1)
        head = replace(head, unit_x=stride, unit_y=stride)
        if model.family == "yolox":  # an anchor of one cell, whose offsets need no sigmoid
            return replace(head, coding=Coding.ANCHOR, anchors=((stride, stride),), box_values=Values.REGION)
        return replace(head, coding=Coding.DISTANCES, bins=model.bins)
    height, width = input_size or (1, 1)
    unit_x, unit_y, anchors = width / head.width, height / head.height, level.anchors
    if (model.anchor_units or ("cells" if model.softmax else "pixels")) == "cells":
        anchors = tuple((w * unit_x, h * unit_y) for w, h in anchors)
    elif not input_size:
        raise InputError("the anchors are in pixels, and the input's size is not known; give `input_size`")
    coding = Coding.ANCHOR_SQUARED if model.squared_sizes else Coding.ANCHOR
    return replace(head, coding=coding, anchors=anchors, unit_x=unit_x, unit_y=unit_y, scale_xy=level.scale_xy)
