"""Defines COCO's 17 person keypoints: their names, the limbs between them, and their left-right pairs."""

from typing import Any

_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
NAMES = ("nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right")))
MIRRORED = (0, *(index + 1 if index % 2 else index - 1 for index in range(1, len(NAMES))))
"""For each keypoint, the index of the keypoint that takes its place after a horizontal flip."""
LIMBS = {
    "head": ((0, 1), (0, 2), (1, 3), (2, 4)),
    "trunk": ((5, 6), (5, 11), (6, 12), (11, 12)),
    "left": ((5, 7), (7, 9), (11, 13), (13, 15)),
    "right": ((6, 8), (8, 10), (12, 14), (14, 16)),
}


def described(count: int) -> dict[str, Any]:
    """Return the `keypoints` and `skeleton` entries of a COCO category. COCO numbers keypoints from 1."""
    if count != len(NAMES):
        return {"keypoints": [str(index + 1) for index in range(count)], "skeleton": []}
    return {"keypoints": NAMES, "skeleton": [[a + 1, b + 1] for limbs in LIMBS.values() for a, b in limbs]}
