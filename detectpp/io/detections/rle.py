"""COCO's run-length encoding (RLE) of masks: the lengths of runs down the columns, background first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detectpp.core.array_types import Array
from detectpp.errors import InputError


def encode(mask: Array) -> dict[str, Any]:
    """Return a mask as compressed RLE, which pycocotools reads directly."""
    height, width = mask.shape
    columns = np.flatnonzero(mask.any(0))
    left, right = (columns[0], columns[-1] + 1) if len(columns) else (0, 0)
    changes = np.flatnonzero(np.diff(mask[:, left:right].T.ravel(), prepend=False, append=False)) + left * height
    return _code_from_changes(changes, height, width)


def compressed(code: dict[str, Any]) -> dict[str, Any]:
    """Return an RLE in its compressed form, whose counts are a string."""
    return code if isinstance(code["counts"], str) else union([code])


def union(codes: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the union of masks of one size, computed from their runs without decoding them."""
    edges = np.vstack([_edges(code) for code in codes])
    starts, stops = np.sort(edges[:, 0]), np.sort(edges[:, 1])
    gaps = np.flatnonzero(starts[1:] > stops[:-1])
    changes = np.sort(np.concatenate([starts[:1], starts[1:][gaps], stops[gaps], stops[-1:]]))
    return _code_from_changes(changes, *codes[0]["size"])


def _code_from_changes(changes: Array, height: int, width: int) -> dict[str, Any]:
    """Return the compressed RLE, given the positions where a pixel differs from the one before."""
    runs = np.diff(changes[changes < height * width], prepend=0, append=height * width)
    runs[3:] -= runs[1:-2].copy()
    return {"size": [height, width], "counts": "".join(map(_encode_number, runs.tolist()))}


def _encode_number(number: int) -> str:
    """Return a number as characters of five bits each, low bits first. A sixth bit says that more follow."""
    text = ""
    while not -16 <= number < 16:
        text, number = text + chr(80 + (number & 31)), number >> 5
    return text + chr(48 + (number & 31))


def _decode_runs(text: str) -> list[int]:
    """Return the run lengths in a compressed string."""
    runs: list[int] = []
    number = bits = 0
    for digit in (ord(character) - 48 for character in text):
        number, bits = number | (digit & 31) << bits, bits + 5
        if not digit & 32:
            runs.append(number - (digit >> 4 & 1) * (1 << bits) + (runs[-2] if len(runs) > 2 else 0))
            number = bits = 0
    return runs


def _edges(code: dict[str, Any]) -> Array:
    """Return `(R, 2)`: where each foreground run starts and stops, counted down the columns."""
    counts, (height, width) = code["counts"], code["size"]
    runs = _decode_runs(counts) if isinstance(counts, str) else counts
    if sum(runs) != height * width or min(runs) < 0:
        raise InputError(f"a mask's runs do not fill {width}x{height}; expected COCO RLE, of one size in a record")
    edges = np.cumsum(runs, dtype=np.int64)[: len(runs) // 2 * 2].reshape(-1, 2)
    return np.asarray(edges[edges[:, 0] < edges[:, 1]])


def _bounds(edges: Array, height: int) -> tuple[int, int, int, int]:
    if not len(edges):
        return 0, 0, 0, 0
    columns, rows = np.divmod(edges - [0, 1], height)
    wraps = (columns[:, 0] != columns[:, 1]).any()
    top, bottom = (0, height) if wraps else (int(rows.min()), int(rows.max()) + 1)
    return int(columns[0, 0]), top, int(columns[-1, 1]) + 1, bottom


def bounds(code: dict[str, Any]) -> tuple[int, int, int, int]:
    """Return the mask's bounding box as left, top, right and bottom. Raise InputError if the RLE is damaged."""
    return _bounds(_edges(code), code["size"][0])


def cropped(code: dict[str, Any]) -> tuple[int, int, Array]:
    """Return the left and the top of the mask's bounding box, and the pixels in that box."""
    edges, height = _edges(code), code["size"][0]
    left, top, right, bottom = _bounds(edges, height)
    columns, rows = np.divmod(edges - [0, 1], height)
    inside = (columns - left) * (bottom - top) + rows - top + [0, 1]
    runs = np.diff(inside.ravel(), prepend=0, append=(right - left) * (bottom - top))
    return left, top, np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(right - left, bottom - top).T


def decode(code: dict[str, Any]) -> Array:
    """Return the mask as a boolean array."""
    (left, top, pixels), mask = cropped(code), np.zeros(code["size"], bool)
    mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
    return mask


def iou(a: dict[str, Any], b: dict[str, Any]) -> float:
    """Return the IoU of two masks of one size, computed from their runs. Two empty masks have an IoU of 1."""
    edges = np.vstack([_edges(a), _edges(b)]).ravel()
    order = np.argsort(edges, kind="stable")
    depth, lengths = np.where(order % 2, -1, 1).cumsum()[:-1], np.diff(edges[order])
    either = int(lengths[depth > 0].sum())
    return int(lengths[depth > 1].sum()) / either if either else 1
