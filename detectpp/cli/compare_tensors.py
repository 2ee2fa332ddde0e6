"""Implements `compare --tensors`, which compares two dumps tensor by tensor."""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, cycle
from typing import Any, NamedTuple

import numpy as np

from detectpp.cli import console
from detectpp.comparison.boxes import Tolerances
from detectpp.comparison.dumps import Dump, Entry, pair_tensors, sides
from detectpp.comparison.rows import RowDifference, row_difference
from detectpp.comparison.tensors import UNEXPLAINED, Aligned, aligned, difference
from detectpp.core import checks
from detectpp.core.vocabulary import Quant
from detectpp.decoding.frame import Frame
from detectpp.errors import InputError
from detectpp.io.tensors.headerless import RawForm
from detectpp.models.candidates import CandidateModels, candidate_models
from detectpp.streams.frames import MOST_TENSORS

_DEFAULT_MAX_ERROR = 0.05

Pair = tuple[Entry | None, Entry | None]


class Limits(NamedTuple):
    """The tolerances for whole tensors, and for the rows that hold a detector's objects."""

    max_error: float | None  # if the user gave it, it applies to a detector's outputs too
    of_rows: Tolerances


def compare_tensors(
    paths: tuple[str, str],
    raw: Sequence[RawForm],
    quant: Sequence[str],
    model: str | None,
    limits: Limits,
    format: str,
    quiet: bool,
) -> int:
    """Compare the dumps A and B, print the report, and return the exit status."""
    a, b = (Dump(path, raw) for path in paths)
    quants = [_quants(dump, quant) for dump in (a, b)]
    if quant and not any(quants):
        raise InputError("`quant` is for integer tensors, and there are none; leave it out")
    models, pairs = candidate_models(model, {}), pair_tensors(a.entries, b.entries)

    def align(entry_a: Entry, entry_b: Entry) -> Aligned:
        return aligned(a[entry_a], b[entry_b], (quants[0].get(entry_a), quants[1].get(entry_b)))

    max_error = _DEFAULT_MAX_ERROR if limits.max_error is None else limits.max_error
    rows = [_report_row(pair, align, max_error) for pair in console.counted(pairs, len(pairs), "tensors", not quiet)]
    for indices in _possible_frames(pairs, rows):
        frame_pairs = [pairs[index] for index in indices]
        both = [(entry_a, align(entry_a, entry_b)) for entry_a, entry_b in frame_pairs if entry_a and entry_b]
        if objects := _compare_object_rows(both, models):
            for tensor_index in objects.tensors:
                _judge_by_rows(rows[indices[tensor_index]], objects, limits)
    first = next((row["name"] for row in rows if row["faults"]), None)
    report = {"passed": first is None, "first_to_part": first, "tensors": rows}
    console.say(json.dumps(report, indent=2) + "\n" if format == "json" else _table(rows))
    return int(first is not None)


def _report_row(pair: Pair, align: Callable[[Entry, Entry], Aligned], max_error: float) -> dict[str, Any]:
    """Compare one pair of tensors, and return its row of the report."""
    entry_a, entry_b = pair
    row: dict[str, Any] = {"a": _entry_json(entry_a), "b": _entry_json(entry_b)}
    if not (entry_a and entry_b):
        row["faults"] = [f"{'B' if entry_a else 'A'} lacks it"]
    elif sides(entry_a) != sides(entry_b):
        row["faults"] = [f"its shape is {entry_b.shape} in B"]
    else:
        row |= difference(align(entry_a, entry_b), max_error)
    return {"name": (row["a"] or row["b"])["name"], **row}


def _possible_frames(pairs: Sequence[Pair], rows: Sequence[dict[str, Any]]) -> Iterator[list[int]]:
    """Yield the indices of tensors that may be a detector's frame: first all tensors, then those of each file.

    A group is skipped if its tensors are identical in A and B, or if one was already judged by its objects.
    """
    by_file = defaultdict(list)
    for index, (entry_a, _) in enumerate(pairs):
        if entry_a and "error" in rows[index]:
            by_file[entry_a.path].append(index)
    for indices in dict.fromkeys(map(tuple, [sorted(chain(*by_file.values())), *by_file.values()])):
        needs_judging = any(rows[index]["error"] for index in indices) and not any(
            "objects" in rows[index] for index in indices
        )
        if needs_judging and len(indices) <= MOST_TENSORS:
            yield list(indices)


def _compare_object_rows(both: Sequence[tuple[Entry, Aligned]], models: CandidateModels) -> RowDifference | None:
    """Compare the rows that hold objects. Return None if the tensors cannot be compared as a detector's frame."""
    tensors_a = [pair.ours.astype(np.float32).reshape(entry.shape) for entry, pair in both]
    tensors_b = [pair.theirs.astype(np.float32, order="C").reshape(entry.shape) for entry, pair in both]
    return row_difference(Frame(tensors_a, [entry.name for entry, _ in both]), tensors_b, models)


def _judge_by_rows(row: dict[str, Any], objects: RowDifference, limits: Limits) -> None:
    """Replace a tensor's verdict with the verdict on its frame's objects. Keep any fault that explains a failure."""
    faults = objects.faults(limits.of_rows)
    if limits.max_error is not None or row["not_finite"]:
        faults += row["faults"]
    elif faults:
        faults += [fault for fault in row["faults"] if not fault.startswith(UNEXPLAINED)]
    row |= {"faults": faults, "objects": {key: value for key, value in objects._asdict().items() if key != "tensors"}}


def _quants(dump: Dump, given: Sequence[str]) -> dict[Entry, Quant]:
    """Return the quantisation of each integer tensor.

    The `--quant` values apply in order, and repeat for each frame.
    """
    quants = []
    for text in given:
        if len(parts := checks.items(text)) != 2:
            checks.refuse("quant", text, "SCALE,ZERO")
        quants.append(Quant(checks.positive("quant", parts[0]), checks.number("quant", parts[1])))
    integers = [entry for entry in dump.entries if "int" in entry.dtype]
    if quants and len(integers) % len(quants):
        raise InputError(
            f"there are {len(quants)} of `quant` for {len(integers)} integer tensors; give one, or one each"
        )
    return dict(zip(integers, cycle(quants)))


def _entry_json(entry: Entry | None) -> dict[str, Any] | None:
    return {"name": entry.name, "shape": entry.shape, "dtype": entry.dtype} if entry else None


def _table(rows: Sequence[dict[str, Any]]) -> str:
    """Return the report as a table and a one-line verdict."""

    def cells(row: dict[str, Any]) -> list[str]:
        both = [side for side in (row["a"], row["b"]) if side]
        name, dtype = (" > ".join(dict.fromkeys(side[key] for side in both)) for key in ("name", "dtype"))
        forms = {"error": ".2%", "max_error": ".3g", "cosine": ".4f", "saturated": ".2%"}
        figures = ["-" if row.get(key) is None else format(row[key], form) for key, form in forms.items()]
        notes = list(row["faults"] or ["close"])
        if row.get("transposed"):
            notes.append("B was transposed")
        if objects := row.get("objects"):
            notes.append(
                "on {rows} rows of objects: median score drift {score_drift:.3f} and IoU {iou:.2f}".format(**objects)
            )
        if fitted := row.get("fitted_quant"):
            notes.append(f"fitted --quant {fitted.scale:.4g},{round(fitted.zero_point)}")
        return [name, "x".join(map(str, both[0]["shape"])), dtype, *figures, "; ".join(notes)]

    columns = ("tensor", "shape", "type", ">error", ">largest", ">cosine", ">saturated", "verdict")
    differing = [row for row in rows if row["faults"]]
    verdict = "Every tensor is close."
    if differing:
        verdict = (
            f"{len(differing)} of {len(rows)} differ. The first is {differing[0]['name']}: {differing[0]['faults'][0]}."
        )
    return f"{console.table(columns, map(cells, rows), sys.stdout.isatty())}\n{console.plain(verdict)}\n"
