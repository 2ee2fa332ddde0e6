"""Joining the views that several tiles have of one object.

Two tiles see the same thing where they overlap. So two views of one object are alike once both are cut down to that
part of the photo, however little of the object is there. Pairs are taken in turn, most alike first. A pair unites its
boxes' groups, unless one tile has a box in both: those are different objects.
"""

import numpy as np

from detectpp.core.array_types import Array
from detectpp.core.neighbours import BoxIndex
from detectpp.devices.plans import Join

SLACK_PX, SLACK_SHARE = np.float32(2), np.float32(0.05)
"""How far a detector may misplace a side: some pixels, and a share of the box's length."""
LEAST_FIT = np.float32(0.5)
"""The share of their length that two views must have in common, in both x and y."""
SLIVER_PX = np.float32(4)
"""A mismatch that every pair is taken to have, so that slivers, which show little, rank low."""
DIAGONAL_WEIGHT = np.float32(0.25)
"""Diagonal tiles share only a corner, where all large objects look alike, so their pairs rank low too."""


def join(
    plan: Join, boxes: Array, classes: Array, tiles: Array, windows: Array, _by_tile: Array
) -> tuple[Array, Array, Array]:
    """Each box's group, named by its first box; and at that box, the group's box and the row of a whole view, or -1."""
    groups, members = np.arange(plan.count), {row: [row] for row in range(plan.count)}
    windows = windows[tiles]
    for pair in _pairs(boxes, classes, tiles, windows):
        first, second = sorted(groups[pair].tolist())
        if set(tiles[members[first]].tolist()).isdisjoint(tiles[members[second]].tolist()):
            groups[members[second]] = first
            members[first] += members.pop(second)

    joined, whole_views = boxes.copy(), np.full(plan.count, -1)
    for first, rows in members.items():
        low, high = boxes[rows, :2].min(0), boxes[rows, 2:].max(0)
        holds_all = ((windows[rows, :2] < low) & (high < windows[rows, 2:])).all(1)
        whole_views[first] = whole = min(np.compress(holds_all, rows), default=-1)
        joined[first] = boxes[whole] if whole >= 0 else [*low, *high]
    return groups, joined, whole_views


def _pairs(boxes: Array, classes: Array, tiles: Array, windows: Array) -> Array:
    """`(P, 2)`: the rows that may be one object, most alike first."""
    slack = _slack(_size(boxes))
    reaches = np.hstack([boxes[:, :2] - slack, boxes[:, 2:] + slack]).tolist()
    index, earlier = BoxIndex(), []
    for row, reach in enumerate(reaches):
        near = np.array(index.near(reach), int)
        earlier.append(near[(tiles[near] != tiles[row]) & (classes[near] == classes[row])])
        index.add(reach)
    a, b = np.concatenate(earlier), np.repeat(np.arange(len(boxes)), [len(near) for near in earlier])
    alike = _likeness(boxes[a], windows[a], boxes[b], windows[b])
    order = np.lexsort((b, a, -alike))
    return np.column_stack([a, b])[order[alike[order] > 0]]


def _likeness(a: Array, a_window: Array, b: Array, b_window: Array) -> Array:
    """How alike boxes are in the part of the photo that both tiles see, or 0 if they are not one object."""
    seen = _common_part(a_window, b_window)
    a_seen, b_seen, slack = _common_part(a, seen), _common_part(b, seen), _slack(np.maximum(_size(a), _size(b)))
    both = _common_part(a_seen, b_seen)
    shared = both[:, 2:] - both[:, :2]  # below 0 for a gap
    either = np.maximum(np.maximum(a_seen[:, 2:], b_seen[:, 2:]) - np.minimum(a_seen[:, :2], b_seen[:, :2]), 0)
    # Objects are not rectangles: the piece that is cut off in x may be shorter in y too, as a hand is than a person.
    a_length, b_length = _size(a_seen), _size(b_seen)
    may_be_shorter = _is_cut(a, a_window)[:, ::-1] & (a_length <= b_length)
    may_be_shorter |= _is_cut(b, b_window)[:, ::-1] & (b_length <= a_length)
    fits = shared + slack > LEAST_FIT * (either + slack)
    fits |= may_be_shorter & (shared > LEAST_FIT * np.minimum(a_length, b_length))
    alike = (either + slack) / (either + slack + (either - shared) + SLIVER_PX)
    are_diagonal = ((a_window[:, :2] != b_window[:, :2]) | (a_window[:, 2:] != b_window[:, 2:])).all(1)
    weight = np.where(are_diagonal, DIAGONAL_WEIGHT, np.float32(1))
    return np.where((fits & (seen[:, :2] <= seen[:, 2:])).all(1), alike[:, 0] * alike[:, 1] * weight, 0)


def _is_cut(boxes: Array, windows: Array) -> Array:
    """For x and y, whether each box reaches an inner edge of its tile."""
    slack = _slack(_size(boxes))
    return np.asarray((boxes[:, :2] - slack <= windows[:, :2]) | (boxes[:, 2:] + slack >= windows[:, 2:]))


def _common_part(a: Array, b: Array) -> Array:
    return np.hstack([np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:])])


def _size(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[:, 2:] - boxes[:, :2], 0))


def _slack(size: Array) -> Array:
    return np.asarray(SLACK_PX + SLACK_SHARE * size)
