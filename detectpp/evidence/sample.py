"""One image's values as the checks read them: dequantised, finite, and read only once."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation, Quant
from detectpp.decoding import slots
from detectpp.decoding.bind import Binding, Part
from detectpp.decoding.frame import Frame
from detectpp.decoding.reading import Reading, score_rule
from detectpp.devices.decode_plan import View
from detectpp.devices.reference.candidates import HeadReader, score, stored_fields
from detectpp.devices.reference.maths import corners
from detectpp.models.spec import MASK_FIELDS, Values

T = TypeVar("T")

MANY_ROWS = 100
"""More filled rows than this show a pattern by design, and not by chance or by hand."""
FEW_ROWS = 20
"""Fewer rows than this show nothing by being alike."""
CONFIDENT = 0.25
"""A row that scores more is an object."""
MASKED = -100
"""Stands for -inf, by which some models switch a logit off."""
_FIRING = 0.05
"""A row that scores more has seen something, and its box says where."""
_SMOOTH = 0.15
"""Neighbouring rows of a grid are more alike than this. Networks: 0.22 and up. Random numbers: about 0."""
_SPREAD_ROWS, _BEST_ROWS = 200, 200


class FrameValues:
    """A frame on the host, the image of it to look at, and what has been measured on that so far."""

    def __init__(self, frame: Frame, image: int = 0, least_images: int = 1) -> None:
        self.frame, self.image, self.least_images = frame, image, least_images
        self._measured: dict[Hashable, tuple[Array, Any]] = {}  # the tensor is held, so that no other takes its id

    def once(self, tensor: Array, key: Hashable, measure: Callable[[], T]) -> T:
        if (id(tensor), key) not in self._measured:
            self._measured[id(tensor), key] = tensor, measure()
        return self._measured[id(tensor), key][1]  # type: ignore[no-any-return]


class Rows(NamedTuple):
    """Some rows, decoded."""

    boxes: Array  # corners, leaving out any angle
    scores: Array
    class_ids: Array
    priors: Array
    keypoints: Array

    @property
    def centres(self) -> Array:
        return np.asarray((self.boxes[:, :2] + self.boxes[:, 2:]) / 2)

    @property
    def sizes(self) -> Array:
        return np.asarray(self.boxes[:, 2:] - self.boxes[:, :2])

    def where(self, chosen: Array) -> "Rows":
        return Rows(*(each[chosen] for each in self))


class Sample:
    """The rows of one image under one binding. An array with a value for every row has the parts one after another."""

    def __init__(self, binding: Binding, quant: Sequence[Quant], values: FrameValues) -> None:
        self.binding, self.quant, self._shared = binding, quant, values
        self.parts, self.image = binding.parts, min(values.image, binding.batch - 1)
        self._best_scores: dict[Values, Array] = {}
        self._firing: dict[Reading, Rows] = {}

    @cached_property
    def is_blank(self) -> bool:
        """Whether the image has no rows, or its buffers were never filled."""
        binding = self.binding
        return not binding.rows or not binding.batch or self.image in binding.frame.unfilled_images(binding.batch)

    def once(self, name: Hashable, part: Part, view: View, measure: Callable[[], T]) -> T:
        """Measure something on a view's fields, unless that was done under another binding."""
        key = name, view, part.cells, part.priors_per_cell, self.binding.batch, self.quant[view.tensor]
        return self._shared.once(self.binding.frame.tensors[view.tensor], key, measure)

    def fields(self, part: Part, view: View, count: int = 1) -> Array:
        """Return `(rows, count)` values."""
        return self.once(count, part, view, lambda: _read(self._image_values(view.tensor)[0], part, view, count))

    def _image_values(self, at: int) -> tuple[Array, Array | None]:
        """Return a tensor's values with 0 for any that are damaged, and a mask of those if there are some."""
        tensor, (scale, zero_point) = self.binding.frame.tensors[at], self.quant[at]

        def read() -> tuple[Array, Array | None]:
            values = tensor.reshape(self.binding.batch, -1)[self.image].astype(np.float32, copy=False)
            if tensor.dtype.kind != "f":
                return (values - np.float32(zero_point)) * np.float32(scale), None
            if np.isfinite(values.sum()):
                return values, None
            return np.nan_to_num(values, posinf=0, neginf=MASKED), ~(values < np.inf)

        return self._shared.once(tensor, (self.binding.batch, scale, zero_point), read)

    def step(self, view: View) -> float:
        """Return the distance between the values that a quantised tensor can hold, or 0 for floats."""
        return self.quant[view.tensor].scale if self.binding.frame.tensors[view.tensor].dtype.kind != "f" else 0

    def box_fields(self, part: Part, rows: Array | slice) -> Array:
        """Return `(rows, 4 * bins)` values."""
        half = 2 * self.binding.widths.bins
        return np.hstack([self.fields(part, view, half)[rows] for view in part.views[:2] if view])

    @cached_property
    def intact(self) -> Array:
        """Which rows hold no NaN or infinity, and lie within any count."""

        def of(part: Part) -> Array:
            intact = np.ones(part.rows, bool)
            for field, view in part.fields.items():
                if field not in MASK_FIELDS and (damaged := self._image_values(view.tensor)[1]) is not None:
                    count = slots.width_of(field, self.binding.spec, self.binding.widths)
                    intact &= ~_read(damaged, part, view, count).any(1)
            if part.views.filled_rows:
                intact &= np.arange(part.rows) < self.fields(part, part.views.filled_rows)[:, 0]
            return intact

        return np.concatenate(list(map(of, self.parts)))

    @cached_property
    def filled(self) -> Array:
        """Which intact rows hold a box. Padding, and the rest of a tensor made by hand, has one value all over it."""

        def of(part: Part) -> Array:
            (a, b), (c, d) = (self.fields(part, view, 2).T for view in (part.views.box_first, part.views.box_second))
            return np.asarray((a != b) | (c != d) | (a != c))

        return np.asarray(np.concatenate(list(map(of, self.parts))) & self.intact)

    @cached_property
    def has_many_rows(self) -> bool:
        return bool(self.binding.batch and np.count_nonzero(self.filled) > MANY_ROWS)

    @cached_property
    def is_smooth(self) -> bool:
        """Whether neighbouring rows have alike boxes, as a network's grid has. Random numbers and lists do not."""
        part = self.parts[0]
        if not self.has_many_rows or self.binding.is_list:
            return False
        sizes = self.fields(part, part.views.box_second, 2)
        signs = np.sign(sizes - median(evenly(sizes)))
        lags = {part.priors_per_cell, 1, *(level.priors_per_cell for level in self.binding.spec.priors.levels)}
        by_chance = max(_SMOOTH, 4 / np.sqrt(signs.size))
        return any((signs[lag:] * signs[:-lag]).mean() > by_chance for lag in lags if lag < len(signs))

    @property
    def is_random(self) -> bool:
        """Whether many rows, which are no list, are unrelated. A framework would decode them all the same."""
        return self.has_many_rows and not self.is_smooth and not self.binding.is_list

    def by_part(self, values: Array) -> list[Array]:
        return np.split(values, np.cumsum([part.rows for part in self.parts])[:-1]) if self.parts[1:] else [values]

    @cached_property
    def spread(self) -> list[Array]:
        """For each part, some of its filled rows, evenly chosen."""
        return [evenly(np.flatnonzero(filled)) for filled in self.by_part(self.filled)]

    def spread_fields(self, view_of: Callable[[Part], View | None], count: int = 1) -> Array:
        pairs = zip(self.parts, self.spread, strict=True)
        return np.concatenate([self.fields(part, view, count)[rows] for part, rows in pairs if (view := view_of(part))])

    @cached_property
    def spread_boxes(self) -> Array:
        return np.concatenate([self.box_fields(*pair) for pair in zip(self.parts, self.spread, strict=True)])

    def class_scores(self, values: Values, part: Part, rows: Array) -> Array:
        """Return `(rows, classes)` scores, with 0 for any background."""
        rule, views = score_rule(self.binding, values), part.views
        objectness = self.fields(part, views.objectness)[rows] if views.objectness else None
        scores = score(rule, self.fields(part, views.scores, rule.classes)[rows], objectness)
        return np.where(np.arange(rule.classes) == rule.background, 0, scores)

    def best_scores(self, values: Values) -> Array:
        """Return each row's best score."""
        rule = score_rule(self.binding, values)

        def of(part: Part) -> Array:
            views = part.views
            if rule.activation == Activation.SOFTMAX or rule.background >= 0:
                return np.asarray(self.class_scores(values, part, np.arange(part.rows)).max(1))
            classes = self.fields(part, views.scores, rule.classes)
            best = self.once(("best", rule.classes), part, views.scores, lambda: classes.max(1, keepdims=True))
            return score(rule, best, self.fields(part, views.objectness) if views.objectness else None)[:, 0]

        if values not in self._best_scores:
            self._best_scores[values] = np.concatenate(list(map(of, self.parts))) * self.intact
        return self._best_scores[values]

    def firing(self, reading: Reading) -> Rows:
        """Return the best rows that have seen something, decoded, best first."""
        if reading not in self._firing:
            scores = self.best_scores(reading.values)
            least = min(_FIRING, reading.spec.selection.score_threshold)
            rows = np.flatnonzero((scores > least) & (self.filled | (scores > scores.min(initial=1))))
            self._firing[reading] = self.decoded(reading, rows[np.argsort(-scores[rows], kind="stable")[:_BEST_ROWS]])
        return self._firing[reading]

    def objects(self, reading: Reading) -> Rows:
        firing = self.firing(reading)
        return firing.where(firing.scores > CONFIDENT)

    def decoded(self, reading: Reading, rows: Array) -> Rows:
        """Return these rows, in this order."""
        plan, columns, places, first = reading.plan, [], [], 0
        for part in self.parts:
            head = next(head for head in plan.heads if head.views.scores == part.views.scores)
            reader = HeadReader(plan, head, self.binding.frame.tensors, self.image)
            places.append(own := np.flatnonzero((rows >= first) & (rows < first + part.rows)))
            within, first = rows[own] - first, first + part.rows
            best = self.class_scores(reading.values, part, within).argmax(1)
            boxes = reader.boxes(within, best)
            if reading.spec.angle:
                boxes = corners(boxes[:, :2], boxes[:, 2:])
            class_ids = reader.read(part.views.class_ids, 1, within)[:, 0] if part.views.class_ids else best
            points = reader.extras(within) if reading.spec.keypoints else np.empty((len(within), 0))
            columns.append(
                (boxes, self.best_scores(reading.values)[rows[own]], class_ids, reader.priors(within), points)
            )
        return Rows(*map(np.concatenate, zip(*columns, strict=True))).where(np.argsort(np.concatenate(places)))


def _read(values: Array, part: Part, view: View, count: int) -> Array:
    return stored_fields(values, view, 0, part.cells, part.priors_per_cell, count).reshape(part.rows, count)


def scattered(total: int, count: int) -> Array:
    """Return `count` numbers below `total`. They are spread by the golden ratio, to keep to no column of any grid."""
    return (np.arange(1, count + 1) * 0.6180339887 % 1 * total).astype(int)


def evenly(rows: Array) -> Array:
    """Return up to a few hundred of these rows, in their order."""
    return rows[np.sort(scattered(len(rows), _SPREAD_ROWS))] if len(rows) > 2 * _SPREAD_ROWS else rows


def median(values: Array) -> Any:
    return quantile(values, 0.5)


def quantile(values: Array, fraction: float) -> Any:
    """Return a quantile along the first axis, without interpolation. NumPy's own needs a slow import."""
    at = round(fraction * (len(values) - 1))
    return np.partition(values, at, axis=0)[at]


def correlations(columns: Array, trend: Array) -> Array:
    """Return each column's correlation with a trend, or 0 where either is constant."""
    a, b = columns - columns.mean(0, dtype=np.float64), trend - trend.mean(dtype=np.float64)
    return np.asarray(b @ a / (np.sqrt((a * a).sum(0) * (b @ b)) + 1e-30))
