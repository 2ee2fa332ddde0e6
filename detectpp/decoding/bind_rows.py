"""Binds exports in which all predictions lie along one axis: rows, and lists after NMS."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod

from detectpp.core.array_types import Shape
from detectpp.decoding import axis_orders, priors, pyramids, slots
from detectpp.decoding.axis_orders import TensorAxes
from detectpp.decoding.binding import Binding, Part, Search, Shapes, without_tensor
from detectpp.decoding.pyramids import Pyramid
from detectpp.devices.decode_plan import View
from detectpp.models.spec import MASK_FIELDS, Arrangement, Export, Field, FieldGroups, ModelSpec

_MAX_EXTRA_CHANNELS = 200
"""A tensor with this many more channels than the model's usual classes, and far fewer rows, is transposed."""

_MIN_MASK_SIDE = 7
_PRIORS_PER_CELL = range(1, 10)


def bind_rows(search: Search, field_groups: FieldGroups, shapes: Shapes) -> Iterator[Binding]:
    """Yield the bindings with one tensor for each field group.

    Each tensor may have its own order of axes, but all must have the same batch and number of rows.
    """
    if len(shapes) != len(field_groups):
        return
    if field_groups[-1][0] in MASK_FIELDS:
        yield from _bind_with_masks(search, field_groups, shapes)
        return
    row_groups = tuple(fields for fields in field_groups if fields != (Field.COUNT,))
    count_indices: Sequence[int | None] = [None]
    if row_groups != field_groups:
        count_indices = [index for index, shape in shapes.items() if prod(shape[1:]) == 1]
    for count_index in count_indices:
        for tensors in _matching_row_axes(search, shapes, count_index):
            yield from _bind_tensors(search, row_groups, tensors, count_index)


def _matching_row_axes(search: Search, shapes: Shapes, count_index: int | None) -> Iterator[tuple[TensorAxes, ...]]:
    """Yield each way to read all tensors but the count such that they agree on the batch and the number of rows."""
    choices = [_row_axes(search.spec, search.export, index, shapes) for index in shapes if index != count_index]
    for tensors in product(*choices):
        batch, rows = tensors[0].batch, tensors[0].width
        if any((tensor.batch, tensor.width) != (batch, rows) for tensor in tensors):
            continue
        if count_index is None or prod(shapes[count_index]) == batch:
            yield tensors


def _bind_tensors(
    search: Search, field_groups: FieldGroups, tensors: Sequence[TensorAxes], count_index: int | None
) -> Iterator[Binding]:
    """Yield a binding for each way to assign these tensors to the field groups."""
    spec, export, frame, include_rare = search
    rows = tensors[0].width
    fillings = slots.fillings(spec, export, field_groups, tensors, 1, frame.names, include_rare)
    candidates: tuple[Pyramid, ...] = ()
    if fillings and not export.decoded and not export.has(Field.ROI):
        candidates = _raw_pyramids(spec, rows)
        if not candidates:
            return
    looks_transposed = export.arrangement != Arrangement.LIST and any(tensor.channels > rows for tensor in tensors)
    for filling in fillings:
        views = slots.field_views(spec, field_groups, filling.tensor_axes, filling.widths)
        if count_index is not None:
            views[Field.COUNT] = View(count_index, 1, 0, 1)
        part = Part(rows, 1, views, slots.plan_views(views, filling.widths), filling.tensor_axes)
        rarity = filling.rarity + looks_transposed
        yield Binding(spec, export, frame, field_groups, filling.widths, (part,), candidates, rarity=rarity)


def _bind_with_masks(search: Search, field_groups: FieldGroups, shapes: Shapes) -> Iterator[Binding]:
    """Yield the bindings in which one tensor has a mask for each row, perhaps with an extra axis of length 1."""
    mask_fields = field_groups[-1]
    for index, shape in shapes.items():
        if len(shape) < 3 or min(shape[-2:]) < _MIN_MASK_SIDE:
            continue
        for binding in bind_rows(search, field_groups[:-1], without_tensor(shapes, index)):
            masks = axis_orders.read_as(index, (binding.batch, binding.rows, *shape[-2:]), "nchw")
            if masks and _squeezed(shape[:-2]) == _squeezed((binding.batch, binding.rows)):
                (part,) = binding.parts
                views = part.fields | {mask_fields[0]: masks.view}
                part = part._replace(fields=views, tensor_axes=(*part.tensor_axes, masks))
                all_groups = (*binding.field_groups, mask_fields)
                yield replace(binding, field_groups=all_groups, parts=(part,), object_masks=masks)


def _squeezed(shape: Shape) -> list[int]:
    return [length for length in shape if length != 1]


def _raw_pyramids(spec: ModelSpec, rows: int) -> tuple[Pyramid, ...]:
    """Return the pyramids that have this many priors in all."""
    if spec.priors.table:
        return (Pyramid((), spec.input_size),) if priors.given_table(spec).shape[1] == rows else ()
    return tuple(pyramids.for_rows(spec, [rows]))


def _row_axes(spec: ModelSpec, export: Export, tensor_index: int, shapes: Shapes) -> list[TensorAxes]:
    """Return the ways to read one tensor as rows that this export and the option `layout` allow."""
    choices = _plausible_row_axes(spec, export, tensor_index, shapes)
    if export.arrangement == Arrangement.LIST:  # a list's fields are always the last axis
        return [tensor for tensor in choices if tensor.axes == "nwc" or tensor.channels == 1]
    if not spec.masks:  # if there are prototypes, `layout` describes those
        layout = spec.stored.layout
        choices = [tensor for tensor in choices if axis_orders.allows(layout, tensor.axes) or tensor.channels == 1]
    if spec.has_sized_priors and not spec.has_anchors and not export.decoded:
        choices += [tensor for tensor in _flattened_row_axes(tensor_index, shapes) if tensor not in choices]
    return choices


def _plausible_row_axes(spec: ModelSpec, export: Export, tensor_index: int, shapes: Shapes) -> list[TensorAxes]:
    """Return the ways to read one tensor as rows, except those with far too many channels."""
    shape = shapes[tensor_index]
    choices = list(axis_orders.as_rows(tensor_index, shape))
    if shape == (0,):  # an empty list of boxes, as text formats give it
        choices += axis_orders.as_rows(tensor_index, (0, 4))
    is_batched_list = export.arrangement == Arrangement.LIST and len(shape) > 2
    if is_batched_list and spec.keypoints and shape[-1] == spec.keypoints.size:  # the last axis has one point's values
        choices += axis_orders.as_rows(tensor_index, (*shape[:-2], shape[-2] * shape[-1]))
    if len(shapes) == 1 or spec.masks:  # no other tensor shows which axis has the rows
        max_channels = _MAX_EXTRA_CHANNELS + (spec.usual_classes or 0)
        choices = [tensor for tensor in choices if tensor.channels <= max(4 * tensor.width, max_channels)]
    return choices


def _flattened_row_axes(tensor_index: int, shapes: Shapes) -> list[TensorAxes]:
    """Return the ways to read a tensor as rows joined end to end, for each row count that the shapes suggest."""
    box_counts = {shape[-1] // 4 for shape in shapes.values() if shape}
    lengths = {length for shape in shapes.values() for length in shape[1:]}
    choices = (axis_orders.flattened(tensor_index, shapes[tensor_index], rows) for rows in (box_counts | lengths) - {1})
    return list(filter(None, choices))


def without_spare_tensors(export: Export, field_groups: FieldGroups, shapes: Shapes) -> Shapes:
    """Drop the tensors that some exports give beside decoded rows: the raw maps, or a copy that only training needs."""
    if not export.decoded or export.arrangement != Arrangement.ROWS or len(shapes) <= len(field_groups):
        return shapes
    if export.twin and len(shapes) == 2 and len(set(shapes.values())) == 1:
        return without_tensor(shapes, min(shapes))
    maps = {index: shape for index, shape in shapes.items() if sum(length > 1 for length in shape[1:]) > 2}
    others = {index: shape for index, shape in shapes.items() if index not in maps}
    return others if _could_be_source_of(maps, others) else shapes


def _could_be_source_of(maps: Shapes, others: Shapes) -> bool:
    """Return True if the maps form several grids, and another tensor has as many rows as those grids could give."""
    lengths = {length for shape in others.values() for length in shape}
    for axes in axis_orders.MAP_AXES:
        cells = {tensor.cells for index, shape in maps.items() if (tensor := axis_orders.read_as(index, shape, axes))}
        if len(cells) > 1 and lengths & {count * sum(cells) for count in _PRIORS_PER_CELL}:
            return True
    return False
