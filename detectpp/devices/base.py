"""What every device offers."""

from collections.abc import Sequence
from typing import Protocol

from detectpp.core.array_types import Tensor
from detectpp.devices.plans import Plan
from detectpp.devices.selection import KeptBoxes, Source, Suppression


class Device(Protocol):
    """Arrays arrive checked, contiguous and not empty, and the work is done when a call returns."""

    @property
    def name(self) -> str: ...

    def run(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Fill `outputs`, which share no memory with `inputs`."""

    def detect(self, source: Source, rule: Suppression, inputs: Sequence[Tensor]) -> KeptBoxes:
        """Find the candidates in `inputs`, and suppress among those of each image."""
