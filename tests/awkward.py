"""Boxes that defeat a simple search for neighbours. Each kind takes the place of some of an ordinary crowd."""

import numpy as np


def crowd(count, random):
    """Four boxes round each object, at the same density for any count."""
    objects = -(-count // 4)
    corners = random.uniform(0, 80 * objects**0.5, (objects, 2))
    boxes = np.hstack([corners, corners + random.uniform(20, 60, (objects, 2))]).repeat(4, 0)[:count]
    return random.permutation(boxes + random.normal(0, 2, boxes.shape))


# For each kind: the rows that it replaces, and what it makes of them.
KINDS = {
    "ordinary": (np.s_[:], lambda boxes: boxes),
    "zero padding": (np.s_[40:], lambda boxes: 0),
    "half zero padding": (np.s_[1::2], lambda boxes: 0),
    "lines": (np.s_[::2], lambda boxes: boxes * [0, 1, 0, 1]),
    "inside out": (np.s_[::2], lambda boxes: [900, 900, 0, 0]),
    "identical": (np.s_[::2], lambda boxes: [10, 10, 90, 90]),
    "one huge": (np.s_[:1], lambda boxes: [0, 0, 1e15, 1e15]),
    "a few huge": (np.s_[:6], lambda boxes: np.outer([1e4, 1e8, 1e12, 1e18, 1e30, 3e38], [-1, -1, 1, 1])),
    "far outliers": (np.s_[::8], lambda boxes: boxes + 3e6),
    "many huge": (np.s_[::8], lambda boxes: boxes * 1e12),
    "not finite": (np.s_[::2], lambda boxes: np.resize([np.nan, np.inf, -np.inf, 5, np.inf], boxes.shape)),
    "two scales": (np.s_[::2], lambda boxes: boxes / 4096),
}


def boxes_and_scores(kind, count):
    random = np.random.default_rng(0)
    boxes, (rows, change) = crowd(count, random), KINDS[kind]
    boxes[rows] = change(boxes[rows])
    return boxes.astype(np.float32), random.random(count, np.float32)


def pile(count, seed=0):
    """Boxes that nearly all overlap each other by more than half."""
    random = np.random.default_rng(seed)
    boxes = np.add([100, 100, 300, 300], random.uniform(-20, 20, (count, 4)))
    return boxes.astype(np.float32), random.random(count, np.float32)
