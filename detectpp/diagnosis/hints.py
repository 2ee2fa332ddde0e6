"""Hints: checks whose result depends on the picture. They never choose a reading.

Most are only reported by `inspect`. A `Suspicion` can make a frame be refused, but only if a specific other reading is
clearly better.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size, size_text
from detectpp.core.overlap import iou
from detectpp.core.vocabulary import BoxForm, Unit
from detectpp.decoding.reading import Reading
from detectpp.devices.reference import maths
from detectpp.evidence import agreement, facts, grids, identity, resolve
from detectpp.evidence.agreement import LEAST_PARTNERS, Agreement
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FEW_ROWS, Rows, scattered

_ROUGH = 1.5
"""From this `_roughness` on, the order of axes is suspect. Networks: 0.02 to 1.1, except on repeated objects."""
_NO_AGREEMENT = 0.15
"""Below this IoU, neighbouring cells do not agree at all. The weakest correct network, a tiny YOLOv2, has 0.37."""
_RIVAL_MARGIN = 0.15
"""Another formula must raise the agreement by this much. YOLOv5's beats YOLOv3's by 0.20 to 0.34."""


class Suspicion(NamedTuple):
    """A sign that a reading is wrong, with a test for whether another reading is clearly better.

    If the finding has a fix, that better reading has been found already.
    """

    finding: Finding
    is_resolved_by: Callable[[Candidate], bool]


def suspicion(candidate: Candidate) -> Suspicion | None:
    """Return the first sign that the candidate's axes, grid, strides, formula or anchors are wrong, or None."""
    if candidate.sample.is_blank:
        return None
    return _of_axes(candidate) or _of_grid(candidate) or _of_offsets(candidate) or _of_agreement(candidate)


def has_enough_objects(candidate: Candidate) -> bool:
    """Return True unless the image has too few objects to show whether a formula or its anchors are wrong."""
    reading = candidate.reading
    return not agreement.applies_to(reading) or agreement.of_boxes(reading, candidate.sample) is not None


def shows_its_order(candidate: Candidate) -> bool:
    """Return True if the values confirm the reading's order of axes and its grid."""
    if not candidate.binding.export.decoded:
        return candidate.shows_grid
    if facts.has_decoded_grids(candidate.binding):
        return candidate.shows_grid or bool(grids.moves_with_rows(candidate.sample))
    return candidate.reading.box_form == "cxcywh" and identity.share_inside(candidate) > identity.MOSTLY_INSIDE


def lacks_its_grid(candidate: Candidate) -> bool:
    """Return True if raw values have no autocorrelation at the width of the reading's finest grid."""
    correlation = grids.width_correlation(candidate.sample, candidate.reading.pyramid)
    return correlation is not None and correlation < grids.NO_CORRELATION


def _of_axes(candidate: Candidate) -> Suspicion | None:
    """Suspect the order of axes if the values change too much from cell to cell.

    Objects that repeat at a distance equal to the number of channels have the same effect, but then no other order of
    axes is better.
    """
    if (candidate.binding.export.decoded and shows_its_order(candidate)) or _roughness(candidate) < _ROUGH:
        return None
    current_pull = agreement.pull(candidate.reading, candidate.sample) or 0

    def is_smoother(other: Candidate) -> bool:
        pull = agreement.pull(other.reading, other.sample)
        points_better = pull is None or abs(pull - 1) < abs(current_pull - 1)
        is_plausible = shows_its_order(other) or not (
            other.binding.export.decoded or other.binding.pyramids[1:] or lacks_its_grid(other)
        )
        return _roughness(other) < 1 / _ROUGH and is_plausible and points_better

    return Suspicion(Finding("neighbouring rows are unrelated", fault=Fault.WRONG_SHAPE), is_smoother)


def _roughness(candidate: Candidate) -> float:
    """Return the change between adjacent cells, divided by what it would be with the channel axis at the other end."""
    binding, sample, ratios = candidate.binding, candidate.sample, []
    if binding.is_list or len(sample.sampled_boxes) <= 2 * FEW_ROWS:
        return 1
    for axes in binding.parts[0].tensor_axes:
        if axes.channels >= 4 and set(axes.axes).isdisjoint("ab"):
            values = binding.frame.tensors[axes.view.tensor].reshape(binding.batch, -1)[sample.image]
            indices = scattered(len(values) - axes.channels, 4000)
            steps = (axes.channels, 1) if axes.view.field_step == 1 else (1, axes.channels)
            changes = (values[indices + step].astype(np.float32) - values[indices] for step in steps)
            as_read, if_swapped = (np.nansum(np.sqrt(np.abs(change))) ** 2 + 1e-20 for change in changes)
            ratios.append(as_read / if_swapped)
    return float(np.exp(np.log(ratios).mean())) if ratios else 1


def _of_grid(candidate: Candidate) -> Suspicion | None:
    """Suspect a reading whose grid does not show in the values."""
    binding, sample = candidate.binding, candidate.sample
    if facts.has_decoded_grids(binding) and sample.has_many_rows and not shows_its_order(candidate):
        return Suspicion(Finding("the boxes follow no grid"), shows_its_order)
    if binding.export.decoded or not lacks_its_grid(candidate):
        return None
    width = grids.finest_grid(sample, candidate.reading.pyramid)[1]
    return Suspicion(Finding(f"the values show no grid {width} cells wide", fault=Fault.WRONG_SIZE), shows_its_order)


def _of_offsets(candidate: Candidate) -> Suspicion | None:
    """Suspect the strides if the offsets of neighbouring cells overshoot their common centre.

    Twice the input size with twice the strides gives the same rows. Only offsets in pixels show the difference.
    """
    reading, coder = candidate.reading, candidate.spec.box
    if candidate.sample.has_many_rows and not candidate.shows_grid:
        return None
    pull = agreement.pull(reading, candidate.sample)
    if pull is None or pull < identity.RIGHT_PULL[1]:
        return None
    factor = 2 ** round(np.log2(pull))
    finding = Finding(f"the offsets of neighbouring cells are for strides {factor} times as long")
    unit = coder.size.unit if coder.form == BoxForm.SIDES else coder.centre.unit
    if unit == Unit.PIXEL and reading.input_size and reading.pyramid.levels:
        size = size_text([side * factor for side in reading.input_size])
        strides = ",".join(f"{(level.stride or 0) * factor:g}" for level in reading.pyramid.levels)
        finding = Finding(finding.found, f"try `input_size` {size} `strides` {strides}", Fault.WRONG_STRIDES)
    return Suspicion(finding, lambda other: identity.BY_PULL in identity.proofs_of_identity(other))


def _of_agreement(candidate: Candidate) -> Suspicion | None:
    """Suspect the box formula or the anchors if neighbouring cells predict different boxes."""
    reading = candidate.reading
    current = agreement.of_boxes(reading, candidate.sample)
    if not current or current.iou > 0.93:
        return None

    def agrees_better(other: Candidate) -> bool:
        alternative = agreement.of_boxes(other.reading, other.sample)
        if current.iou < _NO_AGREEMENT:
            return _is_clearly_better(alternative, current, 0.4, least=0)
        return _is_clearly_better(alternative, current, _RIVAL_MARGIN, identity.SURE_AGREEMENT)

    if reading.spec.has_anchors and (finding := _of_anchors(reading, candidate.sample.active_rows(reading), current)):
        return Suspicion(finding, agrees_better)
    if current.iou + _RIVAL_MARGIN > 1:
        return None
    return Suspicion(
        Finding(f"neighbouring cells agree on their boxes by an IoU of only {current.iou:.2f}"), agrees_better
    )


def has_better_rival(guess: Candidate, others: Sequence[Candidate]) -> bool:
    """Return True if the same fields agree better under another preset, which may differ by only half a cell."""
    current = agreement.of_boxes(guess.reading, guess.sample)
    if not current:
        return False
    for other in resolve.passing(others):
        if other.binding.parts[0].views == guess.binding.parts[0].views and identity.proofs_of_identity(other):
            rival = agreement.of_boxes(other.reading, other.sample)
            if _is_clearly_better(rival, current, 0.04, least=0):
                return True
    return False


def _is_clearly_better(new: Agreement | None, old: Agreement, margin: float, least: float) -> bool:
    """Return True if the new IoU reaches `least` and beats the old by `margin`, both measured on enough rows."""
    return bool(new and min(new.rows, old.rows) >= 2 * LEAST_PARTNERS and new.iou >= max(least, old.iou + margin))


def _of_anchors(reading: Reading, rows: Rows, current: Agreement) -> Finding | None:
    """Report anchors whose levels are in reverse order, or that agree far worse than refitted anchors would.

    With correct anchors, refitting raises the IoU of a tiny darknet model by up to 0.13, or by 0.25 on a few rows. For
    a precise network, whose cells of one anchor agree by 0.88 or more, it raises it by up to 0.02.
    """
    heads = sorted(reading.plan.heads, key=lambda head: head.height * head.width)
    coarsest, finest = heads[0], heads[-1]
    if current.iou < 0.75 and finest.priors["size"].prod(1).mean() > coarsest.priors["size"].prod(1).mean():
        text = f"the largest anchors are on the finest grid, and their boxes agree by an IoU of only {current.iou:.2f}"
        return Finding(text, "check the order of `anchors`, `mask` and `strides`", Fault.WRONG_ANCHORS)
    pairs = agreement.partners(reading, rows)
    if not (refitted := _with_refitted_sizes(rows, pairs)):
        return None
    same_anchor = agreement.measure(rows.boxes, rows.scores, agreement.neighbours(reading, rows) & ~pairs)
    is_precise = same_anchor and same_anchor.iou > 0.88 and refitted.iou > 0.93
    if is_precise:
        margin = 0.05
    elif current.rows >= FEW_ROWS:
        margin = 0.2
    else:
        margin = 0.27
    if not _is_clearly_better(refitted, current, margin, least=0.85):
        return None
    text = f"the anchors' boxes agree by an IoU of only {current.iou:.2f}, and others would by {refitted.iou:.2f}"
    fix = "training has changed them: give the model's own `anchors` or .cfg, or find them with 'detectpp fit'"
    return Finding(text, fix, Fault.WRONG_ANCHORS)


def _with_refitted_sizes(rows: Rows, pairs: Array) -> Agreement | None:
    """Return the agreement after scaling each prior's width and height to match its partners, by least squares.

    A prior that is active in only one cell could be scaled to match anything, so only priors that are active in several
    cells count. If those cells all differ from their partners in the same way, the prior is wrong, not the network.
    """
    prior_ids, sizes, centres = agreement.prior_numbers(rows), rows.sizes, rows.centres
    is_repeated = np.bincount(prior_ids, pairs.any(1))[prior_ids] > 1
    are_close = (np.abs(centres[:, None] - centres) < np.minimum(sizes[:, None], sizes) / 4).all(2)
    first, second = np.nonzero(np.triu(pairs & are_close & is_repeated & is_repeated[:, None]))
    if len({*first, *second}) < 2 * LEAST_PARTNERS or not ((sizes > 0) & np.isfinite(sizes)).all():
        return None
    weights = np.sqrt(np.minimum(rows.scores[first], rows.scores[second]))[:, None]
    one_hot = np.eye(prior_ids.max() + 1)[prior_ids]
    terms = (one_hot[first] - one_hot[second]) * weights
    log_scales = np.linalg.lstsq(terms, np.log(sizes[second] / sizes[first]) * weights, rcond=None)[0]
    return agreement.measure(maths.corners(centres, sizes * np.exp(log_scales[prior_ids])), rows.scores, pairs)


def near_duplicates(candidate: Candidate) -> Finding | None:
    """Report a reading without NMS in which many boxes nearly repeat a better one."""
    rows = candidate.sample.objects(candidate.reading)
    if candidate.reading.nms != "none" or len(rows.scores) <= LEAST_PARTNERS:
        return None
    are_alike = (iou(rows.boxes[:, None], rows.boxes) > 0.75) & (rows.class_ids[:, None] == rows.class_ids)
    if (share := np.average(np.tril(are_alike, -1).any(1), weights=rows.scores)) < 0.5:
        return None
    fix = "if the export has run no NMS, give `iou_threshold`"
    return Finding(f"{share:.0%} of the boxes nearly repeat others", fix, Fault.NEAR_DUPLICATES)


def for_report(candidate: Candidate, image_size: Size | None) -> Iterator[Finding]:
    """Yield the hints that `inspect` prints. Each may be a real fault, or may be caused by the picture."""
    if candidate.sample.is_blank:
        return
    if duplicates := near_duplicates(candidate):
        yield duplicates
    if image_size and (in_padding := _in_padding(candidate, image_size)):
        yield in_padding
    if (agreed := agreement.of_boxes(candidate.reading, candidate.sample)) and agreed.iou < 0.45:
        problem = f"neighbouring cells agree on their boxes by an IoU of only {agreed.iou:.2f}"
        yield Finding(problem, "look at a picture, and check `model`", Fault.POOR_AGREEMENT)


def _in_padding(candidate: Candidate, image_size: Size) -> Finding | None:
    """Report objects with more than half of their width or height in the letterbox's padding."""
    spec, size = candidate.spec, candidate.reading.input_size
    if not size or not (resize := candidate.reading.resize) or spec.angle:
        return None
    corners = np.array([(0, 0), image_size[::-1]])
    low, high = geometry.place(image_size, size, resize, spec.resized_size).to_input(corners)
    boxes = candidate.sample.objects(candidate.reading).boxes.clip(0, np.tile(size[::-1], 2))
    on_photo = (np.minimum(boxes[:, 2:], high) - np.maximum(boxes[:, :2], low)).clip(0)
    if not (2 * on_photo < boxes[:, 2:] - boxes[:, :2]).any():
        return None
    problem = f"boxes fall in the padding around a {size_text(image_size)} photo"
    return Finding(problem, "check `resize`, and that this is the right photo", Fault.IN_PADDING)
