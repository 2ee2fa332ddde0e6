"""Describes in words what each axis of a tensor holds, for the report of `inspect`."""

from itertools import groupby

from detectpp.core.array_types import Shape
from detectpp.core.vocabulary import BoxForm
from detectpp.decoding import slots
from detectpp.decoding.axis_orders import TensorAxes
from detectpp.decoding.binding import Part
from detectpp.evidence.resolve import Candidate
from detectpp.models.spec import Arrangement, Field

_FORMS = {"cxcywh": "cx, cy, w, h", "xyxy": "x1, y1, x2, y2", "yxyx": "y1, x1, y2, x2"}
_AXES = {"n": "batch", "h": "height", "a": "anchors", "b": "channels of a block"}
_PLURALS = {Field.CLASS: "classes", Field.KEYPOINTS: "keypoint values", Field.COEFFICIENTS: "mask coefficients"}


def axes_of(candidate: Candidate, tensor: int, shape: Shape) -> list[str] | None:
    """Return a description of each axis of the tensor with this index."""
    binding = candidate.binding
    if len(binding.frame.shapes) <= tensor or binding.frame.shapes[tensor] != shape:
        return ["a list that is unpacked first"]
    if binding.prototypes and binding.prototypes.view.tensor == tensor:
        cells = "width" if "h" in binding.prototypes.axes else "cells"
        return _axis_names(binding.prototypes, shape, "mask prototypes", cells)
    if binding.object_masks and binding.object_masks.view.tensor == tensor:
        return [*("rows" if length == binding.rows else "batch" for length in shape[:-2]), "mask height", "mask width"]
    cells = "width" if binding.export.arrangement == Arrangement.MAPS else "rows"
    for part in binding.parts:
        for fields, axes in zip(binding.field_groups, part.tensor_axes, strict=True):
            if axes.view.tensor == tensor:
                return _axis_names(axes, shape, _channels_text(candidate, part, fields), cells)
    is_count = any(view.tensor == tensor for view in binding.parts[0].fields.values())
    return ["count" if is_count else "unused"] * len(shape)


def _axis_names(axes: TensorAxes, shape: Shape, channels: str, cells: str) -> list[str]:
    """Return a name for each axis of `shape`, which may lack axes of length 1 or have extra ones."""
    names = [(_AXES | {"c": channels, "w": cells})[axis] for axis in axes.axes]
    if len(shape) >= len(names):
        return ["1"] * (len(shape) - len(names)) + names
    if axes.channels == 1 and "h" not in axes.axes:  # a single field, without a channel axis
        names = [f"{cells} of {channels}" if name == cells else name for name in names if name != channels]
    return names[len(names) - len(shape) :]


def _channels_text(candidate: Candidate, part: Part, fields: tuple[Field, ...]) -> str:
    """Describe the channel axis of a tensor that holds these fields."""
    text = ", ".join(_field_text(candidate, field, len(list(run))) for field, run in groupby(fields))
    return f"{part.priors_per_cell} anchors × ({text})" if part.fields[fields[0]].prior_channels else text


def _field_text(candidate: Candidate, field: Field, repeats: int) -> str:
    """Describe a field that comes `repeats` times in a row."""
    if field == Field.BOX:
        return _box_text(candidate)
    if field not in _PLURALS and repeats == 1:
        return field
    count = repeats * slots.width_of(field, candidate.spec, candidate.binding.widths)
    return f"{count} {_PLURALS.get(field, field) if count > 1 else field}"


def _box_text(candidate: Candidate) -> str:
    box, bins = candidate.spec.box, candidate.binding.widths.bins
    if candidate.binding.export.decoded:
        return _FORMS.get(candidate.reading.box_form or "", "box")
    if box.form == BoxForm.SIDES:
        return f"4 × {bins} bins" if bins > 1 else "4 distances"
    offsets = "ty, tx, th, tw" if box.y_first else "tx, ty, tw, th"
    return f"{offsets} for each class" if box.per_class else offsets
