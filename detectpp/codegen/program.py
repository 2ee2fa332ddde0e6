"""Collects all the formulas and facts that the templates need for one reading."""

from collections.abc import Sequence

import numpy as np

from detectpp.codegen.expressions import Expr, all_of
from detectpp.codegen.formulas import boxes, filters, placement, scan
from detectpp.codegen.formulas.common import CELLS, input_sides, keypoint_count
from detectpp.codegen.formulas.fields import Output, Strided
from detectpp.codegen.formulas.lists import fields_of
from detectpp.codegen.formulas.masks import mask_of
from detectpp.codegen.formulas.overlap import nms_of
from detectpp.codegen.formulas.scores import Scores
from detectpp.codegen.functions import Body
from detectpp.core.array_types import Shape
from detectpp.core.vocabulary import Activation, Extra
from detectpp.decoding import results
from detectpp.decoding.frame import Frame
from detectpp.decoding.reading import Reading
from detectpp.errors import InputError


class Program:
    """The decoder for one reading, independent of any language. Templates know it as `p`.

    Most members are call expressions. Their arguments are variables that the template defines under the same names.
    """

    def __init__(self, reading: Reading, outputs: Sequence[Output]) -> None:
        if not reading.input_size and not reading.needs_no_size:
            raise InputError(results.unknown_size(reading) + ("" if reading.resize else " and `resize`"))
        self.reading, self.outputs = reading, outputs
        self.fields = fields = fields_of(reading, outputs)
        self.scores = scores = Scores(fields)
        self.mask = mask_of(fields)
        self.input_sides = input_sides(reading) if reading.input_size else []

        can_place, self.photo_limit = placement.photo_check(reading, self.mask and self.mask.only_photo)
        self.photo_demand = self.photo_limit or "its sides must be above 0"
        self.can_place, self.place = can_place(), placement.place(reading)()
        self.outputs_fit = self._outputs_fit()
        read_box, steps = boxes.read_box(fields, scores), list(filters.steps(fields))
        self.read_box, self.steps = read_box(), [step() for step in steps]
        self.find_boxes = scan.find_boxes(fields, scores, read_box, steps)()
        self.top_k, self.top_k_group = filters.top_k(fields)
        self.nms = nms_of(reading, read_box)
        self.move_to_photo = placement.move_to_photo(reading)()

        extras = reading.plan.extras
        has_keypoints = extras.kind == Extra.KEYPOINTS
        self.keypoints = keypoint_count(reading) if has_keypoints else None
        self.has_visibility = has_keypoints and extras.point_size == 3
        self.is_oriented = extras.kind == Extra.ANGLE

    def _outputs_fit(self) -> Expr | None:
        """Return the call that checks the lengths of the caller's buffers, or None if any length is valid."""
        body, checks = Body(), self.fields.size_checks()
        if not checks:
            return None
        if len(checks) == 1:
            fits = list(checks.values())
        else:
            fits = [body.let(f"fits_{tensor}", check) for tensor, check in checks.items()]
        doc = "Return whether the buffers have the lengths of this model's outputs."
        return body.function("outputs_fit", doc, all_of(*fits), is_scalar=True)()

    @property
    def settings(self) -> dict[str, float]:
        """Return the settings that the caller can change, with their defaults."""
        selection = self.reading.spec.selection
        settings = {"score_threshold": selection.score_threshold}
        if self.reading.nms not in ("none", "gaussian"):
            settings["iou_threshold"] = selection.iou_threshold
        if selection.max_detections is not None:
            settings["max_detections"] = selection.max_detections
        return settings

    @property
    def has_levels(self) -> bool:
        return not self.fields.level.is_number()

    @property
    def counts_rows(self) -> bool:
        """Return True if a level's number of cells is known only at run time, in the variable `cells`."""
        return self.fields.cells.op == "call"

    @property
    def cells(self) -> Expr:
        """Return the number of cells in the current level."""
        return CELLS if self.counts_rows else self.fields.cells

    @property
    def tested(self) -> Strided | None:
        """Return where the fields of the quick test lie, or None if there is no such test or they are not strided."""
        scores = self.scores
        if not scores.tested_role:
            return None
        return self.fields.strided(scores.tested_role, scores.first if scores.tests_classes else 0)

    @property
    def background(self) -> Strided | None:
        """Return where the background's scores lie, if the quick test compares classes with them."""
        return self.fields.strided("scores", self.scores.rule.background) if self.scores.is_relative else None

    @property
    def zeros_have_scores(self) -> bool:
        """Return True if a buffer of zeros, which was never filled, would give boxes."""
        zero_point = self.fields.quant_of(self.fields.heads[0].views.scores.tensor).zero_point
        return self.scores.rule.activation != Activation.NONE or zero_point < 0

    @property
    def has_one_class_id(self) -> bool:
        """Return True if all rows of a level have the same class."""
        is_read = self.fields.has("class_ids") or (self.fields.class_id and self.fields.class_id.op == "call")
        return not is_read and self.scores.count == 1

    @property
    def numbers_in_a_row(self) -> int:
        """Return how many numbers the self-test stores for each object. `Example.rows` gives them."""
        count = 6  # class, score and corners
        if self.is_oriented:
            count += 5
        if self.keypoints:
            count += 2 * self.keypoints.value.value
        if self.mask:
            count += 1
        return count

    @property
    def row_text(self) -> str:
        """Describe the numbers that the self-test stores for each object."""
        more = {"oriented box": self.is_oriented, "keypoints' x and y": self.keypoints, "mask's area": self.mask}
        return ", ".join(["its class, score, corners", *(name for name, is_there in more.items() if is_there)])

    @property
    def files_text(self) -> str:
        """Describe the input files that the demo takes."""
        return "the output's file" if len(self.outputs) == 1 else f"a file for each of the {len(self.outputs)} outputs"

    def itemsize(self, dtype: str) -> int:
        return np.dtype(dtype).itemsize

    @property
    def batch(self) -> int:
        return self.reading.binding.batch

    @property
    def squeezed_shapes(self) -> list[Shape] | None:
        """Return each output's shape for one image, without axes of length 1, or None if the lengths can change."""
        shapes = [output.shape[1:] if self.batch > 1 else output.shape for output in self.outputs]
        return None if self.counts_rows else [tuple(side for side in shape if side != 1) for shape in shapes]


def outputs_of(frame: Frame, reading: Reading) -> list[Output]:
    """Describe a frame's tensors as the runtime gives them. Flat tensors get any shapes from the export's file."""
    bound = reading.binding.frame
    are_flat = all(len(shape) == 1 for shape in frame.shapes)
    is_reshaped = are_flat and [tensor.size for tensor in bound.tensors] == [tensor.size for tensor in frame.tensors]
    names = frame.names or [""] * len(frame.tensors)
    return list(map(Output, names, (bound if is_reshaped else frame).shapes, frame.type_names))
