"""The index of boxes misses none, and keeps the work of drawing and comparing linear."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import awkward
from detectpp import Detections
from detectpp.comparison import closest
from detectpp.comparison.boxes import Tolerances, match_boxes
from detectpp.core import geometry
from detectpp.core.neighbours import BoxIndex, BoxTree, ordered_corners
from detectpp.core.overlap import overlaps
from detectpp.drawing.placing import RectangleIndex
from detectpp.io.detections.records import Record
from helpers import annotate

BOXES = st.tuples(*[st.floats(allow_nan=False, width=32) | st.integers(-40, 40)] * 4)


@given(st.lists(BOXES, max_size=30), BOXES)
def test_every_box_that_touches_is_found(boxes, query):
    corners = np.sort(np.array([query, *boxes], float).reshape(-1, 2, 2), 1)
    touches = ((corners[1:, 0] <= corners[0, 1]) & (corners[1:, 1] >= corners[0, 0])).all(1)
    assert set(np.flatnonzero(touches)) <= set(BoxIndex(boxes).near(query))


@pytest.mark.parametrize("kind", awkward.KINDS)
def test_a_tree_finds_every_box_that_touches_once(kind):
    boxes = awkward.boxes_and_scores(kind, 1500)[0]
    tree, corners = BoxTree(boxes), ordered_corners(boxes)
    for query in corners[::15]:
        touches = ((corners[:, :2] <= query[2:]) & (corners[:, 2:] >= query[:2])).all(1)
        assert (np.bincount(tree.near(query.tolist()), minlength=1500)[touches] == 1).all()


def test_the_overlaps_of_a_label_are_all_found():
    rng = np.random.default_rng(0)
    corners = rng.integers(0, (200, 130), (300, 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 90, (300, 2))])
    index = RectangleIndex((200, 130), boxes.tolist())
    for box in boxes:
        areas = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
        assert list(index.overlaps(box.tolist())) == [(number, areas[number]) for number in np.flatnonzero(areas)]


def scattered(count):
    random, side = np.random.default_rng(0), round(40 * count**0.5)
    corners = random.uniform(0, side, (count, 2))
    xyxy = np.hstack([corners, corners + random.uniform(8, 40, (count, 2))], dtype=np.float32)
    xyxy[0] = 0, 0, side, side
    return Detections(xyxy, random.random(count, np.float32), np.zeros(count, np.int32), ["thing"] * count), side


@pytest.mark.slow
def test_drawing_ten_times_the_boxes_is_about_ten_times_the_work(monkeypatch):
    looked_at, initialise = [], RectangleIndex.__init__

    class Counting(list):
        def __getitem__(self, number):
            looked_at[-1] += 1
            return super().__getitem__(number)

    def counting(index, *arguments):
        initialise(index, *arguments)
        index._rectangles = Counting(index._rectangles)

    monkeypatch.setattr(RectangleIndex, "__init__", counting)
    for count in (2000, 20_000):
        found, side = scattered(count)
        looked_at.append(0)
        annotate(Image.new("RGB", (side, side)), found)
    assert 0 < looked_at[1] < 14 * looked_at[0]


def record(boxes, scores, classes=None, obb=None):
    classes = np.zeros(len(boxes), np.int32) if classes is None else classes.astype(np.int32)
    return Record(0, None, Detections(boxes, scores, classes, [str(one) for one in classes], obb=obb))


@pytest.mark.parametrize("layout", ["scattered", "pile"])
def test_comparing_ten_times_the_boxes_is_far_from_a_hundred_times_the_work(layout, monkeypatch):
    pairs = []

    def counting(boxes, others):
        pairs[-1] += len(boxes) * len(others)
        return overlaps(boxes, others)

    monkeypatch.setattr(closest, "overlaps", counting)
    for count in (2000, 20_000):
        pairs.append(0)
        ours = record(*awkward.pile(count)) if layout == "pile" else Record(0, None, scattered(count)[0])
        matches = match_boxes(ours, record(ours.found.xyxy + np.float32(0.05), ours.found.scores), Tolerances())
        assert [match.kind for match in matches] == ["same"] * count
    assert 0 < pairs[1] < (30 if layout == "pile" else 14) * pairs[0]


@pytest.mark.slow
@pytest.mark.parametrize("are_identical", [False, True])
def test_comparing_a_pile_takes_little_memory(are_identical):
    """A list of its pairs would take over 200 MB."""
    a, b = (record(*awkward.pile(2000, seed)) for seed in (1, 2))
    if are_identical:
        a.found.xyxy[:] = b.found.xyxy[:] = 0
    tracemalloc.start()
    try:
        assert len(match_boxes(a, b, Tolerances())) == 2000
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


def pairs_by_definition(a, b, least):
    """Every pair is listed, and they are taken in order."""
    ours, theirs = (a.xyxy, b.xyxy) if a.obb is None else (a.obb, b.obb)
    with np.errstate(all="ignore"):
        ious = np.array([np.where((theirs == box).all(1), 1, overlaps(box, theirs)) for box in ours])
    rows, columns = np.nonzero((ious >= least) & (ious > 0))
    drifts, differ = np.abs(b.scores[columns] - a.scores[rows]), a.class_ids[rows] != b.class_ids[columns]
    order, pairs, taken = np.lexsort((drifts, -ious[rows, columns], differ)), {}, set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return [(row, column, ious[row, column]) for row, column in pairs.items()]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*awkward.KINDS, "pile", "oriented"])
@pytest.mark.parametrize("least", [0, 0.5, 0.95])
def test_the_closest_pairs_are_taken_first(kind, least):
    """Whole pixels and few scores make many ties."""
    random, sides = np.random.default_rng(0), []
    boxes = awkward.boxes_and_scores(kind, 600)[0] if kind in awkward.KINDS else awkward.pile(600)[0]
    for count in (600, 500):
        own = random.permutation(boxes + random.integers(0, 2, (600, 1)))[:count].round().astype(np.float32)
        obb = np.hstack([own[:, :2] * 9, own[:, 2:] - 270, own[:, :1]]) if kind == "oriented" else None
        sides.append(
            record(own, random.choice(np.float32([0.2, 0.5, 0.8, np.nan]), count), random.integers(0, 2, count), obb)
        )
    matches = match_boxes(*sides, Tolerances(match_iou=least))
    expected = pairs_by_definition(sides[0].found, sides[1].found, least)
    assert [(match.a, match.b, match.iou) for match in matches if match.iou is not None] == expected != []


def test_oriented_boxes_can_pair_without_touching():
    def one(x):
        obb = np.float32([[x, 0, 15, 15, 0]])
        return Record(0, None, Detections(geometry.enclosing_boxes(obb), np.ones(1), np.int32([0]), ["a"], obb=obb))

    (match,) = match_boxes(one(8), one(24), Tolerances(match_iou=0.05))
    assert match.kind == "drifted"
