"""Gives the checks access to one image's values: dequantised, without NaN or infinity, and cached."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation, Quant
from detectpp.decoding import slots
from detectpp.decoding.binding import Binding, Part
from detectpp.decoding.frame import Frame
from detectpp.decoding.reading import Reading, score_rule
from detectpp.devices.decode_plan import View
from detectpp.devices.reference.candidates import HeadReader, score, stored_fields
from detectpp.devices.reference.maths import corners
from detectpp.models.spec import MASK_FIELDS, Values

T = TypeVar("T")

MANY_ROWS = 100
"""A pattern in more filled rows than this comes from the model, and not from chance or a hand-made tensor."""
FEW_ROWS = 20
"""Fewer rows than this can be similar by chance."""
CONFIDENT = 0.25
"""A row with a higher score counts as an object."""
MASKED = -100
"""Replaces -inf, which some models use to switch a logit off."""
_ACTIVE_SCORE = 0.05
"""A row with a higher score is active: it responds to something in the picture, so its box is meaningful."""
_SMOOTH = 0.15
"""Neighbouring rows of a grid correlate more than this. Networks: 0.22 and up. Random numbers: about 0."""
_SAMPLED_ROWS, _BEST_ROWS = 200, 200


class FrameValues:
    """A frame in host memory, the index of the image to examine, and a cache of measurements on that image."""

    def __init__(self, frame: Frame, image: int = 0, least_images: int = 1) -> None:
        self.frame, self.image, self.least_images = frame, image, least_images
        self._measured: dict[Hashable, tuple[Array, Any]] = {}  # holds each tensor, so that its id is not reused

    def cached(self, tensor: Array, key: Hashable, measure: Callable[[], T]) -> T:
        """Return the result of `measure`, which is called only once for each tensor and key."""
        if (id(tensor), key) not in self._measured:
            self._measured[id(tensor), key] = tensor, measure()
        return self._measured[id(tensor), key][1]  # type: ignore[no-any-return]


class Rows(NamedTuple):
    """Some decoded rows, as parallel arrays."""

    boxes: Array  # xyxy, ignoring any angle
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
        """Return the rows that a boolean array or an array of indices selects."""
        return Rows(*(column[chosen] for column in self))


class Sample:
    """The rows of one image under one binding. Arrays with a value for each row hold all the parts, in order."""

    def __init__(self, binding: Binding, quant: Sequence[Quant], values: FrameValues) -> None:
        self.binding, self.quant, self._shared = binding, quant, values
        self.parts, self.image = binding.parts, min(values.image, binding.batch - 1)
        self._best_scores: dict[Values, Array] = {}
        self._active_rows: dict[Reading, Rows] = {}

    @cached_property
    def is_blank(self) -> bool:
        """Return True if the image has no rows, or its buffers were never filled."""
        binding = self.binding
        return not binding.rows or not binding.batch or self.image in binding.frame.unfilled_images(binding.batch)

    def cached(self, name: Hashable, part: Part, view: View, measure: Callable[[], T]) -> T:
        """Return the result of `measure` for a view. The cache is shared by all bindings of the frame."""
        key = name, view, part.cells, part.priors_per_cell, self.binding.batch, self.quant[view.tensor]
        return self._shared.cached(self.binding.frame.tensors[view.tensor], key, measure)

    def fields(self, part: Part, view: View, count: int = 1) -> Array:
        """Return `count` consecutive fields of each row of a part, with shape `(rows, count)`."""
        return self.cached(count, part, view, lambda: _read(self._image_values(view.tensor)[0], part, view, count))

    def _image_values(self, tensor_index: int) -> tuple[Array, Array | None]:
        """Return the image's dequantised values in one tensor, and flags for any that are NaN or +inf.

        Those values are replaced by 0, and -inf by `MASKED`. The flags are None if all values are finite.
        """
        tensor, (scale, zero_point) = self.binding.frame.tensors[tensor_index], self.quant[tensor_index]

        def read() -> tuple[Array, Array | None]:
            values = tensor.reshape(self.binding.batch, -1)[self.image].astype(np.float32, copy=False)
            if tensor.dtype.kind != "f":
                return (values - np.float32(zero_point)) * np.float32(scale), None
            if np.isfinite(values.sum()):
                return values, None
            return np.nan_to_num(values, posinf=0, neginf=MASKED), ~(values < np.inf)

        return self._shared.cached(tensor, (self.binding.batch, scale, zero_point), read)

    def step(self, view: View) -> float:
        """Return the quantisation step of a view's tensor, or 0 for a float tensor."""
        return self.quant[view.tensor].scale if self.binding.frame.tensors[view.tensor].dtype.kind != "f" else 0

    def box_fields(self, part: Part, rows: Array | slice) -> Array:
        """Return the stored box fields of some rows, with shape `(rows, 4 * bins)`."""
        half = 2 * self.binding.widths.bins
        return np.hstack([self.fields(part, view, half)[rows] for view in part.views[:2] if view])

    @cached_property
    def intact(self) -> Array:
        """Return a flag for each row: it has no NaN or +inf, and is within the list's count if there is one."""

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
        """Return a flag for each row: it is intact and holds a box.

        Padding has the same value in all four box fields, and so do the unused rows of a hand-made tensor.
        """

        def of(part: Part) -> Array:
            (a, b), (c, d) = (self.fields(part, view, 2).T for view in (part.views.box_first, part.views.box_second))
            return np.asarray((a != b) | (c != d) | (a != c))

        return np.asarray(np.concatenate(list(map(of, self.parts))) & self.intact)

    @cached_property
    def has_many_rows(self) -> bool:
        """Return True if enough rows are filled for statistical checks."""
        return bool(self.binding.batch and np.count_nonzero(self.filled) > MANY_ROWS)

    @cached_property
    def is_smooth(self) -> bool:
        """Return True if neighbouring rows have similar boxes, as on a network's grid. Noise and lists do not."""
        part = self.parts[0]
        if not self.has_many_rows or self.binding.is_list:
            return False
        sizes = self.fields(part, part.views.box_second, 2)
        signs = np.sign(sizes - median(subsample(sizes)))
        lags = {part.priors_per_cell, 1, *(level.priors_per_cell for level in self.binding.spec.priors.levels)}
        by_chance = max(_SMOOTH, 4 / np.sqrt(signs.size))
        return any((signs[lag:] * signs[:-lag]).mean() > by_chance for lag in lags if lag < len(signs))

    @property
    def is_random(self) -> bool:
        """Return True for many unrelated rows that are not a list. They are decoded anyway, as a framework would."""
        return self.has_many_rows and not self.is_smooth and not self.binding.is_list

    def by_part(self, values: Array) -> list[Array]:
        """Split an array with a value for each row into one array for each part."""
        return np.split(values, np.cumsum([part.rows for part in self.parts])[:-1]) if self.parts[1:] else [values]

    @cached_property
    def sampled_rows(self) -> list[Array]:
        """Return, for each part, the indices of an evenly spread subset of its filled rows."""
        return [subsample(np.flatnonzero(filled)) for filled in self.by_part(self.filled)]

    def spread_fields(self, view_of: Callable[[Part], View | None], count: int = 1) -> Array:
        """Return `count` fields of the `sampled_rows` of all parts. `view_of` selects the fields in a part."""
        pairs = zip(self.parts, self.sampled_rows, strict=True)
        return np.concatenate([self.fields(part, view, count)[rows] for part, rows in pairs if (view := view_of(part))])

    @cached_property
    def sampled_boxes(self) -> Array:
        """Return the stored box fields of the `sampled_rows` of all parts."""
        return np.concatenate([self.box_fields(*pair) for pair in zip(self.parts, self.sampled_rows, strict=True)])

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
            best = self.cached(("best", rule.classes), part, views.scores, lambda: classes.max(1, keepdims=True))
            return score(rule, best, self.fields(part, views.objectness) if views.objectness else None)[:, 0]

        if values not in self._best_scores:
            self._best_scores[values] = np.concatenate(list(map(of, self.parts))) * self.intact
        return self._best_scores[values]

    def active_rows(self, reading: Reading) -> Rows:
        """Return the highest-scoring active rows, decoded, in order of falling score."""
        if reading not in self._active_rows:
            scores = self.best_scores(reading.values)
            threshold = min(_ACTIVE_SCORE, reading.spec.selection.score_threshold)
            rows = np.flatnonzero((scores > threshold) & (self.filled | (scores > scores.min(initial=1))))
            self._active_rows[reading] = self.decoded(
                reading, rows[np.argsort(-scores[rows], kind="stable")[:_BEST_ROWS]]
            )
        return self._active_rows[reading]

    def objects(self, reading: Reading) -> Rows:
        """Return the active rows that score above `CONFIDENT`."""
        active = self.active_rows(reading)
        return active.where(active.scores > CONFIDENT)

    def decoded(self, reading: Reading, rows: Array) -> Rows:
        """Decode the rows with these indices, and return them in the same order."""
        plan, columns, positions, first_row = reading.plan, [], [], 0
        for part in self.parts:
            head = next(head for head in plan.heads if head.views.scores == part.views.scores)
            reader = HeadReader(plan, head, self.binding.frame.tensors, self.image)
            in_part = np.flatnonzero((rows >= first_row) & (rows < first_row + part.rows))
            part_rows = rows[in_part] - first_row
            best_classes = self.class_scores(reading.values, part, part_rows).argmax(1)
            boxes = reader.boxes(part_rows, best_classes)
            if reading.spec.angle:
                boxes = corners(boxes[:, :2], boxes[:, 2:])
            class_ids = reader.read(part.views.class_ids, 1, part_rows)[:, 0] if part.views.class_ids else best_classes
            keypoints = reader.extras(part_rows) if reading.spec.keypoints else np.empty((len(part_rows), 0))
            scores = self.best_scores(reading.values)[rows[in_part]]
            columns.append((boxes, scores, class_ids, reader.priors(part_rows), keypoints))
            positions.append(in_part)
            first_row += part.rows
        return Rows(*map(np.concatenate, zip(*columns, strict=True))).where(np.argsort(np.concatenate(positions)))


def _read(values: Array, part: Part, view: View, count: int) -> Array:
    return stored_fields(values, view, 0, part.cells, part.priors_per_cell, count).reshape(part.rows, count)


def scattered(total: int, count: int) -> Array:
    """Return `count` indices below `total`. The golden ratio spreads them, so they favour no column of any grid."""
    return (np.arange(1, count + 1) * 0.6180339887 % 1 * total).astype(int)


def subsample(rows: Array) -> Array:
    """Return an evenly spread subset of at most a few hundred rows, in their original order."""
    return rows[np.sort(scattered(len(rows), _SAMPLED_ROWS))] if len(rows) > 2 * _SAMPLED_ROWS else rows


def median(values: Array) -> Any:
    """Return the median along the first axis, without interpolation."""
    return quantile(values, 0.5)


def quantile(values: Array, fraction: float) -> Any:
    """Return a quantile along the first axis, without interpolation. `np.quantile` would need a slow import."""
    index = round(fraction * (len(values) - 1))
    return np.partition(values, index, axis=0)[index]


def correlations(columns: Array, trend: Array) -> Array:
    """Return each column's correlation with a trend, or 0 where either is constant."""
    a, b = columns - columns.mean(0, dtype=np.float64), trend - trend.mean(dtype=np.float64)
    return np.asarray(b @ a / (np.sqrt((a * a).sum(0) * (b @ b)) + 1e-30))
