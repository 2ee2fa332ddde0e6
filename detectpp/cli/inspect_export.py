"""Shows what an export's own file says about the model, for `inspect model.onnx`."""

import json
import os
import sys
from typing import Any

from detectpp.cli import console
from detectpp.core.geometry import size_text
from detectpp.core.shell import command_line
from detectpp.errors import InputError
from detectpp.io.tensors.reader import list_files
from detectpp.models.exported import SUFFIXES, has_export_suffix, read_export
from detectpp.models.exported.facts import ExportFile
from detectpp.models.exported.graph import Port

_MAX_LABELS_SHOWN = 8


def holds_export(path: str) -> bool:
    """Return True for an export's file, or for a folder that has one and no tensors but perhaps its weights."""
    if not os.path.isdir(path):
        return has_export_suffix(path)
    try:
        has_tensors = not all(file.endswith(".bin") for file in list_files([path]))
    except InputError:
        has_tensors = False
    return not has_tensors and any(name.lower().endswith(SUFFIXES) for name in os.listdir(path))  # noqa: PTH208


def show_export(path: str, format: str) -> None:
    """Print the inputs, outputs and facts of an export's file, as tables or as JSON."""
    file = read_export(path)
    facts = _facts(file)
    if format == "json":
        ports = {side: [port._asdict() for port in getattr(file, side)] for side in ("inputs", "outputs")}
        return console.say(json.dumps({"files": list(map(str, file.paths)), **ports, "facts": facts}, indent=2) + "\n")
    ports_rows = [*(_row("input", port) for port in file.inputs), *(_row("output", port) for port in file.outputs)]
    fact_rows = [(name, _value_text(value)) for name, value in facts.items()]
    parts = [
        console.table(("", "tensor", "type", "quant"), ports_rows, sys.stdout.isatty()),
        console.table(("fact", "value"), fact_rows, sys.stdout.isatty()),
        f"Next:\n  {console.plain(command_line(['detectpp', 'decode', 'TENSOR', '--model', path]))}\n",
    ]
    return console.say("\n".join(filter(None, parts)))


def _facts(file: ExportFile) -> dict[str, Any]:
    """Return what the file states about the model, by name."""
    facts = {"task": file.task, **file.options, "finished_list": file.has_nms or None}
    facts["input_size"] = size_text(facts["input_size"]) if "input_size" in facts else "dynamic, or not stated"
    if "labels" in facts:
        facts["labels"] = facts["labels"].names
    elif file.has_damaged_labels:
        facts["labels"] = "damaged"
    return {name: value for name, value in facts.items() if value is not None}


def _row(side: str, port: Port) -> tuple[str, ...]:
    quant = f"{port.quant.scale:.9g},{port.quant.zero_point:g}" if port.quant else ""
    return side, port.name, f"{port.dtype or '?'} {port.shape_text}", quant


def _value_text(value: Any) -> str:
    if not isinstance(value, tuple):
        return "yes" if value is True else str(value)
    more = f" and {len(value) - _MAX_LABELS_SHOWN} more" if len(value) > _MAX_LABELS_SHOWN else ""
    return ", ".join(map(str, value[:_MAX_LABELS_SHOWN])) + more
