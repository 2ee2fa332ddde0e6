"""A font for each label: one that has all its characters."""

import logging
import unicodedata
from contextlib import suppress
from functools import lru_cache

from PIL import ImageFont

from detectpp.errors import InputError

log = logging.getLogger("detectpp")

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow finds these by name among the system's fonts. Its own has little more than ASCII.
_WIDER = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "NotoSans-Regular.ttf", "Arial Unicode.ttf", "arial.ttf")


@lru_cache(maxsize=256)
def _font(name: str | None, size: int) -> Font | None:
    with suppress(OSError):
        return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
    return None


def _has(font: Font, text: str) -> bool:
    return all(_has_character(font, character) for character in set(text))


@lru_cache(maxsize=4096)
def _has_character(font: Font, character: str) -> bool:
    """A font draws every character that it lacks as it draws one that Unicode never assigns."""
    return character.isspace() or bytes(font.getmask(character)) != bytes(font.getmask("\uffff"))


@lru_cache(maxsize=1024)
def lettered(label: str, stand_in: str, size: int, chosen: str | None) -> tuple[str, Font]:
    """The label and its font. If no font has it: the label without accents, or else `stand_in`."""
    first = _font(chosen, size)
    if not first:
        raise InputError(f"{chosen}: is not a font that can be read; expected a .ttf or .otf file for `font`")
    text = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", label))
    for name in (chosen, None, *_WIDER):
        if (font := _font(name, size)) and _has(font, text):
            return text, font
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    drawn = plain if _has(first, plain) else stand_in
    log.warning("no font here has the letters of %r, so it is drawn as %r; give one with `font`", label, drawn)
    return drawn, first
