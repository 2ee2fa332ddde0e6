"""The words that model files, plans and kernels share. The kernels' enums are made from the ones here."""

from enum import StrEnum
from math import inf
from typing import NamedTuple, TypeAlias

Sizes: TypeAlias = tuple[tuple[float, float], ...]
"""`(width, height)` pairs."""


class Function(StrEnum):
    IDENTITY = "identity"
    SIGMOID = "sigmoid"
    TANH = "tanh"
    EXP = "exp"
    SQUARED_SIGMOID = "squared-sigmoid"  # (2σ(t))²
    SQUARED = "squared"  # (2t)²: the same, where the runtime has already applied σ
    ODDS = "odds"  # t / (1 − t): exp, where the runtime has already applied σ


class Unit(StrEnum):
    """The length that 1 stands for."""

    PIXEL = "pixel"
    INPUT = "input"  # the input's width or height
    STRIDE = "stride"
    PRIOR = "prior"  # the prior's width or height
    BOX = "box"  # for keypoints: the decoded box's size, measured from its top left corner


class BoxForm(StrEnum):
    """What a box's four numbers are."""

    CXCYWH = "cxcywh"
    XYXY = "xyxy"
    SIDES = "sides"  # the distances from the prior's point to the left, top, right and bottom


class Activation(StrEnum):
    NONE = "none"
    SIGMOID = "sigmoid"
    SOFTMAX = "softmax"


class PriorSource(StrEnum):
    GRID = "grid"  # the first cell's priors, moved to each other cell
    TABLE = "table"  # a prior for each row
    ROIS = "rois"  # a box for each row, in a tensor of the frame


class Extra(StrEnum):
    """What a row holds beside its box and scores."""

    NONE = "none"
    KEYPOINTS = "keypoints"
    COEFFICIENTS = "coefficients"
    ANGLE = "angle"


class Clip(StrEnum):
    NONE = "none"
    CUT = "cut"
    SHIFT = "shift"  # a box over the left or top edge moves inwards at its full size


class Storage(StrEnum):
    """The types that kernels read, by their names in NumPy."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    UINT16 = "uint16"
    INT32 = "int32"


ENUMS = (Function, Unit, BoxForm, Activation, PriorSource, Extra, Clip, Storage)


class Term(NamedTuple):
    """How a stored number t becomes a length.

    An offset is `(function(t) * gain + bias) * unit`, and a size is `function(min(t * gain, limit)) * unit`.
    """

    function: Function = Function.IDENTITY
    gain: float = 1.0
    bias: float = 0.0
    limit: float = inf
    unit: Unit = Unit.PIXEL


class Quant(NamedTuple):
    """A stored value q stands for `(q - zero_point) * scale`."""

    scale: float = 1.0
    zero_point: float = 0.0
