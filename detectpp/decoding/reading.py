"""Defines `Reading`, a binding with every choice that decoding needs, and converts it to a `DecodePlan`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import accumulate
from math import inf

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size
from detectpp.core.vocabulary import Activation, BoxForm, Clip, Extra, Function, PriorSource, Quant, Term, Unit
from detectpp.decoding import classes, priors, pyramids, slots
from detectpp.decoding.binding import Binding, Part
from detectpp.decoding.pyramids import Pyramid
from detectpp.decoding.unpack import is_packed
from detectpp.devices.decode_plan import PRIOR, Bounds, Coding, DecodePlan, Extras, Head, ScoreRule, TopK
from detectpp.devices.selection import NO_LIMIT, Suppression
from detectpp.errors import InputError
from detectpp.models.spec import LONGEST_LIST, Arrangement, Field, Level, ModelSpec, Values
from detectpp.ops.nms import TWO_PASS_METHODS, is_over_smaller, method_named

_ORIGIN = np.array([((0, 0), (1, 1), (1, 1), (1, 1, 1, 1))], PRIOR)
"""The prior of boxes that are relative to nothing."""


class Grade(Enum):
    """How a choice was made."""

    FACT = auto()  # it was stated, or follows from a shape
    PROOF = auto()  # the values ruled the others out
    USUAL = auto()  # it is the model's usual choice, and nothing rules it out


@dataclass(frozen=True, eq=False)
class Reading:
    """A binding with every choice that decoding needs: activation, input size, box format and quantisation."""

    binding: Binding
    quant: tuple[Quant, ...]
    values: Values = Values.ACTIVATED
    pyramid: Pyramid = Pyramid()
    box_form: str | None = None  # of decoded boxes
    normalized: bool = False  # decoded boxes are fractions of the input
    keypoints_normalized: bool = False  # some exports leave them in pixels
    is_multiplied: bool = False  # the class scores have already been multiplied by the objectness
    least_classes: int = 0  # the minimum number of classes, given a list's class ids
    grades: Mapping[str, Grade] = field(default_factory=dict)  # how each attribute with several options was chosen

    @property
    def spec(self) -> ModelSpec:
        return self.binding.spec

    @property
    def input_size(self) -> Size | None:
        return self.pyramid.input_size

    @property
    def in_fractions(self) -> bool:
        """Return True if the boxes come out as fractions of an input whose size is unknown."""
        is_relative = not self.binding.export.decoded and not self.binding.export.has(Field.ROI)
        return not self.input_size and (self.normalized or is_relative)

    @cached_property
    def resize(self) -> str | None:
        """Return how the photo was resized. For boxes in fractions, "none" is the same as "stretch"."""
        resize = self.binding.resize
        return "stretch" if resize == "none" and self.in_fractions else resize

    @cached_property
    def clip(self) -> bool:
        """Return True if boxes are clipped to the picture. An option comes first, then the export, then the model."""
        export_clip = self.binding.export.clip
        return self.spec.selection.clip if export_clip is None or "clip" in self.spec.given else export_clip

    @property
    def needs_no_size(self) -> bool:
        """Return True if boxes can be mapped to a photo without the input size. A crop is then taken to be square."""
        is_scaled_freely = self.in_fractions and self.resize in ("stretch", "crop") and not self.spec.angle
        return is_scaled_freely or self.resize == "none"

    def with_spec(self, spec: ModelSpec) -> "Reading":
        """Return this reading under a spec that differs only in how it selects boxes."""
        return replace(self, binding=replace(self.binding, spec=spec))

    @property
    def choices(self) -> tuple[object, ...]:
        """Return the choices that all frames of one export of one model share, at any size and in any tensor order."""
        binding, value_choices = self.binding, (self.values, self.box_form, self.normalized)
        axes = [tensor.axes for tensor in binding.parts[0].tensor_axes]
        return self.spec.name, binding.export, binding.field_groups, binding.widths, axes, value_choices

    def is_like(self, other: "Reading") -> bool:
        """Return True if both readings have the same choices, and their tensors in the same order."""
        return self.choices == other.choices and self._tensor_order == other._tensor_order

    @property
    def _tensor_order(self) -> list[int]:
        return [tensor.tensor_index for tensor in self.binding.parts[0].tensor_axes]

    @property
    def needs_nms(self) -> bool:
        """Return True if this export gives several rows for one object. This never depends on the values."""
        spec, export = self.spec, self.binding.export
        if spec.selection.end_to_end is not None:
            return not spec.selection.end_to_end
        is_shared = export not in spec.exports
        is_dense = self.binding.is_list and not is_packed(export) and self.binding.rows > LONGEST_LIST
        return export.nms or is_dense or (export.may_precede_nms and is_shared)

    @cached_property
    def nms(self) -> str:
        """Return the NMS method. A given overlap threshold or measure turns NMS on, unless `nms` was given too."""
        spec, method = self.spec, self.spec.selection.nms
        if method and "nms" in spec.given:
            return method
        is_end_to_end_given = "end_to_end" in spec.given
        if spec.given & {"iou_threshold", "overlap_measure"} or (is_end_to_end_given and self.needs_nms):
            return method if method and method != "none" else spec.usual_nms
        if is_end_to_end_given:
            return "none"
        return method or (spec.usual_nms if self.needs_nms else "none")

    @cached_property
    def scoring(self) -> ScoreRule:
        """Return the rule for scores. By default, a head that needs no NMS may give one row several classes."""
        multi_label = self.spec.selection.multi_label
        if multi_label is None:
            multi_label = not self.needs_nms
        return score_rule(self.binding, self.values)._replace(multi_label=multi_label)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Return the names of all classes, or an empty tuple if they are not known."""
        return classes.names_of(self.binding, self.least_classes)

    @cached_property
    def labels(self) -> classes.Names:
        """Return the mapping from class ids to names."""
        return classes.Names((index, name) for index, name in enumerate(self.names) if name)

    @cached_property
    def plan(self) -> DecodePlan:
        """Return the part of the plan that does not depend on the photo. `plan_for` completes it."""
        return DecodePlan(self.binding.batch, self._heads(), self.quant, self._coding(), self._extras(), self.scoring)

    @cached_property
    def needs_photo(self) -> bool:
        """Return True if the photo's size changes the work on the device, and not only the mapping after it."""
        selection = self.spec.selection
        is_clipped = selection.clip_before_nms in ("photo", "last-pixel")
        return is_clipped or self.nms_space != "input"

    @property
    def nms_space(self) -> str:
        """Return the space in which NMS measures overlaps. For plain IoU all spaces agree, so it is the input."""
        selection = self.spec.selection
        matters = (selection.pixel_offset or self.nms == "diou") and not self.spec.angle
        return selection.nms_space if matters else "input"

    @cached_property
    def suppression(self) -> Suppression:
        """Return the NMS settings for the device.

        Weighted and merging NMS need every candidate, so for them the device suppresses nothing, and they run
        afterwards.
        """
        selection, is_oriented = self.spec.selection, self.spec.angle is not None
        runs_afterwards = self.nms in TWO_PASS_METHODS
        method = method_named(self.nms, is_oriented)
        return Suppression(
            method_named("none", is_oriented) if runs_afterwards else method,
            selection.iou_threshold,
            selection.score_threshold,
            class_aware=not selection.agnostic,
            max_detections=NO_LIMIT
            if selection.max_detections is None or runs_afterwards
            else selection.max_detections,
            pixel_offset=selection.pixel_offset,
            beta=selection.beta,
            sigma=selection.sigma,
            oriented=is_oriented,
            over_smaller=is_over_smaller(selection.overlap_measure, is_oriented),
        )

    def _heads(self) -> tuple[Head, ...]:
        """Return the plan's heads: one for each grid that has its own tensors, or else one for all rows."""
        binding, size = self.binding, self.input_size or (1, 1)
        export, levels = binding.export, self.pyramid.levels
        if export.is_by_level:
            parts = dict(zip(pyramids.finest_first(levels), binding.parts, strict=True))
            return tuple(self._grid_head(parts[index], level, size) for index, level in enumerate(levels))
        (part,) = binding.parts
        views = part.views._replace(objectness=None) if self.is_multiplied else part.views
        if export.decoded or views.rois:
            source = PriorSource.ROIS if views.rois else PriorSource.GRID
            origin = _ORIGIN.copy()
            origin["variances"] = 1 if export.decoded else self.spec.priors.variances
            return (Head(1, part.rows, 1, views, source, origin, self._centre()),)
        if len({level.scale_xy for level in levels}) > 1:
            raise InputError("rows cannot have a `scale_xy` for each grid; export the heads as maps")
        table = priors.table(self.spec, levels, size, export.row_order)
        return (Head(1, part.rows, 1, views, PriorSource.TABLE, table, self._centre(*levels[:1])),)

    def _grid_head(self, part: Part, level: Level, input_size: Size) -> Head:
        tensor, is_map = part.tensor_axes[0], self.binding.export.arrangement == Arrangement.MAPS
        grid = (tensor.height, tensor.width) if is_map else level.grid(input_size)
        if self.binding.export.decoded:
            origins = _ORIGIN.repeat(part.priors_per_cell)
            return Head(*grid, part.priors_per_cell, part.views, PriorSource.GRID, origins, self._centre())
        if self.spec.priors.table:
            raise InputError("a table of `priors` is only for rows, and these are grids; give `layers` in its place")
        if self.spec.priors.clip_of(level) == "corners":
            raise InputError("clipping the corners of priors is only for rows; export the grids joined as rows")
        first = priors.first_cell(self.spec, level, grid, input_size)
        step = priors.step_of(self.spec, level, grid, input_size)
        return Head(*grid, part.priors_per_cell, part.views, PriorSource.GRID, first, self._centre(level), *step)

    def _centre(self, level: Level | None = None) -> Term:
        """Return the formula for a box's centre, with the level's `scale_xy` folded into its gain and bias."""
        if self.binding.export.decoded:
            return Term(unit=Unit.INPUT if self.normalized else Unit.PIXEL)
        term, scale_xy = self.spec.box.remaining(self.values).centre, level.scale_xy if level else 1.0
        return term._replace(gain=term.gain * scale_xy, bias=(term.bias - 0.5) * scale_xy + 0.5)

    def _coding(self) -> Coding:
        """Return how the device turns box fields into coordinates."""
        coder, (height, width) = self.spec.box.remaining(self.values), self.input_size or (1, 1)
        if self.binding.export.decoded:
            form = BoxForm.CXCYWH if self.box_form == "cxcywh" else BoxForm.XYXY
            return Coding(form, self._centre(), self.box_form == "yxyx", input_width=width, input_height=height)
        return Coding(coder.form, coder.size, coder.y_first, self.binding.widths.bins, coder.per_class, width, height)

    def _extras(self) -> Extras:
        """Return how the device decodes keypoints, mask coefficients or an angle."""
        spec, widths, is_decoded = self.spec, self.binding.widths, self.binding.export.decoded
        if spec.extra == Extra.NONE:
            return Extras()
        extras = Extras(spec.extra, slots.width_of(Field(spec.extra), spec, widths))
        if spec.masks:
            return extras._replace(
                times_objectness=spec.masks.times_objectness and bool(self.binding.parts[0].views.objectness)
            )
        extras = extras._replace(
            point_size=widths.keypoint_size, by_axis=bool(spec.keypoints and spec.keypoints.by_axis)
        )
        if is_decoded:
            return extras._replace(term=Term(unit=Unit.INPUT if self.keypoints_normalized else Unit.PIXEL))
        term = spec.keypoints.point if spec.keypoints else spec.angle or Term()
        if self.binding.export.joined_extras == Values.ACTIVATED:  # keypoints are then already coordinates
            return extras._replace(term=term._replace(function=Function.IDENTITY), are_absolute=True)
        return extras._replace(term=term, visibility=Function.SIGMOID)

    def top_k(self) -> TopK | None:
        """Return the limit on candidates before NMS, or None. Rows whose levels are unknown count as one level."""
        selection, plan = self.spec.selection, self.plan
        if not selection.top_k:
            return None
        rows = [head.rows for head in plan.heads]
        if len(rows) == 1 and self.pyramid.levels and self.input_size:
            rows = pyramids.row_counts(self.pyramid.levels, self.input_size)
        level_ends: tuple[int, ...] = ()
        if selection.top_k_per == "level":
            level_ends = tuple(accumulate(count * plan.scoring.classes for count in rows[:-1]))
        return TopK(selection.top_k, selection.top_k_per == "class", level_ends)


def score_rule(binding: Binding, values: Values) -> ScoreRule:
    """Return how a row's fields become scores, with one class for each row."""
    score, classes = binding.spec.score, binding.widths.classes
    has_objectness = bool(binding.parts[0].views.objectness)
    if binding.has_single_score:  # a single score has no softmax and no background column
        activation, background, class_power = Activation.SIGMOID, -1, 1.0
    else:
        activation, class_power = score.activation, score.class_power
        background = -1 if score.background is None else score.background % classes
    if score.skip_lone_class and classes == 1 and has_objectness:
        class_power = 0.0
    return ScoreRule(
        classes,
        activation if values == Values.LOGITS else Activation.NONE,
        binding.spec.selection.score_threshold,
        multi_label=False,
        background=background,
        objectness_power=score.objectness_power if has_objectness else 1.0,
        class_power=class_power,
        peaks=score.peaks and not binding.export.decoded,
    )


@lru_cache(maxsize=64)
def plan_for(reading: Reading, image_size: Size | None, batch: int) -> DecodePlan:
    """Return the complete plan for a batch of photos of one size.

    The size matters because some frameworks clip boxes to the photo, or measure overlaps in it, before NMS.
    """
    spec, plan, selection = reading.spec, reading.plan, reading.spec.selection
    gain, pad, photo = _photo_in_input(reading, image_size)
    bounds = Bounds(min_size=-inf if selection.min_size is None else selection.min_size)
    if selection.clip_before_nms != "none" and not spec.angle and (reading.input_size or image_size):
        if selection.clip_before_nms in ("photo", "last-pixel"):
            last = photo - 1 if selection.clip_before_nms == "last-pixel" else photo
            (left, top), (right, bottom) = pad, pad + last * gain
        else:
            (left, top), (bottom, right) = (0, 0), reading.input_size or (1, 1)
        clip = Clip.SHIFT if selection.clip_before_nms == "shift" else Clip.CUT
        bounds = bounds._replace(clip=clip, left=left, top=top, right=right, bottom=bottom)
    scale = {"input": np.ones(2), "photo": 1 / gain, "fractions": 1 / (gain * photo)}[reading.nms_space]
    extra_x, extra_y = selection.pixel_offset / scale
    return replace(
        plan,
        batch=batch,
        top_k=reading.top_k(),
        only=classes.chosen_ids(reading.binding, reading.names) if selection.only else (),
        bounds=bounds._replace(scale_x=float(scale[0]), scale_y=float(scale[1])),
        coding=plan.coding._replace(roi_extra_x=float(extra_x), roi_extra_y=float(extra_y)),
    )


def _photo_in_input(reading: Reading, image_size: Size | None) -> tuple[Array, Array, Array]:
    """Return the photo's scale and padding in the input, and the photo's size, each as `(x, y)`.

    If the photo is unknown, its resized copy stands in for it, or else the whole input.
    """
    input_size, resized_size = reading.input_size or (1, 1), reading.spec.resized_size
    if image_size and reading.resize:
        gain, pad = geometry.place(image_size, input_size, reading.resize, resized_size)
        return gain, pad, np.array(image_size[::-1])
    if resized_size:
        pad = geometry.place(resized_size, input_size, reading.resize or "pad", resized_size).pad
        return np.ones(2), pad, np.array(resized_size[::-1])
    return np.ones(2), np.zeros(2), np.array(input_size[::-1])
