"""The operators, with one function for each. `docs/operators.md` has their full formulas.

These rules apply to all of them:

- Arrays are positional arguments, and parameters are keywords.
- Boxes are `(x1, y1, x2, y2)`. A pair, such as a size, is `(height, width)` or one number for both.
- Inputs may be float16. Arithmetic and results are float32, and indices are int32.
- Host arrays give NumPy arrays. CUDA arrays and `pyopencl.array` arrays give the same type, on the same device.
- `device` is `auto`, `gpu`, `cpu`, `numpy`, an index or part of a name. The default is `$DETECTPP_DEVICE`, or `auto`.
  Arrays that are already on a device are processed there.
- An operator that returns one array can write it into `out`, which must be float32 and have the result's shape.
"""

from detectpp.ops.detection_output import detection_output
from detectpp.ops.merge import Blended, Joined, Merged, join_tiles, merge_nms, weighted_nms
from detectpp.ops.nms import Kept, nms
from detectpp.ops.pool import Pooled, pool
from detectpp.ops.priors import Priors, priorbox, priorgrid
from detectpp.ops.proposal import Proposals, proposal
from detectpp.ops.region import region, yolo_decode
from detectpp.ops.roipool import psroi_average, psroi_bilinear, roi_align, roi_max

__all__ = [
    "Blended",
    "Joined",
    "Kept",
    "Merged",
    "Pooled",
    "Priors",
    "Proposals",
    "detection_output",
    "join_tiles",
    "merge_nms",
    "nms",
    "pool",
    "priorbox",
    "priorgrid",
    "proposal",
    "psroi_average",
    "psroi_bilinear",
    "region",
    "roi_align",
    "roi_max",
    "weighted_nms",
    "yolo_decode",
]
