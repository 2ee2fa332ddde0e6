"""What each axis of a tensor is taken for, in words."""

from itertools import groupby

from detectpp.core.array_types import Shape
from detectpp.core.vocabulary import BoxForm
from detectpp.decoding import slots
from detectpp.decoding.blocks import TensorAxes
from detectpp.evidence.resolve import Candidate
from detectpp.models.spec import Arrangement, Field

_FORMS = {"cxcywh": "cx, cy, w, h", "xyxy": "x1, y1, x2, y2", "yxyx": "y1, x1, y2, x2"}
_AXES = {"n": "batch", "h": "height", "a": "anchors", "b": "channels of a block"}


def axes_of(shown: Candidate, tensor: int, shape: Shape) -> list[str] | None:
    """Return what each axis of a tensor is, in words."""
    binding = shown.binding
    if len(binding.frame.shapes) <= tensor or binding.frame.shapes[tensor] != shape:
        return ["a list that is unpacked first"]
    if binding.prototypes and binding.prototypes.view.tensor == tensor:
        return _named(
            binding.prototypes, shape, "mask prototypes", "width" if "h" in binding.prototypes.axes else "cells"
        )
    if binding.object_masks and binding.object_masks.view.tensor == tensor:
        return [*("rows" if length == binding.rows else "batch" for length in shape[:-2]), "mask height", "mask width"]
    for part in binding.parts:
        for fields, block in zip(binding.layout, part.blocks, strict=True):
            if block.view.tensor == tensor:
                words = ", ".join(_field_words(shown, field, len(list(run))) for field, run in groupby(fields))
                is_shared = bool(part.fields[fields[0]].prior_channels)
                words = f"{part.priors_per_cell} anchors × ({words})" if is_shared else words
                return _named(
                    block, shape, words, "width" if binding.export.arrangement == Arrangement.MAPS else "rows"
                )
    is_count = any(view.tensor == tensor for view in binding.parts[0].fields.values())
    return ["count" if is_count else "unused"] * len(shape)


def _named(block: TensorAxes, shape: Shape, channels: str, cells: str) -> list[str]:
    """Axes of 1 may be missing from the shape, or spare in it."""
    words = [(_AXES | {"c": channels, "w": cells})[axis] for axis in block.axes]
    if len(shape) >= len(words):
        return ["1"] * (len(shape) - len(words)) + words
    is_lone_field = block.channels == 1 and "h" not in block.axes
    words = (
        [word + f" of {channels}" * (word == cells) for word in words if word != channels] if is_lone_field else words
    )
    return words[len(words) - len(shape) :]


def _field_words(shown: Candidate, field: Field, times: int) -> str:
    spec, widths = shown.spec, shown.binding.widths
    count = times * slots.width_of(field, spec, widths)
    if field != Field.BOX:
        plurals = {Field.CLASS: "classes", Field.KEYPOINTS: "keypoint values", Field.COEFFICIENTS: "mask coefficients"}
        return (
            f"{count} {plurals.get(field, field) if count > 1 else field}" if field in plurals or times > 1 else field
        )
    if shown.binding.export.decoded:
        return _FORMS.get(shown.reading.box_form or "", "box")
    if spec.box.form == BoxForm.SIDES:
        return f"4 × {widths.bins} bins" if widths.bins > 1 else "4 distances"
    return ("ty, tx, th, tw" if spec.box.y_first else "tx, ty, tw, th") + " for each class" * spec.box.per_class
