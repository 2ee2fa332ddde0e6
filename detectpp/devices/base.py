"""What every device offers."""

from collections.abc import Sequence
from typing import Protocol

from detectpp.arrays import Tensor
from detectpp.devices.plans import Plan, Search, Suppression, Survivors


class Device(Protocol):
    """Runs plans. Arrays arrive checked and contiguous, and the work is done when a call returns."""

    @property
    def name(self) -> str: ...

    def run(self, plan: Plan, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Fill `outputs`, which are not empty and share no memory with `inputs`."""

    def nms(self, rule: Suppression, boxes: Tensor, scores: Tensor, classes: Tensor | None) -> Survivors:
        """Suppress among the boxes of one image. A survivor's index is its row."""

    def detect(self, search: Search, rule: Suppression, tensors: Sequence[Tensor]) -> Survivors:
        """Find one frame's candidates, and suppress among those of each image."""
