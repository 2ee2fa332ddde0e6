"""Lists the box formulas that a model file can express, and writes each as a linear system.

Once a formula's functions are chosen, its boxes are linear in its parameters.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import BoxForm, Function, Term, Unit
from detectpp.devices.reference.candidates import FUNCTIONS
from detectpp.models.spec import Coder, Values

_SIGNS = np.array([-1, -1, 1, 1])
_AXES = np.array([0, 1, 0, 1])
_PLAIN_UNITS = (Unit.STRIDE, Unit.PIXEL, Unit.INPUT)
_VARIANCES = ((0.1, 0.2), (1.0, 1.0), (0.1, 0.1), (0.2, 0.2), (0.125, 0.25), (0.05, 0.1))


class Rows(NamedTuple):
    """Some rows, each with its position on the grids. Lengths are in input pixels, as x and y."""

    fields: Array  # the box's four numbers
    levels: Array
    priors: Array  # numbered across all levels
    cells: Array
    steps: Array
    inputs: Array

    def where(self, chosen: Array) -> "Rows":
        """Return the chosen rows."""
        return Rows(*(column[chosen] for column in self))

    def length(self, unit: Unit) -> Array:
        """Return the unit's length for each row, as x and y."""
        return {Unit.STRIDE: self.steps, Unit.INPUT: self.inputs}.get(unit, np.ones_like(self.steps))


class Parameters(NamedTuple):
    """A formula's unknowns. One is NaN if the formula does not use it, or the answer does not determine it."""

    offset: float
    centre_gain: float
    size_gain: float
    scales: Array  # each level's `scale_xy`
    sizes: Array  # each prior's width and height

    @classmethod
    def of(cls, values: Array, levels: int) -> "Parameters":
        """Split a vector of unknowns, which has them in the order of these fields."""
        return cls(
            float(values[0]),
            float(values[1]),
            float(values[2]),
            values[3 : 3 + levels],
            values[3 + levels :].reshape(-1, 2),
        )


class Formula(NamedTuple):
    """A box coder, and the activations that the network has already applied to its fields."""

    coder: Coder
    values: Values

    @property
    def uses_scale_xy(self) -> bool:
        """Return True if the centre is a sigmoid. Then `scale_xy` replaces the offset and the centre's gain."""
        return self.coder.centre.function == Function.SIGMOID

    def usual(self, levels: int, priors: int) -> list[Sequence[float]]:
        """Return the common values of each unknown, in the order of `Parameters`."""
        scales = (2.0, 1.0) if self.coder.size.function == Function.SQUARED_SIGMOID else (1.0, 2.0)
        return [(0.5, 0.0), (1.0,), (1.0,), *[scales] * levels, *[()] * (2 * priors)]

    def multiples(self, rows: Rows) -> Array:
        """Return `(rows, 4)`: each edge's distance from the centre or the prior's point, in the size's unit."""
        size, fields = self.coder.remaining(self.values).size, self._x_first(rows)
        function = FUNCTIONS[size.function]
        if self.coder.form == BoxForm.SIDES:
            return np.asarray(function(fields * size.gain) * _SIGNS)
        return np.asarray(function(fields[:, 2:] * size.gain)[:, _AXES] * _SIGNS / 2)

    def _x_first(self, rows: Rows) -> Array:
        return rows.fields[:, [1, 0, 3, 2]] if self.coder.y_first else rows.fields

    def edges(self, rows: Rows, levels: int, priors: int) -> tuple[Array, Array]:
        """Return `terms` and `constants`, such that the boxes' corners are `terms @ unknowns + constants`.

        The unknowns are in the order of `Parameters`.
        """
        coder, steps, fields = self.coder, rows.steps[:, _AXES], self._x_first(rows)
        terms, constants = np.zeros((len(steps), 4, 3 + levels + 2 * priors)), rows.cells[:, _AXES] * steps
        every_edge = np.arange(len(steps))[:, None], np.arange(4)
        size_terms = (*every_edge, 3 + levels + 2 * rows.priors[:, None] + _AXES)
        shifts = fields if coder.form == BoxForm.XYXY else fields[:, _AXES]
        shifts = FUNCTIONS[coder.remaining(self.values).centre.function](shifts)
        if self.uses_scale_xy:
            terms[(*every_edge, 3 + rows.levels[:, None])] = (shifts - 0.5) * steps
            constants = constants + steps / 2
        else:
            terms[..., 0] = steps
            if coder.centre.unit == Unit.PRIOR:
                terms[size_terms] = shifts * coder.centre.gain
            elif coder.form != BoxForm.SIDES:
                terms[..., 1] = shifts * rows.length(coder.centre.unit)[:, _AXES]
        if coder.form != BoxForm.XYXY:
            lengths = self.multiples(rows) * rows.length(coder.size.unit)[:, _AXES]
            if coder.size.unit == Unit.PRIOR:
                terms[size_terms] += lengths
            elif coder.size.function == Function.IDENTITY:
                terms[..., 2] = lengths
            else:
                constants = constants + lengths
        return terms, constants


def formulas(bins: int, values: Values, has_split_box: bool) -> Iterator[Formula]:
    """Yield the formulas, the likeliest first. `has_split_box` means that centre and size are separate fields."""
    for y_first, coder in product((False, True), _coders(bins, has_split_box)):
        coder = Coder(coder.form, coder.centre, coder.size, y_first, bins)
        yield Formula(coder, values)
        if values == Values.ACTIVATED and coder.centre.function == Function.SIGMOID:
            yield Formula(coder, Values.REGION)


def _coders(bins: int, has_split_box: bool) -> Iterator[Coder]:
    if not has_split_box:
        for function, unit in product((Function.IDENTITY, Function.EXP), _PLAIN_UNITS):
            yield Coder(BoxForm.SIDES, size=Term(function, unit=unit))
    if bins > 1:
        return
    centres = [Term(function, unit=Unit.STRIDE) for function in (Function.SIGMOID, Function.IDENTITY, Function.TANH)]
    sizes = [Term(function, unit=Unit.PRIOR) for function in (Function.EXP, Function.SQUARED_SIGMOID)]
    sizes += [Term(Function.EXP, unit=Unit.STRIDE), Term(Function.SIGMOID, unit=Unit.INPUT), Term(unit=Unit.STRIDE)]
    yield from (Coder(centre=centre, size=size) for centre, size in product(centres, sizes))
    yield from (Coder(centre=Term(unit=unit), size=Term(unit=unit)) for unit in _PLAIN_UNITS[1:])
    for centre_gain, size_gain in _VARIANCES:
        yield Coder(centre=Term(gain=centre_gain, unit=Unit.PRIOR), size=Term(Function.EXP, size_gain, unit=Unit.PRIOR))
    if not has_split_box:
        yield from (Coder(BoxForm.XYXY, Term(unit=unit)) for unit in _PLAIN_UNITS)
        yield from (Coder(BoxForm.XYXY, Term(gain=gain, unit=Unit.PRIOR)) for gain in (0.1, 1.0))
