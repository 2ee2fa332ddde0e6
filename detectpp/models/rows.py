"""Frames of rows: every grid's cells in one list, or a detector's own choice of them."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt

from detectpp.arrays import Shape
from detectpp.devices.search import Coding, View
from detectpp.errors import InputError
from detectpp.geometry import Size, size_text
from detectpp.models.blocks import Form, best_of, head_of, layouts, read_all
from detectpp.models.maps import box_fields, levels, scaled_head
from detectpp.models.model import Model


def match_rows(model: Model, shapes: dict[int, Shape]) -> Form | None:
    forms = []
    # With masks, `layout` speaks of the prototypes, and here only breaks a tie.
    for axes in ("ncw", "nwc") if model.task == "segment" else layouts(model, "ncw", "nwc"):
        blocks = read_all(shapes, axes)
        if len({block.width for block in blocks}) != 1:
            continue
        widths = {True: [4], False: [box_fields(model)], None: [4, box_fields(model)]}[model.decoded]
        readings = [(found, width) for width in widths if (found := head_of(model, blocks, width))]
        if readings:
            (head, extras), width = readings[0]  # the values may still show that it is raw
            kind = "raw rows" if width > 4 or model.decoded is False else "rows"
            known = head.num_classes == model.likely_classes or (model.end_to_end and head.num_classes == 2)
            may_grow = len(blocks) == 1 and not known and model.family != "anchors"
            forms.append(Form(kind, blocks[0].batch, (head,), extras, may_grow=may_grow))
    if not forms:
        return None
    return best_of(
        forms,
        lambda form: model.end_to_end and may_be_listed(form) and not sizes_with(model, form.heads[0].rows),
        lambda form: form.classes == model.likely_classes,
        lambda form: model.end_to_end and may_be_listed(form) and _fields_last(form),
        lambda form: bool(sizes_with(model, form.heads[0].rows)),
        lambda form: _fields_last(form) == (model.layout == "nhwc") and model.layout != "auto",
        lambda form: _fields_last(form) and model.family != "yolov8" and not _is_square(shapes),
        lambda form: form.heads[0].rows > 2 * (form.classes + form.extras + 4),
    )


def _fields_last(form: Form) -> bool:
    return form.heads[0].boxes.field_step == 1


def _is_square(shapes: dict[int, Shape]) -> bool:
    return all(shape[-1:] == shape[-2:-1] for shape in shapes.values())


def may_be_listed(form: Form) -> bool:
    """Whether the rows could be a box, a score and a class, as they are after a model's own selection."""
    head = form.heads[0]
    is_joined = head.boxes.tensor == head.scores.tensor
    return form.kind == "rows" and form.classes == 2 and is_joined and not head.objectness


def as_listed(form: Form) -> Form:
    head = replace(form.heads[0], num_classes=1, class_ids=form.heads[0].scores.skip(1))
    return replace(form, kind="listed rows", heads=(head,))


def _anchors_by_stride(model: Model) -> dict[int, int]:
    return {level.stride: len(level.anchors) for level in levels(model) if level.stride}


def _count(anchors: dict[int, int], size: Size) -> int:
    return sum(count * -(-size[0] // stride) * -(-size[1] // stride) for stride, count in anchors.items())


def row_count(model: Model, size: Size) -> int:
    return _count(_anchors_by_stride(model), size)


def _could_give(model: Model, size: Size, rows: int) -> bool:
    """Whether such an input gives the rows in this model, or in one with a grid more or less at either end."""
    anchors = _anchors_by_stride(model)
    each = max(anchors.values())
    strides = [min(anchors) // 2 or 1, *anchors, max(anchors) * 2]
    spans = [strides[first:stop] for first in range(3) for stop in range(len(strides) - 2, len(strides) + 1)]
    return any(_count(dict.fromkeys(span, each), size) == rows for span in spans)


def sizes_with(model: Model, rows: int) -> list[Size]:
    """The inputs, in whole cells of the coarsest grid and at most eight times as long as wide, with these rows."""
    anchors = _anchors_by_stride(model)
    if not anchors:
        return []
    stride = max(anchors)
    cells, spare = divmod(rows, _count(anchors, (stride, stride)))
    shorts = [side for side in range(isqrt(cells), 0, -1) if not spare and cells % side == 0 and cells <= 8 * side**2]
    sizes = [(short * stride, cells // short * stride) for short in shorts]
    return list(dict.fromkeys(size for wide in sizes for size in (wide, wide[::-1])))


def input_size(model: Model, form: Form, shown: Size | None = None) -> tuple[Size | None, str]:
    """The input behind some rows, with a note if it was assumed; or None, with the reason.

    `shown` is the size that the boxes themselves point to.
    """
    count, size = form.heads[0].rows, model.input_size
    fitting = sizes_with(model, count) if form.kind != "listed rows" else []
    square = next((fit for fit in fitting if fit[0] == fit[1]), None)
    hint = f"`input_size`, such as {size_text(shown or fitting[0])}" if fitting else "`input_size`"
    if size and "input_size" in model.given:
        if shown and size in fitting and shown != size:
            raise InputError(f"the boxes follow the grid of another input than {size_text(size)}; check {hint}")
        is_refuted = count > 100 and (shown or square) and not _could_give(model, size, count)
        if is_refuted or (form.kind == "raw rows" and row_count(model, size) != count):
            gives = f"{size_text(size)} gives {row_count(model, size)}"
            raise InputError(f"there are {count} rows, but an input of {gives}; check {hint}")
        return size, ""
    if form.prototypes:
        stride = min(model.strides, default=8) // 2
        return (form.prototypes.height * stride, form.prototypes.width * stride), ""
    if form.kind == "listed rows" or not model.strides:
        return size, "" if size else "the input's size is not known; give `input_size`"
    if size and row_count(model, size) == count and shown in (None, size):
        return size, ""
    if square and shown in (None, square):
        return square, f"assuming `input_size` {size_text(square)}, the square that gives {count} rows"
    return None, f"the input's size does not follow from {count} rows; give {hint}"


def as_grids(model: Model, form: Form, size: Size) -> Form:
    """Raw rows as the grids that they were joined from: finest first, and in each the anchors outermost."""
    if model.family == "anchors" and not model.squared_sizes:
        raise InputError("the rows hold raw offsets in an order that darknet does not fix; export the heads as maps")
    whole, heads, first = form.heads[0], [], 0
    for level in levels(model):
        height, width = (-(-side // (level.stride or 1)) for side in size)
        views: dict[str, View | None] = {}
        for role in ("boxes", "scores", "objectness", "extras"):
            view = getattr(whole, role)
            views[role] = view and view.skip(cells=first)._replace(anchor_step=height * width * view.cell_step)
        head = replace(whole, height=height, width=width, **views)  # type: ignore[arg-type]
        heads.append(scaled_head(model, head, level, size))
        first += heads[-1].rows
    return replace(form, heads=tuple(heads), input_size=size)


def as_decoded(form: Form, corners: bool, unit: Sequence[float]) -> Form:
    coding = Coding.CORNERS if corners else Coding.CENTRE
    return replace(form, heads=(replace(form.heads[0], coding=coding, unit_y=unit[0], unit_x=unit[1]),))
