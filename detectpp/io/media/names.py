"""Splits the names of photos and dumps into parts, and looks photos up by name."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple

USUAL_PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
_PHOTO_SUFFIXES = {*USUAL_PHOTO_SUFFIXES, ".avif", ".dng", ".heic", ".jfif", ".jp2", ".mpo", ".pfm"}
_DUMP_SUFFIXES = {".npy", ".npz", ".raw", ".bin", ".dat", ".out", ".safetensors", ".pb", ".txt", ".csv", ".json"}


class Name(NamedTuple):
    """The parts of a path. `dumps/cat.big.jpg.npy` has the stem `cat.big`, and both suffixes."""

    folders: tuple[str, ...]
    stem: str
    photo_suffix: str = ""
    dump_suffix: str = ""

    def __str__(self) -> str:
        return "/".join([*self.folders, self.stem + self.photo_suffix + self.dump_suffix])

    @property
    def key(self) -> str:
        """Return the stem in the form that is compared. macOS stores an accented letter as two characters."""
        return unicodedata.normalize("NFC", self.stem)

    @property
    def path_stem(self) -> str:
        """Return the folders and the stem, such as `cam1/0`."""
        return "/".join([*self.folders, self.stem])

    @property
    def folder(self) -> "Name | None":
        """Return the name of the folder that holds this file."""
        return Name(self.folders[:-1], *_split(self.folders[-1], _PHOTO_SUFFIXES)) if self.folders else None


def _split(name: str, suffixes: set[str] | None = None) -> tuple[str, str]:
    """Split off one of these suffixes, or with None any suffix."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122
    return (stem, suffix) if suffixes is None or suffix.lower() in suffixes else (name, "")


def _parts_on_disk(path: str) -> tuple[str, ...]:
    return tuple(os.path.abspath(path).split(os.sep))  # noqa: PTH100, PTH206


def _parts_in_text(text: str) -> tuple[str, ...]:
    """Split a path that any system may have written. Parts that would lead out of a folder are left out."""
    return tuple(part for part in re.split(r"[\\/]", text) if part.strip(".") and not part.endswith(":")) or ("",)


def of_photo_file(path: str) -> Name:
    """Return the name of a photo on disk, with all the folders of its absolute path."""
    *folders, last = _parts_on_disk(path)
    return Name(tuple(folders), *_split(last))


def of_photo_text(text: str) -> Name:
    """Return the name of a photo that an annotation or a record mentions."""
    *folders, last = _parts_in_text(text)
    return Name(tuple(folders), *_split(last))


def of_dump(path: str) -> Name:
    """Return the name of a file or a folder of tensors. A folder has no suffix of its own: `cat.big/` is `cat.big`."""
    *folders, last = _parts_on_disk(path)
    rest, suffix = (last, "") if os.path.isdir(path) else _split(last)
    return Name(tuple(folders), *_split(rest, _PHOTO_SUFFIXES), suffix)


def of_source(text: str) -> Name:
    """Return the name in a record's `source`, which may be a photo's, a dump's or a folder's."""
    *folders, last = _parts_in_text(text)
    rest, suffix = _split(last, _DUMP_SUFFIXES)
    return Name(tuple(folders), *_split(rest, _PHOTO_SUFFIXES), suffix)


def prefixes_of(stem: str) -> list[str]:
    """Return what comes before each dot, dash or underscore, longest first: `0042_a` and `0042` for `0042_a_0`."""
    return [stem[:index] for index in range(len(stem) - 1, 0, -1) if stem[index] in "._-"]


def shortened(names: Sequence[Name]) -> list[Name]:
    """Return the names without folders. If two would then be equal, drop only the leading folders that all share."""
    folders_per_stem = Counter(stem for stem, _ in {(name.key, name.folders) for name in names})
    if max(folders_per_stem.values(), default=1) == 1:
        return [Name((), *name[1:]) for name in names]
    shared = len(os.path.commonprefix([name.folders for name in names]))  # noqa: RUF071
    return [Name(name.folders[shared:], *name[1:]) for name in names]


def sources_for(paths: Sequence[str]) -> dict[str, str]:
    """Return the `source` of each dump: its file's name, with folders if several dumps have that name."""
    plain = {path: os.path.split(path.rstrip(os.sep))[1] for path in paths}
    if len(set(plain.values())) == len(plain):
        return plain
    files = [Name(tuple(folders), last) for *folders, last in map(_parts_on_disk, paths)]
    return {
        path: str(name) if name.folders else PurePath(path).name
        for path, name in zip(paths, shortened(files), strict=True)
    }


class Index:
    """Looks up photos by name. Those with one stem, such as `cam1/0.png` and `cam2/0.png`, differ by folder."""

    def __init__(self, names: Iterable[Name]) -> None:
        whole = list(names)
        self.names = shortened(whole)
        self._last_folders = [name.folders[-1:] for name in whole]
        self._all_last_folders = set(self._last_folders) - {()}
        self._by_key: defaultdict[str, list[int]] = defaultdict(list)
        for index, name in enumerate(self.names):
            self._by_key[name.key].append(index)
        folders = [set(path) for path in {name.folders for name in self.names}] or [set()]
        self._distinguishing = set.union(*folders) - set.intersection(*folders)

    def matches(self, name: Name) -> list[int]:
        """Return the indices of the photos that this name fits best: by stem, then by folders, then by suffix."""
        indices = self._narrow_by_folders(self._by_key.get(name.key, []), name)
        if len(indices) > 1:
            suffix = name.photo_suffix.lower()
            return [index for index in indices if self.names[index].photo_suffix.lower() == suffix] or indices
        return indices

    def _narrow_by_folders(self, indices: list[int], name: Name) -> list[int]:
        """Return those of the photos at `indices` whose folders fit the name's best."""
        if not self._distinguishing and self.has_folder_of(name):  # cam2/1 is not cam1/1, if both exist
            indices = [index for index in indices if self._last_folders[index] in (name.folders[-1:], ())]
        if folders := self._distinguishing_folders(name):
            depths = {}  # for each photo whose folders are the last ones of the name: how many they are
            for index in indices:
                photo_folders = self._distinguishing_folders(self.names[index])
                if photo_folders and folders[-len(photo_folders) :] == photo_folders:
                    depths[index] = len(photo_folders)
            deepest = max(depths.values(), default=0)
            return [index for index, depth in depths.items() if depth == deepest]
        if len(indices) > 1:
            return [index for index in indices if not self._distinguishing_folders(self.names[index])] or indices
        return indices

    def has_folder_of(self, name: Name) -> bool:
        """Return True if some photo lies in a folder that is named like this file's own."""
        return name.folders[-1:] in self._all_last_folders

    def only(self, name: Name | None) -> int | None:
        """Return the index of the photo with this name, if there is exactly one."""
        indices = self.matches(name) if name else []
        return indices[0] if len(indices) == 1 else None

    def _distinguishing_folders(self, name: Name) -> list[str]:
        """Return those of the name's folders that some of the photos are in, but not all."""
        return [folder for folder in name.folders if folder in self._distinguishing] if self._distinguishing else []
