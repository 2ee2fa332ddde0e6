"""Labels and pictures that a user may have worked on are replaced only with `--overwrite`."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from helpers import PHOTO


def stored(names="abc", label="cat"):
    row = {"class_id": 0, "label": label, "score": 1, "box": [0, 0, 9, 9]}
    records = [{"source": f"{name}.png", "width": 20, "height": 20, "detections": [row]} for name in names]
    Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return "nms in.jsonl --format yolo -o"


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != "in.jsonl"}


@pytest.mark.parametrize("correction", ["0 0.5 0.5 0.1 0.1\n", ""])
@pytest.mark.parametrize("target", ["labels/", "labels/{stem}.txt"])
def test_corrected_labels_stop_the_run_before_anything_is_written(cli, target, correction):
    cli(stored("c"), target)
    written = Path("labels/c.txt").read_bytes()
    Path("labels/c.txt").write_text(correction)
    before = files()
    error = cli(stored("abc"), target, status=2).err
    assert "c.txt: exists, and differs" in error and "--overwrite" in error and files() == before
    cli(stored("abc"), target, "--overwrite")
    assert [Path(f"labels/{name}.txt").read_bytes() for name in "abc"] == [written] * 3


def test_one_label_file_is_kept_too(cli):
    Path("a.txt").write_text("mine")
    cli(stored("a"), "a.txt", status=2)
    assert files() == {Path("a.txt"): b"mine"}
    cli(stored("a"), "a.txt --overwrite")
    assert Path("a.txt").read_text().startswith("0 0.225")


def test_the_same_labels_may_be_written_again(cli):
    cli(stored("ab"), "labels/")
    Path("labels/a.txt").write_bytes(b"\xef\xbb\xbf" + Path("labels/a.txt").read_bytes().replace(b"\n", b"\r\n"))
    cli(stored("abc"), "labels/")
    assert Path("labels/c.txt").exists()


def test_a_failed_run_beside_old_labels_keeps_its_finished_ones(cli):
    cli(stored("a"), "labels/")
    command = stored("bc")
    Path("in.jsonl").write_text(Path("in.jsonl").read_text() + "damaged")
    assert "wrote 2 files in labels" in cli(command, "labels/", status=2).err
    assert sorted(file.name for file in Path("labels").iterdir()) == ["a.txt", "b.txt", "c.txt"]


@pytest.mark.parametrize("option", ["", "--overwrite"])
def test_the_classes_of_a_data_set_are_never_renamed(cli, option):
    cli(stored(), "labels/train/ --labels cat,dog")
    before = files()
    error = cli(stored(label="cow"), "labels/val/", option, status=2).err
    assert "calls class 0 'cat', and this run calls it 'cow'" in error and files() == before
    cli(stored(label="0"), "labels/val/", option)
    cli(stored(), "labels/test/ --labels cat,", option)
    assert yaml.safe_load(Path("data.yaml").read_text())["names"] == {0: "cat", 1: "dog"}


def test_tiles_replaces_no_other_picture(cli):
    command = ["tiles", PHOTO, "--size 320 -o tiles"]
    cli(*command)
    with Image.open(last := Path("tiles/astronaut_0003.png")) as image:
        pixels = np.array(image)
    Image.fromarray(pixels).save(last, compress_level=9)
    cli(*command)
    Image.fromarray(255 - pixels).save(last)
    Path("tiles/astronaut_0000.png").unlink()
    before = files()
    assert "astronaut_0003.png: exists, and differs" in cli(*command, status=2).err and files() == before
    cli(*command, "--overwrite")
    with Image.open(last) as image:
        np.testing.assert_array_equal(image, pixels)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_folder_of_pictures_replaces_only_those_that_detectpp_drew(cli, suffix):
    stored("a")
    Image.new("RGB", (20, 20)).save("a.png")
    command, picture = f"draw in.jsonl --image a.png --format {suffix} -o out/", Path(f"out/a.{suffix}")
    cli(command)
    first = picture.read_bytes()
    cli(command, "--line-width 5")
    assert picture.read_bytes() != first
    Image.new("RGB", (30, 30)).save(picture)
    before = files()
    assert f"a.{suffix}: exists, and differs" in cli(command, status=2).err and files() == before
    cli(command, "--overwrite")
    assert picture.read_bytes() == first


@pytest.fixture
def room():
    """Return what limits the size of a command's files, as a full disk would."""
    resource = pytest.importorskip("resource")
    return lambda size: {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.mark.parametrize("size", [3_000, 20_000, 45_000])
def test_a_data_set_that_fills_the_disk_is_kept_as_valid_json(cli, room, size):
    stored(map(str, range(250)))
    error = cli("nms in.jsonl --format coco-dataset -o out.json", status=2, **room(size)).err
    kept = json.loads(Path("out.partial.json").read_text())
    assert f"kept {len(kept['images'])} finished frames" in error and not Path("out.json").exists()
    assert [row["image_id"] for row in kept["annotations"]] == [image["id"] for image in kept["images"]]
    assert Path("out.partial.json").stat().st_size > size / 2


def test_a_data_set_with_no_room_for_one_frame_leaves_no_file(cli, room):
    stored()
    cli("nms in.jsonl --format coco-dataset -o out.json", status=2, **room(200))
    assert not files()


def test_labels_that_fill_the_disk_say_how_many_were_written(cli, room):
    command = stored("ab")
    rows = [{"class_id": 0, "score": 1, "box": [at, 0, at + 1, 1]} for at in range(99)]
    crowd = json.dumps({"source": "c.png", "width": 200, "height": 20, "detections": rows})
    Path("in.jsonl").write_text(Path("in.jsonl").read_text() + crowd)
    assert "wrote 2 files in labels" in cli(command, "labels/", status=2, **room(999)).err
    assert sorted(file.name for file in Path("labels").iterdir()) == ["a.txt", "b.txt"]
