"""Binds exports in which each grid has its own tensors: maps, or rows for each level."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import TypeAlias

from detectpp.core.array_types import Shape
from detectpp.decoding import axis_orders, pyramids, slots
from detectpp.decoding.axis_orders import TensorAxes
from detectpp.decoding.binding import Binding, Part, Search, Shapes, without_tensor
from detectpp.decoding.pyramids import Pyramid
from detectpp.decoding.slots import Filling
from detectpp.devices.decode_plan import View
from detectpp.models.spec import Arrangement, Export, Field, FieldGroups, ModelSpec, RowOrder

GridTensors: TypeAlias = list[TensorAxes]
"""The tensors of one grid."""


def bind_levels(search: Search, field_groups: FieldGroups, shapes: Shapes) -> Iterator[Binding]:
    """Yield the bindings in which every grid has one tensor for each field group.

    Tensors are grouped by their grids, so they may come in any order. All must have the same order of axes.
    """
    spec, is_maps = search.spec, search.export.arrangement == Arrangement.MAPS
    grid_count, remainder = divmod(len(shapes), len(field_groups))
    if remainder or grid_count < max(len(spec.priors.levels), 1 if is_maps else 2):
        return
    if is_maps:
        shapes = {index: _unflattened(spec, shape) for index, shape in shapes.items()}
    for axes in axis_orders.MAP_AXES if is_maps else axis_orders.LEVEL_ROW_AXES:
        grids = _group_by_grid(shapes, axes)
        if len(grids) != grid_count or any(len(tensors) != len(field_groups) for tensors in grids):
            continue
        if axis_orders.allows(spec.stored.layout, axes):
            # Without a batch axis, the axis that was taken for a cell's priors could be the batch.
            could_be_batch = "a" in axes and len(next(iter(shapes.values()))) < len(axes)
            yield from _bind_grids(search, field_groups, grids, int(could_be_batch))


def _group_by_grid(shapes: Shapes, axes: str) -> list[GridTensors]:
    """Read all tensors with these axes, and group them by grid, finest first. The list is empty if any does not fit."""
    tensors = [tensor for index, shape in shapes.items() if (tensor := axis_orders.read_as(index, shape, axes))]
    if len(tensors) < len(shapes) or len({tensor.batch for tensor in tensors}) > 1:
        return []
    sizes = sorted({(tensor.height, tensor.width) for tensor in tensors}, key=prod, reverse=True)
    if 0 in sizes[-1]:
        return []
    return [[tensor for tensor in tensors if (tensor.height, tensor.width) == size] for size in sizes]


def _bind_grids(search: Search, field_groups: FieldGroups, grids: list[GridTensors], rarity: int) -> Iterator[Binding]:
    """Yield a binding for each way to assign the finest grid's tensors that the other grids can follow."""
    spec, export, frame, include_rare = search
    candidates = _pyramids_for(spec, export, grids)
    if not candidates:
        return
    levels = candidates[0].levels
    prior_counts = [levels[index].priors_per_cell for index in pyramids.finest_first(levels)]
    if export.arrangement != Arrangement.MAPS:
        grids = [
            [_with_prior_axis(tensor, count, export) for tensor in tensors]
            for tensors, count in zip(grids, prior_counts, strict=True)
        ]
    for filling in slots.fillings(spec, export, field_groups, grids[0], prior_counts[0], frame.names, include_rare):
        parts = [_part_like(spec, filling, tensors, count) for tensors, count in zip(grids, prior_counts, strict=True)]
        if all(parts):
            complete, total = tuple(filter(None, parts)), filling.rarity + rarity
            yield Binding(spec, export, frame, field_groups, filling.widths, complete, tuple(candidates), rarity=total)


def _pyramids_for(spec: ModelSpec, export: Export, grids: list[GridTensors]) -> list[Pyramid]:
    """Return the pyramids that could have these grids."""
    if export.arrangement != Arrangement.MAPS:
        return pyramids.for_rows(spec, [first.cells * (first.priors or 1) for first, *_ in grids])
    sizes = [(first.height, first.width) for first, *_ in grids]
    return pyramids.for_grids(spec, sizes) if axis_orders.is_map(sizes[0]) else []


def _with_prior_axis(tensor: TensorAxes, priors_per_cell: int, export: Export) -> TensorAxes:
    """Return a grid's tensor with its rows split into an axis of cells and an axis of priors."""
    if tensor.priors:
        return tensor
    cells, step = tensor.width // priors_per_cell, tensor.view.cell_step
    if export.row_order == RowOrder.CELL_MAJOR:
        view = tensor.view._replace(cell_step=step * priors_per_cell, prior_step=step)
    else:
        view = tensor.view._replace(prior_step=step * cells)
    return tensor._replace(view=view, width=cells, priors=priors_per_cell)


def _part_like(spec: ModelSpec, filling: Filling, tensors: Sequence[TensorAxes], priors_per_cell: int) -> Part | None:
    """Assign a grid's tensors to the field groups as `filling` does for the finest grid, or return None.

    Tensors that fit the same groups keep the order that the finest grid's have in the frame.
    """
    unassigned, assigned = list(tensors), {}
    for group in sorted(range(len(tensors)), key=lambda group: filling.tensor_axes[group].tensor_index):
        fields, channels = filling.field_groups[group], filling.tensor_axes[group].channels
        fitting = [
            tensor
            for tensor in unassigned
            if slots.spare_channels(fields, tensor, priors_per_cell, spec, filling.widths) is not None
        ]
        if not fitting:
            return None
        assigned[group] = next((tensor for tensor in fitting if tensor.channels == channels), fitting[0])
        unassigned.remove(assigned[group])
    ordered = tuple(assigned[group] for group in sorted(assigned))
    views = slots.field_views(spec, filling.field_groups, ordered, filling.widths, priors_per_cell)
    return Part(ordered[0].cells, priors_per_cell, views, slots.plan_views(views, filling.widths), ordered)


def _unflattened(spec: ModelSpec, shape: Shape) -> Shape:
    """Restore the shape of a single anchor head that OpenVINO's RegionYolo has flattened to `(batch, values)`."""
    if len(shape) != 2 or not spec.has_anchors or len(spec.priors.levels) != 1 or not spec.usual_classes:
        return shape
    (level,) = spec.priors.levels
    channels = level.priors_per_cell * (5 + spec.usual_classes)
    grid = (round((shape[1] / channels) ** 0.5),) * 2
    if spec.input_size and level.stride and "input_size" in spec.given:
        grid = level.grid(spec.input_size)
    return (shape[0], channels, *grid) if channels * prod(grid) == shape[1] else shape


def bind_with_joined_extras(search: Search, field_groups: FieldGroups, shapes: Shapes) -> Iterator[Binding]:
    """Yield the bindings in which one more tensor, beside the maps, has the keypoints or angles of all grids."""
    if field_groups[-1] not in ((Field.KEYPOINTS,), (Field.ANGLE,)):
        return
    map_groups = field_groups[:-1]
    if (len(shapes) - 1) % len(map_groups):
        return
    boxes_only = search._replace(spec=replace(search.spec, keypoints=None, angle=None))
    for index, shape in shapes.items():
        if not shape:
            continue
        for binding in bind_levels(boxes_only, map_groups, without_tensor(shapes, index)):
            if joined := _with_joined_extras(binding, search.spec, field_groups[-1][0], index, shape):
                yield joined


def _with_joined_extras(
    binding: Binding, spec: ModelSpec, field: Field, tensor_index: int, shape: Shape
) -> Binding | None:
    """Add a tensor of keypoints or angles to a binding of maps. Return None if its shape does not fit.

    The tensor has its channels first, and then the cells of all grids, finest first. A cell must have one prior.
    """
    channels, remainder = divmod(prod(shape), binding.batch * binding.rows or 1)
    size = spec.keypoints.size if spec.keypoints else 0
    widths = binding.widths._replace(keypoints=channels // size if size else 0, keypoint_size=size)
    if spec.keypoints and spec.keypoints.count not in (None, widths.keypoints):
        return None
    if shape[-1] != binding.rows or remainder or not channels or channels != slots.width_of(field, spec, widths):
        return None
    parts, start = [], 0
    for part in binding.parts:
        view = View(tensor_index, channels * binding.rows, 1, binding.rows, start=start)
        views = part.fields | {field: view}
        tensor = TensorAxes(view, "ncw", binding.batch, 1, part.cells, channels)
        parts.append(Part(part.cells, 1, views, slots.plan_views(views, widths), (*part.tensor_axes, tensor)))
        start += part.cells
    if start != binding.rows:
        return None
    field_groups = (*binding.field_groups, (field,))
    return replace(binding, spec=spec, field_groups=field_groups, widths=widths, parts=tuple(parts))
