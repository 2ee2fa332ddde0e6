"""The names of photos and dumps, taken apart so that they can be compared."""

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
        """The stem in the form that is compared. macOS stores an accented letter as two characters."""
        return unicodedata.normalize("NFC", self.stem)

    @property
    def path_stem(self) -> str:
        """The folders and the stem, such as `cam1/0`."""
        return "/".join([*self.folders, self.stem])

    @property
    def folder(self) -> "Name | None":
        """The name of the folder that holds this file."""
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


def starts_of(stem: str) -> list[str]:
    """Return what comes before each dot, dash or underscore, longest first: `0042_a` and `0042` for `0042_a_0`."""
    return [stem[:at] for at in range(len(stem) - 1, 0, -1) if stem[at] in "._-"]


def shortened(names: Sequence[Name]) -> list[Name]:
    """Return the names without folders. If two would then be alike, drop only the folders that all start with."""
    places = Counter(stem for stem, _ in {(name.key, name.folders) for name in names})
    if max(places.values(), default=1) == 1:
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
        for at, name in enumerate(self.names):
            self._by_key[name.key].append(at)
        folders = [set(each) for each in {name.folders for name in self.names}] or [set()]
        self._telling = set.union(*folders) - set.intersection(*folders)

    def matches(self, name: Name) -> list[int]:
        """Return the places of the photos that this name fits best."""
        found = self._by_key.get(name.key, [])
        if not self._telling and name.folders[-1:] in self._all_last_folders:  # cam2/1 is not cam1/1, where both exist
            found = [at for at in found if self._last_folders[at] in (name.folders[-1:], ())]
        if folders := self._telling_folders(name):
            own = {at: self._telling_folders(self.names[at]) for at in found}
            fitting = [at for at in found if own[at] and folders[-len(own[at]) :] == own[at]]
            found = [at for at in fitting if len(own[at]) == max(len(own[other]) for other in fitting)]
        elif len(found) > 1:
            found = [at for at in found if not self._telling_folders(self.names[at])] or found
        if len(found) > 1:
            return [at for at in found if self.names[at].photo_suffix.lower() == name.photo_suffix.lower()] or found
        return found

    def only(self, name: Name | None) -> int | None:
        """Return the place of the photo with this name, if there is exactly one."""
        found = self.matches(name) if name else []
        return found[0] if len(found) == 1 else None

    def _telling_folders(self, name: Name) -> list[str]:
        return [folder for folder in name.folders if folder in self._telling] if self._telling else []
