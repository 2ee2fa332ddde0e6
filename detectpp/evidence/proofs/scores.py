"""Proofs of how far the fields are activated, and that the scores are sound."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation, Function
from detectpp.decoding.bind import Part
from detectpp.decoding.reading import Reading
from detectpp.devices.decode_plan import View
from detectpp.devices.reference.maths import sigmoid
from detectpp.evidence import facts
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.sample import FEW_ROWS, MANY_ROWS, Sample, evenly, quantile
from detectpp.models.spec import Values

_ROUNDING = 1e-3
_DAMAGED_SHARE = 0.01
"""Of the values that are not 0, so many may lie outside their range."""


def _score_fields(sample: Sample) -> Iterator[tuple[Part, View, int]]:
    for part in sample.parts:
        yield part, part.views.scores, sample.binding.widths.classes
        if part.views.objectness:
            yield part, part.views.objectness, 1


class _Range(NamedTuple):
    """Of some fields' values, leaving aside zeros, which is also what became of NaN."""

    low: float
    high: float
    total: int
    below: int  # 0, by more than rounding or one quantised step
    above: int  # 1

    @property
    def strays(self) -> bool:
        return self.below + self.above > _DAMAGED_SHARE * self.total


def _range(sample: Sample, fields: Iterable[tuple[Part, View, int]]) -> _Range:
    """Measure a list's filled rows, all rows that were made by hand, or enough of a large grid's."""
    ranges = []
    for part, view, count in fields:
        values, slack = sample.fields(part, view, count), sample.step(view) * 1.01 or _ROUNDING
        if sample.binding.is_list:
            values = values[sample.filled]
        elif sample.has_many_rows:
            values = values[:: values.size // 2**12 | 1]
        values = values[values != 0]
        strays = np.count_nonzero(values < -slack), np.count_nonzero(values > 1 + slack)
        ranges.append((values.min(initial=np.inf), values.max(initial=-np.inf), len(values), *strays))
    lows, highs, *counts = zip(*ranges, strict=True)
    return _Range(min(lows), max(highs), *map(sum, counts))


def check_range(reading: Reading, sample: Sample) -> Finding | None:
    """Check the activation by the range. A sigmoid gives nothing outside 0 to 1, and logits are never all inside."""
    fields = list(_score_fields(sample))
    if facts.has_sigmoid_centre(reading):
        fields += [(part, part.views.box_first, 2) for part in sample.parts]
    span = _range(sample, fields)
    out_of_range = f"the scores run from {min(span.low, 0):.3g} to {span.high:.3g}, so they are not probabilities"
    if reading.values == Values.LOGITS:
        if not span.strays and span.total:
            return Finding("the scores are activated already, so a sigmoid would come twice", "", Fault.DOUBLED_SIGMOID)
        is_sigmoid = reading.spec.score.activation == Activation.SIGMOID
        if span.strays and span.below <= _DAMAGED_SHARE * span.total and is_sigmoid and reading.binding.export.decoded:
            return Finding(f"{out_of_range} or logits")
    elif span.strays:
        return Finding(out_of_range, "", Fault.MISSING_SIGMOID)
    elif reading.values == Values.ACTIVATED and facts.has_sigmoid_centre(reading) and _has_raw_sizes(reading, sample):
        return Finding("the sizes are not activated")
    return None


def _has_raw_sizes(reading: Reading, sample: Sample) -> bool:
    """Where a size is eᵗ, no plausible one has a sigmoid of exactly 0."""
    sizes = [(part, part.views.box_second, 2) for part in sample.parts]
    is_exp = reading.spec.box.size.function == Function.EXP
    return _range(sample, sizes).strays or (is_exp and all(np.mean(sample.fields(*each) == 0) > 0.5 for each in sizes))


def check_single_sigmoid(reading: Reading, sample: Sample) -> Finding | None:
    """Check for a second sigmoid. Most scores are near 0, which it takes to a half. It takes 1 to 0.731."""
    span, slack = _range(sample, _score_fields(sample)), 0.03 + sample.step(sample.parts[0].views.scores)
    is_doubled = span.total > MANY_ROWS and abs(span.low - 0.5) < slack and span.high < 0.7311 + slack
    if reading.values != Values.LOGITS and is_doubled and np.ptp(sample.best_scores(reading.values)):
        found = "every score is between 0.5 and 0.731, so the sigmoid was applied twice"
        return Finding(found, "remove one from the export", Fault.DOUBLED_SIGMOID)
    return None


def check_resolution(reading: Reading, sample: Sample) -> Finding | None:
    """Check that int8 has not left the scores only a level or two. Healthy steps are 0.004 to 0.02."""
    if not reading.binding.export.decoded:
        return None
    step = sample.step(sample.parts[0].views.scores) or _step_before_dequantising(sample) or _step_past_one(sample)
    if step > 0.2 and _range(sample, _score_fields(sample)).low > -1.5 * step:  # or else they are logits
        found = f"the scores have collapsed to steps of {step:.2g}, as when int8 gives them one scale with pixel boxes"
        return Finding(found, "export the boxes as fractions, or apart from the scores", Fault.COLLAPSED_SCORES)
    return None


def _step_before_dequantising(sample: Sample) -> float:
    """Return the step of which a float tensor's boxes and scores are all multiples, or 0. A round step is hand-made."""
    part = sample.parts[0]
    if not sample.has_many_rows or part.views.box_first.tensor != part.views.scores.tensor:
        return 0
    gaps = np.diff(sorted(set(sample.spread_boxes.flat)))
    if len(gaps) < FEW_ROWS or not (step := float(gaps.min())) % 0.5:
        return 0
    multiples = np.append(gaps, sample.best_scores(Values.ACTIVATED).max()) / step
    return step if np.allclose(multiples, np.rint(multiples), atol=0.1) else 0


def _step_past_one(sample: Sample) -> float:
    """Return the step of scores that are 0 or just one or two levels, the highest of which is no probability."""
    best = sample.best_scores(Values.ACTIVATED)
    if not sample.has_many_rows or not 1.1 < best.max() < 10:
        return 0
    levels = sorted(set(best.tolist()))
    return float(levels[1]) if levels[0] == 0 and len(levels) <= 3 else 0


def check_empty_rows(reading: Reading, sample: Sample) -> Finding | None:
    """Check that no class is on all over a grid. Even in crowds, a quarter of the rows score under 0.3."""
    binding = reading.binding
    if binding.is_list or sample.parts[0].views.rois:
        return None
    bar = 0.45 if binding.spec.priors.levels or binding.spec.priors.table else 0.9
    for part, intact in zip(sample.parts, sample.by_part(sample.intact), strict=True):
        if 2 * np.count_nonzero(intact) >= MANY_ROWS - 2:
            scores = sample.class_scores(reading.values, part, evenly(np.flatnonzero(intact)))
            if quantile(scores, 0.25).max() > bar and (np.ptp(scores) or np.ptp(sample.best_scores(reading.values))):
                return Finding(f"most {'cells of a grid' if sample.parts[1:] else 'rows'} would be objects")
    return None


def leading_scores(reading: Reading, sample: Sample) -> Array | None:
    """Return `(rows, 2)`: the first score after each decoded box, and the best of the rest.

    Only these tell a row with an objectness from one with a class more. Return None where that question does not arise.
    """
    binding, views = reading.binding, sample.parts[0].views
    first = views.objectness or views.scores
    count = binding.widths.classes + bool(views.objectness)
    is_joined = first.tensor == views.box_first.tensor and views.scores.channel - first.channel in (0, 1)
    if not facts.has_decoded_grids(binding) or not is_joined or count < 2 or not sample.filled.any():
        return None
    scores = sample.spread_fields(lambda _: first, count)
    scores = sigmoid(scores) if reading.values == Values.LOGITS else scores
    return np.column_stack([scores[:, 0], scores[:, 1:].max(1)])


def check_objectness(reading: Reading, sample: Sample) -> Finding | None:
    """Check whether the first score is an objectness, by how low the other scores go where there is no object.

    With an objectness, training leaves them high: 0.1, or 2e-4 if all classes are rare. Without one they go to 0.
    """
    scores = leading_scores(reading, sample) if sample.is_smooth and reading.spec.score.background is None else None
    if scores is None:
        return None
    first, rest = quantile(scores, 0.1)
    if sample.parts[0].views.objectness:
        return Finding("the objectness behaves as a class like the others") if 0 < rest < 1e-5 else None
    return Finding("the first class behaves as an objectness") if rest > max(0.05, 20 * first) else None


def check_twins(reading: Reading, sample: Sample) -> Finding | None:
    binding, part = reading.binding, sample.parts[0]
    if binding.has_twin:
        other = sample.fields(part, part.views.scores._replace(tensor=0), binding.widths.classes)
        other = other[sample.best_scores(reading.values) > 0.5]
        if other.size and other.max() < 0.05:
            return Finding("the two tensors show different objects, so they are not twins", "decode each as a frame")
    return None
