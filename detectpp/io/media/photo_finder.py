"""Gives each image of a run its photo: by name where possible, and otherwise by order."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from detectpp.errors import InputError
from detectpp.io.media.album import PhotoSet
from detectpp.io.media.names import Name
from detectpp.io.media.pairing import Pairer
from detectpp.io.media.photos import Photo


class PhotoFinder:
    """Finds the photos of one run's frames in a `PhotoSet`. `run` and `are_sources` are as for a `Pairer`."""

    def __init__(self, album: PhotoSet, run: Iterable[Name] = (), are_sources: bool = False) -> None:
        self._album, self._pairer = album, Pairer(album.index, run, are_sources)
        self._last_files: Sequence[Name] = ()
        self._was_out_of_order: dict[int | None, bool] = {}

    def photos(self, files: Sequence[Name], first: int, count: int) -> list[Photo]:
        """Return the photos of the `count` images of a frame, the first of which has the number `first` in the run.

        A frame without `files`, as from a pipe, takes the photos in order.
        """
        if self._album.listed or not files:
            is_named = count == 1 and files != self._last_files  # the name of a batch or a stream names no photo
            self._last_files = files
            return [self._next_photo(files if is_named else (), number) for number in range(first, first + count)]
        if count > 1:
            raise InputError(f"holds {count} images, but `images` pairs a file with one photo; repeat `image` instead")
        if (place := self._pairer.find(files)) is None:
            raise InputError(
                f"no photo in {self._album.sources_text} is named {files[0].stem}; frames pair by the name of their "
                "file or folder, or in turn with the photos that a .txt file lists"
            )
        return [self._album.photo(place)]

    def exactly(self, name: Name | None) -> Photo | None:
        """Return the photo that has exactly this name, if there is one."""
        place = self._album.index.only(name)
        return None if place is None else self._album.photo(place)

    @property
    def count_text(self) -> str:
        """Return a phrase for messages, such as "3 photos in val/"."""
        count = len(self._album)
        return f"{count} {'photo' if count == 1 else 'photos'} in {self._album.sources_text}"

    @cached_property
    def _photos_are_numbered(self) -> bool:
        """Return True if the photos' names are consecutive numbers from 0 or 1, like frame numbers."""
        stems = {name.stem for name in self._album.index.names}
        numbers = {int(stem) for stem in stems if stem.isdecimal()}
        return len(numbers) == len(self._album) and max(numbers) - min(numbers) + 1 == len(numbers) and min(numbers) < 2

    def _next_photo(self, files: Sequence[Name], number: int) -> Photo:
        """Return the photo at position `number`, unless the frame is named after another photo."""
        if number >= len(self._album):
            if self._album.sources:
                raise InputError(f"there are more frames than the {self.count_text}; give one photo for each")
            raise InputError(f"there are more images than the {len(self._album)} of `image`; give one, or one each")
        by_order = self._album.position_in_index(number)
        by_name = self._pairer.try_to_find(files) if files else None
        is_counter = by_name is not None and _is_counter(self._album.index.names[by_name].stem, number)
        if is_counter and by_name != by_order and self._photos_are_numbered:
            raise InputError(
                f"its number is the name of {self._album.index.names[by_name or 0]}, but its turn is another photo's; "
                "give the photos' folder as `images` to pair by name, or pipe the dumps in to take the list in turn"
            )
        index = by_order if by_name is None or is_counter else by_name
        if self._was_out_of_order.setdefault(index, index != by_order) != (index != by_order):
            raise InputError(
                f"{self._album.index.names[index or 0]} has one frame's name and another frame's turn; give the "
                "photos in the frames' order, or name every dump after its photo"
            )
        return self._album.in_order(number) if index is None or index == by_order else self._album.photo(index)


def _is_counter(stem: str, number: int) -> bool:
    """Return True if a name is only the frame's number, from 0 or 1. Many runtimes name their dumps so."""
    return stem.isdecimal() and int(stem) - number in (0, 1)
