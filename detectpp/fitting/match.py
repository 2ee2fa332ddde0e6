"""Defines a match, which ties the answer's detections to rows of the tensors, and reads those rows."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.vocabulary import BoxForm, PriorSource, Quant, Term
from detectpp.decoding.bind import bind
from detectpp.decoding.binding import Binding, Part
from detectpp.decoding.reading import score_rule
from detectpp.decoding.unpack import unpack
from detectpp.devices.decode_plan import PRIOR, Coding, DecodePlan, Extras, Head
from detectpp.devices.reference.candidates import HeadReader
from detectpp.fitting.examples import Example
from detectpp.models.spec import Export, ModelSpec, Values


class Scored(NamedTuple):
    """Some pairs of a row and a class, with their scores. Rows are numbered across all parts, finest first."""

    rows: Array
    classes: Array
    scores: Array


class Pairs(NamedTuple):
    """Pairs of a detection and a row that has its score and class. A detection has several if scores tie."""

    detections: Array
    rows: Array


@dataclass(frozen=True, eq=False)
class Match:
    """A way to read the tensors that gives the answer's scores. Its lists have an item for each example."""

    examples: list[Example]  # with the model's class ids
    bindings: list[Binding]
    pairs: list[Pairs]
    quant: tuple[Quant, ...]
    values: Values
    noise: float  # the typical difference between a detection's score and its row's
    is_renumbered: bool  # the answer's class ids differ from the model's

    @property
    def spec(self) -> ModelSpec:
        """Return the spec under which the scores matched."""
        return self.bindings[0].spec

    def scored(self, example_index: int, min_score: float) -> Scored:
        """Return one example's rows and classes that score above `min_score`."""
        binding = self.bindings[example_index]
        return join_parts(
            binding, [score_part(binding, part, self.quant, self.values, min_score) for part in binding.parts]
        )

    def fields(self, example_index: int, rows: Array, read: Callable[[HeadReader, Array], Array]) -> Array:
        """Return what `read` gives for these rows of one example."""
        binding = self.bindings[example_index]
        return by_part(
            binding, rows, lambda part, part_rows: read(_reader_of(binding, part, self.quant, self.values), part_rows)
        )


def by_part(binding: Binding, rows: Array, read: Callable[[Part, Array], Array]) -> Array:
    """Call `read` on each part with the rows that lie in it, and return the results in the order of `rows`."""
    results, positions, first_row = [], [], 0
    for part in binding.parts:
        positions.append(np.flatnonzero((rows >= first_row) & (rows < first_row + part.rows)))
        results.append(read(part, rows[positions[-1]] - first_row))
        first_row += part.rows
    return np.asarray(np.concatenate(results)[np.argsort(np.concatenate(positions))], np.float64)


def _reader_of(
    binding: Binding,
    part: Part,
    quant: tuple[Quant, ...],
    values: Values,
    min_score: float = 0,
    cells: int | None = None,
) -> HeadReader:
    """Return a reader of a part's fields and scores, but not its boxes. `cells` limits it to the first cells."""
    count = min(cells or part.cells, part.cells)
    head = Head(1, count, part.priors_per_cell, part.views, PriorSource.GRID, np.empty(0, PRIOR), Term())
    rule = score_rule(binding, values)._replace(threshold=min_score, peaks=False)
    plan = DecodePlan(1, (head,), quant, Coding(BoxForm.CXCYWH, Term(), bins=binding.widths.bins), Extras(), rule)
    return HeadReader(plan, head, binding.frame.on_host().tensors, 0)


def score_part(
    binding: Binding, part: Part, quant: tuple[Quant, ...], values: Values, min_score: float, cells: int | None = None
) -> Scored:
    """Return the part's rows and classes that score above `min_score`. `cells` limits it to the first cells."""
    reader = _reader_of(binding, part, quant, values, min_score, cells)
    rows, scores = reader.passing_rows()
    indices, classes = np.nonzero(scores > min_score)
    class_ids = reader.read(part.views.class_ids, 1, rows[indices])[:, 0] if part.views.class_ids else classes
    return Scored(rows[indices], np.rint(class_ids).astype(int), scores[indices, classes])


def join_parts(binding: Binding, parts: Sequence[Scored]) -> Scored:
    """Concatenate the parts' results, and number their rows across all parts."""
    starts = np.cumsum([0, *(part.rows for part in binding.parts)])
    renumbered = [scored._replace(rows=scored.rows + start) for scored, start in zip(parts, starts, strict=False)]
    return Scored(*map(np.concatenate, zip(*renumbered, strict=True)))


def bindings_of(specs: Iterable[ModelSpec], export: Export, example: Example) -> Iterator[Binding]:
    """Yield the example's bindings to the export that have one image, some rows, and any prototypes needed."""
    for spec in specs:
        if frame := unpack(spec, export, example.frame):
            bindings = bind(spec, export, frame, include_rare=bool(spec.classes))
            yield from (
                binding
                for binding in bindings
                if binding.batch == 1 and binding.rows and (binding.prototypes or not spec.masks)
            )


def similar_binding(specs: Iterable[ModelSpec], export: Export, example: Example, like: Binding) -> Binding | None:
    """Return the example's first binding that reads the tensors as `like` does, perhaps at another input size."""
    bindings = bindings_of(specs, export, example)
    return next((binding for binding in bindings if _signature(binding) == _signature(like)), None)


def _signature(binding: Binding) -> Hashable:
    """Return the properties of a binding that do not depend on the input size."""
    axes = tuple((tensor.axes, tensor.view.tensor) for tensor in binding.parts[0].tensor_axes)
    return binding.field_groups, binding.widths, axes, len(binding.parts)
