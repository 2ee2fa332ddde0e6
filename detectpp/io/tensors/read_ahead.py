"""Reads the next files in a background thread, while the main thread decodes.

The thread makes only one call for each file. With more Python code there, waiting for the GIL would cost more than
the overlap gains.
"""

import io
import os
from collections import deque
from collections.abc import Iterable, Iterator
from queue import SimpleQueue

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.threads import start_beside

_FILES_AHEAD = 2
_MIN_BYTES, _MAX_BYTES = 2**18, 2**26
"""A smaller file is read in less time than the thread takes to wake. A larger one should not be held twice."""


def with_contents(paths: Iterable[str]) -> Iterator[tuple[str, Array | None]]:
    """Yield each path with its bytes, if it is a `.npy` file that could be read whole. None of them may be a pipe."""
    reader = _Reader()
    waiting: deque[tuple[str, Array | None, bool]] = deque()
    try:
        for path in paths:
            waiting.append((path, *reader.start(path)))
            if len(waiting) > _FILES_AHEAD:
                yield reader.finish(*waiting.popleft())
        while waiting:
            yield reader.finish(*waiting.popleft())
    finally:
        reader.stop()


class _Reader:
    """The background thread, with its queues of files to read and files that were read."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[io.FileIO, Array] | None] = SimpleQueue()
        self._done: SimpleQueue[tuple[io.FileIO, bool]] = SimpleQueue()
        self._unfinished = 0
        start_beside(self._work, daemon=True)

    def start(self, path: str) -> tuple[Array | None, bool]:
        """Start to read a file. Return the buffer for its bytes, and True if the thread has yet to fill it."""
        if not path.endswith(".npy"):
            return None, False
        try:
            file = io.FileIO(path)
        except OSError:  # which is reported when the file's turn comes
            return None, False
        size = os.fstat(file.fileno()).st_size
        contents = np.empty(size if size <= _MAX_BYTES else 0, np.uint8)
        if len(contents) < _MIN_BYTES:
            with file:
                return contents if size <= _MAX_BYTES and _read_fully(file, contents) else None, False
        self._jobs.put((file, contents))
        self._unfinished += 1
        return contents, True

    def finish(self, path: str, contents: Array | None, is_started: bool) -> tuple[str, Array | None]:
        """Wait for a file. Return its path and its bytes, or None for them if it was not read completely."""
        return path, contents if not is_started or self._next_is_whole() else None

    def stop(self) -> None:
        """End the thread, and close the files that are still waiting."""
        self._jobs.put(None)
        while self._unfinished:
            self._next_is_whole()

    def _next_is_whole(self) -> bool:
        file, is_whole = self._done.get()
        self._unfinished -= 1
        file.close()
        return is_whole

    def _work(self) -> None:
        for file, contents in iter(self._jobs.get, None):
            self._done.put((file, _read_fully(file, contents)))


def _read_fully(file: io.FileIO, contents: Array) -> bool:
    """Read a file into `contents`, and return True if that filled it."""
    try:
        return file.readinto(contents.data) == len(contents)
    except OSError:
        return False
