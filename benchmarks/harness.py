"""Times detectpp and its peers in the same run, after checking that their results agree.

A peer is another library, or hand-written code, that does the same job.
"""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Call = Callable[[], Any]
Peer = Callable[[], Call]
"""A function that prepares a peer's call. It raises ImportError if that peer is not installed."""

ALLOWANCE = 0.04
"""The milliseconds by which one benchmark may be slower than its peers, to allow for the fixed cost of a call."""


def on_host(array: Any) -> Any:
    """Copy a pyopencl array or a torch tensor to the host. Return any other value unchanged."""
    return array.get() if hasattr(array, "get") else array.cpu() if hasattr(array, "cpu") else array


def same_values(ours: Any, theirs: Any) -> None:
    """Assert that two arrays are equal, apart from rounding and shape."""
    ours = np.asarray(on_host(ours))
    np.testing.assert_allclose(ours, np.asarray(on_host(theirs)).reshape(ours.shape), rtol=1e-3, atol=1e-3)


@dataclass
class Benchmark:
    """One job: detectpp's call, the peers, and a function that asserts that two results agree."""

    title: str
    ours: Call
    peers: Mapping[str, Peer]
    agree: Callable[[Any, Any], None] = same_values
    seconds: float = 0.03
    """How long each call is repeated for, in each round."""


class Result(NamedTuple):
    """The median milliseconds of detectpp and of each peer. `str` gives a row of a Markdown table."""

    title: str
    ours: float
    peers: dict[str, float]

    @property
    def ratio(self) -> float:
        """Return how many times as fast as the fastest peer detectpp is."""
        return min(self.peers.values()) / self.ours

    @property
    def allowed_ratio(self) -> float:
        """Return `ratio` after `ALLOWANCE` is subtracted from detectpp's time."""
        return min(self.peers.values()) / max(self.ours - ALLOWANCE, 1e-3)

    def __str__(self) -> str:
        others = ", ".join(f"{name} {_ms(time)}" for name, time in self.peers.items())
        return f"| {self.title} | {_ms(self.ours)} | {others} | {self.ratio:.2f} |"


def _ms(time: float) -> str:
    return f"{time:.3g}" if time < 999 else f"{time:.0f}"


def medians(calls: Mapping[str, Call], seconds: float, rounds: int = 3) -> dict[str, float]:
    """Return each call's median wall-clock milliseconds. The calls take turns, so that noise affects all of them."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.015)  # the previous call's threads may still be spinning
            stop = time.perf_counter() + seconds
            while True:
                start = time.perf_counter()
                call()
                times[name].append((end := time.perf_counter()) - start)
                if end > stop:
                    break
    return {name: 1000 * statistics.median(samples) for name, samples in times.items()}


def installed(peers: Mapping[str, Peer]) -> dict[str, Call]:
    """Prepare and return the call of each peer that is installed."""
    calls = {}
    for name, make in peers.items():
        try:
            calls[name] = make()
        except ImportError as error:
            print(f"({name} is left out: {error})")
    return calls


def run(benchmark: Benchmark) -> Result | None:
    """Check and time one benchmark. Return None if no peer is installed."""
    calls = installed(benchmark.peers)
    for call in calls.values():
        benchmark.agree(benchmark.ours(), call())
    if not calls:
        return None
    times = medians({"": benchmark.ours, **calls}, benchmark.seconds)
    return Result(benchmark.title, times.pop(""), times)
