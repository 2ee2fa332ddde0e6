"""Measures wall-clock time by stage for `--profile`, and logs a notice when work takes long."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from threading import Timer
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

progress_log = logging.getLogger("detectpp.progress")
"""The logger for progress notices. They have the level DEBUG, and the command shows them on a terminal."""
_NOTICE_DELAY_SECONDS = 0.3


class Profile:
    """The number of calls and the seconds of each stage. Time in an inner stage is not counted in the outer one."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._total_seconds = 0.0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the `with` body as one call of the named stage."""
        self.calls[name] += 1
        start, total_at_start = perf_counter(), self._total_seconds
        try:
            yield
        finally:
            exclusive_seconds = perf_counter() - start - (self._total_seconds - total_at_start)
            self.seconds[name] += exclusive_seconds
            self._total_seconds += exclusive_seconds


_current: ContextVar[Profile | None] = ContextVar("profile", default=None)
_UNTIMED = nullcontext()


@contextmanager
def profiling() -> Iterator[Profile]:
    """Yield a `Profile` that records the stages that run in the `with` body."""
    profile = Profile()
    token = _current.set(profile)
    try:
        yield profile
    finally:
        _current.reset(token)


def is_profiling() -> bool:
    """Return True inside `profiling`."""
    return _current.get() is not None


def stage(name: str) -> AbstractContextManager[None]:
    """Return a context manager that times its body as a stage. Outside `profiling`, it does nothing."""
    profile = _current.get()
    return _UNTIMED if profile is None else profile.stage(name)


def timed(name: str, items: Iterable[T]) -> Iterator[T]:
    """Yield the items, and count the time that each takes to produce as a stage."""
    iterator = iter(items)
    while True:
        with stage(name):
            try:
                item = next(iterator)
            except StopIteration:
                return
        yield item


@contextmanager
def notice_if_slow(message: str) -> Iterator[None]:
    """Log the message to `progress_log` if the `with` body is still running after a short delay."""
    timer = Timer(_NOTICE_DELAY_SECONDS, progress_log.debug, ["%s", message])
    if progress_log.isEnabledFor(logging.DEBUG):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
