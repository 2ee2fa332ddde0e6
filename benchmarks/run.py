"""Times detectpp beside each installed peer. The exit status is 1 if a Must is missed."""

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
from detectpp.devices import select
from places import Place
from workloads import Draw


class Group(NamedTuple):
    """The targets are geometric means of how many times faster than the fastest peer each row is."""

    races: Mapping[str, Callable[[Draw, Place], harness.Race]]
    must: float
    aim: float
    row_must: float = 0.9
    draws: int | None = None  # if `--draws` does not apply


_DECODING = decoding.RACES | decoding.BATCH_RACES
GROUPS = {
    "cpu": {
        "NMS": Group(suppression.RACES, 3, 5),
        "plain NMS": Group(suppression.PLAIN_RACES, 1.2, 2),
        "operators": Group(operators.RACES, 2.2, 3),
        "single frames": Group(decoding.RACES, 2, 3),
        "finished lists": Group(decoding.LIST_RACES, 1, 2),
        "batches": Group(decoding.BATCH_RACES, 1.5, 2.5),
        "rarer forms": Group({"blocked": decoding.blocked, "vote": operators.vote}, 1.5, 2.5),
        "whole jobs": Group(commands.JOB_RACES, 1.5, 2.5, row_must=1.1, draws=1),
        "each format": Group(commands.FORMAT_RACES, 1, 2, draws=1),
        "a process for one frame": Group(commands.FRAME_RACES, 0.5, 0.7, row_must=0.5, draws=1),
    },
    "gpu": {"all": Group(suppression.RACES | operators.RACES | _DECODING, 2, 4)},
    "cuda": {"tensors to boxes": Group(_DECODING, 2, 4)},
}


def _results(group: Group, place: Place, seed: int, draws: int) -> list[harness.Result]:
    results, draws = [], group.draws or draws
    for kind, make in group.races.items():
        for number in range(draws):
            if result := harness.run(make(Draw([seed, zlib.crc32(kind.encode())], number, draws), place)):
                print(result, flush=True)
                results.append(result)
    return results


def _summary(name: str, group: Group, results: list[harness.Result]) -> tuple[str, bool]:
    mean = statistics.geometric_mean([result.ratio for result in results])
    worst = min(results, key=lambda result: result.allowed_ratio)
    slow = sum(result.allowed_ratio < group.row_must for result in results)
    targets = [f"{target:g} {'met' if mean >= target else 'missed'}" for target in (group.must, group.aim)]
    median = statistics.median([result.ratio for result in results])
    cells = [name, len(results), f"{mean:.2f}", f"{median:.2f}", *targets, slow, f"{worst.title}: {worst.ratio:.2f}"]
    return f"| {' | '.join(map(str, cells))} |", mean >= group.must and not slow


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("place", choices=GROUPS, help="NumPy arrays, pyopencl arrays on a GPU, or torch's CUDA tensors")
    parser.add_argument("words", nargs="*", help="run only the groups and kinds of race whose names have one of these")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--draws", type=int, default=3, help="races of each kind, from small to large")
    given = parser.parse_args()
    place, summaries = Place(given.place), []
    print(f"{select(place.device).name}\n\n| Work | detectpp, ms | Peers, ms | Times faster |\n" + "| --- " * 4 + "|")
    for name, group in GROUPS[place.name].items():
        races = {
            kind: make
            for kind, make in group.races.items()
            if any(word in f"{name} {kind}" for word in given.words or [""])
        }
        if results := _results(group._replace(races=races), place, given.seed, given.draws):
            summaries.append(_summary(name, group, results))
    print("\n| Group | Rows | Mean | Median | Must | Aim | Slow rows | Worst |\n" + "| --- " * 8 + "|")
    print(*(line for line, _ in summaries), sep="\n")
    return int(not all(is_met for _, is_met in summaries))


if __name__ == "__main__":
    sys.exit(main())
