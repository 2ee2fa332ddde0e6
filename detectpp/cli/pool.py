"""`pool`."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

from detectpp import ops
from detectpp.cli.options import Headerless, Running, TensorOutput, Tensors, choice, option
from detectpp.cli.outputs import tensor_output
from detectpp.core import arrays
from detectpp.core.timing import timed
from detectpp.errors import about
from detectpp.io.files import Guard, is_live, name_of
from detectpp.io.tensors.reader import list_files, read_arrays


@dataclass(eq=False, repr=False)
class Window:
    mode: Annotated[str, choice("What to take of a window", ("max", "avg"), "--mode")] = "max"
    kernel: Annotated[str | None, option("The window's size.", metavar="WxH")] = None
    stride: Annotated[str | None, option("The step between windows; by default, their size.", metavar="WxH")] = None
    global_pool: Annotated[bool, option("Take the whole map as one window.", "--global-pool")] = False
    padding: Annotated[str, choice("How to pad", ("explicit", "valid", "same", "same_lower"), "--padding")] = "explicit"
    pads: Annotated[str, option("Explicit pads, or one number for all.", metavar="TOP,LEFT,BOTTOM,RIGHT")] = "0"
    rounding: Annotated[str, choice("Of the output's size", ("floor", "ceil", "ceil_torch"), "--rounding")] = "floor"
    count_include_pad: Annotated[bool, option("Count padding in an average.")] = False
    index_base: Annotated[str, choice("What indices count within", ("plane", "tensor"), "--index-base")] = "plane"
    layout: Annotated[str, choice("Of the input and the outputs", ("nchw", "nc4hw4"), "--layout")] = "nchw"
    channels: Annotated[int | None, option("The channels in use, in nc4hw4.", metavar="N")] = None


def pool(
    tensors: Tensors,
    *,
    window: Window,
    indices: Annotated[str | None, option("Also write where each maximum was.", metavar="FILE")] = None,
    output: TensorOutput = None,
    headerless: Headerless,
    running: Running,
) -> None:
    """Max, average or global pooling.

    Example: detectpp pool maps.npy --kernel 3 --stride 2 --pads 1 -o pooled.npy
    """
    files = list_files(tensors, headerless.forms)
    guard, live = Guard(files), any(map(is_live, files))
    with ExitStack() as stack:
        paths = [output, indices] if indices else [output]
        writers = [stack.enter_context(tensor_output(path, guard, live)) for path in paths]
        for array, path in timed("read", read_arrays(files, headerless.forms)):
            with about(name_of(path)):
                x = arrays.batched(array) if window.layout == "nchw" else array
                result = ops.pool(x, **vars(window), return_indices=bool(indices), device=running.device)
            for write, part in zip(writers, result if indices else [result], strict=True):
                write(part)
