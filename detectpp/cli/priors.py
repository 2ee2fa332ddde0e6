"""The `priorbox` and `priorgrid` commands, which generate priors."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from detectpp import ops
from detectpp.cli.model_options import ModelName
from detectpp.cli.options import Running, TensorOutput, argument, choice, given, help_defaults, option
from detectpp.decoding.priors import prior_boxes
from detectpp.errors import InputError, about
from detectpp.io.files import Guard, is_live, name_of
from detectpp.io.tensors.reader import inside, read_arrays
from detectpp.models import keys
from detectpp.models.load import load_model
from detectpp.ops.priors import CLIPS
from detectpp.outputs.writers import tensor_output

InputSize = Annotated[str | None, option("Size of the network's input.", metavar="WxH")]
_PANEL = "One layer"


@dataclass(eq=False, repr=False)
class Layer:
    """The options of `ops.priorbox` that describe one layer."""

    feature_size: Annotated[str | None, option("Size of the layer's feature map.", metavar="WxH", panel=_PANEL)] = None
    min_sizes: Annotated[
        str | None, option("Sides of the square priors, in pixels, such as 30,60.", metavar="LIST", panel=_PANEL)
    ] = None
    max_sizes: Annotated[
        str | None,
        option(
            "Maximum size for each of --min-sizes. Each adds a square of side sqrt(min * max).",
            metavar="LIST",
            panel=_PANEL,
        ),
    ] = None
    aspect_ratios: Annotated[
        str | None, option("Aspect ratios (width / height) of more priors, such as 2,3.", metavar="LIST", panel=_PANEL)
    ] = None
    flip: Annotated[
        bool | None, option("Add the inverse of each aspect ratio. Default: on.", "--flip/--no-flip", panel=_PANEL)
    ] = None
    order: Annotated[
        str | None,
        choice(
            "Position of the --max-sizes square among a cell's priors",
            ("max_first", "max_last"),
            "--order",
            default="max_first",
            panel=_PANEL,
        ),
    ] = None
    widths: Annotated[
        str | None, option("Widths of the priors, instead of sizes and ratios.", metavar="LIST", panel=_PANEL)
    ] = None
    heights: Annotated[
        str | None, option("Heights of the priors, one for each of --widths.", metavar="LIST", panel=_PANEL)
    ] = None
    fixed_sizes: Annotated[
        str | None,
        option("Sides of dense priors, which repeat around each cell's centre.", metavar="LIST", panel=_PANEL),
    ] = None
    densities: Annotated[
        str | None, option("Number of copies along each axis, for each of --fixed-sizes.", metavar="LIST", panel=_PANEL)
    ] = None
    fixed_ratios: Annotated[
        str | None, option("Aspect ratios (width / height) of the dense priors.", metavar="LIST", panel=_PANEL)
    ] = None
    step: Annotated[
        str | None,
        option("Distance between cells, in pixels. Default: input size / feature size.", metavar="WxH", panel=_PANEL),
    ] = None
    offset: Annotated[
        str | None,
        option("Position of a prior in its cell, from 0 to 1. Default: 0.5.", metavar="NUMBER", panel=_PANEL),
    ] = None
    clip: Annotated[
        str | None,
        choice("What to clip to the input", CLIPS, "--clip", default="none", panel=_PANEL),
    ] = None
    variances: Annotated[
        str | None,
        option("Variances of x, y, width and height, or one for all. Default: 0.1.", metavar="LIST", panel=_PANEL),
    ] = None


@help_defaults(model="none, and the options describe one layer", input_size="the model's")
def priorbox(
    model: ModelName = None,
    input_size: InputSize = None,
    normalize: Annotated[bool, option("Write fractions of the input instead of pixels.")] = True,
    output: TensorOutput = None,
    *,
    layer: Layer,
    running: Running,
) -> None:
    """Make SSD priors, as one (2, P, 4) array: boxes, then variances.

    It makes the priors of one layer, or with --model those of all the model's layers.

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
    anchors: Annotated[str, argument("(A, 4) boxes around the origin: a .npy file, or - for stdin.", "ANCHORS")],
    feature_size: Annotated[str, option("Size of the feature map.", metavar="WxH", show_default=False)],
    input_size: Annotated[
        str | None, option("Size of the network's input. Needed if --stride is 0.", metavar="WxH")
    ] = None,
    grid_size: Annotated[str, option("Size of the grid. 0 means the feature map's size.", metavar="WxH")] = "0",
    stride: Annotated[
        str, option("Distance between cells, in pixels. 0 means input size / grid size.", metavar="WxH")
    ] = "0",
    offset: Annotated[str, option("Position of an anchor in its cell, from 0 to 1.", metavar="NUMBER")] = "0.5",
    flatten: Annotated[bool, option("Write the shape (H·W·A, 4) instead of (H, W, A, 4).")] = True,
    output: TensorOutput = None,
    *,
    running: Running,
) -> None:
    """Move anchors to each cell of a grid, as Detectron does.

    Example: detectpp priorgrid anchors.npy --feature-size 50x38 --stride 16 -o grid.npy
    """
    with tensor_output(output, Guard(inside([anchors])), is_live(anchors)) as write:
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
