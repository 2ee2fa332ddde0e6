"""The `inspect` command, which reports what some tensors are and how to decode them."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
import typer

from detectpp.cli import console
from detectpp.cli.inspect_export import holds_export, show_export
from detectpp.cli.model_options import Anchors, Classes, Force, ModelName, Rows, Storage, TensorsPerFrame, model_keys
from detectpp.cli.next_command import NextCommand
from detectpp.cli.options import Filtering, Headerless, Running, Space, Tensors, choice, option
from detectpp.cli.pictures import Pictures
from detectpp.core import checks
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.diagnosis.report import MOST_IMAGES, SCORE_EDGES, Report
from detectpp.errors import InputError, about
from detectpp.evidence.findings import Fault, Finding
from detectpp.io.files import STANDARD, Guard, Output, name_of
from detectpp.io.tensors.reader import inside, list_files
from detectpp.models.candidates import candidate_models
from detectpp.streams.dumps import read_frames
from detectpp.streams.frames import FileFrame


def inspect(
    context: typer.Context,
    tensors: Tensors,
    model: ModelName = None,
    format: Annotated[str, choice("Report format", ("table", "json"), "--format")] = "table",
    output: Annotated[
        str | None,
        option(
            "Pinned model file to write, or - to print it instead of the report.",
            "--output",
            "-o",
            metavar="MODEL.toml",
        ),
    ] = None,
    *,
    classes: Classes,
    pictures: Pictures,
    space: Space,
    filtering: Filtering,
    storage: Storage,
    rows: Rows,
    headerless: Headerless,
    tensors_per_frame: TensorsPerFrame = None,
    force: Force = False,
    anchors: Anchors,
    running: Running,
) -> None:
    """Say what some tensors are, what looks wrong, and how to decode them.

    It examines up to 200 images. With --image, it also checks where the boxes fall. With -o, it writes a pinned model
    file, which holds every choice and the options given here, so that decode needs only the photo. Given an export's
    file (such as an .onnx) instead of tensors, it shows that file's inputs, outputs and metadata.

    Example: detectpp inspect dumps/ --model yolov8 -o model.toml
    """
    checks.choice("format", format, ("table", "json"))
    if len(tensors) == 1 and holds_export(tensors[0]) and not model:
        if output:
            raise InputError(f"a file is pinned from a frame; give some tensors, and {tensors[0]} as `model`")
        return show_export(tensors[0], format)
    models = candidate_models(model, model_keys(tensors, classes, space, filtering, storage, rows, anchors))
    forms = headerless.forms or models.raw_forms
    files = list_files(tensors, forms)
    pictures.expect(files)
    report = Report(models)
    paths = _add_frames(report, read_frames(files, forms, models, tensors_per_frame), pictures)
    next_command = NextCommand(context, sys.argv[2:])
    data = _as_data(report, paths[report.frame.source], next_command)
    try:
        if output:
            guard = Guard([*inside(files), model, *models.files, *pictures.paths])
            with about(report.frame.source):
                text = report.pinned_text(force)
            with Output(output, guard) as file:
                file.write(text.encode())
            data["commands"] = [next_command.with_pinned_file(output)]
    finally:
        if output != STANDARD:
            console.say(json.dumps(data, indent=2) + "\n" if format == "json" else _report_text(data))


def _add_frames(report: Report, frames: Iterator[FileFrame], pictures: Pictures) -> dict[str, list[str]]:
    """Add frames to the report, and return the files of each frame by its source.

    An error in the first frame is raised. An error in a later frame becomes a fault in the report.
    """
    paths: dict[str, list[str]] = {}
    try:
        for frame, frame_paths in frames:
            with about(frame.source):
                report.add(frame, partial(_photo_size, pictures, frame_paths, report.images))
            paths[frame.source] = frame_paths
            if report.images >= MOST_IMAGES:
                break
    except InputError as error:
        if not paths:
            raise
        report.faults.setdefault(Fault.WRONG_SHAPE, Finding(str(error), fault=Fault.WRONG_SHAPE))
    return paths


def _photo_size(pictures: Pictures, paths: list[str], first: int, image: int, batch: int) -> Size | None:
    photo = pictures.photos(paths, first, batch)[image]
    return photo.size if photo else None


def _as_data(report: Report, paths: list[str], next_command: NextCommand) -> dict[str, Any]:
    """Return the report as `--format json` prints it."""
    summary = report.summary()
    commands = [next_command.with_options(options) for options in summary.choices.values() if options is not None]
    return {
        "images": report.images,
        "tensors": [
            _tensor(tensor, paths[index % len(paths)]) | {"axes": summary.axes[index]}
            for index, tensor in enumerate(report.frame.tensors)
        ],
        "readings": [
            reading | {"evidence": list(map(console.respelled, reading["evidence"]))} for reading in summary.readings
        ],
        "model": summary.model,
        "choices": list(summary.choices),
        "histogram": summary.histogram and {"edges": SCORE_EDGES, "counts": summary.histogram},
        "faults": list(map(_finding, report.faults.values())),
        "hints": [_finding(hint) | {"images": images} for hint, images in summary.hints],
        "notes": list(map(console.respelled, summary.notes)),
        "commands": list(dict.fromkeys(commands)),
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {"kind": finding.fault, "message": console.respelled(finding.message)}


def _tensor(array: Array, path: str) -> dict[str, Any]:
    """Return a tensor's source, shape, type and range of finite values."""
    finite = array[np.isfinite(array)]
    return {
        "source": name_of(path),
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "min": float(finite.min()) if finite.size else None,
        "max": float(finite.max()) if finite.size else None,
    }


def _report_text(report: dict[str, Any]) -> str:
    """Return the report as tables and lines of text."""

    def table(columns: Sequence[str], rows: Sequence[Sequence[object]], styles: Sequence[str] = ()) -> str:
        return console.table(columns, rows, sys.stdout.isatty(), styles=styles)

    tensors = [
        (
            tensor["source"],
            f"{tensor['dtype']} {tuple(tensor['shape'])}",
            "-" if tensor["min"] is None else f"{tensor['min']:.4g} to {tensor['max']:.4g}",
            "; ".join(tensor["axes"] or ["not known"]),
        )
        for tensor in report["tensors"]
    ]
    readings = [
        (reading["model"], reading["support"], "; ".join(reading["evidence"]) or "the shapes fit")
        for reading in report["readings"]
    ]
    styles = ["green" if name in report["choices"] else "dim" for name, *_ in readings]
    parts = [
        table(("tensor", "type", "range", "axes"), tensors),
        table(("reading", "support", "evidence"), readings, styles),
    ]
    if report["histogram"]:
        counts = report["histogram"]["counts"]
        lengths = np.ceil(30 * np.log1p(counts) / np.log1p(max(*counts, 1))).astype(int)
        bars = [
            (f"{SCORE_EDGES[index]:.2f} to {SCORE_EDGES[index + 1]:.2f}", counts[index], "█" * lengths[index])
            for index in range(len(counts))
        ]
        parts.append(table(("best score", ">rows", "(log scale)"), bars))
    lines = [f"fault: {fault['message']}" for fault in report["faults"]]
    lines += [f"hint, in {hint['images']} of {report['images']} images: {hint['message']}" for hint in report["hints"]]
    lines += [f"note: {note}" for note in report["notes"]]
    if report["images"] >= MOST_IMAGES:
        lines.append(f"note: only the first {MOST_IMAGES} images are examined")
    parts.append("\n".join(lines or ["Nothing looks wrong."]) + "\n")
    if report["commands"]:
        commands = "".join(f"  {console.plain(command)}\n" for command in report["commands"])
        parts.append(("Next, one of:\n" if len(report["commands"]) > 1 else "Next:\n") + commands)
    return "\n".join(filter(None, parts))
