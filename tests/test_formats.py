"""Each format writes keypoints, angles and masks or refuses them, and keeps images apart."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from detectpp.io.detections import rle
from detectpp.io.detections.polygons import outline
from helpers import flat_v8

MASK = np.zeros((50, 100), bool)
MASK[10:30, 20:40] = MASK[35:50, 90:100] = True
MASK[15:20, 25:30] = False
EXTRAS = {"keypoints": [[25, 10, 1], [50, 25, 0.25]], "obb": [50, 25, 20, 10, 0.5], "mask": rle.encode(MASK)}


def stored(*extras, **more):
    row = {"class_id": 2, "score": 0.5, "box": [20, 10, 100, 50], **{key: EXTRAS[key] for key in extras}, **more}
    return json.dumps({"width": 100, "height": 50, "detections": [row]}).encode() + b"\n"


def filled(polygon, shape):
    """The pixels whose centres are inside the polygon, by counting the edges that a ray to the right crosses."""
    y, x = np.indices(shape) + 0.5 + 1e-3  # the nudge keeps the centres off the cuts that join pieces
    x, inside = x + 1e-4 * np.pi, np.zeros(shape, bool)
    for (x1, y1), (x2, y2) in zip(polygon, np.roll(polygon, 1, axis=0), strict=True):
        if y1 != y2:
            inside ^= ((y1 > y) != (y2 > y)) & (x < x1 + (y - y1) * (x2 - x1) / (y2 - y1))
    return inside


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=20)))
def test_a_polygon_fills_to_its_mask(mask):
    np.testing.assert_array_equal(filled(outline(mask), mask.shape), mask)


def test_yolo_text_has_a_polygon_for_a_mask(cli):
    class_id, *values = cli("nms - --format yolo", stdin=stored("mask")).out.split()
    points = np.array(values, float).reshape(-1, 2)
    assert class_id == b"2" and points.min() >= 0 and points.max() <= 1 and len(points) < 40
    np.testing.assert_array_equal(filled(points * (100, 50), MASK.shape), MASK)


def test_an_empty_mask_is_written_as_its_box(cli):
    line = cli("nms - --format yolo", stdin=stored(mask=rle.encode(MASK & False))).out
    assert list(map(float, line.split())) == [2, 0.2, 0.2, 1, 0.2, 1, 1, 0.2, 1]


@pytest.mark.parametrize(
    ("given_row", "values"),
    [
        (stored(), [0.6, 0.6, 0.8, 0.8]),
        (stored("keypoints"), [0.6, 0.6, 0.8, 0.8, 0.25, 0.2, 2, 0, 0, 0]),
        (stored(keypoints=[[25, 10]]), [0.6, 0.6, 0.8, 0.8, 0.25, 0.2, 2]),
        (stored(obb=[50, 25, 20, 10, np.pi / 2]), [0.45, 0.7, 0.55, 0.7, 0.55, 0.3, 0.45, 0.3]),
    ],
    ids=["box", "keypoints", "keypoints without visibility", "oriented"],
)
def test_yolo_text_has_a_score_only_if_asked(cli, given_row, values):
    for option, score in (("", []), ("--with-scores", [0.5])):
        assert list(map(float, cli("nms - --format yolo", option, stdin=given_row).out.split())) == [2, *values, *score]


@pytest.mark.parametrize("other", ["keypoints", "obb"])
def test_yolo_text_refuses_a_mask_with_more(cli, other):
    assert "cannot hold masks with" in cli("nms - --format yolo", stdin=stored("mask", other), status=2).err


@pytest.mark.parametrize(("extra", "word"), [("keypoints", "keypoints"), ("obb", "angles"), ("mask", "masks")])
def test_npy_refuses_what_it_cannot_hold(cli, extra, word):
    error = cli("nms - -o a.json -o a.npy", stdin=stored(extra), status=2).err
    assert f"would lose the {word}" in error and "--boxes-only" in error and not list(Path().iterdir())
    (rows,) = cli("nms - --format npy --boxes-only", stdin=stored(extra)).arrays
    assert rows.tolist() == [[0, 2, 0.5, 20, 10, 100, 50]]


def test_coco_holds_everything(cli):
    (row,) = json.loads(cli("nms - --format coco", stdin=stored(*EXTRAS, track_id=7)).out)
    assert (row["rbox"], row["segmentation"], row["track_id"]) == (EXTRAS["obb"], EXTRAS["mask"], 7)
    assert row["keypoints"] == [25, 10, 1, 50, 25, 0.25]


def test_csv_holds_everything_even_after_an_empty_image(cli):
    text = cli("nms - --format csv", stdin=b"[]\n" + stored(*EXTRAS) + b"[]\n").out.decode()
    (row,) = csv.DictReader(io.StringIO(text))
    assert (row["image"], row["radians"], row["k1_v"], json.loads(row["mask"])) == ("1", "0.5", "0.25", EXTRAS["mask"])


def test_a_table_sums_up_keypoints_and_masks(cli):
    *_, header, row = cli("nms - --format table", stdin=stored(*EXTRAS)).out.decode().splitlines()
    assert header.split()[-4:] == ["degrees", "keypoints", "mask", "pixels"]
    assert row.split()[-5:] == ["28.6", "1", "of", "2", "525"]


def data_set(*photos):
    for name in photos:
        for file in (photo := Path("photos", name), dump := Path("dumps", name).with_suffix(".npy")):
            file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 32)).save(photo)
        np.save(dump, flat_v8((320, 320, 90, 90, 0, 0.9)))


@pytest.mark.parametrize(
    ("stems", "ids"),
    [("1 a", [1, "a"]), ("01 1 2", ["01", "1", 2]), ("a b", [0, 1]), ("007 12", [7, 12])],
)
def test_photos_never_share_an_image_id(cli, stems, ids):
    data_set(*(f"{stem}.jpg" for stem in stems.split()))
    for photos in ("--images photos", " ".join(f"--image photos/{stem}.jpg" for stem in stems.split())):
        rows = json.loads(cli("decode dumps -m yolov8 --format coco", photos).out)
        assert [row["image_id"] for row in rows] == ids


def test_two_images_never_share_an_image_id(cli):
    data_set("x/1.jpg", "y/1.jpg")
    command = "decode dumps/x dumps/y -m yolov8 --format coco --image photos/x/1.jpg"
    assert [row["image_id"] for row in json.loads(cli(command, "--image photos/y/1.jpg").out)] == [0, 1]
    assert [row["image_id"] for row in json.loads(cli(command).out)] == [1, 1]
    for image in (0, 5):
        twice = 2 * (json.dumps({"image": image, "detections": []}) + "\n").encode()
        assert f"both have image_id {image}" in cli("nms - --format coco", stdin=twice, status=2).err


@pytest.mark.parametrize("suffix", ["avif", "AVIF", "jfif", "jp2", "tga", "qoi"])
def test_a_folder_may_hold_any_photo_that_pillow_reads(cli, suffix):
    data_set(f"a.{suffix}", "b.jpg", f"b.{suffix}")
    records = cli("decode dumps -m yolov8 --images photos -o - -o drawn/").records
    assert [(record["width"], record["height"]) for record in records] == [(64, 32)] * 2
