"""What looks wrong in a frame, in words that name the cure."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detectpp import geometry
from detectpp.arrays import Array
from detectpp.detections import Detections
from detectpp.devices.reference import candidates
from detectpp.geometry import Size, size_text
from detectpp.models import clues, identify
from detectpp.models.clues import Clues
from detectpp.models.reading import Reading
from detectpp.timing import stage

log = logging.getLogger("detectpp")

_CONFIDENT = 0.25
"""Weaker boxes may lie anywhere, even in a healthy frame."""


class Fault(NamedTuple):
    kind: str
    message: str


class Watch:
    """Warns of each kind of fault once in a run.

    A full look costs more than decoding, so it goes to the first image, the first with boxes, and a few whose
    boxes are suspicious.
    """

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._looks = {"first": 1, "boxes": 1, "suspicious": 8}

    def look_at(self, name: str, reading: Reading, inputs: Sequence[Array], results: Sequence[Detections]) -> None:
        tensors, empty = inputs[: len(reading.search.quant)], [at for at, found in enumerate(results) if not found]
        with stage("look for faults"):
            images = [at for at, found in enumerate(results) if self._deserves_a_look(found)]
            found = list(value_faults(tensors)) if images or (empty and not tensors[0].any()) else []
            found += [fault for at in images for fault in faults(reading, inputs, results[at].image_size, at)]
            for kind, message in found:
                self._say_once(kind, logging.WARNING, f"{name}: {message}")
            if empty and "empty" not in self._said and reading.model.max_detections != 0:
                note = no_detections(reading, best_scores(reading, tensors, empty[0]))
                self._say_once("empty", logging.INFO, f"{name}: {note}")

    def _deserves_a_look(self, found: Detections) -> bool:
        has_area = (found.xyxy[:, 2:] - found.xyxy[:, :2] > 2).all(1)
        is_suspicious = len(found) > 1000 or (found.scores > 1).any() or has_area.sum() * 2 < len(found)
        reasons = {"first": True, "boxes": len(found), "suspicious": is_suspicious}
        due = [reason for reason, holds in reasons.items() if holds and self._looks[reason]]
        self._looks |= {reason: self._looks[reason] - 1 for reason in due}
        return bool(due)

    def _say_once(self, kind: str, level: int, message: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            log.log(level, "%s", message)


def value_faults(tensors: Sequence[Array]) -> Iterator[Fault]:
    """The faults that need no model to see."""
    for tensor in tensors:
        if tensor.dtype.kind == "f" and not np.isfinite(tensor).all():
            counts = {"NaN": np.count_nonzero(np.isnan(tensor)), "infinity": np.count_nonzero(np.isinf(tensor))}
            found = " and ".join(f"{name} in {count:,}" for name, count in counts.items() if count)
            cure = "float16 may have overflowed, or the file is damaged"
            yield Fault("not-finite", f"{tensor.shape} holds {found} of its {tensor.size:,} values; {cure}")
    if any(tensor.size for tensor in tensors) and not any(tensor.any() for tensor in tensors):
        yield Fault("all-zeros", "the tensors are all zeros; was the output read before the network had run?")


def faults(reading: Reading, inputs: Sequence[Array], image_size: Size | None, image: int = 0) -> list[Fault]:
    """The faults of one image under a reading. `inputs` are the frame's tensors, and then any priors."""
    seen = Clues(inputs, reading.search.quant, reading.form.batch, only=image)
    if not all(tensor.size for tensor in inputs):
        return []
    with np.errstate(all="ignore"):
        pile, _ = candidates.find(reading.search, image, *inputs)
        found = [*_score_faults(reading, seen), *_unit_faults(reading, seen)]
        rival = _rival_faults(reading, inputs[: len(reading.search.quant)], is_unexplained=not found and not len(pile))
        return [*rival, *found] or list(_place_faults(reading, pile, image_size))


def _rival_faults(reading: Reading, tensors: Sequence[Array], is_unexplained: bool) -> Iterator[Fault]:
    """Values that contradict the model are named if they suit another, or if they gave nothing."""
    if reading.shown and reading.form.classes == reading.model.likely_classes:
        return
    own = identify.weighed(reading, tensors)
    if own.support != identify.Support.REFUTED:
        return
    others = identify.presets({"quant": reading.model.quant or None})
    rival = identify.decided(identify.choices(identify.candidates(others, tensors)), tensors)
    if rival and rival.model.name != own.name:
        yield Fault("wrong-model", f"under {own.name}, {own.evidence[-1]}; try `model` {rival.model.name}")
    elif is_unexplained:
        yield Fault(
            "wrong-model", f"under {own.name}, {own.evidence[-1]}; check `model`, and that no tensor is missing"
        )


def best_scores(reading: Reading, tensors: Sequence[Array], image: int) -> Array:
    """Each row's best score in one image."""
    seen = Clues(tensors, reading.search.quant, reading.form.batch, only=image)
    parts = [seen.probabilities(head, reading.search.background) for head in reading.form.heads]
    return np.concatenate([part.max(1, initial=0) for part in parts])


def no_detections(reading: Reading, scores: Array) -> str:
    best = f"the best score is {scores.max():.3g}" if scores.size else "there are no rows"
    return f"no detections: {best}, and `score_threshold` is {reading.model.score_threshold:g}"


def _score_faults(reading: Reading, seen: Clues) -> Iterator[Fault]:
    model, heads = reading.model, reading.form.heads
    head = max(heads, key=lambda head: head.rows)
    parts = [(head, head.scores, head.num_classes), *([(head, head.objectness, 1)] if head.objectness else [])]
    stored = [seen.fields(*part) for part in parts]
    low, high = min(values.min() for values in stored), max(values.max() for values in stored)
    is_integer, step = seen.tensors[head.scores.tensor].dtype.kind != "f", seen.quant[head.scores.tensor].scale
    is_export = (model.decoded and model.family != "detr") or (model.family, reading.form.kind) == ("yolox", "raw rows")
    is_coarse = step > 0.2 if is_integer else clues.is_collapsed(stored[0], seen.fields(head, head.boxes, 4))
    if is_coarse and (not head.logits or len(np.unique(stored[0])) <= 3):
        levels = len(np.unique(stored[0]))
        yield Fault(
            "collapsed-scores",
            f"the scores have collapsed to {levels} level{'s' * (levels > 1)}, as when int8 gives them "
            "one scale with pixel boxes; export the boxes as fractions, or apart from the scores",
        )
    elif any(map(clues.is_doubled, stored)):
        yield Fault(
            "doubled-sigmoid",
            "every score is between 0.5 and 0.731, so the sigmoid was applied twice; remove one from the export",
        )
    elif head.logits and (low or high) and not seen.outside_unit(parts):
        yield Fault(
            "doubled-sigmoid", "the scores are already activated, so a sigmoid would be applied twice; check `values`"
        )
    elif not head.logits and seen.outside_unit(parts):
        yield Fault(
            "missing-sigmoid", f"the scores run from {low:.3g} to {high:.3g}: a sigmoid is missing; try `values` logits"
        )
    elif head.logits and is_export and "values" not in model.given:
        yield Fault(
            "missing-sigmoid",
            f"the scores run from {low:.3g} to {high:.3g}, so the export's sigmoid is missing; one is applied here",
        )


def _unit_faults(reading: Reading, seen: Clues) -> Iterator[Fault]:
    model, head = reading.model, reading.form.heads[0]
    if (
        model.family == "ssd"
        and len(model.quant) > 1
        and (codes := seen.fields(head, head.boxes, 4)).min() >= 0 < codes.max()
    ):
        yield Fault("quant-order", "no box code is negative; check that `quant` follows the order of the tensors")
    if not model.decoded or reading.form.kind not in ("rows", "listed rows"):
        return
    reach = seen.reach(seen.fields(head, head.boxes, 4))
    if model.normalized and reach > 4:
        yield Fault("pixels-as-fractions", f"the boxes reach {reach:.0f}: pixels are taken for fractions; try `pixels`")
    elif not model.normalized and 0 < reach <= 2:
        yield Fault(
            "fractions-as-pixels", f"the boxes reach {reach:.2f}: fractions are taken for pixels; try `normalized`"
        )


def _place_faults(reading: Reading, pile: Array, image_size: Size | None) -> Iterator[Fault]:
    size, model = reading.form.input_size, reading.model
    boxes = pile["box"][pile["score"] > _CONFIDENT]
    if not size or not len(boxes):
        return
    if model.task == "oriented":
        boxes = geometry.enclosing_boxes(np.column_stack([boxes, pile["angle"][pile["score"] > _CONFIDENT]]))
    sides = np.array(size[::-1])
    if (np.abs((boxes[:, :2] + boxes[:, 2:]) / 2 / sides - 0.5) > 0.55).any():
        reach = f"{boxes[:, 2].max():.0f}, {boxes[:, 3].max():.0f}"
        yield Fault(
            "outside-input", f"boxes lie far outside the {size_text(size)} input, up to {reach}; check `input_size`"
        )
    elif image_size and model.resize != "stretch":
        low, high = geometry.place(image_size, size, model.resize).to_input(np.array([(0, 0), image_size[::-1]]))
        inside = boxes.clip(0, np.tile(sides, 2))
        lengths = inside[:, 2:] - inside[:, :2]
        in_padding = lengths - (np.minimum(inside[:, 2:], high) - np.maximum(inside[:, :2], low)).clip(0)
        if ((in_padding > 0.15 * lengths) & (in_padding > np.minimum(0.04 * sides, 0.9 * lengths))).any():
            yield Fault(
                "in-padding",
                f"boxes fall in the letterbox padding around a {size_text(image_size)} photo; "
                "check `resize`, and that this is the right photo",
            )
