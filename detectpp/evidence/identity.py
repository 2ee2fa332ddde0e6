"""Decides whether the values identify a model, so that it can be assumed or suggested without being named.

It is not enough that no proof rules a reading out. Each of its mechanisms (boxes, scores, keypoints, angles) must show
in the values, in a way that other tensors would not match by chance. The private functions give one sentence of
evidence for each mechanism, or None if the evidence is missing.
"""

from collections.abc import Iterator

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import Activation
from detectpp.decoding.slots import COCO_KEYPOINTS
from detectpp.evidence import agreement, facts, grids
from detectpp.evidence.proofs import fields as field_proofs
from detectpp.evidence.proofs import scores as score_proofs
from detectpp.evidence.resolve import Candidate
from detectpp.evidence.sample import FEW_ROWS, MANY_ROWS, MASKED, Sample, median, quantile
from detectpp.models.spec import LONGEST_LIST, Field, Values

RIGHT_PULL = 0.4, 1.6
"""The range of `agreement.pull` in which offsets have the right unit."""
SURE_AGREEMENT = 0.9
"""From this agreement on, the anchors are taken to be right. YOLOv5: 0.93 to 0.98."""
MOSTLY_INSIDE = 0.9
"""Real boxes have a `share_inside` above this."""
BY_PULL = "neighbouring cells point to one centre"


def proofs_of_identity(candidate: Candidate) -> list[str]:
    """Return a sentence of evidence for each of the reading's mechanisms, or an empty list if any has none."""
    binding, export, sample = candidate.binding, candidate.binding.export, candidate.sample
    if sample.is_blank or not sample.filled.any():
        return []
    if export.is_by_level and binding.batch > 1 and binding.frame.shapes[0][0] != binding.batch:
        return []  # a batch axis that does not come first is more likely an axis of anchors
    if (export.names and not binding.has_own_names) or export.usual_rows not in (None, binding.rows):
        return []
    evidence = ["the tensors have their vendor's names"] if binding.has_own_names else []
    for sentence in (*_of_boxes(candidate), *_of_scores(candidate), *_of_extras(candidate)):
        if not sentence:
            return []
        evidence.append(sentence)
    return evidence


def _of_boxes(candidate: Candidate) -> Iterator[str | None]:
    """Yield the evidence for the way in which the boxes are stored."""
    binding, sample, reading = candidate.binding, candidate.sample, candidate.reading
    if not binding.export.decoded:
        yield _of_formula(candidate)
    elif facts.has_decoded_grids(binding):
        yield _of_decoded_grids(candidate)
    elif binding.is_list and grids.moves_with_rows(sample):
        yield "the boxes follow a grid"
    elif reading.box_form == "cxcywh" and not reading.spec.angle:
        are_boxes = reading.normalized and share_inside(candidate) > MOSTLY_INSIDE
        yield "the boxes stay inside the input" if are_boxes and (binding.is_list or _are_queries(sample)) else None
    if {"xyxy", "yxyx"} <= set(facts.box_forms(reading)):
        yield None  # no value shows whether x or y comes first
    if binding.is_list:
        yield from _of_list(candidate)


def _of_decoded_grids(candidate: Candidate) -> str | None:
    """Return the evidence that there is one decoded row for each prior of some grids."""
    if candidate.sample.has_many_rows:
        return "the boxes follow a grid" if candidate.grid or grids.moves_with_rows(candidate.sample) else None
    return "there is a row for each cell of the model's grids" if has_a_detectors_shapes(candidate) else None


def _of_list(candidate: Candidate) -> Iterator[str | None]:
    """Yield the evidence that the rows are a list of detections."""
    sample, reading = candidate.sample, candidate.reading
    has_raw_export = not all(export.decoded for export in reading.spec.exports)
    if has_raw_export and candidate.binding.rows <= LONGEST_LIST:  # such a list is the top k rows of a dense head
        scores = sample.best_scores(reading.values)[sample.filled]
        yield "the best come first" if (np.diff(scores) <= 0).all() else None
    is_valid = reading.values == Values.ACTIVATED and field_proofs.class_ids(sample).size
    yield "the class ids are whole, and the scores are probabilities" if is_valid else None


def has_a_detectors_shapes(candidate: Candidate) -> bool:
    """Return True if the shapes are those of a list, or of several grids with the model's own strides."""
    has_levels = len(candidate.spec.priors.levels) > 1 and candidate.binding.rows > MANY_ROWS
    return candidate.binding.is_list or (has_levels and candidate.rarity.fills_own_grids)


def _are_queries(sample: Sample) -> bool:
    """Return True if the boxes look like a transformer's queries.

    There must be enough boxes, and their four numbers must vary independently. Four columns of a feature map would be
    strongly correlated.
    """
    boxes = sample.sampled_boxes
    if len(boxes) < 2 * FEW_ROWS:
        return sample.binding.rows >= MANY_ROWS and not sample.best_scores(Values.ACTIVATED)[~sample.filled].any()
    return bool(np.abs(np.corrcoef(boxes.T)[np.triu_indices(4, 1)]).max() < 0.95)


def share_inside(candidate: Candidate) -> float:
    """Return the fraction of cxcywh boxes that lie roughly inside the input. Random values give less than half."""
    boxes = candidate.sample.sampled_boxes
    if not len(boxes):
        return 0
    if not candidate.reading.normalized:
        boxes = boxes / (boxes[:, :2] + boxes[:, 2:] / 2).max()
    is_inside = (np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 < 0.6) & (boxes[:, 2:] > 0)
    return float(is_inside.all(1).mean())


def _of_formula(candidate: Candidate) -> str | None:
    """Return the evidence that raw boxes use this model's formula."""
    binding, sample, reading, spec = candidate.binding, candidate.sample, candidate.reading, candidate.spec
    if len(reading.pyramid.levels) < len(spec.priors.levels):
        return None
    if spec.has_anchors:
        return _of_anchors(candidate)
    if binding.widths.bins > 1:
        return _of_bins(candidate)
    if spec.keypoints and spec.keypoints.count and len(binding.field_groups) > 1 and candidate.rarity.has_usual_classes:
        return "the shapes are the model's own"
    if _has_softmax_cells(candidate):
        return "the classes add up to 1 in every cell"
    pull = agreement.pull(reading, sample)
    return BY_PULL if pull and RIGHT_PULL[0] < pull < RIGHT_PULL[1] else None


def _of_anchors(candidate: Candidate) -> str | None:
    """Return the evidence that the anchors are right: different anchors predict the same boxes."""
    agreed = agreement.of_boxes(candidate.reading, candidate.sample)
    is_sure = agreed and agreed.iou >= SURE_AGREEMENT and agreed.rows >= 2 * agreement.LEAST_PARTNERS
    return "the anchors fit the boxes' shapes" if is_sure else None


def _of_bins(candidate: Candidate) -> str | None:
    """Return the evidence that distances are distributions: their two highest bins are often adjacent."""
    binding, sample = candidate.binding, candidate.sample
    ranked = np.argsort(sample.sampled_boxes.reshape(-1, 4, binding.widths.bins), axis=2)
    have_one_peak = (np.abs(ranked[..., -1] - ranked[..., -2]) == 1).mean(0).min() > 0.4  # networks: 0.47 and up
    is_hand_made = not sample.has_many_rows and len(binding.parts) > 1
    return "the bins of each distance have one peak" if have_one_peak or is_hand_made else None


def _has_softmax_cells(candidate: Candidate) -> bool:
    """Return True if the classes of every cell add up to 1, and some box values are negative, as offsets are."""
    score, sample = candidate.spec.score, candidate.sample
    if score.activation != Activation.SOFTMAX or score.background is not None or not sample.is_smooth:
        return False
    sums = sample.spread_fields(lambda part: part.views.scores, candidate.binding.widths.classes).sum(1)
    return bool(np.allclose(sums, 1, atol=0.02) and sample.sampled_boxes.min() < 0)


def _of_scores(candidate: Candidate) -> Iterator[str | None]:
    """Yield the evidence for the way in which the scores are stored."""
    binding, sample, score = candidate.binding, candidate.sample, candidate.spec.score
    part = sample.parts[0]
    leading = score_proofs.leading_scores(candidate.reading, sample)
    if leading is not None and Field.ONES not in part.fields:
        yield _of_objectness(candidate, leading)
    if score.activation == Activation.SOFTMAX and score.background is not None and not binding.has_single_score:
        medians = median(sample.spread_fields(lambda part: part.views.scores, binding.widths.classes))
        rank = np.count_nonzero(medians > medians[score.background])  # in a crowded picture, a few classes may beat it
        is_shown = medians[score.background] > 0 and rank <= len(medians) // FEW_ROWS
        yield "the background is usually the best class" if is_shown else None
    elif facts.are_queries(binding) and sample.filled.all():
        medians = median(sample.class_scores(candidate.reading.values, part, sample.sampled_rows[0]))
        has_tokens = sample.fields(part, part.views.scores, binding.widths.classes).max(0).min() <= MASKED
        yield "every class is usually off" if medians.max() < 0.5 and not has_tokens else None
    if Field.IGNORE in part.fields and binding.export.is_by_level:
        yield _of_class_sums(candidate)


def _of_class_sums(candidate: Candidate) -> str | None:
    """Return the evidence that the ignored maps hold the sum of each cell's class scores."""
    sample, values = candidate.sample, candidate.reading.values
    ignored = sample.spread_fields(lambda part: part.fields[Field.IGNORE])[:, 0]
    scores = [
        sample.class_scores(values, part, rows) for part, rows in zip(sample.parts, sample.sampled_rows, strict=True)
    ]
    sums = np.vstack(scores).sum(1).clip(0, 1)
    return "the spare maps hold the sum of the classes" if median(np.abs(ignored - sums)) < 0.05 else None


def _of_objectness(candidate: Candidate, leading: Array) -> str | None:
    """Return the evidence that the first score is an objectness, or that it is not, whichever the reading says.

    With an objectness, class scores stay high in the background. In a hand-made tensor, the objectness and a class are
    set in the same rows.
    """
    first, rest = quantile(leading, 0.1)
    if candidate.sample.has_many_rows:
        are_conditional, are_off = rest > max(1e-3, 10 * first), rest < 1e-4
    else:
        are_conditional, are_off = leading.all(), not leading.all()
    has_usual_classes = candidate.rarity.has_usual_classes
    if not candidate.sample.parts[0].views.objectness:
        return "there is no objectness" if are_off or (has_usual_classes and not are_conditional) else None
    has_anchors = candidate.grid and candidate.grid.pyramid.levels[0].priors_per_cell > 1
    is_shown = leading[:, 0].min() < 1 and (are_conditional or has_usual_classes or has_anchors)
    return "the classes depend on an objectness" if is_shown else None


def _of_extras(candidate: Candidate) -> Iterator[str | None]:
    """Yield the evidence for any keypoints or angles."""
    binding, sample, spec = candidate.binding, candidate.sample, candidate.spec
    if spec.keypoints:
        yield _of_keypoints(candidate)
    if spec.angle:
        angles = sample.spread_fields(lambda part: part.views.extras)
        is_joined = binding.export.joined_extras  # scores are never stored in this way
        could_be_scores = field_proofs.are_off(angles) or (
            sample.has_many_rows and 0 <= angles.min() < angles.max() <= 1
        )
        yield "the angles vary as no score does" if binding.is_list or is_joined or not could_be_scores else None


def _of_keypoints(candidate: Candidate) -> str | None:
    """Return the evidence that the extra fields are keypoints."""
    binding, sample, keypoints = candidate.binding, candidate.sample, candidate.spec.keypoints
    view, (_, count, size, _) = sample.parts[0].views.extras, binding.widths
    assert view and keypoints
    if binding.export.decoded and sample.has_many_rows:
        return "the keypoints follow the boxes" if field_proofs.keypoint_columns(sample, view, count * size) else None
    rows = sample.active_rows(candidate.reading)
    if not len(rows.boxes):
        is_usual = count == (keypoints.count or COCO_KEYPOINTS) and not binding.export.decoded
        return "the keypoints are as many as the model's" if is_usual else None
    points = rows.keypoints.reshape(len(rows.boxes), count, size)[..., :2]
    are_near = np.abs(points - rows.centres[:, None]).max(2) < rows.sizes.max(1, keepdims=True)
    return "the keypoints lie on their boxes" if are_near.mean() > 0.5 else None
