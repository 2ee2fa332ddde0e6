"""Defines `Binding`: one way in which a frame's shapes could be an export of a model."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from detectpp.core.array_types import Shape
from detectpp.decoding.axis_orders import TensorAxes
from detectpp.decoding.frame import Frame
from detectpp.decoding.pyramids import Pyramid
from detectpp.decoding.slots import Widths
from detectpp.devices.decode_plan import View, Views
from detectpp.models.spec import UNKNOWN, Arrangement, Export, Field, FieldGroups, ModelSpec


class Part(NamedTuple):
    """The rows of one grid, or all rows if the export does not separate its grids."""

    cells: int
    priors_per_cell: int
    fields: dict[Field, View]  # where each field is, by its name in model files
    views: Views  # the same views, by their names in a `DecodePlan`
    tensor_axes: tuple[TensorAxes, ...]  # one for each of the binding's field groups

    @property
    def rows(self) -> int:
        return self.cells * self.priors_per_cell


@dataclass(frozen=True, eq=False)
class Binding:
    """One way in which a frame's shapes could be an export: where each field is. It does not depend on values."""

    spec: ModelSpec
    export: Export
    frame: Frame  # with any list of varying length padded by `unpack`
    field_groups: FieldGroups  # the fields of each tensor, leaving out a `count` tensor
    widths: Widths  # the numbers of classes, keypoints and bins
    parts: tuple[Part, ...]  # finest first
    pyramids: tuple[Pyramid, ...] = ()  # the grids that the rows could come from. Decoded rows need none
    prototypes: TensorAxes | None = None
    rarity: int = 0  # 0 for a usual binding, and higher for a less usual one
    object_masks: TensorAxes | None = None  # a tensor with one mask for each row, as its channels
    has_own_names: bool = False  # the tensors have the names that the export's vendor gives them

    @cached_property
    def batch(self) -> int:
        return self.parts[0].tensor_axes[0].batch

    @cached_property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @cached_property
    def is_list(self) -> bool:
        return self.export.arrangement == Arrangement.LIST

    @cached_property
    def resize(self) -> str | None:
        """Return how the photo was resized, or None if unknown. The priority is: option, export, model."""
        resize = self.spec.resize if "resize" in self.spec.given else self.export.resize or self.spec.resize
        return None if resize == UNKNOWN else resize

    @cached_property
    def mask_tensor(self) -> TensorAxes | None:
        """Return the tensor that instance masks are made from, if there is one."""
        return self.prototypes or self.object_masks

    def has(self, field: Field) -> bool:
        """Return True if the rows have this field."""
        return field in self.parts[0].fields

    @property
    def has_single_score(self) -> bool:
        """Return True if a row has one score and perhaps a class id, so its width does not show the class count."""
        return self.has(Field.SCORE)

    @property
    def has_twin(self) -> bool:
        """Return True if the frame has a second copy of the rows, from a branch that only training needs."""
        return self.export.twin and self.has_spare_tensors and len(set(self.frame.shapes)) == 1

    @cached_property
    def has_spare_tensors(self) -> bool:
        """Return True if the frame has tensors that this binding does not use."""
        used = {view.tensor for part in self.parts for view in part.fields.values()}
        return len(used) + bool(self.prototypes) < len(self.frame.tensors)


class Search(NamedTuple):
    """The inputs that stay the same during one search for bindings."""

    spec: ModelSpec
    export: Export
    frame: Frame
    include_rare: bool  # also try padded channels and unusual keypoint counts


Shapes: TypeAlias = dict[int, Shape]
"""The shapes of some of a frame's tensors, by their index in the frame."""


def without_tensor(shapes: Shapes, tensor_index: int) -> Shapes:
    """Return the shapes of all tensors but one."""
    return {index: shape for index, shape in shapes.items() if index != tensor_index}
