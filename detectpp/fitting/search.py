"""The search: the caller's model, then the presets, then the whole vocabulary, until a file reproduces the answer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detectpp.core.geometry import RESIZES, size_text
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.errors import DetectppError, InputError
from detectpp.fitting import confirming, layouts, selection, solving, trials
from detectpp.fitting.closeness import Closeness, Tolerance, usual_tolerance
from detectpp.fitting.examples import Example, rounding_of
from detectpp.fitting.grids import at_known_size
from detectpp.fitting.matching import Match, Matcher
from detectpp.fitting.trials import Trial
from detectpp.models import writing
from detectpp.models.candidates import presets_with
from detectpp.models.keys import KEYS
from detectpp.models.load import preset, preset_names, with_options
from detectpp.models.spec import BOX_FORMS, Arrangement, Coder, Field, ModelSpec, Priors, Selection, Values

_MOST_TUNED = 5  # trials of one round
_WORSE = 3  # times the best trial's error, past which no other is tuned
_MOST_SOLVED = 40  # matches of one round
_EXACT = 0.1
"""In pixels. A preset that is further off may be only a near miss, so the vocabulary is searched too."""
_SAME_SCORE = 1e-4  # scores that are further off were rounded or quantised, so the nearest may be so by chance
_FEW = 5  # detections


class NoFitError(DetectppError):
    """No model file reproduces the answer."""


class Fit(NamedTuple):
    text: str  # of the model file
    summary: str
    notes: tuple[str, ...]  # what the photos could not show
    closeness: Closeness


def fit(
    examples: Sequence[Example],
    options: Mapping[str, Any],
    starts: Sequence[ModelSpec] = (),
    tolerance: Tolerance | None = None,
) -> Fit:
    """`options` are checked keys that the caller knows, which stay as given. `starts` are tried before the presets."""
    if not any(len(example.answer) for example in examples):
        raise InputError("the answer has no detections; give photos in which the framework finds some objects")
    tolerance = tolerance or usual_tolerance(examples)
    with np.errstate(all="ignore"):
        try:
            return _Search(examples, options, tolerance).run(starts)
        except (NoFitError, InputError):
            for words in () if "ignore" in options else layouts.possible_spares([each.frame for each in examples]):
                with suppress(NoFitError, InputError):
                    own = [with_options(spec, {"ignore": words}) for spec in starts]
                    return _Search(examples, {**options, "ignore": words}, tolerance).run(own)
            raise


class _Search:
    def __init__(self, examples: Sequence[Example], options: Mapping[str, Any], tolerance: Tolerance) -> None:
        sizes = {key: options[key] for key in ("input_size", "resized_size") if key in options}
        known = [replace(example, answer=replace(example.answer, **sizes)) for example in examples]
        self.examples = sorted(known, key=lambda example: -len(example.answer))
        self.options, self.tolerance = options, tolerance
        self.matcher = Matcher(self.examples, tolerance.score, options["labels"].names if "labels" in options else ())
        self.resizes = (options["resize"],) if "resize" in options else RESIZES
        self.fixed = {key: value for key, value in options.items() if str(KEYS[key].place).startswith("selection.")}
        self.keypoints = layouts.keypoints_of(examples)
        self.total = sum(len(example.answer) for example in examples)
        self.failure = (0, 0, "")  # how far the best attempt got, how few faults it had, and what to say of it

    def run(self, starts: Sequence[ModelSpec]) -> Fit:
        found = self._first(self._of_models(starts)) or self._first(self._of_models(presets_with(self.options)))
        if found and found.closeness.pixels <= _EXACT + rounding_of(self.examples):
            return found
        for rare in (False, True):
            if own := self._first(self._of_vocabulary(rare)):
                return found if found and found.closeness.pixels <= 4 * own.closeness.pixels else own
        if found:
            return found
        if self.matcher.complaints and (not self.matcher.has_read or not self.failure[0]):
            raise InputError(self.matcher.complaints[0])
        raise NoFitError(
            self.failure[2]
            or f"nothing fits: no reading of {shapes_text(self.examples[0].frame.shapes)} gives the answer's "
            "scores and classes; check that both are of the same model and photos, or allow more with `score_drift`"
        )

    def _fail(self, stage: int, faults: int, message: str) -> None:
        if (stage, -faults) > self.failure[:2]:
            self.failure = stage, -faults, f"nothing fits: {message}"

    def _closest(self, matches: Iterable[Match]) -> list[Match]:
        """Among many rows, a wrong rule finds scores that are near by chance, but not as near as the right one."""
        found = list(matches)
        if found:
            fix = "check that they are x1, y1, x2, y2 in each photo's pixels, or give `input_size` or `resized_size`"
            self._fail(1, 0, f"the tensors hold the answer's scores, but no formula gives its boxes; {fix}")
        least = min((match.noise for match in found), default=0)
        most = 3 * least + 1e-5 if least < _SAME_SCORE else self.tolerance.score
        found = [match for match in found if match.noise <= most]
        return sorted(found, key=lambda match: (match.is_renumbered, match.bindings[0].rarity))

    def _of_models(self, specs: Sequence[ModelSpec]) -> list[Trial]:
        def matches() -> Iterator[Match]:
            for spec in specs:
                if self.keypoints and not spec.keypoints:
                    continue
                if self.keypoints and spec.keypoints and spec.keypoints.count is None:
                    spec = replace(spec, keypoints=replace(spec.keypoints, count=self.keypoints.count))
                stored = [each for each in spec.score.stored if each != Values.REGION or spec.has_anchors]
                rules = [[replace(spec.score, stored=(values,))] for values in stored]
                for export in spec.exports:
                    with suppress(InputError):
                        yield from self.matcher.matches(export, partial(_sized, spec), rules)

        found = [match for match in self._closest(matches()) if self._has_same_keypoints(match)]
        return self._ranked([trial for match in found for trial in trials.of_model(match, self.resizes)])

    def _has_same_keypoints(self, match: Match) -> bool:
        return not self.keypoints or self.keypoints.count == match.bindings[0].widths.keypoints

    def _of_vocabulary(self, rare: bool) -> list[Trial]:
        known = replace(
            with_options(ModelSpec(), {k: v for k, v in self.options.items() if k != "input_size"}),
            keypoints=self.keypoints,
        )
        matches = [
            match
            for probe in layouts.probes(_used(self.examples[0].frame, known), bool(self.keypoints), rare)
            for match in self.matcher.matches(
                probe.export, partial(_probing, probe, known), layouts.scorings(probe.export, rare)
            )
        ]
        closest = self._closest(matches)[:_MOST_SOLVED]
        found = [
            trial for match in closest if (own := _as_decoded(match)) for trial in trials.of_model(own, self.resizes)
        ]
        if not any(trial.error <= _EXACT + rounding_of(self.examples) for trial in found):
            raw = [
                (each, match)
                for match in closest
                if not match.bindings[0].is_list
                for each in solving.solve(match, [each for each in self.resizes if each != "none"])
            ]
            raw.sort(key=lambda pair: pair[0].cost)
            found += [trial for solved, match in raw for trial in trials.of_solved(match, solved, self.resizes)]
        return self._ranked(
            [replace(each, spec=replace(each.spec, selection=selection.usual_selection(each.spec))) for each in found]
        )

    def _ranked(self, found: list[Trial]) -> list[Trial]:
        """The nearest first; and among equals, those that need the fewest changes to their model."""
        near = 1.5 * min((trial.error for trial in found), default=0) + rounding_of(self.examples)

        def rank(trial: Trial) -> tuple[float, ...]:
            binding, own = trial.readings[0].binding, trial.match.spec
            has_other_classes = own.usual_classes not in (None, binding.widths.classes, binding.widths.classes - 1)
            changes = has_other_classes + (own.resize not in (None, trial.spec.resize))
            is_odd = trial.match.is_renumbered + binding.rarity
            return max(trial.error, near), is_odd, changes, bool(own.keypoints), binding.export.name not in own.identify

        found = sorted(found, key=rank)
        if found and any(each.error <= near and each.resizes == ("none",) for each in found) and found[0].error <= near:
            rivals = (resize for each in found if each.error <= near for resize in each.resizes)
            found[0] = replace(found[0], resizes=tuple(dict.fromkeys(rivals)))
        return found

    def _first(self, found: Sequence[Trial]) -> Fit | None:
        for trial in (variant for each in found[:_MOST_TUNED] for variant in selection.variants(each)):
            if trial.error > _WORSE * found[0].error + 1:
                break
            tuned = selection.tuned(trial, self.fixed, self.tolerance)
            if tuned.closeness.faults:
                missing, extra = tuned.closeness[:2]
                nearest = (
                    f"the nearest model gives {self.total - missing} of the {self.total} detections, and {extra} others"
                )
                fix = "check that the answer is whole and of these photos, or allow more with `box_drift`"
                if trial.notes:
                    fix = "some anchors could only be estimated, so add photos with objects of other sizes"
                if 2 * missing > self.total and not self.examples[0].answer.input_size:
                    fix = "check the boxes and the photos' sizes, or give `input_size`"
                self._fail(2, missing + extra, f"{nearest}; {fix}")
            elif result := self._written(trial, tuned):
                return result
        return None

    def _written(self, trial: Trial, tuned: selection.Tuned) -> Fit | None:
        base = preset(trial.spec.name) if trial.spec.name in preset_names() else None
        examples, notes = trial.match.examples, [*trial.notes, *tuned.notes, *self._notes(trial)]
        sizes = [reading.input_size for reading in trial.readings]
        for own_sizes in (False, True)[: 1 + (len(set(sizes)) > 1)]:
            given = sizes if own_sizes else [None] * len(sizes)
            for spec in confirming.file_specs(trial, tuned.spec, base):
                try:
                    near = confirming.confirmed(writing.model_text(spec, base, ()), examples, given, self.tolerance)
                except InputError as error:
                    self._fail(3, 0, f"a model gives the answer, but decoding refuses it: {error}")
                    continue
                if near.faults:
                    self._fail(
                        2, near.faults, "a model gives the answer, but as a file it reads these tensors otherwise"
                    )
                    continue
                notes += ["The inputs differ in size, so decoding needs each one's `input_size`."] * own_sizes
                summary = (
                    f"Reproduces all {self.total} detection{'s' * (self.total > 1)} of {len(examples)} "
                    f"photo{'s' * (len(examples) > 1)}: boxes within {near.pixels:.3f} px, "
                    f"scores within {near.score:.5f}."
                )
                remarks = [f"Found by detectpp fit. {summary}", *(note.replace("`", "") for note in notes)]
                return Fit(writing.model_text(spec, base, remarks), summary, tuple(notes), near)
        return None

    def _notes(self, trial: Trial) -> Iterator[str]:
        spec, reading, examples = trial.spec, trial.readings[0], trial.match.examples
        if others := trial.resizes[1:]:
            hint = " Add a photo whose shape is not the input's." if "stretch" in trial.resizes else ""
            yield f"The photos do not tell the resize rule {spec.resize} from {' or '.join(others)}.{hint}"
        is_scale_free = reading.normalized or not reading.binding.export.decoded
        if spec.input_size and is_scale_free and not examples[0].answer.input_size:
            yield f"The input is taken to be {size_text(spec.input_size)}, which the answer does not prove."
        if spec.stored.quant != self.options.get("quant", spec.stored.quant):
            yield "The `quant` pairs were not in the order of the tensors. The file has them in the right one."
        if trial.match.is_renumbered and all(example.has_model_ids for example in examples):
            yield "The answer numbers its classes otherwise than the tensors do. The file gives the tensors' numbers."
        if len({example.answer.resized_size for example in examples}) > 1:
            yield "The photos have sizes of their own inside the input, so decoding needs each one's `resized_size`."
        if ignored := examples[0].frame.places_of(spec.stored.ignore):
            yield f"The answer does not need {shapes_text([examples[0].frame.shapes[at] for at in sorted(ignored)])}."
        if spec.masks:
            yield "Masks were not compared."
        if self.total < _FEW:
            yield "So few detections could fit a wrong model too. Add photos with objects of many sizes."


def _sized(spec: ModelSpec, example: Example) -> list[ModelSpec]:
    return [at_known_size(spec, example)]


def _probing(probe: layouts.Probe, known: ModelSpec, example: Example) -> Iterator[ModelSpec]:
    return probe.specs(known, _used(example.frame, known))


def _used(frame: Frame, spec: ModelSpec) -> Frame:
    ignored = frame.places_of(spec.stored.ignore)
    return Frame([tensor for at, tensor in enumerate(frame.tensors) if at not in ignored])


def _as_decoded(match: Match) -> Match | None:
    """The same match, with its rows' boxes taken as they are."""
    first = match.bindings[0]
    if first.export.arrangement not in (Arrangement.ROWS, Arrangement.LIST) or first.widths.bins > 1:
        return None
    forms = BOX_FORMS[:1] if first.export.has(Field.CENTRE) else BOX_FORMS
    export = replace(first.export, decoded=True, box_forms=forms)
    spec = replace(first.spec, exports=(export,), priors=Priors(), box=Coder(), input_size=None, selection=Selection())
    return replace(match, bindings=[replace(each, spec=spec, export=export) for each in match.bindings])
