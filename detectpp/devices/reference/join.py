"""Joins the detections that several tiles have of one object. Each such detection is a view of the object.

Two tiles see the same pixels where they overlap. So two views of one object are similar once both are cropped to that
region, however little of the object is in it. Pairs are taken in turn, the most similar first. A pair unites the groups
of its two boxes, unless one tile has a box in both groups: those are different objects.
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
"""A mismatch that every pair is taken to have, so that very thin views, which show little, rank low."""
DIAGONAL_WEIGHT = np.float32(0.25)
"""Diagonal tiles share only a corner, where all large objects look alike, so their pairs rank low too."""


def join(
    plan: Join, boxes: Array, classes: Array, tiles: Array, windows: Array, _by_tile: Array
) -> tuple[Array, Array, Array]:
    """Return each box's group, each group's box, and the row of a view that shows each group's whole object.

    A group is numbered by its first box, and its results are at that row. The last result is -1 if no view is whole.
    """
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
        contains_object = ((windows[rows, :2] < low) & (high < windows[rows, 2:])).all(1)
        whole_views[first] = whole = min(np.compress(contains_object, rows), default=-1)
        joined[first] = boxes[whole] if whole >= 0 else [*low, *high]
    return groups, joined, whole_views


def _pairs(boxes: Array, classes: Array, tiles: Array, windows: Array) -> Array:
    """Return `(P, 2)`: the pairs of rows that may be one object, the most similar first."""
    slack = _slack(_size(boxes))
    extents = np.hstack([boxes[:, :2] - slack, boxes[:, 2:] + slack]).tolist()
    index, earlier = BoxIndex(), []
    for row, extent in enumerate(extents):
        near = np.array(index.near(extent), int)
        earlier.append(near[(tiles[near] != tiles[row]) & (classes[near] == classes[row])])
        index.add(extent)
    a, b = np.concatenate(earlier), np.repeat(np.arange(len(boxes)), [len(near) for near in earlier])
    similarity = _similarity(boxes[a], windows[a], boxes[b], windows[b])
    order = np.lexsort((b, a, -similarity))
    return np.column_stack([a, b])[order[similarity[order] > 0]]


def _similarity(a: Array, a_window: Array, b: Array, b_window: Array) -> Array:
    """Return how similar the boxes are in the region that both tiles see, or 0 if they are not one object."""
    seen = _intersection(a_window, b_window)
    a_seen, b_seen, slack = _intersection(a, seen), _intersection(b, seen), _slack(np.maximum(_size(a), _size(b)))
    both = _intersection(a_seen, b_seen)
    shared = both[:, 2:] - both[:, :2]  # below 0 for a gap
    spanned = np.maximum(np.maximum(a_seen[:, 2:], b_seen[:, 2:]) - np.minimum(a_seen[:, :2], b_seen[:, :2]), 0)
    # Objects are not rectangles: a piece that is cut off in x, such as a person's hand, may be shorter in y too.
    a_length, b_length = _size(a_seen), _size(b_seen)
    may_be_shorter = _is_cut(a, a_window)[:, ::-1] & (a_length <= b_length)
    may_be_shorter |= _is_cut(b, b_window)[:, ::-1] & (b_length <= a_length)
    fits = shared + slack > LEAST_FIT * (spanned + slack)
    fits |= may_be_shorter & (shared > LEAST_FIT * np.minimum(a_length, b_length))
    similarity = (spanned + slack) / (spanned + slack + (spanned - shared) + SLIVER_PX)
    are_diagonal = ((a_window[:, :2] != b_window[:, :2]) | (a_window[:, 2:] != b_window[:, 2:])).all(1)
    weight = np.where(are_diagonal, DIAGONAL_WEIGHT, np.float32(1))
    return np.where((fits & (seen[:, :2] <= seen[:, 2:])).all(1), similarity[:, 0] * similarity[:, 1] * weight, 0)


def _is_cut(boxes: Array, windows: Array) -> Array:
    """Return True, separately for x and y, where a box reaches an inner edge of its tile."""
    slack = _slack(_size(boxes))
    return np.asarray((boxes[:, :2] - slack <= windows[:, :2]) | (boxes[:, 2:] + slack >= windows[:, 2:]))


def _intersection(a: Array, b: Array) -> Array:
    return np.hstack([np.maximum(a[:, :2], b[:, :2]), np.minimum(a[:, 2:], b[:, 2:])])


def _size(boxes: Array) -> Array:
    return np.asarray(np.maximum(boxes[:, 2:] - boxes[:, :2], 0))


def _slack(size: Array) -> Array:
    """Return how far a detector may misplace the side of a box of this size."""
    return np.asarray(SLACK_PX + SLACK_SHARE * size)
