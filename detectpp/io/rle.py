"""COCO's run-length code for masks: lengths of runs down the columns, background first."""

from typing import Any

import numpy as np

from detectpp.arrays import Array
from detectpp.errors import InputError


def encode(mask: Array) -> dict[str, Any]:
    """The compressed form, which pycocotools takes as it is."""
    height, width = mask.shape
    columns = np.flatnonzero(mask.any(0))
    left, right = (columns[0], columns[-1] + 1) if len(columns) else (0, 0)
    changes = np.flatnonzero(np.diff(mask[:, left:right].T.ravel(), prepend=False, append=False)) + left * height
    runs = np.diff(changes[changes < mask.size], prepend=0, append=mask.size)
    runs[3:] -= runs[1:-2].copy()
    return {"size": [height, width], "counts": "".join(map(_digits, runs.tolist()))}


def _digits(number: int) -> str:
    """Five bits to a character, low bits first. The sixth says that more follow."""
    text = ""
    while not -16 <= number < 16:
        text, number = text + chr(80 + (number & 31)), number >> 5
    return text + chr(48 + (number & 31))


def _runs(text: str) -> list[int]:
    runs: list[int] = []
    number = bits = 0
    for digit in (ord(character) - 48 for character in text):
        number, bits = number | (digit & 31) << bits, bits + 5
        if not digit & 32:
            runs.append(number - (digit >> 4 & 1) * (1 << bits) + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    return runs


def decode(code: dict[str, Any], out: Array) -> None:
    """Set the mask's pixels in `out`, which holds zeros."""
    counts, (height, width) = code["counts"], out.shape
    runs = _runs(counts) if isinstance(counts, str) else counts
    if list(code["size"]) != [height, width] or sum(runs) != out.size or min(runs) < 0:
        raise InputError(f"a mask's runs do not fill {width}x{height}; expected COCO RLE, of one size in a record")
    out[...] = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height).T
