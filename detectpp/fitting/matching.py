"""Finding each expected detection's row by its score and class, which no box parameter affects."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise, permutations, product
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import BoxForm, PriorSource, Quant, Term
from detectpp.decoding.bind import bind
from detectpp.decoding.binding import Binding, Part
from detectpp.decoding.quant import quant_of
from detectpp.decoding.reading import score_rule
from detectpp.decoding.unpack import unpack
from detectpp.devices.decode_plan import PRIOR, Coding, DecodePlan, Extras, Head
from detectpp.devices.reference.candidates import HeadReader
from detectpp.errors import InputError
from detectpp.fitting.examples import Example
from detectpp.models.keys import with_member
from detectpp.models.labels import BUILT_IN, read_labels
from detectpp.models.spec import Export, ModelSpec, Scoring, Values

_GLANCE = 48
"""So many cells are scored first. Under most wrong rules, one of them already beats the answer's best score."""
_LEAST_SHARE = 0.6
"""Of the detections must find their score. The rest may have been lowered by soft NMS."""
_BACKGROUND_SHARE = 0.25
"""If more of all rows pass with a class that the answer lacks, that class is a background."""
_MOST_CANDIDATES = 20_000
_MOST_TIES = 64
_MOST_QUANT_ORDERS = 36


class Scored(NamedTuple):
    """Some pairs of a row and a class. Rows are counted through all parts, finest first."""

    rows: Array
    classes: Array
    scores: Array


class Pairs(NamedTuple):
    """Each row that has a detection's score and class. Where scores tie, a detection has several."""

    detections: Array
    rows: Array


@dataclass(frozen=True, eq=False)
class Match:
    """A way to read the scores that gives those of the answer. Its lists have a member for each example."""

    examples: list[Example]  # with the model's class ids
    bindings: list[Binding]
    pairs: list[Pairs]
    quant: tuple[Quant, ...]
    values: Values
    noise: float  # the usual difference between a detection's score and its row's
    is_renumbered: bool

    @property
    def spec(self) -> ModelSpec:
        return self.bindings[0].spec

    def scored(self, at: int, floor: float) -> Scored:
        binding = self.bindings[at]
        return _joined(binding, [_score(binding, part, self.quant, self.values, floor) for part in binding.parts])

    def fields(self, at: int, rows: Array, read: Callable[[HeadReader, Array], Array]) -> Array:
        binding = self.bindings[at]
        return by_part(binding, rows, lambda part, own: read(reader_of(binding, part, self.quant, self.values), own))


def _noise(match: Match) -> float:
    """Less than this is float32's own."""
    return max(match.noise, 1e-6)


def by_part(binding: Binding, rows: Array, read: Callable[[Part, Array], Array]) -> Array:
    """What `read` gives for each part's own rows, in the order of `rows`."""
    found, places, first = [], [], 0
    for part in binding.parts:
        places.append(np.flatnonzero((rows >= first) & (rows < first + part.rows)))
        found.append(read(part, rows[places[-1]] - first))
        first += part.rows
    return np.asarray(np.concatenate(found)[np.argsort(np.concatenate(places))], np.float64)


def reader_of(
    binding: Binding, part: Part, quant: tuple[Quant, ...], values: Values, floor: float = 0, cells: int | None = None
) -> HeadReader:
    """A reader that knows the fields and the score rule, and nothing of boxes."""
    count = min(cells or part.cells, part.cells)
    head = Head(1, count, part.priors_per_cell, part.views, PriorSource.GRID, np.empty(0, PRIOR), Term())
    rule = score_rule(binding, values)._replace(threshold=floor, peaks=False)
    plan = DecodePlan(1, (head,), quant, Coding(BoxForm.CXCYWH, Term(), bins=binding.widths.bins), Extras(), rule)
    return HeadReader(plan, head, binding.frame.on_host().tensors, 0)


def _score(
    binding: Binding, part: Part, quant: tuple[Quant, ...], values: Values, floor: float, cells: int | None = None
) -> Scored:
    reader = reader_of(binding, part, quant, values, floor, cells)
    rows, scores = reader.passing_rows()
    at, classes = np.nonzero(scores > floor)
    named = reader.read(part.views.class_ids, 1, rows[at])[:, 0] if part.views.class_ids else classes
    return Scored(rows[at], np.rint(named).astype(int), scores[at, classes])


def _joined(binding: Binding, parts: Sequence[Scored]) -> Scored:
    starts = np.cumsum([0, *(part.rows for part in binding.parts)])
    moved = [each._replace(rows=each.rows + start) for each, start in zip(parts, starts, strict=False)]
    return Scored(*map(np.concatenate, zip(*moved, strict=True)))


def bindings_of(specs: Iterable[ModelSpec], export: Export, example: Example) -> Iterator[Binding]:
    for spec in specs:
        if frame := unpack(spec, export, example.frame):
            found = bind(spec, export, frame, include_rare=bool(spec.classes))
            yield from (each for each in found if each.batch == 1 and each.rows and (each.prototypes or not spec.masks))


def roles(binding: Binding) -> Hashable:
    """What two frames' bindings share if they are read alike, even at two input sizes."""
    blocks = tuple((block.axes, block.view.tensor) for block in binding.parts[0].tensor_axes)
    return binding.field_groups, binding.widths, blocks, len(binding.parts)


class Matcher:
    """Tries score rules on some examples, of which the first must have detections."""

    def __init__(self, examples: Sequence[Example], tolerance: float, names: Sequence[str] = ()) -> None:
        self.names = names  # of the classes, if the caller gave them
        self.examples, self.tolerance = list(examples), tolerance
        self.floor = max(min(float(each.answer.scores.min(initial=1)) for each in examples) - tolerance, 1e-4)
        self.complaints: list[str] = []  # of the caller's `quant`, which no reading of some tensors can do without
        self.has_read = False
        self._known: dict[Hashable, Scored | None] = {}

    def matches(
        self, export: Export, specs_for: Callable[[Example], Iterable[ModelSpec]], rules: Sequence[Sequence[Scoring]]
    ) -> Iterator[Match]:
        """`rules` come in groups, of which only the one that fits best counts."""
        for first in bindings_of(specs_for(self.examples[0]), export, self.examples[0]) if rules else ():
            try:
                quant = quant_of(first)
            except InputError as error:
                self.complaints.append(str(error))
                continue
            self.has_read = True
            for group in rules:
                attempts = filter(None, (list(self._under(rule, first, quant, specs_for)) for rule in group))
                yield from min(attempts, key=lambda found: min(map(_noise, found)), default=[])

    def _under(
        self,
        rule: Scoring,
        first: Binding,
        given: tuple[Quant, ...],
        specs_for: Callable[[Example], Iterable[ModelSpec]],
    ) -> Iterator[Match]:
        values = rule.stored[0]
        bindings = [replace(first, spec=replace(first.spec, score=rule))]
        orders = [
            each for each in self._quant_orders(bindings[0], given, values) if self._leads(bindings[0], each, values)
        ]
        for example in self.examples[1:] if orders else ():
            alike = (
                each for each in bindings_of(specs_for(example), first.export, example) if roles(each) == roles(first)
            )
            if not (binding := next(alike, None)):
                return
            bindings.append(replace(binding, spec=replace(binding.spec, score=rule)))
        for quant in orders:
            scored = [self._scored(at, binding, quant, values) for at, binding in enumerate(bindings)]
            every = [each for each in scored if each]
            numberings = self._numberings(every) if len(every) == len(scored) else ()
            if matches := [
                match for each in numberings if (match := self._match(bindings, every, each, quant, values))
            ]:
                least = min(map(_noise, matches))
                match = next(each for each in matches if _noise(each) <= 3 * least)
                reordered = [replace(each, spec=with_member(each.spec, "stored.quant", quant)) for each in bindings]
                yield match if quant == given else replace(match, bindings=reordered)

    def _part(self, at: int, binding: Binding, part: Part, quant: tuple[Quant, ...], values: Values) -> Scored | None:
        """None if a row beats the answer's best, which NMS would have kept."""
        views = part.views.scores, part.views.objectness, part.views.class_ids, part.views.filled_rows
        scales = tuple(view and quant[view.tensor] for view in views)
        key = at, views, scales, part.cells, part.priors_per_cell, score_rule(binding, values)._replace(threshold=0)
        if key not in self._known:
            most = self.examples[at].answer.scores.max(initial=self.floor + self.tolerance) + self.tolerance
            self._known[key] = None
            if not len(_score(binding, part, quant, values, most, _GLANCE).rows):
                found = _score(binding, part, quant, values, self.floor)
                if found.scores.max(initial=0) <= most and len(found.rows) <= _MOST_CANDIDATES:
                    self._known[key] = found
        return self._known[key]

    def _scored(self, at: int, binding: Binding, quant: tuple[Quant, ...], values: Values) -> Scored | None:
        parts: list[Scored] = []
        for part in reversed(binding.parts):
            if not (found := self._part(at, binding, part, quant, values)):
                return None
            parts.insert(0, found)
        return _joined(binding, parts)

    def _leads(self, binding: Binding, quant: tuple[Quant, ...], values: Values) -> bool:
        found = self._scored(0, binding, quant, values)
        return bool(found and found.scores.max(initial=0) >= self.examples[0].answer.scores[0] - self.tolerance)

    def _quant_orders(self, binding: Binding, given: tuple[Quant, ...], values: Values) -> list[tuple[Quant, ...]]:
        """Each grid's scores choose their pairs. Other tensors get the rest in each order, for boxes to judge."""
        places = [at for at, pair in enumerate(given) if pair != Quant()]
        if len({given[at] for at in places}) < 2:
            return [given]
        expected, choices = self.examples[0].answer.scores, []
        for part in reversed(binding.parts):
            own = sorted({view.tensor for view in (part.views.scores, part.views.objectness) if view} & set(places))
            hits = {}
            for sources in permutations(places, len(own)):
                moved = dict(zip(own, sources, strict=True))
                quant = tuple(given[moved.get(at, at)] for at in range(len(given)))
                if found := self._part(0, binding, part, quant, values):
                    gaps = abs(found.scores - expected[:, None]).min(1, initial=1)
                    hits[tuple(moved.items())] = np.maximum(1 - gaps / self.tolerance, 0).sum()
            if not hits:
                return []
            choices.append([moved for moved, count in hits.items() if count >= max(hits.values()) / 2 - 0.5])
        orders = {tuple(range(len(given)))}
        for choice in islice(product(*choices), 1000):
            moved = dict(pair for own in choice for pair in own)
            if len(set(moved.values())) == len(moved):
                left = [at for at in places if at not in moved]
                for rest in islice(permutations(sorted(set(places) - set(moved.values()))), 120):
                    whole = moved | dict(zip(left, rest, strict=True))
                    orders.add(tuple(whole.get(at, at) for at in range(len(given))))
        # A wrong order is mostly the right one in a few runs, as when a shell sorts out10 before out7.
        likeliest = sorted(orders, key=lambda order: (sum(b != a + 1 for a, b in pairwise(order)), order))
        return list(dict.fromkeys(tuple(given[at] for at in order) for order in likeliest[:_MOST_QUANT_ORDERS]))

    def _numberings(self, scored: Sequence[Scored]) -> Iterator[dict[int, int]]:
        """From the answer's class ids to the model's. Frameworks differ in whether they count a background."""
        ids = {int(each) for example in self.examples for each in example.answer.class_ids}
        if all(example.has_model_ids for example in self.examples):
            yield from ({each: each + shift for each in ids} for shift in (0, 1, -1))
            return
        yield from self._by_name()
        votes: dict[int, Counter[int]] = {each: Counter() for each in ids}
        for example, found in zip(self.examples, scored, strict=True):
            for class_id, score in zip(example.answer.class_ids, example.answer.scores, strict=True):
                votes[class_id].update(found.classes[np.argsort(abs(found.scores - score))[:1]].tolist())
        numbers = {each: counts.most_common(1)[0][0] for each, counts in votes.items() if counts}
        if len(set(numbers.values())) == len(ids):
            yield numbers

    def _by_name(self) -> Iterator[dict[int, int]]:
        """By each known list that has all the answer's labels. COCO results have only a category's id."""
        answers, categories = [each.answer for each in self.examples], read_labels("labels", "coco-91").names
        seen = {int(at): name for each in answers for at, name in zip(each.class_ids, each.labels, strict=True)}
        seen = {at: categories[at] if name == str(at) and at < len(categories) else name for at, name in seen.items()}
        for names in (self.names, *(read_labels("labels", name).names for name in BUILT_IN)):
            if set(seen.values()) <= set(names):
                yield {at: names.index(name) for at, name in seen.items()}

    def _match(
        self,
        bindings: list[Binding],
        scored: Sequence[Scored],
        numbers: dict[int, int],
        quant: tuple[Quant, ...],
        values: Values,
    ) -> Match | None:
        examples, gaps = [], []
        for example, found in zip(self.examples, scored, strict=True):
            ids = np.array([numbers[each] for each in example.answer.class_ids.tolist()], np.int32)
            examples.append(replace(example, answer=replace(example.answer, class_ids=ids)))
            gaps.append(np.where(found.classes == ids[:, None], abs(found.scores - example.answer.scores[:, None]), 1))
        unseen = sum(np.count_nonzero(~np.isin(found.classes, list(numbers.values()))) for found in scored)
        if unseen > _BACKGROUND_SHARE * sum(each.rows for each in bindings) and not bindings[0].names_classes:
            return None
        least = np.concatenate([each.min(1, initial=1) for each in gaps])
        if np.mean(least <= self.tolerance) < _LEAST_SHARE:
            return None
        noise = float(np.sort(least[least <= self.tolerance])[int(_LEAST_SHARE * (len(least) - 1))])
        reach, pairs = min(self.tolerance, 5 * noise + 2e-5), []
        for found, each in zip(scored, gaps, strict=True):
            nearest = np.argsort(each, axis=1, kind="stable")[:, :_MOST_TIES]
            detections, ranks = np.nonzero(np.take_along_axis(each, nearest, 1) <= reach)
            pairs.append(Pairs(detections, found.rows[nearest[detections, ranks]]))
        return Match(examples, bindings, pairs, quant, values, noise, any(a != b for a, b in numbers.items()))
