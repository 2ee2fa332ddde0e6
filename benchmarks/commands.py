"""Races of whole processes, against a script. Both run from compiled bytecode, with warm caches."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image

from decoding import IOU, channels_first
from harness import Call, Race
from places import Place
from workloads import Draw

_SCRATCH = tempfile.TemporaryDirectory()
_ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
_PHOTO = Path(__file__).parents[1] / "examples/data/astronaut.png"
_SIDE = 640


def _inputs(draw: Draw, frames: int, has_weak_boxes: bool) -> Path:
    """A folder with `dumps` and `photos`, and an empty `out`."""
    folder = Path(tempfile.mkdtemp(dir=_SCRATCH.name))
    objects = draw.between(100, 200) if has_weak_boxes else draw.between(3, 30)
    rows = channels_first(*draw.frame("yolov8", "rows", _SIDE, 80, objects))
    if has_weak_boxes:
        rows[0, 4:] *= 0.003 ** draw.rng.random((80, 1))
    np.save(folder / "x.npy", rows)
    Image.open(_PHOTO).convert("RGB").resize((_SIDE, _SIDE)).save(folder / "x.jpg")
    for name in ("dumps", "photos", "out"):
        (folder / name).mkdir()
    for number in range(frames):
        os.link(folder / "x.npy", folder / f"dumps/{number}.npy")
        os.link(folder / "x.jpg", folder / f"photos/{number}.jpg")
    return folder


def _count(folder: Path, form: str, command: list[str]) -> int:
    """Run it, and count the boxes, or the pictures, that it wrote."""
    piped = [*(folder / "dumps").iterdir()] if "-" in command else [os.devnull]
    with subprocess.Popen(["cat", *piped], stdout=subprocess.PIPE) as cat:
        text = subprocess.check_output([sys.executable, *command], stdin=cat.stdout, env=_ENVIRONMENT, text=True)
    files = [*(folder / "out").glob("*.txt"), *(folder / "out").glob("*.jpg")]
    counts = [file.read_text().count("\n") if form == "yolo" else 1 for file in files]
    for file in (folder / "out").iterdir():
        file.unlink()
    if form == "csv":
        return sum(line[0].isdigit() for line in text.splitlines())
    return len(json.loads(text)) if form == "coco" else sum(counts) + text.count('"score"')


def process(draw: Draw, place: Place, source: str, form: str, count: int, score: float = 0.25) -> Race:
    folder = _inputs(draw, count, has_weak_boxes=score < 0.01)
    where = {"a file": str(folder / "x.npy"), "a folder": str(folder / "dumps"), "a pipe": "-"}[source]
    out, photos = str(folder / "out"), str(folder / "photos")
    options = {"yolo": ["-o", f"{out}/"], "jpg": ["--images", photos, "-o", f"{out}/"]}
    ours = ["-m", "detectpp", "decode", where, "-m", "yolov8", "--iou", str(IOU), "--device", place.device, "--quiet"]
    ours += ["--score", str(score)]

    def script() -> Call:
        program = str(import_module("script_peer").__file__)
        return partial(_count, folder, form, [program, where, form, out, photos, str(score)])

    return Race(
        f"{source} to {form}, {count:,} frame{'s' * (count > 1)} at a score of {score}",
        partial(_count, folder, form, [*ours, "--format", form, *options.get(form, ())]),
        {"the script": script},
        np.testing.assert_equal,
        seconds=0.5,
    )


FRAME_RACES: dict[str, Callable[[Draw, Place], Race]] = {
    "process": partial(process, source="a file", form="jsonl", count=1)
}
JOB_RACES: dict[str, Callable[[Draw, Place], Race]] = {
    "folder": partial(process, source="a folder", form="jsonl", count=5000),
    "low score": partial(process, source="a folder", form="jsonl", count=1000, score=0.001),
    "pipe": partial(process, source="a pipe", form="jsonl", count=1000),
    "drawing": partial(process, source="a folder", form="jpg", count=500),
}
FORMAT_RACES: dict[str, Callable[[Draw, Place], Race]] = {
    form: partial(process, source="a folder", form=form, count=2000) for form in ("json", "coco", "csv", "yolo")
}
