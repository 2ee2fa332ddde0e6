"""`proposal`."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

from detectpp import ops
from detectpp.cli.options import Running, TensorOutput, argument, option
from detectpp.cli.outputs import tensor_output
from detectpp.core import arrays
from detectpp.core.timing import timed
from detectpp.errors import InputError, about
from detectpp.io.files import Guard, is_live, name_of
from detectpp.io.tensors.reader import list_files, read_arrays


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
