"""The `proposal` command: Faster R-CNN's region proposal layer."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

from detectpp import ops
from detectpp.cli.options import Running, TensorOutput, argument, option
from detectpp.core import arrays
from detectpp.core.timing import timed
from detectpp.errors import InputError, about
from detectpp.io.files import Guard, is_live, name_of
from detectpp.io.tensors.reader import inside, list_files, read_arrays
from detectpp.outputs.writers import tensor_output


@dataclass(eq=False, repr=False)
class ProposalOptions:
    """The options of `ops.proposal`."""

    image_scale: Annotated[
        str, option("Scale from the photo to the input. It multiplies --min-size.", metavar="WxH")
    ] = "1"
    base_size: Annotated[str, option("Side of the base anchor.", metavar="PIXELS")] = "16"
    feat_stride: Annotated[str, option("Stride of the feature map.", metavar="PIXELS")] = "16"
    ratios: Annotated[str, option("Aspect ratios (height / width) of the anchors.", metavar="LIST")] = "0.5,1,2"
    scales: Annotated[str, option("Sizes of the anchors, as multiples of --base-size.", metavar="LIST")] = "8,16,32"
    min_size: Annotated[str, option("Minimum side of a box. Smaller boxes are dropped.", metavar="PIXELS")] = "16"
    pre_nms_top_n: Annotated[int, option("Number of boxes that enter NMS, or -1 for all.", metavar="N")] = 6000
    post_nms_top_n: Annotated[int, option("Number of boxes kept after NMS, or -1 for all.", metavar="N")] = 300
    iou_threshold: Annotated[
        float, option("IoU threshold of NMS: suppress overlaps above it.", "--iou", metavar="IOU")
    ] = 0.7
    clip_before_nms: Annotated[bool, option("Clip boxes to the input's last pixel, before NMS.")] = True
    clip_after_nms: Annotated[bool, option("Clip boxes to the input's edge, after NMS.")] = False
    normalize: Annotated[bool, option("Write fractions of the input instead of pixels.")] = False
    coordinate_scale: Annotated[str, option("Divisor of the deltas dx and dy.", metavar="NUMBER")] = "1"
    size_scale: Annotated[str, option("Divisor of the deltas dw and dh.", metavar="NUMBER")] = "1"


def proposal(
    scores: Annotated[str, argument("(N, 2A, H, W) probabilities: a .npy file, or - for stdin.", "SCORES")],
    deltas: Annotated[
        str, argument("(N, 4A, H, W) box deltas. If both arguments are -, the arrays on stdin alternate.", "DELTAS")
    ],
    input_size: Annotated[str, option("Size of the network's input.", metavar="WxH", show_default=False)],
    *,
    options: ProposalOptions,
    output: TensorOutput = None,
    scores_file: Annotated[
        str | None, option("Extra output .npy file for the score of each ROI.", "--scores", metavar="FILE")
    ] = None,
    running: Running,
) -> None:
    """Propose regions as Faster R-CNN does: (R, 5) ROIs, ready for roipool.

    Example: detectpp proposal scores.npy deltas.npy --input-size 1000x600 -o rois.npy
    """
    guard, live = Guard(inside(list_files([scores, deltas]))), is_live(scores) or is_live(deltas)
    score_arrays = timed("read", read_arrays([scores]))
    delta_arrays = score_arrays if scores == deltas else timed("read", read_arrays([deltas]))
    with ExitStack() as stack:
        paths = [output, scores_file] if scores_file else [output]
        writers = [stack.enter_context(tensor_output(path, guard, live)) for path in paths]
        while any(pair := (next(score_arrays, None), next(delta_arrays, None))):
            with about(f"{name_of(scores)} and {name_of(deltas)}"):
                if not all(pair):
                    raise InputError("one has more arrays than the other; expected deltas for each array of scores")
                tensors = [arrays.batched(array) for array, _ in filter(None, pair)]
                result = ops.proposal(*tensors, input_size=input_size, **vars(options), device=running.device)
            for write, part in zip(writers, result, strict=False):
                write(part)
