"""Which preset some tensors come from, with the evidence. Where they cannot decide, nothing is chosen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np

from detectpp.arrays import Array, Shape
from detectpp.devices.search import Coding
from detectpp.errors import InputError
from detectpp.geometry import size_text
from detectpp.models import clues, forms, rows, ssd
from detectpp.models.blocks import NoFit
from detectpp.models.clues import Clues
from detectpp.models.load import load_model
from detectpp.models.model import Model
from detectpp.models.reading import Reading, quant_of, read_frame

_TELLABLE = ("yolov8", "yolov8-pose", "yolov8-seg", "yolov8-obb", "yolox", "yolov5", "yolo26", "yolo26-obb", "rtdetr")
_ANCHORED = ("yolov2", "yolov2-tiny-voc", "yolov3", "yolov3-tiny", "yolov4", "yolov4-tiny", "yolov4-csp", "yolov7")
_SSD = ("ssd-mobilenet-v1", "ssd300", "ssd")


_Test: TypeAlias = tuple[bool | np.bool_, str, str]
"""Whether something holds that a right reading shows, and words for either case."""


class Support(IntEnum):
    REFUTED = 0
    POSSIBLE = 1
    FITS = 2
    CONFIRMED = 3


@dataclass
class Candidate:
    """A preset whose shapes fit. It has no reading if it needs an option first, which `evidence` then names."""

    name: str
    reading: Reading | None
    support: Support = Support.FITS
    evidence: list[str] = field(default_factory=list)
    is_complete: bool = True
    """False if the result also hangs on something that no tensor shows."""


def presets(options: Mapping[str, Any]) -> list[Model]:
    """The presets to try, each with the caller's options. Any one of those that end alike stands for all."""
    names = _SSD[::2] if options.get("priors") is not None else (*_TELLABLE, *_ANCHORED, *_SSD)
    return [load_model(name, options) for name in names]


def fitting(models: Sequence[Model], shapes: Sequence[Shape]) -> Iterator[Model]:
    """The models that the shapes fit, or would with one more option."""
    for model in models:
        if model.family == "ssd" and not model.layers and model.priors is None:
            if ssd.prior_counts(shapes):
                yield model
            continue
        try:
            forms.match(model, shapes)
        except NoFit:
            continue
        except InputError:
            pass
        yield model


def candidates(models: Sequence[Model], tensors: Sequence[Array]) -> list[Candidate]:
    """Every preset that the shapes fit, best supported first."""
    found = []
    for model in fitting(models, [tensor.shape for tensor in tensors]):
        try:
            reading = read_frame(model, tensors, follow_boxes=len(models) > 1)
        except InputError as error:
            found.append(Candidate(model.name, None, Support.POSSIBLE, [str(error)], is_complete=False))
            continue
        if len(models) == 1 or not _has_a_twin(reading):
            found.append(weighed(reading, tensors))
    return sorted(found, key=lambda one: (-one.support, not _has_own_classes(one)))


def choices(found: Sequence[Candidate]) -> list[Candidate]:
    """The best supported candidates. Where the values say as much for several, a preset's class count decides."""
    best = [one for one in found if one.support == found[0].support != Support.REFUTED]
    usual = {one.is_complete for one in best if _has_own_classes(one)}
    if not usual or any(one.reading and one.reading.form.kind == "listed rows" for one in best):
        return best
    return [one for one in best if _has_own_classes(one) or (False in usual and not one.is_complete)]


def identify(models: Sequence[Model], tensors: Sequence[Array]) -> Reading:
    quant_of(models[0], tensors)
    found = candidates(models, tensors)
    best = choices(found)
    if chosen := decided(best, tensors):
        return chosen
    shapes = forms.shapes_text([tensor.shape for tensor in tensors])
    if not found:
        raise InputError(f"no preset takes {shapes}; `detectpp inspect` says more, and `model` takes a model file")
    options = ", ".join(f"`model` {one.name}" for one in best or found)
    reason = f"{shapes} cannot tell the model" if best else f"the values of {shapes} suit no preset"
    if not (first := (best or found)[0]).is_complete:
        reason += f" ({first.evidence[-1]})"
    raise InputError(f"{reason}; give {options} or your own model file; `detectpp inspect` says more")


def decided(best: Sequence[Candidate], tensors: Sequence[Array]) -> Reading | None:
    """The reading to use, if there is just one. A blank frame has no boxes under any."""
    if not best or not best[0].is_complete:
        return None
    is_alone = len(best) == 1 and (best[0].support > Support.POSSIBLE or _has_own_classes(best[0]))
    return best[0].reading if is_alone or not any(tensor.any() for tensor in tensors) else None


def as_options(reading: Reading) -> list[str]:
    """The options that give this reading, with their names in backticks."""
    model, form = reading.model, reading.form
    view = form.prototypes.view if form.prototypes else form.heads[0].scores
    options = {
        "model": model.name,
        "input_size": form.input_size and size_text(form.input_size),
        "resize": model.resize,
        "classes": form.kind != "listed rows" and form.classes,
        "keypoints": model.keypoints not in (None, 17) and model.keypoints,
        "keypoint_size": model.keypoint_size != 3 and model.keypoint_size,
        "layout": "nchw" if view.cell_step < view.field_step else "nhwc" if view.cell_step > view.field_step else None,
        "values": reading.final and model.values,
    }
    flags = {"raw rows": ["raw"], "maps": [], "priors": []}.get(
        form.kind, ["normalized" if model.normalized else "pixels"]
    )
    words = [f"`{key}` {value}" for key, value in options.items() if value]
    return words + [f"`{flag}`" for flag in flags if reading.final]


def _has_own_classes(candidate: Candidate) -> bool:
    reading = candidate.reading
    return bool(reading and reading.form.classes == reading.model.likely_classes and reading.form.kind != "listed rows")


def _has_a_twin(reading: Reading) -> bool:
    """Whether another preset that is tried reads this form in the same way, and is better known for it."""
    model, kind = reading.model, reading.form.kind
    if kind == "listed rows":
        return model.name in ("yolov8", "yolov8-obb")
    return kind == "rows" and (model.name in _ANCHORED or model.name.startswith("yolo26"))


def weighed(reading: Reading, tensors: Sequence[Array]) -> Candidate:
    model, form = reading.model, reading.form
    seen = Clues(tensors, reading.search.quant, form.batch)
    candidate = Candidate(model.name, reading)
    for holds, claim, denial in _tests(reading, seen):
        candidate.evidence.append(claim if holds else denial)
        if not holds:
            candidate.support = Support.REFUTED
            return candidate
    count = sum(head.rows for head in form.heads)
    if reading.shown:
        candidate.support = Support.CONFIRMED
        candidate.evidence.append(f"the boxes follow the grids of a {size_text(reading.shown)} input")
    elif form.kind == "rows" and model.strides and not rows.sizes_with(model, count):
        candidate.support = Support.POSSIBLE
        candidate.evidence.append(f"no usual input gives {count} rows")
    if model.family == "anchors" and form.kind != "rows":
        candidate.is_complete = False
        candidate.evidence.append("raw heads show neither their anchors nor their rule for sizes")
    elif model.family == "ssd" and model.priors is None:
        candidate.is_complete = False
        candidate.evidence.append("a count of priors shows neither their sizes nor the order of x and y")
    elif model.family == "ssd" and model.y_first and model.prior_form != "cycxhw" and form.classes != 91:
        candidate.support = Support.POSSIBLE
        candidate.evidence.append("neither the priors nor the classes are TensorFlow's")
    return candidate


def _tests(reading: Reading, seen: Clues) -> Iterator[_Test]:
    """The finest grid is enough to test."""
    model, form = reading.model, reading.form
    head = max(form.heads, key=lambda head: head.rows)
    boxes = seen.fields(head, head.boxes, 4 * head.bins)
    if not head.rows or not boxes.any():
        return
    scores = seen.probabilities(head, reading.search.background)
    if not clues.is_collapsed(scores, boxes):
        yield scores.max() < 1.1, "the scores are probabilities", f"scores would reach {scores.max():.3g}"
    is_doubled = clues.is_doubled(scores) or clues.is_doubled(seen.fields(head, head.scores, head.num_classes))
    if not head.class_ids and head.rows > 20 and not is_doubled:
        busy = np.mean(scores.max(1) > 0.2)
        yield busy < 0.4, "most rows score low", f"{busy:.0%} of the rows would be objects"
    yield from _box_tests(reading, boxes)

    if form.kind == "rows" and reading.shown:
        first = head.objectness or head.scores
        count = bool(head.objectness) + form.classes + form.extras * (model.task == "pose")
        is_joined = not head.extras or head.extras.tensor == first.tensor
        if is_joined and first.tensor == head.scores.tensor:
            has_points = bool(clues.keypoints_in(seen.fields(head, first, count), boxes))
            words = "some fields follow the boxes, as keypoints do", "no fields follow the boxes"
            yield has_points == (model.task == "pose"), *(words if model.task == "pose" else words[::-1])
    if form.kind == "rows" and model.family != "detr" and model.task != "pose":
        first = head.objectness or head.scores
        rest = form.classes - (not head.objectness)
        role = clues.is_objectness(seen.fields(head, first, 1 + rest)) if rest else False
        if role is not None:
            words = "the fifth field is an objectness", "the fifth field is a class like the others"
            yield role == bool(head.objectness), *(words if head.objectness else words[::-1])
    if head.extras:
        what = {"pose": "keypoints", "segment": "mask coefficients", "oriented": "angles"}[model.task]
        are_scores = clues.are_idle_scores(seen.fields(head, head.extras, form.extras)) and not head.class_ids
        yield not are_scores, f"the last fields vary as {what} do", f"the {what} would look like class scores"
        if model.task == "oriented" and head.coding == Coding.CENTRE:
            yield seen.reach(seen.fields(head, head.extras, 1)) < 6.3, "they are radians", "the angles are no radians"


def _box_tests(reading: Reading, boxes: Array) -> Iterator[_Test]:
    model, head = reading.model, reading.form.heads[0]
    used = boxes[boxes.any(1) & (boxes != -1).any(1)]
    if not len(used):
        return
    if head.coding == Coding.CORNERS:
        yield clues.are_corners(used, 1), "the boxes are corners", "as corners, the boxes would be inside out"
    elif head.coding == Coding.CENTRE:
        yield (np.mean(used < 0, axis=0) < 0.1).all(), "the boxes are positive", "many boxes would be negative"
        if not model.normalized and "normalized" not in model.given and len(used) > 100:
            yield (
                clues.quantile(used[:, :2].ravel()) > 8,
                "they spread over an input",
                "the boxes would all lie in one corner",
            )
        yield not clues.are_corners(boxes, 20), "the boxes are centres and sizes", "the boxes look like corners"
    elif head.coding == Coding.DISTANCES and head.bins == 1:
        yield np.mean(used < 0) < 0.1, "the distances are positive", "many distances would be negative"
    elif head.coding == Coding.DISTANCES:
        are_scores = clues.are_idle_scores(boxes[:, 4:]) and len(np.unique(boxes)) > 100
        yield not are_scores, "64 channels vary as DFL bins do", "the DFL bins would look like class scores"
    elif model.family == "yolox":
        yield (
            clues.quantile(np.abs(used[:, :2]).ravel()) < 1.5,
            "the centres are near their cells",
            "the centres would leave their cells",
        )
    if model.family == "detr":
        spill = np.mean((np.abs(used[:, :2] - 0.5) + used[:, 2:] / 2 > 0.56).any(1))
        is_like = spill < 0.1 and head.rows <= 2000 and not rows.sizes_with(load_model("yolov8", {}), head.rows)
        yield (
            is_like,
            "the rows are a few centres and sizes, in fractions",
            "the rows are not a few boxes inside 0 to 1",
        )
