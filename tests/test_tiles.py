"""`tiles`, `decode --tiles`, and pairing a stream with `--images`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import scenes
from detectpp import Detections
from detectpp.io.detections import rle
from detectpp.tiling.mosaic import TileJoiner
from detectpp.tiling.windows import windows_for
from helpers import flat_v8, npy

TRUTH = [[100, 100, 160, 180], [400, 300, 800, 600], [900, 20, 1000, 90]]
WINDOWS = [[0, 0, 640, 640], [360, 0, 1000, 640], [0, 60, 640, 700], [360, 60, 1000, 700]]
DECODE = "decode -m yolov8 --tiles t/tiles.json"
ONE = flat_v8((320, 320, 100, 100, 0, 0.9))


@pytest.fixture
def frames(cli):
    """A photo, its tiles, and what a detector would say of each."""
    Image.fromarray(np.random.default_rng(0).integers(0, 99, (700, 1000, 3), np.uint8)).save("big.bmp")
    cli("tiles big.bmp --size 640 --overlap 128 -o t")
    scene, tensors = scenes.seen(TRUTH, WINDOWS), []
    for tile, window in enumerate(WINDOWS):
        boxes = scene.boxes[scene.tiles == tile] - window[:2] * 2
        tensors.append(flat_v8(*[(*(box[:2] + box[2:]) / 2, *(box[2:] - box[:2]), 0, 0.9) for box in boxes]))
    return tensors


def boxes_of(record):
    return sorted(row["box"] for row in record["detections"])


def test_the_crops_sort_as_their_windows(frames, cli):
    assert json.loads(Path("t/tiles.json").read_text()) == WINDOWS
    with Image.open("big.bmp") as photo:
        for path, window in zip(sorted(Path("t").glob("*.png")), WINDOWS, strict=True):
            with Image.open(path) as crop:
                assert crop.tobytes() == photo.crop(window).tobytes()
    assert "other windows" in cli("tiles big.bmp --size 320 -o t", status=2).err
    assert "no step" in cli("tiles big.bmp --size 64 --overlap 64 -o u", status=2).err


def test_a_small_photo_is_one_tile_and_an_exact_fit_has_no_spare():
    assert windows_for((300, 500), (640, 640), 128).tolist() == [[0, 0, 500, 300]]
    assert windows_for((640, 1152), (640, 640), 128).tolist() == [[0, 0, 640, 640], [512, 0, 1152, 640]]


def test_files_a_batch_and_a_pipe_give_one_record(frames, cli):
    for at, tensor in enumerate(frames):
        np.save(f"t/big_{at}.npy", tensor)
    np.save("batch.npy", np.vstack(frames))
    for done in (cli(DECODE, "t"), cli(DECODE, "batch.npy"), cli(DECODE, "- --device cpu", stdin=npy(*frames))):
        (record,) = done.records
        assert (record["width"], record["height"], boxes_of(record)) == (1000, 700, TRUTH)
    assert len(cli(DECODE, "t --max-detections 2").rows) == 2
    cli(DECODE, "t --image big.bmp -o drawn.png")
    with Image.open("drawn.png") as drawn:
        assert drawn.size == (1000, 700) and np.asarray(drawn)[450, 795:803].max() > 99


def test_batches_may_straddle_photos(frames, cli):
    both = np.vstack(frames * 2)
    records = cli(DECODE, "-", stdin=npy(both[:3], both[3:6], both[6:])).records
    assert [(record["image"], boxes_of(record)) for record in records] == [(0, TRUTH), (1, TRUTH)]


def test_a_wrong_count_is_an_error_that_keeps_finished_photos(frames, cli):
    short = cli(DECODE, "-", stdin=npy(*frames[:3]), status=2)
    assert "4 windows, but the tensors hold 3 frames" in short.err and not short.out
    assert "hold 5 frames" in cli(DECODE, "- -o a.json", stdin=npy(*frames, frames[0]), status=2).err
    assert [boxes_of(record) for record in json.loads(Path("a.partial.json").read_text())] == [TRUTH]
    assert "cut from" in cli(DECODE, "- --image t/big_0000.png", stdin=npy(*frames), status=2).err


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", "[[0, 0, 9]]", "[[0, 0, 0, 9]]", "[[0, 0, NaN, 9]]", '[[0, 0, "9", 9]]']
)
def test_a_bad_list_of_windows_is_refused(cli, text):
    Path("w.json").write_text(text)
    assert cli("decode - -m yolov8 --tiles w.json", stdin=npy(ONE), status=2).err.startswith("detectpp: w.json: ")


def joined(*views):
    """One object, in two tiles of 100 by 100 that share 20 columns."""
    mosaic = TileJoiner(np.array([[0, 10, 100, 110], [80, 10, 180, 110]]), (110, 180))
    for box, more in views:
        mosaic.add(
            Detections(np.array([box], np.float32), np.ones(1, np.float32), np.zeros(1, np.int32), ["a"], **more)
        )
    return mosaic.joined(device="numpy")


def test_keypoints_and_masks_are_pieced_together():
    left, right = np.zeros((2, 1, 100, 100), bool)
    left[0, 20:40, 50:], right[0, 20:40, :70] = True, True
    found = joined(
        ([50, 20, 100, 40], {"masks": left, "keypoints": np.array([[[60, 30, 0.8], [100, 30, 0.9]]], np.float32)}),
        ([0, 20, 70, 40], {"masks": right, "keypoints": np.array([[[3, 30, 0.1], [60, 30, 0.7]]], np.float32)}),
    )
    assert found.xyxy.tolist() == [[50, 30, 150, 50]]
    np.testing.assert_allclose(found.keypoints, [[[60, 40, 0.8], [140, 40, 0.7]]])
    assert found.masks.shape == (1, 110, 180) and found.masks[0, 30:50, 50:150].all() and found.masks.sum() == 2000


def test_oriented_boxes_are_pieced_together():
    found = joined(
        ([50, 20, 100, 40], {"obb": np.array([[75, 30, 50, 20, 0]], np.float32)}),
        ([0, 20, 70, 40], {"obb": np.array([[35, 30, 20, 70, np.pi / 2]], np.float32)}),
    )
    np.testing.assert_allclose(found.obb, [[100, 40, 20, 100, np.pi / 2]], atol=1e-4)


@pytest.mark.parametrize(
    ("model", "channels", "field"),
    [("yolov8-pose", 116, "keypoints"), ("yolov8-obb", 80, "obb"), ("yolov8-seg", 176, "mask")],
)
def test_a_model_keeps_its_shapes_in_the_photo(cli, model, channels, field):
    rng = np.random.default_rng(0)
    tensors = [rng.standard_normal((1, channels, 8 >> at, 8 >> at), np.float32) for at in range(3)]
    tensors += [rng.standard_normal((1, 32, 16, 16), np.float32)] * (field == "mask")
    np.savez("x.npz", *tensors)
    Path("w.json").write_text("[[100, 200, 164, 264]]")
    run = f"decode x.npz -m {model} --values logits --force --score 0.8"
    alone, tiled = ([row[field] for row in cli(run, more).rows] for more in ("--image-size 64", "--tiles w.json"))
    assert len(tiled) == len(alone) > 0
    if field == "mask":
        assert tiled[0]["size"] == [264, 164]
        for own, moved in zip(alone, tiled, strict=True):
            np.testing.assert_array_equal(rle.cropped(own)[2], rle.cropped(moved)[2])
    else:
        shift = [100, 200, 0, 0, 0][: np.shape(alone)[-1]]
        np.testing.assert_allclose(tiled, np.add(alone, shift), atol=1e-3)


@pytest.fixture
def photos(cli):
    Path("p").mkdir()
    for name, width in (("f1", 100), ("f2", 200), ("f10", 300)):
        Image.new("RGB", (width, 100)).save(f"p/{name}.png")


def test_a_stream_takes_photos_in_natural_order(photos, cli):
    records = cli("decode - -m yolov8 --images p", stdin=npy(np.vstack([ONE, ONE]), ONE)).records
    assert [(one["source"], one["width"]) for one in records] == [("f1.png", 100), ("f2.png", 200), ("f10.png", 300)]


def test_a_stream_takes_annotated_images_as_they_are_listed(cli):
    images = [{"id": id, "file_name": f"{id}.jpg", "width": 64, "height": 64} for id in (9, 4)]
    Path("a.json").write_text(json.dumps({"images": images}))
    done = cli("decode - -m yolov8 --images a.json --format coco", stdin=npy(ONE, ONE))
    assert [row["image_id"] for row in json.loads(done.out)] == [9, 4]


@pytest.mark.parametrize(
    ("count", "message", "kept"), [(2, "after 2 of the 3 photos", 2), (4, "more frames than the 3", 3)]
)
def test_a_stream_needs_a_frame_for_each_photo(photos, cli, count, message, kept):
    assert message in cli("decode - -m yolov8 --images p -o a.json", stdin=npy(*[ONE] * count), status=2).err
    assert len(json.loads(Path("a.partial.json").read_text())) == kept and not Path("a.json").exists()
