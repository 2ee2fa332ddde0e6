"""Lists every reading that the facts allow, and runs each through the proofs in `_STEPS`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from detectpp.core.geometry import Size, size_text
from detectpp.decoding.bind import bind
from detectpp.decoding.binding import Binding
from detectpp.decoding.pyramids import UNUSUAL_OBLONG, UNUSUAL_STRIDES, Pyramid, row_counts
from detectpp.decoding.quant import NoQuantError, quant_of
from detectpp.decoding.reading import Grade, Reading
from detectpp.decoding.unpack import unpack
from detectpp.errors import InputError
from detectpp.evidence import facts, grids
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.proofs import boxes as box_proofs
from detectpp.evidence.proofs import fields as field_proofs
from detectpp.evidence.proofs import scores as score_proofs
from detectpp.evidence.sample import MANY_ROWS, FrameValues, Sample, quantile
from detectpp.models.candidates import CandidateModels
from detectpp.models.spec import LONGEST_LIST, Export, ModelSpec


@dataclass(frozen=True, eq=False)
class Candidate:
    """A possible reading, with the sample that it is checked on.

    A candidate with a fault has been ruled out. Its reading may lack the choices of the steps after the failed proof.
    """

    reading: Reading
    sample: Sample
    faults: tuple[Finding, ...] = ()
    grid: grids.DecodedGrid | None = None  # the grid that decoded boxes were found to follow

    @property
    def spec(self) -> ModelSpec:
        return self.reading.spec

    @property
    def binding(self) -> Binding:
        return self.reading.binding

    @cached_property
    def rarity(self) -> facts.Rarity:
        return facts.rarity(self.reading)

    @cached_property
    def shows_grid(self) -> bool:
        """Return True if the values confirm the reading's grid."""
        if not self.reading.quant or self.sample.is_blank or self.binding.export.decoded:
            return self.grid is not None
        return (grids.width_correlation(self.sample, self.reading.pyramid) or 0) > grids.CLEAR_CORRELATION

    def with_choice(self, name: str, value: Any, grade: Grade) -> "Candidate":
        """Return a copy with one member of the reading set. `grade` records how the value was chosen."""
        changes = {name: value, "grades": {**self.reading.grades, name: grade}}
        return replace(self, reading=replace(self.reading, **changes))

    def with_fault(self, fault: Finding | None) -> "Candidate":
        """Return a copy with this fault added, or the same candidate if there is none."""
        return replace(self, faults=(*self.faults, fault)) if fault else self


Proof = Callable[[Reading, Sample], Finding | None]
Step = Callable[[Candidate], Iterable[Candidate]]


def candidates(
    values: FrameValues,
    models: CandidateModels,
    is_thorough: bool = False,
    is_enough: Callable[[Candidate], object] = bool,
) -> list[Candidate]:
    """Return the candidates of all the models, most usual first.

    Rare bindings are tried only if no usual candidate both passes the proofs and satisfies `is_enough`. With
    `is_thorough`, a candidate that was ruled out still goes through every step, so that it can be decoded.
    """
    for with_rare in (False, True):
        tried = [
            candidate
            for spec in models.specs
            for export in models.exports_of(spec)
            for candidate in of_export(values, spec, export, with_rare, is_thorough)
        ]
        if any(map(is_enough, passing(tried))):
            break
    return sorted(tried, key=lambda candidate: candidate.rarity)


def passing(tried: Iterable[Candidate]) -> list[Candidate]:
    """Return the candidates that no proof ruled out."""
    return [candidate for candidate in tried if not candidate.faults]


def of_export(
    values: FrameValues, spec: ModelSpec, export: Export, with_rare: bool = False, is_thorough: bool = False
) -> Iterator[Candidate]:
    """Yield the candidates for one export of one model, including those that were ruled out."""
    frame = unpack(spec, export, values.frame, values.least_images)
    if not frame:
        return
    for binding in bind(spec, export, frame, with_rare):
        try:
            quant = quant_of(binding)
        except InputError as error:
            fault = Fault.NO_QUANT if isinstance(error, NoQuantError) else Fault.OPTION
            yield Candidate(Reading(binding, ()), Sample(binding, (), values), (Finding(str(error), fault=fault),))
            continue
        yield from _run_steps(Candidate(Reading(binding, quant), Sample(binding, quant, values)), is_thorough)


def _run_steps(initial: Candidate, is_thorough: bool) -> list[Candidate]:
    """Run a candidate through all the steps. A step may split it into several, one for each choice that is left."""
    current = [initial]
    for step in _BLANK_STEPS if initial.sample.is_blank else _STEPS:
        following: list[Candidate] = []
        for candidate in current:
            if is_thorough or not candidate.faults:
                following.extend(step(candidate))
            else:
                following.append(candidate)
        current = following
    return current


def _check(*checks: Proof) -> Step:
    """Return a step that runs some proofs in order, and stops at the first that fails."""

    def step(candidate: Candidate) -> Iterator[Candidate]:
        findings = (check(candidate.reading, candidate.sample) for check in checks)
        yield candidate.with_fault(next(filter(None, findings), None))

    return step


def _choose(name: str, allowed: Callable[[Reading], Sequence[Any]], proof: Proof, is_ordered: bool) -> Step:
    """Return a step that sets the reading's member `name` to each allowed value that passes a proof.

    With `is_ordered`, the allowed values come most usual first, and only the first that passes is kept.
    """

    def step(candidate: Candidate) -> list[Candidate]:
        options = allowed(candidate.reading)
        findings = [proof(replace(candidate.reading, **{name: option}), candidate.sample) for option in options]
        remaining = [option for option, finding in zip(options, findings, strict=True) if not finding]
        if not remaining:
            return [candidate.with_choice(name, options[0], Grade.USUAL).with_fault(findings[0])]
        if len(options) == 1:
            grade = Grade.FACT
        elif len(remaining) == 1:
            grade = Grade.PROOF
        else:
            grade = Grade.USUAL
        return [candidate.with_choice(name, option, grade) for option in (remaining[:1] if is_ordered else remaining)]

    return step


def _either_axis_first(candidate: Candidate) -> Iterator[Candidate]:
    """Yield the candidate, and a copy with yxyx corners if the export allows both. No value shows which it is."""
    yield candidate
    if candidate.reading.box_form == "xyxy" and "yxyx" in facts.box_forms(candidate.reading):
        yield candidate.with_choice("box_form", "yxyx", Grade.USUAL)


def choose_input(candidate: Candidate) -> list[Candidate]:
    """Return a copy of the candidate for each of the most usual inputs that the values do not rule out."""
    binding = candidate.binding
    if binding.export.decoded and not binding.export.is_by_level:
        return [_with_decoded_input(candidate)]
    fitting = binding.pyramids or [Pyramid((), binding.spec.input_size)]
    if len(fitting) == 1:
        return [candidate.with_choice("pyramid", fitting[0], Grade.FACT)]
    remaining = fitting if candidate.sample.is_blank else grids.possible_inputs(candidate.sample, fitting)
    lowest_rarity = min((pyramid.rarity for pyramid in remaining), default=0)
    chosen = [pyramid for pyramid in remaining if pyramid.rarity == lowest_rarity]
    grade = Grade.PROOF if len(chosen) == 1 and len(remaining) < len(fitting) else Grade.USUAL
    return [candidate.with_choice("pyramid", pyramid, grade) for pyramid in chosen]


@np.errstate(all="ignore")
def with_own_input(reading: Reading) -> Candidate:
    """Return a pinned reading of a dynamic export, with the input size of its frame. Nothing else is checked."""
    binding = reading.binding
    for image in range(max(binding.batch, 1)):
        sample = Sample(binding, reading.quant, FrameValues(binding.frame, image))
        if sample.has_many_rows:
            break
    first, *others = choose_input(Candidate(reading, sample))
    if others and not sample.is_blank and (sample.best_scores(reading.values) > reading.scoring.threshold).any():
        raise InputError(f"{binding.rows} rows do not show the input's size; give `input_size`")
    return first


def _with_decoded_input(candidate: Candidate) -> Candidate:
    """Return a candidate of decoded boxes with its input chosen, or ruled out if the boxes contradict that input."""
    reading, sample, binding = candidate.reading, candidate.sample, candidate.binding
    has_grids = facts.has_decoded_grids(binding)
    if binding.resize == "none" and not has_grids and not binding.prototypes:
        return candidate.with_choice("pyramid", Pyramid(), Grade.FACT)  # the boxes are on the photo, whatever the input
    if not has_grids or sample.is_blank:
        return _with_usual_input(candidate)
    fixed, fitting = facts.fixed_size(binding), facts.decoded_pyramids(binding)
    grid = grids.followed_grid(sample, fitting, reading.box_form, reading.normalized, fixed)
    if grid and grid.pyramid.input_size and fixed in (None, grid.pyramid.input_size):
        return _on_grid(candidate, grid, is_fixed=bool(fixed))
    candidate = _with_usual_input(candidate)
    if fixed and grid:
        return candidate.with_fault(_wrong_size(candidate.reading, fixed, grid.pyramid))
    fits_square_input = fitting and fitting[0].rarity < UNUSUAL_OBLONG and binding.rows > MANY_ROWS
    if fixed and fits_square_input and not candidate.reading.pyramid.levels:
        return candidate.with_fault(_wrong_size(candidate.reading, fixed, fitting[0]))
    return _off_known_grids(candidate, is_fixed=bool(fixed))


def _with_usual_input(candidate: Candidate) -> Candidate:
    """Return the candidate with the input that is assumed when its boxes show none."""
    usual = facts.usual_input(candidate.reading)
    is_stated = usual.input_size == (facts.fixed_size(candidate.binding) or candidate.spec.stated_size)
    return candidate.with_choice("pyramid", usual, Grade.FACT if is_stated else Grade.USUAL)


def _on_grid(candidate: Candidate, grid: grids.DecodedGrid, is_fixed: bool) -> Candidate:
    """Return the candidate with the input of the grid that its boxes follow."""
    pyramid, reading = grid.pyramid, candidate.reading
    is_scale_hidden = reading.normalized and pyramid.rarity >= UNUSUAL_STRIDES and not is_fixed
    if is_scale_hidden and pyramid.input_size != reading.spec.input_size:  # twice the strides and size fit as well
        pyramid = pyramid._replace(input_size=None)
    return replace(candidate.with_choice("pyramid", pyramid, Grade.FACT if is_fixed else Grade.PROOF), grid=grid)


def _wrong_size(reading: Reading, given: Size, suggested: Pyramid) -> Finding:
    """Return the finding that the rows do not fit the given input size, and suggest one that they fit."""
    problem, levels = f"the boxes follow the grids of another input than {size_text(given)}", reading.spec.priors.levels
    if not reading.pyramid.levels and levels[0].stride:
        count = sum(row_counts(levels, given))
        problem = f"there are {reading.binding.rows} rows, but an input of {size_text(given)} gives {count}"
    return Finding(problem, f"check `input_size`, such as {size_text(suggested.input_size or ())}", Fault.WRONG_SIZE)


def _off_known_grids(candidate: Candidate, is_fixed: bool) -> Candidate:
    """Rule out dense rows that follow no grid. If they follow an unknown grid, leave the input size open."""
    moves = grids.moves_with_rows(candidate.sample)
    are_dense = candidate.binding.rows > LONGEST_LIST or candidate.rarity.fills_own_grids  # not a top-k subset
    if moves is False and candidate.sample.is_smooth and are_dense:
        return candidate.with_fault(Finding("the boxes follow no grid"))
    if moves and not is_fixed:
        return candidate.with_choice("pyramid", Pyramid((), None, UNUSUAL_STRIDES), Grade.USUAL)
    return candidate


def _fill_in_the_rest(candidate: Candidate) -> Iterator[Candidate]:
    """Set the remaining members of the reading: `keypoints_normalized`, `is_multiplied` and `least_classes`."""
    reading, sample, part = candidate.reading, candidate.sample, candidate.sample.parts[0]
    if reading.spec.keypoints and reading.normalized:
        _, count, size, _ = reading.binding.widths
        points = sample.spread_fields(lambda part: part.views.extras, count * size)
        points = points[:, : 2 * count] if reading.spec.keypoints.by_axis else points.reshape(-1, size)[:, :2]
        are_normalized = reading.spec.keypoints.normalized
        if are_normalized is None:
            are_normalized = box_proofs.can_be_fractions(points, box_proofs.MAX_KEYPOINT_FRACTION)
        candidate = candidate.with_choice("keypoints_normalized", are_normalized, Grade.PROOF)
    may_be_multiplied = reading.binding.export.may_be_multiplied and reading.normalized
    if may_be_multiplied and part.views.objectness and sample.has_many_rows:
        objectness = sample.fields(part, part.views.objectness)[sample.intact]
        classes = sample.fields(part, part.views.scores, reading.binding.widths.classes)[sample.intact]
        is_multiplied = bool((classes <= objectness).all() and objectness.min() < 1)
        candidate = candidate.with_choice("is_multiplied", is_multiplied, Grade.PROOF)
    if (ids := field_proofs.class_ids(sample)).size:
        candidate = candidate.with_choice("least_classes", round(float(quantile(ids, 0.99))) + 1, Grade.PROOF)
    yield candidate


def _check_options(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the reading needs no further option to be decoded."""
    spec, export = reading.spec, reading.binding.export
    if not reading.input_size:
        if not export.decoded and spec.hides_priors(export) and spec.size_unit == "pixels":
            problem = "the anchors are in pixels, and the input's size is not known; give `input_size`"
            return Finding(problem, fault=Fault.OPTION)
        if spec.keypoints and reading.normalized != reading.keypoints_normalized:
            return Finding("the boxes are fractions and the keypoints pixels; give `input_size`", fault=Fault.OPTION)
    try:
        reading.plan  # noqa: B018 (building the plan raises if an option is missing)
    except InputError as error:
        return Finding(str(error), fault=Fault.OPTION)
    return None


_STEPS: tuple[Step, ...] = (
    _check(
        field_proofs.check_padding,
        field_proofs.check_ones,
        field_proofs.check_best,
        field_proofs.check_masks,
        field_proofs.check_count,
        box_proofs.check_rois,
        field_proofs.check_class_ids,
        field_proofs.check_background_column,
        box_proofs.check_not_decoded,
        field_proofs.check_class_columns,
        field_proofs.check_keypoints,
        field_proofs.check_extras,
        field_proofs.check_bins,
        box_proofs.check_distances,
        box_proofs.check_offsets,
        box_proofs.check_angles,
        box_proofs.check_saturation,
        score_proofs.check_resolution,
    ),
    _choose("values", facts.activations, score_proofs.check_range, is_ordered=True),
    _check(
        score_proofs.check_single_sigmoid,
        score_proofs.check_empty_rows,
        score_proofs.check_objectness,
        score_proofs.check_twins,
        box_proofs.check_anchor_centres,
    ),
    _choose("normalized", facts.units, box_proofs.check_units, is_ordered=False),
    _choose("box_form", facts.box_forms, box_proofs.check_form, is_ordered=True),
    _either_axis_first,
    choose_input,
    _fill_in_the_rest,
    _check(_check_options, box_proofs.check_inside_input, field_proofs.check_prototypes),
)
_BLANK_STEPS: tuple[Step, ...] = (choose_input, _check(field_proofs.check_prototypes))
