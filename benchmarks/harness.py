"""Timing detectpp beside its peers in one run, once their answers are seen to agree."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Call = Callable[[], Any]


def same_values(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(ours, np.reshape(theirs, np.shape(ours)), rtol=1e-4, atol=1e-4)


@dataclass
class Race:
    """`peers` makes each peer's call, and raises ImportError if that peer is not installed."""

    ours: Call
    peers: dict[str, Callable[[], Call]]
    agree: Callable[[Any, Any], None] = same_values
    must: float | None = None
    """How many times faster than the fastest peer, or with `against_floor` than the floor."""
    aim: float | None = None
    floor: Call | None = None
    """A plain copy, or read, of the bytes that must move."""
    against_floor: bool = False
    beside: dict[str, Callable[[], Call]] = field(default_factory=dict)
    """Timed for context: they do other work, or are no target."""
    seconds: float = 0.12
    """For each contender in each round."""


def _available(makers: dict[str, Callable[[], Call]]) -> dict[str, Call]:
    calls = {}
    for name, make in makers.items():
        try:
            calls[name] = make()
        except ImportError as error:
            print(f"({name} is left out: {error})")
    return calls


def medians(calls: dict[str, Call], seconds: float, rounds: int = 5) -> dict[str, float]:
    """Milliseconds of wall clock. The contenders take turns, so that a noisy moment falls on all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.02)  # the last contender's threads may still be spinning
            call()
            stop = time.perf_counter() + seconds
            while True:
                start = time.perf_counter()
                call()
                times[name].append((end := time.perf_counter()) - start)
                if end > stop:
                    break
    return {name: 1000 * statistics.median(each) for name, each in times.items()}


HEADER = "| Work | detectpp, ms | Peers, ms | Times faster | Must | Aim | Times the floor |\n" + "| --- " * 7 + "|"


def _ms(time: float) -> str:
    return f"{time:.3g}" if time < 999 else f"{time:.0f}"


def run(title: str, race: Race) -> tuple[str, bool]:
    """A row of the table, and whether the race's Must holds."""
    peers, beside = _available(race.peers), _available(race.beside)
    for call in peers.values():
        race.agree(race.ours(), call())
    times = medians(
        {"ours": race.ours, **peers, **beside, **({"floor": race.floor} if race.floor else {})}, race.seconds
    )
    rival = times["floor"] if race.against_floor else min((times[name] for name in peers), default=np.nan)
    ratio = rival / times["ours"]

    def verdict(target: float | None) -> str:
        return "" if target is None or np.isnan(ratio) else f"{target:g} {'met' if ratio >= target else '**missed**'}"

    others = [f"{name} {_ms(times[name])}" for name in peers] + [f"({name} {_ms(times[name])})" for name in beside]
    cells = [
        title,
        _ms(times["ours"]),
        ", ".join(others),
        "" if np.isnan(ratio) else f"{ratio:.2f}" + " of the floor's speed" * race.against_floor,
        verdict(race.must),
        verdict(race.aim),
        f"{times['ours'] / times['floor']:.2f}" if race.floor else "",
    ]
    return f"| {' | '.join(cells)} |", not ratio < (race.must or 0)
