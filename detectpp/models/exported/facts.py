"""`ExportFile`: the facts that a graph and its metadata give, whatever their format."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from detectpp.core.checks import CHANNELS
from detectpp.core.geometry import Size
from detectpp.core.vocabulary import Activation, BoxForm
from detectpp.errors import InputError
from detectpp.io.tensors.headerless import RawForm, raw_dtype
from detectpp.models import keys
from detectpp.models.exported.graph import Graph, Port
from detectpp.models.labels import Labels, parsing
from detectpp.models.spec import Level, ModelSpec

_TASKS = {"detect": "boxes", "pose": "pose", "segment": "segment", "obb": "oriented"}
_STRIDES = (4, 8, 16, 32, 64, 128)


class ExportFile(NamedTuple):
    paths: tuple[Path, ...]  # that were read
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]  # in the graph's order. Metadata alone declares none
    options: dict[str, Any]  # checked keys
    task: str | None = None
    has_queries: bool | None = None  # whether the head is a transformer's
    has_nms: bool = False  # the graph's list is finished: NMS has run, or the head needs none
    has_damaged_labels: bool = False

    @property
    def name(self) -> str:
        return self.paths[0].name

    @property
    def raw_forms(self) -> list[RawForm]:
        """The outputs of a fixed shape, in their own type or dequantised, by their names or else by their sizes."""
        forms = []
        for port in self.outputs:
            for dtype in dict.fromkeys([port.dtype, "float32"]) if port.shape and all(port.shape[1:]) else ():
                with suppress(InputError):  # it has no type that kernels read
                    shape = tuple(length or 1 for length in port.shape or ())
                    forms.append(RawForm(shape, raw_dtype(str(dtype)), port.name, is_stated=False))
        return forms + [form._replace(name=None) for form in forms]

    def allows(self, spec: ModelSpec) -> bool:
        """Return True if a preset could be this model. Only Ultralytics states a task, and its grids give sides."""
        if not self.task:
            return True
        has_queries = spec.selection.nms == "none"
        is_alike = spec.score.activation == Activation.SIGMOID if has_queries else spec.box.form == BoxForm.SIDES
        return spec.task == self.task and self.has_queries in (None, has_queries) and is_alike


def facts_of(graph: Graph, paths: Sequence[Path]) -> ExportFile:
    said = graph.metadata
    task = str(said.get("task", ""))
    if task and task not in _TASKS and "stride" in said:
        raise InputError(f"its task is {task!r}, which gives no boxes; expected {', '.join(_TASKS)}")
    arguments = said["args"] if isinstance(said.get("args"), Mapping) else {}
    size = _input_size(graph.inputs) if graph.inputs else None if arguments.get("dynamic") else said.get("imgsz")
    options = {"input_size": size, "labels": _labels(said.get("names"))}
    if isinstance(points := said.get("kpt_shape"), list | tuple) and len(points) == 2:
        options["keypoints"], options["keypoint_size"] = points
    options = keys.checked(options)
    if size and said.get("stride") in _STRIDES:
        options |= keys.checked({"strides": _strides(options["input_size"], said["stride"], graph.outputs)})
    return ExportFile(
        tuple(paths),
        graph.inputs,
        graph.outputs,
        options,
        _TASKS.get(task),
        _has_queries(said, has_grids="strides" in options),
        has_nms=arguments.get("nms") is True or said.get("end2end") is True,
        has_damaged_labels=bool(said.get("names")) and "labels" not in options,
    )


def _input_size(inputs: Sequence[Port]) -> Size | None:
    """Return the size of the first input that is a picture, with its channels first or last. None if it is dynamic."""
    for shape in (port.shape for port in inputs):
        if shape and len(shape) in (3, 4) and (shape[-3] in CHANNELS or shape[-1] in CHANNELS):
            height, width = shape[-2:] if shape[-3] in CHANNELS else shape[-3:-1]
            return (height, width) if height and width else None
    return None


def _labels(names: Any) -> Labels | None:
    numbered = names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list | tuple) else ()
    with suppress(InputError):
        return Labels(parsing.from_numbered((number, str(name)) for number, name in numbered))
    return None


def _has_queries(said: Mapping[str, Any], has_grids: bool) -> bool | None:
    """An older file does not name its head, but its description names the model."""
    if "head" in said:
        return "DETR" in str(said["head"]).upper()
    model = str(said.get("description", "")).partition(" model")[0].upper()
    return True if "DETR" in model else False if has_grids or "YOLO" in model else None


def _strides(size: Size, largest: int, outputs: Sequence[Port]) -> tuple[int, ...] | None:
    """The file has only the largest. The others are those whose cells add up to an output's rows, if any do."""
    lengths = {length for output in outputs for length in output.shape or ()}
    stop = _STRIDES.index(largest) + 1
    sets = (_STRIDES[first:stop] for first in range(stop - 1))
    return next((own for own in sets if sum(prod(Level(each).grid(size)) for each in own) in lengths), None)
