"""Times detectpp and each installed peer. The exit status is 1 if a required target (Must) is missed."""

import argparse
import statistics
import sys
import zlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

import commands
import decoding
import harness
import operators
import suppression
from backends import Backend
from detectpp.devices import select
from workloads import Sampler


class Group(NamedTuple):
    """Benchmarks that share their targets.

    A benchmark's speed-up is how many times as fast as the fastest peer detectpp is. `must` is the required geometric
    mean of the speed-ups, and `aim` the desired one. `row_must` is required of each benchmark.
    """

    benchmarks: Mapping[str, Callable[[Sampler, Backend], harness.Benchmark]]
    must: float
    aim: float
    row_must: float = 0.9
    draws: int | None = None  # if set, this overrides `--draws`


_DECODING = decoding.BENCHMARKS | decoding.BATCH_BENCHMARKS
GROUPS = {
    "cpu": {
        "NMS": Group(suppression.BENCHMARKS, 3, 5),
        "plain NMS": Group(suppression.PLAIN_BENCHMARKS, 1.2, 2),
        "operators": Group(operators.BENCHMARKS, 2.2, 3),
        "single frames": Group(decoding.BENCHMARKS, 2, 3),
        "finished lists": Group(decoding.LIST_BENCHMARKS, 1, 2),
        "batches": Group(decoding.BATCH_BENCHMARKS, 1.5, 2.5),
        "rarer forms": Group({"blocked": decoding.blocked, "vote": operators.vote}, 1.5, 2.5),
        "whole jobs": Group(commands.JOB_BENCHMARKS, 1.5, 2.5, row_must=1.1, draws=1),
        "each format": Group(commands.FORMAT_BENCHMARKS, 1, 2, draws=1),
        "a process for one frame": Group(commands.FRAME_BENCHMARKS, 0.5, 0.7, row_must=0.5, draws=1),
        "start-up": Group(commands.START_BENCHMARKS, 0.9, 1, draws=1),
    },
    "gpu": {"all": Group(suppression.BENCHMARKS | operators.BENCHMARKS | _DECODING, 2, 4)},
    "cuda": {"tensors to boxes": Group(_DECODING, 2, 4)},
}


def _results(group: Group, backend: Backend, seed: int, draws: int) -> list[harness.Result]:
    """Run each kind of benchmark in the group `draws` times, print each result, and return the results."""
    results, draws = [], group.draws or draws
    for kind, make in group.benchmarks.items():
        for number in range(draws):
            if result := harness.run(make(Sampler([seed, zlib.crc32(kind.encode())], number, draws), backend)):
                print(result, flush=True)
                results.append(result)
    return results


def _summary(name: str, group: Group, results: list[harness.Result]) -> tuple[str, bool]:
    """Return the group's row of the summary table, and True if its required targets are met."""
    mean = statistics.geometric_mean([result.ratio for result in results])
    worst = min(results, key=lambda result: result.allowed_ratio)
    slow = sum(result.allowed_ratio < group.row_must for result in results)
    targets = [f"{target:g} {'met' if mean >= target else 'missed'}" for target in (group.must, group.aim)]
    median = statistics.median([result.ratio for result in results])
    cells = [name, len(results), f"{mean:.2f}", f"{median:.2f}", *targets, slow, f"{worst.title}: {worst.ratio:.2f}"]
    return f"| {' | '.join(map(str, cells))} |", mean >= group.must and not slow


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "backend", choices=GROUPS, help="NumPy arrays, pyopencl arrays on a GPU, or torch's CUDA tensors"
    )
    parser.add_argument(
        "words", nargs="*", help="run only the groups and kinds of benchmark whose names have one of these"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--draws", type=int, default=3, help="benchmarks of each kind, from small to large")
    arguments = parser.parse_args()
    backend, summaries = Backend(arguments.backend), []
    print(f"{select(backend.device).name}\n\n| Work | detectpp, ms | Peers, ms | Times faster |\n" + "| --- " * 4 + "|")
    for name, group in GROUPS[backend.name].items():
        benchmarks = {
            kind: make
            for kind, make in group.benchmarks.items()
            if any(word in f"{name} {kind}" for word in arguments.words or [""])
        }
        if results := _results(group._replace(benchmarks=benchmarks), backend, arguments.seed, arguments.draws):
            summaries.append(_summary(name, group, results))
    print("\n| Group | Rows | Mean | Median | Must | Aim | Slow rows | Worst |\n" + "| --- " * 8 + "|")
    print(*(line for line, _ in summaries), sep="\n")
    return int(not all(is_met for _, is_met in summaries))


if __name__ == "__main__":
    sys.exit(main())
