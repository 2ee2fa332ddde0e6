"""Groups the files of a dump by photo, from their names.

A dump of several photos has a file for each photo and output, such as `0042_boxes.npy`, `boxes_42.npy` or
`Result_42/boxes.npy`. Taking such files in order would mix two photos wherever one file is missing.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from detectpp.errors import InputError

_WORDS = re.compile(r"[0-9]+|[^\W0-9_]+")
_MOST_OUTPUT_WORDS = 8

Split = list[tuple[tuple[str, ...], tuple[str, ...]]]
"""For each file, the words that name its photo, and those that name its output."""


def by_photo(paths: Sequence[str], is_frame: Callable[[Sequence[str]], bool], max_files: int) -> list[list[str]] | None:
    """Return each photo's files, or None if the names do not show several photos.

    `is_frame` says whether some files make one frame. A frame has at most `max_files` files.
    """
    if len(set(paths)) < len(paths) or len(paths) < 2:
        return None
    if len(paths) <= max_files and is_frame(paths):
        _check_one_photo(paths)
        return None
    groupings = {}
    for split in _splits(paths):
        groups: dict[tuple[str, ...], dict[tuple[str, ...], str]] = {}
        for path, (photo, output) in zip(paths, split, strict=True):
            groups.setdefault(photo, {})[output] = path
        outputs, largest_group = Counter(output for _, output in split), max(groups.values(), key=len)
        if len(set(split)) == len(paths) and 1 < len(outputs) == len(largest_group) <= max_files and len(groups) > 1:
            groupings[tuple(largest_group.values())] = groups, largest_group
    for files in sorted(groupings, key=len, reverse=True):
        if is_frame(files):
            groups, largest_group = groupings[files]
            return [_in_output_order(group, largest_group) for group in groups.values()]
    return None


def _splits(paths: Sequence[str]) -> Iterator[Split]:
    """Yield each way to split the names into a photo and an output.

    The output is named by the whole stem, by some words at the stem's start or end, or by the folder.
    """
    parts = list(map(os.path.split, paths))
    usual_form = {folder: (str(Path(folder)),) for folder in {folder for folder, _ in parts}}
    folders = [usual_form[folder] for folder, _ in parts]
    words = [tuple(_WORDS.findall(name.rpartition(".")[0] or name)) for _, name in parts]
    yield list(zip(folders, words, strict=True))
    for count in range(1, min(max(map(len, words)), _MOST_OUTPUT_WORDS + 1)):
        for cut in (count, -count):
            yield [(folder + stem[:cut], stem[cut:]) for folder, stem in zip(folders, words, strict=True)]
            yield [(folder + stem[cut:], stem[:cut]) for folder, stem in zip(folders, words, strict=True)]
    yield list(zip(words, folders, strict=True))  # a folder for each output


def _in_output_order(group: dict[tuple[str, ...], str], largest_group: dict[tuple[str, ...], str]) -> list[str]:
    """Return one photo's files in the order of the largest group's. Raise `InputError` if one is missing."""
    if missing := [largest_group[output] for output in largest_group if output not in group]:
        path = next(iter(group.values()))
        raise InputError(f"{path}: its photo has no file like {Path(missing[0]).name}; add that, or take this one away")
    return [group[output] for output in largest_group]


def _check_one_photo(paths: Sequence[str]) -> None:
    """Raise `InputError` if two files seem to be different outputs of two different photos.

    Such files differ both in a word and in a zero-padded number, such as 0001.
    """
    stems = [Path(path).stem for path in paths]
    numbers = [re.findall(r"(?<![0-9])0[0-9]{2,}", stem) for stem in stems]
    outputs = {re.sub("[0-9]+", "", stem) for stem in stems}
    if len(paths) == len(outputs) == 2 and all(numbers) and numbers[0] != numbers[1]:
        raise InputError(
            f"{paths[0]} and {Path(paths[1]).name} are named for different photos; add the missing files, "
            "or give `tensors_per_frame` 2 if they are one frame"
        )
