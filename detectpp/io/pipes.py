"""Opens pipes for writing, so that every system raises `BrokenPipeError` when the reader has closed its end."""

import errno
import io
import os
import stat
import sys
from typing import Any, TextIO


class _WindowsPipe(io.FileIO):
    """A pipe that raises `BrokenPipeError` where Windows reports a closed pipe as an invalid argument."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise


def _is_windows_pipe(descriptor: int) -> bool:
    return sys.platform == "win32" and stat.S_ISFIFO(os.fstat(descriptor).st_mode)


def open_stream(target: int | str) -> io.BufferedWriter:
    """Open what may be a pipe for writing: a path, or a file descriptor, which is left open afterwards."""
    file = open(target, "ab") if isinstance(target, str) else open(target, "wb", closefd=False)  # noqa: SIM115
    if not _is_windows_pipe(file.fileno()):
        return file
    with file:
        return io.BufferedWriter(_WindowsPipe(os.dup(file.fileno()), "w"))


def reopened(stream: TextIO) -> TextIO:
    """Return stdout or stderr as a stream that raises `BrokenPipeError` on Windows too."""
    if not _is_windows_pipe(stream.fileno()):
        return stream
    buffer = io.BufferedWriter(_WindowsPipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True)
