"""Collects what `inspect` reports about some frames, as plain data. Options are named in backticks."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
"""An integer type's minimum or maximum is saturated if it is this many times as frequent as the values next to it."""


class Summary(NamedTuple):
    """The result of a `Report`."""

    axes: list[list[str] | None]  # for each tensor
    readings: list[dict[str, Any]]
    model: str | None  # the model that `decode` would use
    choices: dict[str, list[str] | None]  # the suggested models, each with its options if they are sure to be right
    histogram: list[int] | None
    hints: list[tuple[Finding, int]]  # each with the number of images that gave it
    notes: list[str]


class Report:
    """The verdicts, faults and hints for up to `MOST_IMAGES` images of one model."""

    def __init__(self, models: CandidateModels) -> None:
        self.models, self.images = models, 0
        self.faults: dict[Fault, Finding] = {}  # the first of each kind
        self._hints: dict[Fault, Finding] = {}
        self._hinted_images: Counter[Fault] = Counter()
        self._best_scores: list[Array] = []
        self._sizes: set[Size | None] = set()
        self._lacks_quant = False
        self._best: _JudgedImage | None = None  # the first image with the highest `priority`

    @np.errstate(all="ignore")
    def add(self, frame: Frame, photo_of: Callable[[int, int], Size | None]) -> int:
        """Examine a frame, and return its batch size. `photo_of(image, batch)` gives the size of an image's photo."""
        frame, batch, image = as_declared(frame, self.models.file), 1, 0
        while image < batch and self.images < MOST_IMAGES:
            judged = self._judge(FrameValues(frame, image))
            if likeliest := judged.verdict.likeliest:
                batch = likeliest.binding.batch
            if chosen := judged.verdict.chosen:
                self._add_image(chosen, photo_of(image, batch))
            self._compare(judged)
            image, self.images = image + 1, self.images + 1
        for finding in (*notes.not_finite(frame.tensors), *_saturation(frame, likeliest)):
            self.faults.setdefault(finding.fault, finding)
        if frame.unfilled_images(1) and any(map(np.size, frame.tensors)):
            self.faults.setdefault(Fault.ALL_ZEROS, Finding(ALL_ZEROS, fault=Fault.ALL_ZEROS))
        return batch

    def _judge(self, values: FrameValues) -> "_JudgedImage":
        """Return the verdict on one image. A pinned model's values are checked too, although `decode` skips that."""
        models, frame = self.models, values.frame
        if (spec := models.specs[0]).pinned:
            stored = replace(spec.stored, quant=pinned.reading_of(spec, frame).quant)
            models = models._replace(specs=[replace(spec, stored=stored)])
        result = verdict.judge(values, models, None)
        if result.refusal and result.refusal.fault == Fault.AMBIGUOUS and self._proved:
            result = verdict.judge(values, models, self._proved)
        if result.refusal and result.refusal.fault == Fault.NO_QUANT:
            self._lacks_quant = True
            shapes_alone = frame._replace(tensors=[np.zeros(shape, np.float32) for shape in frame.shapes])
            result = verdict.judge(FrameValues(shapes_alone), models, None)
        return _JudgedImage(values, result)

    def _add_image(self, chosen: Candidate, photo: Size | None) -> None:
        """Record the scores, hints and faults of an image that has a reading."""
        if not chosen.sample.is_blank:
            self._best_scores.append(chosen.sample.best_scores(chosen.reading.values))
        for hint in hints.for_report(chosen, photo):
            self._hints.setdefault(hint.fault, hint)
            self._hinted_images[hint.fault] += 1
        if added := notes.added_sigmoid(chosen.reading):
            self.faults.setdefault(added.fault, added)

    def _compare(self, judged: "_JudgedImage") -> None:
        """Record an image's verdict, and report a fault if it proves another reading than an earlier image did."""
        result, earlier = judged.verdict, self._proved
        if result.is_proved and result.chosen:
            self._sizes.add(result.chosen.reading.input_size)
            if earlier and not result.chosen.reading.is_like(earlier):
                text = f"{judged.values.frame.source} is of another model or export than the frames before it"
                judged = judged._replace(verdict=replace(result, refusal=Finding(text, "inspect each by itself")))
        if (refusal := judged.verdict.refusal) and refusal.fault != Fault.AMBIGUOUS:
            self.faults.setdefault(refusal.fault, refusal)
        self._best = max(filter(None, [self._best, judged]), key=lambda image: image.priority)

    @property
    def _proved(self) -> Reading | None:
        """Return the reading that an earlier image proved, or None."""
        result = self._best and self._best.verdict
        return result.chosen.reading if result and result.chosen and result.is_proved else None

    @property
    def frame(self) -> Frame:
        """Return the frame that the summary's axes and readings describe."""
        assert self._best
        return self._best.values.frame

    def pinned_text(self, force: bool) -> str:
        """Return the text of a pinned model file. Raise InputError if the frames prove no reading."""
        assert self._best
        values, result = self._best
        chosen = verdict.forced(values.frame, self.models, result) if force else result.chosen
        if self._lacks_quant:
            raise InputError("integers mean nothing without their scale and zero point; give `quant`")
        if result.refusal and not (force and chosen):
            raise InputError(result.refusal.message)
        if not chosen or not (result.is_proved or result.refusal):
            raise InputError("these frames do not show how to read the model; add one with some objects")
        return pinned_text(chosen.reading, values.frame, self.models, self._sizes)

    @np.errstate(all="ignore")
    def summary(self) -> Summary:
        """Return the report on all the frames that were added."""
        assert self._best
        values, result = self._best
        chosen = None if result.refusal else result.chosen
        presets = [] if chosen else fixes.of_all_presets(values, self.models)
        suggested = fixes.proved_presets(presets)
        listed = [*filter(None, [result.chosen]), *suggested, *result.candidates, *resolve.passing(presets)]
        first_by_model: dict[str, Candidate] = {}
        for candidate in listed:
            first_by_model.setdefault(candidate.spec.name, candidate)
        scores = np.concatenate(self._best_scores) if self._best_scores else None
        shapes = values.frame.shapes
        return Summary(
            axes=[axes_of(listed[0], index, shape) if listed else None for index, shape in enumerate(shapes)],
            readings=list(map(_describe, first_by_model.values())),
            model=chosen.spec.name if chosen else None,
            choices=self._choices(chosen, suggested),
            histogram=None if scores is None else np.histogram(scores.clip(0, 1), SCORE_EDGES)[0].tolist(),
            hints=[(hint, self._hinted_images[fault]) for fault, hint in self._hints.items()],
            notes=list(filter(None, self._notes(result, scores))),
        )

    def _choices(self, chosen: Candidate | None, suggested: Sequence[Candidate]) -> dict[str, list[str] | None]:
        """Return `Summary.choices`: the chosen model, or else the suggested ones."""
        choices: dict[str, list[str] | None] = {}
        if chosen:
            options = [] if self.models.is_named else notes.as_options(chosen.reading)
            if len(self._sizes) > 1:
                options = [option for option in options if "`input_size`" not in option]
            choices[chosen.spec.name] = options
        else:
            for candidate in suggested:
                name = candidate.spec.name
                choices[name] = None if fixes.depends_on_anchors(candidate) else [f"`model` {name}"]
        if self._lacks_quant:
            return {name: ["`quant` SCALE,ZERO"] for name in choices}  # with that, the values will identify the model
        return choices

    def _notes(self, result: Verdict, scores: Array | None) -> Iterator[str | None]:
        """Yield the notes of the summary, with None for those that do not apply."""
        if self._lacks_quant:
            yield "integers mean nothing without `quant`, so only the shapes were read"
        if result.refusal and result.refusal.fault == Fault.AMBIGUOUS:
            yield result.refusal.message
        if result.refusal or not result.chosen:
            return
        reading = result.chosen.reading
        if len(sizes := sorted(filter(None, self._sizes))) > 1:
            yield f"the export is dynamic: its inputs are {', '.join(map(size_text, sizes))}"
        else:
            yield notes.assumed_size(result.chosen) if reading.input_size else results.unknown_size(reading)
        if scores is not None:
            yield notes.no_detections(scores, reading)


class _JudgedImage(NamedTuple):
    """An image with its verdict."""

    values: FrameValues
    verdict: Verdict

    @property
    def priority(self) -> tuple[bool, bool, bool]:
        """Return the key for choosing the image to report: a fault comes first, then a proof, then an ambiguity."""
        refusal = self.verdict.refusal
        return bool(refusal and refusal.fault != Fault.AMBIGUOUS), self.verdict.is_proved, bool(refusal)


def _saturation(frame: Frame, candidate: Candidate | None) -> Iterator[Finding]:
    """Report integer tensors with many values at a limit of their type, which means too narrow a calibration.

    The minimum is ignored if it stands for 0 or less, because probabilities of 0 belong there.
    """
    quant = (candidate and candidate.reading.quant) or [Quant()] * len(frame.tensors)
    for tensor, pair in zip(frame.tensors, quant, strict=False):
        if tensor.dtype.kind == "f" or tensor.dtype.itemsize > 2 or not tensor.size or tensor.min() == tensor.max():
            continue
        limits = np.iinfo(tensor.dtype)
        for limit, inwards in ((limits.max, -1), (limits.min, 1)):
            count = np.count_nonzero(tensor == limit)
            neighbour_count = np.count_nonzero(np.abs(tensor.astype(np.int32) - limit - 2 * inwards) <= 1) / 3
            is_floor = limit == limits.min and (pair == Quant() or (limit - pair.zero_point) * pair.scale <= 0)
            if count > _SATURATED * (neighbour_count + 1) and not is_floor:
                problem = f"{tensor.shape} is saturated: {count:,} of its {tensor.dtype} values are {limit}"
                yield Finding(problem, "calibrate again, with more photos or a wider range", Fault.SATURATED)


def _describe(candidate: Candidate) -> dict[str, Any]:
    """Return a candidate's entry in `Summary.readings`."""
    if candidate.faults:
        support, evidence = "refuted", [finding.found for finding in candidate.faults]
    else:
        support, evidence = _support(candidate)
    return {
        "model": candidate.spec.name,
        "support": support,
        "form": candidate.binding.export.name,
        "classes": None if candidate.binding.has_single_score else candidate.binding.widths.classes,
        "evidence": evidence,
    }


def _support(candidate: Candidate) -> tuple[str, list[str]]:
    """Return "confirmed" or "fits" for a candidate that passed, and the sentences of evidence."""
    evidence = identity.proofs_of_identity(candidate)
    agreed = agreement.of_boxes(candidate.reading, candidate.sample)
    is_confirmed = bool(evidence or (candidate.shows_grid and agreed and agreed.iou > 0.75))
    if not candidate.sample.is_blank:
        scores = f"the scores are {'logits' if candidate.reading.values == Values.LOGITS else 'probabilities'}"
        if not any(scores in sentence for sentence in evidence):
            evidence.insert(0, scores)
        if candidate.shows_grid and (size := candidate.reading.input_size):
            evidence.append(f"the rows show the grids of a {size_text(size)} input")
        if agreed:
            evidence.append(f"neighbouring cells agree on their boxes by an IoU of {agreed.iou:.2f}")
    return "confirmed" if is_confirmed else "fits", evidence
