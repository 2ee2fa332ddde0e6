"""The user's drawing options, and the colour and label text that they give each object."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from detectpp.detections import Detections
from detectpp.drawing.colours import Colour, colour_of

CAPTION_PARTS = ("id", "label", "score")
COLOURINGS = ("class", "instance")

_SHORTENED_NAMES = (12, 6)


@dataclass(frozen=True)
class Style:
    """The drawing options. One that is None is chosen for each object: sizes by its box, colour by track or class."""

    caption: tuple[str, ...] = CAPTION_PARTS
    text_size: int | None = None
    line_width: int | None = None
    colour_by: str | None = None
    all_labels: bool = False
    font: str | None = None

    def colours(self, detections: Detections, ids: Sequence[Any]) -> list[Colour]:
        """Return the colour of each detection. `ids` has each one's track id, or None."""
        colours = []
        for row, (class_id, track) in enumerate(zip(detections.class_ids.tolist(), ids, strict=True)):
            if track is not None and self.colour_by != "class":
                colours.append(
                    colour_of(track % 2**24 if isinstance(track, int) else zlib.crc32(ascii(track).encode()))
                )
            else:
                colours.append(colour_of(row if self.colour_by == "instance" else class_id))
        return colours

    def wordings(self, name: str, score: float, track: Any) -> Iterator[str]:
        """Yield the possible texts of a label, longest first. The score is dropped first, and the track id last."""
        parts = {"id": "" if track is None else f"#{track}"[:40], "label": name, "score": f"{score:.2f}"}
        last_text = ""
        for label in _shorter_and_shorter(name):
            parts["label"] = label
            text = " ".join([parts[key] for key in self.caption if parts[key]])
            if text and text != last_text:
                yield (last_text := text)
            parts["score"] = ""


def _shorter_and_shorter(name: str) -> Iterator[str]:
    """Yield a class name for each wording: twice in full, for with and without the score, then cut, and then empty."""
    yield from (name, name)
    yield from (name[: length - 1].rstrip() + "." for length in _SHORTENED_NAMES if len(name) > length)
    yield ""
