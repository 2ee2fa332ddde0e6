"""Keeps a reading that one frame has proved, for later frames of the same shapes.

Working a reading out takes far longer than decoding, so a later frame gets only a spot check of a few values. That
check chooses nothing: a frame that differs is worked out afresh, as if it came alone.
"""

from bisect import bisect
from collections.abc import Callable, Sequence

import numpy as np

from detectpp.core import arrays
from detectpp.core.array_types import Array, Tensor
from detectpp.decoding.reading import Grade
from detectpp.devices.decode_plan import View
from detectpp.evidence import facts, grids
from detectpp.evidence.proofs import boxes as box_proofs
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import scattered
from detectpp.models.spec import Field

_SCORE_SPOTS = 8
_ECHO_CELLS = 2048
"""The spots lie among so many cells, which bounds what is fetched from a device."""


class SpotCheck:
    """Tests a few values of one tensor, and compares the result with that of the frame which proved the reading."""

    def __init__(
        self, candidate: Candidate, tensor: int, places: Array, test: Callable[[Array], object], is_of_size: bool
    ) -> None:
        self.tensor, self.places, self.test, self.is_of_size = tensor, places, test, is_of_size
        self.expected = test(candidate.binding.frame.tensors[tensor].take(places))
        self.is_only_of_size = False
        self.second_chance: SpotCheck | None = None  # on more values

    def passes(self, tensors: Sequence[Tensor]) -> bool:
        """Only the input's size changes between one model's frames, so nothing else is worth a trip to a device."""
        tensor = tensors[self.tensor]
        if type(tensor) is np.ndarray:
            spots = tensor.take(self.places)
        elif self.is_of_size:
            first, last = int(self.places.min()), int(self.places.max())
            spots = arrays.to_host(tensor.reshape(-1)[first : last + 1]).take(self.places - first)
        else:
            return True
        return self.test(spots) == self.expected or bool(self.second_chance and self.second_chance.passes(tensors))


def spot_checks(candidate: Candidate) -> list[SpotCheck] | None:
    """Return the checks for later frames, or None if this frame's spots do not show its grid."""
    binding, sample, grades = candidate.binding, candidate.sample, candidate.reading.grades
    is_open = {name: grades.get(name) in (Grade.PROOF, Grade.USUAL) for name in ("values", "normalized")}
    checks = [_same_range(candidate)] if is_open["values"] and not binding.is_list else []
    if of_size := _same_grid(candidate):
        if sample.is_smooth and not of_size.expected:
            return None
        if of_size.expected:  # which shows the units too
            return [*checks, of_size]
        checks.append(of_size)
    if binding.is_list and candidate.reading.box_form != "cxcywh" and Field.BOX in sample.parts[0].fields:
        checks.append(_same_order_of_corners(candidate))
    return [*checks, _same_units(candidate)] if is_open["normalized"] else checks


def _places(candidate: Candidate, view: View, rows: Array, fields: Array | int) -> Array:
    """Return where some fields of the first part's rows lie in their flattened tensor."""
    cells, priors = divmod(rows, candidate.sample.parts[0].priors_per_cell)
    blocks, within = divmod(view.channel + priors * view.prior_channels + fields, view.block)
    start = view.start + candidate.sample.image * view.image_step + cells * view.cell_step + priors * view.prior_step
    return np.asarray(start + blocks * view.field_step + within, np.intp)


def _as_stored(candidate: Candidate, view: View, *numbers: float) -> list[float]:
    scale, zero_point = candidate.reading.quant[view.tensor]
    return [number / scale + zero_point for number in numbers]


def _same_range(candidate: Candidate) -> SpotCheck:
    """The lowest of a few scores is negative for logits, under a half for probabilities, and more if doubled."""
    part = candidate.sample.parts[0]
    view = part.views.objectness or part.views.scores
    classes = 0 if part.views.objectness else np.arange(_SCORE_SPOTS) % candidate.binding.widths.classes
    places = _places(candidate, view, scattered(part.rows, _SCORE_SPOTS), classes)
    bounds = _as_stored(candidate, view, -0.03, 0.47)
    return SpotCheck(candidate, view.tensor, places, lambda spots: bisect(bounds, min(spots.tolist())), False)


def _same_units(candidate: Candidate) -> SpotCheck:
    """Boxes in pixels are large or absent, and fractions are small. A list's first row is filled if any is."""
    part, is_normalized = candidate.sample.parts[0], candidate.reading.normalized
    view, row = part.views.box_second, 0 if candidate.binding.is_list else part.rows // 2
    zero, most = _as_stored(candidate, view, 0, box_proofs.MOST_FRACTION)

    def fits(spots: Array) -> bool:
        reach: float = max(spots.tolist())
        return reach <= most if is_normalized else not zero < reach <= most

    return SpotCheck(candidate, view.tensor, _places(candidate, view, np.array([row, row]), np.arange(2)), fits, False)


def _same_order_of_corners(candidate: Candidate) -> SpotCheck:
    """A list of centres and sizes passes for corners as long as its objects lie at the top left."""
    view = candidate.sample.parts[0].views.box_first
    places = _places(candidate, view, np.zeros(4, int), np.arange(4))

    def is_in_order(spots: Array) -> bool:
        left, top, right, bottom = spots.tolist()
        return not (right < left or bottom < top)

    return SpotCheck(candidate, view.tensor, places, is_in_order, False)


def _same_grid(candidate: Candidate) -> SpotCheck | None:
    reading = candidate.reading
    if not candidate.sample.has_many_rows or not facts.other_sizes(reading):
        return None
    if not reading.binding.export.decoded:
        if grids.echo(candidate.sample, reading.pyramid) is None:
            return None
        quick, thorough = _same_width(candidate, 160, least_echo=0.3), _same_width(candidate, 2048, least_echo=0.15)
        quick.is_only_of_size = True
        if thorough.expected:
            quick.expected, quick.second_chance = True, thorough
        return quick
    if candidate.grid:
        return _same_cells(candidate, candidate.grid)
    return _same_cells(candidate, grids.grids_of(reading.pyramid)[0]) if reading.input_size else None


def _same_cells(candidate: Candidate, grid: grids.DecodedGrid) -> SpotCheck | None:
    """Decoded centres rise with their cells at a slope of 1, in x and in y."""
    reading, views = candidate.reading, candidate.sample.parts[0].views
    if views.box_first.tensor != views.box_second.tensor:
        return None
    halves = [views.box_first] if reading.box_form == "cxcywh" else [views.box_first, views.box_second]
    places = np.stack([_places(candidate, view, grid.rows[:, None], np.arange(2)) for view in halves])
    sides = (1, 1) if reading.normalized or not reading.input_size else reading.input_size[::-1]
    cells = (grid.cells - grid.cells.mean(0)) * sides / reading.quant[views.box_first.tensor].scale
    cells = cells[:, ::-1] if reading.box_form == "yxyx" else cells
    weights = np.eye(2)[:, None, None] * np.broadcast_to(cells / (cells**2).sum(0) / len(halves), places.shape)
    of_first, of_second = weights.reshape(2, -1).astype(np.float32)

    def follows(spots: Array) -> bool:  # unlike dot, vdot does not warn of NaN
        return bool(0.7 < np.vdot(of_first, spots) < 1.3 and 0.7 < np.vdot(of_second, spots) < 1.3)

    return SpotCheck(candidate, views.box_first.tensor, places.ravel(), follows, True)


def _same_width(candidate: Candidate, spots: int, least_echo: float) -> SpotCheck:
    """Raw values rise and fall from cell to cell as they do one row of the grid further down."""
    view = candidate.sample.parts[0].views.box_second
    rows, width = grids.finest_grid(candidate.sample, candidate.reading.pyramid)
    count = min(len(rows) - width - 1, _ECHO_CELLS)
    cells = (len(rows) - width - 1 - count) // 2 + scattered(count, spots)
    fields = np.arange(spots) % (2 * candidate.binding.widths.bins)
    places = _places(candidate, view, rows[cells + np.array([[0, width], [1, width + 1]])[..., None]], fields)

    def echoes(values: Array) -> bool:
        changes = (values[1] > values[0]).view(np.int8) - (values[1] < values[0]).view(np.int8)
        return bool(np.dot(changes[0].astype(np.float32), changes[1]) > least_echo * spots)

    return SpotCheck(candidate, view.tensor, places, echoes, True)
