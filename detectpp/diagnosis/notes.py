"""Writes the log messages for a decoded frame: what was assumed, and faults that do not stop decoding."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.geometry import size_text
from detectpp.decoding.axis_orders import layout_of
from detectpp.decoding.reading import Grade, Reading
from detectpp.decoding.slots import COCO_KEYPOINTS
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.models.spec import Arrangement, Values


def of_frame(chosen: Candidate, is_assumed: bool) -> Iterator[tuple[str, int, str]]:
    """Yield the topic, log level and text of each note. `is_assumed` means the model was identified, not named."""
    frame, reading = chosen.binding.frame, chosen.reading
    for finding in not_finite(frame.tensors):
        yield finding.fault, logging.WARNING, frame.about(finding.message)
    if added := added_sigmoid(reading):
        yield added.fault, logging.INFO, frame.about(added.message)
    note = f"assuming {' '.join(as_options(reading))}" if is_assumed else assumed_size(chosen)
    if note:
        yield note, logging.INFO, note
    if not chosen.sample.is_blank and (note := no_detections(chosen.sample.best_scores(reading.values), reading)):
        yield "no detections", logging.INFO, frame.about(note)


def as_options(reading: Reading) -> list[str]:
    """Return the options that give this reading, with their names in backticks."""
    spec, binding = reading.spec, reading.binding
    points = binding.widths.keypoints, binding.widths.keypoint_size
    has_other_points = spec.keypoints and points != (spec.keypoints.count or COCO_KEYPOINTS, spec.keypoints.size)
    options = {
        "model": spec.name,
        "input_size": reading.input_size and size_text(reading.input_size),
        "resize": reading.resize,
        "classes": not binding.has_single_score and binding.widths.classes,
        "keypoints": has_other_points and points[0],
        "keypoint_size": has_other_points and points[1],
        "layout": _common_layout(reading),
        "values": reading.values,
    }
    words = [f"`{key}` {value}" for key, value in options.items() if value]
    if binding.export.decoded:
        return [*words, "`normalized`" if reading.normalized else "`pixels`"]
    return [*words, "`raw`"] if binding.export.arrangement == Arrangement.ROWS else words


def _common_layout(reading: Reading) -> str | None:
    """Return the layout of the mask prototypes, or else the one that all tensors share. A list has none."""
    binding = reading.binding
    if binding.is_list:
        return None
    if binding.prototypes:
        return layout_of(binding.prototypes.axes)
    layouts = {layout_of(tensor.axes) for tensor in binding.parts[0].tensor_axes if tensor.channels > 1}
    return layouts.pop() if len(layouts) == 1 else None


def assumed_size(chosen: Candidate) -> str | None:
    """Return a note if the input size was inferred and is not the model's default, or else None."""
    size, grade = chosen.reading.input_size, chosen.reading.grades.get("pyramid")
    is_padded_list = (
        chosen.binding.is_list and chosen.reading.normalized and "letterbox" in (chosen.reading.resize or "")
    )
    is_assumed_square = is_padded_list and "input_size" not in chosen.spec.given and size and size[0] == size[1]
    if is_assumed_square or (not size and chosen.reading.resize == "crop"):
        return "assuming a square input; if it is not, give `input_size`"
    if (
        not size
        or grade == Grade.FACT
        or size == chosen.spec.input_size
        or chosen.binding.export.arrangement == Arrangement.MAPS
    ):
        return None
    reason = "whose grids the rows show" if grade == Grade.PROOF else f"which gives {chosen.binding.rows} rows"
    return f"assuming `input_size` {size_text(size)}, {reason}"


def not_finite(tensors: Sequence[Array]) -> Iterator[Finding]:
    """Yield a finding for each tensor that holds NaN or infinity."""
    for tensor in tensors:
        if tensor.dtype.kind == "f" and not np.isfinite(tensor).all():
            counts = {"NaN": np.count_nonzero(np.isnan(tensor)), "infinity": np.count_nonzero(np.isinf(tensor))}
            amounts = " and ".join(f"{name} in {count:,}" for name, count in counts.items() if count)
            fix = "float16 may have overflowed, or the file is damaged"
            yield Finding(f"{tensor.shape} holds {amounts} of its {tensor.size:,} values", fix, Fault.NOT_FINITE)


def added_sigmoid(reading: Reading) -> Finding | None:
    """Report logits in the decoded rows of a dense head, which normally hold probabilities."""
    spec = reading.spec
    is_dense = reading.binding.export.decoded and spec.selection.nms != "none"
    if reading.values == Values.LOGITS and is_dense and len(spec.score.stored) > 1:
        problem = "the scores are logits, so the export's sigmoid is missing"
        return Finding(problem, "one is applied here", Fault.MISSING_SIGMOID)
    return None


def no_detections(best_scores: Array, reading: Reading) -> str | None:
    """Return a note with the best score if no row passes the threshold, or else None."""
    best, threshold = best_scores.max(initial=0), reading.spec.selection.score_threshold
    if best > threshold:
        return None
    return f"no detections: the best score is {best:.3g}, and `score_threshold` is {threshold:g}"
