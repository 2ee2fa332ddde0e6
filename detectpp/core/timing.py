"""Wall-clock time by stage, for `--profile`, and a notice for work that takes long."""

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
"""Its messages have the level DEBUG. The command shows them on a terminal."""
_PATIENCE_SECONDS = 0.3


class Profile:
    """The calls and seconds of each stage. Time in an inner stage is not counted in the outer one."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._claimed = 0.0

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.calls[name] += 1
        start, claimed = perf_counter(), self._claimed
        try:
            yield
        finally:
            own = perf_counter() - start - (self._claimed - claimed)
            self.seconds[name] += own
            self._claimed += own


_current: ContextVar[Profile | None] = ContextVar("profile", default=None)
_UNTIMED = nullcontext()


@contextmanager
def profiling() -> Iterator[Profile]:
    """Time the stages that run inside the block."""
    profile = Profile()
    token = _current.set(profile)
    try:
        yield profile
    finally:
        _current.reset(token)


def is_profiling() -> bool:
    return _current.get() is not None


def stage(name: str) -> AbstractContextManager[None]:
    """Count the block as a stage, if a profile is being taken."""
    profile = _current.get()
    return _UNTIMED if profile is None else profile.stage(name)


def timed(name: str, items: Iterable[T]) -> Iterator[T]:
    """The items, with the wait for each counted as a stage."""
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
    """Log the message as progress if the block is still running after a moment."""
    timer = Timer(_PATIENCE_SECONDS, progress_log.debug, ["%s", message])
    if progress_log.isEnabledFor(logging.DEBUG):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
