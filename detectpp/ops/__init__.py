"""The operators, one function each. `docs/operators.md` says what they compute.

Arrays are positional and parameters are keywords. Pairs are `(height, width)`, and boxes `(x1, y1, x2, y2)`.
Inputs may be float16; arithmetic and results are float32. Host arrays in give NumPy arrays out, and
`pyopencl.array` arrays stay on their device. An operator with one output can write it into `out`.
"""

from detectpp.ops.nms import Kept, nms
from detectpp.ops.pool import Pooled, pool
from detectpp.ops.priors import Priors, priorbox, priorgrid
from detectpp.ops.region import region, yolo_decode
from detectpp.ops.roipool import psroi_average, psroi_bilinear

__all__ = [
    "Kept",
    "Pooled",
    "Priors",
    "nms",
    "pool",
    "priorbox",
    "priorgrid",
    "psroi_average",
    "psroi_bilinear",
    "region",
    "yolo_decode",
]
