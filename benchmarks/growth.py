"""How time grows when the work grows tenfold: python benchmarks/growth.py [cpu|gpu]"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from detectpp import Decoder, ops
from harness import Call, medians
from workloads import crowd, noise, real, rois


def nms(times: int, device: str) -> Call:
    """As crowded, over a larger picture."""
    boxes, _ = crowd(30_000)
    wide = np.vstack([boxes + np.float32([4200 * at, 0] * 2) for at in range(times)])
    return partial(ops.nms, wide, noise(len(wide)), device=device)


WORK: dict[str, Callable[[int, str], Call]] = {
    "`region`, 8 images": lambda n, device: partial(
        ops.region, noise(8, 255, 80, 80).repeat(n, 0), classes=80, num=3, softmax=False, device=device
    ),
    "`roi_align`, 300 ROIs": lambda n, device: partial(
        ops.roi_align, noise(1, 512, 38, 63), rois(1, 300 * n), output_size=7, spatial_scale=1 / 16, device=device
    ),
    "`psroi_average`, 1 image": lambda n, device: partial(
        ops.psroi_average, noise(n, 3969, 38, 63), rois(n), output_size=7, spatial_scale=1 / 16, device=device
    ),
    "max pool, 8 images": lambda n, device: partial(
        ops.pool, noise(8 * n, 64, 112, 112), kernel=3, stride=2, device=device
    ),
    "NMS, 30,000 boxes": nms,
    "YOLOv8, 32 frames": lambda n, device: partial(
        Decoder("yolov8", device=device), [real("yolov8n/bus-stop")[0].repeat(32 * n, 0)]
    ),
}

if __name__ == "__main__":
    print("| Work | ms | Tenfold, ms | Ratio |\n" + "| --- " * 4 + "|")
    for title, make in WORK.items():
        small, large = medians({str(n): make(n, sys.argv[1] if sys.argv[1:] else "cpu") for n in (1, 10)}, 0.1).values()
        print(f"| {title} | {small:.3g} | {large:.3g} | {large / small:.1f} |", flush=True)
