"""Photos as people save them, drawing, and masks' run-length code."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image, ImageOps

from detectpp import Detections
from detectpp.drawing.colours import colour_of
from detectpp.drawing.lettering import lettered
from detectpp.io.detections import rle
from detectpp.io.media.photos import photo_at, read_pixels
from helpers import annotate

GREY = (np.arange(24 * 32).reshape(24, 32) // 4).astype(np.uint8)


def found(box, label="thing", **more):
    return Detections(np.float32([box]), np.float32([0.5]), np.int32([0]), [label], **more)


def inked(picture):
    return np.asarray(picture).any(2)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("P", "png"), ("LA", "png"), ("RGBA", "png"), ("I;16", "png"), ("CMYK", "jpg")]
)
def test_every_mode_gives_the_same_pixels(mode, suffix, tmp_path):
    image = Image.fromarray(GREY.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(GREY).convert(mode)
    image.save(file := tmp_path / f"photo.{suffix}", quality=100)
    np.testing.assert_allclose(np.asarray(read_pixels(str(file)), int), np.dstack([GREY] * 3), atol=2)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(GREY).save(file := tmp_path / f"photo.{suffix}", exif=exif)
    Image.fromarray(GREY).save(tmp_path / "exact.png", exif=exif)
    with Image.open(tmp_path / "exact.png") as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    assert photo_at(str(file)).size == expected.shape
    np.testing.assert_allclose(np.asarray(read_pixels(str(file)), int)[..., 0], expected, atol=4)


def test_a_size_needs_no_pixels(tmp_path):
    Image.fromarray(GREY).save(file := tmp_path / "photo.png")
    file.write_bytes(file.read_bytes()[:60])
    assert photo_at(str(file)).size == (24, 32)


@pytest.mark.parametrize("box", [(0, 0, 3, 3), (196, 96, 199, 99), (-50, -50, 2, 2), (198, -9e30, 9e30, 1)])
def test_a_label_stays_inside(box):
    photo = Image.new("RGB", (200, 100))
    inside = inked(annotate(photo, found((100, 50, 101, 51)))).sum()
    assert inked(annotate(photo, found(box))).sum() == pytest.approx(inside, abs=20)
    assert not inked(photo).any()


def test_lines_grow_with_the_photo():
    widths = [
        inked(annotate(Image.new("RGB", (side, side)), found((9, 9, side - 9, side - 9))))[side // 2].sum()
        for side in (500, 2000)
    ]
    assert widths == [4, 16]


def test_masks_keypoints_and_oriented_boxes_are_drawn():
    photo, mask = Image.new("RGB", (300, 300)), np.zeros((1, 300, 300), bool)
    mask[0, 100:150] = True
    tint = annotate(photo, found((50, 50, 250, 250), masks=mask)).getpixel((150, 120))
    assert tint == pytest.approx(np.multiply(colour_of(0), 0.45), abs=2)

    keypoints = np.zeros((1, 17, 3), np.float32)
    keypoints[0, [5, 7, 9]] = (100, 100, 1), (200, 100, 1), (200, 200, 0.1)
    ink = inked(annotate(photo, found((50, 50, 250, 250), keypoints=keypoints)))
    assert ink[100, 150] and not ink[150, 200]

    ink = inked(annotate(photo, found((79, 79, 221, 221), obb=np.float32([[150, 150, 100, 100, np.pi / 4]]))))
    assert ink[185, 185] and not ink[221, 221]


@pytest.mark.parametrize("values", [2, 3])
@pytest.mark.parametrize("count", [1, 4, 5, 6, 7, 17, 21])
def test_any_keypoints_get_dots_and_only_coco_gets_limbs(count, values):
    photo, box = Image.new("RGB", (500, 500)), (50, 50, 450, 450)
    turns = np.arange(count) * 2 * np.pi / count
    points = np.column_stack([250 + 150 * np.cos(turns), 250 + 150 * np.sin(turns), np.ones(count)]).astype(np.float32)
    picture = annotate(photo, found(box, keypoints=points[None, :, :values]))
    assert all(picture.getpixel((int(x), int(y))) == colour_of(0) for x, y, _ in points)
    rows, columns = np.nonzero(inked(picture) & ~inked(annotate(photo, found(box))))
    to_a_point = np.hypot(columns[:, None] - points[:, 0], rows[:, None] - points[:, 1]).min(1)
    assert (to_a_point.max() > 6) == (count == 17)


def test_landmarks_do_not_hide_a_small_face():
    photo, box = Image.new("RGB", (2000, 2000)), (100, 100, 140, 140)
    points = np.float32([[[113, 114], [127, 114], [120, 120], [114, 127], [126, 127]]])
    face = inked(annotate(photo, found(box, keypoints=points)))[108:132, 108:132]
    assert 0.05 < face.mean() < 0.35


def test_a_label_is_never_drawn_as_empty_boxes(caplog):
    assert lettered("café", "#0", 12, None)[0] in ("café", "cafe")
    assert lettered("\U00013000\U00012000", "#0", 12, None)[0] == "#0"
    assert "`font`" in caplog.text


def test_the_code_of_a_known_mask():
    mask = np.zeros((40, 3), bool)
    mask[2:39, 1] = mask[5:, 2] = True  # runs of 42, 37, 6 and 35; the fourth is stored as 35 - 37
    assert rle.encode(mask) == {"size": [40, 3], "counts": "Z1U16N"}


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=50)))
def test_masks_round_trip(mask):
    decoded = rle.decode(rle.encode(mask))
    np.testing.assert_array_equal(decoded, mask)


@pytest.mark.parametrize("values", [GREY / np.float32(255), GREY.astype(np.float32), GREY.astype(np.int32)])
def test_photos_that_do_not_say_their_range(values, tmp_path):
    Image.fromarray(values).save(file := tmp_path / "photo.tiff")
    np.testing.assert_array_equal(np.asarray(read_pixels(str(file)))[..., 0], GREY)


@given(arrays(bool, (2, 5, 7)))
def test_the_overlap_of_two_codes_is_that_of_their_masks(masks):
    either = masks.any(0).sum()
    assert rle.iou(*map(rle.encode, masks)) == (masks.all(0).sum() / either if either else 1)


@given(arrays(bool, (3, 5, 7)))
def test_the_union_of_codes_is_that_of_their_masks(masks):
    assert rle.union([rle.encode(mask) for mask in masks]) == rle.encode(masks.any(0))
