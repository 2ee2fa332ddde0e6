"""Real heads, cut up anew by a seed: other classes, sizes, strides, axis orders, units and box forms.

Each is decoded with its model named and not, and compared with a plain NumPy decoding of what was cut.
"""

from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import real
from detectpp import Decoder, InputError
from helpers import sigmoid

pytestmark = pytest.mark.slow

SCORE, IOU = 0.25, 0.45
ANCHORS = np.reshape([10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (3, 3, 2))
SOURCES = {
    "yolov8": ["yolov8n-split/bus-stop", "yolov8n-split/coffee", "yolov8n/bus-stop", "yolov8n/astronaut"],
    "yolov5": ["yolov5n-heads/astronaut", "yolov5n-heads/coffee", "yolov5n-heads/sidewalk"],
    "yolox": ["yolox-nano/astronaut", "yolox-nano/coffee", "yolox-nano/bus-stop"],
}


class Level(NamedTuple):
    """Each member but the stride is `(anchors, height, width, fields)`."""

    stride: float
    raw: np.ndarray | None
    boxes: np.ndarray  # cx, cy, w and h, in cells
    objectness: np.ndarray  # with no field, if the model has none
    classes: np.ndarray


def cells_of(grid):
    return np.dstack(np.meshgrid(np.arange(grid.shape[2]), np.arange(grid.shape[1])))


def grids_of(rows, side):
    counts = [(side // stride) ** 2 for stride in (8, 16)]
    return [part.reshape(1, *[round(len(part) ** 0.5)] * 2, -1) for part in np.split(rows, np.cumsum(counts))]


@cache
def levels_of(corpus, name):
    case = real.case(corpus, name)
    tensors, levels = [tensor[0].astype(np.float64) for tensor in case.tensors], []
    for at, stride in enumerate((8, 16, 32)):
        if "split" in name:
            raw, classes = tensors[2 * at][None], sigmoid(tensors[2 * at + 1][None])
            weights = np.exp(raw).reshape(*raw.shape[:3], 4, 16)
            sides = weights @ np.arange(16) / weights.sum(-1)
            centres, sizes = (
                cells_of(raw) + 0.5 + (sides[..., 2:] - sides[..., :2]) / 2,
                sides[..., :2] + sides[..., 2:],
            )
            scores = classes[..., :0], classes
        elif "heads" in name:
            grid = tensors[at].reshape(3, 85, *tensors[at].shape[1:]).transpose(0, 2, 3, 1)
            raw, scores = grid[..., :4], np.split(sigmoid(grid[..., 4:]), [1], -1)
            centres = cells_of(raw) + 2 * sigmoid(raw[..., :2]) - 0.5
            sizes = 4 * sigmoid(raw[..., 2:]) ** 2 * ANCHORS[at][:, None, None] / stride
        elif "yolox" in name:
            grid = grids_of(tensors[0], case.input_size[0])[at]
            raw, scores = grid[..., :4], np.split(grid[..., 4:], [1], -1)
            centres, sizes = cells_of(raw) + raw[..., :2], np.exp(raw[..., 2:])
        else:
            grid = grids_of(tensors[0].T, case.input_size[0])[at]
            raw, centres, sizes, scores = (
                None,
                grid[..., :2] / stride,
                grid[..., 2:4] / stride,
                (grid[..., :0], grid[..., 4:]),
            )
        levels.append(Level(stride, raw, np.concatenate([centres, sizes], -1), *scores))
    return levels


def recut(levels, model, rng):
    """A top left part of the picture, some classes, and perhaps strides of half or twice the length."""
    height, width = (
        rng.integers(max(side // 2, 4), side + 1) if rng.random() < 0.6 else side for side in levels[2].boxes.shape[1:3]
    )
    seen = np.argsort(-levels[2].classes.max((0, 1, 2)))[:2] if not levels[2].objectness.size else [0]
    count = rng.choice([1, 2, 3, 4, 5, 6, 10, 16, 20, 32, 52, 60, 64, 79, 80, 81, 112, 150])
    chosen = rng.permutation(
        [*seen, *rng.permutation(np.setdiff1d(range(80), seen)), *rng.integers(60, 80, 70)][:count]
    )
    scale = 1 if model == "yolov5" else rng.choice([1, 1, 1, 0.5, 2])
    cut = []
    for level, cells in zip(levels, (4, 2, 1), strict=True):
        raw, boxes, objectness, classes = (
            None if part is None else part[:, : height * cells, : width * cells] for part in level[1:]
        )
        repeated = np.array([each in chosen[:at] for at, each in enumerate(chosen)])
        cut.append(
            Level(level.stride * scale, raw, boxes, objectness, classes[..., chosen] * np.where(repeated, 0.5, 1))
        )
    return cut, (int(height * 32 * scale), int(width * 32 * scale))


def answer(levels):
    """Class, score and corners, by a threshold and greedy NMS."""
    boxes = np.vstack([level.boxes.reshape(-1, 4) * level.stride for level in levels])
    scores = [level.classes * level.objectness.prod(-1, keepdims=True) for level in levels]
    scores = np.vstack([each.reshape(-1, each.shape[-1]) for each in scores])
    rows = np.column_stack(
        [scores.argmax(1), scores.max(1), boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]
    )
    rows, kept = rows[np.argsort(-rows[:, 1], kind="stable")][: np.count_nonzero(rows[:, 1] > SCORE)], []
    while len(rows):
        kept.append(best := rows[0])
        shared = (np.minimum(rows[:, 4:], best[4:]) - np.maximum(rows[:, 2:4], best[2:4])).clip(0).prod(1)
        both = (rows[:, 4:] - rows[:, 2:4]).prod(1) + (best[4:] - best[2:4]).prod() - shared
        rows = rows[(shared / both <= IOU) | (rows[:, 0] != best[0])]
    return np.reshape(kept, (-1, 6))


def exported(levels, model, size, rng):
    """The tensors of some export, and words for it."""
    kind = rng.choice(["decoded", "decoded", "raw", "maps"]) if levels[0].raw is not None else "decoded"
    is_split, is_last = model != "yolov5" and rng.random() < 0.4, rng.random() < 0.5
    as_logits = kind != "decoded" and (model == "yolov5" or rng.random() < 0.5)
    unit, as_corners = size[::-1] * 2 if rng.random() < 0.4 else 1, rng.random() < 0.3
    grids = []
    for level in levels:
        boxes = level.boxes * level.stride / unit
        boxes = (
            np.concatenate([boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2], -1)
            if as_corners
            else boxes
        )
        scores = [each.clip(1e-12, 1 - 1e-9) for each in (level.objectness, level.classes) if each.size]
        parts = [boxes if kind == "decoded" else level.raw, *(np.log(p / (1 - p)) if as_logits else p for p in scores)]
        grids.append(parts if is_split else [np.concatenate(parts, -1)])
    if kind == "maps":
        tensors = [part.transpose(1, 2, 0, 3).reshape(*part.shape[1:3], -1) for parts in grids for part in parts]
    else:
        tensors = [
            np.vstack([part.reshape(-1, part.shape[-1]) for part in parts]) for parts in zip(*grids, strict=True)
        ]
    tensors = [(each if is_last else np.moveaxis(each, -1, 0))[None].astype(np.float32) for each in tensors]
    return tensors, f"{kind}, {[each.shape for each in tensors[:2]]}, {unit=}, {as_corners=}, {as_logits=}"


def trials(corpus, seed, count):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        model = str(rng.choice(list(SOURCES)))
        source = rng.choice(SOURCES[model])
        levels, size = recut(levels_of(corpus, source), model, rng)
        tensors, words = exported(levels, model, size, rng)
        options = {"score_threshold": SCORE, "iou_threshold": IOU, "clip": False, "resize": "stretch"}
        options |= {"input_size": size} if rng.random() < 0.6 else {}
        for named in (model, None):
            yield (
                f"{source} {size} {named=} {'input_size' in options} {words}",
                named,
                options,
                tensors,
                size,
                answer(levels),
            )


def outcome(named, options, tensors, size, expected):
    try:
        (found,) = Decoder(named, device="numpy", **options)(tensors, (size[0] * 3, size[1] * 3))
    except InputError as error:
        return "refused", str(error)
    got = np.column_stack([found.class_ids, found.scores, found.xyxy / 3])
    got, expected = (rows[np.lexsort(rows.T[[3, 2, 0]].round(1))] for rows in (got, expected))
    return "right" if got.shape == expected.shape and np.allclose(got, expected, atol=0.02) else "wrong", ""


@pytest.mark.parametrize("seed", [1, 2])
def test_none_is_wrong_and_most_decode(corpus, seed):
    outcomes = {words: outcome(*trial)[0] for words, *trial in trials(corpus, seed, 100)}
    assert [words for words, result in outcomes.items() if result == "wrong"] == []
    assert Counter(outcomes.values())["right"] >= 0.85 * len(outcomes)
