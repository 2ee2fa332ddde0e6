"""What each axis of a tensor is under a reading, in words."""

from math import prod

from detectpp.arrays import Shape
from detectpp.devices.search import Coding, Head, View
from detectpp.models.reading import Reading

_BOXES = {Coding.CENTRE: "cx, cy, w, h", Coding.CORNERS: "x1, y1, x2, y2", Coding.PRIOR_YX: "ty, tx, th, tw"}
_EXTRAS = {"pose": "{} keypoint values", "segment": "{} mask coefficients", "oriented": "angle"}


def axes_of(reading: Reading, tensor: int, shape: Shape) -> list[str]:
    """An axis is known by how far apart its members lie."""
    form = reading.form
    if form.prototypes and form.prototypes.view.tensor == tensor:
        view, width, anchors, fields = form.prototypes.view, form.prototypes.width, 1, "mask prototypes"
    elif owners := [(head, parts) for head in form.heads if (parts := _parts(reading, head, tensor))]:
        head, parts = owners[0]
        view, width, anchors, fields = parts[0][0], head.width, len(head.anchors), ", ".join(name for _, name in parts)
    else:
        return ["unused"] * len(shape)
    is_grid = form.kind == "maps" or fields == "mask prototypes"
    names = {view.cell_step * width: "height", view.cell_step: "width"} if is_grid else {view.cell_step: "rows"}
    steps = {prod(shape[at + 1 :]) for at, length in enumerate(shape) if length > 1}
    if anchors > 1 and is_grid and view.anchor_step not in steps:
        fields = f"{anchors} anchors × ({fields})"
    elif view.cell_step not in steps and not is_grid:
        fields = f"rows × ({fields})"
    names = {view.anchor_step: "anchors", view.image_step: "batch"} | names | {view.field_step: fields}
    lone = "batch", fields if view.field_step not in steps else "1"
    return [names.get(prod(shape[at + 1 :]), "?") if length > 1 else lone[at > 0] for at, length in enumerate(shape)]


def _parts(reading: Reading, head: Head, tensor: int) -> list[tuple[View, str]]:
    box = f"4 × {head.bins} bins" if head.bins > 1 else "4 distances"
    classes = f"{head.num_classes} class{'es' * (head.num_classes > 1)}"
    parts = [
        (head.boxes, box if head.coding == Coding.DISTANCES else _BOXES.get(head.coding, "tx, ty, tw, th")),
        (head.objectness, "objectness"),
        (head.scores, "score" if head.class_ids else classes),
        (head.class_ids, "class"),
        (head.extras, _EXTRAS.get(reading.model.task, "").format(reading.form.extras)),
    ]
    return [(view, name) for view, name in parts if view and view.tensor == tensor]
