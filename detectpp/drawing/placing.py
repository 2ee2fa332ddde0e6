"""Where labels go: against their boxes, apart from each other, and off the objects."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from detectpp.core.array_types import Array
from detectpp.core.neighbours import BoxIndex

Rectangle: TypeAlias = tuple[int, int, int, int]
"""Left, top, right and bottom. The last two are just outside it."""

MOST_HIDDEN = 0.15
"""The share of any object's box that all the labels together may cover."""
_MOST_OF_PICTURE = 0.12
"""The share of the picture past which no more labels are added."""
_RELUCTANCE = 0.01
"""How much less a place must hide than the one before it, to be preferred. It keeps a video's labels steady."""


class _Option(NamedTuple):
    is_bad: bool
    cost: float
    place: Rectangle
    hides: dict[int, float]  # a share of each object


class LabelPlacer:
    """The labels placed so far on a picture of `size` (width, height), whose objects are in `boxes`."""

    def __init__(self, boxes: Array, size: tuple[int, int]) -> None:
        self._boxes: list[Rectangle] = boxes.tolist()
        self._size, self._objects = size, BoxIndex(self._boxes)
        self._areas = [max((right - left) * (bottom - top), 1) for left, top, right, bottom in self._boxes]
        self._hidden = [0.0] * len(boxes)
        self._labels: list[Rectangle] = []
        self._label_index = BoxIndex()
        self._room = _MOST_OF_PICTURE * size[0] * size[1]

    @property
    def is_full(self) -> bool:
        return self._room <= 0

    def place(self, size: tuple[int, int], anchor: Rectangle, insist: bool = False) -> Rectangle | None:
        """Take the best place for a label along `anchor`. If each hides too much, there is none, unless `insist`."""
        if not insist and (size[0] > self._size[0] or size[1] > self._size[1]):
            return None
        best: _Option | None = None
        for number, place in enumerate(self._places(size, anchor)):
            if best and not best.is_bad and best.cost <= _RELUCTANCE * number:
                break  # no later place can be better
            option = self._weigh(place, _RELUCTANCE * number, insist)
            if option and (not best or option[:2] < best[:2]):
                best = option
        if not best:
            return None
        self._labels.append(best.place)
        self._label_index.add(best.place)
        for at, share in best.hides.items():
            self._hidden[at] += share
        self._room -= size[0] * size[1]
        return best.place

    def _weigh(self, place: Rectangle, cost: float, may_be_bad: bool) -> _Option | None:
        """Return what a label would hide there. A place is bad if it has a label, or hides too much of an object."""
        clash = sum(_shared(place, self._labels[at]) for at in self._label_index.near(place))
        is_bad, hides = clash > 0, {}
        for at in self._objects.near(place):
            if is_bad and not may_be_bad:
                break
            hides[at] = _shared(place, self._boxes[at]) / self._areas[at]
            is_bad |= hides[at] + self._hidden[at] > MOST_HIDDEN
        cost += sum(hides.values()) + clash / _shared(place, place)
        return _Option(is_bad, cost, place, hides) if may_be_bad or not is_bad else None

    def _places(self, size: tuple[int, int], anchor: Rectangle) -> Iterator[Rectangle]:
        """Yield in order of preference: above the box, inside its top, below it, and inside its bottom."""
        (width, height), (left, top, right, bottom) = size, anchor
        has_room_inside = right - left >= width and bottom - top > 2 * height
        for y in [top - height, top, bottom, bottom - height] if has_room_inside else [top - height, bottom]:
            for x in (left, right - width):
                x, y = max(min(x, self._size[0] - width), 0), max(min(y, self._size[1] - height), 0)
                yield x, y, x + width, y + height


def _shared(a: Rectangle, b: Rectangle) -> int:
    """Return the area that two rectangles have in common."""
    return max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
