"""The `roipool` command, which pools feature maps over regions of interest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from detectpp import ops
from detectpp.cli.options import (
    STORED_SPACE_DEFAULTS,
    Running,
    Space,
    TensorOutput,
    argument,
    choice,
    given,
    help_defaults,
    option,
)
from detectpp.cli.pictures import Pictures
from detectpp.core import arrays, checks
from detectpp.core.timing import timed
from detectpp.errors import InputError, about
from detectpp.io.detections.records import read_stored
from detectpp.io.files import STANDARD, Guard, is_live, name_of
from detectpp.io.tensors.reader import inside, list_files, read_arrays
from detectpp.outputs.writers import tensor_output
from detectpp.streams import rois as roi_streams

_MODES: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "ps-average": (ops.psroi_average, ("output_dim", "convention")),
    "ps-bilinear": (ops.psroi_bilinear, ("output_dim", "spatial_bins")),
    "max": (ops.roi_max, ()),
    "align": (ops.roi_align, ("aligned", "sampling_ratio")),
}
_PANEL = "For some modes"


@dataclass(eq=False, repr=False)
class ModeOptions:
    """The options that only some modes accept."""

    output_dim: Annotated[
        int | None, option("Number of output channels, for the ps modes. Default: inferred.", metavar="N", panel=_PANEL)
    ] = None
    convention: Annotated[
        str | None,
        choice(
            "Rule for the bin edges of ps-average",
            ("rfcn", "torchvision"),
            "--convention",
            default="rfcn",
            panel=_PANEL,
        ),
    ] = None
    spatial_bins: Annotated[
        str | None, option("Number of sub-boxes in an ROI. Required for ps-bilinear.", metavar="WxH", panel=_PANEL)
    ] = None
    aligned: Annotated[
        bool | None,
        option("Shift ROIs back by half a cell, for align. Default: off.", "--aligned/--no-aligned", panel=_PANEL),
    ] = None
    sampling_ratio: Annotated[
        int | None,
        option(
            "Samples along each side of a bin, for align. 0 adapts to the ROI. Default: 0.", metavar="N", panel=_PANEL
        ),
    ] = None


@help_defaults(**STORED_SPACE_DEFAULTS)
def roipool(
    tensor: Annotated[str, argument("(N, C, H, W) feature maps: a .npy file, or - for stdin.", "TENSOR")],
    rois: Annotated[str, argument("(R, 5) rows of image and corners, (R, 4) corners, or detections.", "ROIS")],
    output_size: Annotated[str, option("Number of output bins for each ROI.", metavar="WxH", show_default=False)],
    mode: Annotated[str, choice("Pooling operator", tuple(_MODES), "--mode")] = "ps-average",
    spatial_scale: Annotated[
        str | None,
        option(
            "Scale from ROI coordinates to feature map cells, such as 1/16. "
            "Default: 1, or map size / input size for detections.",
            metavar="SCALE",
        ),
    ] = None,
    vote: Annotated[bool, option("Average each ROI's bins to give (R, D), as R-FCN does.", "--vote")] = False,
    output: TensorOutput = None,
    *,
    mode_options: ModeOptions,
    image_size: Annotated[
        str | None,
        option("Size of the photo, for .npy detections that are in its pixels.", metavar="WxH", panel="The picture"),
    ] = None,
    space: Space,
    running: Running,
) -> None:
    """Pool feature maps over regions of interest.

    Tensors and ROIs pair in order, and if there is only one of either, it pairs with all of the other.

    Example: detectpp roipool maps.npy rois.npy --output-size 7 --spatial-scale 1/16 -o pooled.npy
    """
    operator, accepted = _MODES[checks.choice("mode", mode, _MODES)]
    parameters = given(mode_options)
    if unused := [key for key in parameters if key not in accepted]:
        raise InputError(f"`{unused[0]}` has no meaning for `mode` {mode}; leave it out")
    if mode == "ps-bilinear" and not mode_options.spatial_bins:
        raise InputError("`mode` ps-bilinear needs `spatial_bins`")
    if tensor == rois == STANDARD:
        raise InputError("the tensor and the ROIs cannot both come from stdin; name a file for one")
    scale = None if spatial_scale is None else checks.positive("spatial_scale", spatial_scale)
    files, pictures = list_files([tensor]), Pictures(image_size=image_size)
    with tensor_output(output, Guard([*inside(files), rois]), is_live(tensor) or is_live(rois)) as write:
        for x, stored in roi_streams.paired(
            (arrays.batched(x) for x, _ in timed("read", read_arrays(files))), read_stored(rois)
        ):
            with about(f"{name_of(tensor)} and {name_of(rois)}"):
                arrays.check_axes("the tensor", x.shape, "batch", "channels", "height", "width")
                if isinstance(stored, list):
                    records = [
                        (index, pictures.placed(record, space, map_onto_photo=False)) for index, record in stored
                    ]
                    boxes, factor = roi_streams.from_records(records, x, scale, mode == "ps-bilinear")
                else:
                    boxes, factor = (
                        roi_streams.from_array(stored, len(x), scale or 1, mode == "ps-bilinear"),
                        scale or 1,
                    )
                y = operator(
                    x,
                    boxes,
                    output_size=output_size,
                    spatial_scale=factor,
                    vote=vote,
                    device=running.device,
                    **parameters,
                )
            write(y)
