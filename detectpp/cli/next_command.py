"""Builds the `decode` command that `inspect` suggests, from the arguments that `inspect` was given."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import typer
from typer.core import TyperOption

from detectpp.cli import console
from detectpp.core.shell import command_line


class _Option(NamedTuple):
    name: str  # of its parameter, however the option was spelled
    words: list[str]


class NextCommand:
    """Splits a command's words into paths and options as its parser did, so that no value is taken for an option."""

    def __init__(self, context: typer.Context, words: Sequence[str]) -> None:
        self._normalise = context.token_normalize_func or str
        options = [parameter for parameter in context.command.params if isinstance(parameter, TyperOption)]
        self._by_spelling = {
            name.lstrip("-"): option for option in options for name in option.opts + option.secondary_opts
        }
        self._paths: list[str] = []
        self._options: list[_Option] = []
        remaining = iter(words)
        for word in remaining:
            if word == "--":
                self._paths += remaining
            elif _looks_like_option(word):
                self._options += self._read_options(word, remaining)
            else:
                self._paths.append(word)

    def with_options(self, suggestions: Sequence[str]) -> str:
        """Return the command with some options added, such as "`model` yolov8". Only a model replaces the user's."""
        added = [self._suggested(text) for text in suggestions]
        dropped = {"format", "output"} | ({"model"} & {option.name for option in added})
        kept = [option for option in self._options if option.name not in dropped]
        given = {option.name for option in kept}
        return self._line([*kept, *(option for option in added if option.name not in given)])

    def with_pinned_file(self, path: str) -> str:
        """Return the command that uses a pinned file. Only the options of the photos are still needed."""
        photos = [option for option in self._options if option.name in ("image", "image_size", "images")]
        return self._line([_Option("model", ["--model", path]), *photos])

    def _read_options(self, word: str, remaining: Iterator[str]) -> Iterator[_Option]:
        """Yield the options in a word such as `--model`, `--model=yolov8` or `-qmyolov8`, each with its value."""
        if word.startswith("--"):
            spelling, equals, _ = word[2:].partition("=")
            has_value = bool(equals)
        else:
            spelling, has_value = word[1], len(word) > 2
        option = self._by_spelling[self._normalise(spelling)]
        if option.is_flag and has_value:  # the rest is more short options
            yield _Option(str(option.name), [word[:2]])
            yield from self._read_options(f"-{word[2:]}", remaining)
        else:
            yield _Option(str(option.name), [word] if option.is_flag or has_value else [word, next(remaining)])

    def _suggested(self, text: str) -> _Option:
        words = console.respelled(text).split(maxsplit=1)
        return _Option(str(self._by_spelling[words[0].lstrip("-")].name), words)

    def _line(self, options: Sequence[_Option]) -> str:
        words = [word for option in options for word in option.words]
        if any(map(_looks_like_option, self._paths)):
            return command_line(["detectpp", "decode", *words, "--", *self._paths])
        return command_line(["detectpp", "decode", *self._paths, *words])


def _looks_like_option(word: str) -> bool:
    return word.startswith("-") and word != "-"
