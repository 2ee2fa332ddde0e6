"""The `pool` command: max, average and global pooling."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated

from detectpp import ops
from detectpp.cli.options import Headerless, Running, TensorOutput, Tensors, choice, option
from detectpp.core import arrays
from detectpp.core.timing import timed
from detectpp.errors import about
from detectpp.io.files import Guard, is_live, name_of
from detectpp.io.tensors.reader import inside, list_files, read_arrays
from detectpp.outputs.writers import tensor_output


@dataclass(eq=False, repr=False)
class Window:
    """The options of `ops.pool`."""

    mode: Annotated[str, choice("Pooling operation", ("max", "avg"), "--mode")] = "max"
    kernel: Annotated[str | None, option("Size of the window. Required, except with --global-pool.", metavar="WxH")] = (
        None
    )
    stride: Annotated[str | None, option("Step between windows. Default: the window's size.", metavar="WxH")] = None
    global_pool: Annotated[bool, option("Pool each whole feature map to one value.", "--global-pool")] = False
    padding: Annotated[str, choice("Padding mode", ("explicit", "valid", "same", "same_lower"), "--padding")] = (
        "explicit"
    )
    pads: Annotated[str, option("Explicit padding: top,left,bottom,right, or one number for all.", metavar="PADS")] = (
        "0"
    )
    rounding: Annotated[str, choice("Rounding of the output's size", ("floor", "ceil", "ceil_torch"), "--rounding")] = (
        "floor"
    )
    count_include_pad: Annotated[bool, option("Count padding in an average.")] = False
    index_base: Annotated[str, choice("What the --indices are relative to", ("plane", "tensor"), "--index-base")] = (
        "plane"
    )
    layout: Annotated[str, choice("Layout of the input and the outputs", ("nchw", "nc4hw4"), "--layout")] = "nchw"
    channels: Annotated[int | None, option("Number of channels in use, for nc4hw4. Default: all.", metavar="N")] = None


def pool(
    tensors: Tensors,
    *,
    window: Window,
    indices: Annotated[
        str | None, option("Extra output .npy file for the index of each maximum.", metavar="FILE")
    ] = None,
    output: TensorOutput = None,
    headerless: Headerless,
    running: Running,
) -> None:
    """Max, average or global pooling.

    Example: detectpp pool maps.npy --kernel 3 --stride 2 --pads 1 -o pooled.npy
    """
    files = list_files(tensors, headerless.forms)
    guard, live = Guard(inside(files)), any(map(is_live, files))
    with ExitStack() as stack:
        paths = [output, indices] if indices else [output]
        writers = [stack.enter_context(tensor_output(path, guard, live)) for path in paths]
        for array, path in timed("read", read_arrays(files, headerless.forms)):
            with about(name_of(path)):
                x = arrays.batched(array) if window.layout == "nchw" else array
                result = ops.pool(x, **vars(window), return_indices=bool(indices), device=running.device)
            for write, part in zip(writers, result if indices else [result], strict=True):
                write(part)
