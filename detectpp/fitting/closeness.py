"""Measures how closely some detections reproduce an answer."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from detectpp.comparison.closest import pairs_within
from detectpp.detections import Detections
from detectpp.fitting.examples import Example


class Tolerance(NamedTuple):
    """The largest differences at which a detection still counts as the answer's."""

    score: float = 0.006  # this allows for scores with two decimals
    pixels: float | None = None  # if None: one pixel of the photo or of the input, whichever is larger


def usual_tolerance(examples: Iterable[Example]) -> Tolerance:
    """Return the default tolerance, which allows more score drift for 8-bit tensors.

    Their answer often comes from the float model, whose scores lie between the quantised values.
    """
    is_8_bit = any(tensor.dtype.itemsize == 1 for example in examples for tensor in example.frame.tensors)
    return Tolerance(0.03) if is_8_bit else Tolerance()


class Closeness(NamedTuple):
    """The differences between some detections and the answer."""

    missing: int = 0  # the answer's detections that have no partner within the tolerance
    extra: int = 0
    pixels: float = 0.0  # the largest error of a corner or a keypoint, among partners
    score: float = 0.0  # the largest error of a score, among partners
    best_extra: float = 0.0  # the highest score of an extra detection

    @property
    def faults(self) -> int:
        """Return the number of missing and extra detections."""
        return self.missing + self.extra


def closeness(detections: Detections, example: Example, tolerance: Tolerance) -> Closeness:
    """Compare one photo's detections with its answer."""
    answer, max_pixels = example.answer, tolerance.pixels
    if max_pixels is None:
        size_in_input = detections.resized_size or detections.input_size or example.photo_size
        max_pixels = max(1, *np.divide(example.photo_size, size_in_input)) + example.rounding
    answer_rows, rows, errors = pairs_within(answer, detections, max_pixels, tolerance.score)
    drifts = abs(detections.scores[rows] - answer.scores[answer_rows])
    extra_scores = np.delete(detections.scores, rows)
    return Closeness(
        missing=len(answer) - len(rows),
        extra=len(extra_scores),
        pixels=float(errors.max(initial=0)),
        score=float(drifts.max(initial=0)),
        best_extra=float(extra_scores.max(initial=0)),
    )


def total(per_photo: Iterable[Closeness]) -> Closeness:
    """Combine the results of several photos: add the counts, and take the largest of each other figure."""
    missing, extra, pixels, score, best_extra = zip(*per_photo, strict=True)
    return Closeness(sum(missing), sum(extra), max(pixels), max(score), max(best_extra))
