"""The inputs of the benchmarks, and the comparison of detections."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from detectpp.arrays import Array


def noise(*shape: int) -> Array:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def rois(images: int, each: int = 300) -> Array:
    """Whole-pixel regions of 32 to 530 pixels, in inputs of 1000x600."""
    rng = np.random.default_rng(1)
    sizes = rng.integers(32, 531, (images * each, 2))
    corners = rng.integers(0, (1000, 600) - sizes)
    return np.column_stack([np.arange(images).repeat(each), corners, corners + sizes]).astype(np.float32)


def crowd(count: int) -> tuple[Array, Array]:
    """Twenty boxes round each object, in a picture of 4000x4000, and scores that all differ."""
    rng = np.random.default_rng(2)
    centres, sizes = (rng.uniform(*span, (count // 20, 2)).repeat(20, 0) for span in ((0, 4000), (20, 120)))
    centres, sizes = centres + sizes * rng.normal(0, 0.05, sizes.shape), sizes * rng.normal(1, 0.05, sizes.shape)
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return rng.permutation(boxes).astype(np.float32), (rng.permutation(count) + 1).astype(np.float32) / count


def real(case: str) -> list[Array]:
    """A case's tensors as float32. A nudge too small to matter breaks float16's ties, which peers settle freely."""
    if "DETECTPP_CORPUS" not in os.environ:
        raise ImportError("DETECTPP_CORPUS is not set")
    tensors = [np.load(file) for file in sorted(Path(os.environ["DETECTPP_CORPUS"], case).glob("*.npy"))]
    return [(x * (1 + 2e-5 * noise(*x.shape))).astype(np.float32) for x in tensors]


def rows(found: Any) -> Array:
    """Class, score and corners, best first."""
    if hasattr(found, "xyxy"):
        found = found.xyxy, found.scores, found.class_ids
    boxes, scores, classes = (np.asarray(part) for part in found)
    return np.column_stack([classes, scores, boxes])[np.lexsort((boxes[:, 0], -scores))]


def same_detections(ours: Any, theirs: Any) -> None:
    for one, other in zip(ours, theirs, strict=True):
        assert len(rows(one))
        np.testing.assert_allclose(rows(one), rows(other), rtol=1e-5, atol=2e-3)


def same_indices(ours: Any, theirs: Any) -> None:
    np.testing.assert_array_equal(ours, theirs)
