"""Defines the exceptions that detectpp raises.

A message is one line. It says what was found, what was expected, and how to fix it. It writes a parameter's name in
backticks, `like_this`, so that the command line can replace the name with the matching option.
"""

from collections.abc import Iterator
from contextlib import contextmanager


class DetectppError(Exception):
    """The base class of every error that detectpp raises."""


class InputError(DetectppError, ValueError):
    """A tensor, file or parameter is invalid."""


class DeviceError(DetectppError, RuntimeError):
    """A device is missing or has failed. After a failed kernel build, `log` holds the compiler's output."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class about:
    """A context manager that prefixes error messages with a subject, such as a file name or a line in a file.

    It applies to `InputError`, `OSError` and `UnicodeDecodeError`, and raises all three as `InputError`. A
    `BrokenPipeError` passes through unchanged.

    It is a class because it is entered several times for each frame, and `@contextmanager` takes four times as long.
    """

    def __init__(self, subject: object) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None or isinstance(error, BrokenPipeError):
            return
        if isinstance(error, InputError):
            raise InputError(f"{self._subject}: {error}") from error.__cause__
        if isinstance(error, OSError):
            raise InputError(f"{self._subject}: {error.strerror or error}") from error
        if isinstance(error, UnicodeDecodeError):
            raise InputError(f"{self._subject}: is not UTF-8 text; check the file, or save it as UTF-8") from error


@contextmanager
def naming_keys(quote: str = "") -> Iterator[None]:
    """Replace the backticks in the message of any `InputError` with `quote`.

    Use this while reading a file. There a name is a key of the file, and must not be shown as a command-line option.
    """
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("`", quote)) from error
