"""Seeded scenes whose objects are known, as the tiles of a large photo see them."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from detectpp import ops
from detectpp.core.overlap import overlaps
from detectpp.tiling.windows import windows_for


class Scene(NamedTuple):
    truth: np.ndarray
    windows: np.ndarray
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    tiles: np.ndarray
    objects: np.ndarray  # the row of `truth` that each box shows


def seen(truth, windows, classes=None, noise=0.0, round_objects=False, least=2, seed=0):
    """Each tile gives the box of what it sees of each object, if that is `least` pixels across.

    Each side is then moved, by `noise` times the box's length as a standard deviation.
    """
    rng, truth, windows = np.random.default_rng(seed), np.array(truth, float), np.array(windows)
    low, high = windows[:, None, [0, 1, 0, 1]], windows[:, None, [2, 3, 2, 3]]
    views = truth[None].clip(low, high)
    if round_objects:  # an ellipse is narrower away from its middle
        centres, radii = (truth[:, :2] + truth[:, 2:]) / 2, (truth[:, 2:] - truth[:, :2]) / 2
        away = (centres.clip(views[..., :2], views[..., 2:]) - centres) / radii
        reach = radii * np.sqrt(np.maximum(1 - away[..., ::-1] ** 2, 0))
        views = np.concatenate([centres - reach, centres + reach], 2).clip(low, high)
    tiles, objects = np.nonzero((views[..., 2:] - views[..., :2] >= least).all(2))
    boxes = views[tiles, objects]
    boxes += rng.normal(0, noise, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    boxes = boxes.clip(low[tiles, 0], high[tiles, 0]).astype(np.float32)
    classes = np.zeros(len(truth), np.int32) if classes is None else np.array(classes, np.int32)
    scores = rng.uniform(0.4, 0.95, len(boxes)).astype(np.float32)
    return Scene(truth, windows, boxes, scores, classes[objects], tiles, objects)


def scene(count, sizes, overlap, noise=0.0, round_objects=False, seed=0, photo=(2160, 3840)):
    """Objects of one class at random. They may touch, hide or hold each other, up to an IoU of 0.4."""
    rng, truth = np.random.default_rng(seed), np.empty((0, 4))
    while len(truth) < count:
        size = np.exp(rng.uniform(*np.log(sizes))) * rng.uniform(0.7, 1.3, 2)
        corner = rng.uniform(0, np.array(photo[::-1]) - size)
        box = np.array([*corner, *(corner + size)])
        if not (overlaps(box, truth) > 0.4).any():
            truth = np.vstack([truth, box])
    return seen(truth, windows_for(photo, (640, 640), overlap), None, noise, round_objects, seed=seed)


def found_whole(scene, keep, boxes, least_iou=0.8):
    """How many objects came out exactly once, and with their whole box."""
    objects = scene.objects[keep]
    times = Counter(objects.tolist())
    return sum(
        times[row] == 1 and overlaps(box, scene.truth[[row]])[0] > least_iou
        for row, box in zip(objects.tolist(), boxes, strict=True)
    )


if __name__ == "__main__":  # the table in docs/operators.md
    for count, sizes, overlap, noise in [
        (416, (20, 120), 128, 0.02),
        (3000, (12, 80), 64, 0.02),
        (400, (20, 400), 128, 0.02),
        (400, (20, 400), 128, 0.05),
        (400, (20, 200), 0, 0.02),
        (15, (100, 1200), 128, 0.02),
        (60, (100, 1200), 128, 0.02),
    ]:
        totals = np.zeros(5, int)
        for seed in range(100, 104):
            one = scene(count, sizes, overlap, noise, round_objects=seed % 2, seed=seed)
            joined = ops.join_tiles(one.boxes, one.scores, tiles=one.tiles, windows=one.windows)
            keep = ops.nms(one.boxes, one.scores, iou_threshold=0.45).keep
            totals[:3] += count, len(joined.keep), found_whole(one, joined.keep, joined.boxes, 0.7)
            totals[3:] += len(keep), found_whole(one, keep, one.boxes[keep], 0.7)
        print(f"| {sizes[0]} to {sizes[1]} | {overlap} | {noise:.0%} |", " | ".join(map(str, totals)), "|")
