"""Defines the enums and small types that model files, plans and kernels share.

The kernels' enums are generated from those in `ENUMS`.
"""

from enum import StrEnum
from math import inf
from typing import NamedTuple, TypeAlias

Sizes: TypeAlias = tuple[tuple[float, float], ...]
"""`(width, height)` pairs."""


class Function(StrEnum):
    """A function that is applied to a stored number t. σ is the sigmoid."""

    IDENTITY = "identity"
    SIGMOID = "sigmoid"
    TANH = "tanh"
    EXP = "exp"
    SQUARED_SIGMOID = "squared-sigmoid"  # (2σ(t))²
    SQUARED = "squared"  # (2t)²: replaces SQUARED_SIGMOID if the runtime has already applied σ
    ODDS = "odds"  # t / (1 − t): replaces EXP if the runtime has already applied σ


class Unit(StrEnum):
    """The unit of a length: what a value of 1 means."""

    PIXEL = "pixel"
    INPUT = "input"  # the input's width or height
    STRIDE = "stride"
    PRIOR = "prior"  # the prior's width or height
    BOX = "box"  # for keypoints: the decoded box's size, measured from its top left corner


class BoxForm(StrEnum):
    """The meaning of a box's four numbers."""

    CXCYWH = "cxcywh"
    XYXY = "xyxy"
    SIDES = "sides"  # the distances from the prior's point to the left, top, right and bottom


class Activation(StrEnum):
    """The function that turns stored class values into probabilities."""

    NONE = "none"
    SIGMOID = "sigmoid"
    SOFTMAX = "softmax"


class PriorSource(StrEnum):
    """Where the prior of each row comes from."""

    GRID = "grid"  # the first cell's priors, shifted to each other cell
    TABLE = "table"  # a prior for each row
    ROIS = "rois"  # a box for each row, in a tensor of the frame


class Extra(StrEnum):
    """What a row holds in addition to its box and scores."""

    NONE = "none"
    KEYPOINTS = "keypoints"
    COEFFICIENTS = "coefficients"
    ANGLE = "angle"


class Clip(StrEnum):
    """How a box that crosses the bounds is clipped."""

    NONE = "none"
    CUT = "cut"
    SHIFT = "shift"  # a box over the left or top edge moves inwards at its full size


class Storage(StrEnum):
    """The dtypes that kernels read, by their NumPy names."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"


ENUMS = (Function, Unit, BoxForm, Activation, PriorSource, Extra, Clip, Storage)


class Term(NamedTuple):
    """A formula that turns a stored number t into a length.

    An offset is `(function(t) * gain + bias) * unit`, and a size is `function(min(t * gain, limit)) * unit`.
    """

    function: Function = Function.IDENTITY
    gain: float = 1.0
    bias: float = 0.0
    limit: float = inf
    unit: Unit = Unit.PIXEL


class Quant(NamedTuple):
    """Quantisation parameters: a stored value q means `(q - zero_point) * scale`."""

    scale: float = 1.0
    zero_point: float = 0.0
