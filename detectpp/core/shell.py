"""Formats commands for the user to paste into a shell."""

import re
import shlex
import sys
from collections.abc import Sequence

# PowerShell splits a word that starts with a dash at its first dot or colon, and makes a list of one with commas.
_PLAIN_ON_WINDOWS = re.compile(r"-[\w-]*|[\w./\\][\w./\\:=+~-]*")


def command_line(arguments: Sequence[str]) -> str:
    """Return a program and its arguments as one line for sh, or on Windows for both cmd and PowerShell."""
    return windows_command_line(arguments) if sys.platform == "win32" else shlex.join(arguments)


def windows_command_line(arguments: Sequence[str]) -> str:
    """Return a program and its arguments as one line that both cmd and PowerShell accept.

    The shells have no common way to write `$`, a backtick, a curly quote or `%NAME%`. These work only in PowerShell.
    """
    if not _PLAIN_ON_WINDOWS.fullmatch(arguments[0]):
        # PowerShell runs a quoted program only after an &, which cmd refuses. But both can start PowerShell.
        script = " ".join(["&", *map(_single_quoted, arguments)])
        arguments = ["powershell", "-Command", script]
    return " ".join(map(_double_quoted, arguments))


def _single_quoted(word: str) -> str:
    """Quote a word for PowerShell only. PowerShell treats curly quotes as straight ones."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


def _double_quoted(word: str) -> str:
    """Quote a word for both cmd and PowerShell."""
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word)  # a single backslash would escape the quote after it
    word = re.sub("[$`\u201c-\u201e]", r"`\g<0>", word)
    return '"' + word.replace('"', '""') + '"'
