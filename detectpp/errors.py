"""What detectpp raises.

A message is one line: what was found, what was expected, the way out. It names a parameter as
`like_this`, in backticks, so that the command line can respell it as an option.
"""

from collections.abc import Iterator
from contextlib import contextmanager


class DetectppError(Exception):
    """The base of every error that detectpp raises."""


class InputError(DetectppError, ValueError):
    """A tensor, file or parameter is wrong."""


class DeviceError(DetectppError, RuntimeError):
    """A device is missing or failed. After a failed build, `log` is what the compiler said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class about:
    """Puts the name of a file, or of a place in one, before the message of any failure to use it.

    It is a class because each frame enters several, and a generator takes four times as long.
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
    """Inside a file a name is a key, so take away the backticks that would have it respelled as an option."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace("`", quote)) from error
