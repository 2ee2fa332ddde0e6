"""From a model and a frame to the work for a device: settles all that the shapes left open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from detectpp.arrays import Array
from detectpp.devices.search import NO_LIMIT, Coding, Extras, Head, Quant, Search, Suppression, Values, View
from detectpp.errors import InputError
from detectpp.geometry import Size, size_text
from detectpp.models import clues, forms, rows
from detectpp.models.blocks import Form
from detectpp.models.clues import Clues
from detectpp.models.model import Model
from detectpp.ops.nms import method_named


class _Labels(dict[int, str]):
    def __missing__(self, class_id: int) -> str:
        return str(class_id)


@dataclass(frozen=True)
class Reading:
    model: Model  # with what was settled filled in
    form: Form
    search: Search
    rule: Suppression
    names: tuple[str, ...]
    final: bool  # False after a blank frame, so that the next is asked again
    note: str = ""  # what was assumed about the input's size, or why it is unknown
    shown: Size | None = None  # the input's size, if decoded boxes clearly follow its grid

    @cached_property
    def labels(self) -> Mapping[int, str]:
        return _Labels((class_id, name) for class_id, name in enumerate(self.names) if name)

    @property
    def in_fractions(self) -> bool:
        """Whether boxes come out as fractions of an input of unknown size."""
        return not self.form.input_size and (self.model.normalized or not self.form.kind.endswith("rows"))


def read_frame(model: Model, tensors: Sequence[Array], follow_boxes: bool = False) -> Reading:
    """With `follow_boxes`, an input size that only the boxes show is taken rather than asked for."""
    form = forms.match(model, [tensor.shape for tensor in tensors])
    quant = quant_of(model, tensors)
    seen, note, shown = Clues(tensors, quant, form.batch), "", None
    if form.kind == "rows":
        model, form = _kind_of_rows(model, form, seen)
    if model.task == "pose" and not model.keypoints:
        model, form = _count_keypoints(model, form, seen)
    forms.check_classes(model, form)
    if form.kind in ("rows", "listed rows"):
        model, form, note, shown = _decoded_rows(model, form, seen, follow_boxes)
    elif form.kind == "raw rows":
        size, note = rows.input_size(model, form)
        if not size:
            raise InputError(note)
        form = rows.as_grids(model, form, size)
    model, form = _activation(model, form, seen)
    note = note if note or form.input_size else "the input's size is not known; give `input_size`"

    is_selected = form.kind == "listed rows" or (model.end_to_end and form.heads[0].coding != Coding.CENTRE)
    is_oriented = model.task == "oriented"
    nms = model.nms or ("none" if is_selected else "fast" if is_oriented else "hard")
    multi_label = model.multi_label
    if multi_label is None:
        multi_label = is_selected or model.family in ("anchors", "ssd")
    background = model.background if model.family == "ssd" else -1
    extras = _extras(model, form, seen)
    search = Search(form.batch, form.heads, quant, model.score_threshold, multi_label, background, extras)
    rule = Suppression(
        method_named(nms, is_oriented),
        model.iou_threshold,
        model.score_threshold,
        class_aware=not model.agnostic,
        limit=NO_LIMIT if model.max_detections is None else model.max_detections,
        beta=model.beta,
        sigma=model.sigma,
        oriented=is_oriented,
    )
    model = replace(model, nms=nms, multi_label=multi_label)
    return Reading(model, form, search, rule, _names(model, form, seen), not seen.blank, note, shown)


def quant_of(model: Model, tensors: Sequence[Array]) -> tuple[Quant, ...]:
    integers = [tensor for tensor in tensors if tensor.dtype.kind != "f"]
    if integers and not model.quant:
        raise InputError(
            f"{integers[0].shape} holds {integers[0].dtype} values, which mean nothing without their scale "
            "and zero point; give `quant`"
        )
    if not integers and "quant" in model.given and any(quant.scale for quant in model.quant):
        raise InputError("`quant` is for integer tensors, but these hold floats; leave it out")
    if integers and len(model.quant) not in (1, len(tensors)):
        raise InputError(
            f"there are {len(model.quant)} `quant` pairs for {len(tensors)} tensors; give one, or one each"
        )
    pairs = [model.quant[at % len(model.quant)] if t.dtype.kind != "f" else Quant() for at, t in enumerate(tensors)]
    for tensor, quant in zip(tensors, pairs, strict=True):
        if not np.float32(quant.scale):
            raise InputError(
                f"`quant` has a scale of 0 for the {tensor.dtype} tensor {tensor.shape}; expected one above 0"
            )
    return tuple(pairs)


def _kind_of_rows(model: Model, form: Form, seen: Clues) -> tuple[Model, Form]:
    """Tell a model's own selection, and raw offsets, from decoded rows."""
    head = form.heads[0]
    boxes, is_dense = seen.fields(head, head.boxes, 4), bool(rows.sizes_with(model, head.rows))
    if not is_dense and model.task == "boxes":
        _refuse_finished_rows(head, seen)
    if rows.may_be_listed(form) and (model.end_to_end or not (is_dense or model.classes == 2)):
        scores, ids = seen.fields(head, head.scores, 2).T
        ids = ids[(ids != -1) | (scores > 0)]  # which is how some exports pad
        is_quantised = seen.tensors[head.scores.tensor].dtype.kind != "f"
        whole = clues.are_whole(ids, seen.quant[head.scores.tensor].scale if is_quantised else 0 if is_dense else 1e-3)
        ranked = bool((np.diff(scores) <= 0).all()) and (
            model.task == "oriented" or clues.are_corners(boxes[scores > 0], 1)
        )
        seen.blank |= not scores.any()
        if whole and (model.end_to_end or ranked or not scores.any()):
            return replace(model, decoded=True), rows.as_listed(form)
        if model.end_to_end and not is_dense and model.classes != 2:
            raise InputError(
                f"{model.name} takes rows of a box, a score and a class, but the sixth column holds no whole "
                "numbers; check `model`, or give `classes` 2 if the rows hold two scores"
            )
    if model.decoded is None and not clues.sweep_down(boxes) and _look_raw(model, form, boxes, seen):
        model = replace(model, decoded=False)
        return model, forms.match(model, [tensor.shape for tensor in seen.tensors])
    return replace(model, decoded=True), form


def _count_keypoints(model: Model, form: Form, seen: Clues) -> tuple[Model, Form]:
    """Seventeen is only the usual number. Decoded rows show their own."""
    head = form.heads[0]
    if form.kind == "rows" and head.extras and head.extras.tensor == head.scores.tensor:
        fields = seen.fields(head, head.scores, form.classes + form.extras)
        if found := clues.keypoints_in(fields, seen.fields(head, head.boxes, 4)):
            model = replace(model, keypoints=(fields.shape[1] - found[0]) // found[1], keypoint_size=found[1])
            return model, forms.match(model, [tensor.shape for tensor in seen.tensors])
    if not model.classes and form.extras != 17 * model.keypoint_size:
        raise InputError(f"{form.extras + form.classes} fields are not some classes and 17 keypoints; give `keypoints`")
    return model, form


def _refuse_finished_rows(head: Head, seen: Clues) -> None:
    """YOLOv7's export with NMS has seven columns, as rows with two classes do."""
    if seen.tensors[0].shape[-1] == 7 and len(seen.tensors) == 1 and head.boxes.field_step == 1:
        columns = seen.fields(head, head.boxes, 7)
        if (
            not (columns[:, [0, 5]] % 1).any()
            and clues.are_corners(columns[:, 1:5], 1)
            and seen.reach(columns[:, 4]) > 2
        ):
            raise InputError(
                "these rows of image, corners, class and score have been through NMS; "
                "save their columns [0, 5, 6, 1, 2, 3, 4] as detections for `detectpp draw`"
            )


def _look_raw(model: Model, form: Form, boxes: Array, seen: Clues) -> bool:
    head, more_bins = form.heads[0], 4 * model.bins - 4
    if model.family == "yolox":
        return seen.reach(boxes) < 12
    if not rows.sizes_with(model, head.rows):
        return False
    if model.family == "anchors" or not more_bins:
        return seen.often_negative(boxes[:, 2:])
    has_room = form.classes > more_bins and form.classes != model.likely_classes
    return has_room and seen.reach(boxes) < 40 and seen.outside_unit([(head, head.scores, more_bins)])


def _decoded_rows(model: Model, form: Form, seen: Clues, follow_boxes: bool) -> tuple[Model, Form, str, Size | None]:
    head = form.heads[0]
    boxes = seen.fields(head, head.boxes, 4)
    normalized = seen.reach(boxes) <= 2 if model.normalized is None else model.normalized
    corners = form.kind == "listed rows" or clues.are_corners(boxes)
    if model.box_form or model.task == "oriented":
        corners = model.box_form == "xyxy" and model.task != "oriented"
    shown = None
    if form.kind == "rows" and model.strides:
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2 if corners else boxes[:, :2]
        shown = clues.size_behind(centres, rows.sizes_with(model, head.rows), min(model.strides), normalized)
    size, note = rows.input_size(model, form, shown)
    if follow_boxes and shown and not size:
        size, note = shown, f"assuming `input_size` {size_text(shown)}, whose grid the boxes follow"

    is_darknet = model.family == "anchors" and not model.squared_sizes
    if is_darknet and head.objectness and normalized:  # as from OpenCV's Region layer, or `yolo_decode`
        objectness, scores = seen.fields(head, head.objectness, 1), seen.fields(head, head.scores, head.num_classes)
        if clues.are_products(objectness, scores):
            form = replace(form, heads=(replace(head, objectness=None),))
    form = rows.as_decoded(replace(form, input_size=size), corners, size if normalized and size else (1, 1))
    return replace(model, normalized=normalized, box_form="xyxy" if corners else "cxcywh"), form, note, shown


def _activation(model: Model, form: Form, seen: Clues) -> tuple[Model, Form]:
    is_anchored = model.family == "anchors" and form.heads[0].coding in (Coding.ANCHOR, Coding.ANCHOR_SQUARED)
    values = model.values
    if values is None:
        parts: list[tuple[Head, View, int]] = [(head, head.scores, head.num_classes) for head in form.heads]
        parts += [(head, head.objectness, 1) for head in form.heads if head.objectness]
        parts += [(head, head.boxes, 2) for head in form.heads if is_anchored]
        # Decoded rows with scores above 1 and none below 0 are badly quantised, not logits.
        values = "logits" if seen.outside_unit(parts, or_above=not model.decoded) else "activated"
        if values == "activated" and is_anchored and _has_raw_sizes(model, form, seen):
            values = "region"
    softmax = model.family == "ssd" if model.softmax is None else model.softmax
    heads = [replace(head, logits=values == "logits", softmax=softmax) for head in form.heads]
    if is_anchored:
        heads = [replace(head, box_values=Values[values.upper()]) for head in heads]
    return replace(model, values=values), replace(form, heads=tuple(heads))


def _has_raw_sizes(model: Model, form: Form, seen: Clues) -> bool:
    """A sigmoid gives no value outside 0 to 1, and where the size is e^t no plausible one gives exactly 0."""
    sizes = [(head, head.boxes.skip(2), 2) for head in form.heads]
    if seen.outside_unit(sizes):
        return True
    return not model.squared_sizes and all(np.mean(seen.fields(*part) == 0) > 0.5 for part in sizes)


def _extras(model: Model, form: Form, seen: Clues) -> Extras:
    extras = Extras(form.extras, oriented=model.task == "oriented", squashed=model.bins > 1)
    head = form.heads[0]
    if model.task != "pose" or not head.extras:
        return extras
    extras = replace(extras, point_size=model.keypoint_size)
    if head.coding == Coding.DISTANCES:
        return extras
    if head.coding not in (Coding.CENTRE, Coding.CORNERS):
        raise InputError(f"the {model.family} family has no rule for raw keypoints; export decoded rows")
    # Some exports scale the boxes to fractions and leave the keypoints in pixels.
    points = seen.fields(head, head.extras, form.extras).reshape(-1, model.keypoint_size)[:, :2]
    if model.normalized and seen.reach(points) <= 4:
        return replace(extras, point_x=head.unit_x, point_y=head.unit_y)
    if model.normalized and not form.input_size:
        raise InputError("the boxes are fractions and the keypoints pixels; give `input_size`")
    return extras


def _names(model: Model, form: Form, seen: Clues) -> tuple[str, ...]:
    """The class names. A built-in list that the model itself names applies only if its length fits."""
    if not model.labels:
        return ()
    names, classes, head = model.labels.names, form.classes, form.heads[0]
    if head.class_ids:
        ids = seen.fields(head, head.class_ids, 1)
        classes = model.classes or max(len(names), round(float(clues.quantile(ids[:, 0], 0.99))) + 1 if ids.size else 0)
    if model.family == "ssd" and len(names) == classes - 1 and model.background >= 0:
        names = (*names[: model.background], "background", *names[model.background :])
    if len(names) == classes:
        return names
    if model.labels.built_in and "labels" not in model.given:
        return ()
    blanks = f", {names.count('')} of them blank" if "" in names else ""
    raise InputError(
        f"`labels` has {len(names)} names{blanks}, but the tensors hold {classes} classes; give one for each"
    )
