"""Which form of a model a frame's shapes are. Tensors are matched by shape, never by position."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt, prod

from detectpp.arrays import Shape, trimmed
from detectpp.errors import InputError
from detectpp.models import maps, rows
from detectpp.models.blocks import Block, Form, NoFit, best_of, extra_fields, layouts, read_as
from detectpp.models.model import Model
from detectpp.models.ssd import match_ssd


def match(model: Model, shapes: Sequence[Shape]) -> Form:
    if model.family == "ssd":
        form = match_ssd(model, shapes) if len(shapes) == 2 else None
    else:
        form = _match_yolo(model, dict(enumerate(shapes)))
    if not form:
        raise NoFit(f"found {shapes_text(shapes)}, but {model.name} takes {_expected(model)}")
    return form


def shapes_text(shapes: Sequence[Shape]) -> str:
    return " and ".join(filter(None, [", ".join(map(str, shapes[:-1])), *map(str, shapes[-1:])])) or "no tensor"


def most_tensors(model: Model) -> int:
    """How many tensors the model's longest form has."""
    each = 1 if model.family == "anchors" else 4
    return 2 if model.family == "ssd" else max(len(maps.levels(model)), 1) * each + (model.task == "segment")


def _match_yolo(model: Model, shapes: dict[int, Shape]) -> Form | None:
    prototypes = _prototypes(model, shapes) if model.task == "segment" else None
    if prototypes:
        del shapes[prototypes.view.tensor]
    elif model.task == "segment":
        return None
    shapes = {at: _unflattened(model, shape) for at, shape in shapes.items()}
    form = None
    if model.family != "detr" and (len(shapes) > 1 or any(len(s) > 3 or _is_map(model, s) for s in shapes.values())):
        form = maps.match_maps(model, shapes)
    if not form and (len(shapes) == 1 or model.family != "anchors"):
        shapes = {at: _without_unit_side(shape) for at, shape in shapes.items()}
        form = None if any(_is_map(model, shape) for shape in shapes.values()) else rows.match_rows(model, shapes)
    if not form or not prototypes:
        return form
    finer = form.kind != "maps" or all(head.width < prototypes.width for head in form.heads)
    return replace(form, prototypes=prototypes) if finer and prototypes.batch == form.batch else None


def _prototypes(model: Model, shapes: dict[int, Shape]) -> Block | None:
    """The largest map with a channel for each mask coefficient."""
    blocks = [read_as(at, shape, axes) for at, shape in shapes.items() for axes in layouts(model, "nchw", "nhwc")]
    fitting = [block for block in blocks if block and block.fields == model.mask_channels]
    fitting = [block for block in fitting if 0 < max(block.grid) <= 16 * min(block.grid)]
    most = max((prod(block.grid) for block in fitting), default=0)
    return best_of(fitting, lambda block: prod(block.grid) == most) if fitting else None


def _is_map(model: Model, shape: Shape) -> bool:
    """Whether a tensor is a feature map, though it could pass for a batch of rows."""
    has_batch_axis = len(shape) > 3
    shape = trimmed(shape, 3)
    if len(shape) != 3 or shape[0] <= 1 or (model.family == "detr" and not has_batch_axis):
        return len(shape) > 3
    classes, box = model.likely_classes or 0, maps.box_fields(model)
    joined = box + model.has_objectness + classes + extra_fields(model, 0)
    expected = {len(level.anchors) * joined for level in maps.levels(model)} | {box, classes}
    for channels, *grid in (shape, shape[::-1]):
        could_be = channels <= 2048 and (
            has_batch_axis or (grid[0] == grid[1] and not rows.sizes_with(model, channels))
        )
        most = 16 if has_batch_axis and not rows.sizes_with(model, max(grid)) else 4  # times as long as wide
        if max(grid) <= most * min(grid) and (could_be or channels in expected):
            return True
    return False


def _without_unit_side(shape: Shape) -> Shape:
    """Runtimes that know only four axes store rows as a map one cell high, or wide."""
    return (*shape[:2], max(shape[2:])) if len(shape) == 4 and min(shape[2:]) == 1 and max(shape[2:]) > 16 else shape


def _unflattened(model: Model, shape: Shape) -> Shape:
    """OpenVINO's RegionYolo flattens a softmax head to `(batch, values)`."""
    if len(shape) != 2 or not model.softmax or not model.likely_classes or model.family != "anchors":
        return shape
    level = maps.levels(model)[0]
    channels = len(level.anchors) * (5 + model.likely_classes)
    grid = (isqrt(shape[1] // channels),) * 2
    if model.input_size and level.stride and "input_size" in model.given:
        grid = (model.input_size[0] // level.stride, model.input_size[1] // level.stride)
    return (shape[0], channels, *grid) if channels * prod(grid) == shape[1] else shape


def _expected(model: Model) -> str:
    if model.family == "ssd":
        return "two tensors, (1, priors, 4) and (1, priors, classes)"
    known, classes = maps.levels(model), model.likely_classes or 80
    rest = model.has_objectness + classes + extra_fields(model, 0)
    size = model.input_size or (416, 416)
    forms = []
    if known:
        grids = [
            [side // (level.stride or 32 >> len(known) - 1 - at or 1) for side in size]
            for at, level in enumerate(known)
        ]
        shapes = [
            (1, len(level.anchors) * (maps.box_fields(model) + rest), *grid)
            for level, grid in zip(known, grids, strict=True)
        ]
        split = "" if model.family == "anchors" else ", joined or split by role"
        forms.append(f"{len(known)} head{'s' * (len(known) > 1)} such as {', '.join(map(str, shapes))}{split}")
    if model.end_to_end:
        forms.insert(0, f"rows such as {(1, 300, 6 + extra_fields(model, 0))}")
    else:
        count = rows.row_count(model, size) or "N"
        forms.append(f"rows such as (1, {count}, {4 + rest})")
    prototypes = (1, model.mask_channels, size[0] // 4, size[1] // 4)
    return ", or ".join(forms) + (f", with prototypes such as {prototypes}" if model.task == "segment" else "")


def check_classes(model: Model, form: Form) -> None:
    if model.classes not in (None, form.classes) and form.kind != "listed rows":
        owner = "`classes` is" if "classes" in model.given else f"{model.name} has"
        raise InputError(
            f"the tensors hold {form.classes} classes, but {owner} {model.classes}; "
            f"check `model`, or try `classes` {form.classes}"
        )
