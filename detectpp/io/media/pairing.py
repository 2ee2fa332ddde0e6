"""Finds the photo of a frame or a stored record by its name. Every command pairs by these rules.

1. A frame is named by its file's stem, by the common prefix of its files' stems, or by its folder.
2. A name counts only if no other frame has it. `0.npy` in every folder, or a folder of many frames, names no photo.
3. If two names of a frame lead to different photos, or two frames to one photo, that is an error.
4. Where dumps are sorted into the photos' folders, a file in any other folder beside those names no photo.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from detectpp.errors import InputError
from detectpp.io.media.names import Index, Name, prefixes_of


class Pairer:
    """Pairs the frames of one run with the photos of an index.

    `run` has the names of all the run's files, as far as they are known beforehand. With `are_sources` they are
    records' sources, each of which stands for all the files of its frame.
    """

    def __init__(self, index: Index, run: Iterable[Name] = (), are_sources: bool = False) -> None:
        self._index, self._run, self._are_sources = index, set(run), are_sources
        self._owners: dict[int, Name] = {}
        self._ending_counts: dict[str, int] = {}

    def find(self, files: Sequence[Name]) -> int | None:
        """Return the index of the photo that these files of one frame name, or None if they name none."""
        by_file = [self._photo_named(name) for name in files]
        named = set(by_file) - {None}
        by_folder = self._by_folder(files)
        if None in by_file or len(named) > 1:
            if by_folder is None and None not in by_file:
                raise InputError(
                    f"its files are named for different photos, {self._listing(by_file[:2])}; give `tensors_per_frame`"
                )
            match = self._by_prefix(files) if None in by_file else None
            if match is None and by_folder is None and len(named) == 1:  # such as cat.npy with protos.npy
                match = self._if_unique(named.pop(), by_file)
        else:
            match = self._if_unique(by_file[0], by_file)
        if match is not None and by_folder not in (None, match):
            raise InputError(
                f"its name and its folder's are those of different photos, {self._listing([match, by_folder])}; "
                "rename one, or give `image`"
            )
        match = by_folder if match is None else match
        if match is None:
            self._raise_if_ambiguous(files)
        elif self._owners.setdefault(match, files[0]) != files[0]:
            raise self._duplicate_error(match)
        return match

    def try_to_find(self, files: Sequence[Name]) -> int | None:
        """Return what `find` does, but None instead of an error for an ambiguous name."""
        with suppress(InputError):
            return self.find(files)
        return None

    def _photo_named(self, file: Name) -> int | None:
        """Return the photo that a file is named after. Beside `cam1/0.npy`, `cam3/5.npy` is not `cam1/5.png`."""
        is_beside = file.folders[:-1] in self._parents_of_photo_folders and not self._index.has_folder_of(file)
        return None if file.folders and is_beside else self._index.only(file)

    @cached_property
    def _parents_of_photo_folders(self) -> set[tuple[str, ...]]:
        """Return the folders in which dumps are sorted into subfolders that are named like the photos' folders."""
        return {name.folders[:-1] for name in self._run if self._index.has_folder_of(name)}

    @cached_property
    def _files_named_for(self) -> Counter[int | None]:
        return Counter(map(self._photo_named, self._run))

    @cached_property
    def _files_in(self) -> Counter[tuple[str, ...]]:
        return Counter(name.folders for name in self._run)

    def _if_unique(self, match: int | None, by_file: list[int | None]) -> int | None:
        """Return `match`, or None if a file of another frame is named after that photo too."""
        return match if self._files_named_for[match] <= by_file.count(match) else None

    def _by_folder(self, files: Sequence[Name]) -> int | None:
        """Return the photo that the frame's folder is named after, if the folder holds no other frame."""
        is_only_frame = self._files_in[files[0].folders] <= sum(name.folders == files[0].folders for name in files)
        return self._index.only(files[0].folder) if is_only_frame else None

    def _by_prefix(self, files: Sequence[Name]) -> int | None:
        """Return the photo that is named like a common prefix of the stems: `0042` for `0042_head0` and `0042_head1`.

        The longest common prefix always counts. A shorter one counts only if every frame has a file with the same
        ending, so that `field_2_boxes` is not paired with `field`.
        """
        first = files[0]
        if len(files) == 1 and not (self._are_sources and first.dump_suffix):
            return None
        prefixes = [
            prefix
            for prefix in prefixes_of(first.stem)
            if all(name.stem.startswith(first.stem[: len(prefix) + 1]) for name in files)
        ]
        for prefix in prefixes:
            match = self._photo_named(first._replace(stem=prefix))
            is_longest = len(files) > 1 and prefix == prefixes[0]
            if match is not None and (is_longest or self._is_common_ending(first.stem[len(prefix) :], len(files))):
                return match
        return None

    def _is_common_ending(self, ending: str, files_in_frame: int) -> bool:
        """Return True if the run has about one file with this ending for each frame."""
        if ending not in self._ending_counts:
            self._ending_counts[ending] = sum(name.stem.endswith(ending) for name in self._run)
        return 0 < len(self._run) <= self._ending_counts[ending] * files_in_frame

    def _raise_if_ambiguous(self, files: Sequence[Name]) -> None:
        """Raise InputError if the frame has a photo's name, but several photos or several frames share that name."""
        for name in filter(None, (files[0], files[0].folder)):
            if len(matches := self._index.matches(name)) > 1:
                raise InputError(
                    f"several photos are named {name.stem}, such as {self._listing(matches[:2])}; keep one, or name "
                    "the dumps and their folders as the photos are named"
                )
        if len(files) == 1 and (match := self._photo_named(files[0])) is not None:
            raise self._duplicate_error(match)

    def _duplicate_error(self, match: int) -> InputError:
        return InputError(
            f"several frames are named for {self._index.names[match]}; name each dump or its folder after its own "
            "photo, or give `images` a .txt list of the photos in the frames' order"
        )

    def _listing(self, matches: Iterable[int | None]) -> str:
        return " and ".join(str(self._index.names[match]) for match in matches if match is not None)
