"""Which photo a frame or a stored record belongs to, by its name. Every command pairs by these rules.

1. A frame is named by its file's stem, by the start that its files' stems share, or by its folder.
2. A name counts only if it is the frame's own. `0.npy` in every folder, or a folder of many frames, names no photo.
3. If two names of a frame lead to different photos, or two frames to one photo, that is an error.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from detectpp.errors import InputError
from detectpp.io.media.names import Index, Name, starts_of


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
        """Return the place in the index of the photo that these files of one frame name, or None if they name none."""
        by_file = [self._index.only(name) for name in files]
        named = set(by_file) - {None}
        by_folder = self._by_folder(files)
        if None in by_file or len(named) > 1:
            if by_folder is None and None not in by_file:
                raise InputError(
                    f"its files are named for different photos, {self._listed(by_file[:2])}; give `tensors_per_frame`"
                )
            place = self._by_start(files) if None in by_file else None
            if place is None and by_folder is None and len(named) == 1:  # such as cat.npy with protos.npy
                place = self._if_own(named.pop(), by_file)
        else:
            place = self._if_own(by_file[0], by_file)
        if place is not None and by_folder not in (None, place):
            raise InputError(
                f"its name and its folder's are those of different photos, {self._listed([place, by_folder])}; "
                "rename one, or give `image`"
            )
        place = by_folder if place is None else place
        if place is None:
            self._explain(files)
        elif self._owners.setdefault(place, files[0]) != files[0]:
            raise self._clash(place)
        return place

    def try_to_find(self, files: Sequence[Name]) -> int | None:
        """As `find`, but a name that is in doubt names nothing."""
        with suppress(InputError):
            return self.find(files)
        return None

    @cached_property
    def _files_named_for(self) -> Counter[int | None]:
        return Counter(map(self._index.only, self._run))

    @cached_property
    def _files_in(self) -> Counter[tuple[str, ...]]:
        return Counter(name.folders for name in self._run)

    def _if_own(self, place: int | None, by_file: list[int | None]) -> int | None:
        """Return the photo unless a file of another frame is named for it too."""
        return place if self._files_named_for[place] <= by_file.count(place) else None

    def _by_folder(self, files: Sequence[Name]) -> int | None:
        is_own = self._files_in[files[0].folders] <= sum(name.folders == files[0].folders for name in files)
        return self._index.only(files[0].folder) if is_own else None

    def _by_start(self, files: Sequence[Name]) -> int | None:
        """Return the photo that is named as the files' stems start, such as `0042` for `0042_head0` and `0042_head1`.

        The longest shared start always counts. A shorter one counts only if every frame has a file with the rest,
        so that `field_2_boxes` is not taken for `field`.
        """
        first = files[0]
        if len(files) == 1 and not (self._are_sources and first.dump_suffix):
            return None
        shared = [
            start
            for start in starts_of(first.stem)
            if all(name.stem.startswith(first.stem[: len(start) + 1]) for name in files)
        ]
        for start in shared:
            place = self._index.only(first._replace(stem=start))
            is_longest = len(files) > 1 and start == shared[0]
            if place is not None and (is_longest or self._is_usual(first.stem[len(start) :], len(files))):
                return place
        return None

    def _is_usual(self, ending: str, files_in_frame: int) -> bool:
        if ending not in self._ending_counts:
            self._ending_counts[ending] = sum(name.stem.endswith(ending) for name in self._run)
        return 0 < len(self._run) <= self._ending_counts[ending] * files_in_frame

    def _explain(self, files: Sequence[Name]) -> None:
        """Raise an error if the frame has a photo's name, and yet that does not say which photo is its own."""
        for name in filter(None, (files[0], files[0].folder)):
            if len(found := self._index.matches(name)) > 1:
                raise InputError(
                    f"several photos are named {name.stem}, such as {self._listed(found[:2])}; keep one, or name "
                    "the dumps and their folders as the photos are named"
                )
        if len(files) == 1 and (place := self._index.only(files[0])) is not None:
            raise self._clash(place)

    def _clash(self, place: int) -> InputError:
        return InputError(
            f"several frames are named for {self._index.names[place]}; name each dump or its folder after its own "
            "photo, or give `images` a .txt list of the photos in the frames' order"
        )

    def _listed(self, places: Iterable[int | None]) -> str:
        return " and ".join(str(self._index.names[place]) for place in places if place is not None)
