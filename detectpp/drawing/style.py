"""The user's drawing options, and the colour and label text that they give each object."""

import zlib
from collections.abc import Sequence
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

    def wordings(self, name: str, score: float, track: Any) -> list[str]:
        """Return the possible texts of a label, longest first. The score is dropped first, and the track id last."""
        parts = {"id": "" if track is None else f"#{track}"[:40], "label": name, "score": f"{score:.2f}"}
        parts = {key: parts[key] for key in self.caption if parts[key]}
        choices = [parts, parts | {"score": ""}]
        if "label" in parts:
            cut_names = [name[: length - 1].rstrip() + "." for length in _SHORTENED_NAMES if len(name) > length]
            choices += [parts | {"score": "", "label": shorter} for shorter in (*cut_names, "")]
        texts = (" ".join(filter(None, choice.values())) for choice in choices)
        return list(dict.fromkeys(filter(None, texts)))
