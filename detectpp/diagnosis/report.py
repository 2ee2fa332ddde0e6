"""What `inspect` says of some frames, as plain data. Options are named in backticks."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.geometry import Size, size_text
from detectpp.core.vocabulary import Quant
from detectpp.decoding import pinned, results
from detectpp.decoding.declared import as_declared
from detectpp.decoding.frame import ALL_ZEROS, Frame
from detectpp.decoding.pinning import pinned_text
from detectpp.decoding.reading import Reading
from detectpp.diagnosis import fixes, hints, notes, verdict
from detectpp.diagnosis.axes import axes_of
from detectpp.diagnosis.verdict import Verdict
from detectpp.errors import InputError
from detectpp.evidence import agreement, identity, resolve
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FrameValues
from detectpp.models.candidates import CandidateModels
from detectpp.models.spec import Values

SCORE_EDGES = [0, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]
MOST_IMAGES = 200
_SATURATED = 10
"""An end of an integer type's range is saturated if it holds so many times as many values as each step beside it."""


class Summary(NamedTuple):
    axes: list[list[str] | None]  # for each tensor
    readings: list[dict[str, Any]]
    model: str | None  # that decode would use
    choices: dict[str, list[str] | None]  # the models worth naming, each with its options if they are sure to be right
    histogram: list[int] | None
    hints: list[tuple[Finding, int]]  # each with the number of images that gave it
    notes: list[str]


class Report:
    """Weighs the images of one model's frames, up to `MOST_IMAGES` of them."""

    def __init__(self, models: CandidateModels) -> None:
        self.models, self.images = models, 0
        self.faults: dict[Fault, Finding] = {}  # the first of each kind
        self._hints: dict[Fault, Finding] = {}
        self._hinted_images: Counter[Fault] = Counter()
        self._best_scores: list[Array] = []
        self._sizes: set[Size | None] = set()
        self._lacks_quant = False
        self._best: _Weighed | None = None  # the first image of those that show the most

    @np.errstate(all="ignore")
    def add(self, frame: Frame, photo_of: Callable[[int, int], Size | None]) -> int:
        """Weigh a frame, and return its number of images. `photo_of` takes an image's place and that number."""
        frame, batch, image = as_declared(frame, self.models.file), 1, 0
        while image < batch and self.images < MOST_IMAGES:
            weighed = self._weigh(FrameValues(frame, image))
            if shown := weighed.verdict.chosen or next(iter(weighed.verdict.candidates), None):
                batch = shown.binding.batch
            if chosen := weighed.verdict.chosen:
                self._add_image(chosen, photo_of(image, batch))
            self._compare(weighed)
            image, self.images = image + 1, self.images + 1
        for finding in (*notes.not_finite(frame.tensors), *_saturation(frame, shown)):
            self.faults.setdefault(finding.fault, finding)
        if frame.unfilled_images(1) and any(map(np.size, frame.tensors)):
            self.faults.setdefault(Fault.ALL_ZEROS, Finding(ALL_ZEROS, fault=Fault.ALL_ZEROS))
        return batch

    def _weigh(self, values: FrameValues) -> "_Weighed":
        """The values of a pinned model's frames are checked too, though `decode` would not look at them."""
        models, frame = self.models, values.frame
        if (spec := models.specs[0]).pinned:
            stored = replace(spec.stored, quant=pinned.reading_of(spec, frame).quant)
            models = models._replace(specs=[replace(spec, stored=stored)])
        found = verdict.judge(values, models, None)
        if found.refusal and found.refusal.fault == Fault.AMBIGUOUS and self._proved:
            found = verdict.judge(values, models, self._proved)
        if found.refusal and found.refusal.fault == Fault.NO_QUANT:
            self._lacks_quant = True
            shapes_alone = frame._replace(tensors=[np.zeros(shape, np.float32) for shape in frame.shapes])
            found = verdict.judge(FrameValues(shapes_alone), models, None)
        return _Weighed(values, found)

    def _add_image(self, chosen: Candidate, photo: Size | None) -> None:
        if not chosen.sample.is_blank:
            self._best_scores.append(chosen.sample.best_scores(chosen.reading.values))
        for hint in hints.for_report(chosen, photo):
            self._hints.setdefault(hint.fault, hint)
            self._hinted_images[hint.fault] += 1
        if added := notes.added_sigmoid(chosen.reading):
            self.faults.setdefault(added.fault, added)

    def _compare(self, weighed: "_Weighed") -> None:
        """Set an image's verdict beside those before it."""
        found, earlier = weighed.verdict, self._proved
        if found.is_proved and found.chosen:
            self._sizes.add(found.chosen.reading.input_size)
            if earlier and not found.chosen.reading.is_like(earlier):
                words = f"{weighed.values.frame.source} is of another model or export than the frames before it"
                weighed = weighed._replace(verdict=replace(found, refusal=Finding(words, "inspect each by itself")))
        if (refusal := weighed.verdict.refusal) and refusal.fault != Fault.AMBIGUOUS:
            self.faults.setdefault(refusal.fault, refusal)
        self._best = max(filter(None, [self._best, weighed]), key=lambda each: each.worth)

    @property
    def _proved(self) -> Reading | None:
        found = self._best and self._best.verdict
        return found.chosen.reading if found and found.chosen and found.is_proved else None

    @property
    def frame(self) -> Frame:
        """The frame that the axes and the readings are of."""
        assert self._best
        return self._best.values.frame

    def pinned_text(self, force: bool) -> str:
        assert self._best
        values, found = self._best
        chosen = verdict.forced(values.frame, self.models, found) if force else found.chosen
        if self._lacks_quant:
            raise InputError("integers mean nothing without their scale and zero point; give `quant`")
        if found.refusal and not (force and chosen):
            raise InputError(found.refusal.message)
        if not chosen or not (found.is_proved or found.refusal):
            raise InputError("these frames do not show how to read the model; add one with some objects")
        return pinned_text(chosen.reading, values.frame, self.models, self._sizes)

    @np.errstate(all="ignore")
    def summary(self) -> Summary:
        assert self._best
        values, found = self._best
        chosen = None if found.refusal else found.chosen
        others = [] if chosen else fixes.of_all_presets(values, self.models)
        offered = fixes.offers(others)
        listed = [*filter(None, [found.chosen]), *offered, *found.candidates, *resolve.passing(others)]
        choices: dict[str, list[str] | None] = {
            each.spec.name: None if fixes.rests_on_anchors(each) else [f"`model` {each.spec.name}"] for each in offered
        }
        if chosen:
            options = [] if self.models.is_named else notes.as_options(chosen.reading)
            choices = {
                chosen.spec.name: [each for each in options if len(self._sizes) < 2 or "`input_size`" not in each]
            }
        if self._lacks_quant:
            choices = {name: ["`quant` SCALE,ZERO"] for name in choices}  # the values will then tell the model
        best_of_each = {each.spec.name: each for each in reversed(listed)}
        scores = np.concatenate(self._best_scores) if self._best_scores else None
        return Summary(
            [axes_of(listed[0], at, shape) if listed else None for at, shape in enumerate(values.frame.shapes)],
            [_described(best_of_each[name]) for name in dict.fromkeys(each.spec.name for each in listed)],
            chosen.spec.name if chosen else None,
            choices,
            None if scores is None else np.histogram(scores.clip(0, 1), SCORE_EDGES)[0].tolist(),
            [(hint, self._hinted_images[fault]) for fault, hint in self._hints.items()],
            list(filter(None, self._notes(found, scores))),
        )

    def _notes(self, found: Verdict, scores: Array | None) -> Iterator[str | None]:
        if self._lacks_quant:
            yield "integers mean nothing without `quant`, so only the shapes were read"
        if found.refusal and found.refusal.fault == Fault.AMBIGUOUS:
            yield found.refusal.message
        if found.refusal or not found.chosen:
            return
        reading = found.chosen.reading
        if len(sizes := sorted(filter(None, self._sizes))) > 1:
            yield f"the export is dynamic: its inputs are {', '.join(map(size_text, sizes))}"
        else:
            yield notes.assumed_size(found.chosen) if reading.input_size else results.unknown_size(reading)
        if scores is not None:
            yield notes.no_detections(scores, reading)


class _Weighed(NamedTuple):
    values: FrameValues
    verdict: Verdict

    @property
    def worth(self) -> tuple[bool, bool, bool]:
        """A fault says the most, then a proof, and then a question."""
        refusal = self.verdict.refusal
        return bool(refusal and refusal.fault != Fault.AMBIGUOUS), self.verdict.is_proved, bool(refusal)


def _saturation(frame: Frame, shown: Candidate | None) -> Iterator[Finding]:
    """Values past the range that was calibrated pile up at its ends. Probabilities of 0 lie at one by right."""
    quant = (shown and shown.reading.quant) or [Quant()] * len(frame.tensors)
    for tensor, pair in zip(frame.tensors, quant, strict=False):
        if tensor.dtype.kind == "f" or tensor.dtype.itemsize > 2 or not tensor.size or tensor.min() == tensor.max():
            continue
        kind = np.iinfo(tensor.dtype)
        for end, inwards in ((kind.max, -1), (kind.min, 1)):
            count = np.count_nonzero(tensor == end)
            beside = np.count_nonzero(np.abs(tensor.astype(np.int32) - end - 2 * inwards) <= 1) / 3
            is_floor = end == kind.min and (pair == Quant() or (end - pair.zero_point) * pair.scale <= 0)
            if count > _SATURATED * (beside + 1) and not is_floor:
                found = f"{tensor.shape} is saturated: {count:,} of its {tensor.dtype} values are {end}"
                yield Finding(found, "calibrate again, with more photos or a wider range", Fault.SATURATED)


def _described(candidate: Candidate) -> dict[str, Any]:
    evidence = [finding.found for finding in candidate.faults] or identity.proofs_of_identity(candidate)
    agreed = None if candidate.faults else agreement.of_boxes(candidate.reading, candidate.sample)
    is_confirmed = evidence or (candidate.shows_grid and agreed and agreed.iou > 0.75)
    support = "refuted" if candidate.faults else "confirmed" if is_confirmed else "fits"
    if not candidate.faults and not candidate.sample.is_blank:
        scores = f"the scores are {'logits' if candidate.reading.values == Values.LOGITS else 'probabilities'}"
        if not any(scores in words for words in evidence):
            evidence.insert(0, scores)
        if candidate.shows_grid and (size := candidate.reading.input_size):
            evidence.append(f"the rows show the grids of a {size_text(size)} input")
        if agreed:
            evidence.append(f"neighbouring cells agree on their boxes by an IoU of {agreed.iou:.2f}")
    return {
        "model": candidate.spec.name,
        "support": support,
        "form": candidate.binding.export.name,
        "classes": None if candidate.binding.names_classes else candidate.binding.widths.classes,
        "evidence": evidence,
    }
