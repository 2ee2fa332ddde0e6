"""A `Reading`: a binding with every choice that decoding needs, and its lowering to a `DecodePlan`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import accumulate
from math import inf

import numpy as np

from detectpp.core import geometry
from detectpp.core.geometry import Size
from detectpp.core.vocabulary import Activation, BoxForm, Clip, Extra, Function, PriorSource, Quant, Term, Unit
from detectpp.decoding import classes, priors, pyramids, slots
from detectpp.decoding.bind import Binding, Part
from detectpp.decoding.pyramids import Pyramid
from detectpp.decoding.unpack import is_packed
from detectpp.devices.decode_plan import PRIOR, Bounds, Coding, DecodePlan, Extras, Head, ScoreRule, TopK
from detectpp.devices.selection import NO_LIMIT, Suppression
from detectpp.errors import InputError
from detectpp.io.tensors.headerless import is_named
from detectpp.models.spec import LONGEST_LIST, Arrangement, Field, Level, ModelSpec, Values
from detectpp.ops.nms import TWO_PASS_METHODS, is_over_smaller, method_named

_ORIGIN = np.array([((0, 0), (1, 1), (1, 1), (1, 1, 1, 1))], PRIOR)
"""The prior of boxes that are relative to nothing."""


class NoQuantError(InputError):
    """A tensor holds integers, and their scale and zero point were not given."""


class Grade(Enum):
    """How a choice was made."""

    FACT = auto()  # it was stated, or follows from a shape
    PROOF = auto()  # the values ruled the others out
    USUAL = auto()  # it is the model's usual one, and nothing rules it out


@dataclass(frozen=True, eq=False)
class Reading:
    binding: Binding
    quant: tuple[Quant, ...]
    values: Values = Values.ACTIVATED
    pyramid: Pyramid = Pyramid()
    box_form: str | None = None  # of decoded boxes
    normalized: bool = False  # decoded boxes are fractions of the input
    keypoints_normalized: bool = False  # some exports leave them in pixels
    is_multiplied: bool = False  # the classes already hold the objectness
    least_classes: int = 0  # that a list's class ids have shown
    grades: Mapping[str, Grade] = field(default_factory=dict)  # of those members that were chosen among several

    @property
    def spec(self) -> ModelSpec:
        return self.binding.spec

    @property
    def input_size(self) -> Size | None:
        return self.pyramid.input_size

    @property
    def in_fractions(self) -> bool:
        """Whether boxes come out as fractions of an input of unknown size."""
        is_relative = not self.binding.export.decoded and not self.binding.export.has(Field.ROI)
        return not self.input_size and (self.normalized or is_relative)

    @cached_property
    def resize(self) -> str | None:
        """Fractions that need no resize are those of the photo, as under a stretch."""
        resize = self.binding.resize
        return "stretch" if resize == "none" and self.in_fractions else resize

    @cached_property
    def clip(self) -> bool:
        own = self.binding.export.clip
        return self.spec.selection.clip if own is None or "clip" in self.spec.given else own

    @property
    def needs_no_size(self) -> bool:
        """Whether boxes can be put on a photo without the input's size. A crop of unknown shape is a square."""
        is_scaled_freely = self.in_fractions and self.resize in ("stretch", "crop") and not self.spec.angle
        return is_scaled_freely or self.resize == "none"

    def with_spec(self, spec: ModelSpec) -> "Reading":
        """Return this reading under a spec that differs only in how it selects boxes."""
        return replace(self, binding=replace(self.binding, spec=spec))

    @property
    def choices(self) -> tuple[object, ...]:
        """What all frames of one export of one model share, at whatever size and with their tensors in any order."""
        binding, how = self.binding, (self.values, self.box_form, self.normalized)
        axes = [block.axes for block in binding.parts[0].blocks]
        return self.spec.name, binding.export, binding.layout, binding.widths, axes, how

    def is_like(self, other: "Reading") -> bool:
        """Return True if both have the same choices, and their tensors in the same order."""
        ours, theirs = ([block.view.tensor for block in each.binding.parts[0].blocks] for each in (self, other))
        return self.choices == other.choices and ours == theirs

    @property
    def needs_nms(self) -> bool:
        """Whether this export gives several rows for an object. That is a fact about it, which no value changes."""
        spec, export = self.spec, self.binding.export
        if spec.selection.end_to_end is not None:
            return not spec.selection.end_to_end
        is_borrowed = export not in spec.exports
        is_dense = self.binding.is_list and not is_packed(export) and self.binding.rows > LONGEST_LIST
        return export.nms or is_dense or (export.may_precede_nms and is_borrowed)

    @cached_property
    def nms(self) -> str:
        """The method of NMS. The caller's own threshold always gets one, unless the caller also said none."""
        spec, method = self.spec, self.spec.selection.nms
        if method and "nms" in spec.given:
            return method
        is_said = "end_to_end" in spec.given
        if spec.given & {"iou_threshold", "overlap_measure"} or (is_said and self.needs_nms):
            return method if method and method != "none" else spec.usual_nms
        if is_said:
            return "none"
        return method or (spec.usual_nms if self.needs_nms else "none")

    @cached_property
    def scoring(self) -> ScoreRule:
        """A head that gives one row for an object may give that row several classes."""
        said = self.spec.selection.multi_label
        return score_rule(self.binding, self.values)._replace(multi_label=not self.needs_nms if said is None else said)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of all classes, or none."""
        return classes.names_of(self.binding, self.least_classes)

    @cached_property
    def labels(self) -> classes.Names:
        return classes.Names((at, name) for at, name in enumerate(self.names) if name)

    @cached_property
    def plan(self) -> DecodePlan:
        """The plan before anything is known of the photo."""
        return DecodePlan(self.binding.batch, self._heads(), self.quant, self._coding(), self._extras(), self.scoring)

    @cached_property
    def needs_photo(self) -> bool:
        """Whether the photo's size changes the work on the device, and not only the mapping after it."""
        selection = self.spec.selection
        is_clipped = selection.clip_before_nms in ("photo", "last-pixel")
        return is_clipped or self.nms_space != "input"

    @property
    def nms_space(self) -> str:
        """Plain IoU is the same in any space."""
        selection = self.spec.selection
        matters = (selection.pixel_offset or self.nms == "diou") and not self.spec.angle
        return selection.nms_space if matters else "input"

    @cached_property
    def suppression(self) -> Suppression:
        """Weighted and merging NMS need every candidate, so they follow the device's own step."""
        selection, is_oriented, is_later = (
            self.spec.selection,
            self.spec.angle is not None,
            self.nms in TWO_PASS_METHODS,
        )
        method = method_named(self.nms, is_oriented)
        return Suppression(
            method_named("none", is_oriented) if is_later else method,
            selection.iou_threshold,
            selection.score_threshold,
            class_aware=not selection.agnostic,
            max_detections=NO_LIMIT if selection.max_detections is None or is_later else selection.max_detections,
            pixel_offset=selection.pixel_offset,
            beta=selection.beta,
            sigma=selection.sigma,
            oriented=is_oriented,
            over_smaller=is_over_smaller(selection.overlap_measure, is_oriented),
        )

    def _heads(self) -> tuple[Head, ...]:
        binding, size = self.binding, self.input_size or (1, 1)
        export, levels = binding.export, self.pyramid.levels
        if export.is_by_level:
            parts = dict(zip(pyramids.finest_first(levels), binding.parts, strict=True))
            return tuple(self._grid_head(parts[at], level, size) for at, level in enumerate(levels))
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
        block, is_map = part.blocks[0], self.binding.export.arrangement == Arrangement.MAPS
        grid = (block.height, block.width) if is_map else level.grid(input_size)
        if self.binding.export.decoded:
            origins = _ORIGIN.repeat(part.priors_per_cell)
            return Head(*grid, part.priors_per_cell, part.views, PriorSource.GRID, origins, self._centre())
        if self.spec.priors.table:
            raise InputError("a table of `priors` is only for rows, and these are grids; give `layers` in its place")
        if (level.clip or self.spec.priors.clip) == "corners":
            raise InputError("clipping the corners of priors is only for rows; export the grids joined as rows")
        first, step = (
            priors.first_cell(self.spec, level, grid, input_size),
            priors.step_of(self.spec, level, grid, input_size),
        )
        return Head(*grid, part.priors_per_cell, part.views, PriorSource.GRID, first, self._centre(level), *step)

    def _centre(self, level: Level | None = None) -> Term:
        if self.binding.export.decoded:
            return Term(unit=Unit.INPUT if self.normalized else Unit.PIXEL)
        term, stretch = self.spec.box.remaining(self.values).centre, level.scale_xy if level else 1.0
        return term._replace(gain=term.gain * stretch, bias=(term.bias - 0.5) * stretch + 0.5)

    def _coding(self) -> Coding:
        coder, (height, width) = self.spec.box.remaining(self.values), self.input_size or (1, 1)
        if self.binding.export.decoded:
            form = BoxForm.CXCYWH if self.box_form == "cxcywh" else BoxForm.XYXY
            return Coding(form, self._centre(), self.box_form == "yxyx", input_width=width, input_height=height)
        return Coding(coder.form, coder.size, coder.y_first, self.binding.widths.bins, coder.per_class, width, height)

    def _extras(self) -> Extras:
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
        if self.binding.export.joined_extras == Values.ACTIVATED:  # keypoints have been placed too
            return extras._replace(term=term._replace(function=Function.IDENTITY), are_absolute=True)
        return extras._replace(term=term, visibility=Function.SIGMOID)

    def top_k(self) -> TopK | None:
        """Rows whose levels are not known count as one level."""
        selection, plan = self.spec.selection, self.plan
        if not selection.top_k:
            return None
        rows = [head.rows for head in plan.heads]
        if len(rows) == 1 and self.pyramid.levels and self.input_size:
            rows = pyramids.row_counts(self.pyramid.levels, self.input_size)
        ends = accumulate(count * plan.scoring.classes for count in rows[:-1] if selection.top_k_per == "level")
        return TopK(selection.top_k, selection.top_k_per == "class", tuple(ends))


def score_rule(binding: Binding, values: Values) -> ScoreRule:
    score, classes = binding.spec.score, binding.widths.classes
    has_objectness, is_own = bool(binding.parts[0].views.objectness), not binding.names_classes
    skips_class = score.skip_lone_class and classes == 1 and has_objectness
    return ScoreRule(
        classes,
        (score.activation if is_own else Activation.SIGMOID) if values == Values.LOGITS else Activation.NONE,
        binding.spec.selection.score_threshold,
        multi_label=False,
        background=-1 if score.background is None or not is_own else score.background % classes,
        objectness_power=score.objectness_power if has_objectness else 1.0,
        class_power=0.0 if skips_class else score.class_power if is_own else 1.0,
        peaks=score.peaks and not binding.export.decoded,
    )


@lru_cache(maxsize=64)
def plan_for(reading: Reading, image_size: Size | None, batch: int) -> DecodePlan:
    """The plan for photos of one size, which some frameworks clip to, or measure in, before NMS."""
    spec, plan, size = reading.spec, reading.plan, reading.input_size
    selection, canvas = spec.selection, np.array((size or (1, 1))[::-1])
    gain, pad, photo = np.ones(2), np.zeros(2), canvas
    if image_size and reading.resize:
        gain, pad = geometry.place(image_size, size or (1, 1), reading.resize, spec.resized_size)
        photo = np.array(image_size[::-1])
    elif spec.resized_size:
        pad, photo = (
            geometry.place(spec.resized_size, size or (1, 1), reading.resize or "pad", spec.resized_size).pad,
            np.array(spec.resized_size[::-1]),
        )

    bounds = Bounds(min_size=-inf if selection.min_size is None else selection.min_size)
    if selection.clip_before_nms != "none" and not spec.angle and (size or image_size):
        is_to_photo = selection.clip_before_nms in ("photo", "last-pixel")
        far = pad + (photo - (selection.clip_before_nms == "last-pixel")) * gain if is_to_photo else canvas
        left, top = pad if is_to_photo else (0, 0)
        clip = Clip.SHIFT if selection.clip_before_nms == "shift" else Clip.CUT
        bounds = bounds._replace(clip=clip, left=left, top=top, right=far[0], bottom=far[1])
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


def quant_of(binding: Binding) -> tuple[Quant, ...]:
    """Each tensor's scale and zero point. Floats need none, and nor does a tensor of class ids or counts."""
    spec, tensors = binding.spec, binding.frame.tensors
    pairs = spec.stored.quant or _quant_by_name(binding)
    numbers = {view.tensor for part in binding.parts for field, view in part.fields.items() if field not in _WHOLE}
    numbers |= {binding.prototypes.view.tensor} if binding.prototypes else set()
    scaled = [at for at in sorted(numbers) if tensors[at].dtype.kind != "f"]
    for tensor in map(tensors.__getitem__, scaled):
        if not pairs:
            raise NoQuantError(
                f"{tensor.shape} holds {tensor.dtype} values, which mean nothing without their scale and zero point; "
                "give `quant`"
            )
    if all(t.dtype.kind == "f" for t in tensors) and "quant" in spec.given and any(pair.scale for pair in pairs):
        raise InputError("`quant` is for integer tensors, but these hold floats; leave it out")
    if scaled and len(pairs) not in (1, len(tensors)):
        raise InputError(f"there are {len(pairs)} `quant` pairs for {len(tensors)} tensors; give one, or one each")
    quant = [Quant()] * len(tensors)
    for at, tensor in enumerate(tensors):
        pair = pairs[at % len(pairs)] if pairs and tensor.dtype.kind != "f" else None
        if pair and at in scaled and not np.float32(pair.scale):
            raise InputError(
                f"`quant` has a scale of 0 for the {tensor.dtype} tensor {tensor.shape}; expected one above 0"
            )
        if pair and (at in scaled or (len(pairs) > 1 and pair.scale)):
            quant[at] = pair
    return tuple(quant)


def _quant_by_name(binding: Binding) -> tuple[Quant, ...]:
    """Tensors without names, as from a pipe, come in the order of the model file."""
    described, frame = binding.spec.stored.tensors, binding.frame
    if not any(each.quant for each in described):
        return frame.quant if any(each.scale for each in frame.quant) else ()
    if not any(frame.names):
        return tuple(each.quant or Quant(0) for each in described)
    pairs = []
    for name, tensor in zip(frame.names, frame.tensors, strict=True):
        own = max(
            (each for each in described if is_named(name, each.name)), key=lambda each: len(each.name), default=None
        )
        if not own and tensor.dtype.kind != "f" and tensor.dtype.itemsize <= 2:
            raise InputError(f"{name} is none of the model's tensors: {', '.join(each.name for each in described)}")
        pairs.append(own.quant if own and own.quant else Quant(0))
    return tuple(pairs)


_WHOLE = (Field.CLASS_ID, Field.COUNT, Field.MASK)
"""Fields that integers can hold as they are."""
