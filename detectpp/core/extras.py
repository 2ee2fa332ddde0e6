"""Libraries that only some jobs need. They are loaded when used, and a missing one says what to install."""

from collections.abc import Iterator
from contextlib import contextmanager

from detectpp.errors import InputError


@contextmanager
def needing(package: str, job: str) -> Iterator[None]:
    """Wrap the import of a module that uses `package`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise InputError(f"{job} needs the package {package}; install it with: pip install {package}") from error
