"""Each frame gets its own photo, or an error. Every photo here has a width of its own, which shows the pairing."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detectpp.errors import InputError
from helpers import FASTEST, HEADS, flat_v8, run_here, words

V8 = "-m yolov8 --input-size 96"
FRAME = flat_v8((48, 48, 20, 20, 0, 0.9), rows=189)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(*names, folder="photos"):
    """Make photos, and return the width of each."""
    for at, name in enumerate(names):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (100 + at, 100)).save(Path(folder, name))
    return {name: 100 + at for at, name in enumerate(names)}


def dumps(*names, frame=FRAME):
    for name in names:
        Path("dumps", name).parent.mkdir(parents=True, exist_ok=True)
        with Path("dumps", name).open("wb") as file:
            np.save(file, frame)


def heads(*patterns):
    for pattern in patterns:
        for at, head in enumerate(HEADS):
            dumps(pattern.format(at), frame=np.load(head))


def decoded(*arguments):
    return run_here("decode", *words(*arguments), "--device", "numpy", output=Path("out.jsonl"))


def each_in_dumps():
    """What a shell makes of `dumps/*`."""
    return sorted(Path("dumps").iterdir())


def paired(records, widths):
    """Return the records' photos, after checking that each has that photo's size."""
    assert [record["width"] for record in records] == [widths[record["photo"]] for record in records]
    return [record["photo"] for record in records]


NAMED = {
    "dots in a folder": (["cat.big/out.npy", "cat/out.npy"], ["cat.big.png", "cat.png"]),
    "Roboflow": (["a_jpg.rf.3f2a/out.npy", "a_jpg.rf.77/out.npy"], ["a_jpg.rf.3f2a.jpg", "a_jpg.rf.77.jpg"]),
    "dots in a file": (["cat.big.npy", "cat.npy"], ["cat.big.png", "cat.png"]),
    "the photo's suffix": (["a.jpg.npy", "a.png.npy"], ["a.jpg", "a.png"]),
    "a folder with the photo's suffix": (["a.jpg/out.npy", "b.jpg/out.npy"], ["a.jpg", "b.jpg"]),
    "numbered folders": (["0/0.npy", "1/0.npy", "2/0.npy"], ["0.png", "1.png", "2.png"]),
    "a numbered camera": (["1/0.npy", "1/1.npy", "1/2.npy"], ["0.png", "1.png", "2.png"]),
    "cameras": (["cam1/0.npy", "cam2/0.npy"], ["cam1/0.png", "cam2/0.png"]),
    "cameras with folders": (
        ["cam1/0/0.npy", "cam1/1/0.npy", "cam2/0/0.npy"],
        ["cam1/0.png", "cam1/1.png", "cam2/0.png"],
    ),
}


@pytest.mark.parametrize("case", NAMED)
def test_frames_pair_by_name(case):
    files, names = NAMED[case]
    widths = photos(*names)
    dumps(*files)
    paths = [Path("dumps", file) for file in files]
    assert paired(decoded(*paths, V8, "--images photos"), widths) == names
    assert paired(decoded(*paths[::-1], V8, "--images photos"), widths) == names[::-1]
    listed = [word for name in names[::-1] for word in ("--image", Path("photos", name))]
    if not names[0][-5].isdecimal():  # a number may only count the frames
        assert paired(decoded(*paths, V8, *listed), widths) == names


@pytest.mark.parametrize("case", [case for case in NAMED if "camera" not in case])
def test_a_folder_of_dumps_and_its_members_pair_alike(case):
    files, names = NAMED[case]
    widths = photos(*names)
    dumps(*files)
    for paths in (["dumps"], each_in_dumps()):
        assert sorted(paired(decoded(*paths, V8, "--images photos"), widths)) == names


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["field_{}.npy", "other_{}.npy"], ["field.png", "other.png", "field_1.png"]),
        (["field_head{}.npy", "field_2_head{}.npy"], ["field.png", "field_2.png"]),
        (["7_output_{}.npy", "8_output_{}.npy"], ["7.png", "8.png"]),
        (["1/{}.npy", "2/{}.npy"], ["1.png", "2.png", "0.png"]),
        (["2/{}.npy"], ["2.png", "1.png", "0.png"]),
        (["head{}/cat.npy", "head{}/dog.npy"], ["cat.png", "dog.png"]),
    ],
)
def test_frames_of_several_files(patterns, names):
    widths = photos(*names)
    heads(*patterns)
    records = decoded(*sorted(Path("dumps").rglob("*.npy")), "-m", FASTEST, "--images photos")
    assert sorted(paired(records, widths)) == sorted(names[: len(patterns)])


@pytest.mark.parametrize(
    ("files", "names", "error"),
    [
        (["cat.big/out.npy"], ["cat.png"], "no photo in photos is named"),
        (["cat.big.npy"], ["cat.png"], "no photo in photos is named cat.big"),
        (["Result_0/0.npy", "Result_1/0.npy"], ["0.png", "1.png"], "several frames are named for 0.png"),
        (["1/0.npy"], ["0.png", "1.png"], "different photos, 0.png and 1.png"),
        (["0.npy"], ["cam1/0.png", "cam2/0.png"], "several photos are named 0"),
        (["cam2/5.npy"], ["cam1/0.png", "cam1/5.png", "cam2/0.png"], "no photo in photos is named 5"),
        (["cam2/5.npy"], ["cam1/5.png", "cam2/0.png"], "no photo in photos is named 5"),
        (["cam1/0.npy", "cam3/5.npy"], ["cam1/0.png", "cam1/5.png", "cam2/0.png"], "no photo in photos is named 5"),
        (["cam1/0.npy", "cam3/5.npy"], ["cam1/0.png", "cam1/5.png"], "no photo in photos is named 5"),
    ],
)
def test_a_name_that_is_in_doubt_is_refused(files, names, error):
    photos(*names)
    dumps(*files)
    with pytest.raises(InputError, match=error):
        decoded(*each_in_dumps(), V8, "--images photos")


def test_a_missing_photo_is_not_made_up_for_by_a_shorter_name():
    photos("field.png", "other.png")
    heads("field_2_head{}.npy", "other_head{}.npy")
    with pytest.raises(InputError, match="no photo in photos is named field_2"):
        decoded("dumps -m", FASTEST, "--images photos")


def test_an_accent_may_be_stored_in_either_form():
    photos(unicodedata.normalize("NFD", "café.png"), "tea.png")
    dumps(unicodedata.normalize("NFC", "café.npy"))
    assert decoded("dumps", V8, "--images photos")[0]["width"] == 100


def test_numbered_dumps_and_a_list_of_the_same_numbers_in_another_order_are_refused():
    photos("0.png", "1.png", "2.png")
    dumps("0.npy", "1.npy", "2.npy")
    Path("list.txt").write_text("photos/0.png\nphotos/2.png\nphotos/1.png\n")
    with pytest.raises(InputError, match="its turn is another photo's"):
        decoded("dumps", V8, "--images list.txt")


def test_numbered_dumps_take_a_list_in_turn_even_if_some_photos_have_their_numbers():
    widths = photos("7.png", "0.png", "1.png")
    Path("list.txt").write_text("".join(f"photos/{name}\n" for name in widths))
    dumps("0.npy", "1.npy", "2.npy")
    assert paired(decoded("dumps", V8, "--images list.txt"), widths) == list(widths)


def test_a_list_whose_order_and_names_disagree_is_refused():
    photos("b.png", "c.png")
    dumps("a.npy", "b.npy")
    with pytest.raises(InputError, match="one frame's name and another frame's turn"):
        decoded("dumps", V8, "--image photos/b.png --image photos/c.png")


def rows_of_a_dynamic_export(width, height):
    """YOLOv8's rows, each of which has a box round its own cell."""
    cells = [(x, y, step) for step in (8, 16, 32) for y in range(0, height, step) for x in range(0, width, step)]
    x, y, step = np.transpose(cells)
    frame = flat_v8(rows=len(cells)) + np.random.default_rng(0).uniform(0, 0.001, (84, len(cells))).astype(np.float32)
    frame[0, :4] += x + step / 2, y + step / 2, 3 * step, 3 * step
    frame[0, 4, 500] = 0.9
    return frame


@pytest.mark.slow
@pytest.mark.parametrize("names", ["abcd", "0123", ["img_0", "img_1", "img_2", "img_3"], ["a_0", "a_1", "b_0", "b_1"]])
@pytest.mark.parametrize("heights", [(480, 320), (640, 160, 320), (480, 320, 480, 320), (480, 480, 320, 640)])
def test_a_flat_folder_of_a_dynamic_export_has_a_frame_in_each_file(names, heights):
    Path("photos").mkdir()
    for name, height in zip(names, heights, strict=False):
        Image.new("RGB", (640, height)).save(f"photos/{name}.png")
        dumps(f"{name}.npy", frame=rows_of_a_dynamic_export(640, height))
    for given in ("-m yolov8 --images photos", "-m yolov8", ""):
        records = decoded("dumps", given)
        assert [record["input_size"] for record in records] == [f"640x{height}" for height in heights]


def test_frames_of_halved_sizes_are_not_the_levels_of_one():
    for name, side in zip("abc", (640, 320, 160), strict=True):
        dumps(f"{name}.npy", frame=rows_of_a_dynamic_export(side, side))
    assert [record["input_size"] for record in decoded("dumps -m yolov8")] == ["640x640", "320x320", "160x160"]


def test_photos_with_one_stem_keep_their_folders(cli):
    photos("cam1/0.png", "cam2/0.png", folder="set/images")
    dumps("cam1/0.npy", "cam2/0.npy")
    listed = "--image set/images/cam1/0.png --image set/images/cam2/0.png"
    for at, given in enumerate(["--images set/images", listed, "--image-size 100"]):
        cli("decode dumps/cam1 dumps/cam2", V8, given, f"--format yolo -o run{at}/labels/ -o out{at}.jsonl")
        assert sorted(Path(f"run{at}/labels").rglob("*.*")) == [Path(f"run{at}/labels/cam{n}/0.txt") for n in (1, 2)]
    cli("nms out0.jsonl --format yolo -o set/labels/")
    for truth in ("set/labels", "set/data.yaml"):
        (scores,) = json.loads(cli("eval out1.jsonl --format json --truth", truth).out)
        assert (scores["images"], scores["ap"]) == (2, pytest.approx(1))
    reversed_lines = "".join(Path("out0.jsonl").read_text().splitlines(keepends=True)[::-1])
    cli("compare out1.jsonl -", stdin=reversed_lines.encode())
    data_set = json.loads(cli("nms out0.jsonl --format coco-dataset").out)
    assert [image["file_name"] for image in data_set["images"]] == ["cam1/0.png", "cam2/0.png"]


def test_two_photos_never_share_a_label_file(cli):
    photos("a.jpg", "a.png")
    dumps("a.jpg.npy", "a.png.npy")
    error = cli("decode dumps", V8, "--images photos --format yolo -o labels/", status=2).err
    assert "a.jpg and a.png would both have their labels in" in error


def test_what_was_decoded_with_one_image_is_scored_and_drawn_by_that_photo(cli):
    photos("cat.png", "out.png")
    dumps("out.npy")
    command = ["decode dumps/out.npy", V8, "--image photos/cat.png"]
    cli(*command, "-o found.jsonl")
    cli(*command, "--format coco-dataset -o truth.json")
    cli(*command, "--format yolo -o labels/")
    for truth in ("truth.json", "labels"):
        assert json.loads(cli("eval found.jsonl --format json --truth", truth).out)[0]["ap"] == pytest.approx(1)
    cli("draw found.jsonl --images photos -o drawn/")
    assert [file.name for file in Path("drawn").iterdir()] == ["cat.png"]


def stored(path, *sources):
    """Write a record for each source, with a box that depends on the source's first letter."""
    rows = [{"source": each, "detections": [{"box": [0, 0, 9, 9 * ord(each[0])], "score": 1}]} for each in sources]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_compare_pairs_dumps_and_folders_with_photos(cli):
    stored("photos.jsonl", "z.big.jpg", "1.jpg")
    for sources in (
        ["1.npy", "z.big.npy"],
        ["1", "z.big"],
        ["1_head0.npy", "z.big_head0.npy"],
        ["1/0.npy", "z.big/0.npy"],
    ):
        stored("dumps.jsonl", *sources)
        cli("compare photos.jsonl dumps.jsonl")
        cli("compare dumps.jsonl photos.jsonl")
    stored("others.jsonl", "z.jpg", "11.jpg")
    report = json.loads(cli("compare photos.jsonl others.jsonl --format json", status=1).out)
    assert len(report["only_in_a"]) == len(report["only_in_b"]) == 2


TILED = "--tiles tiles.json --images photos"


@pytest.fixture
def field():
    """Two photos of three windows. Each tile of the first holds class 0, and of the second class 1."""
    Path("tiles.json").write_text(json.dumps([[96 * at, 0, 96 * at + 96, 96] for at in range(3)]))
    Path("photos").mkdir()

    def make(pattern):
        for class_id, name in enumerate(["field", "field_2"]):
            Image.new("RGB", (288, 96)).save(f"photos/{name}.png")
            for at in range(3):
                dumps(pattern.format(name, at), frame=flat_v8((48, 48, 10 + 10 * at, 20, class_id, 0.9), rows=189))

    return make


@pytest.mark.parametrize(
    "pattern", ["{}_{:04}.npy", "{}_{:04}.png.npy", "{}_{:04}_out.npy", "{}_{:04}/0.npy", "{}/{}.npy"]
)
def test_tiles_go_to_the_photo_that_they_are_named_for(field, pattern):
    field(pattern)
    for paths in (each_in_dumps(), each_in_dumps()[::-1]):
        records = {record["photo"]: record["detections"] for record in decoded(*paths, V8, TILED)}
        for class_id, name in enumerate(["field.png", "field_2.png"]):
            assert sorted((row["class_id"], row["box"][0]) for row in records[name]) == [
                (class_id, left) for left in (43, 134, 225)
            ]


def test_a_missing_tile_is_named(field):
    field("{}_{:04}.npy")
    Path("dumps/field_0001.npy").unlink()
    with pytest.raises(InputError, match="tile 1 of field is missing"):
        decoded("dumps", V8, TILED)


@pytest.mark.parametrize(
    ("kept", "error"),
    [
        (["field_0000", "field_2_0000"], "no photo is named field_2"),
        (["field_0000", "field_0001", "field_0002", "field_0003"], "has only 3 windows"),
    ],
)
def test_tiles_of_another_photo_or_another_cut_are_refused(field, kept, error):
    field("unused/{}_{}.npy")
    dumps(*(f"{name}.npy" for name in kept))
    with pytest.raises(InputError, match=error):
        decoded("dumps", V8, "--tiles tiles.json --image photos/field.png")


def test_one_photo_is_never_scored_against_another(cli):
    photos("a.png", "b.png")
    dumps("a.npy", "b.npy")
    for name in "ab":
        cli(f"decode dumps/{name}.npy", V8, f"--images photos -o {name}.jsonl")
    assert "which the truth lacks" in cli("eval a.jsonl --truth b.jsonl", status=2).err
    assert "b.npy" in cli("compare a.jsonl b.jsonl", status=1).out.decode()
