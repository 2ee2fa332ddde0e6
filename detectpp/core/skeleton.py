"""COCO's 17 keypoints of a person: their names, their limbs, and which mirrors which."""

from typing import Any

_PAIRED = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
NAMES = ("nose", *(f"{side}_{part}" for part in _PAIRED for side in ("left", "right")))
MIRRORED = (0, *(at + 1 if at % 2 else at - 1 for at in range(1, len(NAMES))))
LIMBS = {
    "head": ((0, 1), (0, 2), (1, 3), (2, 4)),
    "trunk": ((5, 6), (5, 11), (6, 12), (11, 12)),
    "left": ((5, 7), (7, 9), (11, 13), (13, 15)),
    "right": ((6, 8), (8, 10), (12, 14), (14, 16)),
}


def described(count: int) -> dict[str, Any]:
    """The keys of a COCO category with this many keypoints, which it numbers from 1."""
    if count != len(NAMES):
        return {"keypoints": [str(at + 1) for at in range(count)], "skeleton": []}
    return {"keypoints": NAMES, "skeleton": [[a + 1, b + 1] for limbs in LIMBS.values() for a, b in limbs]}
