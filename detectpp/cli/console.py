"""Prints what people read: notes and errors on stderr, tables and progress bars.

Text from users is never interpreted as markup or as terminal escape codes.
"""

import io
import logging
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
    """Return the text with its control characters escaped."""
    if (shown := str(text)).isprintable():
        return shown
    return "".join(c if c.isprintable() or c in "\u200c\u200d\u3000\xa0" else ascii(c)[1:-1] for c in shown)


def option(key: str) -> str:
    """Return the command-line option for a library keyword, such as `--iou` for `iou_threshold`."""
    return "--" + _OPTIONS.get(key, key).replace("_", "-")


def respelled(message: str) -> str:
    """Return a library message with each backticked keyword replaced by its option."""
    return plain(re.sub(r"(?<![^ ])`([a-z_]+)`", lambda match: option(match[1]), message))


def say(text: str) -> None:
    """Write text to stdout: in the terminal's encoding on a terminal, and otherwise in UTF-8.

    A closed pipe is ignored, so it does not change the exit status.
    """
    encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
    with suppress(BrokenPipeError), about("stdout"):
        sys.stdout.buffer.write(text.encode(encoding, "replace"))
        sys.stdout.flush()


def say_version() -> None:
    """Print the version."""
    say(f"detectpp {__version__}\n")


def fail(message: str, status: int) -> int:
    """Print an error line on stderr, and return `status`."""
    print(f"detectpp: {respelled(message)}", file=sys.stderr)
    return status


class _Notes(logging.Handler):
    """A log handler that prints each message as one line on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        kind = "warning: " if record.levelno >= logging.WARNING else ""
        print(f"detectpp: {kind}{respelled(record.getMessage())}", file=sys.stderr)


def show_notes(quiet: bool) -> None:
    """Send the library's log to stderr. With `quiet`, send only errors."""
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
    for row_number, line in enumerate(lines):
        parts = []
        for column_number, (name, cell, width) in enumerate(zip(columns, line, widths, strict=True)):
            space = " " * (width - cell_len(cell))
            style = ""
            if row_number == 0:
                style = "bold"
            elif styles and column_number == 0:
                style = styles[row_number - 1]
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
    """Return the text with the escape codes for a style, if the console is a terminal."""
    if not (style and console.is_terminal):
        return text
    with console.capture() as captured:
        console.out(text, style=style, end="", highlight=False)
    return captured.get()


def _folded_table(
    console: "Console", columns: Sequence[str], rows: Sequence[Sequence[str]], title: str, styles: Sequence[str]
) -> str:
    """Return a table that is too wide for the terminal, with its cells wrapped. This is far slower than `table`."""
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        grid.add_column(name.lstrip(">"), justify="right" if name.startswith(">") else "left", overflow="fold")
    for index, (first, *rest) in enumerate(rows):
        grid.add_row(Text(first, styles[index] if styles else ""), *map(Text, rest))
    with console.capture() as captured:
        if title:
            console.print(Text(plain(title), "dim"))
        if rows:
            console.print(grid)
    return re.sub(r" +$", "", captured.get(), flags=re.MULTILINE)


@contextmanager
def reporting(profile: Profile) -> Iterator[None]:
    """Print the profile on stderr when the `with` statement ends."""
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
    """Yield the items. On a terminal, show a progress bar if there are many."""
    return counted(items, len(items), "files", is_wanted and len(items) >= 8)


def counted(items: Iterable[T], total: int | None, unit: str, is_wanted: bool) -> Iterator[T]:
    """Yield the items, with a progress bar on a terminal. `total` is the expected number, if it is known."""
    if not is_wanted or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        yield from progress.track(items, total, description=unit)
