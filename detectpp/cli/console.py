"""What people read: notes and errors on stderr, and tables. Users' text is never taken for markup or escapes."""

import io
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import TypeVar

from detectpp.errors import about
from detectpp.timing import Profile

T = TypeVar("T")

_OPTIONS = {"score_threshold": "score", "iou_threshold": "iou", "return_indices": "indices"}


def plain(text: object) -> str:
    """Text with its control characters written out."""
    return "".join(c if c.isprintable() or c in "\u200c\u200d\u3000\xa0" else ascii(c)[1:-1] for c in str(text))


def option(key: str) -> str:
    return "--" + _OPTIONS.get(key, key).replace("_", "-")


def respelled(message: str) -> str:
    """A message from the library, with its parameters as options."""
    return plain(re.sub(r"(?<![^ ])`([a-z_]+)`", lambda match: option(match[1]), message))


def say(text: str) -> None:
    """Write to stdout: in a terminal's own encoding, and otherwise in UTF-8, as all other outputs are.

    A reader that has gone changes no exit status.
    """
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    with suppress(BrokenPipeError), about("stdout"):
        sys.stdout.buffer.write(text.encode(encoding, "replace"))
        sys.stdout.flush()


def fail(message: str, status: int) -> int:
    print(f"detectpp: {respelled(message)}", file=sys.stderr)
    return status


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"detectpp: {kind}{respelled(record.getMessage())}", file=sys.stderr)


def show_notes(quiet: bool) -> None:
    log = logging.getLogger("detectpp")
    log.handlers = [_Notes()]
    log.setLevel(logging.ERROR if quiet else logging.INFO)


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    is_terminal: bool,
    title: str = "",
    styles: Sequence[str] = (),
) -> str:
    """A table, with `styles` for each row's first cell. A column whose name starts with > is set right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        grid.add_column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
    for at, (first, *rest) in enumerate(rows):
        grid.add_row(Text(plain(first), styles[at] if styles else ""), *(Text(plain(cell)) for cell in rest))
    console = Console(file=(text := io.StringIO()), force_terminal=is_terminal, width=None if is_terminal else 10_000)
    if title:
        console.print(Text(plain(title), "dim"))
    if grid.row_count:
        console.print(grid)
    return re.sub(r" +$", "", text.getvalue(), flags=re.MULTILINE)


@contextmanager
def reporting(profile: Profile) -> Iterator[None]:
    """Show the profile when the block ends."""
    start = perf_counter()
    yield
    total = perf_counter() - start
    stages: list[tuple[str, object, float]] = [
        (name, profile.calls[name], profile.seconds[name]) for name in profile.calls
    ]
    stages += [("all else", "", total - sum(profile.seconds.values())), ("total", "", total)]
    rows = [(name, calls, f"{1000 * seconds:.2f}", f"{seconds / total:.0%}") for name, calls, seconds in stages]
    sys.stderr.write(table(("stage", ">calls", ">ms", ">share"), rows, sys.stderr.isatty()))


def with_progress(items: Sequence[T], is_wanted: bool) -> Iterator[T]:
    """The items, with a bar on a terminal if they are many."""
    return counted(items, len(items), "files", is_wanted and len(items) >= 8)


def counted(items: Iterable[T], total: int | None, unit: str, is_wanted: bool) -> Iterator[T]:
    """The items, with a bar on a terminal. `total` is how many are expected, if that is known."""
    if not is_wanted or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield from progress.track(items, total, description=unit)
