"""Reports a missing optional package with the command that installs it."""

from collections.abc import Iterator
from contextlib import contextmanager

from detectpp.errors import InputError


@contextmanager
def needing(package: str, job: str) -> Iterator[None]:
    """Turn a failure to import `package` into an `InputError` that says how to install it. `job` is what needs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        raise InputError(f"{job} needs the package {package}; install it with: pip install {package}") from error
