"""The options that say where results go, and in what format."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from detectpp.cli.options import Overwrite, choice, option
from detectpp.cli.pictures import Pictures
from detectpp.cli.stored import categories_of
from detectpp.cli.table import Table
from detectpp.core import checks
from detectpp.drawing.style import CAPTION_PARTS, COLOURINGS, Style
from detectpp.errors import InputError
from detectpp.io.detections import formats
from detectpp.io.detections.coco import Coco, ImageIds
from detectpp.io.detections.coco_dataset import CocoDataset
from detectpp.io.detections.yolo import Yolo
from detectpp.io.files import STANDARD, Guard
from detectpp.outputs import routing
from detectpp.outputs.pictures import Picture
from detectpp.outputs.writers import Write, detection_output, tensor_output

__all__ = ["Outputs", "tensor_output"]

_DRAWING = "Drawing"
_PLAIN = {"table": Table, "jsonl": formats.JsonLines, "json": formats.Json, "npy": formats.Npy, "csv": formats.Csv}
"""The encoders that need no settings."""


@dataclass(eq=False, repr=False)
class Outputs:
    output: Annotated[
        list[str] | None,
        option(
            "Write here, as the suffix says: .json, .jsonl, .npy, .csv, or .png or .jpg for the picture. "
            "A folder/ gets a file for each image, and - is stdout. May be repeated.",
            "--output",
            "-o",
            metavar="FILE",
            panel="Output",
        ),
    ] = None
    format: Annotated[
        str | None, choice("In place of a table, or JSON Lines in a pipe", routing.FORMATS, "--format", panel="Output")
    ] = None
    with_scores: Annotated[
        bool, option("End each line of yolo text with the score.", "--with-scores", panel="Output")
    ] = False
    boxes_only: Annotated[bool, option("Leave out keypoints, masks and angles.", "--boxes-only", panel="Output")] = (
        False
    )
    overwrite: Overwrite = False
    caption: Annotated[
        str, option("What a label says, or none. The id is a track's.", metavar="PARTS", panel=_DRAWING)
    ] = ",".join(CAPTION_PARTS)
    colour_by: Annotated[
        str | None, choice("In place of track, or else class", COLOURINGS, "--colour-by", panel=_DRAWING)
    ] = None
    text_size: Annotated[int | None, option("In place of one to suit each box.", metavar="PX", panel=_DRAWING)] = None
    line_width: Annotated[int | None, option("In place of one to suit each box.", metavar="PX", panel=_DRAWING)] = None
    all_labels: Annotated[
        bool, option("Draw every label in full, even over an object.", "--all-labels", panel=_DRAWING)
    ] = False
    font: Annotated[str | None, option("A font file for labels.", metavar="FILE", panel=_DRAWING)] = None

    @property
    def style(self) -> Style:
        parts = [] if self.caption == "none" else checks.items(self.caption)
        return Style(
            tuple(checks.choice("caption", part, CAPTION_PARTS) for part in parts),
            None if self.text_size is None else checks.whole("text_size", self.text_size, 4, 500),
            None if self.line_width is None else checks.whole("line_width", self.line_width, 0, 500),
            self.colour_by and checks.choice("colour_by", self.colour_by, COLOURINGS),
            self.all_labels,
            self.font,
        )

    @property
    def _targets(self) -> list[routing.Target]:
        return routing.targets([STANDARD] if self.output is None else self.output, self.format)

    @property
    def are_pictures(self) -> bool:
        return all(target.format in routing.PICTURES for target in self._targets)

    @contextmanager
    def opened(self, guard: Guard, pictures: Pictures, live: bool) -> Iterator[Write]:
        """A function that writes one frame's records to every output."""
        targets, guard.may_overwrite = self._targets, self.overwrite
        for path, format in targets:
            if format in routing.PICTURES and not pictures.has_pixels:
                raise InputError(f"{path}: there is no photo to draw on; give `image`, or a folder for `images`")
        with detection_output(targets, lambda format: self._encoder(format, pictures), guard, live) as write:
            yield (lambda frame: write([record.boxes_only() for record in frame])) if self.boxes_only else write

    def _encoder(self, format: str, pictures: Pictures) -> formats.Encoder:
        if format in routing.PICTURES:
            return Picture(format, self.style)
        if format == "yolo":
            return Yolo(self.with_scores)
        if format == "coco":
            return Coco(ImageIds(pictures.stems), categories_of(pictures.album.categories))
        if format == "coco-dataset":
            return CocoDataset(categories_of(pictures.album.categories))
        return _PLAIN[format]()
