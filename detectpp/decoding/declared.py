"""Matches a frame's tensors with the outputs that the export's file declares."""

from collections import Counter
from collections.abc import Sequence
from math import prod

from detectpp.core.array_types import Shape, Tensor
from detectpp.core.vocabulary import Quant
from detectpp.decoding.frame import Frame, shapes_text
from detectpp.decoding.slots import name_hints
from detectpp.errors import InputError
from detectpp.io.tensors.headerless import is_named
from detectpp.models.exported.facts import ExportFile
from detectpp.models.exported.graph import Port
from detectpp.models.spec import LONGEST_LIST


def as_declared(frame: Frame, file: ExportFile | None) -> Frame:
    """Return the frame with the graph's quantisation, and with the graph's names if its own are not informative.

    Raise InputError if the graph cannot have made the frame, unless a copy that was cut at its heads could have.
    """
    if not file or not file.outputs:
        return frame
    ports = _match_outputs(frame, file.outputs)
    if ports is None:
        if _could_be_cut(frame.shapes, file.outputs):
            return frame
        declared = ", ".join(f"{port.name} {port.shape_text}" for port in file.outputs[:6])
        if len(file.outputs) > 6:
            declared += ", ..."
        raise InputError(
            f"{file.name} gives {declared}, but the tensors are {shapes_text(frame.shapes)}; "
            "give the file that made them, or a preset, as `model`"
        )
    tensors = list(map(_unflattened, frame.tensors, ports))
    names = _best_names(frame.names, ports) if len(ports) == len(file.outputs) else frame.names
    return frame._replace(tensors=tensors, names=names, quant=tuple(map(_quant, tensors, ports)))


def _best_names(names: Sequence[str], ports: Sequence[Port]) -> Sequence[str]:
    """Return the outputs' aliases if all have one, else the tensors' names if informative, else the outputs' names."""
    if all(port.alias for port in ports):
        return [str(port.alias) for port in ports]
    port_names = [port.name for port in ports]
    are_informative = any(name_hints(names)) or any(map(is_named, names, port_names))
    return names if are_informative else port_names


def is_declared(frame: Frame, file: ExportFile | None) -> bool:
    """Return True if these tensors are all of the graph's outputs."""
    return bool(file and len(frame.tensors) == len(file.outputs) and _match_outputs(frame, file.outputs))


def _match_outputs(frame: Frame, outputs: Sequence[Port]) -> list[Port] | None:
    """Return each tensor's output: the one with its name, or else the first unmatched one that fits its shape.

    Return None if some tensor fits no output.
    """
    unmatched, matched, shapes = list(outputs), {}, frame.shapes
    for index, name in enumerate(frame.names or [""] * len(shapes)):
        if named := [port for port in unmatched if _could_be(shapes[index], port) and is_named(name, port.name)]:
            matched[index] = max(named, key=lambda port: len(port.name))
            unmatched.remove(matched[index])
    for index, shape in enumerate(shapes):
        if index in matched:
            continue
        fitting = [port for port in unmatched if _could_be(shape, port)]
        if not fitting:
            return None
        matched[index] = _closest(shape, fitting)
        unmatched.remove(matched[index])
    return [matched[index] for index in sorted(matched)]


def _closest(shape: Shape, ports: Sequence[Port]) -> Port:
    """Return the first output with the same number of axes as `shape`, or else the first output."""
    return min(ports, key=lambda port: len(port.shape or shape) != len(shape))


def _could_be(shape: Shape, output: Port) -> bool:
    """Return True if a tensor of this shape could be this output.

    A runtime may reorder or join axes, add or drop axes of length 1, and choose the batch size.
    """
    if output.shape is None:
        return True
    without_batch = output.shape[1:] if len(output.shape) > 2 else output.shape
    fixed = [length for length in without_batch if length and length > 1]
    unexplained = Counter(length for length in shape if length != 1)
    unexplained.subtract(fixed)
    open_axes = output.shape[1:].count(None) + 1
    has_all = min(unexplained.values(), default=0) >= 0 and unexplained.total() <= open_axes
    return has_all or (None not in output.shape[1:] and prod(fixed) in (prod(shape), prod(shape[1:])))


def _could_be_cut(shapes: Sequence[Shape], outputs: Sequence[Port]) -> bool:
    """Return True if the tensors could come from a copy of the graph that was cut at its heads.

    That is so if they are maps and outnumber the outputs, or if one has as many rows as a dense output.
    """
    dense = {length for port in outputs for length in port.shape or () if length and length > LONGEST_LIST}
    are_grids = all(len(shape) > 2 for shape in shapes) and len(shapes) > len(outputs)
    return are_grids or any(dense.intersection(shape) for shape in shapes)


def _unflattened(tensor: Tensor, port: Port) -> Tensor:
    """Return a flat tensor in its output's declared shape, if that is fixed and has the same size."""
    lengths = [length or 1 for length in port.shape or ()]
    is_flat = tensor.ndim == 1 < len(lengths) and all((port.shape or ())[1:])
    return tensor.reshape(lengths) if is_flat and prod(lengths) == tensor.size else tensor


def _quant(tensor: Tensor, port: Port) -> Quant:
    """Return the output's scale and zero point, or a scale of 0 if they do not apply to this tensor.

    They apply if the tensor still has the declared integer type, or was only widened to int32.
    """
    if port.quant and tensor.dtype.kind == "f" and tensor.any() and not (tensor % 1).any():
        raise InputError(f"{tensor.shape} holds the {port.dtype} values of {port.name} as floats; keep their own type")
    return port.quant if port.quant and tensor.dtype.name in (port.dtype, "int32") else Quant(0)
