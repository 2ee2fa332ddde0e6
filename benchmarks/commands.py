"""Benchmarks the whole command against `script_peer.py`. Both run from compiled bytecode, with warm caches."""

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

from backends import Backend
from decoding import IOU, channels_first
from detectpp import Decoder
from detectpp.devices.drivers import installed
from harness import Benchmark, Call
from workloads import Sampler

_SCRATCH = tempfile.TemporaryDirectory()
_ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
_PHOTO = Path(__file__).parents[1] / "examples/data/astronaut.png"
_SIDE = 640
_ONLY_START = "import numpy, typer, pyopencl as cl; cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()))"


def _inputs(sampler: Sampler, frames: int, has_weak_boxes: bool) -> Path:
    """Create a folder that holds `dumps`, `photos` and an empty `out`, and return its path."""
    folder = Path(tempfile.mkdtemp(dir=_SCRATCH.name))
    objects = sampler.between(100, 200) if has_weak_boxes else sampler.between(3, 30)
    rows = channels_first(*sampler.frame("yolov8", "rows", _SIDE, 80, objects))
    if has_weak_boxes:
        rows[0, 4:] *= 0.003 ** sampler.rng.random((80, 1))
    np.save(folder / "x.npy", rows)
    Image.open(_PHOTO).convert("RGB").resize((_SIDE, _SIDE)).save(folder / "x.jpg")
    for name in ("dumps", "photos", "out"):
        (folder / name).mkdir()
    for number in range(frames):
        os.link(folder / "x.npy", folder / f"dumps/{number}.npy")
        os.link(folder / "x.jpg", folder / f"photos/{number}.jpg")
    return folder


def _run_and_count(folder: Path, form: str, command: list[str]) -> int:
    """Run a Python command, and return the number of boxes or pictures that it wrote."""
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


def _decode(backend: Backend, *arguments: str) -> list[str]:
    """Return Python's arguments for the command."""
    return ["-m", "detectpp", "decode", *arguments, "--device", backend.device, "--quiet"]


def process(sampler: Sampler, backend: Backend, source: str, form: str, count: int, score: float = 0.25) -> Benchmark:
    """Return a benchmark that decodes `count` frames from `source`, and writes them in the format `form`."""
    folder = _inputs(sampler, count, has_weak_boxes=score < 0.01)
    input_argument = {"a file": str(folder / "x.npy"), "a folder": str(folder / "dumps"), "a pipe": "-"}[source]
    out, photos = str(folder / "out"), str(folder / "photos")
    options = {"yolo": ["-o", f"{out}/"], "jpg": ["--images", photos, "-o", f"{out}/"]}
    ours = _decode(backend, input_argument, "-m", "yolov8", "--iou", str(IOU), "--score", str(score))

    def script() -> Call:
        program = str(import_module("script_peer").__file__)
        return partial(_run_and_count, folder, form, [program, input_argument, form, out, photos, str(score)])

    return Benchmark(
        f"{source} to {form}, {count:,} frame{'s' * (count > 1)} at a score of {score}",
        partial(_run_and_count, folder, form, [*ours, "--format", form, *options.get(form, ())]),
        {"the script": script},
        np.testing.assert_equal,
        seconds=3,  # a few runs in each round, since one run can be a tenth off
    )


def start_up(sampler: Sampler, backend: Backend) -> Benchmark:
    """Return a benchmark of one frame with a pinned model, against a program that only starts what that needs.

    So the ratio is the share of the command's time that is not detectpp's own.
    """
    folder = _inputs(sampler, 0, has_weak_boxes=False)
    frame, model = str(folder / "x.npy"), str(folder / "pinned.toml")
    decoder = Decoder("yolov8", device=backend.device)
    decoder(np.load(frame))
    decoder.save(model)

    def run(command: list[str], **variables: str) -> int:
        return len(subprocess.check_output([sys.executable, *command], env=_ENVIRONMENT | variables))

    variables = {"OPENBLAS_NUM_THREADS": "1", "PYOPENCL_NO_CACHE": "1", "OCL_ICD_FILENAMES": installed.library() or ""}
    return Benchmark(
        "one frame with a pinned model",
        partial(run, _decode(backend, frame, "-m", model)),
        {"the libraries and the driver alone": lambda: partial(run, ["-c", _ONLY_START], **variables)},
        lambda ours, theirs: np.testing.assert_array_less(theirs, ours),
        seconds=1,
    )


START_BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {"pinned": start_up}
FRAME_BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {
    "process": partial(process, source="a file", form="jsonl", count=1)
}
JOB_BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {
    "folder": partial(process, source="a folder", form="jsonl", count=5000),
    "low score": partial(process, source="a folder", form="jsonl", count=1000, score=0.001),
    "pipe": partial(process, source="a pipe", form="jsonl", count=1000),
    "drawing": partial(process, source="a folder", form="jpg", count=500),
}
FORMAT_BENCHMARKS: dict[str, Callable[[Sampler, Backend], Benchmark]] = {
    form: partial(process, source="a folder", form=form, count=2000) for form in ("json", "coco", "csv", "yolo")
}
