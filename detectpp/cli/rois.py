"""`roipool` and `proposal`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count, islice
from typing import Annotated, Any

import numpy as np

from detectpp import arrays, checks, geometry, ops
from detectpp.arrays import Array
from detectpp.cli.options import Running, Space, TensorOutput, argument, choice, given, option
from detectpp.cli.outputs import tensor_output
from detectpp.cli.pictures import Pictures
from detectpp.errors import InputError, about
from detectpp.io.files import STANDARD, Guard, is_live, name_of
from detectpp.io.records import Record, read_stored
from detectpp.io.tensors import list_files, read_arrays
from detectpp.timing import timed

_MODES: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "ps-average": (ops.psroi_average, ("output_dim", "convention")),
    "ps-bilinear": (ops.psroi_bilinear, ("output_dim", "spatial_bins")),
    "max": (ops.roi_max, ()),
    "align": (ops.roi_align, ("aligned", "sampling_ratio")),
}
_LARGEST_FRACTION = 4
"""An ROI may overhang the map, but one that reaches this many maps away is in pixels."""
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
        for x, stored in _paired((arrays.batched(x) for x, _ in timed("read", read_arrays(files))), read_stored(rois)):
            with about(f"{name_of(tensor)} and {name_of(rois)}"):
                arrays.check_axes("the tensor", x.shape, "batch", "channels", "height", "width")
                if isinstance(stored, list):
                    records = [(at, pictures.placed(record, space, map_onto_photo=False)) for at, record in stored]
                    boxes, factor = _from_records(records, x, scale, mode == "ps-bilinear")
                else:
                    boxes, factor = _from_array(stored, len(x), scale or 1, mode == "ps-bilinear"), scale or 1
                y = operator(
                    x, boxes, output_size=output_size, spatial_scale=factor, device=running.device, **parameters
                )
            write(y)


def _paired(tensors: Iterator[Array], stored: Iterator[list[Record] | Array]) -> Iterator[tuple[Array, Any]]:
    """Each tensor with its array of ROIs, or with its images' records and their places in its batch."""
    x, rois, first, ended = None, None, 0, (False, False)
    for turn in count():
        next_x = next(tensors, None)
        x = x if next_x is None else next_x
        next_rois: Any = next(stored, None)
        if x is None or (next_x is None and next_rois is None):
            return
        if isinstance(next_rois, list):
            if next_rois[0].found.canvas or next_rois[0].source:  # JSON has a record for every image
                more = [frame[0] for frame in islice(stored, max(len(x) - 1, 0)) if isinstance(frame, list)]
                next_rois = list(enumerate([*next_rois, *more]))
            else:
                next_rois = [(record.image - first if len(x) > 1 else 0, record) for record in next_rois]
        ended = (next_x is None, next_rois is None) if turn == 1 else ended
        if (next_x is None, next_rois is None) != ended:
            raise InputError(f"the {'tensors' if next_x is None else 'ROIs'} end after {turn}; give one, or one each")
        rois, first = rois if next_rois is None else next_rois, first + len(x)
        yield x, rois


def _from_array(rois: Array, batch: int, scale: float, as_fractions: bool) -> Array:
    rois = rois[0] if rois.ndim == 3 and len(rois) == 1 else rois
    if rois.shape[1:] == (4,):
        if batch > 1:
            raise InputError(f"(R, 4) ROIs are for one image, but the batch has {batch}; put each one's image first")
        rois = np.column_stack([np.zeros(len(rois)), rois])
    if rois.shape[1:] != (5,):
        raise InputError(f"the ROIs have shape {rois.shape}; expected (R, 5), (R, 4) or (N, 7) detections")
    reach = np.abs(rois[rois[:, 0] >= 0, 1:]).max(initial=0) * scale
    if as_fractions and reach > _LARGEST_FRACTION:
        raise InputError(
            f"the scaled ROIs reach {reach:g}, as pixels do, but ps-bilinear takes fractions of the map; "
            "divide them by the input's size"
        )
    return rois


def _from_records(
    records: list[tuple[int, Record]], x: Array, scale: float | None, as_fractions: bool
) -> tuple[Array, float]:
    """The boxes as ROIs in the network's input, and their scale."""
    rows, size = [], None
    for image, record in records:
        found = record.found
        boxes, size = found.xyxy, found.input_size
        if found.image_size and not (size and found.resize):
            raise InputError("the boxes are in the photo's pixels; to map them back, give `input_size` and `resize`")
        if found.image_size and size and found.resize:
            boxes = geometry.place(found.image_size, size, found.resize).to_input(boxes)
        if as_fractions and not size:
            raise InputError("the boxes are in pixels, but ps-bilinear takes fractions; give `input_size`")
        rows.append(
            np.column_stack([np.full(len(boxes), image), boxes / (size[::-1] * 2 if as_fractions and size else 1)])
        )
    if as_fractions or scale or not size:
        return np.vstack(rows), 1 if as_fractions else scale or 1
    strides = {round(side / cells) for side, cells in zip(size, x.shape[2:], strict=True)}
    if len(strides) > 1 or 0 in strides:
        raise InputError(f"no one stride takes {geometry.size_text(size)} to the maps; give `spatial_scale`")
    return np.vstack(rows), 1 / strides.pop()


@dataclass(eq=False, repr=False)
class Proposing:
    image_scale: Annotated[str, option("Input over photo, which scales --min-size.", metavar="WxH")] = "1"
    base_size: Annotated[str, option("The side of the anchor that the others vary.", metavar="PIXELS")] = "16"
    feat_stride: Annotated[str, option("Pixels between cells.", metavar="PIXELS")] = "16"
    ratios: Annotated[str, option("The anchors' heights over widths.", metavar="LIST")] = "0.5,1,2"
    scales: Annotated[str, option("Their multiples of the base size.", metavar="LIST")] = "8,16,32"
    min_size: Annotated[str, option("Drop boxes with a shorter side.", metavar="PIXELS")] = "16"
    pre_nms_top_n: Annotated[int, option("The boxes that enter NMS, or -1 for all.", metavar="N")] = 6000
    post_nms_top_n: Annotated[int, option("The boxes that leave it, or -1 for all.", metavar="N")] = 300
    iou_threshold: Annotated[float, option("Suppress overlaps above this.", "--iou", metavar="IOU")] = 0.7
    clip_before_nms: Annotated[bool, option("Clip to the input's last pixel.")] = True
    clip_after_nms: Annotated[bool, option("Clip to the input's edge.")] = False
    normalize: Annotated[bool, option("Give fractions of the input.")] = False
    coordinate_scale: Annotated[str, option("Divide dx and dy by this.", metavar="NUMBER")] = "1"
    size_scale: Annotated[str, option("Divide dw and dh by this.", metavar="NUMBER")] = "1"


def proposal(
    scores: Annotated[str, argument("(N, 2A, H, W) probabilities: a .npy file, or - for a pipe.", "SCORES")],
    deltas: Annotated[str, argument("(N, 4A, H, W) changes to the anchors. After -, - is the next array.", "DELTAS")],
    input_size: Annotated[str, option("The size of the network's input.", metavar="WxH", show_default=False)],
    *,
    proposing: Proposing,
    output: TensorOutput = None,
    scores_file: Annotated[str | None, option("Also write each ROI's score.", "--scores", metavar="FILE")] = None,
    running: Running,
) -> None:
    """Propose regions as Faster R-CNN does: (R, 5) ROIs, ready for roipool.

    Example: detectpp proposal scores.npy deltas.npy --input-size 1000x600 -o rois.npy
    """
    guard, live = Guard(list_files([scores, deltas])), is_live(scores) or is_live(deltas)
    firsts = timed("read", read_arrays([scores]))
    seconds = firsts if scores == deltas else timed("read", read_arrays([deltas]))
    with ExitStack() as stack:
        paths = [output, scores_file] if scores_file else [output]
        writers = [stack.enter_context(tensor_output(path, guard, live)) for path in paths]
        while any(pair := (next(firsts, None), next(seconds, None))):
            with about(f"{name_of(scores)} and {name_of(deltas)}"):
                if not all(pair):
                    raise InputError("one has more arrays than the other; expected deltas for each array of scores")
                tensors = [arrays.batched(array) for array, _ in filter(None, pair)]
                result = ops.proposal(*tensors, input_size=input_size, **vars(proposing), device=running.device)
            for write, part in zip(writers, result, strict=False):
                write(part)
