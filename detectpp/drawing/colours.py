"""The colour of each class, which tables and pictures share. A table must not have to load Pillow for it."""

import colorsys
from typing import TypeAlias

Colour: TypeAlias = tuple[int, int, int]


def colour_of(class_id: int) -> Colour:
    """Hues a golden angle apart, so that the first classes differ most."""
    hue = (0.58 + class_id * 0.381966) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, (0.9, 0.75, 1.0)[class_id % 3], (1.0, 0.95, 0.82)[class_id % 3])
    return round(255 * red), round(255 * green), round(255 * blue)


def style_of(colour: Colour) -> str:
    """The colour as rich spells it."""
    return "rgb({},{},{})".format(*colour)
