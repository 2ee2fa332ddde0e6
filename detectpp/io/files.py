"""Opens inputs, and writes outputs so that a failure loses nothing."""

import io
import logging
import os
import re
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import chain, count
from pathlib import Path
from types import TracebackType
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar, cast

from detectpp.errors import InputError, about
from detectpp.io.pipes import open_stream

STANDARD = "-"
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")
_NUMBER = re.compile("([0-9]+)")

Named = TypeVar("Named", Path, os.DirEntry[str])
Ending: TypeAlias = bytes | Callable[[], bytes]
"""The bytes that end a file, or a function that makes them, where making them for each frame is too slow."""

log = logging.getLogger("detectpp")


def name_of(path: str) -> str:
    """Return what messages call an input: its path, or "stdin"."""
    return "stdin" if path == STANDARD else path


def natural_order(paths: Iterable[Named]) -> list[Named]:
    """Return the paths sorted by name, with frame2 before frame10."""

    def key(path: Named) -> tuple[list[str | int], str]:
        parts: list[Any] = _NUMBER.split(path.name)
        parts[1::2] = map(int, parts[1::2])
        return parts, path.name

    return sorted(paths, key=key)


def _status(path: str | os.PathLike[str]) -> os.stat_result:
    return os.fstat(sys.stdin.fileno()) if path == STANDARD else os.stat(path)


def is_live(path: str) -> bool:
    """Return True if more data may arrive from this input later, as from a pipe."""
    try:
        mode = _status(path).st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


def size_of(file: io.BufferedReader) -> int | None:
    """Return the size of an open input in bytes, or None if it is not a regular file."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


@contextmanager
def open_input(path: str) -> Iterator[io.BufferedReader]:
    """Open a file, or stdin for "-". Errors raised while it is open name the input."""
    with about(name_of(path)):
        if path != STANDARD:
            with open(path, "rb") as file:
                yield _enlarge_pipe(file)
        elif sys.stdin.isatty():
            raise InputError("is a terminal; pipe data in, or name a file")
        else:
            yield _enlarge_pipe(cast(io.BufferedReader, sys.stdin.buffer))


def _enlarge_pipe(file: io.BufferedReader) -> io.BufferedReader:
    """Enlarge the buffer of a pipe, and return it. With the usual 64 KiB, the writer waits many times per frame."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # it is not a pipe
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, 2**20)
    return file


def is_stream(path: str) -> bool:
    """Return True if an output must be written directly, because it is not a file that can be replaced."""
    is_descriptor = _DESCRIPTOR.fullmatch(path)
    with about(path):
        return path == STANDARD or bool(is_descriptor) or (os.path.exists(path) and not os.path.isfile(path))


def _is_unused(path: str) -> bool:
    """Return True if there is nothing at this path, not even a broken link or a closed descriptor."""
    try:
        os.lstat(path)
    except FileNotFoundError:
        return not _DESCRIPTOR.fullmatch(path)
    return False


def report_kept(error: BaseException, note: str) -> None:
    """Tell the user what a failed run has kept."""
    if isinstance(error, KeyboardInterrupt):  # it prints no message that could carry the note
        log.warning("%s", note)
    error.add_note(note)


class Guard:
    """Stops an output from replacing an input, another output, or a file that a user may have worked on.

    `active_outputs` holds the outputs that still have a reader: a pipe leaves it when its other end closes.
    """

    def __init__(self, inputs: Iterable[str | os.PathLike[str] | None] = (), may_overwrite: bool = False) -> None:
        self.may_overwrite = may_overwrite
        self._input_paths = list(filter(None, inputs))
        self._outputs: set[str] = set()
        self.active_outputs: set[object] = set()
        self._real_folder = cache(os.path.realpath)  # a run may write thousands of files into one folder

    @cached_property
    def _inputs(self) -> set[tuple[int, int]]:
        """Return each input's device and inode. They are needed only if an output exists already."""
        identities = set()
        for path in self._input_paths:
            with suppress(OSError):  # a missing input is reported where it is read
                status = _status(path)
                identities.add((status.st_dev, status.st_ino))
        return identities

    def is_taken(self, path: str) -> bool:
        """Return True if another output of this run has claimed the path."""
        return os.path.normcase(self._real_path(path)) in self._outputs

    def check_kept(self, path: str, is_same: Callable[[bytes], bool]) -> None:
        """Raise InputError if the file exists and `is_same` rejects its content, unless overwriting is allowed."""
        with about(path):
            is_at_risk = not self.may_overwrite and os.path.isfile(path) and not is_stream(path)
            if is_at_risk and not is_same(Path(path).read_bytes()):
                self._check_not_input(path)  # which no option would mend
                raise InputError("exists, and differs from the new one; write elsewhere, or add `overwrite`")

    def claim(self, path: str, is_new: bool = False) -> str:
        """Reserve a path for one output, and return it with its links followed. `is_new` says that nothing is there."""
        if not is_new:
            self._check_not_input(path)
        real_path = self._real_path(path, is_new)
        if os.path.normcase(real_path) in self._outputs and path != os.devnull:
            raise InputError("would be written twice; give each output its own name")
        self._outputs.add(os.path.normcase(real_path))
        return real_path

    def _check_not_input(self, path: str) -> None:
        with suppress(FileNotFoundError):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) in self._inputs:
                raise InputError("is also an input, which the result would replace; choose another name")

    def _real_path(self, path: str, is_new: bool = False) -> str:
        """Return the absolute path with its links followed."""
        if not is_new and os.path.lexists(path):
            return os.path.realpath(path)
        folder, name = os.path.split(path)
        return os.path.join(self._real_folder(folder), name)  # noqa: PTH118


class Output:
    """An output file. It is written as a hidden temporary file, which replaces the target once it is complete.

    If the run fails or is interrupted, the target stays as it was, and the finished frames are kept beside it as
    `NAME.partial.SUFFIX`. But Ctrl-C is the usual end of a `live` run, so there they do replace the target.
    """

    _open: ClassVar[set["Output"]] = set()

    def __init__(self, path: str, guard: Guard, live: bool = False) -> None:
        self.name = "stdout" if path == STANDARD else path
        self._live = live
        self._progress = _Progress()
        self._checkpoints: list[_Progress] = []  # to go back to, if the disk has no room for the file's ending
        self._temporary: str | None = None
        self._active_outputs = guard.active_outputs
        self._active_outputs.add(self)
        with about(self.name):
            is_new = path != STANDARD and _is_unused(path)
            self._target = guard.claim("/dev/stdout" if path == STANDARD else path, is_new)
            if path == STANDARD:
                self.file = open_stream(sys.stdout.fileno())
            elif path.endswith(("/", os.sep)):
                raise InputError("names a folder; expected a file")
            elif not is_new and is_stream(path):
                self.file = open_stream(path)
            elif not is_new and os.path.exists(self._target) and not os.access(self._target, os.W_OK):
                raise InputError("is read-only; choose another name")
            else:
                folder = self._target.rpartition(os.sep)[0]
                self._temporary = f"{folder}{os.sep}.detectpp-{os.urandom(6).hex()}"
                self.file = io.BufferedWriter(io.FileIO(self._temporary, "xb"))

    @property
    def frames(self) -> int:
        """Return the number of frames that were written completely."""
        return self._progress.frames

    def write(self, *parts: bytes | memoryview, ending: Ending = b"") -> None:
        """Write one frame's result at once. `ending` is what would make the file valid, if this frame were the last.

        A closed pipe ends the run only if no other output is still active.
        """
        size = 0
        with about(self.name):
            try:
                size = sum(self.file.write(part) for part in parts if self in self._active_outputs)
                self.file.flush()
            except BrokenPipeError:
                self._active_outputs.discard(self)
                if not self._active_outputs:
                    raise
        if ending:
            self._checkpoints = _thin_checkpoints([*self._checkpoints, self._progress])
        self._progress = _Progress(self.frames + 1, self._progress.size + size, ending)

    def abandon(self) -> None:
        """Keep nothing of this output when the run fails."""
        self._progress, self._checkpoints = _Progress(), []

    @classmethod
    def interrupt_all(cls) -> None:
        """Close every open output as Ctrl-C would."""
        for output in list(cls._open):
            output.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)

    def __enter__(self) -> Self:
        self._open.add(self)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._open.discard(self)
        self._active_outputs.discard(self)
        if error and not (isinstance(error, KeyboardInterrupt) and self._live and self.frames):
            return self._keep_partial(error)
        try:
            with about(self.name), suppress(BrokenPipeError):
                self._finish_file()
                self._rename(self._target)
        except InputError as failure:
            self._keep_partial(failure)
            raise

    def _finish_file(self) -> None:
        """Cut off any half-written frame, and end the file as its format requires."""
        if not self._temporary:
            if not self.file.closed:
                with self.file:
                    self.file.write(self._progress.last_bytes())
            return
        with suppress(OSError):  # closing repeats a failed write, whose bytes are about to be cut off
            is_whole = not (self.file.closed or self._progress.ending) and self.file.tell() == self._progress.size
            self.file.close()
            if is_whole:
                return
        with open(self._temporary, "r+b") as file:
            file.truncate(self._progress.size)
            file.seek(self._progress.size)
            file.write(self._progress.last_bytes())

    def _close_as_much_as_fits(self) -> None:
        """Finish the file. If the disk is too full for that, drop the last frames until it succeeds."""
        while True:
            with suppress(OSError):
                return self._finish_file()
            if not (self._temporary and self.frames and self._progress.ending):
                return None
            self._progress = self._checkpoints.pop() if self._checkpoints else _Progress()

    def _rename(self, name: str) -> None:
        """Rename the temporary file. If the target exists, copy its permissions first."""
        if self._temporary:
            if os.path.isfile(self._target):
                shutil.copymode(self._target, self._temporary)
            os.replace(self._temporary, name)  # noqa: PTH105
            self._temporary = name

    def _keep_partial(self, error: BaseException) -> None:
        """Save the finished frames as a partial file, and say where. `error` stays the reported failure."""
        self._close_as_much_as_fits()
        if not self._temporary:
            return
        if not self.frames:
            return Path(self._temporary).unlink(missing_ok=True)
        with suppress(OSError):  # if it cannot be renamed, the temporary file is kept
            self._rename(str(_unused_partial_name(Path(self._target))))
        if (kept := Path(self._temporary)).exists():
            shown = kept if Path(self.name).is_symlink() else Path(self.name).with_name(kept.name)
            note = f"kept {self.frames} finished {'frame' if self.frames == 1 else 'frames'} in {shown}"
            report_kept(error, note)


class _Progress(NamedTuple):
    """How much an output has written in full. It is replaced as one value, so Ctrl-C cannot half update it."""

    frames: int = 0
    size: int = 0
    ending: Ending = b""

    def last_bytes(self) -> bytes:
        """Return the bytes that make the file valid after these frames."""
        return self.ending() if callable(self.ending) else self.ending


def _thin_checkpoints(states: list[_Progress]) -> list[_Progress]:
    """Return the last few states and ever fewer older ones: about two for each doubling of the distance."""
    last = states[-1].frames
    return [state for state in states if last - state.frames < 4 * (state.frames & -state.frames)]


def _unused_partial_name(target: Path) -> Path:
    """Return a partial file name that is not in use. An earlier partial file may be the only copy of its frames."""
    marks = chain(["partial"], (f"partial-{number}" for number in count(2)))
    names = (target.with_name(f"{target.stem}.{mark}{target.suffix}") for mark in marks)
    return next(name for name in names if not os.path.lexists(name))
