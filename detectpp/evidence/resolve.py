"""Takes every reading that the facts allow through the proofs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from detectpp.core.geometry import Size, size_text
from detectpp.decoding.bind import Binding, bind
from detectpp.decoding.pyramids import UNUSUAL_OBLONG, UNUSUAL_STRIDES, Pyramid, row_counts
from detectpp.decoding.reading import Grade, NoQuantError, Reading, quant_of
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
    """A reading on trial. One with a fault was ruled out, and may lack the choices that come after that proof."""

    reading: Reading
    sample: Sample
    faults: tuple[Finding, ...] = ()
    grid: grids.DecodedGrid | None = None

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
        """Whether the values show the very grid that the reading has."""
        if not self.reading.quant or self.sample.is_blank or self.binding.export.decoded:
            return self.grid is not None
        return (grids.echo(self.sample, self.reading.pyramid) or 0) > grids.CLEAR_ECHO

    def choosing(self, name: str, value: Any, grade: Grade) -> "Candidate":
        changes = {name: value, "grades": {**self.reading.grades, name: grade}}
        return replace(self, reading=replace(self.reading, **changes))

    def failing(self, fault: Finding | None) -> "Candidate":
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

    Rare bindings are tried only if no other passes and `is_enough`.
    With `is_thorough`, a candidate that was ruled out still goes through every step, so that it can be decoded.
    """
    for odd in (False, True):
        found = [
            candidate
            for spec in models.specs
            for export in models.exports_of(spec)
            for candidate in of_export(values, spec, export, odd, is_thorough)
        ]
        if any(map(is_enough, passing(found))):
            break
    return sorted(found, key=lambda candidate: candidate.rarity)


def passing(found: Iterable[Candidate]) -> list[Candidate]:
    return [candidate for candidate in found if not candidate.faults]


def of_export(
    values: FrameValues, spec: ModelSpec, export: Export, odd: bool = False, is_thorough: bool = False
) -> Iterator[Candidate]:
    frame = unpack(spec, export, values.frame, values.least_images)
    for binding in bind(spec, export, frame, odd) if frame else ():
        try:
            quant = quant_of(binding)
        except InputError as error:
            unread = Candidate(Reading(binding, ()), Sample(binding, (), values))
            yield unread.failing(
                Finding(str(error), fault=Fault.NO_QUANT if isinstance(error, NoQuantError) else Fault.OPTION)
            )
            continue
        found = [Candidate(Reading(binding, quant), Sample(binding, quant, values))]
        for step in _BLANK_STEPS if found[0].sample.is_blank else _STEPS:
            found = [after for each in found for after in (step(each) if is_thorough or not each.faults else [each])]
        yield from found


def _check(*checks: Proof) -> Step:
    """Return a step that applies some proofs, up to the first that fails."""

    def step(candidate: Candidate) -> Iterator[Candidate]:
        findings = (check(candidate.reading, candidate.sample) for check in checks)
        yield candidate.failing(next(filter(None, findings), None))

    return step


def _choose(name: str, allowed: Callable[[Reading], Sequence[Any]], proof: Proof, is_ordered: bool) -> Step:
    """Return a step that fills in a member of the reading, with those of the allowed values that pass a proof.

    If the values are ordered, only the most usual of them is kept.
    """

    def step(candidate: Candidate) -> list[Candidate]:
        options = allowed(candidate.reading)
        findings = [proof(replace(candidate.reading, **{name: each}), candidate.sample) for each in options]
        left = [each for each, finding in zip(options, findings, strict=True) if not finding]
        if not left:
            return [candidate.choosing(name, options[0], Grade.USUAL).failing(findings[0])]
        grade = Grade.FACT if len(options) == 1 else Grade.PROOF if len(left) == 1 else Grade.USUAL
        return [candidate.choosing(name, each, grade) for each in (left[:1] if is_ordered else left)]

    return step


def _either_axis_first(candidate: Candidate) -> Iterator[Candidate]:
    """No value shows whether corners have x or y first, so an export that may have either gives two candidates."""
    yield candidate
    if candidate.reading.box_form == "xyxy" and "yxyx" in facts.box_forms(candidate.reading):
        yield candidate.choosing("box_form", "yxyx", Grade.USUAL)


def choose_input(candidate: Candidate) -> list[Candidate]:
    """Return the candidate with each of the most usual inputs that the values leave."""
    binding = candidate.binding
    if binding.export.decoded and not binding.export.is_by_level:
        return [_with_decoded_input(candidate)]
    fitting = binding.pyramids or [Pyramid((), binding.spec.input_size)]
    left = (
        grids.possible_inputs(candidate.sample, fitting) if fitting[1:] and not candidate.sample.is_blank else fitting
    )
    chosen = [each for each in left if each.rarity == min(each.rarity for each in left)]
    if len(fitting) == 1:
        grade = Grade.FACT
    else:
        grade = Grade.PROOF if len(chosen) == 1 and len(left) < len(fitting) else Grade.USUAL
    return [candidate.choosing("pyramid", each, grade) for each in chosen]


@np.errstate(all="ignore")
def with_own_input(reading: Reading) -> Candidate:
    """Return a pinned reading of a dynamic export with its frame's input, which is all that the values are asked."""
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
    reading, sample, binding = candidate.reading, candidate.sample, candidate.binding
    if binding.resize == "none" and not facts.has_decoded_grids(binding) and not binding.prototypes:
        return candidate.choosing("pyramid", Pyramid(), Grade.FACT)  # the boxes are the photo's, whatever the input
    fixed, usual = facts.fixed_size(binding), facts.usual_input(reading)
    fitting = facts.decoded_pyramids(binding) if facts.has_decoded_grids(binding) else ()
    grid = (
        None if sample.is_blank else grids.followed_grid(sample, fitting, reading.box_form, reading.normalized, fixed)
    )
    if grid and grid.pyramid.input_size and fixed in (None, grid.pyramid.input_size):
        return _on_grid(candidate, grid, is_fixed=bool(fixed))
    is_stated = usual.input_size == (fixed or reading.spec.stated_size)
    candidate = candidate.choosing("pyramid", usual, Grade.FACT if is_stated else Grade.USUAL)
    if not facts.has_decoded_grids(binding) or sample.is_blank:
        return candidate
    is_square = fitting and fitting[0].rarity < UNUSUAL_OBLONG and binding.rows > MANY_ROWS
    other = grid.pyramid if grid else fitting[0] if is_square and not usual.levels else None
    if fixed and other:
        return candidate.failing(_wrong_size(candidate.reading, fixed, other))
    return _off_known_grids(candidate, is_fixed=bool(fixed))


def _on_grid(candidate: Candidate, grid: grids.DecodedGrid, is_fixed: bool) -> Candidate:
    """Return the candidate with the input of the grid that its boxes follow."""
    pyramid, reading = grid.pyramid, candidate.reading
    is_scale_hidden = reading.normalized and pyramid.rarity >= UNUSUAL_STRIDES and not is_fixed
    if is_scale_hidden and pyramid.input_size != reading.spec.input_size:  # twice the strides and size fit as well
        pyramid = pyramid._replace(input_size=None)
    return replace(candidate.choosing("pyramid", pyramid, Grade.FACT if is_fixed else Grade.PROOF), grid=grid)


def _wrong_size(reading: Reading, given: Size, other: Pyramid) -> Finding:
    found, levels = f"the boxes follow the grids of another input than {size_text(given)}", reading.spec.priors.levels
    if not reading.pyramid.levels and levels[0].stride:
        count = sum(row_counts(levels, given))
        found = f"there are {reading.binding.rows} rows, but an input of {size_text(given)} gives {count}"
    return Finding(found, f"check `input_size`, such as {size_text(other.input_size or ())}", Fault.WRONG_SIZE)


def _off_known_grids(candidate: Candidate, is_fixed: bool) -> Candidate:
    """Rule out dense rows that follow no grid at all. For those on an unknown one, leave the input's size open."""
    moves = grids.moves_with_rows(candidate.sample)
    are_dense = candidate.binding.rows > LONGEST_LIST or candidate.rarity.fills_own_grids  # and not a few of the best
    if moves is False and candidate.sample.is_smooth and are_dense:
        return candidate.failing(Finding("the boxes follow no grid"))
    if moves and not is_fixed:
        return candidate.choosing("pyramid", Pyramid((), None, UNUSUAL_STRIDES), Grade.USUAL)
    return candidate


def _fill_in_the_rest(candidate: Candidate) -> Iterator[Candidate]:
    """Work out what no option says: the units of keypoints, a product with the objectness, and a list's classes."""
    reading, sample, part = candidate.reading, candidate.sample, candidate.sample.parts[0]
    if reading.spec.keypoints and reading.normalized:
        _, count, size, _ = reading.binding.widths
        points = sample.spread_fields(lambda part: part.views.extras, count * size)
        points = points[:, : 2 * count] if reading.spec.keypoints.by_axis else points.reshape(-1, size)[:, :2]
        said, shown = reading.spec.keypoints.normalized, box_proofs.reach_of(points) <= 2 * box_proofs.MOST_FRACTION
        candidate = candidate.choosing("keypoints_normalized", shown if said is None else said, Grade.PROOF)
    if (
        reading.binding.export.may_be_multiplied
        and reading.normalized
        and part.views.objectness
        and sample.has_many_rows
    ):
        objectness = sample.fields(part, part.views.objectness)[sample.intact]
        classes = sample.fields(part, part.views.scores, reading.binding.widths.classes)[sample.intact]
        is_multiplied = bool((classes <= objectness).all() and objectness.min() < 1)
        candidate = candidate.choosing("is_multiplied", is_multiplied, Grade.PROOF)
    if (ids := field_proofs.class_ids(sample)).size:
        candidate = candidate.choosing("least_classes", round(float(quantile(ids, 0.99))) + 1, Grade.PROOF)
    yield candidate


def _check_options(reading: Reading, sample: Sample) -> Finding | None:
    """Report any option that the reading still needs."""
    spec, is_raw = reading.spec, not reading.binding.export.decoded
    try:
        if (
            not reading.input_size
            and is_raw
            and spec.hides_priors(reading.binding.export)
            and spec.size_unit == "pixels"
        ):
            raise InputError("the anchors are in pixels, and the input's size is not known; give `input_size`")
        if not reading.input_size and spec.keypoints and reading.normalized != reading.keypoints_normalized:
            raise InputError("the boxes are fractions and the keypoints pixels; give `input_size`")
        reading.plan  # noqa: B018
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
