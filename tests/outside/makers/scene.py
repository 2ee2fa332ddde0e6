"""Builds a sparse scene that shows every number of a judge's formula, and saves it with the judge's answer.

A scene has a row for each prior, ordered by level, y, x and then prior. A row has `codes` (the raw box, then any
keypoints and the like) and a logit for each class. A judge is a function from all codes and logits to an `Answer`.
The builder knows no anchor and no threshold. It learns where objects land, and where the thresholds are, by asking
the judge.
"""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

VECTORS = Path(__file__).parents[1] / "vectors"
# All sizes are (height, width).
INPUT = (160, 224)
PHOTO = (375, 500)
EVEN_PHOTO = (350, 560)  # fits the input with no rounding, so all ways to letterbox agree on it
CLASSES = 3
EMPTY = -12.0  # the logit where there is no object
LOGIT_MARGIN = 0.01  # how far the objects at the score threshold are from it
TRIES = 400


@dataclass
class Answer:
    """The tensors that a runtime would give, and what the judge decodes from them."""

    tensors: dict
    rows: np.ndarray  # x1, y1, x2, y2 in the photo, score and class
    per_row: dict = field(default_factory=dict)  # any keypoints, obb, masks or labels
    other_exports: dict = field(default_factory=dict)  # by name, other tensors that have the same answer

    def __post_init__(self):
        self.rows = np.asarray(self.rows, np.float32).reshape(-1, 6)

    def above(self, threshold):
        """Return the answer without low scores, for a framework that applies its threshold only when it draws."""
        kept = self.rows[:, 4] > threshold
        per_row = {name: np.asarray(values)[kept] for name, values in self.per_row.items()}
        return Answer(self.tensors, self.rows[kept], per_row, self.other_exports)


@dataclass
class Head:
    """The shape of a detection head."""

    grids: list  # (height, width) of each level
    draw_box: Callable  # from a generator and about the logarithm of a size, to four codes
    priors: int | list = 1  # in a cell: for all levels, or for each
    classes: int = CLASSES
    extra_codes: int = 0
    log_sizes: tuple = (-3.5, 1.5)  # the range that `draw_box` takes

    def __post_init__(self):
        self.priors = np.broadcast_to(self.priors, len(self.grids)).tolist()
        counts = [math.prod(grid) * priors for grid, priors in zip(self.grids, self.priors, strict=True)]
        self.starts = np.cumsum([0, *counts])

    def row(self, level, y, x, prior):
        return self.starts[level] + (y * self.grids[level][1] + x) * self.priors[level] + prior

    def random_row(self, rng, level, prior):
        """Return a row outside the first row and column of its grid, where a wrong stride would not show."""
        y, x = (rng.integers(min(1, side - 1), side) for side in self.grids[level])
        return self.row(level, y, x, prior)

    def draw_codes(self, rng, log_size=None):
        log_size = rng.uniform(*self.log_sizes) if log_size is None else log_size
        return np.concatenate([self.draw_box(rng, log_size), rng.uniform(-0.6, 0.6, self.extra_codes)])

    def by_level(self, rows):
        """Cut rows into a (1, rows, columns) tensor for each level."""
        return [part[None] for part in np.split(rows, self.starts[1:-1])]

    def maps(self, rows):
        """Cut rows into a (1, channels, height, width) map for each level."""
        parts = zip(self.by_level(rows), self.grids, strict=True)
        return [np.ascontiguousarray(part.reshape(1, *grid, -1).transpose(0, 3, 1, 2)) for part, grid in parts]


def grids_of(strides, size=INPUT):
    return [(math.ceil(size[0] / stride), math.ceil(size[1] / stride)) for stride in strides]


def cell_centres(grid, stride):
    """Return x and y of the middle of each cell, in pixels."""
    return (np.indices(grid).reshape(2, -1).T[:, ::-1] + 0.5) * stride


def centre_and_log_size(centre_gain=1.0, size_gain=1.0):
    """Return a `draw_box` for an offset and the logarithm of a size. The gains only keep the boxes in the photo."""

    def draw(rng, log_size):
        offset = rng.uniform(0.1, 0.4, 2) * rng.choice([-1, 1], 2) * min(1, math.exp(log_size))
        return np.concatenate([offset / centre_gain, (log_size + rng.uniform(-0.15, 0.15, 2)) / size_gain])

    return draw


def centre_and_size(rng, log_size):
    """Draw an offset, a width and a height."""
    return np.concatenate([rng.uniform(0.1, 0.9, 2), math.exp(log_size) * rng.uniform(0.8, 1.2, 2)])


def sides(rng, log_size):
    """Draw the distances to the four sides."""
    return math.exp(log_size) * rng.uniform(0.8, 1.2, 4)


def binned(distances, bins):
    """Return logits of bins that peak at each of the four distances."""
    logits = np.maximum(6 - 1.5 * (np.arange(bins) - distances[:, :4, None]) ** 2, -6)
    return logits.reshape(len(distances), -1).astype(np.float32)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def with_background(logits):
    """Put a column for the background first."""
    return np.hstack([np.zeros_like(logits[:, :1]), logits])


def objectness_and_classes(logits, other_logit=-2):
    """Split a scene's logits into an objectness and class logits. The best class is likely, but not certain."""
    objectness = logits.max(1, keepdims=True)
    return objectness, np.where(logits > EMPTY, 2.5 + logits - objectness, np.float32(other_logit))


def named(**levels):
    """Return tensors by name, from a list of them for each kind."""
    return {f"{kind}_{index}": tensor for kind, tensors in levels.items() for index, tensor in enumerate(tensors)}


def clipped(boxes, photo):
    return np.clip(boxes, 0, np.tile(photo[::-1], 2))


def bisect(is_past, low, high):
    """Return the value between `low` and `high` at which `is_past` becomes true."""
    assert is_past(high) and not is_past(low), "the judge's threshold is outside the range"
    while high - low > 4e-4:
        middle = (low + high) / 2
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return (low + high) / 2


class Scene:
    """Objects for one judge. Each is a row's number, mapped to its codes and its logit for each class that it has."""

    def __init__(self, head, judge, photo=PHOTO):
        self.head, self.judge, self.photo = head, judge, photo
        self.rng = np.random.default_rng(0)
        self.least_size = 20  # of the longer side of an object, in the photo
        self.size_margin = 0.004  # how far the pairs at the IoU threshold are from it, as a share of their size
        self.objects = {}
        self.detections = np.zeros((0, 6))

    def answer(self, objects=None):
        """Return the judge's answer for these objects, or for the whole scene."""
        codes = np.zeros((self.head.starts[-1], 4 + self.head.extra_codes), np.float32)
        logits = np.full((len(codes), self.head.classes), EMPTY, np.float32)
        for row, (row_codes, class_logits) in (self.objects if objects is None else objects).items():
            codes[row] = row_codes
            logits[row, list(class_logits)] = list(class_logits.values())
        return self.judge(codes, logits)

    def fill(self, *, nms=True, pair_level=0):
        """Add an object for every prior of every level, objects at the thresholds, and those that show the rules."""
        for level, priors in enumerate(self.head.priors):
            for prior in range(priors):
                self.add(lambda level=level, prior=prior: self.random_object(level, prior), self.is_inside)
        if self.head.classes > 1:
            self.add(self.object_of_two_classes, self.is_inside, counts=(1, 2))
        self.add(self.object_in_last_column, self.crosses_the_edge)
        if nms:
            self.add_at_iou_threshold(pair_level)
        self.add_at_score_threshold()
        return self

    def add_codes(self, box_codes, counts=(1,)):
        """Add an object with these codes for its box."""
        codes = np.concatenate([box_codes, np.zeros(self.head.extra_codes)])
        self.add(lambda: {self.head.random_row(self.rng, 0, 0): (codes, self.random_class())}, counts=counts)

    def crowd(self, count):
        """Add many objects, to pass a limit on their number."""
        for row, logit in zip(self.rng.permutation(self.head.starts[-1]), np.linspace(0.5, 2.5, count), strict=False):
            codes = np.round(self.head.draw_codes(self.rng) * 64) / 64  # which compress better
            self.objects[row] = (codes, {self.rng.integers(self.head.classes): logit})
        return self

    def add(self, draw, is_wanted=lambda box: True, counts=(1,)):
        """Draw objects until they add one of `counts` wanted detections and change no other. Return those objects."""
        for _ in range(TRIES):
            objects = draw()
            if objects.keys() & self.objects.keys():
                continue
            rows = self.answer(self.objects | objects).rows
            is_old = (np.abs(rows[:, None] - self.detections).max(2) < 1e-3).any(1)
            if is_old.sum() != len(self.detections) or (~is_old).sum() not in counts:
                continue
            has_tie = (np.diff(np.sort(rows[:, 4])) < 1e-4).any()
            if not has_tie and all(is_wanted(box) for box in rows[~is_old, :4]):
                self.objects |= objects
                self.detections = rows
                return objects
        raise RuntimeError("found no place for an object; check the head's `log_sizes`")

    def is_inside(self, box):
        """Return True for a box that no clipping has touched, and that is large enough to show a small error."""
        size = box[2:] - box[:2]
        return (
            (box[:2] > 2).all()
            and (box[2:] < np.subtract(self.photo[::-1], 2)).all()
            and self.least_size < size.max() < 260
        )

    def crosses_the_edge(self, box):
        size = box[2:] - box[:2]
        return box[2] >= self.photo[1] - 1.01 and size.min() > 8 and size.max() < 260

    def random_class(self):
        return {self.rng.integers(self.head.classes): self.rng.uniform(2.1, 4)}

    def random_object(self, level=0, prior=0):
        return {self.head.random_row(self.rng, level, prior): (self.head.draw_codes(self.rng), self.random_class())}

    def object_of_two_classes(self):
        ((row, (codes, _)),) = self.random_object().items()
        return {row: (codes, {1: self.rng.uniform(3, 4), 0: self.rng.uniform(2.3, 2.8)})}

    def object_in_last_column(self):
        height, width = self.head.grids[0]
        row = self.head.row(0, self.rng.integers(height), max(0, width - self.rng.integers(1, 5)), 0)
        return {row: (self.head.draw_codes(self.rng), self.random_class())}

    def add_at_score_threshold(self):
        """Add one object just above the score threshold, and one just below."""
        for margin in (LOGIT_MARGIN, -LOGIT_MARGIN):
            ((row, (codes, (class_id,))),) = self.add(self.random_object, self.is_inside).items()

            def passes(logit, row=row, codes=codes, class_id=class_id):
                return len(self.answer({row: (codes, {class_id: logit})}).rows) == 1

            self.replace({row: (codes, {class_id: bisect(passes, -6, 5) + margin})})

    def add_at_iou_threshold(self, level):
        """Add two pairs of equal boxes in neighbouring cells: one just below the IoU threshold, and one just above."""
        priors = self.head.priors[level]

        def codes_of(log_size):
            return self.head.draw_codes(np.random.default_rng(0), log_size)

        def pair(row, log_size):
            codes, ((class_id, logit),) = codes_of(log_size), self.random_class().items()
            return {row: (codes, {class_id: logit + 0.3}), row + priors: (codes, {class_id: logit})}

        height, width = self.head.grids[level]
        middle = self.head.row(level, height // 2, width // 2, priors - 1)

        def is_suppressed(log_size):
            return len(self.answer(pair(middle, log_size)).rows) < 2

        smallest, largest = self.head.log_sizes
        kept = next(size for size in np.arange(largest, smallest, -0.25) if not is_suppressed(size))
        critical = bisect(is_suppressed, kept, kept + 0.25)

        def kept_pair():
            y, x = self.rng.integers(height), self.rng.integers(width - 1)
            return pair(self.head.row(level, y, x, priors - 1), critical - self.size_margin)

        self.add(kept_pair, self.is_inside, counts=(2,))
        second_pair = self.add(kept_pair, self.is_inside, counts=(2,))
        count = len(self.detections)
        self.replace({row: (codes_of(critical + self.size_margin), logits) for row, (_, logits) in second_pair.items()})
        assert len(self.detections) == count - 1

    def replace(self, objects):
        self.objects |= objects
        self.detections = self.answer().rows

    def save(self, name, judge, **options):
        """Save the scene. `options` are for `Decoder`, and have the usual input size unless they give one or None."""
        save(name, self.answer(), judge, self.photo, **{"input_size": INPUT} | options)


def save(name, answer, judge, photo=PHOTO, **options):
    """Write a vector for each of an answer's exports. `judge` says in words what made the answer."""
    order = np.argsort(-answer.rows[:, 4], kind="stable")
    assert np.diff(answer.rows[order, 4]).max() < -2e-5, "the order of the answer depends on rounding"
    options = {key: value for key, value in options.items() if value is not None}
    about = json.dumps({"judge": judge, "image_size": photo, "options": options})
    files = {name: answer.tensors} | {f"{name}--{export}": tensors for export, tensors in answer.other_exports.items()}
    for stem, tensors in files.items():
        np.savez_compressed(
            VECTORS / f"{stem}.npz",
            about=about.encode(),
            expected=answer.rows[order],
            **{key: np.asarray(values)[order] for key, values in answer.per_row.items()},
            **{f"tensor_{key}": np.ascontiguousarray(tensor) for key, tensor in tensors.items()},
        )
        print(f"{stem}: {len(order)} detections")
