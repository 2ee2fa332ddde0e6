"""Builds the spot checks that let later frames of the same shapes reuse a cached reading.

Working out a reading takes far longer than decoding, so only a few values of each later frame are tested. A spot check
never chooses a reading. If it fails, the frame is examined from the start, as if it were the first.
"""

from bisect import bisect
from collections.abc import Callable, Sequence

import numpy as np

from detectpp.core import arrays
from detectpp.core.array_types import Array, Tensor
from detectpp.decoding.classes import names_of
from detectpp.decoding.reading import Grade
from detectpp.devices.decode_plan import View
from detectpp.evidence import facts, grids
from detectpp.evidence.proofs import boxes as box_proofs
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import scattered
from detectpp.models.spec import Field

_SCORE_SPOTS = 8
_CORRELATION_CELLS = 2048
"""The sampled values lie within this many consecutive cells, which limits the copy from a device."""


class SpotCheck:
    """A test on a few values of one tensor. A frame passes if it gives the same result as the proved frame did."""

    def __init__(
        self, candidate: Candidate, tensor: int, indices: Array, test: Callable[[Array], object], tests_size: bool
    ) -> None:
        self.tensor, self.indices, self.test = tensor, indices, test
        self.expected = test(candidate.binding.frame.tensors[tensor].take(indices))
        self.tests_size = tests_size  # it detects a change of the input size
        self.is_only_of_size = False  # it detects nothing else
        self.fallback: SpotCheck | None = None  # a test on more values, which is run if this one fails

    def passes(self, tensors: Sequence[Tensor]) -> bool:
        """Return True if these tensors give the expected result.

        A tensor on a device is copied only to test the input size, which is all that changes between a model's frames.
        """
        tensor = tensors[self.tensor]
        if type(tensor) is np.ndarray:
            spots = tensor.take(self.indices)
        elif self.tests_size:
            first, last = int(self.indices.min()), int(self.indices.max())
            spots = arrays.to_host(tensor.reshape(-1)[first : last + 1]).take(self.indices - first)
        else:
            return True
        return self.test(spots) == self.expected or bool(self.fallback and self.fallback.passes(tensors))


def spot_checks(candidate: Candidate) -> list[SpotCheck] | None:
    """Return the checks for later frames, or None if the sampled values cannot confirm even this frame's grid."""
    binding, sample, grades = candidate.binding, candidate.sample, candidate.reading.grades
    was_inferred = {name: grades.get(name) in (Grade.PROOF, Grade.USUAL) for name in ("values", "normalized")}
    checks = [_same_range(candidate)] if was_inferred["values"] and not binding.is_list else []
    if binding.spec.labels and sample.parts[0].views.class_ids:
        checks.append(_same_fit_of_labels(candidate, sample.parts[0].views.class_ids))
    if grid_check := _same_grid(candidate):
        if sample.is_smooth and not grid_check.expected:
            return None
        if grid_check.expected:  # boxes that follow the grid also confirm the units
            return [*checks, grid_check]
        checks.append(grid_check)
    if binding.is_list and candidate.reading.box_form != "cxcywh" and Field.BOX in sample.parts[0].fields:
        checks.append(_same_order_of_corners(candidate))
    return [*checks, _same_units(candidate)] if was_inferred["normalized"] else checks


def _flat_indices(candidate: Candidate, view: View, rows: Array, fields: Array | int) -> Array:
    """Return the indices, in the flattened tensor, of some fields of some rows of the first part."""
    cells, priors = divmod(rows, candidate.sample.parts[0].priors_per_cell)
    blocks, within = divmod(view.channel + priors * view.prior_channels + fields, view.block)
    start = view.start + candidate.sample.image * view.image_step + cells * view.cell_step + priors * view.prior_step
    return np.asarray(start + blocks * view.field_step + within, np.intp)


def _as_stored(candidate: Candidate, view: View, *numbers: float) -> list[float]:
    """Convert real numbers to the quantised scale of a view's tensor."""
    scale, zero_point = candidate.reading.quant[view.tensor]
    return [number / scale + zero_point for number in numbers]


def _same_range(candidate: Candidate) -> SpotCheck:
    """Return a check that the scores keep their activation.

    The lowest of a few scores is negative for logits, below 0.5 for probabilities, and higher after two sigmoids.
    """
    part = candidate.sample.parts[0]
    view = part.views.objectness or part.views.scores
    classes = 0 if part.views.objectness else np.arange(_SCORE_SPOTS) % candidate.binding.widths.classes
    indices = _flat_indices(candidate, view, scattered(part.rows, _SCORE_SPOTS), classes)
    bounds = _as_stored(candidate, view, -0.03, 0.47)
    return SpotCheck(candidate, view.tensor, indices, lambda spots: bisect(bounds, min(spots.tolist())), False)


def _same_units(candidate: Candidate) -> SpotCheck:
    """Return a check that the boxes keep their units, with the limit of `box_proofs.can_be_fractions`.

    Boxes in pixels are large, or 0 in an empty row. For a list, the first row is tested, because it is filled first.
    """
    part, is_normalized = candidate.sample.parts[0], candidate.reading.normalized
    view, row = part.views.box_second, 0 if candidate.binding.is_list else part.rows // 2
    zero, max_fraction = _as_stored(candidate, view, 0, box_proofs.MAX_FRACTION)

    def fits(spots: Array) -> bool:
        largest: float = max(spots.tolist())
        return largest <= max_fraction if is_normalized else not zero < largest <= max_fraction

    return SpotCheck(
        candidate, view.tensor, _flat_indices(candidate, view, np.array([row, row]), np.arange(2)), fits, False
    )


def _same_order_of_corners(candidate: Candidate) -> SpotCheck:
    """Return a check that the corners of a list's first box stay in order.

    A list of centres and sizes looks like corners as long as its objects lie at the top left.
    """
    view = candidate.sample.parts[0].views.box_first
    indices = _flat_indices(candidate, view, np.zeros(4, int), np.arange(4))

    def is_in_order(spots: Array) -> bool:
        left, top, right, bottom = spots.tolist()
        return not (right < left or bottom < top)

    return SpotCheck(candidate, view.tensor, indices, is_in_order, False)


def _same_fit_of_labels(candidate: Candidate, view: View) -> SpotCheck:
    """Return a check that a list's class ids stay within the labels, or beyond them. Built-in labels depend on that."""
    indices = _flat_indices(candidate, view, np.arange(candidate.sample.parts[0].rows), 0)
    (limit,) = _as_stored(candidate, view, len(names_of(candidate.binding, 0)) - 0.5)

    def fits(ids: Array) -> bool:  # for so few values, argmax is several times faster than max
        return not len(ids) or bool(ids.item(ids.argmax()) < limit)

    return SpotCheck(candidate, view.tensor, indices, fits, False)


def _same_grid(candidate: Candidate) -> SpotCheck | None:
    """Return a check that the grid stays the same, or None if it cannot change or cannot be tested."""
    reading = candidate.reading
    if not candidate.sample.has_many_rows or not facts.other_sizes(reading):
        return None
    if not reading.binding.export.decoded:
        if grids.width_correlation(candidate.sample, reading.pyramid) is None:
            return None
        quick, thorough = (
            _same_width(candidate, 160, min_correlation=0.3),
            _same_width(candidate, 2048, min_correlation=0.15),
        )
        quick.is_only_of_size = True
        if thorough.expected:
            quick.expected, quick.fallback = True, thorough
        return quick
    if candidate.grid:
        return _same_cells(candidate, candidate.grid)
    return _same_cells(candidate, grids.grids_of(reading.pyramid)[0]) if reading.input_size else None


def _same_cells(candidate: Candidate, grid: grids.DecodedGrid) -> SpotCheck | None:
    """Return a check that decoded centres follow their cells with a slope of about 1, in both x and y."""
    reading, views = candidate.reading, candidate.sample.parts[0].views
    if views.box_first.tensor != views.box_second.tensor:
        return None
    halves = [views.box_first] if reading.box_form == "cxcywh" else [views.box_first, views.box_second]
    indices = np.stack([_flat_indices(candidate, view, grid.rows[:, None], np.arange(2)) for view in halves])
    sides = (1, 1) if reading.normalized or not reading.input_size else reading.input_size[::-1]
    cells = (grid.cells - grid.cells.mean(0)) * sides / reading.quant[views.box_first.tensor].scale
    cells = cells[:, ::-1] if reading.box_form == "yxyx" else cells
    # The dot product of these weights with the sampled values is the least-squares slope along one axis.
    weights = np.eye(2)[:, None, None] * np.broadcast_to(cells / (cells**2).sum(0) / len(halves), indices.shape)
    x_weights, y_weights = weights.reshape(2, -1).astype(np.float32)

    def follows(spots: Array) -> bool:  # unlike dot, vdot does not warn of NaN
        return bool(0.7 < np.vdot(x_weights, spots) < 1.3 and 0.7 < np.vdot(y_weights, spots) < 1.3)

    return SpotCheck(candidate, views.box_first.tensor, indices.ravel(), follows, True)


def _same_width(candidate: Candidate, spots: int, min_correlation: float) -> SpotCheck:
    """Return a check that raw values rise and fall in the same way in two adjacent lines of the grid."""
    view = candidate.sample.parts[0].views.box_second
    rows, width = grids.finest_grid(candidate.sample, candidate.reading.pyramid)
    count = min(len(rows) - width - 1, _CORRELATION_CELLS)
    cells = (len(rows) - width - 1 - count) // 2 + scattered(count, spots)
    fields = np.arange(spots) % (2 * candidate.binding.widths.bins)
    indices = _flat_indices(candidate, view, rows[cells + np.array([[0, width], [1, width + 1]])[..., None]], fields)

    def correlates(values: Array) -> bool:
        changes = (values[1] > values[0]).view(np.int8) - (values[1] < values[0]).view(np.int8)
        return bool(np.dot(changes[0].astype(np.float32), changes[1]) > min_correlation * spots)

    return SpotCheck(candidate, view.tensor, indices, correlates, True)
