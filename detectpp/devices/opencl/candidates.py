"""Launches `candidates.cl`."""

import math
from collections.abc import Sequence

from detectpp.devices.opencl.nms import Pile
from detectpp.devices.opencl.runtime import Buffer, Runtime
from detectpp.devices.plans import Search, Values


def find(runtime: Runtime, search: Search, tensors: Sequence[Buffer], pile: Pile) -> None:
    span = runtime.tuning.span // 8
    shared = vars(search) | pile._asdict() | {"hopeless": _hopeless(search), "span": span}
    for head in search.heads:
        anchors = len(head.anchors)
        arguments = {
            "x": tensors[head.tensor],
            "anchors": runtime.table(head.anchors),
            "num_anchors": anchors,
        }
        groups = search.batch * anchors * -(-head.height * head.width // span)
        runtime.launch("candidates", "find_candidates", shared | vars(head) | arguments, groups=groups)


def _hopeless(search: Search) -> float:
    """A stored value whose probability is safely below the score threshold."""
    probability = search.score_threshold * 0.999
    if search.values != Values.LOGITS:
        return probability
    return math.log(probability / (1 - probability)) if probability > 0 else -math.inf
