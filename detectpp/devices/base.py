"""Defines the interface that every device implements."""

from collections.abc import Sequence
from typing import Protocol

from detectpp.core.array_types import Tensor
from detectpp.devices.plans import Plan
from detectpp.devices.selection import KeptBoxes, Source, Suppression


class Device(Protocol):
    """Something that runs plans: an OpenCL device, or the NumPy reference.

    The caller passes arrays that are checked, contiguous and not empty. The work is finished when a method returns.
    """

    @property
    def name(self) -> str: ...

    def run(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Run the plan and fill `outputs`, which must not share memory with `inputs`."""

    def detect(self, source: Source, rule: Suppression, inputs: Sequence[Tensor]) -> KeptBoxes:
        """Find the candidates in `inputs`, run NMS on each image's candidates, and return the kept boxes."""
