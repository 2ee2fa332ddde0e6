"""The options that say which photo each image is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

from detectpp.cli.options import Space, option
from detectpp.core import checks
from detectpp.core.geometry import size_text
from detectpp.errors import InputError
from detectpp.io.detections.records import Record
from detectpp.io.files import STANDARD, is_live
from detectpp.io.media import names
from detectpp.io.media.album import PhotoSet
from detectpp.io.media.photo_finder import PhotoFinder
from detectpp.io.media.photos import Photo, photo_at

_PANEL = "The picture"


@dataclass(eq=False, repr=False)
class Pictures:
    image: Annotated[
        list[str] | None,
        option("The photo; once for all images, or once for each.", "--image", metavar="PHOTO", panel=_PANEL),
    ] = None
    image_size: Annotated[str | None, option("Or only its size.", metavar="WxH", panel=_PANEL)] = None
    images: Annotated[
        list[str] | None,
        option(
            "Or a folder of photos or a COCO file, to pair by name; or a .txt list of photos in the frames' order.",
            metavar="DIR|FILE",
            panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.image, self.image_size, self.images))) > 1:
            raise InputError("give only one of `image`, `image_size` and `images`")

    @cached_property
    def album(self) -> PhotoSet:
        return PhotoSet(self.images or (), self.image or ())

    @cached_property
    def _only(self) -> Photo | None:
        """The photo of every image, if there is one for all."""
        if self.image_size:
            return Photo(checks.size("image_size", self.image_size))
        return photo_at(self.image[0]) if self.image and len(self.image) == 1 else None

    @property
    def _are_several(self) -> bool:
        return bool(self.images) or len(self.image or ()) > 1

    @cached_property
    def _finder(self) -> PhotoFinder:
        """For stored records, which come one at a time."""
        return PhotoFinder(self.album, are_sources=True)

    def expect(self, files: Sequence[str]) -> None:
        """Take note of all the run's dumps, which shows the names that tell them apart."""
        if self._are_several:
            self._finder = PhotoFinder(self.album, map(names.of_dump, files))

    @property
    def paths(self) -> list[str]:
        return [*(self.images or ()), *self.album.files]

    @property
    def stems(self) -> list[str]:
        """The stem of every photo that an image may be paired with."""
        return [name.path_stem for name in self.album.index.names]

    @property
    def has_pixels(self) -> bool:
        return bool(self.album.files)

    def are_in_order(self, paths: Sequence[str]) -> bool:
        """Return whether `images` has a photo for each turn: it is a list, or this is a stream with no photo's name."""
        if not self.images:
            return False
        if self.album.listed or paths[0] == STANDARD:
            return True
        return is_live(paths[0]) and not self.album.index.matches(names.of_dump(paths[0]))

    def check_all_used(self, count: int) -> None:
        """Check that a run which took the photos in turn has had an image for each."""
        if self.images and 0 < count < len(self.album):
            raise InputError(
                f"the frames ended after {count} of the {self._finder.count_text}; give one for each photo"
            )

    def photos(self, paths: Sequence[str], first: int, count: int) -> Sequence[Photo | None]:
        """Return the photos of `count` images that came from these files, from image number `first` on."""
        if not self._are_several:
            return [self._only] * count
        is_stream = not self.album.listed and self.are_in_order(paths)
        return self._finder.photos([] if is_stream else list(map(names.of_dump, paths)), first, count)

    def photo_named(self, name: names.Name | None, number: int) -> Photo | None:
        """Return the photo with this name. Without a name, return the one whose turn this is."""
        return self._finder.photos([name] if name else [], number, 1)[0] if self._are_several else self._only

    def identified(self, record: Record) -> Record:
        """Return COCO results with the names that `images` has for their photo and their categories."""
        if record.coco_id is None or not self.images:
            return record
        name = self.album.name_of(record.coco_id)
        record = replace(record, source=name or record.source, photo_name=name)
        is_unnamed = record.has_category_ids and self.album.categories
        return record.with_categories(self.album.categories) if is_unnamed else record

    def photo_of(self, record: Record) -> Photo | None:
        if record.coco_id is not None and len(self.image or ()) > 1:
            raise InputError("COCO results do not say the order of their images; give a folder for `images`")
        if self.images and not (self.album.listed or record.source or record.name):
            raise InputError(f"image {record.image} has no name to pair by; give `images` a .txt list of the photos")
        if self._are_several and record.photo_name and (photo := self._finder.exactly(record.name)):
            return photo
        return self.photo_named(record.name, record.image)

    def placed(self, record: Record, space: Space, map_onto_photo: bool = True) -> Record:
        """A stored record with its photo, in whose pixels it then is."""
        return on_photo(record, self.photo_of(record), space, map_onto_photo)


def on_photo(record: Record, photo: Photo | None, space: Space, map_onto_photo: bool = True) -> Record:
    """A record that says nothing of its space is taken to be in the photo's, unless `space` describes an input."""
    known = {key: value for key, value in space.checked().items() if value}
    found = replace(record.found, **known)
    if photo and found.image_size and found.image_size != photo.size:
        raise InputError(
            f"image {record.image} was {size_text(found.image_size)}, but the photo given is "
            f"{size_text(photo.size)}; check that it is the same photo"
        )
    if photo and not found.image_size:
        if not (map_onto_photo and (found.input_size or found.resize)) or found.resize == "none":
            found = replace(found, image_size=photo.size)
        elif not (found.input_size and found.resize):
            raise InputError("the boxes are in input pixels; to place them, give `input_size` and `resize`")
        else:
            return replace(record, found=found, photo=photo).on_photo(photo.size, found.input_size, found.resize)
    return replace(record, found=found, photo=photo)
