"""Timing detectpp beside its peers in one run, once their answers are seen to agree."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Call = Callable[[], Any]
Peer = Callable[[], Call]
"""Prepares a peer's call, and raises ImportError if that peer is not installed."""

ALLOWANCE = 0.04
"""The milliseconds by which a single row may trail, for the fixed cost of a call."""


def on_host(array: Any) -> Any:
    return array.get() if hasattr(array, "get") else array.cpu() if hasattr(array, "cpu") else array


def same_values(ours: Any, theirs: Any) -> None:
    ours = np.asarray(on_host(ours))
    np.testing.assert_allclose(ours, np.asarray(on_host(theirs)).reshape(ours.shape), rtol=1e-3, atol=1e-3)


@dataclass
class Race:
    title: str
    ours: Call
    peers: Mapping[str, Peer]
    agree: Callable[[Any, Any], None] = same_values
    seconds: float = 0.03
    """For each contender in each round."""


class Result(NamedTuple):
    title: str
    ours: float
    peers: dict[str, float]

    @property
    def ratio(self) -> float:
        return min(self.peers.values()) / self.ours

    @property
    def allowed_ratio(self) -> float:
        return min(self.peers.values()) / max(self.ours - ALLOWANCE, 1e-3)

    def __str__(self) -> str:
        others = ", ".join(f"{name} {_ms(time)}" for name, time in self.peers.items())
        return f"| {self.title} | {_ms(self.ours)} | {others} | {self.ratio:.2f} |"


def _ms(time: float) -> str:
    return f"{time:.3g}" if time < 999 else f"{time:.0f}"


def medians(calls: Mapping[str, Call], seconds: float, rounds: int = 3) -> dict[str, float]:
    """Milliseconds of wall clock. The contenders take turns, so that a noisy moment falls on all."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.015)  # the last contender's threads may still be spinning
            stop = time.perf_counter() + seconds
            while True:
                start = time.perf_counter()
                call()
                times[name].append((end := time.perf_counter()) - start)
                if end > stop:
                    break
    return {name: 1000 * statistics.median(each) for name, each in times.items()}


def installed(peers: Mapping[str, Peer]) -> dict[str, Call]:
    calls = {}
    for name, make in peers.items():
        try:
            calls[name] = make()
        except ImportError as error:
            print(f"({name} is left out: {error})")
    return calls


def run(race: Race) -> Result | None:
    """None if no peer is installed."""
    calls = installed(race.peers)
    for call in calls.values():
        race.agree(race.ours(), call())
    if not calls:
        return None
    times = medians({"": race.ours, **calls}, race.seconds)
    return Result(race.title, times.pop(""), times)
