"""Which boxes stay: the thresholds, NMS and clipping under which a trial gives exactly the answer's detections."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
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


class Tuned(NamedTuple):
    spec: ModelSpec
    closeness: Closeness
    notes: tuple[str, ...] = ()


def usual_selection(spec: ModelSpec) -> Selection:
    """For what the photos leave open. Where sizes are exponentials of a prior, as in darknet and SSD, frameworks tend
    to report every class of a box and not to clip it."""
    is_classic = spec.has_sized_priors and spec.box.size.function == Function.EXP
    return Selection(multi_label=is_classic, clip=not is_classic)


def tuned(trial: Trial, fixed: Mapping[str, Any], tolerance: Tolerance) -> Tuned:
    """Change one setting at a time while that helps. `fixed` has the settings that the caller gave."""
    spec, answers = trial.spec, [example.answer for example in trial.match.examples]
    lowest = min(float(answer.scores.min(initial=1)) for answer in answers)
    is_final = trial.readings[0].binding.is_list or not trial.readings[0].needs_nms
    start: dict[str, Any] = {
        "nms": "none" if is_final else spec.selection.nms or spec.usual_nms,
        "multi_label": bool(spec.selection.multi_label),
        "score_threshold": max(lowest - min(tolerance.score, 5 * trial.match.noise + 1e-4), 0),
    }
    now = replace(spec.selection, **start | dict(fixed))

    @cache
    def measure(selection: Selection) -> Closeness:
        try:
            return trial.closeness(replace(spec, selection=selection), tolerance)
        except InputError:
            return Closeness(sum(map(len, answers)), pixels=inf)

    def is_better(selection: Selection, than: Selection) -> bool:
        new, old = measure(selection), measure(than)
        return new.faults < old.faults or (new.faults == old.faults and new.pixels < old.pixels / 2 - 0.01)

    changes = [each for each in _changes(trial) if not any(key in fixed for key in each)]
    ious = [] if "iou_threshold" in fixed else [{"iou_threshold": iou} for iou in _IOUS]
    usual_ious = [each for each in ious if each["iou_threshold"] in _USUAL_IOUS]
    both = [
        a | b for a in changes if a.get("agnostic") or a.get("nms") in ("hard", "diou", "weighted") for b in usual_ious
    ]
    if "score_threshold" not in fixed and fixed.get("nms", "weighted") == "weighted" and not spec.angle:
        # A blend includes rows that score less than any detection.
        lower = [{"nms": "weighted", "score_threshold": each} for each in _USUAL_SCORES if lowest / 3 < each < lowest]
        changes += lower
        both += [a | b for a in lower for b in usual_ious]
    while measure(now).faults or measure(now).pixels > 0.1:
        fine = [{"iou_threshold": round(now.iou_threshold + step / 100, 2)} for step in range(-4, 5) if ious]
        best = now
        is_near = measure(now).faults and 2 * measure(now).missing <= sum(map(len, answers))
        for steps in ([*ious, *changes], [*fine, *both] if is_near else []):
            for selection in (replace(now, **step) for step in steps):
                best = selection if is_better(selection, best) else best
            if best is not now:
                break
        if best is now:
            break
        now = best
    if measure(now).faults:
        return Tuned(replace(spec, selection=now), measure(now))

    def fits(**change: Any) -> bool:
        return not is_better(now, replace(now, **change))

    notes = []
    for key in ("agnostic", "max_detections", "clip_before_nms"):  # a change on the way may no longer be needed
        if key not in fixed and fits(**{key: getattr(spec.selection, key)}):
            now = replace(now, **{key: getattr(spec.selection, key)})
    if ious and now.nms not in ("none", "gaussian"):
        above = takewhile(lambda iou: fits(iou_threshold=iou), (each for each in _IOUS if each > now.iou_threshold))
        below = takewhile(
            lambda iou: fits(iou_threshold=iou), (each for each in _IOUS[::-1] if each < now.iou_threshold)
        )
        span = sorted([*below, now.iou_threshold, *above])
        if len(span) > 1:
            notes.append(f"Any IoU threshold from {span[0]:g} to {span[-1]:g} gives this answer.")
        usual = (each for each in (spec.selection.iou_threshold, *_USUAL_IOUS) if each in span)
        now = replace(now, iou_threshold=next(usual, span[len(span) // 2]))
    notes += _open_choices(trial, replace(spec, selection=now), fixed, tolerance)
    if "score_threshold" not in fixed:
        floor = now.score_threshold / 3
        highest = measure(replace(now, score_threshold=floor)).best_extra or floor
        if now.nms != "weighted":
            notes.insert(0, f"Any score threshold from {highest:.3f} to {lowest:.3f} gives this answer.")
        middle = (round((highest + now.score_threshold) / 2, decimals) for decimals in range(1, 7))
        choices = (spec.selection.score_threshold, *_USUAL_SCORES, *middle, now.score_threshold)
        chosen = next(
            each
            for each in choices
            if (each == now.score_threshold or floor <= each <= lowest) and fits(score_threshold=each)
        )
        now = replace(now, score_threshold=chosen)
    return Tuned(replace(spec, selection=now), measure(now), tuple(notes))


def _methods(spec: ModelSpec) -> tuple[str, ...]:
    return ("fast", "hard", "none") if spec.angle else ("hard", "none", "diou", "weighted", "fast", *_SOFT)


def _open_choices(trial: Trial, spec: ModelSpec, fixed: Collection[str], tolerance: Tolerance) -> Iterator[str]:
    """Yield a note on each choice that could be another, and give the answer as well."""
    now, binding, own = spec.selection, trial.readings[0].binding, trial.closeness(spec, tolerance)

    def fits(other: ModelSpec = spec, **changes: Any) -> bool:
        if not changes.keys().isdisjoint(fixed):
            return False
        try:
            near = trial.closeness(replace(other, selection=replace(now, **changes)), tolerance)
        except InputError:
            return False
        return not near.faults and own.pixels >= near.pixels / 2 - 0.01

    if others := [each for each in _methods(spec) if each != now.nms and fits(nms=each)]:
        yield f"The photos do not tell NMS {now.nms} from {' or '.join(others)}. Add one with overlapping objects."
    has_classes, has_nms = binding.widths.classes - (spec.score.background is not None) > 1, now.nms != "none"
    is_open = {
        "a box may have several classes": has_classes and fits(multi_label=not now.multi_label),
        "NMS works across classes": has_classes and has_nms and fits(agnostic=not now.agnostic),
        "NMS adds a pixel to widths": has_nms and not spec.angle and fits(pixel_offset=1 - now.pixel_offset),
        "boxes are clipped": not spec.angle and fits(clip=not now.clip),
        "boxes are clipped before NMS": has_nms
        and not spec.angle
        and fits(clip_before_nms="input" if now.clip_before_nms == "none" else "none"),
    }
    if spec.keypoints and now.clip:
        other = replace(spec, keypoints=replace(spec.keypoints, clip=not spec.keypoints.clip))
        is_open["keypoints are clipped"] = fits(other)
    if binding.export.arrangement == Arrangement.MAPS and len(binding.parts) == 1:
        other = replace(spec, score=replace(spec.score, peaks=not spec.score.peaks))
        in_its_place = "none" if has_nms else spec.usual_nms
        is_open["only the peaks of the scores count"] = fits(other) or fits(other, nms=in_its_place)
    if unshown := [question for question, is_so in is_open.items() if is_so]:
        yield f"The photos do not show whether {', or whether '.join(unshown)}."


def _changes(trial: Trial) -> Iterator[dict[str, Any]]:
    """The likeliest first, since of two that help equally the first stays."""
    spec = trial.spec
    for key in ("multi_label", "clip", "agnostic"):
        yield from ({key: value} for value in (False, True))
    yield from ({"nms": method} for method in _methods(spec))
    yield {"max_detections": max(len(example.answer) for example in trial.match.examples)}
    yield {"max_detections": None}
    if not spec.angle:
        yield {"nms": "diou", "nms_space": "fractions"}
        yield from ({"pixel_offset": 1, "nms_space": space} for space in ("photo", "input"))
        yield {"pixel_offset": 0}
        places = ("none", "photo", "input", "shift", "last-pixel")
        yield from ({"clip": clip, "clip_before_nms": to} for clip in (True, False) for to in places)
        yield {"min_size": 0.0}


def variants(trial: Trial) -> Iterator[Trial]:
    """The trial, and then those that differ in what a `Selection` cannot say: peaks, and the clipping of keypoints."""
    spec, binding = trial.spec, trial.readings[0].binding
    yield trial
    if spec.keypoints:
        yield replace(trial, spec=replace(spec, keypoints=replace(spec.keypoints, clip=not spec.keypoints.clip)))
    if binding.export.arrangement == Arrangement.MAPS and len(binding.parts) == 1 and not spec.score.peaks:
        yield replace(trial, spec=replace(spec, score=replace(spec.score, peaks=True)))
