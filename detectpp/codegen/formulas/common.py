"""Defines the variables and small functions that the formulas share."""

from detectpp.codegen.expressions import INT, REAL, Expr, constant, expr, maths, variable
from detectpp.codegen.functions import Body
from detectpp.core.vocabulary import Function
from detectpp.decoding.reading import Reading

OUTPUTS, SETTINGS, PLACEMENT, BOX = (variable(name, name) for name in ("outputs", "settings", "placement", "box"))
CLASS_ID = variable("class_id", INT)
CELLS = variable("cells", INT)
SCORE_THRESHOLD = SETTINGS.member("score_threshold")
AXES = ("x", "y")
SIDES = ("width", "height")
CORNERS = ("x1", "y1", "x2", "y2")

_X = variable("x", REAL)
_SIGMOID = Body().function("sigmoid", "", 1 / (1 + maths("exp", -_X)))
_SQUARE = Body().function("square", "", _X * _X)


def sigmoid(x: Expr) -> Expr:
    return _SIGMOID(x=x)


def square(x: Expr) -> Expr:
    return _SQUARE(x=x)


def apply_function(function: Function, t: Expr) -> Expr:
    """Return the expression that applies one of the model vocabulary's functions to `t`."""
    match function:
        case Function.IDENTITY:
            return t
        case Function.SIGMOID:
            return sigmoid(t)
        case Function.TANH | Function.EXP:
            return maths(function.value, t)
        case Function.SQUARED_SIGMOID:
            return square(2 * sigmoid(t))
        case Function.SQUARED:
            return square(2 * t)
        case Function.ODDS:
            return t / (1 - t)


def input_sides(reading: Reading) -> list[Expr]:
    """Return the input's width and height. They are both 1 if the input size does not matter."""
    if not reading.input_size:
        return [expr(1)] * 2
    height, width = reading.input_size
    return [constant("INPUT_WIDTH", width, is_public=True), constant("INPUT_HEIGHT", height, is_public=True)]


def keypoint_count(reading: Reading) -> Expr:
    """Return the number of keypoints of one object."""
    extras = reading.plan.extras
    return constant("KEYPOINTS", extras.fields // extras.point_size, is_public=True)


def photo_sides() -> list[Expr]:
    """Return the photo's width and height, from the `placement` record."""
    return [PLACEMENT.member(f"photo_{side}", INT) for side in SIDES]


def gains() -> list[Expr]:
    """Return the scale from photo pixels to input pixels in x and y, from the `placement` record."""
    return [PLACEMENT.member(f"gain_{axis}") for axis in AXES]


def corners_of(box: Expr) -> list[Expr]:
    """Return the members x1, y1, x2 and y2 of a box record."""
    return [box.member(name) for name in CORNERS]
