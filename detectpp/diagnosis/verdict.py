"""Gives the verdict on a frame: one reading, or a refusal that names the cause and the fix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectpp.core.array_types import Array
from detectpp.decoding.binding import Binding
from detectpp.decoding.frame import Frame, of_one_image
from detectpp.decoding.reading import Reading, plan_for
from detectpp.devices.reference import Reference
from detectpp.diagnosis import fixes, hints, refusals
from detectpp.evidence import identity, resolve
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FrameValues
from detectpp.models.candidates import CandidateModels

_MOST_IMAGES = 64
"""At most this many images of a batch are searched for one that proves a reading."""


@dataclass(frozen=True)
class Verdict:
    """The result of examining an image. A refusal may come with a `chosen` reading, which `force` then uses."""

    candidates: Sequence[Candidate]  # all that the shapes allow, most usual first
    chosen: Candidate | None = None
    refusal: Finding | None = None
    is_proved: bool = False  # the reading holds for other frames of this model too

    @property
    def is_of_noise(self) -> bool:
        """Return True if the values look random. They then say less about the model than a real image does."""
        return bool(self.chosen and self.chosen.sample.is_random)

    @property
    def likeliest(self) -> Candidate | None:
        """Return the chosen candidate, or else the most usual one, even if it was ruled out."""
        return self.chosen or next(iter(self.candidates), None)


@np.errstate(all="ignore")
def examine(
    frame: Frame, models: CandidateModels, earlier: Reading | None = None, image: int = 0, least_images: int = 1
) -> Verdict:
    """Return the verdict on a frame in host memory, from the first image that proves or rules out a reading.

    The search starts at `image`. `earlier` is the reading that an earlier frame proved. It never changes the boxes: it
    only prevents a refusal that is due to an ambiguity or a hint.
    """
    verdicts: list[Verdict] = []
    for index in range(image, image + _MOST_IMAGES):
        verdict = judge(FrameValues(frame, index, least_images), models, earlier)
        is_fault = verdict.refusal and verdict.refusal.fault != Fault.AMBIGUOUS
        if is_fault or (verdict.is_proved and not verdict.is_of_noise):
            return verdict
        verdicts.append(verdict)
        likeliest = verdict.likeliest
        if not likeliest or index + 1 >= likeliest.binding.batch:
            break
    return max(verdicts, key=_priority)


def _priority(verdict: Verdict) -> tuple[bool, bool, bool]:
    """Return the key for choosing among inconclusive verdicts: an ambiguity, a proof on noise, then any boxes."""
    return bool(verdict.refusal), verdict.is_proved, bool(verdict.chosen and _detections(verdict.chosen).size)


@np.errstate(all="ignore")
def forced(frame: Frame, models: CandidateModels, verdict: Verdict) -> Candidate | None:
    """Return the reading for `force`: the chosen one, or else the decodable one with the fewest faults."""
    if verdict.chosen:
        return verdict.chosen
    candidates = resolve.candidates(FrameValues(frame), models, is_thorough=True)
    unusable = {Fault.OPTION, Fault.NO_QUANT, Fault.MISSING_TENSOR}
    usable = [
        candidate for candidate in candidates if unusable.isdisjoint(finding.fault for finding in candidate.faults)
    ]
    return min(usable, key=lambda candidate: len(candidate.faults), default=None)


@np.errstate(all="ignore")
def is_likely(binding: Binding) -> bool:
    """Return True if the values confirm that a frame's tensors belong together, as the parts of one export."""
    passing = resolve.passing(resolve.of_export(FrameValues(binding.frame), binding.spec, binding.export))
    return any(
        candidate.sample.is_blank or fixes.is_proved(candidate) or hints.shows_its_order(candidate)
        for candidate in passing
    )


def judge(values: FrameValues, models: CandidateModels, earlier: Reading | None) -> Verdict:
    """Return the verdict on one image. The leaders are the passing candidates that are equally likely."""
    if models.is_named:
        candidates = resolve.candidates(values, models)
        leaders = _most_usual(resolve.passing(candidates))
        if not leaders or _is_implausible(leaders[0], candidates[0]):
            return Verdict(candidates, None, refusals.of_named_model(values, models, candidates))
    else:
        candidates = resolve.candidates(values, models, is_enough=identity.proofs_of_identity)
        passing = resolve.passing(candidates)
        leaders = (
            _identified(values, models, passing) or _matching_earlier(earlier, passing) or _as_stated(models, passing)
        )
        if not leaders:
            return _without_identity(values, models, candidates)
    if any(not _give_same_boxes(leaders[0], rival) for rival in leaders[1:]):
        matching = _matching_earlier(earlier, leaders)
        if len(matching) != 1:
            return Verdict(candidates, leaders[0], refusals.of_ambiguity(leaders))
        leaders = matching
    chosen = leaders[0]
    is_new = not (earlier and chosen.reading.is_like(earlier))
    refusal = _refusal_from_hints(values, models, leaders) if is_new else None
    return Verdict(candidates, chosen, refusal, is_proved=not refusal and _is_conclusive(leaders))


def _refusal_from_hints(values: FrameValues, models: CandidateModels, leaders: Sequence[Candidate]) -> Finding | None:
    """Return a refusal if the hints speak against all the leaders, or if an identified list seems to need NMS."""
    chosen, refusal = leaders[0], None
    if not chosen.spec.verified and all(map(hints.suspicion, leaders[1:])):
        refusal = refusals.of_suspicion(values, models, chosen)
    if not refusal and not models.is_named and not (models.file and models.file.has_nms):
        refusal = _needs_nms(chosen)
    return refusal


def _is_conclusive(leaders: Sequence[Candidate]) -> bool:
    """Return True if the image proves the first leader for later frames too.

    Other leaders give the same boxes on this image. That makes them equivalent only if there are some boxes.
    """
    chosen = leaders[0]
    if chosen.sample.is_blank:
        return False
    return bool((len(leaders) == 1 and chosen.sample.filled.any()) or _detections(chosen).size)


def _most_usual(passing: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates that tie as the most usual. If the boxes of some follow a grid, only those count."""
    passing = [candidate for candidate in passing if candidate.grid] or passing
    first_rarity = {candidate.spec: candidate.rarity for candidate in reversed(passing)}
    lowest = min((rarity.among_models for rarity in first_rarity.values()), default=None)
    return [
        candidate
        for candidate in passing
        if candidate.rarity == first_rarity[candidate.spec] and candidate.rarity.among_models == lowest
    ]


def _is_implausible(leader: Candidate, usual: Candidate) -> bool:
    """Return True for an unproved reading with unusual numbers of rows and classes. Almost any table fits that."""
    return leader.rarity.rows > usual.rarity.rows and leader.rarity.has_other_classes and not fixes.is_proved(leader)


def _matching_earlier(earlier: Reading | None, passing: Sequence[Candidate]) -> list[Candidate]:
    """Return the most usual candidates that make the same choices as an earlier frame, at any input size."""
    return _most_usual([candidate for candidate in passing if earlier and candidate.reading.is_like(earlier)])


def _identified(values: FrameValues, models: CandidateModels, passing: Sequence[Candidate]) -> list[Candidate]:
    """Return the most usual candidates with a proof of identity, or none if a preset that must be named may fit."""
    leaders = _most_usual([candidate for candidate in passing if identity.proofs_of_identity(candidate)])
    if not leaders or leaders[0].binding.export.decoded:
        return leaders
    presets = fixes.of_all_presets(values, models)
    is_weak = not leaders[0].rarity.has_usual_classes and identity.BY_PULL in identity.proofs_of_identity(leaders[0])
    return [] if (is_weak and _may_have_anchors(presets)) or hints.has_better_rival(leaders[0], presets) else leaders


def _as_stated(models: CandidateModels, passing: Sequence[Candidate]) -> list[Candidate]:
    """Return the most usual candidates with the expected classes, if the export's file states its task.

    Such a file identifies the model, so no proof of identity is needed.
    """
    if not models.file or not models.file.task:
        return []
    return _most_usual([candidate for candidate in passing if not candidate.rarity.has_other_classes])


def _may_have_anchors(presets: Sequence[Candidate]) -> bool:
    """Return True if a preset with anchors fits too. Its heads can look like more classes, or like a batch."""
    return any(
        fixes.depends_on_anchors(preset) and not hints.lacks_its_grid(preset) for preset in resolve.passing(presets)
    )


def _without_identity(values: FrameValues, models: CandidateModels, candidates: Sequence[Candidate]) -> Verdict:
    """Return the verdict when no model was identified: a refusal, unless the frame has no boxes in any case.

    A list or a raw formula can be identified only on objects. So a frame with such shapes is accepted as empty if no
    preset finds an object in it.
    """
    passing = resolve.passing(candidates)
    if passing and passing[0].sample.is_blank:
        return Verdict(candidates, passing[0])
    presets = fixes.of_all_presets(values, models)
    needs_objects = [
        candidate for candidate in passing if candidate.binding.is_list or not candidate.binding.export.decoded
    ]
    plausible = list(filter(identity.has_a_detectors_shapes, needs_objects))
    rivals = filter(identity.has_a_detectors_shapes, resolve.passing(presets))
    has_boxes = any(_detections(candidate).size for candidate in (*plausible, *rivals))
    if plausible and not has_boxes and not _may_have_anchors(presets):
        return Verdict(candidates, plausible[0])
    refusal = refusals.of_unknown_model(values, candidates, presets)
    return Verdict(candidates, None, refusals.with_export_facts(refusal, models.file) if models.file else refusal)


def _needs_nms(chosen: Candidate) -> Finding | None:
    """Refuse a list with many near-duplicates. It may come from before NMS, which its shapes cannot show."""
    spec = chosen.spec
    if not chosen.binding.is_list or spec.selection.end_to_end or "nms" in spec.given:
        return None
    finding = hints.near_duplicates(chosen)
    return finding and Finding(
        finding.found, "give `model`, or `iou_threshold` to run NMS, or `nms` none", Fault.AMBIGUOUS
    )


def _give_same_boxes(a: Candidate, b: Candidate) -> bool:
    """Return True if two candidates give the same detections on the sampled image."""
    first, second = _detections(a), _detections(b)
    if not first.size and not second.size:
        return True
    is_mapped_alike = a.reading.resize == b.reading.resize and a.reading.input_size == b.reading.input_size
    is_mapped_alike &= a.binding.export.first_class == b.binding.export.first_class
    return is_mapped_alike and first.shape == second.shape and np.allclose(first, second, rtol=0, atol=1e-3)


def _detections(candidate: Candidate) -> Array:
    """Decode the sampled image, and return a row for each detection, with coordinates as fractions of the input."""
    reading, sample, batch = candidate.reading, candidate.sample, candidate.binding.batch
    if sample.is_blank or not (sample.best_scores(reading.values) > reading.scoring.threshold).any():
        return np.empty(0)
    tensors = of_one_image(candidate.binding.frame.tensors, batch, sample.image)
    result = Reference().detect(plan_for(reading, None, 1), reading.suppression, tensors)
    detections, longest_side = result.candidates, max(reading.input_size or (1,))
    extras = np.empty((len(detections), 0)) if result.extras is None else result.extras
    return np.column_stack(
        [
            detections["class_id"],
            detections["score"],
            detections["angle"],
            detections["box"] / longest_side,
            extras / longest_side,
        ]
    )
