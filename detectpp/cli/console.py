"""What people read: notes and errors on stderr, and tables. Users' text is never taken for markup or escapes."""

import io
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

from detectpp import __version__
from detectpp.core.timing import Profile, progress_log
from detectpp.errors import about

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

_OPTIONS = {"score_threshold": "score", "iou_threshold": "iou", "return_indices": "indices"}


def plain(text: object) -> str:
    """Text with its control characters written out."""
    if (shown := str(text)).isprintable():
        return shown
    return "".join(c if c.isprintable() or c in "\u200c\u200d\u3000\xa0" else ascii(c)[1:-1] for c in shown)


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


def say_version() -> int:
    say(f"detectpp {__version__}\n")
    return finish(0)


def finish(status: int) -> int:
    """Flush stdout, and return the exit status."""
    try:
        sys.stdout.flush()
    except OSError:  # or Python reports it again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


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
    progress_log.setLevel(logging.DEBUG if sys.stderr.isatty() and not quiet else logging.ERROR)


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    is_terminal: bool,
    title: str = "",
    styles: Sequence[str] = (),
) -> str:
    """Return a table, with `styles` for each row's first cell. A column whose name starts with > is right-aligned."""
    from rich.cells import cell_len

    console = _console(is_terminal)
    cells = [[plain(cell) for cell in row] for row in rows]
    lines = [[name.lstrip(">") for name in columns], *cells] if cells else []
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    if max(sum(widths) + 2 * (len(widths) - 1), cell_len(plain(title))) > console.width:
        return _folded_table(console, columns, cells, title, styles)
    text = _styled(console, plain(title), "dim") + "\n" if title else ""
    for at, line in enumerate(lines):
        parts = []
        for place, (name, cell, width) in enumerate(zip(columns, line, widths, strict=True)):
            space = " " * (width - cell_len(cell))
            style = "bold" if not at else styles[at - 1] if styles and not place else ""
            shown = _styled(console, cell, style)
            parts.append(space + shown if name.startswith(">") else shown + space)
        text += "  ".join(parts).rstrip(" ") + "\n"
    return text


@cache
def _console(is_terminal: bool) -> "Console":
    from rich.console import Console

    return Console(file=io.StringIO(), force_terminal=is_terminal, width=None if is_terminal else 10_000)


@lru_cache(maxsize=1024)
def _styled(console: "Console", text: str, style: str) -> str:
    if not (style and console.is_terminal):
        return text
    with console.capture() as captured:
        console.out(text, style=style, end="", highlight=False)
    return captured.get()


def _folded_table(
    console: "Console", columns: Sequence[str], rows: Sequence[Sequence[str]], title: str, styles: Sequence[str]
) -> str:
    """Return a table that is too wide for the terminal, with its cells folded. This takes rich far longer."""
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        grid.add_column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
    for at, (first, *rest) in enumerate(rows):
        grid.add_row(Text(first, styles[at] if styles else ""), *map(Text, rest))
    with console.capture() as captured:
        if title:
            console.print(Text(plain(title), "dim"))
        if rows:
            console.print(grid)
    return re.sub(r" +$", "", captured.get(), flags=re.MULTILINE)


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
