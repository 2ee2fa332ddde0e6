"""Finds the likely assignments of the user's quantisation pairs to the tensors, since they may come in any order."""

from collections.abc import Callable, Sequence
from itertools import islice, pairwise, permutations, product

from detectpp.core.vocabulary import Quant
from detectpp.decoding.binding import Part

_MOST_ORDERS = 36
_MOST_SCORE_ASSIGNMENTS = 1000  # combinations of the grids' assignments
_MOST_OTHER_ASSIGNMENTS = 120  # of the pairs that are left, for each such combination

Assignment = dict[int, int]
"""For some tensors, by index: the index of the given pair that each one gets."""

Rating = Callable[[Part, tuple[Quant, ...]], float | None]
"""Returns about how many of the answer's scores a part gives with these pairs, or None if they are impossible."""


def quant_orders(parts: Sequence[Part], given: tuple[Quant, ...], rate: Rating) -> list[tuple[Quant, ...]]:
    """Return the orders of the `given` pairs that are worth trying, the likeliest first.

    The scores decide the pairs of each grid's score tensors. The other tensors get the remaining pairs in every order,
    and the boxes decide among those later.
    """
    quantised = [index for index, pair in enumerate(given) if pair != Quant()]
    if len({given[index] for index in quantised}) < 2:
        return [given]
    per_part = []
    for part in reversed(parts):
        assignments = _score_assignments(part, given, quantised, rate)
        if not assignments:
            return []
        per_part.append(assignments)
    orders = {tuple(range(len(given)))}
    for combination in islice(product(*per_part), _MOST_SCORE_ASSIGNMENTS):
        assignment = {tensor: source for of_part in combination for tensor, source in of_part.items()}
        orders.update(_completed_orders(assignment, quantised, len(given)))
    likeliest = sorted(orders, key=lambda order: (_count_breaks(order), order))[:_MOST_ORDERS]
    return list(dict.fromkeys(tuple(given[source] for source in order) for order in likeliest))


def _score_assignments(part: Part, given: tuple[Quant, ...], quantised: list[int], rate: Rating) -> list[Assignment]:
    """Return the assignments to the part's score tensors that rate about half as well as the best, or better."""
    tensors = sorted({view.tensor for view in (part.views.scores, part.views.objectness) if view} & set(quantised))
    rated = []
    for sources in permutations(quantised, len(tensors)):
        assignment = dict(zip(tensors, sources, strict=True))
        rating = rate(part, tuple(given[assignment.get(index, index)] for index in range(len(given))))
        if rating is not None:
            rated.append((assignment, rating))
    best = max((rating for _, rating in rated), default=0)
    return [assignment for assignment, rating in rated if rating >= best / 2 - 0.5]


def _completed_orders(assignment: Assignment, quantised: list[int], count: int) -> list[tuple[int, ...]]:
    """Return the orders of all `count` pairs that agree with the assignment. It must use no pair twice to have any."""
    used = set(assignment.values())
    if len(used) < len(assignment):
        return []
    other_tensors = [index for index in quantised if index not in assignment]
    orders = []
    for sources in islice(permutations(sorted(set(quantised) - used)), _MOST_OTHER_ASSIGNMENTS):
        complete = assignment | dict(zip(other_tensors, sources, strict=True))
        orders.append(tuple(complete.get(index, index) for index in range(count)))
    return orders


def _count_breaks(order: Sequence[int]) -> int:
    """Return how many indices do not follow the one before.

    A wrong order is usually the right one cut into a few runs, as when a shell sorts out10 before out7.
    """
    return sum(second != first + 1 for first, second in pairwise(order))
