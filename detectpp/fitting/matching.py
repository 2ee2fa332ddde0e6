"""Finds each expected detection's row by its score and class, which no box parameter affects."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from detectpp.core.vocabulary import Quant
from detectpp.decoding.binding import Binding, Part
from detectpp.decoding.quant import quant_of
from detectpp.decoding.reading import score_rule
from detectpp.errors import InputError
from detectpp.fitting.examples import Example, labels_by_id
from detectpp.fitting.match import Match, Pairs, Scored, bindings_of, join_parts, score_part, similar_binding
from detectpp.fitting.quant_orders import quant_orders
from detectpp.models.keys import with_member
from detectpp.models.labels import BUILT_IN, read_labels
from detectpp.models.spec import Export, ModelSpec, Scoring, Values

_QUICK_CHECK_CELLS = 48
"""This many cells are scored first. Under most wrong rules, one of them already beats the answer's best score."""
_LEAST_SHARE = 0.6
"""This share of the detections must find their score. Soft-NMS may have lowered the others."""
_BACKGROUND_SHARE = 0.25
"""If more than this share of all rows pass with classes that the answer lacks, one of those is a background."""
_MOST_CANDIDATES = 20_000
_MOST_TIES = 64

SpecsFor = Callable[[Example], Iterable[ModelSpec]]


def _noise(match: Match) -> float:
    """Return the match's noise, but no less than float32's rounding error."""
    return max(match.noise, 1e-6)


class Matcher:
    """A search for the score rules that give the examples' scores. The first example must have detections."""

    def __init__(self, examples: Sequence[Example], tolerance: float, names: Sequence[str] = ()) -> None:
        self.names = names  # the class names, if the user gave them
        self.examples, self.tolerance = list(examples), tolerance
        lowest_score = min(float(example.answer.scores.min(initial=1)) for example in examples)
        self.min_score = max(lowest_score - tolerance, 1e-4)
        self.quant_errors: list[str] = []  # why the user's `quant` was missing or wrong for some bindings
        self.has_valid_quant = False  # for at least one binding
        self._cache: dict[Hashable, Scored | None] = {}

    def matches(self, export: Export, specs_for: SpecsFor, rules: Sequence[Sequence[Scoring]]) -> Iterator[Match]:
        """Yield the matches for an export. From each group of `rules`, only the rule that fits best is used."""
        if not rules:
            return
        for first in bindings_of(specs_for(self.examples[0]), export, self.examples[0]):
            try:
                quant = quant_of(first)
            except InputError as error:
                self.quant_errors.append(str(error))
                continue
            self.has_valid_quant = True
            for group in rules:
                per_rule = filter(None, (list(self._matches_for(rule, first, quant, specs_for)) for rule in group))
                yield from min(per_rule, key=lambda matches: min(map(_noise, matches)), default=[])

    def _matches_for(
        self, rule: Scoring, first: Binding, given: tuple[Quant, ...], specs_for: SpecsFor
    ) -> Iterator[Match]:
        """Yield a match for each order of the `given` pairs that works with this rule and this first binding."""
        values = rule.stored[0]
        bindings = [replace(first, spec=replace(first.spec, score=rule))]
        orders = quant_orders(first.parts, given, partial(self._rate_quant, bindings[0], values))
        orders = [quant for quant in orders if self._has_best_score(bindings[0], quant, values)]
        if not orders:
            return
        for example in self.examples[1:]:
            binding = similar_binding(specs_for(example), first.export, example, first)
            if not binding:
                return
            bindings.append(replace(binding, spec=replace(binding.spec, score=rule)))
        for quant in orders:
            match = self._best_match(bindings, quant, values)
            if not match:
                continue
            if quant != given:
                reordered = [replace(old, spec=with_member(old.spec, "stored.quant", quant)) for old in bindings]
                match = replace(match, bindings=reordered)
            yield match

    def _best_match(self, bindings: list[Binding], quant: tuple[Quant, ...], values: Values) -> Match | None:
        """Return the match under the first numbering of the classes that fits about as well as any."""
        scored = []
        for example_index, binding in enumerate(bindings):
            rows = self._score_example(example_index, binding, quant, values)
            if not rows:
                return None
            scored.append(rows)
        attempts = (self._match(bindings, scored, numbering, quant, values) for numbering in self._numberings(scored))
        matches = list(filter(None, attempts))
        least_noise = min(map(_noise, matches), default=0)
        return next((match for match in matches if _noise(match) <= 3 * least_noise), None)

    def _score_part(
        self, example_index: int, binding: Binding, part: Part, quant: tuple[Quant, ...], values: Values
    ) -> Scored | None:
        """Return the part's passing rows, or None if there are too many or one beats the answer's best score.

        NMS always keeps the best row, so a higher score shows that the rule is wrong. Results are cached.
        """
        views = part.views.scores, part.views.objectness, part.views.class_ids, part.views.filled_rows
        scales = tuple(view and quant[view.tensor] for view in views)
        rule = score_rule(binding, values)._replace(threshold=0)
        key = example_index, views, scales, part.cells, part.priors_per_cell, rule
        if key not in self._cache:
            answer_scores = self.examples[example_index].answer.scores
            max_score = answer_scores.max(initial=self.min_score + self.tolerance) + self.tolerance
            self._cache[key] = None
            if not len(score_part(binding, part, quant, values, max_score, _QUICK_CHECK_CELLS).rows):
                scored = score_part(binding, part, quant, values, self.min_score)
                if scored.scores.max(initial=0) <= max_score and len(scored.rows) <= _MOST_CANDIDATES:
                    self._cache[key] = scored
        return self._cache[key]

    def _score_example(
        self, example_index: int, binding: Binding, quant: tuple[Quant, ...], values: Values
    ) -> Scored | None:
        """Return the passing rows of all parts, or None if one part rules out this reading of the scores."""
        parts: list[Scored] = []
        for part in reversed(binding.parts):  # the coarsest part is the cheapest to reject
            scored = self._score_part(example_index, binding, part, quant, values)
            if not scored:
                return None
            parts.insert(0, scored)
        return join_parts(binding, parts)

    def _has_best_score(self, binding: Binding, quant: tuple[Quant, ...], values: Values) -> bool:
        """Return True if the first example's highest score is its answer's highest, within the tolerance."""
        scored = self._score_example(0, binding, quant, values)
        return bool(scored and scored.scores.max(initial=0) >= self.examples[0].answer.scores[0] - self.tolerance)

    def _rate_quant(self, binding: Binding, values: Values, part: Part, quant: tuple[Quant, ...]) -> float | None:
        """Return about how many of the first answer's scores the part gives, or None if it rules out `quant`."""
        scored = self._score_part(0, binding, part, quant, values)
        if not scored:
            return None
        gaps = abs(scored.scores - self.examples[0].answer.scores[:, None]).min(1, initial=1)
        return float(np.maximum(1 - gaps / self.tolerance, 0).sum())

    def _numberings(self, scored: Sequence[Scored]) -> Iterator[dict[int, int]]:
        """Yield possible mappings from the answer's class ids to the model's."""
        ids = {int(class_id) for example in self.examples for class_id in example.answer.class_ids}
        if all(example.has_model_ids for example in self.examples):
            for shift in (0, 1, -1):  # frameworks differ in whether they count a background class
                yield {class_id: class_id + shift for class_id in ids}
            return
        yield from self._numberings_by_name()
        # Each detection votes for the class of the row whose score is nearest to its own.
        votes: dict[int, Counter[int]] = {class_id: Counter() for class_id in ids}
        for example, rows in zip(self.examples, scored, strict=True):
            for class_id, score in zip(example.answer.class_ids, example.answer.scores, strict=True):
                votes[class_id].update(rows.classes[np.argsort(abs(rows.scores - score))[:1]].tolist())
        numbering = {class_id: counts.most_common(1)[0][0] for class_id, counts in votes.items() if counts}
        if len(set(numbering.values())) == len(ids):
            yield numbering

    def _numberings_by_name(self) -> Iterator[dict[int, int]]:
        """Yield a mapping for each known list of names that has all the answer's labels."""
        labels, categories = labels_by_id(self.examples), read_labels("labels", "coco-91").names
        for class_id, label in labels.items():
            if label == str(class_id) and class_id < len(categories):  # COCO results have only a category id
                labels[class_id] = categories[class_id]
        for names in (self.names, *(read_labels("labels", name).names for name in BUILT_IN)):
            if set(labels.values()) <= set(names):
                yield {class_id: names.index(label) for class_id, label in labels.items()}

    def _match(
        self,
        bindings: list[Binding],
        scored: Sequence[Scored],
        numbering: dict[int, int],
        quant: tuple[Quant, ...],
        values: Values,
    ) -> Match | None:
        """Pair detections with rows of their class and score. Return None if too few detections find such a row."""
        examples, gaps = [], []
        for example, rows in zip(self.examples, scored, strict=True):
            ids = np.array([numbering[class_id] for class_id in example.answer.class_ids.tolist()], np.int32)
            examples.append(replace(example, answer=replace(example.answer, class_ids=ids)))
            gaps.append(np.where(rows.classes == ids[:, None], abs(rows.scores - example.answer.scores[:, None]), 1))
        in_other_classes = sum(np.count_nonzero(~np.isin(rows.classes, list(numbering.values()))) for rows in scored)
        total_rows = sum(binding.rows for binding in bindings)
        if in_other_classes > _BACKGROUND_SHARE * total_rows and not bindings[0].has_single_score:
            return None
        least_gaps = np.concatenate([table.min(1, initial=1) for table in gaps])
        if np.mean(least_gaps <= self.tolerance) < _LEAST_SHARE:
            return None
        noise = float(np.sort(least_gaps[least_gaps <= self.tolerance])[int(_LEAST_SHARE * (len(least_gaps) - 1))])
        max_gap, pairs = min(self.tolerance, 5 * noise + 2e-5), []
        for rows, table in zip(scored, gaps, strict=True):
            nearest = np.argsort(table, axis=1, kind="stable")[:, :_MOST_TIES]
            detections, ranks = np.nonzero(np.take_along_axis(table, nearest, 1) <= max_gap)
            pairs.append(Pairs(detections, rows.rows[nearest[detections, ranks]]))
        is_renumbered = any(answer_id != model_id for answer_id, model_id in numbering.items())
        return Match(examples, bindings, pairs, quant, values, noise, is_renumbered)
