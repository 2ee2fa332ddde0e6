"""Finds the thresholds, NMS method and clipping with which a trial gives exactly the answer's detections."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import takewhile
from math import inf
from typing import Any, NamedTuple

from detectpp.core.vocabulary import Function
from detectpp.errors import InputError
from detectpp.fitting.closeness import Closeness, Tolerance
from detectpp.fitting.trials import Trial
from detectpp.models.spec import Arrangement, ModelSpec, Selection

_USUAL_SCORES = (0.25, 0.5, 0.3, 0.4, 0.35, 0.2, 0.1, 0.6, 0.7, 0.45, 0.05, 0.8, 0.9, 0.01, 0.001)
_USUAL_IOUS = (0.45, 0.5, 0.7, 0.6, 0.3, 0.4, 0.65)
_IOUS = tuple(step / 20 for step in range(1, 20))
_SOFT = ("linear", "gaussian")

Change = dict[str, Any]
"""New values for some fields of a `Selection`."""


class Tuned(NamedTuple):
    """A trial's spec with its best selection, how close that comes, and notes on what the photos leave undecided."""

    spec: ModelSpec
    closeness: Closeness
    notes: tuple[str, ...] = ()


def usual_selection(spec: ModelSpec) -> Selection:
    """Return the defaults for the settings that the photos may not decide.

    Where sizes are a prior times an exponential, as in darknet and SSD, frameworks tend to report every class of a box
    and not to clip it.
    """
    is_classic = spec.has_sized_priors and spec.box.size.function == Function.EXP
    return Selection(multi_label=is_classic, clip=not is_classic)


def tuned(trial: Trial, fixed: Mapping[str, Any], tolerance: Tolerance) -> Tuned:
    """Return the trial's spec with the selection that comes closest to the answer. The `fixed` settings stay."""
    tuner = _Tuner(trial, fixed, tolerance)
    selection, notes = tuner.search(), []
    if not tuner.measure(selection).faults:
        selection = tuner.without_needless_changes(selection)
        selection, iou_notes = tuner.with_usual_iou(selection)
        choice_notes = list(_undecided_choices(trial, replace(trial.spec, selection=selection), fixed, tolerance))
        selection, score_notes = tuner.with_usual_score(selection)
        notes = score_notes + iou_notes + choice_notes
    return Tuned(replace(trial.spec, selection=selection), tuner.measure(selection), tuple(notes))


class _Tuner:
    """A local search over the selection settings of one trial."""

    def __init__(self, trial: Trial, fixed: Mapping[str, Any], tolerance: Tolerance) -> None:
        self.trial, self.spec, self.fixed, self.tolerance = trial, trial.spec, fixed, tolerance
        answers = [example.answer for example in trial.match.examples]
        self.total = sum(map(len, answers))
        self.lowest_score = min(float(answer.scores.min(initial=1)) for answer in answers)
        self._cache: dict[Selection, Closeness] = {}

    def measure(self, selection: Selection) -> Closeness:
        """Return how close the selection comes to the answer. If decoding refuses it, every detection is missing."""
        if selection not in self._cache:
            try:
                self._cache[selection] = self.trial.closeness(replace(self.spec, selection=selection), self.tolerance)
            except InputError:
                self._cache[selection] = Closeness(missing=self.total, pixels=inf)
        return self._cache[selection]

    def search(self) -> Selection:
        """Apply the best single change again and again, until the result is exact or nothing helps.

        When no single change helps and at least half the detections are found, try fine IoU steps and pairs of changes.
        """
        current = self._start()
        single_changes, paired_changes = self._changes()
        while self.measure(current).faults or self.measure(current).pixels > 0.1:
            best = self._best_of(current, single_changes)
            if best is current and self.measure(current).faults and 2 * self.measure(current).missing <= self.total:
                best = self._best_of(current, self._fine_iou_changes(current) + paired_changes)
            if best is current:
                break
            current = best
        return current

    def without_needless_changes(self, selection: Selection) -> Selection:
        """Undo the changes that helped during the search, but are not needed in the end."""
        for key in ("agnostic", "max_detections", "clip_before_nms"):
            original = {key: getattr(self.spec.selection, key)}
            if key not in self.fixed and self._fits(selection, **original):
                selection = replace(selection, **original)
        return selection

    def with_usual_iou(self, selection: Selection) -> tuple[Selection, list[str]]:
        """Return the selection with the most usual IoU threshold that fits as well, and a note on those that do."""
        if "iou_threshold" in self.fixed or selection.nms in ("none", "gaussian"):
            return selection, []

        def fits(iou: float) -> bool:
            return self._fits(selection, iou_threshold=iou)

        above = takewhile(fits, (iou for iou in _IOUS if iou > selection.iou_threshold))
        below = takewhile(fits, (iou for iou in reversed(_IOUS) if iou < selection.iou_threshold))
        span, notes = sorted([*below, selection.iou_threshold, *above]), []
        if len(span) > 1:
            notes.append(f"Any IoU threshold from {span[0]:g} to {span[-1]:g} gives this answer.")
        usual = (iou for iou in (self.spec.selection.iou_threshold, *_USUAL_IOUS) if iou in span)
        return replace(selection, iou_threshold=next(usual, span[len(span) // 2])), notes

    def with_usual_score(self, selection: Selection) -> tuple[Selection, list[str]]:
        """Return the selection with the most usual score threshold that fits as well, and a note on those that do."""
        if "score_threshold" in self.fixed:
            return selection, []
        current, notes = selection.score_threshold, []
        floor = current / 3
        best_rejected = self.measure(replace(selection, score_threshold=floor)).best_extra or floor
        if selection.nms != "weighted":
            notes.append(f"Any score threshold from {best_rejected:.3f} to {self.lowest_score:.3f} gives this answer.")
        midpoints = (round((best_rejected + current) / 2, decimals) for decimals in range(1, 7))
        for threshold in (self.spec.selection.score_threshold, *_USUAL_SCORES, *midpoints):
            is_in_range = threshold == current or floor <= threshold <= self.lowest_score
            if is_in_range and self._fits(selection, score_threshold=threshold):
                return replace(selection, score_threshold=threshold), notes
        return selection, notes

    def _start(self) -> Selection:
        """Return the model's own selection, with a score threshold just below the answer's lowest score."""
        reading, selection = self.trial.readings[0], self.spec.selection
        needs_nms = reading.needs_nms and not reading.binding.is_list
        margin = min(self.tolerance.score, 5 * self.trial.match.noise + 1e-4)
        start: Change = {
            "nms": (selection.nms or self.spec.usual_nms) if needs_nms else "none",
            "multi_label": bool(selection.multi_label),
            "score_threshold": max(self.lowest_score - margin, 0),
        }
        return replace(selection, **(start | dict(self.fixed)))

    def _changes(self) -> tuple[list[Change], list[Change]]:
        """Return the single changes to try, and the changes of NMS that are paired with a usual IoU threshold."""
        changes = [change for change in _simple_changes(self.trial) if change.keys().isdisjoint(self.fixed)]
        of_nms = [
            change for change in changes if change.get("agnostic") or change.get("nms") in ("hard", "diou", "weighted")
        ]
        weighted = self._weighted_changes()
        ious = () if "iou_threshold" in self.fixed else _IOUS
        of_iou: list[Change] = [{"iou_threshold": iou} for iou in ious]
        paired = [change | {"iou_threshold": iou} for change in of_nms + weighted for iou in ious if iou in _USUAL_IOUS]
        return of_iou + changes + weighted, paired

    def _weighted_changes(self) -> list[Change]:
        """Return changes to weighted NMS with a lower threshold. It blends rows that score below any detection."""
        if "score_threshold" in self.fixed or self.fixed.get("nms", "weighted") != "weighted" or self.spec.angle:
            return []
        thresholds = (score for score in _USUAL_SCORES if self.lowest_score / 3 < score < self.lowest_score)
        return [{"nms": "weighted", "score_threshold": threshold} for threshold in thresholds]

    def _fine_iou_changes(self, selection: Selection) -> list[Change]:
        if "iou_threshold" in self.fixed:
            return []
        return [{"iou_threshold": round(selection.iou_threshold + step / 100, 2)} for step in range(-4, 5)]

    def _best_of(self, current: Selection, changes: list[Change]) -> Selection:
        """Return the selection after the change that helps most, or `current` itself if none helps."""
        best = current
        for change in changes:
            candidate = replace(current, **change)
            if self._is_better(candidate, best):
                best = candidate
        return best

    def _is_better(self, selection: Selection, than: Selection) -> bool:
        """Return True if the selection has fewer faults, or as many and less than half the box error."""
        new, old = self.measure(selection), self.measure(than)
        return new.faults < old.faults or (new.faults == old.faults and new.pixels < old.pixels / 2 - 0.01)

    def _fits(self, selection: Selection, **change: Any) -> bool:
        """Return True if the change does not make the selection worse."""
        return not self._is_better(selection, replace(selection, **change))


def _nms_methods(spec: ModelSpec) -> tuple[str, ...]:
    """Return the NMS methods that apply to the spec's kind of box, the likeliest first."""
    return ("fast", "hard", "none") if spec.angle else ("hard", "none", "diou", "weighted", "fast", *_SOFT)


def _undecided_choices(trial: Trial, spec: ModelSpec, fixed: Collection[str], tolerance: Tolerance) -> Iterator[str]:
    """Yield notes on the settings that could be changed and still give the answer."""
    selection, pixels = spec.selection, trial.closeness(spec, tolerance).pixels

    def fits(variant: ModelSpec, **changes: Any) -> bool:
        if not changes.keys().isdisjoint(fixed):
            return False
        try:
            result = trial.closeness(replace(variant, selection=replace(selection, **changes)), tolerance)
        except InputError:
            return False
        return not result.faults and pixels >= result.pixels / 2 - 0.01

    methods = [method for method in _nms_methods(spec) if method != selection.nms and fits(spec, nms=method)]
    if methods:
        yield (
            f"The photos do not tell NMS {selection.nms} from {' or '.join(methods)}. Add one with overlapping objects."
        )
    undecided = [question for question, change in _opposite_settings(trial, spec) if fits(spec, **change)]
    if spec.keypoints and selection.clip:
        keypoints = replace(spec.keypoints, clip=not spec.keypoints.clip)
        if fits(replace(spec, keypoints=keypoints)):
            undecided.append("keypoints are clipped")
    if _is_single_map(trial):
        variant = replace(spec, score=replace(spec.score, peaks=not spec.score.peaks))
        opposite_nms = spec.usual_nms if selection.nms == "none" else "none"  # peaks can take the place of NMS
        if fits(variant) or fits(variant, nms=opposite_nms):
            undecided.append("only the peaks of the scores count")
    if undecided:
        yield f"The photos do not show whether {', or whether '.join(undecided)}."


def _opposite_settings(trial: Trial, spec: ModelSpec) -> Iterator[tuple[str, Change]]:
    """Yield each yes-or-no setting that applies to the spec, in words and as the change that reverses it."""
    selection, has_nms = spec.selection, spec.selection.nms != "none"
    backgrounds = 0 if spec.score.background is None else 1
    if trial.readings[0].binding.widths.classes - backgrounds > 1:
        yield "a box may have several classes", {"multi_label": not selection.multi_label}
        if has_nms:
            yield "NMS works across classes", {"agnostic": not selection.agnostic}
    if spec.angle:
        return
    if has_nms:
        yield "NMS adds a pixel to widths", {"pixel_offset": 1 - selection.pixel_offset}
    yield "boxes are clipped", {"clip": not selection.clip}
    if has_nms:
        opposite = "input" if selection.clip_before_nms == "none" else "none"
        yield "boxes are clipped before NMS", {"clip_before_nms": opposite}


def _is_single_map(trial: Trial) -> bool:
    """Return True if the trial has feature maps of one grid, whose scores could be a heat map with peaks."""
    binding = trial.readings[0].binding
    return binding.export.arrangement == Arrangement.MAPS and len(binding.parts) == 1


def _simple_changes(trial: Trial) -> Iterator[Change]:
    """Yield the changes other than thresholds. The likeliest come first, since the first of two equals is kept."""
    spec = trial.spec
    for key in ("multi_label", "clip", "agnostic"):
        yield from ({key: value} for value in (False, True))
    yield from ({"nms": method} for method in _nms_methods(spec))
    yield {"max_detections": max(len(example.answer) for example in trial.match.examples)}
    yield {"max_detections": None}
    if not spec.angle:
        yield {"nms": "diou", "nms_space": "fractions"}
        yield from ({"pixel_offset": 1, "nms_space": space} for space in ("photo", "input"))
        yield {"pixel_offset": 0}
        targets = ("none", "photo", "input", "shift", "last-pixel")
        yield from ({"clip": clip, "clip_before_nms": target} for clip in (True, False) for target in targets)
        yield {"min_size": 0.0}


def variants(trial: Trial) -> Iterator[Trial]:
    """Yield the trial, and then its variants in two settings outside `Selection`: keypoint clipping and peaks."""
    spec = trial.spec
    yield trial
    if spec.keypoints:
        yield replace(trial, spec=replace(spec, keypoints=replace(spec.keypoints, clip=not spec.keypoints.clip)))
    if _is_single_map(trial) and not spec.score.peaks:
        yield replace(trial, spec=replace(spec, score=replace(spec.score, peaks=True)))
