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
from detectpp.io.detections.coco import ImageIds
from detectpp.io.files import STANDARD, Guard
from detectpp.outputs import routing
from detectpp.outputs.formats import FORMATS, EncoderSettings, known_suffixes
from detectpp.outputs.writers import Write, detection_output

_DRAWING = "Drawing"


@dataclass(eq=False, repr=False)
class Outputs:
    """The options for the outputs of detections, and for drawing."""

    output: Annotated[
        list[str] | None,
        option(
            f"Output file. Its suffix selects the format: {', '.join(known_suffixes())}. "
            "A folder/ gets a file for each image, and - is stdout. May be repeated. Default: stdout.",
            "--output",
            "-o",
            metavar="FILE",
            panel="Output",
        ),
    ] = None
    format: Annotated[
        str | None,
        choice(
            "Output format",
            tuple(FORMATS),
            "--format",
            default="from the suffix of -o; on stdout, a table on a terminal and JSON Lines in a pipe",
            panel="Output",
        ),
    ] = None
    with_scores: Annotated[
        bool, option("Add the score to the end of each line of the yolo format.", "--with-scores", panel="Output")
    ] = False
    boxes_only: Annotated[bool, option("Leave out keypoints, masks and angles.", "--boxes-only", panel="Output")] = (
        False
    )
    overwrite: Overwrite = False
    caption: Annotated[
        str,
        option(
            "Parts of each label: any of id (the track id), label and score; or none.", metavar="PARTS", panel=_DRAWING
        ),
    ] = ",".join(CAPTION_PARTS)
    colour_by: Annotated[
        str | None,
        choice(
            "What selects a box's colour",
            COLOURINGS,
            "--colour-by",
            default="its track id if it has one, or else its class",
            panel=_DRAWING,
        ),
    ] = None
    text_size: Annotated[
        int | None, option("Size of label text, in pixels. Default: scaled to each box.", metavar="PX", panel=_DRAWING)
    ] = None
    line_width: Annotated[
        int | None, option("Width of box lines, in pixels. Default: scaled to each box.", metavar="PX", panel=_DRAWING)
    ] = None
    all_labels: Annotated[
        bool, option("Draw every label in full, even if it covers an object.", "--all-labels", panel=_DRAWING)
    ] = False
    font: Annotated[
        str | None,
        option("Font file for labels: .ttf or .otf. Default: a built-in font.", metavar="FILE", panel=_DRAWING),
    ] = None

    @property
    def style(self) -> Style:
        """Return the drawing style, after checking its options."""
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
        """Return True if every output is a picture."""
        return all(FORMATS[target.format].is_picture for target in self._targets)

    @contextmanager
    def opened(self, guard: Guard, pictures: Pictures, live: bool) -> Iterator[Write]:
        """Open every output, and yield a function that writes one frame's records to all of them."""
        targets, guard.may_overwrite = self._targets, self.overwrite
        for path, format in targets:
            if FORMATS[format].is_picture and not pictures.has_pixels:
                raise InputError(f"{path}: there is no photo to draw on; give `image`, or a folder for `images`")
        settings = EncoderSettings(
            with_scores=self.with_scores,
            style=lambda: self.style,
            image_ids=lambda: ImageIds(pictures.stems),
            categories=lambda: categories_of(pictures.album.categories),
            table_encoder=Table,
        )
        with detection_output(targets, lambda format: FORMATS[format].make_encoder(settings), guard, live) as write:
            if self.boxes_only:
                yield lambda frame: write([record.boxes_only() for record in frame])
            else:
                yield write
