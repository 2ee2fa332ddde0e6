"""Defines `ModelSpec`, which describes a detector as data, in five parts. `docs/models.md` explains each key.

| Concept     | Answers                           |
| ----------- | --------------------------------- |
| `Export`    | where are the fields?             |
| `Priors`    | what is a row relative to?        |
| `Coder`     | how do fields become coordinates? |
| `Scoring`   | how do fields become scores?      |
| `Selection` | which boxes are kept?             |
"""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, TypeAlias

from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.core.vocabulary import Activation, BoxForm, Extra, Function, Sizes, Term, Unit
from detectpp.io.tensors.headerless import RawForm, raw_dtype
from detectpp.models.labels import Labels
from detectpp.models.stored import Pinned, Stored


class Field(StrEnum):
    """A named part of a row: one number, or a group of numbers."""

    BOX = "box"
    CENTRE = "centre"  # the two halves of a box, if they are stored separately
    SIZE = "size"
    OBJECTNESS = "objectness"
    CLASS = "class"  # a score for each class
    SCORE = "score"  # one score, for the class that CLASS_ID names
    CLASS_ID = "class_id"
    KEYPOINTS = "keypoints"
    ANGLE = "angle"
    COEFFICIENTS = "coefficients"
    COUNT = "count"  # how many rows of each image are filled
    IMAGE = "image"  # which image of the batch the row belongs to
    ROI = "roi"
    MASK = "mask"  # probabilities: a small map that covers the box, or one as large as the photo or the input
    MASK_LOGITS = "mask_logits"  # a map of any size that covers the input
    POINT_SCORES = "point_scores"  # a number for each keypoint, which is ignored
    ONES = "ones"  # a column that is always 1
    BEST = "best"  # the best of the classes, or always 1
    IGNORE = "ignore"


MASK_FIELDS = (Field.MASK, Field.MASK_LOGITS)
FieldGroups: TypeAlias = tuple[tuple[Field, ...], ...]
"""One group of fields for each tensor, in order."""


class Arrangement(StrEnum):
    """How an export arranges its predictions in tensors."""

    MAPS = "maps"  # tensors for each grid, with a height and a width
    LEVEL_ROWS = "level-rows"  # tensors for each grid, with its cells flattened to one axis
    ROWS = "rows"  # the cells of all grids along one axis, or a transformer's queries
    LIST = "list"  # boxes that the model or its runtime has already chosen


class RowOrder(StrEnum):
    """The order of a grid's rows: cell by cell, or prior by prior."""

    CELL_MAJOR = "cell-major"
    PRIOR_MAJOR = "prior-major"


class Values(StrEnum):
    """Which activations the runtime has already applied to the fields."""

    ACTIVATED = "activated"
    LOGITS = "logits"
    REGION = "region"  # all but the sizes, as darknet's layer leaves them


@dataclass(frozen=True)
class Export:
    """One form in which runtimes hand over a detector's outputs."""

    name: str
    arrangement: Arrangement
    tensors: tuple[FieldGroups, ...] = ()  # the alternative ways to divide the fields among tensors
    decoded: bool = False  # the boxes are coordinates already, so neither the coder nor the priors apply
    box_forms: tuple[str, ...] = ("xyxy", "cxcywh")  # the possible formats of decoded boxes, most likely first
    normalized: bool | None = None  # whether decoded boxes are fractions of the input, if that is fixed
    bins: int | None = None  # overrides `Coder.bins`
    row_order: RowOrder = RowOrder.CELL_MAJOR
    by_class: bool = False  # the rows come class by class, without class ids
    twin: bool = False  # the rows may come twice, first from a branch that only training needs
    may_be_multiplied: bool = False  # some runtimes have already multiplied the classes by the objectness
    nms: bool = True  # whether its rows need NMS. A list's do not, unless its table says so
    may_precede_nms: bool = False  # some runtimes give this list before NMS, so a model that shares it runs NMS
    by_score: bool = False  # the rows come as packed records, in a buffer of bytes
    joined_extras: Values | None = None  # if one tensor has all maps' keypoints or angles: how it is activated

    # Where vendors differ
    first_class: int | None = None  # the id of the first class other than the background, if a list's vendor fixes it
    resize: str | None = None  # overrides the model's. If it is `UNKNOWN`, the caller must give it
    clip: bool | None = None  # overrides the model's
    names: tuple[str, ...] = ()  # the vendor's name for each tensor of `tensors[0]`. Other tensors are then ignored
    integers: tuple[Field, ...] | None = None  # if not None, which of the class ids and the count are integers
    usual_rows: int | None = None  # a list of another length is not assumed to be this one

    @classmethod
    def plain(cls, name: str, arrangement: Arrangement) -> "Export":
        """Return an export with the defaults of its arrangement."""
        is_list = arrangement == Arrangement.LIST
        return cls(name, arrangement, decoded=is_list, nms=not is_list)

    @property
    def is_by_level(self) -> bool:
        """Return True if each grid has its own tensors."""
        return self.arrangement in (Arrangement.MAPS, Arrangement.LEVEL_ROWS)

    def has(self, field: Field) -> bool:
        """Return True if any of this export's field groups contains `field`."""
        return any(field in fields for field_groups in self.tensors for fields in field_groups)


class Step(StrEnum):
    """How the distance between a grid's cells is computed."""

    STRIDE = "stride"
    DIVIDED = "input/grid"
    WHOLE = "input//grid"


class SizeUnit(StrEnum):
    """The unit of the sizes of priors."""

    PIXELS = "pixels"
    CELLS = "cells"
    INPUT = "input"  # fractions of its width and of its height
    SHORTER_SIDE = "shorter-side"


class Level(NamedTuple):
    """One grid of priors. An attribute that is None comes from `Priors`, or from the tensors."""

    stride: float | None = None
    sizes: Sizes = ()
    points: int = 1  # how many priors a cell has, if they have no sizes. `priors_per_cell` counts both kinds
    scale_xy: float = 1.0  # darknet's scale_x_y, which widens a centre's range around the middle of its cell
    stride_y: float | None = None  # if it is not `stride`
    feature_size: Size | None = None
    step: tuple[float, float] | None = None
    offset: float | None = None
    clip: str | None = None
    variances: tuple[float, ...] | None = None
    shifts: Sizes = ()  # each prior's offset from its cell's point, as x and y in pixels

    @property
    def priors_per_cell(self) -> int:
        return len(self.sizes) or self.points

    def grid(self, input_size: Size) -> Size:
        """Return the grid's `(height, width)` in cells, for an input of this size."""
        if self.feature_size:
            return self.feature_size
        assert self.stride
        return math.ceil(input_size[0] / (self.stride_y or self.stride)), math.ceil(input_size[1] / self.stride)


@dataclass(frozen=True, eq=False)
class Priors:
    """What the rows are relative to: grids, a table, or ROIs among the frame's tensors. A transformer has none."""

    levels: tuple[Level, ...] = ()  # in the order in which rows list them
    offset: float = 0.5  # where in its cell a prior's point is
    step: Step = Step.STRIDE
    unit: SizeUnit | None = None  # if None, `ModelSpec.size_unit` decides
    clip: str = "none"
    variances: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    by_field: bool = False  # a map's channels are ordered field by field, not prior by prior
    any_size: bool = False  # the input need not be whole cells, so a count of rows does not show its size
    table: tuple[Array, ...] = ()  # as given, in fractions of the input
    table_form: str | None = None
    anchors: Sizes = ()  # darknet's list of all anchor sizes, kept for the options that change it
    anchor_masks: tuple[tuple[int, ...], ...] = ()  # for each level, its indices in `anchors`

    def clip_of(self, level: Level) -> str:
        """Return how a level's priors are clipped: by its own rule, or else by the model's."""
        return level.clip or self.clip


_AFTER_SIGMOID = {Function.EXP: Function.ODDS, Function.SQUARED_SIGMOID: Function.SQUARED}


@dataclass(frozen=True)
class Coder:
    """The formulas that turn a row's box fields into coordinates."""

    form: BoxForm = BoxForm.CXCYWH
    centre: Term = Term()
    size: Term = Term()
    y_first: bool = False
    bins: int = 1
    per_class: bool = False

    @property
    def units(self) -> set[Unit]:
        """Return the units of the terms that this box form uses."""
        is_used = {"centre": self.form != BoxForm.SIDES, "size": self.form != BoxForm.XYXY}
        return {getattr(self, name).unit for name, used in is_used.items() if used}

    def remaining(self, values: Values) -> "Coder":
        """Return the formulas that still apply after the runtime's own activations.

        If the centre needs a sigmoid, a runtime that activates the scores has already applied that sigmoid too.
        """
        if values == Values.LOGITS or self.centre.function != Function.SIGMOID:
            return self
        function = self.size.function
        size = self.size._replace(function=_AFTER_SIGMOID.get(function, function))
        centre = self.centre._replace(function=Function.IDENTITY)
        return replace(self, centre=centre, size=size if values == Values.ACTIVATED else self.size)


@dataclass(frozen=True)
class Keypoints:
    """How the keypoints of a pose model are stored and decoded."""

    count: int | None = None  # if None, it is inferred from the tensors, with COCO's 17 as the default
    size: int = 2  # or 3, with visibility
    point: Term = Term()
    names: tuple[str, ...] = ()  # decoding uses only their count
    clip: bool = True  # clip the keypoints whenever the boxes are clipped
    normalized: bool | None = None  # if decoded boxes are fractions of the input, whether the keypoints are too
    by_axis: bool = False  # all x come first, and then all y; not point after point


@dataclass(frozen=True)
class Masks:
    """How instance masks are made from prototypes and coefficients."""

    channels: int = 32
    stride: int = 4  # of the prototypes
    crop_first: bool = False  # sigmoid, crop and then resize; not resize and then crop
    times_objectness: bool = False
    drop_empty: bool = False  # an object whose mask has no pixel is left out


@dataclass(frozen=True)
class Scoring:
    """How a row's fields become class scores."""

    activation: Activation = Activation.SIGMOID
    background: int | None = None  # its column; -1 is the last
    stored: tuple[Values, ...] = tuple(Values)  # the possibilities; the tensors' values decide among them
    objectness_power: float = 1.0
    class_power: float = 1.0
    peaks: bool = False
    shared: bool = False  # a map has one set of class scores for all the priors of a cell
    skip_lone_class: bool = False  # with one class, the objectness alone is the score
    spare_class: bool = False  # the last column may be one that the labels do not name

    def with_background(self, names: tuple[str, ...], classes: int) -> tuple[str, ...]:
        """Return the class names, with "background" inserted at its column if exactly one name is missing."""
        if self.background is None or len(names) != classes - 1:
            return names
        column = self.background % classes
        return (*names[:column], "background", *names[column:])


@dataclass(frozen=True)
class Selection:
    """Which boxes are kept: the thresholds, NMS, limits and clipping."""

    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    overlap_measure: str = "iou"
    nms: str | None = None  # if None: hard, or fast for oriented boxes, where the export needs NMS at all
    end_to_end: bool | None = None  # whether no export needs NMS. If None, each export says so itself
    beta: float = 0.6
    sigma: float = 0.5
    agnostic: bool = False
    multi_label: bool | None = None  # if None: only for an export that needs no NMS
    only: tuple[str, ...] = ()  # classes, by name or number
    top_k: int | None = None
    top_k_per: str = "image"
    max_detections: int | None = None
    clip: bool = True
    clip_before_nms: str = "none"
    min_size: float | None = None
    nms_space: str = "input"
    pixel_offset: int = 0


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """The complete description of a detector."""

    name: str = "the model"
    description: str = ""
    group: str = ""
    identify: tuple[str, ...] = ()  # the exports by which this preset may be identified when no model is named

    exports: tuple[Export, ...] = ()
    priors: Priors = Priors()
    box: Coder = Coder()
    keypoints: Keypoints | None = None
    angle: Term | None = None
    masks: Masks | None = None
    score: Scoring = Scoring()
    selection: Selection = Selection()
    stored: Stored = Stored()
    pinned: Pinned | None = None

    labels: Labels | None = None
    classes: int | None = None
    input_size: Size | None = None
    is_size_usual: bool = False  # the model is published at `input_size`, but this export may have another
    resize: str | None = None  # if None, the caller must give it when the boxes depend on it
    resized_size: Size | None = None
    verified: bool = False  # checked against the framework's own boxes, so no hint refuses a frame

    files: tuple[Path, ...] = ()
    """The files that labels and priors were read from. No output may overwrite them."""
    given: frozenset[str] = frozenset()
    """The keys that were options, or facts of the export's own file. The tensors never overrule them."""

    @property
    def extra(self) -> Extra:
        """Return what the model predicts besides boxes: keypoints, mask coefficients, an angle or nothing."""
        if self.keypoints or self.masks:
            return Extra.KEYPOINTS if self.keypoints else Extra.COEFFICIENTS
        return Extra.ANGLE if self.angle else Extra.NONE

    @property
    def task(self) -> str:
        """Return the model's value of the key `task`."""
        return TASKS[self.extra]

    @property
    def stated_size(self) -> Size | None:
        """Return the input size if an option or the model file fixes it, and None if it is only the usual size."""
        return None if self.is_size_usual else self.input_size

    @property
    def raw_forms(self) -> list[RawForm]:
        """Return the shapes and types with which to read headerless files."""
        if self.pinned and self.pinned.is_headerless:
            return [RawForm(tensor.shape, raw_dtype(tensor.dtype)) for tensor in self.pinned.tensors]
        return [tensor.form for tensor in self.stored.tensors if tensor.form]

    @property
    def usual_classes(self) -> int | None:
        """Return the class count to prefer when a shape has several readings."""
        return self.classes or (len(self.labels.names) if self.labels else None)

    @property
    def usual_nms(self) -> str:
        """Return the default NMS method for rows that need NMS."""
        return "fast" if self.angle else "hard"

    @property
    def takes_shared_lists(self) -> bool:
        """Return True if the model accepts the runtimes' post-NMS lists.

        Models with a background class reject them, because runtimes differ on whether class ids count it.
        """
        return self.score.background is None

    @property
    def size_unit(self) -> SizeUnit:
        """Return the unit of the priors' sizes.

        The default is darknet's rule: cells for anchors with a softmax, and otherwise pixels. A model file that has
        anchors and a softmax must name the unit.
        """
        is_region = self.has_anchors and self.score.activation == Activation.SOFTMAX
        return self.priors.unit or (SizeUnit.CELLS if is_region else SizeUnit.PIXELS)

    @property
    def has_sized_priors(self) -> bool:
        """Return True if boxes are relative to prior sizes that were chosen in training, and that no tensor shows."""
        return Unit.PRIOR in self.box.units and not any(export.has(Field.ROI) for export in self.exports)

    def hides_priors(self, export: Export) -> bool:
        """Return True if this export's boxes depend on sizes of priors that only the preset knows."""
        return self.has_sized_priors and not export.decoded and not self.priors.table

    @property
    def uses_prior_sizes(self) -> bool:
        """Return True if the boxes or the keypoints depend on the sizes of priors."""
        return self.has_sized_priors or bool(self.keypoints and self.keypoints.point.unit == Unit.PRIOR)

    @property
    def has_anchors(self) -> bool:
        """Return True if the model has YOLO's anchors: sized priors, with centres measured in strides from the cell."""
        return self.has_sized_priors and self.box.centre.unit == Unit.STRIDE

    @property
    def anchors(self) -> Sizes:
        """Return the sizes of all priors in one list, as darknet has them."""
        levels = sorted(self.priors.levels, key=lambda level: level.stride or 0)
        return self.priors.anchors or tuple(size for level in levels for size in level.sizes)


TASKS = {Extra.NONE: "boxes", Extra.KEYPOINTS: "pose", Extra.COEFFICIENTS: "segment", Extra.ANGLE: "oriented"}
UNKNOWN = "unknown"
BOX_FORMS = ("cxcywh", "xyxy", "yxyx")
LONGEST_LIST = 1000
"""An output with more rows than this comes from a dense head, even if each row has a class id."""
