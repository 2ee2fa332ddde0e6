"""`priorbox` and `priorgrid`."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from detectpp import ops
from detectpp.cli.model_options import ModelName
from detectpp.cli.options import Running, TensorOutput, argument, choice, given, option
from detectpp.cli.outputs import tensor_output
from detectpp.decoding.priors import prior_boxes
from detectpp.errors import InputError, about
from detectpp.io.files import Guard, is_live, name_of
from detectpp.io.tensors.reader import read_arrays
from detectpp.models import keys
from detectpp.models.load import load_model

InputSize = Annotated[str | None, option("The size of the network's input.", metavar="WxH")]
_PANEL = "One layer"


@dataclass(eq=False, repr=False)
class Layer:
    feature_size: Annotated[str | None, option("The size of its map.", metavar="WxH", panel=_PANEL)] = None
    min_sizes: Annotated[str | None, option("Sides of squares, in pixels.", metavar="30,60", panel=_PANEL)] = None
    max_sizes: Annotated[
        str | None, option("For each, add a square of the geometric mean.", metavar="60,111", panel=_PANEL)
    ] = None
    aspect_ratios: Annotated[str | None, option("Widths over heights.", metavar="2,3", panel=_PANEL)] = None
    flip: Annotated[
        bool | None, option("Add each ratio's inverse (the default).", "--flip/--no-flip", panel=_PANEL)
    ] = None
    order: Annotated[
        str | None, choice("Where the second square goes", ("max_first", "max_last"), "--order", panel=_PANEL)
    ] = None
    widths: Annotated[str | None, option("Or list the shapes: their widths.", metavar="W,W", panel=_PANEL)] = None
    heights: Annotated[str | None, option("And their heights.", metavar="H,H", panel=_PANEL)] = None
    fixed_sizes: Annotated[
        str | None, option("Sides of squares that repeat around a cell.", metavar="32,64", panel=_PANEL)
    ] = None
    densities: Annotated[str | None, option("For each, the copies along a side.", metavar="4,2", panel=_PANEL)] = None
    fixed_ratios: Annotated[str | None, option("Their widths over heights.", metavar="1", panel=_PANEL)] = None
    step: Annotated[
        str | None, option("Pixels between cells; by default, input over map.", metavar="WxH", panel=_PANEL)
    ] = None
    offset: Annotated[str | None, option("Where in its cell a prior is.", metavar="0.5", panel=_PANEL)] = None
    clip: Annotated[
        str | None, choice("What to limit to the input", ("none", "corners", "size"), "--clip", panel=_PANEL)
    ] = None
    variances: Annotated[str | None, option("One number or four.", metavar="0.1", panel=_PANEL)] = None


def priorbox(
    model: ModelName = None,
    input_size: InputSize = None,
    normalize: Annotated[bool, option("Give fractions of the input, not pixels.")] = True,
    output: TensorOutput = None,
    *,
    layer: Layer,
    running: Running,
) -> None:
    """Make SSD priors, as one (2, P, 4) array: boxes, then variances.

    They are those of one layer, or with --model of all its layers.

    Example: detectpp priorbox --feature-size 38 --input-size 300 --min-sizes 30 --aspect-ratios 2 -o priors.npy
    """
    parameters = given(layer)
    if model and parameters:
        raise InputError(f"`{next(iter(parameters))}` describes one layer, but `model` has its own; give one of them")
    if model:
        priors = prior_boxes(load_model(model, keys.checked({"input_size": input_size})), running.device, normalize)
    elif not (input_size and layer.feature_size):
        raise InputError("give `feature_size` and `input_size` for one layer, or `model`")
    else:
        priors = np.stack(ops.priorbox(**parameters, input_size=input_size, normalize=normalize, device=running.device))
    with tensor_output(output, Guard([model])) as write:
        write(priors)


def priorgrid(
    anchors: Annotated[str, argument("(A, 4) boxes around the origin: a .npy file, or - for a pipe.", "ANCHORS")],
    feature_size: Annotated[str, option("The size of the feature map.", metavar="WxH", show_default=False)],
    input_size: InputSize = None,
    grid_size: Annotated[str, option("The grid, where 0 means the map's size.", metavar="WxH")] = "0",
    stride: Annotated[str, option("Pixels between cells, where 0 means input over grid.", metavar="WxH")] = "0",
    offset: Annotated[str, option("Where in its cell an anchor is.", metavar="NUMBER")] = "0.5",
    flatten: Annotated[bool, option("Give (H·W·A, 4), not (H, W, A, 4).")] = True,
    output: TensorOutput = None,
    *,
    running: Running,
) -> None:
    """Move anchors to each cell of a grid, as Detectron does.

    Example: detectpp priorgrid anchors.npy --feature-size 50x38 --stride 16 -o grid.npy
    """
    with tensor_output(output, Guard([anchors]), is_live(anchors)) as write:
        for array, path in read_arrays([anchors]):
            with about(name_of(path)):
                grid = ops.priorgrid(
                    array,
                    feature_size=feature_size,
                    input_size=input_size,
                    grid_size=grid_size,
                    stride=stride,
                    offset=offset,
                    flatten=flatten,
                    device=running.device,
                )
            write(grid)
