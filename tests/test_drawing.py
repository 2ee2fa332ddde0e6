"""Labels give way to objects, and the options of a picture."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from detectpp import Detections
from detectpp.drawing.colours import colour_of
from detectpp.drawing.style import Style
from detectpp.io.detections import rle
from helpers import annotate, npy

NO_LINES = Style(line_width=0)


def things(*boxes):
    count = len(boxes)
    return Detections(np.float32(boxes), np.linspace(0.9, 0.5, count), np.zeros(count, np.int32), ["person"] * count)


def ink(size, found, style=NO_LINES):
    return np.asarray(annotate(Image.new("RGB", size), found, style)).any(2)


@pytest.mark.parametrize(
    ("size", "side", "count"), [((640, 480), 40, 150), ((160, 120), 24, 12), ((3840, 2160), 20, 900)]
)
def test_labels_hide_little_of_any_object(size, side, count):
    corners = np.random.default_rng(0).integers(0, np.subtract(size, side) // (1, 3), (count, 2))
    found = things(*np.hstack([corners, corners + side - 1]))

    def most_hidden(style):
        labels = ink(size, found, style)
        assert labels.any()
        return max(labels[y : y + side, x : x + side].mean() for x, y in corners)

    assert most_hidden(NO_LINES) <= 0.15 < most_hidden(replace(NO_LINES, all_labels=True))


def test_text_is_sized_by_its_box_or_by_the_option():
    def height(side, style=NO_LINES):
        return ink((3840, 2160), things((500, 500, 500 + side, 500 + side)), style).any(1).sum()

    assert height(20) < height(200) < height(1000) and height(20) <= 20
    assert height(20, replace(NO_LINES, text_size=40)) == height(1000, replace(NO_LINES, text_size=40)) == 50


def test_a_label_loses_its_score_and_then_its_name():
    assert list(Style().wordings("traffic light", 0.5, 7)) == [
        "#7 traffic light 0.50",
        "#7 traffic light",
        "#7 traffic lig.",
        "#7 traff.",
        "#7",
    ]
    assert list(Style(caption=("score",)).wordings("cat", 0.5, 7)) == ["0.50"]
    assert 25 < ink((45, 200), things((5, 90, 40, 150))).any(0).sum() < 45


def drawn(cli, options, stored):
    Image.new("RGB", (200, 100)).save("photo.png")
    data = stored if isinstance(stored, bytes) else json.dumps(stored).encode()
    with Image.open(io.BytesIO(cli("draw - --image photo.png", options, stdin=data).out)) as picture:
        return np.asarray(picture)


def test_the_options_of_a_picture(cli):
    rows = [{"class_id": 3, "score": 1, "box": [x, 40, x + 50, 90]} for x in (10, 110)]
    tracked = [row | {"track_id": track} for row, track in zip(rows, (8, -1), strict=True)]
    for options, stored, colours in (
        ("", rows, (3, 3)),
        ("--colour-by instance", rows, (0, 1)),
        ("", tracked, (8, 3)),
        ("--color-by class", tracked, (3, 3)),
    ):
        assert list(map(tuple, drawn(cli, options, stored)[70, [10, 110]])) == list(map(colour_of, colours))
    bare = drawn(cli, "--caption none --line-width 5", rows).any(2)
    assert not bare[:40].any() and bare[70].sum() == 20
    assert not drawn(cli, "--caption id", rows)[:40].any() and drawn(cli, "--caption id", tracked)[:40].any()
    assert "--caption is 'name'" in cli("draw - --image photo.png --caption name", status=2).err


def test_a_stored_mask_is_drawn_as_one_in_memory_is(cli):
    masks = np.zeros((1, 100, 200), bool)
    masks[0, 50:80, 20:50] = masks[0, 60:70, 70:75] = True
    found = replace(things((10, 40, 90, 90)), masks=masks)
    row = {"class_id": 0, "label": "person", "score": 0.9, "box": [10, 40, 90, 90], "mask": rle.encode(masks[0])}
    np.testing.assert_array_equal(drawn(cli, "", [row]), annotate(Image.new("RGB", (200, 100)), found))


@pytest.mark.parametrize(
    ("rois", "options"),
    [
        ([[0, 20, 40, 80, 90], [-1, 0, 0, 9, 9]], ""),
        ([[20, 40, 80, 90]], ""),
        ([[0, 0.1, 0.4, 0.4, 0.9]], ""),
        ([[0, 10, 45, 40, 70]], "--input-size 100 --resize letterbox"),
    ],
    ids=["padded", "corners", "fractions", "input pixels"],
)
def test_rois_are_drawn(cli, rois, options):
    rows, columns = np.nonzero(drawn(cli, f"--caption none {options}", npy(np.float32(rois))).any(2))
    assert (columns.min(), rows.min(), columns.max(), rows.max()) == (20, 40, 80, 90)
    assert "ROIs have no scores" in cli("draw - --image photo.png -o a.json", stdin=npy(rois), status=2).err
