"""Hints: checks that depend on the picture. They never choose a reading.

Most are only reported by `inspect`. A `Suspicion` may refuse a frame, but only once a specific other reading has been
found to pass clearly.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detectpp.core import geometry
from detectpp.core.array_types import Array
from detectpp.core.geometry import Size, size_text
from detectpp.core.vocabulary import BoxForm, Unit
from detectpp.decoding.reading import Reading
from detectpp.evidence import agreement, facts, grids, identity
from detectpp.evidence.agreement import LEAST_PARTNERS, Agreement
from detectpp.evidence.findings import Fault, Finding
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FEW_ROWS, Rows, scattered

_ROUGH = 1.5
"""Networks: 0.02 to 1.1, but for some pictures of repeated objects."""
_NO_AGREEMENT = 0.15
"""The weakest healthy network, a tiny YOLOv2, has 0.37."""
_RIVAL_MARGIN = 0.15
"""Another formula must agree better by this. YOLOv5's beats YOLOv3's by 0.20 to 0.34."""


class Suspicion(NamedTuple):
    """A way in which a reading fails on its own merits. With a fix, the finding itself names a reading that passes."""

    finding: Finding
    is_cleared_by: Callable[[Candidate], bool]


def suspicion(candidate: Candidate) -> Suspicion | None:
    if candidate.sample.is_blank:
        return None
    return _of_axes(candidate) or _of_grid(candidate) or _of_offsets(candidate) or _of_agreement(candidate)


def has_enough_objects(candidate: Candidate) -> bool:
    """Return True unless the image has too few objects to show whether a formula or its anchors are wrong."""
    reading = candidate.reading
    return not agreement.applies_to(reading) or agreement.of_boxes(reading, candidate.sample) is not None


def shows_its_order(candidate: Candidate) -> bool:
    """Return True if the values clearly lie in the order of axes, and on the grid, that the reading has."""
    if not candidate.binding.export.decoded:
        return candidate.shows_grid
    if facts.has_decoded_grids(candidate.binding):
        return candidate.shows_grid or bool(grids.moves_with_rows(candidate.sample))
    return candidate.reading.box_form == "cxcywh" and identity.share_inside(candidate) > identity.MOSTLY_INSIDE


def lacks_its_grid(candidate: Candidate) -> bool:
    """Return True if raw values have no echo at the width of the reading's finest grid."""
    echo = grids.echo(candidate.sample, candidate.reading.pyramid)
    return echo is not None and echo < grids.NO_ECHO


def _of_axes(candidate: Candidate) -> Suspicion | None:
    """A picture of objects that repeat at the distance of the channels is rough too, but reads no better otherwise."""
    if (candidate.binding.export.decoded and shows_its_order(candidate)) or _roughness(candidate) < _ROUGH:
        return None
    own = agreement.pull(candidate.reading, candidate.sample) or 0

    def is_smoother(other: Candidate) -> bool:
        pull = agreement.pull(other.reading, other.sample)
        points_better = pull is None or abs(pull - 1) < abs(own - 1)
        is_sound = shows_its_order(other) or not (
            other.binding.export.decoded or other.binding.pyramids[1:] or lacks_its_grid(other)
        )
        return _roughness(other) < 1 / _ROUGH and is_sound and points_better

    return Suspicion(Finding("neighbouring rows are unrelated", fault=Fault.WRONG_SHAPE), is_smoother)


def _roughness(candidate: Candidate) -> float:
    """Return how much values change from cell to cell, over how much they would with the channels at the other end."""
    binding, sample, ratios = candidate.binding, candidate.sample, []
    for block in binding.parts[0].blocks if len(sample.spread_boxes) > 2 * FEW_ROWS and not binding.is_list else ():
        if block.channels >= 4 and set(block.axes).isdisjoint("ab"):
            values = binding.frame.tensors[block.view.tensor].reshape(binding.batch, -1)[sample.image]
            places = scattered(len(values) - block.channels, 4000)
            steps = (block.channels, 1) if block.view.field_step == 1 else (1, block.channels)
            changes = (values[places + step].astype(np.float32) - values[places] for step in steps)
            own, other = (np.nansum(np.sqrt(np.abs(each))) ** 2 + 1e-20 for each in changes)
            ratios.append(own / other)
    return float(np.exp(np.log(ratios).mean())) if ratios else 1


def _of_grid(candidate: Candidate) -> Suspicion | None:
    binding, sample = candidate.binding, candidate.sample
    if facts.has_decoded_grids(binding) and sample.has_many_rows and not shows_its_order(candidate):
        return Suspicion(Finding("the boxes follow no grid"), shows_its_order)
    if binding.export.decoded or not lacks_its_grid(candidate):
        return None
    width = grids.finest_grid(sample, candidate.reading.pyramid)[1]
    return Suspicion(Finding(f"the values show no grid {width} cells wide", fault=Fault.WRONG_SIZE), shows_its_order)


def _of_offsets(candidate: Candidate) -> Suspicion | None:
    """Twice the input with twice the strides has the same rows, and only offsets in pixels tell the two apart."""
    reading, coder = candidate.reading, candidate.spec.box
    pull = (
        agreement.pull(reading, candidate.sample)
        if candidate.shows_grid or not candidate.sample.has_many_rows
        else None
    )
    if pull is None or pull < identity.RIGHT_PULL[1]:
        return None
    times = 2 ** round(np.log2(pull))
    finding = Finding(f"the offsets of neighbouring cells are for strides {times} times as long")
    unit = coder.size.unit if coder.form == BoxForm.SIDES else coder.centre.unit
    if unit == Unit.PIXEL and reading.input_size and reading.pyramid.levels:
        size = size_text([side * times for side in reading.input_size])
        strides = ",".join(f"{(level.stride or 0) * times:g}" for level in reading.pyramid.levels)
        finding = Finding(finding.found, f"try `input_size` {size} `strides` {strides}", Fault.WRONG_STRIDES)
    return Suspicion(finding, lambda other: identity.BY_PULL in identity.proofs_of_identity(other))


def _of_agreement(candidate: Candidate) -> Suspicion | None:
    reading = candidate.reading
    own = agreement.of_boxes(reading, candidate.sample)
    if not own or own.iou > 0.93:
        return None

    def agrees_better(other: Candidate) -> bool:
        theirs = agreement.of_boxes(other.reading, other.sample)
        if own.iou < _NO_AGREEMENT:
            return _outdoes(theirs, own, 0.4, least=0)
        return _outdoes(theirs, own, _RIVAL_MARGIN, identity.SURE_AGREEMENT)

    if reading.spec.has_anchors and (finding := _of_anchors(reading, candidate.sample.firing(reading), own)):
        return Suspicion(finding, agrees_better)
    if own.iou + _RIVAL_MARGIN > 1:
        return None
    return Suspicion(Finding(f"neighbouring cells agree on their boxes by an IoU of only {own.iou:.2f}"), agrees_better)


def is_outdone(guess: Candidate, others: Sequence[Candidate]) -> bool:
    """Return True if the same fields agree better under another preset, which may differ by only half a cell."""
    own = agreement.of_boxes(guess.reading, guess.sample)
    alike = [each for each in others if not each.faults and each.binding.parts[0].views == guess.binding.parts[0].views]
    rivals = (agreement.of_boxes(each.reading, each.sample) for each in alike if identity.proofs_of_identity(each))
    return bool(own and any(_outdoes(rival, own, 0.04, least=0) for rival in rivals))


def _outdoes(new: Agreement | None, old: Agreement, margin: float, least: float) -> bool:
    """Return True if the new agreement is clearly the better, and not by the luck of a few rows."""
    return bool(new and min(new.rows, old.rows) >= 2 * LEAST_PARTNERS and new.iou >= max(least, old.iou + margin))


def _of_anchors(reading: Reading, rows: Rows, own: Agreement) -> Finding | None:
    """Report anchors that are in reverse, or that others would far outdo.

    Refitting gains a healthy tiny darknet model up to 0.13, or 0.25 on a few rows. It gains a precise network, whose
    cells of one anchor agree by 0.88 or more, up to 0.02.
    """
    heads = sorted(reading.plan.heads, key=lambda head: head.height * head.width)
    coarsest, finest = heads[0], heads[-1]
    if own.iou < 0.75 and finest.priors["size"].prod(1).mean() > coarsest.priors["size"].prod(1).mean():
        found = f"the largest anchors are on the finest grid, and their boxes agree by an IoU of only {own.iou:.2f}"
        return Finding(found, "check the order of `anchors`, `mask` and `strides`", Fault.WRONG_ANCHORS)
    pairs = agreement.partners(reading, rows)
    if not (refitted := _with_refitted_sizes(rows, pairs)):
        return None
    precision = agreement.measure(rows.boxes, rows.scores, agreement.neighbours(reading, rows) & ~pairs)
    is_precise = precision and precision.iou > 0.88 and refitted.iou > 0.93
    if not _outdoes(refitted, own, 0.05 if is_precise else 0.2 if own.rows >= FEW_ROWS else 0.27, least=0.85):
        return None
    found = f"the anchors' boxes agree by an IoU of only {own.iou:.2f}, and others would by {refitted.iou:.2f}"
    fix = "training has changed them: give the model's own `anchors` or .cfg, or find them with 'detectpp fit'"
    return Finding(found, fix, Fault.WRONG_ANCHORS)


def _with_refitted_sizes(rows: Rows, pairs: Array) -> Agreement | None:
    """Return the agreement once each prior's width and height are scaled to suit its partners', by least squares.

    A prior that fired once could be scaled to suit anything. So only priors that fired in several cells count: where
    those cells agree with each other and all miss their partners alike, the prior is at fault and not the network.
    """
    numbers, sizes, centres = agreement.prior_numbers(rows), rows.sizes, rows.centres
    is_repeated = np.bincount(numbers, pairs.any(1))[numbers] > 1
    are_close = (np.abs(centres[:, None] - centres) < np.minimum(sizes[:, None], sizes) / 4).all(2)
    first, second = np.nonzero(np.triu(pairs & are_close & is_repeated & is_repeated[:, None]))
    if len({*first, *second}) < 2 * LEAST_PARTNERS or not ((sizes > 0) & np.isfinite(sizes)).all():
        return None
    weights = np.sqrt(np.minimum(rows.scores[first], rows.scores[second]))[:, None]
    of_prior = np.eye(numbers.max() + 1)[numbers]
    terms = (of_prior[first] - of_prior[second]) * weights
    logarithms = np.linalg.lstsq(terms, np.log(sizes[second] / sizes[first]) * weights, rcond=None)[0]
    halves = sizes * np.exp(logarithms[numbers]) / 2
    return agreement.measure(np.hstack([centres - halves, centres + halves]), rows.scores, pairs)


def near_duplicates(candidate: Candidate) -> Finding | None:
    """Report rows that get no NMS, though many of them nearly repeat better ones."""
    rows = candidate.sample.objects(candidate.reading)
    if candidate.reading.nms != "none" or len(rows.scores) <= LEAST_PARTNERS:
        return None
    are_alike = (agreement.overlaps(rows.boxes) > 0.75) & (rows.class_ids[:, None] == rows.class_ids)
    if (share := np.average(np.tril(are_alike, -1).any(1), weights=rows.scores)) < 0.5:
        return None
    fix = "if the export has run no NMS, give `iou_threshold`"
    return Finding(f"{share:.0%} of the boxes nearly repeat others", fix, Fault.NEAR_DUPLICATES)


def for_report(candidate: Candidate, image_size: Size | None) -> Iterator[Finding]:
    """Yield what may be a fault, or only the picture's doing."""
    if candidate.sample.is_blank:
        return
    yield from filter(None, [near_duplicates(candidate), image_size and _in_padding(candidate, image_size)])
    if (agreed := agreement.of_boxes(candidate.reading, candidate.sample)) and agreed.iou < 0.45:
        found = f"neighbouring cells agree on their boxes by an IoU of only {agreed.iou:.2f}"
        yield Finding(found, "look at a picture, and check `model`", Fault.POOR_AGREEMENT)


def _in_padding(candidate: Candidate, image_size: Size) -> Finding | None:
    """Report objects of which over half lies in the letterbox's padding."""
    spec, size = candidate.spec, candidate.reading.input_size
    if not size or not (resize := candidate.reading.resize) or spec.angle:
        return None
    corners = np.array([(0, 0), image_size[::-1]])
    low, high = geometry.place(image_size, size, resize, spec.resized_size).to_input(corners)
    boxes = candidate.sample.objects(candidate.reading).boxes.clip(0, np.tile(size[::-1], 2))
    on_photo = (np.minimum(boxes[:, 2:], high) - np.maximum(boxes[:, :2], low)).clip(0)
    if not (2 * on_photo < boxes[:, 2:] - boxes[:, :2]).any():
        return None
    found = f"boxes fall in the padding around a {size_text(image_size)} photo"
    return Finding(found, "check `resize`, and that this is the right photo", Fault.IN_PADDING)
