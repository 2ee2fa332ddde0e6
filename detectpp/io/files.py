"""Opening inputs, and writing outputs so that a failure loses nothing."""

import io
import logging
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from types import TracebackType
from typing import ClassVar, NamedTuple, Self, TypeAlias, cast

from detectpp.errors import InputError, about
from detectpp.io.pipes import open_stream

STANDARD = "-"

Ending: TypeAlias = bytes | Callable[[], bytes]
"""The bytes that end a file, or a function that makes them, where that is too slow to do for each frame."""

log = logging.getLogger("detectpp")


def name_of(path: str) -> str:
    return "stdin" if path == STANDARD else path


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """By name, with frame2 before frame10."""

    def key(path: Path) -> tuple[list[str | int], str]:
        parts = re.split("([0-9]+)", path.name)
        return [int(part) if at % 2 else part for at, part in enumerate(parts)], path.name

    return sorted(paths, key=key)


def _status(path: str | os.PathLike[str]) -> os.stat_result:
    return os.fstat(sys.stdin.fileno()) if path == STANDARD else os.stat(path)


def is_live(path: str) -> bool:
    """Whether more may come from this input later, as from a pipe."""
    with suppress(OSError):
        mode = _status(path).st_mode
        return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))
    return False


def size_of(file: io.BufferedReader) -> int | None:
    """The bytes in an open input, or None if more may come."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


@contextmanager
def open_input(path: str) -> Iterator[io.BufferedReader]:
    with about(name_of(path)):
        if path != STANDARD:
            with open(path, "rb") as file:
                yield _widened(file)
        elif sys.stdin.isatty():
            raise InputError("is a terminal; pipe data in, or name a file")
        else:
            yield _widened(cast(io.BufferedReader, sys.stdin.buffer))


def _widened(file: io.BufferedReader) -> io.BufferedReader:
    """Enlarge a pipe. At its usual 64 KiB, the writer would have to wait dozens of times in each frame."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # it is no pipe
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, 2**20)
    return file


def is_stream(path: str) -> bool:
    """Whether an output is written where it is, because it cannot be replaced."""
    is_descriptor = re.fullmatch(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+", path)
    with about(path):
        return path == STANDARD or bool(is_descriptor) or (Path(path).exists() and not Path(path).is_file())


class Guard:
    """Stops an output from replacing an input, another output, or a file that a user may have worked on.

    `wanted` holds the outputs that still have a reader: a pipe leaves it when its other end closes.
    """

    def __init__(self, inputs: Iterable[str | os.PathLike[str] | None] = (), may_overwrite: bool = False) -> None:
        self.may_overwrite = may_overwrite
        self._input_paths = list(filter(None, inputs))
        self._outputs: set[str] = set()
        self.wanted: set[object] = set()

    @cached_property
    def _inputs(self) -> set[tuple[int, int]]:
        """Each input's device and inode. They are needed only if an output exists already."""
        found = set()
        for path in self._input_paths:
            with suppress(OSError):  # a missing input is reported where it is read
                status = _status(path)
                found.add((status.st_dev, status.st_ino))
        return found

    def is_taken(self, path: str) -> bool:
        return os.path.normcase(os.path.realpath(path)) in self._outputs

    def check_kept(self, path: str, is_same: Callable[[bytes], bool]) -> None:
        """Refuse to replace a file whose content `is_same` does not accept, unless overwriting was allowed."""
        with about(path):
            is_at_risk = not self.may_overwrite and os.path.isfile(path) and not is_stream(path)
            if is_at_risk and not is_same(Path(path).read_bytes()):
                raise InputError("exists, and differs from the new one; write elsewhere, or add `overwrite`")

    def claim(self, path: str) -> str:
        """Reserve a path for one output, and return it with its links followed."""
        with suppress(FileNotFoundError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) in self._inputs:
                raise InputError("is also an input, which the result would replace; choose another name")
        real_path = os.path.realpath(path)
        if os.path.normcase(real_path) in self._outputs and path != os.devnull:
            raise InputError("would be written twice; give each output its own name")
        self._outputs.add(os.path.normcase(real_path))
        return real_path


class Output:
    """A file that is written as a hidden draft beside its target, and takes the target's place once it is whole.

    If the run fails or is interrupted, the target stays as it was, and the finished frames are kept beside it as
    `NAME.partial.SUFFIX`. But Ctrl-C is the usual end of a `live` run, so there they become the target.
    """

    _open: ClassVar[set["Output"]] = set()

    def __init__(self, path: str, guard: Guard, live: bool = False) -> None:
        self.name = "stdout" if path == STANDARD else path
        self._live = live
        self._finished = _Finished()
        self._earlier: list[_Finished] = []  # to go back to, if the disk has no room for the file's ending
        self._draft: Path | None = None
        self._wanted = guard.wanted
        self._wanted.add(self)
        with about(self.name):
            self._target = Path(guard.claim("/dev/stdout" if path == STANDARD else path))
            if path == STANDARD:
                self.file = open_stream(sys.stdout.fileno())
            elif path.endswith(("/", os.sep)):
                raise InputError("names a folder; expected a file")
            elif is_stream(path):
                self.file = open_stream(path)
            elif self._target.exists() and not os.access(self._target, os.W_OK):
                raise InputError("is read-only; choose another name")
            else:
                self._draft = self._target.with_name(f".detectpp-{os.urandom(6).hex()}")
                self.file = self._draft.open("xb")

    @property
    def frames(self) -> int:
        return self._finished.frames

    def write(self, *parts: bytes | memoryview, ending: Ending = b"") -> None:
        """Write one frame's result at once. `ending` is what would make the file valid, if this frame were the last.

        A closed pipe ends the run only if no other output is wanted.
        """
        size = 0
        with about(self.name):
            try:
                size = sum(self.file.write(part) for part in parts if self in self._wanted)
                self.file.flush()
            except BrokenPipeError:
                self._wanted.discard(self)
                if not self._wanted:
                    raise
        if ending:
            self._earlier = _thinned([*self._earlier, self._finished])
        self._finished = _Finished(self.frames + 1, self._finished.size + size, ending)

    def abandon(self) -> None:
        """Keep nothing of this output when the run fails."""
        self._finished, self._earlier = _Finished(), []

    @classmethod
    def interrupt_all(cls) -> None:
        for output in list(cls._open):
            output.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)

    def __enter__(self) -> Self:
        self._open.add(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._open.discard(self)
        self._wanted.discard(self)
        if error and not (isinstance(error, KeyboardInterrupt) and self._live and self.frames):
            return self._keep_partial(error)
        try:
            with about(self.name), suppress(BrokenPipeError):
                self._close_validly()
                self._rename(self._target)
        except InputError as failure:
            self._keep_partial(failure)
            raise

    def _close_validly(self) -> None:
        """Cut off any half-written frame, and end the file as its format requires."""
        if not self._draft:
            if not self.file.closed:
                with self.file:
                    self.file.write(self._finished.last_bytes())
            return
        with suppress(OSError):  # closing repeats a failed write, whose bytes are about to be cut off
            is_whole = not (self.file.closed or self._finished.ending) and self.file.tell() == self._finished.size
            self.file.close()
            if is_whole:
                return
        with self._draft.open("r+b") as file:
            file.truncate(self._finished.size)
            file.seek(self._finished.size)
            file.write(self._finished.last_bytes())

    def _close_as_much_as_fits(self) -> None:
        """End the file. While that fails, give up some of the last frames to make room."""
        while True:
            with suppress(OSError):
                return self._close_validly()
            if not (self._draft and self.frames and self._finished.ending):
                return None
            self._finished = self._earlier.pop() if self._earlier else _Finished()

    def _rename(self, name: Path) -> None:
        """Give the draft its name, and the permissions of any file that the target already is."""
        if self._draft:
            if self._target.is_file():
                shutil.copymode(self._target, self._draft)
            self._draft = self._draft.replace(name)

    def _keep_partial(self, error: BaseException) -> None:
        """Save the finished frames under a name of their own, and say where. `error` stays the reported failure."""
        self._close_as_much_as_fits()
        if not self._draft:
            return
        if not self.frames:
            return self._draft.unlink(missing_ok=True)
        with suppress(OSError):  # if it cannot be renamed, the draft itself is kept
            self._rename(_unused_partial_name(self._target))
        if self._draft.exists():
            shown = self._draft if Path(self.name).is_symlink() else Path(self.name).with_name(self._draft.name)
            note = f"kept {self.frames} finished frame{'s' * (self.frames > 1)} in {shown}"
            if isinstance(error, KeyboardInterrupt):  # which has no message to add to
                log.warning("%s", note)
            error.add_note(note)


class _Finished(NamedTuple):
    """The frames that an output has written in full. It is replaced as one value, so Ctrl-C cannot split it."""

    frames: int = 0
    size: int = 0
    ending: Ending = b""

    def last_bytes(self) -> bytes:
        return self.ending() if callable(self.ending) else self.ending


def _thinned(states: list[_Finished]) -> list[_Finished]:
    """Keep the last few states, and ever fewer of the older ones: about two for each doubling of the distance."""
    last = states[-1].frames
    return [state for state in states if last - state.frames < 4 * (state.frames & -state.frames)]


def _unused_partial_name(target: Path) -> Path:
    """An earlier partial file may be the only copy of its frames, so it is never replaced."""
    marks = chain(["partial"], (f"partial-{number}" for number in count(2)))
    names = (target.with_name(f"{target.stem}.{mark}{target.suffix}") for mark in marks)
    return next(name for name in names if not os.path.lexists(name))
