"""Runs the search for a model file: the user's model first, then the presets, and then every other description."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detectpp.core.geometry import RESIZES, Size, size_text
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.errors import DetectppError, InputError
from detectpp.fitting import confirming, probes, selection, solving, trials
from detectpp.fitting.closeness import Closeness, Tolerance, usual_tolerance
from detectpp.fitting.examples import Example, rounding_of
from detectpp.fitting.grids import at_known_size
from detectpp.fitting.match import Match
from detectpp.fitting.matching import Matcher
from detectpp.fitting.trials import Trial
from detectpp.models import writing
from detectpp.models.candidates import presets_with
from detectpp.models.keys import KEYS
from detectpp.models.load import preset, preset_names, with_options
from detectpp.models.spec import BOX_FORMS, Arrangement, Coder, Field, ModelSpec, Priors, Selection, Values

_MOST_TUNED = 5  # trials to tune in one round
_MAX_ERROR_RATIO = 3  # a trial is not tuned if its error is more than this many times the best one's
_MOST_SOLVED = 40  # matches to solve in one round
_EXACT = 0.1
"""In pixels. A preset with a larger error may be only similar to the real model, so the probes are tried too."""
_SAME_SCORE = 1e-4  # larger errors come from rounding or quantisation, so the best match may be best by chance
_FEW_DETECTIONS = 5


class _Stage(IntEnum):
    """How far a failed attempt got."""

    NOTHING = 0
    SCORES_MATCH = 1
    BOXES_ARE_NEAR = 2
    ANSWER_MATCHES = 3


class _Failure(NamedTuple):
    """The best failed attempt so far, and its error message."""

    stage: _Stage = _Stage.NOTHING
    faults: int = 0
    message: str = ""


class NoFitError(DetectppError):
    """No model file reproduces the answer."""


class Fit(NamedTuple):
    """A model file that reproduces the answer, and what to tell the user about it."""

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
    """Return a model file that reproduces the examples' answers, or raise `NoFitError`.

    `options` are the checked keys that the user gave, which are never changed. The models in `starts` are tried before
    the presets. If nothing fits, the search is repeated with some tensors ignored.
    """
    if not any(len(example.answer) for example in examples):
        raise InputError("the answer has no detections; give photos in which the framework finds some objects")
    tolerance = tolerance or usual_tolerance(examples)
    with np.errstate(all="ignore"):
        try:
            return _Search(examples, options, tolerance).run(starts)
        except (NoFitError, InputError):
            if "ignore" in options:
                raise
            for ignored in probes.tensors_to_ignore([example.frame for example in examples]):
                with suppress(NoFitError, InputError):
                    models = [with_options(spec, {"ignore": ignored}) for spec in starts]
                    return _Search(examples, {**options, "ignore": ignored}, tolerance).run(models)
            raise


class _Search:
    """The state of one search, with fixed options."""

    def __init__(self, examples: Sequence[Example], options: Mapping[str, Any], tolerance: Tolerance) -> None:
        sizes = {key: options[key] for key in ("input_size", "resized_size") if key in options}
        sized = [replace(example, answer=replace(example.answer, **sizes)) for example in examples]
        self.examples = sorted(sized, key=lambda example: -len(example.answer))
        self.options, self.tolerance = options, tolerance
        self.matcher = Matcher(self.examples, tolerance.score, options["labels"].names if "labels" in options else ())
        self.resizes = (options["resize"],) if "resize" in options else RESIZES
        self.fixed = {key: value for key, value in options.items() if str(KEYS[key].place).startswith("selection.")}
        self.keypoints = probes.keypoints_of(examples)
        self.total = sum(len(example.answer) for example in examples)
        self.failure = _Failure()

    def run(self, starts: Sequence[ModelSpec]) -> Fit:
        """Return the fit of a known model if it is exact or nearly as good as any other, or else that of a probe."""
        model_fit = self._first_fit(self._trials_of_models(starts))
        if not model_fit:
            model_fit = self._first_fit(self._trials_of_models(presets_with(self.options)))
        if model_fit and model_fit.closeness.pixels <= _EXACT + rounding_of(self.examples):
            return model_fit
        for rare in (False, True):
            probe_fit = self._first_fit(self._trials_of_probes(rare))
            if probe_fit:
                if model_fit and model_fit.closeness.pixels <= 4 * probe_fit.closeness.pixels:
                    return model_fit
                return probe_fit
        if model_fit:
            return model_fit
        if self.matcher.quant_errors and (not self.matcher.has_valid_quant or self.failure.stage == _Stage.NOTHING):
            raise InputError(self.matcher.quant_errors[0])
        raise NoFitError(
            self.failure.message
            or f"nothing fits: no reading of {shapes_text(self.examples[0].frame.shapes)} gives the answer's "
            "scores and classes; check that both are of the same model and photos, or allow more with `score_drift`"
        )

    def _record_failure(self, stage: _Stage, faults: int, message: str) -> None:
        """Keep this failure if it got further than the best so far, or as far with fewer faults."""
        if (stage, -faults) > (self.failure.stage, -self.failure.faults):
            self.failure = _Failure(stage, faults, f"nothing fits: {message}")

    def _closest_matches(self, matches: Iterable[Match]) -> list[Match]:
        """Return the matches whose scores are about as near as the best one's, the most usual first.

        Among many rows, a wrong rule finds scores that are near by chance, but not as near as the right rule does.
        """
        candidates = list(matches)
        if candidates:
            fix = "check that they are x1, y1, x2, y2 in each photo's pixels, or give `input_size` or `resized_size`"
            self._record_failure(
                _Stage.SCORES_MATCH, 0, f"the tensors hold the answer's scores, but no formula gives its boxes; {fix}"
            )
        least_noise = min((match.noise for match in candidates), default=0)
        max_noise = 3 * least_noise + 1e-5 if least_noise < _SAME_SCORE else self.tolerance.score
        candidates = [match for match in candidates if match.noise <= max_noise]
        return sorted(candidates, key=lambda match: (match.is_renumbered, match.bindings[0].rarity))

    def _trials_of_models(self, specs: Sequence[ModelSpec]) -> list[Trial]:
        """Return the ranked trials of presets or of the user's models."""

        def matches() -> Iterator[Match]:
            for spec in specs:
                if self.keypoints and not spec.keypoints:
                    continue
                if self.keypoints and spec.keypoints and spec.keypoints.count is None:
                    spec = replace(spec, keypoints=replace(spec.keypoints, count=self.keypoints.count))
                stored = [values for values in spec.score.stored if values != Values.REGION or spec.has_anchors]
                rules = [[replace(spec.score, stored=(values,))] for values in stored]
                for export in spec.exports:
                    with suppress(InputError):
                        yield from self.matcher.matches(export, partial(_specs_of_model, spec), rules)

        closest = [match for match in self._closest_matches(matches()) if self._has_same_keypoints(match)]
        return self._ranked([trial for match in closest for trial in trials.of_model(match, self.resizes)])

    def _has_same_keypoints(self, match: Match) -> bool:
        return not self.keypoints or self.keypoints.count == match.bindings[0].widths.keypoints

    def _trials_of_probes(self, rare: bool) -> list[Trial]:
        """Return the ranked trials of the probes. Formulas are solved for only if no decoded reading is exact."""
        options = {key: value for key, value in self.options.items() if key != "input_size"}
        base = replace(with_options(ModelSpec(), options), keypoints=self.keypoints)
        matches: list[Match] = []
        for probe in probes.probes(_without_ignored(self.examples[0].frame, base), bool(self.keypoints), rare):
            rules = probes.scorings(probe.export, rare)
            matches += self.matcher.matches(probe.export, partial(_specs_of_probe, probe, base), rules)
        closest = self._closest_matches(matches)[:_MOST_SOLVED]
        candidates: list[Trial] = []
        for match in filter(None, map(_as_decoded, closest)):
            candidates += trials.of_model(match, self.resizes)
        if not any(trial.error <= _EXACT + rounding_of(self.examples) for trial in candidates):
            candidates += self._solved_trials(closest)
        return self._ranked(
            [
                replace(trial, spec=replace(trial.spec, selection=selection.usual_selection(trial.spec)))
                for trial in candidates
            ]
        )

    def _solved_trials(self, matches: Sequence[Match]) -> list[Trial]:
        """Return trials that take the matches' boxes as raw offsets, starting with the simplest formulas."""
        resizes = [resize for resize in self.resizes if resize != "none"]
        raw_matches = [match for match in matches if not match.bindings[0].is_list]
        solutions = [(solved, match) for match in raw_matches for solved in solving.solve(match, resizes)]
        solutions.sort(key=lambda pair: pair[0].cost)
        return [trial for solved, match in solutions for trial in trials.of_solved(match, solved, self.resizes)]

    def _ranked(self, candidates: list[Trial]) -> list[Trial]:
        """Sort the trials by error. Among about equal errors, prefer the fewest changes to the model."""
        good_error = 1.5 * min((trial.error for trial in candidates), default=0) + rounding_of(self.examples)

        def rank(trial: Trial) -> tuple[float, ...]:
            binding, model = trial.readings[0].binding, trial.match.spec
            has_other_classes = model.usual_classes not in (None, binding.widths.classes, binding.widths.classes - 1)
            changes = has_other_classes + (model.resize not in (None, trial.spec.resize))
            rarity = trial.match.is_renumbered + binding.rarity
            is_rare_export = binding.export.name not in model.identify
            return max(trial.error, good_error), rarity, changes, bool(model.keypoints), is_rare_export

        ranked = sorted(candidates, key=rank)
        good = [trial for trial in ranked if trial.error <= good_error]
        # The resize rule "none" has trials of its own. If one is good, the best trial must list all good rules.
        if any(trial.resizes == ("none",) for trial in good):
            resizes = (resize for trial in good for resize in trial.resizes)
            ranked[0] = replace(ranked[0], resizes=tuple(dict.fromkeys(resizes)))
        return ranked

    def _first_fit(self, ranked: Sequence[Trial]) -> Fit | None:
        """Tune the best trials in turn, and return the first that gives the answer as a model file."""
        for trial in (variant for best in ranked[:_MOST_TUNED] for variant in selection.variants(best)):
            if trial.error > _MAX_ERROR_RATIO * ranked[0].error + 1:
                break
            tuned = selection.tuned(trial, self.fixed, self.tolerance)
            if tuned.closeness.faults:
                self._record_near_miss(trial, tuned.closeness)
            elif result := self._confirmed_fit(trial, tuned):
                return result
        return None

    def _record_near_miss(self, trial: Trial, closeness: Closeness) -> None:
        """Record a trial that has missing or extra detections, with the likeliest fix."""
        if 2 * closeness.missing > self.total and not self.examples[0].answer.input_size:
            fix = "check the boxes and the photos' sizes, or give `input_size`"
        elif trial.notes:
            fix = "some anchors could only be estimated, so add photos with objects of other sizes"
        else:
            fix = "check that the answer is whole and of these photos, or allow more with `box_drift`"
        reproduced = self.total - closeness.missing
        problem = f"the nearest model gives {reproduced} of the {self.total} detections, and {closeness.extra} others"
        self._record_failure(_Stage.BOXES_ARE_NEAR, closeness.faults, f"{problem}; {fix}")

    def _confirmed_fit(self, trial: Trial, tuned: selection.Tuned) -> Fit | None:
        """Return the simplest model file for the trial that the ordinary decoder confirms, or None."""
        base = preset(trial.spec.name) if trial.spec.name in preset_names() else None
        examples, notes = trial.match.examples, [*trial.notes, *tuned.notes, *self._notes(trial)]
        input_sizes = [reading.input_size for reading in trial.readings]
        size_choices: list[Sequence[Size | None]] = [[None] * len(input_sizes)]
        if len(set(input_sizes)) > 1:
            size_choices.append(input_sizes)
        for sizes in size_choices:
            for spec in confirming.file_specs(trial, tuned.spec, base):
                closeness = self._confirm(spec, base, examples, sizes)
                if closeness is None:
                    continue
                if sizes is input_sizes:
                    notes.append("The inputs differ in size, so decoding needs each one's `input_size`.")
                summary = (
                    f"Reproduces all {_counted(self.total, 'detection')} of {_counted(len(examples), 'photo')}: "
                    f"boxes within {closeness.pixels:.3f} px, scores within {closeness.score:.5f}."
                )
                remarks = [f"Found by detectpp fit. {summary}", *(note.replace("`", "") for note in notes)]
                return Fit(writing.model_text(spec, base, remarks), summary, tuple(notes), closeness)
        return None

    def _confirm(
        self, spec: ModelSpec, base: ModelSpec | None, examples: Sequence[Example], sizes: Sequence[Size | None]
    ) -> Closeness | None:
        """Return how close the spec's file comes to the answer. If it fails, record why and return None."""
        try:
            closeness = confirming.confirmed(writing.model_text(spec, base, ()), examples, sizes, self.tolerance)
        except InputError as error:
            message = f"a model gives the answer, but decoding refuses it: {error}"
            self._record_failure(_Stage.ANSWER_MATCHES, 0, message)
            return None
        if closeness.faults:
            message = "a model gives the answer, but as a file it reads these tensors otherwise"
            self._record_failure(_Stage.BOXES_ARE_NEAR, closeness.faults, message)
            return None
        return closeness

    def _notes(self, trial: Trial) -> Iterator[str]:
        """Yield notes on what the fit assumed, changed or could not check."""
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
            shapes = [examples[0].frame.shapes[index] for index in sorted(ignored)]
            yield f"The answer does not need {shapes_text(shapes)}."
        if spec.masks:
            yield "Masks were not compared."
        if self.total < _FEW_DETECTIONS:
            yield "So few detections could fit a wrong model too. Add photos with objects of many sizes."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}s" if count > 1 else f"{count} {noun}"


def _specs_of_model(spec: ModelSpec, example: Example) -> list[ModelSpec]:
    return [at_known_size(spec, example)]


def _specs_of_probe(probe: probes.Probe, base: ModelSpec, example: Example) -> Iterator[ModelSpec]:
    return probe.specs(base, _without_ignored(example.frame, base))


def _without_ignored(frame: Frame, spec: ModelSpec) -> Frame:
    ignored = frame.places_of(spec.stored.ignore)
    return Frame([tensor for index, tensor in enumerate(frame.tensors) if index not in ignored])


def _as_decoded(match: Match) -> Match | None:
    """Return the match with its boxes taken as already decoded, or None if its export cannot hold such boxes."""
    first = match.bindings[0]
    if first.export.arrangement not in (Arrangement.ROWS, Arrangement.LIST) or first.widths.bins > 1:
        return None
    forms = BOX_FORMS[:1] if first.export.has(Field.CENTRE) else BOX_FORMS
    export = replace(first.export, decoded=True, box_forms=forms)
    spec = replace(first.spec, exports=(export,), priors=Priors(), box=Coder(), input_size=None, selection=Selection())
    return replace(match, bindings=[replace(binding, spec=spec, export=export) for binding in match.bindings])
