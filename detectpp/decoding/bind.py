"""Finds every way in which a frame's shapes could be one of a model's exports. It reads no values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from detectpp.core.array_types import Shape
from detectpp.decoding import axis_orders, slots
from detectpp.decoding.bind_levels import bind_levels, bind_with_joined_extras
from detectpp.decoding.bind_rows import bind_rows, without_spare_tensors
from detectpp.decoding.binding import Binding, Search, Shapes, without_tensor
from detectpp.decoding.frame import Frame
from detectpp.io.tensors.headerless import is_named
from detectpp.models.spec import Arrangement, Export, Field, FieldGroups, ModelSpec


def bind(spec: ModelSpec, export: Export, frame: Frame, include_rare: bool = True) -> Iterator[Binding]:
    """Yield every binding of the frame's tensors to this export.

    Without `include_rare`, skip the rare bindings of which there are many, such as one for each amount of padding.
    """
    if export.arrangement == Arrangement.ROWS and spec.stored.decoded not in (None, export.decoded):
        return
    search = Search(spec, export, frame, include_rare)
    named, ignored = _vendor_named_tensors(export, frame), frame.places_of(spec.stored.ignore)
    usable = {index: shape for index, shape in enumerate(frame.shapes) if index not in ignored}
    if named:
        usable = {index: shape for index, shape in usable.items() if index in named}
    for field_groups in slots.field_group_choices(spec, export):
        for shapes, prototypes_index in _split_off_prototypes(spec, usable):
            for binding in _bind_fields(search, field_groups, shapes, named):
                if prototypes_index is None:
                    yield binding
                else:
                    yield from _with_prototypes(binding, prototypes_index, usable[prototypes_index])


def _bind_fields(search: Search, field_groups: FieldGroups, shapes: Shapes, named: Sequence[int]) -> Iterator[Binding]:
    """Yield the bindings of these tensors to the field groups that agree with the vendor's types and names."""
    export = search.export
    if export.joined_extras:
        bindings = bind_with_joined_extras(search, field_groups, shapes)
    elif export.is_by_level:
        bindings = bind_levels(search, field_groups, shapes)
    else:
        bindings = bind_rows(search, field_groups, without_spare_tensors(export, field_groups, shapes))
    for binding in filter(_has_vendor_types, bindings):
        if not named:
            yield binding
        elif [binding.parts[0].fields[fields[0]].tensor for fields in field_groups] == named:
            yield replace(binding, has_own_names=True, rarity=binding.rarity - 1)


def _vendor_named_tensors(export: Export, frame: Frame) -> list[int]:
    """Return the index of the tensor with each of the vendor's names, or an empty list if any name is missing.

    If several names end in the same way, as `boxes` and `raw_boxes` do, the shortest is chosen.
    """
    indices = []
    for vendor_name in export.names:
        matches = [index for index, name in enumerate(frame.names) if is_named(name.removesuffix(":0"), vendor_name)]
        if not matches:
            return []
        indices.append(min(matches, key=lambda index: len(frame.names[index])))
    return indices


def _has_vendor_types(binding: Binding) -> bool:
    """Return True if the class ids and the count are integers exactly where the export says that they are."""
    integer_fields, views = binding.export.integers, binding.parts[0].fields
    return integer_fields is None or all(
        (binding.frame.tensors[views[field].tensor].dtype.kind != "f") == (field in integer_fields)
        for field in (Field.CLASS_ID, Field.COUNT)
        if field in views
    )


def _split_off_prototypes(spec: ModelSpec, shapes: Shapes) -> Iterator[tuple[Shapes, int | None]]:
    """Yield the other tensors and the prototypes' index, for each tensor that could hold the mask prototypes.

    The two largest tensors with a channel for each coefficient are tried. The last choice has no prototypes, because
    the caller may have left them out.
    """
    if spec.masks:
        candidates = [index for index, shape in shapes.items() if spec.masks.channels in shape[-3:] and len(shape) > 1]
        for index in sorted(candidates, key=lambda index: -prod(shapes[index]))[:2]:
            yield without_tensor(shapes, index), index
    yield shapes, None


def _with_prototypes(binding: Binding, tensor_index: int, shape: Shape) -> Iterator[Binding]:
    """Yield the binding with this tensor as its prototypes, for each order of axes that fits."""
    masks = binding.spec.masks
    assert masks
    has_levels = len(binding.parts) > 1
    finest_cells = binding.parts[0].cells if has_levels else 0
    for axes in ("nchw", "nhwc", "ncw"):
        tensor = axis_orders.read_as(tensor_index, shape, axes)
        if not tensor or (tensor.channels, tensor.batch) != (masks.channels, binding.batch):
            continue
        if tensor.cells <= finest_cells:
            continue
        if "h" not in axes:  # the grid is flattened, so only the input size gives its height and width
            if _could_have_input_of(binding, tensor.cells * masks.stride**2):
                yield replace(binding, prototypes=tensor)
        elif axis_orders.allows(binding.spec.stored.layout, axes) and axis_orders.is_map((tensor.height, tensor.width)):
            differs_from_maps = has_levels and axes != binding.parts[0].tensor_axes[0].axes
            yield replace(binding, prototypes=tensor, rarity=binding.rarity + differs_from_maps)


def _could_have_input_of(binding: Binding, pixels: int) -> bool:
    """Return True if one of the binding's possible input sizes has this many pixels."""
    sizes = [pyramid.input_size for pyramid in binding.pyramids] or [binding.spec.input_size]
    return any(size and prod(size) == pixels for size in sizes)
