"""Places labels: next to their boxes, apart from each other, and where they hide little of any object."""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple, TypeAlias

Rectangle: TypeAlias = tuple[int, int, int, int]
"""Left, top, right and bottom. The last two are just outside it."""

MOST_HIDDEN = 0.15
"""The fraction of any object's box that all the labels together may cover."""
_MAX_PICTURE_FRACTION = 0.12
"""The fraction of the picture past which no more labels are added."""
_POSITION_PENALTY = 0.01
"""The cost added for each step down the order of preferred places. It keeps the labels of a video steady."""
_BAND = 32  # pixels


class RectangleIndex:
    """Finds the rectangles that a given one overlaps, in a picture of `size` (width, height).

    The picture is cut into bands, both across and down. Each band has a bit for each rectangle that reaches into it.
    """

    def __init__(self, size: tuple[int, int], rectangles: Iterable[Rectangle] = ()) -> None:
        self._columns, self._rows = [0] * (size[0] // _BAND + 1), [0] * (size[1] // _BAND + 1)
        self._rectangles: list[Rectangle] = []
        for rectangle in rectangles:
            self.add(rectangle)

    def add(self, rectangle: Rectangle) -> None:
        """Add a rectangle that starts inside the picture, and give it the next number."""
        bit, (left, top, right, bottom) = 1 << len(self._rectangles), rectangle
        for bands, start, stop in ((self._columns, left, right), (self._rows, top, bottom)):
            for band in range(start // _BAND, min(stop // _BAND + 1, len(bands))):
                bands[band] |= bit
        self._rectangles.append(rectangle)

    def overlaps(self, rectangle: Rectangle) -> Iterator[tuple[int, int]]:
        """Yield the number of each rectangle that this one overlaps, in order, with the area that they share."""
        left, top, right, bottom = rectangle
        in_columns = reduce(or_, self._columns[left // _BAND : right // _BAND + 1])
        near = in_columns & reduce(or_, self._rows[top // _BAND : bottom // _BAND + 1])
        while near:
            lowest_bit = near & -near
            near, number = near ^ lowest_bit, lowest_bit.bit_length() - 1
            x1, y1, x2, y2 = self._rectangles[number]
            if x1 < right and left < x2 and y1 < bottom and top < y2:
                yield number, (min(right, x2) - max(left, x1)) * (min(bottom, y2) - max(top, y1))


class _Candidate(NamedTuple):
    """A possible place for a label, and what it would hide."""

    is_bad: bool
    cost: float
    place: Rectangle
    hides: dict[int, float]  # the fraction that it hides of each object, by index


class LabelPlacer:
    """The labels placed so far on a picture of `size` (width, height), whose objects are in `boxes`."""

    def __init__(self, boxes: Sequence[Rectangle], size: tuple[int, int]) -> None:
        self._size, self._objects, self._labels = size, RectangleIndex(size, boxes), RectangleIndex(size)
        self._areas = [(right - left) * (bottom - top) for left, top, right, bottom in boxes]
        self._hidden = [0.0] * len(boxes)
        self._area_left = _MAX_PICTURE_FRACTION * size[0] * size[1]

    @property
    def is_full(self) -> bool:
        """Return True if the labels already cover as much of the picture as is allowed."""
        return self._area_left <= 0

    def place(self, size: tuple[int, int], anchor: Rectangle, force: bool = False) -> Rectangle | None:
        """Reserve and return the best place for a label next to `anchor`.

        Return None if every place hides too much. With `force`, always return a place.
        """
        if not force and (size[0] > self._size[0] or size[1] > self._size[1]):
            return None
        best: _Candidate | None = None
        for number, place in enumerate(self._places(size, anchor)):
            if best and not best.is_bad and best.cost <= _POSITION_PENALTY * number:
                break  # no later place can be better
            candidate = self._evaluate(place, _POSITION_PENALTY * number, force)
            if candidate and (not best or candidate[:2] < best[:2]):
                best = candidate
        if not best:
            return None
        self._labels.add(best.place)
        for index, share in best.hides.items():
            self._hidden[index] += share
        self._area_left -= size[0] * size[1]
        return best.place

    def _evaluate(self, place: Rectangle, cost: float, may_be_bad: bool) -> _Candidate | None:
        """Return a place with its cost, or None if it is bad and that is not allowed.

        A place is bad if it overlaps another label, or hides too much of an object.
        """
        label_overlap = sum([area for _, area in self._labels.overlaps(place)])
        is_bad, hides = label_overlap > 0, {}
        for index, area in self._objects.overlaps(place):
            if is_bad and not may_be_bad:
                break
            hides[index] = area / self._areas[index]
            is_bad |= hides[index] + self._hidden[index] > MOST_HIDDEN
        cost += sum(hides.values()) + label_overlap / ((place[2] - place[0]) * (place[3] - place[1]))
        return _Candidate(is_bad, cost, place, hides) if may_be_bad or not is_bad else None

    def _places(self, size: tuple[int, int], anchor: Rectangle) -> Iterator[Rectangle]:
        """Yield the possible places, best first: above the box, inside its top, below it, and inside its bottom."""
        (width, height), (left, top, right, bottom) = size, anchor
        has_room_inside = right - left >= width and bottom - top > 2 * height
        for y in [top - height, top, bottom, bottom - height] if has_room_inside else [top - height, bottom]:
            for x in (left, right - width):
                x, y = max(min(x, self._size[0] - width), 0), max(min(y, self._size[1] - height), 0)
                yield x, y, x + width, y + height
