"""Opening inputs, and writing outputs so that a failure loses nothing."""

import io
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import ClassVar, Self, cast

from detectpp.errors import InputError, about

STANDARD = "-"


def name_of(path: str) -> str:
    return "stdin" if path == STANDARD else path


def natural_order(paths: Iterable[Path]) -> list[Path]:
    """By name, with frame2 before frame10."""

    def key(path: Path) -> tuple[list[str | int], str]:
        parts = re.split("([0-9]+)", path.name)
        return [int(part) if at % 2 else part for at, part in enumerate(parts)], path.name

    return sorted(paths, key=key)


def _status(path: str | os.PathLike[str]) -> os.stat_result:
    return os.fstat(sys.stdin.fileno()) if path == STANDARD else Path(path).stat()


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
            with Path(path).open("rb") as file:
                yield _widened(file)
        elif sys.stdin.isatty():
            raise InputError("is a terminal; pipe data in, or name a file")
        else:
            yield _widened(cast(io.BufferedReader, sys.stdin.buffer))


def _widened(file: io.BufferedReader) -> io.BufferedReader:
    """A pipe holds 64 KiB, so a frame would take dozens of turns with its writer."""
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
    """Keeps a run's outputs off its inputs and off each other, and knows which are still `wanted`."""

    def __init__(self, inputs: Iterable[str | os.PathLike[str] | None] = ()) -> None:
        self._inputs: set[tuple[int, int]] = set()
        self._outputs: set[Path] = set()
        self.wanted: set[object] = set()
        for path in filter(None, inputs):
            with suppress(OSError):  # a missing input is reported where it is read
                status = _status(path)
                self._inputs.add((status.st_dev, status.st_ino))

    def is_taken(self, path: str) -> bool:
        return Path(os.path.realpath(path)) in self._outputs

    def claim(self, path: str) -> None:
        with suppress(FileNotFoundError):
            status = Path(path).stat()
            if (status.st_dev, status.st_ino) in self._inputs and stat.S_ISREG(status.st_mode):
                raise InputError("is also an input, which the result would replace; choose another name")
        if self.is_taken(path) and path != os.devnull:
            raise InputError("would be written twice; give each output its own name")
        self._outputs.add(Path(os.path.realpath(path)))


class Output:
    """A file that is written beside its target, and takes the target's place once it is whole.

    Ctrl-C is how a `live` run ends, so then its finished frames are kept.
    """

    _open: ClassVar[set["Output"]] = set()

    def __init__(self, path: str, guard: Guard, live: bool = False, ending: bytes = b"") -> None:
        self.name = "stdout" if path == STANDARD else path
        self._live, self._ending, self._whole_bytes, self.frames = live, ending, 0, 0
        self._target = Path(os.path.realpath(path))
        self._draft: Path | None = None
        self._wanted = guard.wanted
        self._wanted.add(self)
        with about(self.name):
            guard.claim("/dev/stdout" if path == STANDARD else path)
            if path == STANDARD:
                self.file = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
            elif path.endswith(("/", os.sep)):
                raise InputError("names a folder; expected a file")
            elif is_stream(path):
                self.file = Path(path).open("ab")  # noqa: SIM115
            elif self._target.exists() and not os.access(self._target, os.W_OK):
                raise InputError("is read-only; choose another name")
            else:
                self._draft = self._target.with_name(f".detectpp-{os.urandom(6).hex()}")
                self.file = self._draft.open("xb")

    def write(self, *parts: bytes | memoryview, is_frame: bool = True) -> None:
        """Write one frame's result at once. A closed pipe ends the run only if no other output is wanted."""
        with about(self.name), self._unless_closed():
            size = sum(self.file.write(part) for part in parts if self in self._wanted)
            self.file.flush()
            self._whole_bytes, self.frames = self._whole_bytes + size, self.frames + is_frame

    @contextmanager
    def _unless_closed(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            self._wanted.discard(self)
            if not self._wanted:
                raise

    @classmethod
    def interrupt_all(cls) -> None:
        for output in list(cls._open):
            output.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)

    def __enter__(self) -> Self:
        self._open.add(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._open.discard(self)
        try:
            if error is None or (isinstance(error, KeyboardInterrupt) and self._live and self.frames):
                with about(self.name), suppress(BrokenPipeError):
                    self._finish()
        finally:
            self._wanted.discard(self)
            with suppress(OSError):  # a failed write has been reported, and closing only repeats it
                self.file.close()
            if self._draft:
                self._draft.unlink(missing_ok=True)

    def _finish(self) -> None:
        if self._draft:
            self.file.seek(self._whole_bytes)
            self.file.truncate()
        self.file.write(self._ending)
        self.file.close()
        if self._draft:
            with suppress(FileNotFoundError):
                shutil.copymode(self._target, self._draft)
            self._draft.replace(self._target)
