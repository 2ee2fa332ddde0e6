"""A frame beside the outputs that its export's file declares."""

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
    """Return the frame with the graph's quantisation, and with its names if the frame's own say nothing.

    A frame that the graph cannot have made is refused, unless it could come from a copy that was cut at its heads.
    """
    if not file or not file.outputs:
        return frame
    ports = _ports(frame, file.outputs)
    if ports is None:
        if _could_be_cut(frame.shapes, file.outputs):
            return frame
        declared = ", ".join(f"{each.name} {each.shape_text}" for each in file.outputs[:6])
        raise InputError(
            f"{file.name} gives {declared}{', ...' * (len(file.outputs) > 6)}, but the tensors are "
            f"{shapes_text(frame.shapes)}; give the file that made them, or a preset, as `model`"
        )
    tensors = list(map(_unflattened, frame.tensors, ports))
    frame = frame._replace(tensors=tensors, quant=tuple(map(_quant, tensors, ports)))
    if len(ports) == len(file.outputs) and all(port.alias for port in ports):
        return frame._replace(names=[str(port.alias) for port in ports])
    has_own_names = any(name_hints(frame.names)) or any(map(is_named, frame.names, (port.name for port in ports)))
    if has_own_names or len(ports) < len(file.outputs):
        return frame
    return frame._replace(names=[port.name for port in ports])


def is_declared(frame: Frame, file: ExportFile | None) -> bool:
    """Return True if these tensors are all of the graph's outputs."""
    return bool(file and len(frame.tensors) == len(file.outputs) and _ports(frame, file.outputs))


def _ports(frame: Frame, outputs: Sequence[Port]) -> list[Port] | None:
    """Return each tensor's output: that of its name, or else the first one left that has its shape."""
    names, left, found = frame.names or [""] * len(frame.tensors), list(outputs), {}
    for needs_name in (True, False):
        for at, (name, shape) in enumerate(zip(names, frame.shapes, strict=True)):
            fitting = [
                each for each in left if _could_be(shape, each) and (is_named(name, each.name) or not needs_name)
            ]
            if fitting and at not in found:
                found[at] = max(fitting, key=lambda each: len(each.name)) if needs_name else _closest(shape, fitting)
                left.remove(found[at])
    return [found[at] for at in sorted(found)] if len(found) == len(names) else None


def _closest(shape: Shape, ports: Sequence[Port]) -> Port:
    return min(ports, key=lambda port: len(port.shape or shape) != len(shape))


def _could_be(shape: Shape, output: Port) -> bool:
    """A runtime may reorder or join axes, add or drop axes of 1, and choose the batch."""
    if output.shape is None:
        return True
    fixed = [length for length in output.shape[len(output.shape) > 2 :] if length and length > 1]
    left = Counter(length for length in shape if length != 1)
    left.subtract(fixed)
    open_axes = output.shape[1:].count(None) + 1
    has_all = min(left.values(), default=0) >= 0 and left.total() <= open_axes
    return has_all or (None not in output.shape[1:] and prod(fixed) in (prod(shape), prod(shape[1:])))


def _could_be_cut(shapes: Sequence[Shape], outputs: Sequence[Port]) -> bool:
    """Return True for more grids of values than there are outputs, or for rows that are as many as an output's."""
    dense = {length for port in outputs for length in port.shape or () if length and length > LONGEST_LIST}
    are_grids = all(len(shape) > 2 for shape in shapes) and len(shapes) > len(outputs)
    return are_grids or any(dense.intersection(shape) for shape in shapes)


def _unflattened(tensor: Tensor, port: Port) -> Tensor:
    lengths = [length or 1 for length in port.shape or ()]
    is_flat = tensor.ndim == 1 < len(lengths) and all((port.shape or ())[1:])
    return tensor.reshape(lengths) if is_flat and prod(lengths) == tensor.size else tensor


def _quant(tensor: Tensor, port: Port) -> Quant:
    """Return a scale of 0, for none, if the runtime has changed the integers in any way but to widen them."""
    if port.quant and tensor.dtype.kind == "f" and tensor.any() and not (tensor % 1).any():
        raise InputError(f"{tensor.shape} holds the {port.dtype} values of {port.name} as floats; keep their own type")
    return port.quant if port.quant and tensor.dtype.name in (port.dtype, "int32") else Quant(0)
