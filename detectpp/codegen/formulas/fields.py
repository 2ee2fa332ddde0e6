"""Builds the expressions with which a generated decoder reads a row's fields from the output buffers."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np

from detectpp.codegen.expressions import INT, REAL, Expr, Value, apply, constant, expr, lookup, to_float32, variable
from detectpp.codegen.formulas.common import OUTPUTS
from detectpp.codegen.formulas.grids import Grid, grids_of
from detectpp.codegen.functions import Body, Function
from detectpp.core.array_types import Shape
from detectpp.core.vocabulary import Extra, Quant
from detectpp.decoding.reading import Reading
from detectpp.devices.decode_plan import View
from detectpp.errors import InputError

_FIELD = variable("field", INT)
_ROLES = ("box_first", "box_second", "objectness", "scores", "class_ids", "extras", "rois")
_TENSOR_NAMES = {"box_first": "box", "box_second": "size", "scores": "score", "class_ids": "class_id", "rois": "roi"}
_FIRST_FIELDS = {"box_first": "BOX", "box_second": "BOX_SECOND_HALF", "scores": "FIRST_SCORE", "class_ids": "CLASS_ID"}
_EXTRAS = {Extra.KEYPOINTS: "keypoint", Extra.COEFFICIENTS: "coefficient", Extra.ANGLE: "angle"}


class Output(NamedTuple):
    """One of the network's output tensors, as its runtime gives it."""

    name: str
    shape: Shape
    dtype: str


class Strided(NamedTuple):
    """The position of consecutive fields in a tensor, as a start and steps, for all rows of a level."""

    values: Expr
    first: Expr
    prior_step: Expr
    cell_step: Expr
    field_step: Expr


def values_of(tensor: Value, dtype: str) -> Expr:
    """Return the caller's buffer for the tensor with this index."""
    return apply("tensor", f"{dtype}[]", OUTPUTS, tensor)


def length_of(tensor: Value, dtype: str) -> Expr:
    """Return how many values the caller's buffer holds."""
    return apply("length", INT, values_of(tensor, dtype))


def as_number(stored: Expr) -> Expr:
    """Return a stored value in a type that every language can compare."""
    if stored.type == "float16":
        return apply("from_half", REAL, stored)
    if stored.type == "float32":
        return apply("same", REAL, stored)
    return apply("from_wide", REAL, stored) if stored.type in ("float64", "int64", "uint64") else stored


def dequantised(stored: Expr, scale: Expr, zero_point: Expr) -> Expr:
    """Return a stored value as a real number."""
    return ((apply("to_real", REAL, stored) if stored.is_whole else stored) - zero_point) * to_float32(scale)


class Fields:
    """A reader for the rows of one image.

    A row is identified by the variables `level`, `cell` and `prior`. `level` and `prior` are the literal 0 if there is
    only one. A role is the name of a member of `Views`, such as `scores`.
    """

    class_id: Expr | None = None  # set if the class is not stored as a normal field
    next_start: Expr | None = None  # set if each level starts where the previous one ends

    def __init__(self, reading: Reading, outputs: Sequence[Output], grids: Sequence[Grid] | None = None) -> None:
        self.reading, self.outputs = reading, outputs
        self.grids = grids or grids_of(reading)
        self.heads = [grid.head for grid in self.grids]
        self.level = variable("level", INT) if len(self.heads) > 1 else expr(0)
        self.cell = variable("cell", INT)
        self.prior = variable("prior", INT) if any(head.priors_per_cell > 1 for head in self.heads) else expr(0)
        self._readers: dict[object, tuple[Function, Function]] = {}

    def per_level(self, name: str, values: Sequence[Any], comment: str = "") -> Expr:
        """Return the current level's number, from a list with one for each level."""
        if len(values) > 1 and list(values) == list(range(len(values))):
            return self.level
        return lookup(name, values, self.level, comment=comment)

    def per_prior(self, name: str, values: Sequence[Any]) -> Expr:
        """Return the current prior's number, from one array for each level with a number for each prior."""
        longest = max(map(len, values))
        is_ragged = any(len(of_level) != longest for of_level in values)
        table = [np.pad(of_level, (0, longest - len(of_level)), "edge") for of_level in values]
        comment = "a level with fewer priors repeats its last" if is_ragged else ""
        return lookup(name, table, self.level, self.prior, comment=comment)

    @property
    def levels(self) -> Expr:
        """Return the number of levels."""
        return lookup("LEVELS", len(self.heads))

    @cached_property
    def cells(self) -> Expr:
        """Return the number of cells in the current level."""
        return self.per_level("CELLS", [head.height * head.width for head in self.heads])

    @property
    def priors(self) -> Expr:
        """Return the number of priors in a cell of the current level."""
        return self.per_level("PRIORS", [head.priors_per_cell for head in self.heads], "in a cell")

    @property
    def row(self) -> Expr:
        """Return the current row's index among the rows of all levels."""
        first = self.per_level("FIRST_ROW", list(accumulate((head.rows for head in self.heads[:-1]), initial=0)))
        if self.grids[0].is_prior_major:
            return first + self.prior * self.cells + self.cell
        return first + self.cell * self.priors + self.prior

    def has(self, role: str) -> bool:
        """Return True if the rows have fields for this role."""
        return bool(getattr(self.heads[0].views, role))

    def size_checks(self) -> dict[int, Expr]:
        """Return, for each tensor that is read, the condition that its buffer has the right length."""
        batch = self.reading.binding.batch
        return {
            tensor: length_of(tensor, self.outputs[tensor].dtype).equals(prod(self.outputs[tensor].shape) // batch)
            for tensor in self.tensors
        }

    @property
    def tensors(self) -> list[int]:
        """Return the indices of the tensors that are read."""
        masks = self.reading.binding.mask_tensor
        views = [*(view for head in self.heads for view in head.views), masks and masks.view]
        return sorted({view.tensor for view in views if view})

    def read(self, role: str, field: Value = 0, cell: Expr | None = None) -> Expr:
        """Return a field of the row, or of the same prior in another cell, as a real number."""
        return self._reader(role)[1](field=self._first_field(role) + field, cell=cell or self.cell)

    def stored(self, role: str, field: Value = 0) -> Expr:
        """Return a field as `read` does, but without dequantising it. Comparisons give the same result."""
        return self._reader(role)[0](field=self._first_field(role) + field)

    def quant(self, role: str) -> tuple[Expr, Expr]:
        """Return the scale and the zero point of a role's tensor in the current level."""
        prefix = self._prefix(role)
        scales, zero_points = zip(*(self.quant_of(view.tensor) for view in self._views(role)), strict=True)
        return self.per_level(f"{prefix}SCALE", scales), self.per_level(f"{prefix}ZERO_POINT", zero_points)

    def quant_of(self, tensor: int) -> Quant:
        """Return a tensor's quantisation, which is the identity for floats."""
        return Quant() if "float" in self.outputs[tensor].dtype else self.reading.quant[tensor]

    def strided(self, role: str, field: Value = 0) -> Strided | None:
        """Return the position of a role's fields from `field` on, or None if the channels are blocked."""
        if self._views(role)[0].block > 1:
            return None
        values, start, prior_step, cell_step, field_step = self._steps(role)
        first = start + (self._first_field(role) + field) * field_step
        return Strided(values, first, prior_step + self._prior_fields(role) * field_step, cell_step, field_step)

    def _views(self, role: str) -> list[View]:
        return [getattr(head.views, role) for head in self.heads]

    def _key(self, role: str) -> object:
        """Return a key that is equal for roles in the same tensors. Such roles share one reader function."""
        return tuple(view._replace(channel=0) for view in self._views(role))

    def _tensor_name(self, role: str) -> str:
        """Return the name of a role's tensor in generated code. It is "field" if one tensor holds all roles."""
        roles = list(filter(self.has, _ROLES))
        sharing = [other for other in roles if self._key(other) == self._key(role)]
        if sharing == roles:
            return "field"
        if sharing[0] == "extras":
            return _EXTRAS[self.reading.plan.extras.kind]
        return _TENSOR_NAMES.get(sharing[0], sharing[0])

    def _prefix(self, role: str) -> str:
        """Return the prefix for the constants of a role's tensor."""
        return "" if self._tensor_name(role) == "field" else f"{self._tensor_name(role).upper()}_"

    def _first_field(self, role: str) -> Expr:
        """Return the index of a role's first field within its tensor's row."""
        channels = [view.channel for view in self._views(role)]
        if role in ("box_first", "box_second") and len(set(channels)) == 1:
            return expr(channels[0])
        name = f"FIRST_{_EXTRAS[self.reading.plan.extras.kind]}" if role == "extras" else _FIRST_FIELDS.get(role, role)
        return self.per_level(f"{name.upper()}_FIELD", channels)

    def _prior_fields(self, role: str) -> Expr:
        """Return the number of channels from one prior's fields to the next prior's."""
        counts = [0 if self.prior.is_number() else view.prior_channels for view in self._views(role)]
        return self.per_level(f"{self._prefix(role)}FIELDS_PER_PRIOR", counts)

    def _steps(self, role: str) -> Strided:
        """Return the buffer, start and steps of a role's tensor. Raise InputError if its levels differ in storage."""
        views, prefix = self._views(role), self._prefix(role)
        dtypes = {self.outputs[view.tensor].dtype for view in views}
        if len(dtypes) > 1 or len({view.block for view in views}) > 1:
            raise InputError("generated code needs the tensors of all grids in one type and layout; export them alike")
        tensors = [view.tensor for view in views]
        tensor = self.per_level(f"{prefix}OUTPUT", tensors) if len(set(tensors)) > 1 else expr(tensors[0])

        def step(name: str, steps: list[int]) -> Expr:
            if steps == [head.height * head.width for head in self.heads] and self.cells.op != "call":
                return self.cells
            return self.per_level(f"{prefix}{name}", steps)

        return Strided(
            values_of(tensor, dtypes.pop()),
            self._start(f"{prefix}START", [view.start for view in views]),
            step("PRIOR_STEP", [0 if self.prior.is_number() else view.prior_step for view in views]),
            step("CELL_STEP", [view.cell_step for view in views]),
            step("FIELD_STEP", [view.field_step for view in views]),
        )

    def _start(self, name: str, starts: list[int]) -> Expr:
        """Return the index at which the current level starts in its buffer."""
        return self.per_level(name, starts)

    def _reader(self, role: str) -> tuple[Function, Function]:
        """Return the functions that read a role's tensor: as it is stored, and as real numbers."""
        if self._key(role) not in self._readers:
            body, name = Body(), self._tensor_name(role)
            value = as_number(self._load(body, role))
            doc = "Return one field of a row" + ("" if name == "field" else f", from the {name} tensor")
            real_name, stored_name = (
                ("read_field", "stored_field") if name == "field" else (f"{name}_field", f"stored_{name}_field")
            )
            if value.is_whole:
                stored = body.function(stored_name, f"{doc}, as it is stored.", value)
                real = Body().function(real_name, f"{doc}.", dequantised(stored(), *self.quant(role)))
            else:
                stored = real = body.function(real_name, f"{doc}.", value)
            self._readers[self._key(role)] = stored, real
        return self._readers[self._key(role)]

    def _load(self, body: Body, role: str) -> Expr:
        """Return the stored value of the variable `field` in the current row."""
        values, start, prior_step, cell_step, field_step = self._steps(role)
        values = body.let("values", values)
        channel = body.let("channel", self.prior * self._prior_fields(role) + _FIELD)
        offset = start + self.prior * prior_step + self.cell * cell_step
        if (size := self._views(role)[0].block) == 1:
            return values[offset + channel * field_step]
        block = constant(f"{self._prefix(role)}CHANNEL_BLOCK", size, "channels that lie side by side")
        return values[offset + channel // block * field_step + channel % block]
