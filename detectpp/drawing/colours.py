"""Gives each class a colour, for tables and pictures. It does not import Pillow, so that tables start quickly."""

import colorsys
from functools import lru_cache
from typing import TypeAlias

Colour: TypeAlias = tuple[int, int, int]


@lru_cache(maxsize=1024)
def colour_of(class_id: int) -> Colour:
    """Return the colour of a class. Hues are a golden angle apart, so that the first classes differ most."""
    hue = (0.58 + class_id * 0.381966) % 1
    red, green, blue = colorsys.hsv_to_rgb(hue, (0.9, 0.75, 1.0)[class_id % 3], (1.0, 0.95, 0.82)[class_id % 3])
    return round(255 * red), round(255 * green), round(255 * blue)


def style_of(colour: Colour) -> str:
    """Return the colour as a style string for rich."""
    return "rgb({},{},{})".format(*colour)
