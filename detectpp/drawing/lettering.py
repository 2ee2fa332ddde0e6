"""Renders the text of labels, each in a font that has all its characters."""

import logging
import math
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from detectpp.errors import InputError

log = logging.getLogger("detectpp")

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow finds these by name among the system's fonts. Its built-in font has little more than ASCII.
_FALLBACK_FONTS = (
    "DejaVuSans.ttf",
    "NotoSansCJK-Regular.ttc",
    "NotoSans-Regular.ttf",
    "Arial Unicode.ttf",
    "arial.ttf",
)
_BEFORE_SCORE = re.compile(r"(?<= )(?=[0-9]\.[0-9]+$)")
_MARGIN = 0.25  # of the text's size


@lru_cache(maxsize=256)
def _font(name: str | None, size: int) -> Font | None:
    """Return the font with this name, or Pillow's built-in font for None. Return None if it cannot be loaded."""
    with suppress(OSError):
        return ImageFont.truetype(name, size) if name else ImageFont.load_default(size)
    return None


def _can_draw(font: Font, text: str) -> bool:
    return all(_has_character(font, character) for character in set(text))


@lru_cache(maxsize=4096)
def _has_character(font: Font, character: str) -> bool:
    """Return True if the font has the character. A missing one is drawn the same as the unassigned U+FFFF."""
    return character.isspace() or bytes(font.getmask(character)) != bytes(font.getmask("\uffff"))


@lru_cache(maxsize=1024)
def lettered(label: str, substitute: str, size: int, chosen: str | None) -> tuple[str, Font]:
    """Return the text to draw for a label, and its font. `chosen` is the user's font, if any.

    If no font has all the characters, the text is the label without accents, or else `substitute`.
    """
    first = _font(chosen, size)
    if not first:
        raise InputError(f"{chosen}: is not a font that can be read; expected a .ttf or .otf file for `font`")
    text = "".join(c if c.isprintable() else " " for c in unicodedata.normalize("NFC", label))
    for name in (chosen, None, *_FALLBACK_FONTS):
        if (font := _font(name, size)) and _can_draw(font, text):
            return text, font
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    drawn = plain if _can_draw(first, plain) else substitute
    log.warning("no font here has the letters of %r, so it is drawn as %r; give one with `font`", label, drawn)
    return drawn, first


@lru_cache(maxsize=512)
def label_image(text: str, size: int, chosen: str | None) -> Image.Image:
    """Return a label's text as an image, white on black, with margins. `chosen` is the user's font, if any.

    Rendering is slow, and few labels repeat. But their names do, and their scores, so each is rendered by itself.
    """
    text, font = lettered(text, "?", size, chosen)
    pieces = [_rendered(piece, size, font) for piece in _BEFORE_SCORE.split(text)]
    image = _blank(sum(length for _, length in pieces), size)
    left = 0.0
    for piece, length in pieces:
        image.paste(255, (round(left), 0), piece)
        left += length
    return image


@lru_cache(maxsize=1024)
def _rendered(text: str, size: int, font: Font) -> tuple[Image.Image, float]:
    """Return some text as an image with a label's margins, and the text's length in pixels."""
    length = font.getlength(text)
    image = _blank(length, size)
    ImageDraw.Draw(image).text((round(size * _MARGIN), round(size * 0.96)), text, 255, font, anchor="ls")
    return image, length


def _blank(length: float, size: int) -> Image.Image:
    """Return a black image with room for a text of this length."""
    return Image.new("L", (math.ceil(length) + 2 * round(size * _MARGIN), round(size * 1.25)))
