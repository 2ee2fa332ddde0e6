"""Checks whether the scores are logits or probabilities, and that they behave as scores do."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation, Function
from detectpp.decoding.binding import Part
from detectpp.decoding.reading import Reading
from detectpp.devices.decode_plan import View
from detectpp.devices.reference.maths import sigmoid
from detectpp.evidence import facts
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.sample import FEW_ROWS, MANY_ROWS, Sample, quantile, subsample
from detectpp.models.spec import Values

_ROUNDING = 1e-3
_DAMAGED_SHARE = 0.01
"""This fraction of the non-zero values may lie outside their valid range."""


def _score_fields(sample: Sample) -> Iterator[tuple[Part, View, int]]:
    """Yield the part, the view and the number of fields for all class scores and objectness scores."""
    for part in sample.parts:
        yield part, part.views.scores, sample.binding.widths.classes
        if part.views.objectness:
            yield part, part.views.objectness, 1


class _Range(NamedTuple):
    """The range of some fields' values. Zeros are ignored, including those that replaced NaN."""

    low: float
    high: float
    total: int
    below: int  # how many are below 0 by more than rounding or one quantisation step
    above: int  # how many are above 1 by that much

    @property
    def is_out_of_range(self) -> bool:
        """Return True if too many values lie outside 0 to 1 for these to be probabilities."""
        return self.below + self.above > _DAMAGED_SHARE * self.total


def _range(sample: Sample, fields: Iterable[tuple[Part, View, int]]) -> _Range:
    """Return the range of some fields. Only the filled rows of a list count, and a large grid is subsampled."""
    ranges = []
    for part, view, count in fields:
        values, tolerance = sample.fields(part, view, count), sample.step(view) * 1.01 or _ROUNDING
        if sample.binding.is_list:
            values = values[sample.filled]
        elif sample.has_many_rows:
            values = values[:: values.size // 2**12 | 1]
        values = values[values != 0]
        outside = np.count_nonzero(values < -tolerance), np.count_nonzero(values > 1 + tolerance)
        ranges.append((values.min(initial=np.inf), values.max(initial=-np.inf), len(values), *outside))
    lows, highs, *counts = zip(*ranges, strict=True)
    return _Range(min(lows), max(highs), *map(sum, counts))


def check_range(reading: Reading, sample: Sample) -> Finding | None:
    """Check the activation. A sigmoid gives nothing outside 0 to 1, and logits never all lie inside that range."""
    fields = list(_score_fields(sample))
    if facts.has_sigmoid_centre(reading):
        fields += [(part, part.views.box_first, 2) for part in sample.parts]
    span = _range(sample, fields)
    problem = f"the scores run from {min(span.low, 0):.3g} to {span.high:.3g}, so they are not probabilities"
    if reading.values == Values.LOGITS:
        if not span.is_out_of_range and span.total:
            return Finding("the scores are activated already, so a sigmoid would come twice", "", Fault.DOUBLED_SIGMOID)
        is_sigmoid = reading.spec.score.activation == Activation.SIGMOID
        lacks_negatives = span.below <= _DAMAGED_SHARE * span.total
        if span.is_out_of_range and lacks_negatives and is_sigmoid and reading.binding.export.decoded:
            return Finding(f"{problem} or logits")
    elif span.is_out_of_range:
        return Finding(problem, "", Fault.MISSING_SIGMOID)
    elif reading.values == Values.ACTIVATED and facts.has_sigmoid_centre(reading) and _has_raw_sizes(reading, sample):
        return Finding("the sizes are not activated")
    return None


def _has_raw_sizes(reading: Reading, sample: Sample) -> bool:
    """Return True if the size fields have not been through a sigmoid.

    They are raw if they lie outside 0 to 1. Where the size is exp(t), they are also raw if most are exactly 0, because
    no plausible t has a sigmoid of 0.
    """
    sizes = [(part, part.views.box_second, 2) for part in sample.parts]
    if _range(sample, sizes).is_out_of_range:
        return True
    is_exp = reading.spec.box.size.function == Function.EXP
    return is_exp and all(np.mean(sample.fields(part, view, count) == 0) > 0.5 for part, view, count in sizes)


def check_single_sigmoid(reading: Reading, sample: Sample) -> Finding | None:
    """Check that the sigmoid was not applied twice. A second one maps 0 to 0.5, and 1 to 0.731."""
    span, tolerance = _range(sample, _score_fields(sample)), 0.03 + sample.step(sample.parts[0].views.scores)
    is_doubled = span.total > MANY_ROWS and abs(span.low - 0.5) < tolerance and span.high < 0.7311 + tolerance
    if reading.values != Values.LOGITS and is_doubled and np.ptp(sample.best_scores(reading.values)):
        problem = "every score is between 0.5 and 0.731, so the sigmoid was applied twice"
        return Finding(problem, "remove one from the export", Fault.DOUBLED_SIGMOID)
    return None


def check_resolution(reading: Reading, sample: Sample) -> Finding | None:
    """Check that quantisation has left the scores more than a few distinct values. Normal steps are 0.004 to 0.02."""
    if not reading.binding.export.decoded:
        return None
    step = sample.step(sample.parts[0].views.scores) or _step_before_dequantising(sample) or _step_past_one(sample)
    if step > 0.2 and _range(sample, _score_fields(sample)).low > -1.5 * step:  # or else they are logits
        return Finding(
            f"the scores have collapsed to steps of {step:.2g}, as when int8 gives them one scale with pixel boxes",
            "export the boxes as fractions, or apart from the scores",
            Fault.COLLAPSED_SCORES,
        )
    return None


def _step_before_dequantising(sample: Sample) -> float:
    """Return the quantisation step that a float tensor's boxes and scores are all multiples of, or 0.

    A step that is a multiple of 0.5 is ignored, because it points to a hand-made tensor.
    """
    part = sample.parts[0]
    if not sample.has_many_rows or part.views.box_first.tensor != part.views.scores.tensor:
        return 0
    gaps = np.diff(sorted(set(sample.sampled_boxes.flat)))
    if len(gaps) < FEW_ROWS:
        return 0
    step = float(gaps.min())
    if step % 0.5 == 0:
        return 0
    multiples = np.append(gaps, sample.best_scores(Values.ACTIVATED).max()) / step
    return step if np.allclose(multiples, np.rint(multiples), atol=0.1) else 0


def _step_past_one(sample: Sample) -> float:
    """Return the step of scores that take only 0 and one or two other values, the highest above 1. Else return 0."""
    best = sample.best_scores(Values.ACTIVATED)
    if not sample.has_many_rows or not 1.1 < best.max() < 10:
        return 0
    distinct = sorted(set(best.tolist()))
    return float(distinct[1]) if distinct[0] == 0 and len(distinct) <= 3 else 0


def check_empty_rows(reading: Reading, sample: Sample) -> Finding | None:
    """Check that no class scores high all over a grid. Even in crowds, a quarter of the rows score under 0.3."""
    binding = reading.binding
    if binding.is_list or sample.parts[0].views.rois:
        return None
    limit = 0.45 if binding.spec.priors.levels or binding.spec.priors.table else 0.9
    for part, intact in zip(sample.parts, sample.by_part(sample.intact), strict=True):
        if 2 * np.count_nonzero(intact) >= MANY_ROWS - 2:
            scores = sample.class_scores(reading.values, part, subsample(np.flatnonzero(intact)))
            if quantile(scores, 0.25).max() > limit and (np.ptp(scores) or np.ptp(sample.best_scores(reading.values))):
                return Finding(f"most {'cells of a grid' if sample.parts[1:] else 'rows'} would be objects")
    return None


def leading_scores(reading: Reading, sample: Sample) -> Array | None:
    """Return `(rows, 2)` values: the first score after each decoded box, and the highest of the other scores.

    Only these values distinguish a row with an objectness from a row with one more class. Return None if the reading
    has no such ambiguity.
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
    """Check that twin tensors detect the same objects. Twins are the same rows from two branches of a network."""
    binding, part = reading.binding, sample.parts[0]
    if binding.has_twin:
        twin_scores = sample.fields(part, part.views.scores._replace(tensor=0), binding.widths.classes)
        twin_scores = twin_scores[sample.best_scores(reading.values) > 0.5]
        if twin_scores.size and twin_scores.max() < 0.05:
            return Finding("the two tensors show different objects, so they are not twins", "decode each as a frame")
    return None
