"""Defines the result of a failed check: a `Finding`, and its kind of `Fault`."""

from enum import StrEnum
from typing import NamedTuple


class Fault(StrEnum):
    """The kinds of finding, as `inspect` names them."""

    AMBIGUOUS = "ambiguous"
    OPTION = "option"
    NO_QUANT = "no-quant"
    MISSING_TENSOR = "missing-tensor"
    WRONG_MODEL = "wrong-model"
    WRONG_SHAPE = "wrong-shape"
    WRONG_SIZE = "wrong-size"
    WRONG_STRIDES = "wrong-strides"
    WRONG_ANCHORS = "wrong-anchors"
    MISSING_SIGMOID = "missing-sigmoid"
    DOUBLED_SIGMOID = "doubled-sigmoid"
    COLLAPSED_SCORES = "collapsed-scores"
    PIXELS_AS_FRACTIONS = "pixels-as-fractions"
    FRACTIONS_AS_PIXELS = "fractions-as-pixels"
    OUTSIDE_INPUT = "outside-input"
    QUANT_ORDER = "quant-order"
    SATURATED = "saturated"
    NOT_FINITE = "not-finite"
    ALL_ZEROS = "all-zeros"
    IN_PADDING = "in-padding"
    NEAR_DUPLICATES = "near-duplicates"
    POOR_AGREEMENT = "poor-agreement"


class Finding(NamedTuple):
    """A problem that a check found, with the suggested fix if there is one."""

    found: str  # what was measured, in words
    fix: str = ""
    fault: Fault = Fault.WRONG_MODEL

    @property
    def message(self) -> str:
        return f"{self.found}; {self.fix}" if self.fix else self.found

    def under(self, model: str) -> "Finding":
        """Return a copy whose text starts with the name of the model that was assumed."""
        return self._replace(found=f"under {model}, {self.found}")
