"""Proofs of identity. That nothing rules a reading out is not enough to assume a model, or to suggest one.

Each mechanism of the reading must show in the values, in a way that other tensors would not by chance.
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
SURE_AGREEMENT = 0.9
"""Above this, anchors are the model's own. YOLOv5: 0.93 to 0.98."""
MOSTLY_INSIDE = 0.9
BY_PULL = "neighbouring cells point to one centre"


def proofs_of_identity(candidate: Candidate) -> list[str]:
    """Return in words what shows each of the reading's mechanisms, or nothing if one does not show."""
    binding = candidate.binding
    has_odd_batch = binding.batch > 1 and binding.frame.shapes[0][0] != binding.batch  # which is likelier the anchors
    if candidate.sample.is_blank or not candidate.sample.filled.any() or (has_odd_batch and binding.export.is_by_level):
        return []
    if (binding.export.names and not binding.has_own_names) or binding.export.usual_rows not in (None, binding.rows):
        return []
    shown = ["the tensors have their vendor's names"] if binding.has_own_names else []
    for words in (*_of_boxes(candidate), *_of_scores(candidate), *_of_extras(candidate)):
        if not words:
            return []
        shown.append(words)
    return shown


def _of_boxes(candidate: Candidate) -> Iterator[str | None]:
    binding, sample, reading = candidate.binding, candidate.sample, candidate.reading
    if not binding.export.decoded:
        yield _of_formula(candidate)
    elif facts.has_decoded_grids(binding):
        if sample.has_many_rows:
            yield "the boxes follow a grid" if candidate.grid or grids.moves_with_rows(sample) else None
        else:
            yield "there is a row for each cell of the model's grids" if has_a_detectors_shapes(candidate) else None
    elif binding.is_list and grids.moves_with_rows(sample):
        yield "the boxes follow a grid"
    elif reading.box_form == "cxcywh" and not reading.spec.angle:
        are_boxes = reading.normalized and share_inside(candidate) > MOSTLY_INSIDE
        yield "the boxes stay inside the input" if are_boxes and (binding.is_list or _are_queries(sample)) else None
    if {"xyxy", "yxyx"} <= set(facts.box_forms(reading)):
        yield None  # for nothing shows which axis comes first
    if binding.is_list:
        is_sound = reading.values == Values.ACTIVATED and field_proofs.class_ids(sample).size
        if (
            not all(each.decoded for each in reading.spec.exports) and binding.rows <= LONGEST_LIST
        ):  # a grid's best rows
            scores = sample.best_scores(reading.values)[sample.filled]
            yield "the best come first" if (np.diff(scores) <= 0).all() else None
        yield "the class ids are whole, and the scores are probabilities" if is_sound else None


def has_a_detectors_shapes(candidate: Candidate) -> bool:
    """Return True if the shapes are those of a list, or of several grids with the model's own strides."""
    has_levels = len(candidate.spec.priors.levels) > 1 and candidate.binding.rows > MANY_ROWS
    return candidate.binding.is_list or (has_levels and candidate.rarity.fills_own_grids)


def _are_queries(sample: Sample) -> bool:
    """Return True for enough boxes, whose four numbers vary apart. Four columns of a map would be alike."""
    boxes = sample.spread_boxes
    if len(boxes) < 2 * FEW_ROWS:
        return sample.binding.rows >= MANY_ROWS and not sample.best_scores(Values.ACTIVATED)[~sample.filled].any()
    return bool(np.abs(np.corrcoef(boxes.T)[np.triu_indices(4, 1)]).max() < 0.95)


def share_inside(candidate: Candidate) -> float:
    """Return the share of centres and sizes that make a box within the input. Of random fractions, it is under half."""
    boxes = candidate.sample.spread_boxes
    if not len(boxes):
        return 0
    if not candidate.reading.normalized:
        boxes = boxes / (boxes[:, :2] + boxes[:, 2:] / 2).max()
    is_inside = (np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 < 0.6) & (boxes[:, 2:] > 0)
    return float(is_inside.all(1).mean())


def _of_formula(candidate: Candidate) -> str | None:
    binding, sample, reading, spec = candidate.binding, candidate.sample, candidate.reading, candidate.spec
    if len(reading.pyramid.levels) < len(spec.priors.levels):
        return None
    if spec.has_anchors:
        agreed = agreement.of_boxes(reading, sample)
        is_sure = agreed and agreed.iou >= SURE_AGREEMENT and agreed.rows >= 2 * agreement.LEAST_PARTNERS
        return "the anchors are the model's own" if is_sure else None
    if binding.widths.bins > 1:
        best = np.argsort(sample.spread_boxes.reshape(-1, 4, binding.widths.bins), axis=2)
        have_one_peak = (np.abs(best[..., -1] - best[..., -2]) == 1).mean(0).min() > 0.4  # networks: 0.47 and up
        is_hand_made = not sample.has_many_rows and len(binding.parts) > 1
        return "the bins of each distance have one peak" if have_one_peak or is_hand_made else None
    if spec.keypoints and spec.keypoints.count and len(binding.layout) > 1 and candidate.rarity.has_usual_classes:
        return "the shapes are the model's own"
    if spec.score.activation == Activation.SOFTMAX and spec.score.background is None and sample.is_smooth:
        sums = sample.spread_fields(lambda part: part.views.scores, binding.widths.classes).sum(1)
        if np.allclose(sums, 1, atol=0.02) and sample.spread_boxes.min() < 0:
            return "the classes add up to 1 in every cell"
    pull = agreement.pull(reading, sample)
    return BY_PULL if pull and RIGHT_PULL[0] < pull < RIGHT_PULL[1] else None


def _of_scores(candidate: Candidate) -> Iterator[str | None]:
    binding, sample, score = candidate.binding, candidate.sample, candidate.spec.score
    part = sample.parts[0]
    if (
        leading := score_proofs.leading_scores(candidate.reading, sample)
    ) is not None and Field.ONES not in part.fields:
        yield _of_objectness(candidate, leading)
    if score.activation == Activation.SOFTMAX and score.background is not None and not binding.names_classes:
        usual = median(sample.spread_fields(lambda part: part.views.scores, binding.widths.classes))
        rank = np.count_nonzero(usual > usual[score.background])  # among many classes, a crowd's may outdo it
        is_shown = usual[score.background] > 0 and rank <= len(usual) // FEW_ROWS
        yield "the background is usually the best class" if is_shown else None
    elif facts.are_queries(binding) and sample.filled.all():
        usual = median(sample.class_scores(candidate.reading.values, part, sample.spread[0]))
        has_tokens = sample.fields(part, part.views.scores, binding.widths.classes).max(0).min() <= MASKED
        yield "every class is usually off" if usual.max() < 0.5 and not has_tokens else None
    if Field.IGNORE in part.fields and binding.export.is_by_level:
        spare = sample.spread_fields(lambda part: part.fields[Field.IGNORE])[:, 0]
        sums = (
            np.vstack(
                [
                    sample.class_scores(candidate.reading.values, *pair)
                    for pair in zip(sample.parts, sample.spread, strict=True)
                ]
            )
            .sum(1)
            .clip(0, 1)
        )
        yield "the spare maps hold the sum of the classes" if median(np.abs(spare - sums)) < 0.05 else None


def _of_objectness(candidate: Candidate, leading: Array) -> str | None:
    """In a tensor made by hand, an objectness fires together with a class."""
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
    binding, sample, spec = candidate.binding, candidate.sample, candidate.spec
    if spec.keypoints:
        yield _of_keypoints(candidate)
    if spec.angle:
        angles = sample.spread_fields(lambda part: part.views.extras)
        is_joined = binding.export.joined_extras  # which no tensor of scores is
        could_be_scores = field_proofs.are_off(angles) or (
            sample.has_many_rows and 0 <= angles.min() < angles.max() <= 1
        )
        yield "the angles vary as no score does" if binding.is_list or is_joined or not could_be_scores else None


def _of_keypoints(candidate: Candidate) -> str | None:
    binding, sample, keypoints = candidate.binding, candidate.sample, candidate.spec.keypoints
    view, (_, count, size, _) = sample.parts[0].views.extras, binding.widths
    assert view and keypoints
    if binding.export.decoded and sample.has_many_rows:
        return "the keypoints follow the boxes" if field_proofs.keypoint_columns(sample, view, count * size) else None
    rows = sample.firing(candidate.reading)
    if not len(rows.boxes):
        is_usual = count == (keypoints.count or COCO_KEYPOINTS) and not binding.export.decoded
        return "the keypoints are as many as the model's" if is_usual else None
    points = rows.keypoints.reshape(len(rows.boxes), count, size)[..., :2]
    are_near = np.abs(points - rows.centres[:, None]).max(2) < rows.sizes.max(1, keepdims=True)
    return "the keypoints lie on their boxes" if are_near.mean() > 0.5 else None
