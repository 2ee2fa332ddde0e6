"""`compare --tensors`."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, cycle
from typing import Any, NamedTuple

import numpy as np

from detectpp.cli import console
from detectpp.comparison.boxes import Tolerances
from detectpp.comparison.dumps import Dump, Entry, pair_tensors, sides
from detectpp.comparison.rows import RowDifference, row_difference
from detectpp.comparison.tensors import UNEXPLAINED, Aligned, Quant, aligned, difference
from detectpp.core import checks
from detectpp.decoding.frame import Frame
from detectpp.errors import InputError
from detectpp.io.tensors.headerless import RawForm
from detectpp.models.candidates import CandidateModels, candidate_models
from detectpp.streams.frames import MOST_TENSORS

_USUAL_ERROR = 0.05

Pair = tuple[Entry | None, Entry | None]


class Limits(NamedTuple):
    max_error: float | None  # if it was given, it holds for a detector's outputs too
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
    a, b = (Dump(path, raw) for path in paths)
    quants = [_quants(dump, quant) for dump in (a, b)]
    if quant and not any(quants):
        raise InputError("`quant` is for integer tensors, and there are none; leave it out")
    models, pairs = candidate_models(model, {}), pair_tensors(a.entries, b.entries)

    def align(ours: Entry, theirs: Entry) -> Aligned:
        return aligned(a[ours], b[theirs], (quants[0].get(ours), quants[1].get(theirs)))

    rows: list[dict[str, Any]] = []
    for ours, theirs in console.counted(pairs, len(pairs), "tensors", not quiet):
        row: dict[str, Any] = {"a": _described(ours), "b": _described(theirs)}
        if not (ours and theirs):
            row["faults"] = [f"{'B' if ours else 'A'} lacks it"]
        elif sides(ours) != sides(theirs):
            row["faults"] = [f"its shape is {theirs.shape} in B"]
        else:
            row |= difference(align(ours, theirs), _USUAL_ERROR if limits.max_error is None else limits.max_error)
        rows.append({"name": (row["a"] or row["b"])["name"], **row})
    for places in _possible_frames(pairs, rows):
        both = [(ours, align(ours, theirs)) for at in places for ours, theirs in [pairs[at]] if ours and theirs]
        if found := _on_rows(both, models):
            for at in found.tensors:
                _judge_by_rows(rows[places[at]], found, limits)
    first = next((row["name"] for row in rows if row["faults"]), None)
    report = {"passed": first is None, "first_to_part": first, "tensors": rows}
    console.say(json.dumps(report, indent=2) + "\n" if format == "json" else _table(rows))
    return int(first is not None)


def _possible_frames(pairs: Sequence[Pair], rows: Sequence[dict[str, Any]]) -> Iterator[list[int]]:
    """Yield the places of tensors that may be a detector's frame, and are not yet judged: all, or each file's."""
    by_file = defaultdict(list)
    for at, (ours, _) in enumerate(pairs):
        if ours and "error" in rows[at]:
            by_file[ours.path].append(at)
    for places in dict.fromkeys(map(tuple, [sorted(chain(*by_file.values())), *by_file.values()])):
        is_open = any(rows[at]["error"] for at in places) and not any("objects" in rows[at] for at in places)
        if is_open and len(places) <= MOST_TENSORS:
            yield list(places)


def _on_rows(both: Sequence[tuple[Entry, Aligned]], models: CandidateModels) -> RowDifference | None:
    ours = [pair.ours.astype(np.float32).reshape(entry.shape) for entry, pair in both]
    theirs = [pair.theirs.astype(np.float32, order="C").reshape(entry.shape) for entry, pair in both]
    return row_difference(Frame(ours, [entry.name for entry, _ in both]), theirs, models)


def _judge_by_rows(row: dict[str, Any], found: RowDifference, limits: Limits) -> None:
    """Replace a tensor's verdict with that on its frame's objects. What explains a failure is kept."""
    faults = found.faults(limits.of_rows)
    if limits.max_error is not None or row["not_finite"]:
        faults += row["faults"]
    elif faults:
        faults += [each for each in row["faults"] if not each.startswith(UNEXPLAINED)]
    row |= {"faults": faults, "objects": {key: value for key, value in found._asdict().items() if key != "tensors"}}


def _quants(dump: Dump, given: Sequence[str]) -> dict[Entry, Quant]:
    """`--quant` goes to the integer tensors in turn, and starts again with each frame."""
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


def _described(entry: Entry | None) -> dict[str, Any] | None:
    return {"name": entry.name, "shape": entry.shape, "dtype": entry.dtype} if entry else None


def _table(rows: Sequence[dict[str, Any]]) -> str:
    def cells(row: dict[str, Any]) -> list[str]:
        both = [side for side in (row["a"], row["b"]) if side]
        name, dtype = (" > ".join(dict.fromkeys(side[key] for side in both)) for key in ("name", "dtype"))
        forms = {"error": ".2%", "max_error": ".3g", "cosine": ".4f", "saturated": ".2%"}
        figures = ["-" if row.get(key) is None else format(row[key], form) for key, form in forms.items()]
        notes = [*(row["faults"] or ["close"]), *["B was transposed"] * row.get("transposed", False)]
        if objects := row.get("objects"):
            notes.append(
                "on {rows} rows of objects: median score drift {score_drift:.3f} and IoU {iou:.2f}".format(**objects)
            )
        if fitted := row.get("fitted_quant"):
            notes.append(f"fitted --quant {fitted.scale:.4g},{round(fitted.zero)}")
        return [name, "x".join(map(str, both[0]["shape"])), dtype, *figures, "; ".join(notes)]

    columns = ("tensor", "shape", "type", ">error", ">largest", ">cosine", ">saturated", "verdict")
    parted = [row for row in rows if row["faults"]]
    verdict = "Every tensor is close."
    if parted:
        verdict = f"{len(parted)} of {len(rows)} part. The first is {parted[0]['name']}: {parted[0]['faults'][0]}."
    return f"{console.table(columns, map(cells, rows), sys.stdout.isatty())}\n{console.plain(verdict)}\n"
