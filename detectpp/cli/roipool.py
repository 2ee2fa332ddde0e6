"""`roipool`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from detectpp import ops
from detectpp.cli.options import Running, Space, TensorOutput, argument, choice, given, option
from detectpp.cli.outputs import tensor_output
from detectpp.cli.pictures import Pictures
from detectpp.core import arrays, checks
from detectpp.core.timing import timed
from detectpp.errors import InputError, about
from detectpp.io.detections.records import read_stored
from detectpp.io.files import STANDARD, Guard, is_live, name_of
from detectpp.io.tensors.reader import list_files, read_arrays
from detectpp.streams import rois as rois_of

_MODES: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "ps-average": (ops.psroi_average, ("output_dim", "convention")),
    "ps-bilinear": (ops.psroi_bilinear, ("output_dim", "spatial_bins")),
    "max": (ops.roi_max, ()),
    "align": (ops.roi_align, ("aligned", "sampling_ratio")),
}
_PANEL = "For some modes"


@dataclass(eq=False, repr=False)
class ForMode:
    output_dim: Annotated[
        int | None, option("ps: the output's depth, to check the channels.", metavar="N", panel=_PANEL)
    ] = None
    convention: Annotated[
        str | None, choice("ps-average: whose bins", ("rfcn", "torchvision"), "--convention", panel=_PANEL)
    ] = None
    spatial_bins: Annotated[str | None, option("ps-bilinear: the sub-boxes.", metavar="WxH", panel=_PANEL)] = None
    aligned: Annotated[
        bool | None, option("align: move ROIs back by half a cell.", "--aligned/--no-aligned", panel=_PANEL)
    ] = None
    sampling_ratio: Annotated[
        int | None, option("align: samples along a bin, or 0 to adapt.", metavar="N", panel=_PANEL)
    ] = None


def roipool(
    tensor: Annotated[str, argument("(N, C, H, W) maps: a .npy file, or - for a pipe.", "TENSOR")],
    rois: Annotated[str, argument("(R, 5) rows of image and corners, (R, 4) corners, or detections.", "ROIS")],
    output_size: Annotated[str, option("The bins of an ROI.", metavar="WxH", show_default=False)],
    mode: Annotated[str, choice("The operator", tuple(_MODES), "--mode")] = "ps-average",
    spatial_scale: Annotated[
        str | None, option("Cells in a unit of the ROIs: 1, or for detections map over input.", metavar="1/16")
    ] = None,
    vote: Annotated[bool, option("Give the mean of each ROI's bins, (R, D), as R-FCN votes.", "--vote")] = False,
    output: TensorOutput = None,
    *,
    for_mode: ForMode,
    image_size: Annotated[
        str | None, option("The photo's size, for npy detections in its pixels.", metavar="WxH", panel="The picture")
    ] = None,
    space: Space,
    running: Running,
) -> None:
    """Pool feature maps over regions of interest.

    Tensors and ROIs pair in order, and a single one of either serves all of the other.

    Example: detectpp roipool maps.npy rois.npy --output-size 7 --spatial-scale 1/16 -o pooled.npy
    """
    operator, own_options = _MODES[checks.choice("mode", mode, _MODES)]
    parameters = given(for_mode)
    if strays := [key for key in parameters if key not in own_options]:
        raise InputError(f"`{strays[0]}` has no meaning for `mode` {mode}; leave it out")
    if mode == "ps-bilinear" and not for_mode.spatial_bins:
        raise InputError("`mode` ps-bilinear needs `spatial_bins`")
    if tensor == rois == STANDARD:
        raise InputError("the tensor and the ROIs cannot both come from stdin; name a file for one")
    scale = None if spatial_scale is None else checks.positive("spatial_scale", spatial_scale)
    files, pictures = list_files([tensor]), Pictures(image_size=image_size)
    with tensor_output(output, Guard([*files, rois]), is_live(tensor) or is_live(rois)) as write:
        for x, stored in rois_of.paired(
            (arrays.batched(x) for x, _ in timed("read", read_arrays(files))), read_stored(rois)
        ):
            with about(f"{name_of(tensor)} and {name_of(rois)}"):
                arrays.check_axes("the tensor", x.shape, "batch", "channels", "height", "width")
                if isinstance(stored, list):
                    records = [(at, pictures.placed(record, space, map_onto_photo=False)) for at, record in stored]
                    boxes, factor = rois_of.from_records(records, x, scale, mode == "ps-bilinear")
                else:
                    boxes, factor = rois_of.from_array(stored, len(x), scale or 1, mode == "ps-bilinear"), scale or 1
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
