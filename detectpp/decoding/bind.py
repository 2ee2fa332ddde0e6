"""The binder: every way in which a frame's shapes could be one of a model's exports. It reads no value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import NamedTuple

from detectpp.core.array_types import Shape
from detectpp.decoding import blocks, priors, pyramids, slots
from detectpp.decoding.blocks import TensorAxes
from detectpp.decoding.frame import Frame
from detectpp.decoding.pyramids import Pyramid
from detectpp.decoding.slots import Filling, Widths
from detectpp.devices.decode_plan import View, Views
from detectpp.io.tensors.headerless import is_named
from detectpp.models.spec import MASK_FIELDS, UNKNOWN, Arrangement, Export, Field, FieldGroups, ModelSpec, RowOrder

_MOST_CHANNELS = 200
"""Beside the usual classes. A tensor with more channels, and far fewer rows, lies the other way round."""

_LEAST_MASK_SIDE = 7
_PRIORS_PER_CELL = range(1, 10)


class Part(NamedTuple):
    """The rows of one grid, or all rows where they come in one list."""

    cells: int
    priors_per_cell: int
    fields: dict[Field, View]
    views: Views
    blocks: tuple[TensorAxes, ...]  # in the order of the layout's tensors

    @property
    def rows(self) -> int:
        return self.cells * self.priors_per_cell


@dataclass(frozen=True, eq=False)
class Binding:
    spec: ModelSpec
    export: Export
    frame: Frame  # after any unpacking
    layout: FieldGroups
    widths: Widths
    parts: tuple[Part, ...]  # finest first
    pyramids: tuple[Pyramid, ...] = ()  # that raw rows could be. Decoded rows need none
    prototypes: TensorAxes | None = None
    rarity: int = 0  # how rare such a reading is
    object_masks: TensorAxes | None = None  # with a channel for each row
    has_own_names: bool = False  # the tensors have the names that the export's vendor gives them

    @cached_property
    def batch(self) -> int:
        return self.parts[0].blocks[0].batch

    @cached_property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @cached_property
    def is_list(self) -> bool:
        return self.export.arrangement == Arrangement.LIST

    @cached_property
    def resize(self) -> str | None:
        """How the photo became the input: as the caller says, or the export's vendor, or the model."""
        resize = self.spec.resize if "resize" in self.spec.given else self.export.resize or self.spec.resize
        return None if resize == UNKNOWN else resize

    @cached_property
    def mask_block(self) -> TensorAxes | None:
        return self.prototypes or self.object_masks

    def has(self, field: Field) -> bool:
        return field in self.parts[0].fields

    @property
    def names_classes(self) -> bool:
        """Whether a row has one score and a class id, so that its width does not show the number of classes."""
        return self.has(Field.SCORE)

    @property
    def has_twin(self) -> bool:
        return self.export.twin and self.has_spare_tensors and len(set(self.frame.shapes)) == 1

    @cached_property
    def has_spare_tensors(self) -> bool:
        used = {view.tensor for part in self.parts for view in part.fields.values()}
        return len(used) + bool(self.prototypes) < len(self.frame.tensors)


def bind(spec: ModelSpec, export: Export, frame: Frame, odd: bool = True) -> Iterator[Binding]:
    """Without `odd`, rare readings that are many, such as each amount of padding, are left out."""
    is_wanted = spec.stored.decoded in (None, export.decoded) or export.arrangement != Arrangement.ROWS
    named, ignored = _by_names(export, frame), frame.places_of(spec.stored.ignore)
    if not is_wanted:
        return
    own = {at: shape for at, shape in enumerate(frame.shapes) if at not in ignored and (at in named or not named)}
    for layout in slots.layouts(spec, export):
        for shapes, prototypes in _without_prototypes(spec, own):
            if export.joined_extras:
                bindings = _bind_with_joined_extras(spec, export, frame, layout, shapes, odd)
            elif export.is_by_level:
                bindings = _bind_levels(spec, export, frame, layout, shapes, odd)
            else:
                bindings = _bind_rows(spec, export, frame, layout, _without_spares(export, layout, shapes), odd)
            for binding in filter(_has_its_integers, bindings):
                if named and not _is_in_order(binding, layout, named):
                    continue
                binding = replace(binding, has_own_names=True, rarity=binding.rarity - 1) if named else binding
                yield from _with_prototypes(binding, prototypes) if prototypes else [binding]


def _by_names(export: Export, frame: Frame) -> list[int]:
    """Return the place of the tensor with each of the vendor's names, or nothing unless all are there.

    Of several whose names end alike, as `boxes` and `raw_boxes` do, the shortest is meant.
    """
    places = []
    for name in export.names:
        if not (fitting := [at for at, own in enumerate(frame.names) if is_named(own.removesuffix(":0"), name)]):
            return []
        places.append(min(fitting, key=lambda at: len(frame.names[at])))
    return places


def _is_in_order(binding: Binding, layout: FieldGroups, places: Sequence[int]) -> bool:
    return [binding.parts[0].fields[fields[0]].tensor for fields in layout] == places


def _has_its_integers(binding: Binding) -> bool:
    wanted, fields = binding.export.integers, binding.parts[0].fields
    whole = [field for field in (Field.CLASS_ID, Field.COUNT) if field in fields]
    return wanted is None or all(
        (binding.frame.tensors[fields[field].tensor].dtype.kind != "f") == (field in wanted) for field in whole
    )


def _bind_with_joined_extras(
    spec: ModelSpec, export: Export, frame: Frame, layout: FieldGroups, shapes: dict[int, Shape], odd: bool
) -> Iterator[Binding]:
    """The last tensor of the layout has its fields first, and then the cells of all grids, finest first."""
    if layout[-1] not in ((Field.KEYPOINTS,), (Field.ANGLE,)):
        return
    (field,), plain = layout[-1], replace(spec, keypoints=None, angle=None)
    for at, shape in shapes.items() if len(shapes) % len(layout[:-1]) == 1 % len(layout[:-1]) else ():
        maps = {other: each for other, each in shapes.items() if other != at}
        for binding in _bind_levels(plain, export, frame, layout[:-1], maps, odd) if shape else ():
            channels, left = divmod(prod(shape), binding.batch * binding.rows or 1)
            size = spec.keypoints.size if spec.keypoints else 0
            widths = binding.widths._replace(keypoints=channels // size if size else 0, keypoint_size=size)
            is_counted = not spec.keypoints or spec.keypoints.count in (None, widths.keypoints)
            if shape[-1] != binding.rows or left or channels != slots.width_of(field, spec, widths) or not is_counted:
                continue
            parts, start = [], 0
            for part in binding.parts:
                view = View(at, channels * binding.rows, 1, binding.rows, start=start)
                fields, block = (
                    part.fields | {field: view},
                    TensorAxes(view, "ncw", binding.batch, 1, part.cells, channels),
                )
                parts.append(Part(part.cells, 1, fields, slots.plan_views(fields, widths), (*part.blocks, block)))
                start += part.cells
            if channels and start == binding.rows:
                yield replace(binding, spec=spec, layout=layout, widths=widths, parts=tuple(parts))


def _bind_levels(
    spec: ModelSpec, export: Export, frame: Frame, layout: FieldGroups, shapes: dict[int, Shape], odd: bool
) -> Iterator[Binding]:
    """Tensors are grouped by their grids, so their order is free. All have the same order of axes."""
    is_maps, count = export.arrangement == Arrangement.MAPS, len(shapes) // len(layout)
    if len(shapes) % len(layout) or count < max(len(spec.priors.levels), 1 if is_maps else 2):
        return
    shapes = {at: _unflattened(spec, shape) for at, shape in shapes.items()} if is_maps else shapes
    for axes in blocks.MAP_AXES if is_maps else blocks.LEVEL_ROW_AXES:
        read = [block for at, shape in shapes.items() if (block := blocks.read_as(at, shape, axes))]
        if len(read) < len(shapes) or len({block.batch for block in read}) > 1:
            continue
        grids = sorted({(block.height, block.width) for block in read}, key=prod, reverse=True)
        groups = [[block for block in read if (block.height, block.width) == grid] for grid in grids]
        if len(grids) != count or 0 in grids[-1] or not blocks.allows(spec.stored.layout, axes):
            continue
        if is_maps and max(grids[0]) > blocks.MOST_OBLONG * min(grids[0]):
            continue
        rows = [group[0].cells * (group[0].priors or 1) for group in groups]
        found = pyramids.for_grids(spec, grids) if is_maps else pyramids.for_rows(spec, rows)
        if not found or any(len(group) != len(layout) for group in groups):
            continue
        counts = [found[0].levels[at].priors_per_cell for at in pyramids.finest_first(found[0].levels)]
        if not is_maps:
            groups = [
                [_by_cell(block, each, export) for block in group] for group, each in zip(groups, counts, strict=True)
            ]
        for filling in slots.fillings(spec, export, layout, groups[0], counts[0], frame.names, odd):
            parts = [_part_like(spec, filling, group, each) for group, each in zip(groups, counts, strict=True)]
            if all(parts):
                complete = tuple(filter(None, parts))
                could_be_batch = "a" in axes and len(next(iter(shapes.values()))) < len(axes)
                yield Binding(
                    spec,
                    export,
                    frame,
                    layout,
                    filling.widths,
                    complete,
                    (*found,),
                    None,
                    filling.rarity + could_be_batch,
                )


def _by_cell(block: TensorAxes, priors_per_cell: int, export: Export) -> TensorAxes:
    """A grid's rows, with an axis for the priors of a cell."""
    if block.priors:
        return block
    cells, step = block.width // priors_per_cell, block.view.cell_step
    if export.row_order == RowOrder.CELL_MAJOR:
        view = block.view._replace(cell_step=step * priors_per_cell, prior_step=step)
    else:
        view = block.view._replace(prior_step=step * cells)
    return block._replace(view=view, width=cells, priors=priors_per_cell)


def _part_like(spec: ModelSpec, filling: Filling, group: Sequence[TensorAxes], priors_per_cell: int) -> Part | None:
    """A grid's blocks in the same roles as those of `filling`. Of two that fit a role, the earlier stays earlier."""
    left, chosen = list(group), {}
    for at in sorted(range(len(left)), key=lambda at: filling.blocks[at].view.tensor):
        fields = filling.layout[at]
        spare = {block: slots.spare_channels(fields, block, priors_per_cell, spec, filling.widths) for block in left}
        fitting = [block for block in left if spare[block] is not None]
        if not fitting:
            return None
        chosen[at] = min(fitting, key=lambda block: block.channels != filling.blocks[at].channels)
        left.remove(chosen[at])
    ordered = tuple(chosen[at] for at in sorted(chosen))
    views = slots.field_views(spec, filling.layout, ordered, filling.widths, priors_per_cell)
    return Part(ordered[0].cells, priors_per_cell, views, slots.plan_views(views, filling.widths), ordered)


def _unflattened(spec: ModelSpec, shape: Shape) -> Shape:
    """OpenVINO's RegionYolo flattens a lone anchor head to `(batch, values)`."""
    if len(shape) != 2 or not spec.has_anchors or len(spec.priors.levels) != 1 or not spec.usual_classes:
        return shape
    (level,) = spec.priors.levels
    channels = level.priors_per_cell * (5 + spec.usual_classes)
    grid = (round((shape[1] / channels) ** 0.5),) * 2
    if spec.input_size and level.stride and "input_size" in spec.given:
        grid = level.grid(spec.input_size)
    return (shape[0], channels, *grid) if channels * prod(grid) == shape[1] else shape


def _bind_rows(
    spec: ModelSpec, export: Export, frame: Frame, layout: FieldGroups, shapes: dict[int, Shape], odd: bool
) -> Iterator[Binding]:
    """Each tensor may have its own order of axes, but all have the same rows."""
    if len(shapes) != len(layout):
        return
    if layout[-1][0] in MASK_FIELDS:
        yield from _bind_with_masks(spec, export, frame, layout, shapes, odd)
        return
    with_rows = tuple(fields for fields in layout if fields != (Field.COUNT,))
    for count_at in [at for at, shape in shapes.items() if prod(shape[1:]) == 1] if with_rows != layout else [None]:
        choices = [_row_blocks(spec, export, at, shapes) for at in shapes if at != count_at]
        for group in product(*choices):
            batch, rows = group[0].batch, group[0].width
            if any((block.batch, block.width) != (batch, rows) for block in group):
                continue
            if count_at is not None and prod(shapes[count_at]) != batch:
                continue
            for filling in slots.fillings(spec, export, with_rows, group, 1, frame.names, odd):
                found = _raw_pyramids(spec, rows) if not export.decoded and not export.has(Field.ROI) else None
                if found == ():
                    break
                views = slots.field_views(spec, with_rows, filling.blocks, filling.widths)
                views |= {} if count_at is None else {Field.COUNT: View(count_at, 1, 0, 1)}
                part = Part(rows, 1, views, slots.plan_views(views, filling.widths), filling.blocks)
                is_turned = export.arrangement != Arrangement.LIST and any(block.channels > rows for block in group)
                rarity = filling.rarity + is_turned
                yield Binding(spec, export, frame, with_rows, filling.widths, (part,), found or (), None, rarity)


def _bind_with_masks(
    spec: ModelSpec, export: Export, frame: Frame, layout: FieldGroups, shapes: dict[int, Shape], odd: bool
) -> Iterator[Binding]:
    """The masks' tensor has a map for each row, and perhaps an axis of 1 before the maps' own two."""
    for at, shape in shapes.items():
        if len(shape) < 3 or min(shape[-2:]) < _LEAST_MASK_SIDE:
            continue
        rest = {other: each for other, each in shapes.items() if other != at}
        for binding in _bind_rows(spec, export, frame, layout[:-1], rest, odd):
            block = blocks.read_as(at, (binding.batch, binding.rows, *shape[-2:]), "nchw")
            if block and [n for n in shape[:-2] if n != 1] == [n for n in (binding.batch, binding.rows) if n != 1]:
                (part,) = binding.parts
                part = part._replace(fields=part.fields | {layout[-1][0]: block.view}, blocks=(*part.blocks, block))
                yield replace(binding, layout=(*binding.layout, layout[-1]), parts=(part,), object_masks=block)


def _raw_pyramids(spec: ModelSpec, rows: int) -> tuple[Pyramid, ...]:
    if spec.priors.table:
        return (Pyramid((), spec.input_size),) if priors.given_table(spec).shape[1] == rows else ()
    return tuple(pyramids.for_rows(spec, [rows]))


def _row_blocks(spec: ModelSpec, export: Export, tensor: int, shapes: dict[int, Shape]) -> list[TensorAxes]:
    found, shape = list(blocks.as_rows(tensor, shapes[tensor])), shapes[tensor]
    if shape == (0,):  # as text has an empty list of boxes
        found += blocks.as_rows(tensor, (0, 4))
    if spec.keypoints and export.arrangement == Arrangement.LIST and shape[-1:] == (spec.keypoints.size,) and shape[2:]:
        found += blocks.as_rows(tensor, (*shape[:-2], shape[-2] * shape[-1]))  # with an axis for a point's numbers
    if len(shapes) == 1 or spec.masks:  # then no other tensor shows which axis has the rows
        most = _MOST_CHANNELS + (spec.usual_classes or 0)
        found = [block for block in found if block.channels <= max(4 * block.width, most)]
    if export.arrangement == Arrangement.LIST:  # whose fields are always last
        return [block for block in found if block.axes == "nwc" or block.channels == 1]
    if not spec.masks:  # beside prototypes, `layout` speaks of those
        found = [block for block in found if blocks.allows(spec.stored.layout, block.axes) or block.channels == 1]
    if spec.has_sized_priors and not spec.has_anchors and not export.decoded:
        rows = {shape[-1] // 4 for shape in shapes.values() if shape} | {
            n for shape in shapes.values() for n in shape[1:]
        }
        flat = [blocks.flattened(tensor, shapes[tensor], count) for count in rows - {1}]
        found += [block for block in flat if block and block not in found]
    return found


def _without_spares(export: Export, layout: FieldGroups, shapes: dict[int, Shape]) -> dict[int, Shape]:
    """Beside decoded rows, an export may give the maps that they came from, or a twin that only training needs."""
    if not export.decoded or export.arrangement != Arrangement.ROWS or len(shapes) <= len(layout):
        return shapes
    if export.twin and len(shapes) == 2 and len(set(shapes.values())) == 1:
        return dict([max(shapes.items())])
    maps = {at: shape for at, shape in shapes.items() if sum(length > 1 for length in shape[1:]) > 2}
    rest = {at: shape for at, shape in shapes.items() if at not in maps}
    for axes in blocks.MAP_AXES if len(maps) > 1 else ():
        grids = {block.cells for at, shape in maps.items() if (block := blocks.read_as(at, shape, axes))}
        lengths = {length for shape in rest.values() for length in shape}
        if len(grids) > 1 and lengths & {priors * sum(grids) for priors in _PRIORS_PER_CELL}:
            return rest
    return shapes


def _without_prototypes(
    spec: ModelSpec, shapes: dict[int, Shape]
) -> Iterator[tuple[dict[int, Shape], tuple[int, Shape] | None]]:
    """Prototypes are the largest tensor with a channel for each coefficient. They may also have been forgotten."""
    if spec.masks:
        fitting = [at for at, shape in shapes.items() if spec.masks.channels in (*shape[-3:],) and len(shape) > 1]
        for at in sorted(fitting, key=lambda at: -prod(shapes[at]))[:2]:
            yield {other: shape for other, shape in shapes.items() if other != at}, (at, shapes[at])
    yield shapes, None


def _with_prototypes(binding: Binding, tensor: tuple[int, Shape]) -> Iterator[Binding]:
    masks, layout = binding.spec.masks, binding.spec.stored.layout
    assert masks
    finest = binding.parts[0].cells if len(binding.parts) > 1 else 0
    for axes in ("nchw", "nhwc", "ncw"):
        block = blocks.read_as(*tensor, axes)
        if not block or (block.channels, block.batch) != (masks.channels, binding.batch) or block.cells <= finest:
            continue
        if "h" not in axes:  # flattened, so only the input's size tells their grid
            sizes = [pyramid.input_size for pyramid in binding.pyramids] or [binding.spec.input_size]
            if any(size and prod(size) == block.cells * masks.stride**2 for size in sizes):
                yield replace(binding, prototypes=block)
        elif blocks.allows(layout, axes) and max(block.height, block.width) <= blocks.MOST_OBLONG * min(
            block.height, block.width
        ):
            is_like_maps = len(binding.parts) == 1 or axes == binding.parts[0].blocks[0].axes
            yield replace(binding, prototypes=block, rarity=binding.rarity + (not is_like_maps))
