"""`inspect`."""

import json
import shlex
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from detectpp import arrays, checks, diagnosis
from detectpp.arrays import Array
from detectpp.cli import console
from detectpp.cli.model_options import Anchors, Classes, Families, ModelName, Storage, TensorsPerFrame, model_keys
from detectpp.cli.options import Headerless, Running, Space, Tensors, choice, option
from detectpp.cli.pictures import Pictures
from detectpp.decoder import Decoder
from detectpp.errors import InputError
from detectpp.frames import Frame, counter, frames
from detectpp.io.files import name_of
from detectpp.io.tensors import list_files, read_bundles
from detectpp.models import identify
from detectpp.models.axes import axes_of
from detectpp.models.identify import Candidate
from detectpp.models.reading import Reading

_EDGES = [0, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1]


def inspect(
    tensors: Tensors,
    model: ModelName = None,
    format: Annotated[str, choice("Of the report", ("table", "json"), "--format")] = "table",
    score: Annotated[float | None, option("The threshold that decode will use.", "--score", metavar="0.25")] = None,
    *,
    classes: Classes,
    pictures: Pictures,
    space: Space,
    storage: Storage,
    families: Families,
    headerless: Headerless,
    tensors_per_frame: TensorsPerFrame = None,
    anchors: Anchors,
    running: Running,
) -> None:
    """Say what some tensors are, what looks wrong, and how to decode them.

    It looks at the first frame. With --image, it also checks where the boxes fall.

    Example: detectpp inspect output.npy --image photo.jpg
    """
    checks.choice("format", format, ("table", "json"))
    keys = model_keys(tensors, classes, space, storage, families, anchors) | {"score_threshold": score}
    decoder = Decoder(model, device="numpy", **keys)
    bundles = read_bundles(list_files(tensors, bool(headerless.shape)), headerless.forms)
    frame = next(frames(bundles, counter(decoder.models, tensors_per_frame)), None)
    if not frame:
        raise InputError("stdin: holds no tensor")
    report = _report(decoder, frame, pictures)
    console.say(json.dumps(report, indent=2) + "\n" if format == "json" else _text(report))


def _report(decoder: Decoder, frame: Frame, pictures: Pictures) -> dict[str, Any]:
    notes, found, tensors = [], [], frame.arrays
    lacks_quant = any(array.dtype.kind != "f" for array in frame.arrays) and not decoder.models[0].quant
    try:
        tensors = [arrays.stored("a tensor", array) for array in frame.arrays]
        if lacks_quant:
            notes.append("integers mean nothing without `quant`, so only the shapes were read")
            tensors = [np.zeros(tensor.shape, np.float32) for tensor in tensors]
        found = identify.candidates(decoder.models, tensors)
        if not found:
            decoder.reading(tensors)
    except InputError as error:
        notes.append(str(error).partition("; `detectpp inspect`")[0])
    is_named = len(decoder.models) == 1
    best = found if is_named else identify.choices(found)
    decided = (found[0].reading if found else None) if is_named else identify.decided(best, frame.arrays)
    reading = decided or (best[0].reading if best else None)

    faults, histogram = list(diagnosis.value_faults(frame.arrays)), None
    if reading and reading.form.batch and not lacks_quant:
        (photo,) = pictures.photos(frame.paths, 0, 1)
        inputs, size = decoder.inputs(tensors, reading), photo.size if photo else None
        each = [diagnosis.faults(reading, inputs, size, image) for image in range(min(reading.form.batch, 32))]
        faults += {fault.kind: fault for found_in_one in each[::-1] for fault in found_in_one}.values()
        scores = diagnosis.best_scores(reading, tensors, 0)
        histogram = {"edges": _EDGES, "counts": np.histogram(scores.clip(0, 1), _EDGES)[0].tolist()}
        if not (scores > reading.model.score_threshold).any():
            notes.append(diagnosis.no_detections(reading, scores))
    if any(_are_detections(tensor) for tensor in frame.arrays) and not decided:
        notes.append(
            "rows of image, class, score and corners are detections already; see `detectpp draw` and `detectpp nms`"
        )
    elif found and not decided and not is_named:
        notes.append(
            "the tensors cannot decide; choose the model that they came from, or give its .cfg or a model file"
        )
    return {
        "tensors": [_tensor(frame, at, reading) for at in range(len(tensors))],
        "readings": [_reading(one) for one in found],
        "model": decided and decided.model.name,
        "choices": [one.name for one in best],
        "histogram": histogram,
        "faults": [{"kind": kind, "message": console.respelled(message)} for kind, message in faults],
        "notes": list(map(console.respelled, notes)),
        "commands": [_command(one, lacks_quant, is_named) for one in (best[:1] if decided else best)],
    }


def _are_detections(tensor: Array) -> bool:
    return tensor.shape[-1:] == (7,) and bool(tensor.size) and bool((tensor[..., :2] % 1 == 0).all())


def _tensor(frame: Frame, at: int, reading: Reading | None) -> dict[str, Any]:
    array = frame.arrays[at]
    finite = array[np.isfinite(array)]
    return {
        "source": name_of(frame.paths[at % len(frame.paths)]),
        "shape": list(array.shape),
        "dtype": array.dtype.name,
        "min": float(finite.min()) if finite.size else None,
        "max": float(finite.max()) if finite.size else None,
        "axes": axes_of(reading, at, array.shape) if reading else None,
    }


def _reading(candidate: Candidate) -> dict[str, Any]:
    form = candidate.reading and candidate.reading.form
    return {
        "model": candidate.name,
        "support": candidate.support.name.lower(),
        "form": form and form.kind,
        "classes": form.classes if form and form.kind != "listed rows" else None,
        "evidence": list(map(console.respelled, candidate.evidence)),
    }


def _command(candidate: Candidate, lacks_quant: bool, is_named: bool) -> str:
    """This run's own words as a `decode`, with what was settled."""
    words = sys.argv[2:]
    for at in reversed([at for at, word in enumerate(words) if word.partition("=")[0] == "--format"]):
        del words[at : at + 1 + ("=" not in words[at])]
    if candidate.reading and candidate.is_complete and not is_named:
        for settled in identify.as_options(candidate.reading):
            name, *value = console.respelled(settled).split()
            words += [] if name in words else [name, *value]
    elif not is_named:
        words += ["--model", candidate.name]
    if lacks_quant:
        words += ["--quant", "SCALE,ZERO"]
    if candidate.name == "ssd" and not any(word.startswith("--priors") for word in words):
        words += ["--priors", "FILE"]
    return shlex.join(["detectpp", "decode", *words])


def _text(report: dict[str, Any]) -> str:
    def table(columns: Sequence[str], rows: Sequence[Sequence[object]], styles: Sequence[str] = ()) -> str:
        return console.table(columns, rows, sys.stdout.isatty(), styles=styles)

    tensors = [
        (
            one["source"],
            f"{one['dtype']} {tuple(one['shape'])}",
            "-" if one["min"] is None else f"{one['min']:.4g} to {one['max']:.4g}",
            "; ".join(one["axes"] or ["not known"]),
        )
        for one in report["tensors"]
    ]
    readings = [
        (
            one["model"],
            one["support"],
            "; ".join(one["evidence"][-1 if one["support"] == "refuted" else 0 :]) or "the shapes fit",
        )
        for one in report["readings"]
        if one["model"] in report["choices"] or one["form"] or not report["choices"]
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
            (f"{_EDGES[at]:.2f} to {_EDGES[at + 1]:.2f}", counts[at], "█" * lengths[at]) for at in range(len(counts))
        ]
        parts.append(table(("best score", ">rows", "(log scale)"), bars))
    remarks = [("fault", fault["message"]) for fault in report["faults"]] + [("note", note) for note in report["notes"]]
    parts.append("".join(f"{kind}: {message}\n" for kind, message in remarks) or "Nothing looks wrong.\n")
    if report["commands"]:
        lines = "".join(f"  {console.plain(command)}\n" for command in report["commands"])
        parts.append(("Next, one of:\n" if len(report["commands"]) > 1 else "Next:\n") + lines)
    return "\n".join(filter(None, parts))
