"""Which arrays and files make a frame, and dumps as SDKs write them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import flat_v8, npy


def split_frame(x):
    """A frame with one box whose centre is at `x`."""
    rows = flat_v8((x, 50, 20, 10, 1, 0.9), classes=3, rows=2100)
    return {"boxes": rows[:, :4], "scores": rows[:, 4:]}


def save(pattern, photos=(1, 2, 10), skip=()):
    for photo in photos:
        for role, tensor in split_frame(10 * photo + 10).items():
            if (photo, role) not in skip:
                file = Path("dumps", pattern.format(photo=photo, role=role))
                file.parent.mkdir(exist_ok=True, parents=True)
                np.save(file, tensor) if file.suffix == ".npy" else tensor.tofile(file)


def lefts(result):
    return [[row["box"][0] for row in record["detections"]] for record in result.records]


PATTERNS = ["{photo:04}_{role}.npy", "{role}_{photo}.npy", "img-{photo}.jpg.{role}.npy", "Result_{photo}/{role}.npy"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_files_are_grouped_by_their_photos(cli, pattern):
    save(pattern)
    assert lefts(cli("decode dumps -m yolov8")) == [[10], [20], [100]]


@pytest.mark.slow
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("skip", [[(1, "boxes"), (2, "scores")], [(2, "boxes"), (10, "scores")], [(1, "scores")]])
def test_files_of_different_photos_are_never_joined(cli, pattern, skip):
    save(pattern, skip=skip)
    result = cli("decode dumps -m yolov8 -q", status=2)
    assert lefts(result) == ([[10]] if "/" in pattern and skip[0][0] == 2 else [])


def test_two_files_named_for_two_photos_are_no_frame(cli):
    save(PATTERNS[0], photos=(1, 2), skip=[(1, "boxes"), (2, "scores")])
    assert "named for different photos" in cli("decode dumps -m yolov8", status=2).err


def test_a_folder_of_folders_is_a_frame_each_named_by_its_folder(cli):
    save("Result_{photo}/model/{role}.raw")
    records = cli("decode dumps -m yolov8 --shape 1,3,2100 --shape 1,4,2100").records
    assert [(each["source"], each["detections"][0]["box"][0]) for each in records] == [
        ("Result_1", 10),
        ("Result_2", 20),
        ("Result_10", 100),
    ]
    Path("photos").mkdir()
    for number in (1, 2, 10):
        Image.new("RGB", (640, 640)).save(f"photos/Result_{number}.png")
    assert lefts(cli("decode dumps -m yolov8 --shape 1,3,2100 --shape 1,4,2100 --images photos")) == [[20], [40], [200]]


def test_a_model_file_describes_tensors_by_name(cli):
    """Two headerless tensors of one size, with a scale each."""
    rows = flat_v8((40, 50, 20, 10, 1, 0.75), classes=4, rows=2100)
    Path("dumps").mkdir()
    (rows[:, :4] / 2 + 3).astype(np.uint8).tofile("dumps/0007_net_conv9.bin")
    (rows[:, 4:] * 256 - 128).astype(np.int8).tofile("dumps/0007_net_conv10.bin")
    Path("m.toml").write_text(
        'version = 2\nbase = "yolov8"\n[tensors]\n'
        '"net/conv10" = { shape = [1, 4, 2100], dtype = "int8", quant = [0.00390625, -128] }\n'
        '"net/conv9" = { shape = [1, 4, 2100], dtype = "uint8", quant = [2, 3] }\n'
    )
    (row,) = cli("decode dumps -m m.toml").rows
    assert (row["box"], row["score"]) == ([30, 45, 50, 55], 0.75)
    Path("dumps/0007_other.bin").write_bytes(bytes(8400))
    assert "none of the model's tensors" in cli("decode dumps -m m.toml", status=2).err


def test_a_frame_of_a_new_shape_is_judged_afresh(cli):
    pixels, fractions = flat_v8((50, 50, 20, 10, 1, 0.9)), flat_v8((0.5, 0.5, 0.25, 0.25, 1, 0.9), rows=2100)
    assert lefts(cli("decode -", stdin=npy(pixels, fractions, pixels))) == [[40], [120], [40]]


def test_lists_of_any_length_are_a_stream(cli):
    rows = np.float32([[0, 10, 10, 50, 60, 3, 0.9], [0, 70, 10, 90, 60, 0, 0.8], [1, 30, 10, 90, 60, 0, 0.7]])
    assert lefts(cli("decode - -m yolov7", stdin=npy(rows[:1], rows[:0], rows))) == [[10], [], [10, 70], [30]]


def test_an_archive_between_single_files_leaves_their_frames_alone(cli):
    frames = [flat_v8((100 + 50 * number, 200, 40, 20, 3, 0.9)) for number in range(5)]
    files = ["0.npy", "1.npy", "2.npz", "3.npy", "4.npy"]
    for file, frame in zip(files, frames, strict=True):
        (np.savez if file.endswith("z") else np.save)(file, frame)
    records = cli("decode -m yolov8", *files).records
    assert [record["detections"][0]["box"][0] for record in records] == [80, 130, 180, 230, 280]
