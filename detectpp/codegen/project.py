"""Renders the files of a generated decoder: the decoder, a demo, a README and, given a frame, a self-test."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2
import numpy as np

from detectpp.codegen import description
from detectpp.codegen.expressions import Expr
from detectpp.codegen.functions import in_usual_order
from detectpp.codegen.languages import PRINTERS
from detectpp.codegen.languages.printer import INDENT, WIDTH, Printer
from detectpp.codegen.program import Program
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size, size_text
from detectpp.detections import Detections

_FILES = {
    "c": ("decoder.c", "decoder.h", "main.c", "test/self_test.c"),
    "js": ("decoder.mjs", "main.mjs", "test/self_test.mjs"),
    "python": ("decoder.py", "main.py", "test/self_test.py"),
}
"""The decoder comes first, because the other files depend on what the printer recorded for it."""


class Example(NamedTuple):
    """The data of a self-test: one image's tensors, its photo's size, and the detections that `decode` gives."""

    tensors: Sequence[Array]
    photo: Size
    detections: Detections

    def rows(self) -> list[list[float]]:
        """Return for each object: class, score, corners, any oriented box, any keypoints' x and y, any mask's area."""
        detections = self.detections
        columns = [detections.class_ids, detections.scores, detections.xyxy, detections.obb]
        columns.append(None if detections.keypoints is None else detections.keypoints[..., :2])
        columns.append(None if detections.masks is None else detections.masks.sum((1, 2)))
        rows = zip(*(column for column in columns if column is not None), strict=True)
        return [[round(float(value), 4) for part in row for value in np.ravel(part)] for row in rows]


def files_of(program: Program, language: str, example: Example | None) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each file."""
    printer, reading = PRINTERS[language](), program.reading
    space = {"input_size": reading.input_size and size_text(reading.input_size), "resize": reading.resize}
    if reading.spec.resized_size:
        space["resized_size"] = size_text(reading.spec.resized_size)
    context = {
        "p": program,
        "printer": printer,
        "code": printer.code,
        "call": printer.call,
        "needs": _needs,
        "example": example,
        "language": language,
        "title": description.title(program),
        "facts": description.facts(program),
        "licence": description.LICENCE,
        "labels": [printer.string(name or str(index)) for index, name in enumerate(reading.names)],
        "space": space,
        "space_json": json.dumps(space)[1:-1],
    }
    environment = _environment(printer)
    for name in (*_FILES[language], "README.md"):
        if example or not name.startswith("test/"):
            template = "README.md" if name == "README.md" else f"{language}/{name.removeprefix('test/')}"
            lines = environment.get_template(f"{template}.jinja").render(context).splitlines()
            wrapped = lines if name == "README.md" else [part for line in lines for part in printer.wrapped(line)]
            yield name, ("\n".join(wrapped) + "\n").encode()
    if example:
        for index, tensor in enumerate(example.tensors):
            yield f"test/output{index}.raw", tensor.astype(tensor.dtype.newbyteorder("<")).tobytes()


def _needs(*calls: Expr | None, without: Sequence[str] = ()) -> list[Expr]:
    """Return the variables that these calls pass. A template's function that makes the calls must take them."""
    names = [node for call in calls if call for node in call.walk() if node.op == "name"]
    return in_usual_order([name for name in names if name.value not in without])


def _packed(items: Sequence[object], depth: int = 1) -> str:
    """Return the items as indented lines, with a comma after each item and as many on a line as fit."""
    lines = [""]
    for item in items:
        if lines[-1] and len(f"{INDENT * depth}{lines[-1]} {item},") > WIDTH:
            lines.append("")
        lines[-1] = f"{lines[-1]} {item},".lstrip()
    return textwrap.indent("\n".join(lines), INDENT * depth, lambda _: True)


def _environment(printer: Printer) -> jinja2.Environment:
    loader = jinja2.PackageLoader("detectpp.codegen")
    environment = jinja2.Environment(
        loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"packed": _packed, "code": printer.code}
    return environment
