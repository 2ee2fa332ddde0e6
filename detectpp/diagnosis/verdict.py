"""The verdict on a frame: one reading, or a refusal that names the cause and the fix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectpp.core.array_types import Array
from detectpp.decoding.bind import Binding
from detectpp.decoding.frame import Frame
from detectpp.decoding.reading import Reading, plan_for
from detectpp.devices.reference import Reference
from detectpp.diagnosis import fixes, hints, refusals
from detectpp.evidence import identity, resolve
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FrameValues
from detectpp.models.candidates import CandidateModels

_MOST_IMAGES = 64
"""Of a batch, that are searched for one which proves its reading."""


@dataclass(frozen=True)
class Verdict:
    candidates: Sequence[Candidate]  # all that the shapes allow, most usual first
    chosen: Candidate | None = None
    refusal: Finding | None = None
    is_proved: bool = False  # the reading holds for other frames of this model too

    @property
    def is_of_noise(self) -> bool:
        """Whether the values are unrelated numbers, which say less of the model than any real image does."""
        return bool(self.chosen and self.chosen.sample.is_random)


@np.errstate(all="ignore")
def examine(
    frame: Frame, models: CandidateModels, earlier: Reading | None = None, image: int = 0, least_images: int = 1
) -> Verdict:
    """Judge a frame on the host by its first image, from `image` on, that proves or rules out a reading.

    `earlier` is what an earlier frame proved. It can only spare this frame a refusal, for doubt or for a hint.
    """
    verdicts: list[Verdict] = []
    for at in range(image, image + _MOST_IMAGES):
        verdict = judge(FrameValues(frame, at, least_images), models, earlier)
        is_fault = verdict.refusal and verdict.refusal.fault != Fault.AMBIGUOUS
        if is_fault or (verdict.is_proved and not verdict.is_of_noise):
            return verdict
        verdicts.append(verdict)
        shown = verdict.chosen or next(iter(verdict.candidates), None)
        if not shown or at + 1 >= shown.binding.batch:
            break
    return max(verdicts, key=_weight)


def _weight(verdict: Verdict) -> tuple[bool, bool, bool]:
    """Order the verdicts that settled nothing: a question, then a proof on noise, then a reading with boxes."""
    return bool(verdict.refusal), verdict.is_proved, bool(verdict.chosen and _outcome(verdict.chosen).size)


@np.errstate(all="ignore")
def forced(frame: Frame, models: CandidateModels, verdict: Verdict) -> Candidate | None:
    """Return the reading with the least against it, whatever that is."""
    if verdict.chosen:
        return verdict.chosen
    found = resolve.candidates(FrameValues(frame), models, is_thorough=True)
    unusable = {Fault.OPTION, Fault.NO_QUANT, Fault.MISSING_TENSOR}
    usable = [each for each in found if unusable.isdisjoint(finding.fault for finding in each.faults)]
    return min(usable, key=lambda each: len(each.faults), default=None)


@np.errstate(all="ignore")
def is_likely(binding: Binding) -> bool:
    """Return True if a frame's values bear out that its tensors are the parts of one export."""
    found = resolve.passing(resolve.of_export(FrameValues(binding.frame), binding.spec, binding.export))
    return any(each.sample.is_blank or fixes.is_proved(each) or hints.shows_its_order(each) for each in found)


def judge(values: FrameValues, models: CandidateModels, earlier: Reading | None) -> Verdict:
    """Return the verdict on one image."""
    if models.is_named:
        found = resolve.candidates(values, models)
        leaders = _most_usual(resolve.passing(found))
        if not leaders or _is_far_fetched(leaders[0], found[0]):
            return Verdict(found, None, refusals.of_named_model(values, models, found))
    else:
        found = resolve.candidates(values, models, is_enough=identity.proofs_of_identity)
        passing = resolve.passing(found)
        leaders = _identified(values, models, passing) or _like(earlier, passing) or _as_stated(models, passing)
        if not leaders:
            return _without_identity(values, models, found)
    if any(not _give_same_boxes(leaders[0], each) for each in leaders[1:]):
        if len(known := _like(earlier, leaders)) != 1:
            return Verdict(found, leaders[0], refusals.of_ambiguity(leaders))
        leaders = known
    chosen = leaders[0]
    is_new = not (earlier and chosen.reading.is_like(earlier))
    is_suspect = is_new and not chosen.spec.verified and all(map(hints.suspicion, leaders[1:]))
    refusal = refusals.of_suspicion(values, models, chosen) if is_suspect else None
    if is_new and not models.is_named and not (models.file and models.file.has_nms):
        refusal = refusal or _needs_nms(chosen)
    has_values = not chosen.sample.is_blank and (chosen.sample.filled.any() or _outcome(chosen).size)
    has_no_rival = len(leaders) == 1 or _outcome(chosen).size  # one that finds the same objects is none
    return Verdict(found, chosen, refusal, is_proved=bool(has_values and has_no_rival and not refusal))


def _most_usual(passing: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates that the facts do not tell apart. Boxes that follow a grid prove all others wrong."""
    passing = [each for each in passing if each.grid] or passing
    firsts = {each.spec: each.rarity for each in reversed(passing)}
    least = min((rarity.among_models for rarity in firsts.values()), default=None)
    return [each for each in passing if each.rarity == firsts[each.spec] and each.rarity.among_models == least]


def _is_far_fetched(leader: Candidate, usual: Candidate) -> bool:
    """Return True for rows of an unusual count and width, which almost any table could be, without a proof."""
    return leader.rarity.rows > usual.rarity.rows and leader.rarity.has_other_classes and not fixes.is_proved(leader)


def _like(earlier: Reading | None, passing: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates that read a frame as an earlier one was proved to be, at whatever size."""
    return _most_usual([each for each in passing if earlier and each.reading.is_like(earlier)])


def _identified(values: FrameValues, models: CandidateModels, passing: Sequence[Candidate]) -> list[Candidate]:
    """Return the most usual candidates with a proof of identity, unless a preset that is never assumed fits too."""
    leaders = _most_usual([each for each in passing if identity.proofs_of_identity(each)])
    if not leaders or leaders[0].binding.export.decoded:
        return leaders
    others = fixes.of_all_presets(values, models)
    is_weak = not leaders[0].rarity.has_usual_classes and identity.BY_PULL in identity.proofs_of_identity(leaders[0])
    return [] if (is_weak and _may_have_anchors(others)) or hints.is_outdone(leaders[0], others) else leaders


def _as_stated(models: CandidateModels, passing: Sequence[Candidate]) -> list[Candidate]:
    """A file that states the task has said whose model it is, so its own classes need no proof of identity."""
    return _most_usual(
        [each for each in passing if models.file and models.file.task and not each.rarity.has_other_classes]
    )


def _may_have_anchors(others: Sequence[Candidate]) -> bool:
    """Anchor heads can pass for a head with more classes, or for a batch, so their presets must be ruled out."""
    return any(fixes.rests_on_anchors(each) and not hints.lacks_its_grid(each) for each in resolve.passing(others))


def _without_identity(values: FrameValues, models: CandidateModels, found: Sequence[Candidate]) -> Verdict:
    """A list or a raw formula shows only on objects. A frame of such shapes where no preset finds one has no boxes."""
    passing = resolve.passing(found)
    if passing and passing[0].sample.is_blank:
        return Verdict(found, passing[0])
    others = fixes.of_all_presets(values, models)
    needs_objects = [each for each in passing if each.binding.is_list or not each.binding.export.decoded]
    laid_out = list(filter(identity.has_a_detectors_shapes, needs_objects))
    rivals = filter(identity.has_a_detectors_shapes, resolve.passing(others))
    has_boxes = any(_outcome(each).size for each in (*laid_out, *rivals))
    if laid_out and not has_boxes and not _may_have_anchors(others):
        return Verdict(found, laid_out[0])
    refusal = refusals.of_unknown_model(values, found, others)
    return Verdict(found, None, refusals.beside_file(refusal, models.file) if models.file else refusal)


def _needs_nms(chosen: Candidate) -> Finding | None:
    """A list before NMS looks like a finished one. Near-duplicates are reason enough not to assume that it is."""
    spec = chosen.spec
    if not chosen.binding.is_list or spec.selection.end_to_end or "nms" in spec.given:
        return None
    finding = hints.near_duplicates(chosen)
    return finding and Finding(
        finding.found, "give `model`, or `iou_threshold` to run NMS, or `nms` none", Fault.AMBIGUOUS
    )


def _give_same_boxes(a: Candidate, b: Candidate) -> bool:
    first, second = _outcome(a), _outcome(b)
    if not first.size and not second.size:
        return True
    is_mapped_alike = a.reading.resize == b.reading.resize and a.reading.input_size == b.reading.input_size
    is_mapped_alike &= a.binding.export.first_class == b.binding.export.first_class
    return is_mapped_alike and first.shape == second.shape and np.allclose(first, second, rtol=0, atol=1e-3)


def _outcome(candidate: Candidate) -> Array:
    """Return a row for each detection in the sampled image, with coordinates as shares of the input."""
    reading, sample, batch = candidate.reading, candidate.sample, candidate.binding.batch
    if sample.is_blank or not (sample.best_scores(reading.values) > reading.scoring.threshold).any():
        return np.empty(0)
    tensors = [tensor.reshape(batch, -1)[sample.image] for tensor in candidate.binding.frame.tensors]
    survivors = Reference().detect(plan_for(reading, None, 1), reading.suppression, tensors)
    kept, side = survivors.candidates, max(reading.input_size or (1,))
    extras = np.empty((len(kept), 0)) if survivors.extras is None else survivors.extras
    return np.column_stack([kept["class_id"], kept["score"], kept["angle"], kept["box"] / side, extras / side])
