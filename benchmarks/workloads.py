"""Generates the inputs of the benchmarks from a random seed."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from detectpp.core.array_types import Array
from detectpp.decoding.slots import field_group_choices
from detectpp.models.load import preset

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import encoder

T = TypeVar("T")


class Sampler:
    """A source of random inputs for benchmark `number` of `count`.

    Each benchmark takes its main size from a different part of the range, so that a few benchmarks cover all of it.
    """

    def __init__(self, seed: Sequence[int], number: int, count: int) -> None:
        self.rng = np.random.default_rng([*seed, number])
        self._position_in_range = (number + self.rng.random()) / count

    def size(self, low: float, high: float) -> int:
        """Return the benchmark's main size, from its own part of the range on a log scale."""
        return round(low * (high / low) ** self._position_in_range)

    def between(self, low: float, high: float) -> int:
        """Return a random integer, distributed uniformly on a log scale."""
        return round(low * (high / low) ** self.rng.random())

    def one_of(self, *choices: T) -> T:
        return choices[self.rng.integers(len(choices))]

    def noise(self, *shape: int) -> Array:
        return self.rng.standard_normal(shape, np.float32)

    def maps(self, values: int, low: int, high: int, channels_unit: int = 8) -> Array:
        """Return a batch of feature maps with about `values` values in all, and a width from `low` to `high`."""
        width = self.between(low, max(min(high, (values / 16) ** 0.5), low))
        height = self.one_of(width, max(width * 2 // 3, low))
        planes = values // (width * height)
        channels = -(-min(max(planes, 1), self.between(64, 1024)) // channels_unit) * channels_unit
        return self.noise(max(planes // channels, 1), channels, height, width)

    def rois(self, x: Array, count: int, stride: int) -> Array:
        """Return ROIs for the map `x`, in whole pixels, with sizes from a thirtieth of the input to most of it."""
        canvas = np.array(x.shape[:1:-1]) * stride - stride
        sizes = canvas * 0.8 / 24 ** self.rng.random((count, 1)) * self.rng.uniform(0.6, 1, (count, 2))
        corners = self.rng.uniform(0, canvas - sizes)
        images = np.sort(self.rng.integers(len(x), size=count))
        return np.column_stack([images, corners, corners + sizes]).round().astype(np.float32)

    def crowd(self, count: int, side: int, boxes_per_object: int = 20) -> tuple[Array, Array]:
        """Return `count` boxes that cluster around objects in a square picture, and scores that are all different."""
        objects = -(-count // boxes_per_object)
        centres, sizes = (
            self.rng.uniform(*span, (objects, 2)).repeat(boxes_per_object, 0) for span in ((0, side), (20, 120))
        )
        centres = centres + sizes * self.rng.normal(0, 0.05, sizes.shape)
        sizes = sizes * self.rng.normal(1, 0.05, sizes.shape)
        boxes = self.rng.permutation(np.hstack([centres - sizes / 2, centres + sizes / 2]))[:count]
        return boxes.astype(np.float32), (self.rng.permutation(count) + 1).astype(np.float32) / count

    def frame(self, model: str, export: str, side: int, classes: int, objects: int, **more: Any) -> list[Array]:
        """Return a network's outputs for a scene of objects that do not overlap, made by the tests' encoder."""
        spec, across = preset(model), int(np.ceil(objects**0.5))
        cells = np.column_stack(divmod(self.rng.permutation(across**2)[:objects], across))
        centres = (cells + self.rng.uniform(0.42, 0.58, (objects, 2))) * side / across
        halves = self.rng.uniform(0.2, 0.36, (objects, 2)) * min(side / across, side / 2)
        class_ids = (spec.score.background == 0) + self.rng.integers(classes, size=objects)
        scores = np.linspace(0.97, 0.88, objects) + self.rng.uniform(0, 1e-3, objects)
        scene = encoder.Scene((side, side), classes, np.hstack([centres - halves, centres + halves]), scores, class_ids)
        form = next(candidate for candidate in spec.exports if candidate.name == export)
        more = {"normalized": bool(form.normalized), "fires": 1 if spec.selection.nms == "none" else 8} | more
        return [
            *map(
                np.ascontiguousarray,
                encoder.encode(spec, form, next(field_group_choices(spec, form)), scene, **more).values(),
            )
        ]


def shape_text(x: Array) -> str:
    return "×".join(map(str, x.shape))
