"""The table of output formats for detections.

To add a format, write an `Encoder` subclass (see `io/detections/formats.py`) and add a row to `FORMATS`. The choices of
`--format`, the suffixes that `-o` accepts and the text of `--help` all come from this table.
"""

from collections.abc import Callable
from typing import NamedTuple

from detectpp.drawing.style import Style
from detectpp.io.detections import formats as encoders
from detectpp.io.detections.coco import Categories, Coco, ImageIds
from detectpp.io.detections.coco_dataset import CocoDataset
from detectpp.io.detections.yolo import Yolo
from detectpp.outputs.pictures import Picture


class EncoderSettings(NamedTuple):
    """What an encoder may need from the command. Most are functions, so that only a format that uses one pays."""

    with_scores: bool
    style: Callable[[], Style]
    image_ids: Callable[[], ImageIds]
    categories: Callable[[], Categories]
    table_encoder: Callable[[], encoders.Encoder]  # it needs rich, which only `cli` may import


class Format(NamedTuple):
    """One output format."""

    make_encoder: Callable[[EncoderSettings], encoders.Encoder]
    """Called once for each output of a run."""
    suffixes: tuple[str, ...] = ()
    """The file suffixes that select this format. If several formats list a suffix, it selects the first of them."""
    other_suffixes: tuple[str, ...] = ()
    """The file suffixes that get this format only with `--format`."""
    file_per_image: bool = False
    """True if a file holds only one image, so that `-o folder/` writes a file for each."""
    is_binary: bool = False
    """True if the format must not be written to a terminal."""
    is_picture: bool = False
    """True if the format draws on the photo, and so needs the photo's pixels."""
    has_data_yaml: bool = False
    """True if a folder of this format gets Ultralytics' `data.yaml` beside it."""

    @property
    def holds_labels(self) -> bool:
        """Return True for label files. Users correct those by hand, so only `--overwrite` replaces one."""
        return self.file_per_image and not self.is_picture


FORMATS = {
    "table": Format(lambda settings: settings.table_encoder(), other_suffixes=(".txt",)),
    "jsonl": Format(lambda settings: encoders.JsonLines(), (".jsonl", ".ndjson"), other_suffixes=(".json",)),
    "json": Format(lambda settings: encoders.Json(), (".json",)),
    "npy": Format(lambda settings: encoders.Npy(), (".npy",), is_binary=True),
    "csv": Format(lambda settings: encoders.Csv(), (".csv",)),
    "coco": Format(lambda settings: Coco(settings.image_ids(), settings.categories()), other_suffixes=(".json",)),
    "coco-dataset": Format(lambda settings: CocoDataset(settings.categories()), other_suffixes=(".json",)),
    "yolo": Format(lambda settings: Yolo(settings.with_scores), (".txt",), file_per_image=True, has_data_yaml=True),
    "png": Format(
        lambda settings: Picture("png", settings.style()),
        (".png",),
        file_per_image=True,
        is_binary=True,
        is_picture=True,
    ),
    "jpg": Format(
        lambda settings: Picture("jpg", settings.style()),
        (".jpg", ".jpeg"),
        file_per_image=True,
        is_binary=True,
        is_picture=True,
    ),
}


def known_suffixes() -> list[str]:
    """Return every file suffix that selects a format."""
    return list(dict.fromkeys(suffix for format in FORMATS.values() for suffix in format.suffixes))


def formats_for_suffix(suffix: str) -> tuple[str, ...]:
    """Return the names of the formats that a file with this suffix can take, with its default first."""
    selected = [name for name, format in FORMATS.items() if suffix in format.suffixes]
    if not selected:
        return ()
    return (*selected, *(name for name, format in FORMATS.items() if suffix in format.other_suffixes))


def formats_for_folder() -> tuple[str, ...]:
    """Return the names of the formats that a folder can take, with its default first."""
    return ("png", *(name for name, format in FORMATS.items() if format.file_per_image and name != "png"))


def usual_suffix(name: str) -> str:
    """Return the suffix for the files that a format writes into a folder."""
    format = FORMATS[name]
    return (format.suffixes or format.other_suffixes or (f".{name}",))[0]
