"""Measures how the time grows when the work grows tenfold.

Usage: python benchmarks/growth.py [cpu|gpu|numpy] [part of a title]
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from decoding import channels_first
from detectpp import Decoder, Detections, ops
from detectpp.comparison.boxes import Tolerances, match_boxes
from detectpp.io.detections.records import Record
from harness import Call, medians
from workloads import Sampler

# isort: split
import awkward  # from the tests, which `workloads` puts on the path

SAMPLER = Sampler([1], 0, 1)
MERGING_KINDS = ("zero padding", "identical", "one huge", "far outliers", "two scales")


def nms(times: int, device: str, method: str, oriented: bool = False) -> Call:
    """Return a call of NMS on `times` as many boxes. The picture grows too, so that the density stays the same."""
    boxes, scores = SAMPLER.crowd(4000 * times, round(1280 * times**0.5))
    if oriented:
        boxes[:, 2:] -= boxes[:, :2]
    angles = boxes[:, 0] / 200 if oriented else None
    return partial(ops.nms, boxes, scores, angles=angles, method=method, score_threshold=0.01, device=device)


def merging(times: int, device: str, kind: str) -> Call:
    return partial(ops.merge_nms, *awkward.boxes_and_scores(kind, 4000 * times), device=device)


def comparing(times: int, _device: str, are_related: bool) -> Call:
    """Return a call that matches crowded boxes with a shifted copy, or with other boxes in the same area."""
    boxes, scores = awkward.pile(500 * times)
    others = boxes + np.float32(0.3) if are_related else awkward.pile(len(boxes), seed=1)[0]
    classes, labels = np.zeros(len(boxes), np.int32), ["thing"] * len(boxes)
    a, b = (Record(0, None, Detections(corners, scores, classes, labels)) for corners in (boxes, others))
    return partial(match_boxes, a, b, Tolerances())


def roi_align(times: int, device: str) -> Call:
    x = SAMPLER.noise(1, 512, 38, 63)
    return partial(
        ops.roi_align, x, SAMPLER.rois(x, 300 * times, 16), output_size=7, spatial_scale=1 / 16, device=device
    )


WORK: dict[str, Callable[[int, str], Call]] = {
    **{f"{method} NMS, 4,000 boxes": partial(nms, method=method) for method in ("hard", "fast", "gaussian")},
    "weighted NMS, 4,000 boxes": lambda n, device: partial(
        ops.weighted_nms, *SAMPLER.crowd(4000 * n, round(1280 * n**0.5)), device=device
    ),
    **{f"merging NMS, 4,000 boxes, {kind}": partial(merging, kind=kind) for kind in MERGING_KINDS},
    "`compare`, a pile of 500, moved": partial(comparing, are_related=True),
    "`compare`, two piles of 500": partial(comparing, are_related=False),
    "oriented NMS, 4,000 boxes": partial(nms, method="fast", oriented=True),
    "`region`, 8 images": lambda n, device: partial(
        ops.region, SAMPLER.noise(8, 255, 80, 80).repeat(n, 0), classes=80, num=3, softmax=False, device=device
    ),
    "`roi_align`, 300 ROIs": roi_align,
    "max pool, 8 images": lambda n, device: partial(
        ops.pool, SAMPLER.noise(8 * n, 64, 112, 112), kernel=3, stride=2, device=device
    ),
    "YOLOv8, 32 frames": lambda n, device: partial(
        Decoder("yolov8", device=device),
        channels_first(*SAMPLER.frame("yolov8", "rows", 640, 80, 20)).repeat(32 * n, 0),
    ),
}

if __name__ == "__main__":
    print("| Work | ms | Tenfold, ms | Ratio |\n" + "| --- " * 4 + "|")
    for title, make in WORK.items():
        if sys.argv[2:] and sys.argv[2] not in title:
            continue
        calls = {str(n): make(n, sys.argv[1] if sys.argv[1:] else "cpu") for n in (1, 10)}
        small, large = medians(calls, 0.1).values()
        print(f"| {title} | {small:.3g} | {large:.3g} | {large / small:.1f} |", flush=True)
