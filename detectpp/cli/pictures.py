"""The options that say which photo belongs to each image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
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
    """The options `--image`, `--image-size` and `--images`, and the lookup of each image's photo."""

    image: Annotated[
        list[str] | None,
        option(
            "Photo file. Boxes are then in its pixels. Give one for all images, or one for each.",
            "--image",
            metavar="PHOTO",
            panel=_PANEL,
        ),
    ] = None
    image_size: Annotated[str | None, option("Size of the photo, instead of --image.", metavar="WxH", panel=_PANEL)] = (
        None
    )
    images: Annotated[
        list[str] | None,
        option(
            "Photos of many frames: a folder or a COCO annotation file (paired by name), "
            "or a .txt list of photos (paired in order).",
            metavar="DIR|FILE",
            panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.image, self.image_size, self.images))) > 1:
            raise InputError("give only one of `image`, `image_size` and `images`")
        self._name_of, self._is_live = cache(names.of_dump), cache(is_live)  # each asks the file system

    @cached_property
    def album(self) -> PhotoSet:
        """Return the photos that `--images` and `--image` name."""
        return PhotoSet(self.images or (), self.image or ())

    @cached_property
    def _shared_photo(self) -> Photo | None:
        """Return the photo that all images share, if there is one."""
        if self.image_size:
            return Photo(checks.size("image_size", self.image_size))
        return photo_at(self.image[0]) if self.image and len(self.image) == 1 else None

    @property
    def _are_several(self) -> bool:
        return bool(self.images) or len(self.image or ()) > 1

    @cached_property
    def _finder(self) -> PhotoFinder:
        """Return the finder for stored records. `expect` replaces it with one for dumps."""
        return PhotoFinder(self.album, are_sources=True)

    def expect(self, files: Sequence[str]) -> None:
        """Record the names of all the run's dumps, so that pairing knows which names are unique."""
        if self._are_several:
            self._finder = PhotoFinder(self.album, map(self._name_of, files))

    @property
    def paths(self) -> list[str]:
        """Return every input file and folder, so that no output replaces one."""
        return [*(self.images or ()), *self.album.files]

    @property
    def stems(self) -> list[str]:
        """Return the stem of every photo that an image may be paired with."""
        return [name.path_stem for name in self.album.index.names]

    @property
    def has_pixels(self) -> bool:
        """Return True if there are photo files to draw on, and not only sizes."""
        return bool(self.album.files)

    def are_in_order(self, paths: Sequence[str]) -> bool:
        """Return True if the photos of `--images` pair with these files by order, and not by name.

        That is so for a .txt list, and for a stream that is not named after a photo.
        """
        if not self.images:
            return False
        if self.album.listed or paths[0] == STANDARD:
            return True
        return self._is_live(paths[0]) and not self.album.index.matches(self._name_of(paths[0]))

    def check_all_used(self, count: int) -> None:
        """Raise InputError if a run that pairs by order had fewer images than there are photos."""
        if self.images and 0 < count < len(self.album):
            raise InputError(
                f"the frames ended after {count} of the {self._finder.count_text}; give one for each photo"
            )

    def photos(self, paths: Sequence[str], first: int, count: int) -> Sequence[Photo | None]:
        """Return the photos of `count` images that came from these files, from image number `first` on."""
        if not self._are_several:
            return [self._shared_photo] * count
        is_stream = not self.album.listed and self.are_in_order(paths)
        return self._finder.photos([] if is_stream else list(map(self._name_of, paths)), first, count)

    def photo_named(self, name: names.Name | None, number: int) -> Photo | None:
        """Return the photo with this name. Without a name, return the photo at position `number`."""
        return self._finder.photos([name] if name else [], number, 1)[0] if self._are_several else self._shared_photo

    def identified(self, record: Record) -> Record:
        """Return a record of COCO results with its photo and category names from `--images`.

        Return others unchanged.
        """
        if record.coco_id is None or not self.images:
            return record
        name = self.album.name_of(record.coco_id)
        record = replace(record, source=name or record.source, photo_name=name)
        is_unnamed = record.has_category_ids and self.album.categories
        return record.with_categories(self.album.categories) if is_unnamed else record

    def photo_of(self, record: Record) -> Photo | None:
        """Return the photo of a stored record, or None if no photo was given."""
        if record.coco_id is not None and len(self.image or ()) > 1:
            raise InputError("COCO results do not say the order of their images; give a folder for `images`")
        if self.images and not (self.album.listed or record.source or record.name):
            raise InputError(f"image {record.image} has no name to pair by; give `images` a .txt list of the photos")
        if self._are_several and record.photo_name and (photo := self._finder.exactly(record.name)):
            return photo
        return self.photo_named(record.name, record.image)

    def placed(self, record: Record, space: Space, map_onto_photo: bool = True) -> Record:
        """Return a stored record with its photo attached. See `on_photo`."""
        return on_photo(record, self.photo_of(record), space, map_onto_photo)


def on_photo(record: Record, photo: Photo | None, space: Space, map_onto_photo: bool = True) -> Record:
    """Return the record with the photo attached, and with its boxes mapped to the photo's pixels.

    If neither the record nor `space` describes a network input, the boxes are assumed to be in the photo's pixels
    already. The same holds without `map_onto_photo`. Only for an `npy` file, which `decode` writes in either space and
    which cannot say which, is that an error.
    """
    given_space = {key: value for key, value in space.checked().items() if value}
    detections = replace(record.found, **given_space)
    if photo and detections.image_size and detections.image_size != photo.size:
        raise InputError(
            f"image {record.image} was {size_text(detections.image_size)}, but the photo given is "
            f"{size_text(photo.size)}; check that it is the same photo"
        )
    is_unstated = record.is_from_rows and not record.are_rois and not given_space
    if photo and map_onto_photo and is_unstated and len(detections):
        raise InputError(
            "an npy file does not say whose pixels its boxes are in; give `resize` none if they are the photo's, "
            "or else `input_size` and `resize`"
        )
    if photo and not detections.image_size:
        if not (map_onto_photo and (detections.input_size or detections.resize)) or detections.resize == "none":
            detections = replace(detections, image_size=photo.size)
        elif not (detections.input_size and detections.resize):
            raise InputError("the boxes are in input pixels; to place them, give `input_size` and `resize`")
        else:
            return replace(record, found=detections, photo=photo).on_photo(
                photo.size, detections.input_size, detections.resize
            )
    return replace(record, found=detections, photo=photo)
