"""Times the decoders that `codegen` writes, on the frames of `decoding.py`.

The exit status is 1 if a required target (Must) is missed. The "usual loop" is the same generated decoder with a
conventional search: it goes row by row, tests the objectness if there is one, and then loops over the row's classes.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import decoding
import harness
from backends import Backend
from detectpp.codegen.formulas import scan
from detectpp.codegen.formulas.common import SCORE_THRESHOLD
from detectpp.codegen.functions import Body
from detectpp.codegen.program import Program, outputs_of
from detectpp.codegen.project import files_of
from detectpp.core.array_types import Array
from detectpp.decoding.frame import frame_of
from workloads import Sampler

HERE = Path(__file__).parent
TARGETS = {"C, peers": (2, 4), "C, usual loop": (2, 5), "JavaScript, usual loop": (2, 5), "Python, script": (1, 1.5)}
"""For each comparison, the required speed-up (Must) and the desired one (Aim)."""
_CAPACITY = 100_000


def with_usual_loop(program: Program) -> Program:
    """Return a copy of the program that finds its boxes with the usual loop."""
    fields, scores, body = program.fields, program.scores, Body()
    consider = scan.consider_row(scores, program.read_box.value, [step.value for step in program.steps])
    has_object = scores.objectness() > SCORE_THRESHOLD if fields.has("objectness") else None
    if scores.least:  # a threshold on stored values, so that the activation is not computed for every class
        body.let("least", scores.least)
    with body.loop("prior", fields.priors), body.loop("cell", program.cells), body.when(has_object):
        scan.each_class(body, scores, consider)
    usual = copy(program)
    usual.find_boxes = body.function("find_boxes", "The usual loop.")()
    return usual


def write_decoder(program: Program, language: str, folder: Path) -> Path:
    """Generate the decoder in a new subfolder of `folder`, and return that subfolder."""
    folder = Path(tempfile.mkdtemp(dir=folder))
    for name, content in files_of(program, language, None):
        (folder / name).write_bytes(content)
    return folder


def c_call(program: Program, tensors: list[Array], folder: Path) -> Callable[[], Any]:
    """Compile the C decoder, and return a call that decodes the boxes and any masks.

    The call returns a function that fetches the result, so that fetching is not timed.
    """
    folder, (height, width) = write_decoder(program, "c", folder), program.reading.input_size or (1, 1)
    flags = ["-std=c99", "-O3", "-shared", "-fPIC", f"-I{folder}", *["-DHAS_MASKS"] * bool(program.mask)]
    sources = [folder / "decoder.c", HERE / "generated_code.c"]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", folder / "decoder.so"], check=True)
    library = ctypes.CDLL(str(folder / "decoder.so"))
    outputs = np.array([(tensor.ctypes.data, tensor.nbytes) for tensor in tensors], np.uintp)
    rows, masks = np.zeros((_CAPACITY, 6), np.float32), np.zeros((100 * bool(program.mask), height, width), bool)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (outputs, rows, masks)]

    def fetch(count: int, kept_alive: object = outputs) -> Any:
        return [(rows[:count, :4], rows[:count, 4], rows[:count, 5], masks[:count])]

    def call() -> Any:
        count = library.run(*pointers, width, height)
        return lambda: fetch(count)

    return call


def python_call(program: Program, tensors: list[Array], folder: Path) -> Callable[[], Any]:
    """Load the Python decoder, and return a call of it."""
    module, (height, width) = ModuleType("decoder"), program.reading.input_size or (1, 1)
    exec((write_decoder(program, "python", folder) / "decoder.py").read_text("utf-8"), vars(module))
    return lambda: [module.decode(tensors, width, height)]


def run_in_node(programs: list[Program], tensors: list[Array], folder: Path) -> list[dict[str, Any]]:
    """Run each program's JavaScript decoder in one Node.js process, and return its milliseconds and boxes."""
    files = [str(folder / f"{index}.raw") for index in range(len(tensors))]
    for tensor, file in zip(tensors, files, strict=True):
        tensor.tofile(file)
    decoders = [(write_decoder(program, "js", folder) / "decoder.mjs").as_uri() for program in programs]
    job = json.dumps({"decoders": decoders, "files": files, "size": programs[0].reading.input_size})
    return list(json.loads(subprocess.check_output(["node", HERE / "generated_code.mjs", job])))


def measure_speedups(benchmark: harness.Benchmark, folder: Path) -> dict[str, float]:
    """Time the generated decoders on one frame, print a table row, and return the speed-up for each of `TARGETS`."""
    decoder, tensors = benchmark.ours.func, benchmark.ours.args[0]  # type: ignore[attr-defined]
    frame = frame_of(tensors)
    expected, reading = decoder.decode(frame, lambda batch: [None] * batch)
    program = Program(reading, outputs_of(frame, reading))
    usual = with_usual_loop(program)
    calls = {"C": c_call(program, tensors, folder), "usual C": c_call(usual, tensors, folder)}
    for call in calls.values():
        decoding.same_detections(expected, call()())
    peers = harness.installed({name: peer for name, peer in benchmark.peers.items() if name != "torch"})
    others = {"Python": python_call(program, tensors, folder), **peers}
    for call in others.values():
        decoding.same_detections(expected, call())
    times = harness.medians(calls | others, benchmark.seconds)
    for name, result in zip(
        ("JavaScript", "usual JavaScript"), run_in_node([program, usual], tensors, folder), strict=True
    ):
        rows = np.array(result["rows"])
        decoding.same_detections([replace(expected[0], masks=None)], [(rows[:, :4], rows[:, 4], rows[:, 5])])
        times[name] = result["ms"]
    script = next(time for name, time in times.items() if name.startswith("NumPy"))
    speedups = [
        min(script, times.get("edgefirst", script)) / times["C"],
        times["usual C"] / times["C"],
        times["usual JavaScript"] / times["JavaScript"],
        script / times["Python"],
    ]
    cells = [
        benchmark.title,
        *(f"{times[name]:.3g}" for name in ("C", "JavaScript", "Python")),
        *(f"{speedup:.2f}" for speedup in speedups),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return dict(zip(TARGETS, speedups, strict=True))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the kinds of frame whose names have one of these")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--draws", type=int, default=3, help="frames of each kind, from small to large")
    arguments, results = parser.parse_args(), defaultdict(list)
    print(f"| Frame | C, ms | JavaScript, ms | Python, ms | {' | '.join(TARGETS)} |\n" + "| --- " * 8 + "|")
    for kind, make in (decoding.BENCHMARKS | decoding.LIST_BENCHMARKS).items():
        for number in range(arguments.draws * any(word in kind for word in arguments.words or [""])):
            benchmark = make(
                Sampler([arguments.seed, zlib.crc32(kind.encode())], number, arguments.draws), Backend("cpu")
            )
            with tempfile.TemporaryDirectory() as folder:
                for name, ratio in measure_speedups(benchmark, Path(folder)).items():
                    results[name].append(ratio)
    print("\n| Generated, against | Mean | Lowest | Must | Aim |\n" + "| --- " * 5 + "|")
    means = {name: statistics.geometric_mean(speedups) for name, speedups in results.items()}
    for name, mean in means.items():
        targets = [f"{target:g} {'met' if mean >= target else 'missed'}" for target in TARGETS[name]]
        print(f"| {name} | {mean:.2f} | {min(results[name]):.2f} | {' | '.join(targets)} |")
    return int(any(mean < TARGETS[name][0] for name, mean in means.items()))


if __name__ == "__main__":
    sys.exit(main())
