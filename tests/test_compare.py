import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detectpp.io.detections import rle
from helpers import npy


def row(x, score=0.9, class_id=0):
    return {"class_id": class_id, "label": "ab"[class_id], "score": score, "box": [x, 50, x + 40, 90]}


def save(name, *images, **keys):
    Path(name).write_text(
        "".join(json.dumps({"image": at, **keys, "detections": rows}) + "\n" for at, rows in enumerate(images))
    )


def test_every_kind_of_difference(cli):
    save("a.jsonl", [row(0), row(100), row(200), row(300), row(400, 0.5)], [row(0)])
    save("b.jsonl", [row(1), row(110), row(200, class_id=1), row(500), row(400, 0.75)], [row(0)])
    report = json.loads(cli("compare a.jsonl b.jsonl --format json", status=1).out)
    overall = {
        "same": 2,
        "drifted": 2,
        "relabelled": 1,
        "missing": 1,
        "extra": 1,
        "min_iou": 0.6,
        "max_score_drift": 0.25,
    }
    assert report["overall"].items() >= overall.items()
    assert [len(image["differences"]) for image in report["images"]] == [5, 0]
    assert "relabelled" in cli("compare a.jsonl b.jsonl", status=1).out.decode()
    cli("compare a.jsonl b.jsonl --min-iou 0.5 --score-drift 0.3 --allow 2", status=1)
    cli("compare a.jsonl b.jsonl --min-iou 0.5 --score-drift 0.3 --ignore-below 0.95 --allow 1")


def test_a_set_equals_itself_in_any_form_and_order(cli):
    flat = {"class_id": 0, "score": 0.5, "box": [5, 5, 5, 9]}
    rows = [row(0), row(0, class_id=1), row(0, 0.3), flat]
    save("a.jsonl", [], rows, [])
    cli("compare a.jsonl -", stdin=npy([[1, one["class_id"], one["score"], *one["box"]] for one in rows[::-1]]))
    cli("compare a.jsonl -", stdin=npy(np.empty((0, 7))), status=1)


def test_spaces_are_reconciled_or_refused(cli):
    space = {"input_size": "100x100", "resize": "stretch"}
    save("a.jsonl", [{"score": 1, "box": [20, 20, 80, 80]}], width=200, height=200, **space)
    save("b.jsonl", [{"score": 1, "box": [10, 10, 40, 40]}], **space)
    cli("compare a.jsonl b.jsonl")
    save("c.jsonl", [], width=300, height=200)
    assert "200x200 and 300x200" in cli("compare a.jsonl c.jsonl", status=2).err


def test_the_difference_is_drawn(cli):
    save("a.jsonl", [row(0)])
    save("b.jsonl", [row(300)])
    Image.new("RGB", (500, 200)).save("photo.png")
    cli("compare a.jsonl b.jsonl --image photo.png -o difference.png", status=1)
    with Image.open("difference.png") as picture:
        assert picture.getpixel((20, 90)) == pytest.approx((255, 59, 48))
        assert picture.getpixel((320, 90)) == pytest.approx((0, 122, 255))


def save_named(name, sources):
    """An image for each source, whose one box depends on the number in its name."""
    records = [
        {"image": at, "source": source, "detections": [row(100 * int(re.search(r"\d+", source)[0]))]}
        for at, source in enumerate(sources)
    ]
    Path(name).write_text(json.dumps(records))


@pytest.mark.parametrize("pattern", ["{}.npy", "{}.raw", "quantised/{}.npz", "C:\\dumps\\{}.npy"])
def test_images_pair_by_name_and_a_lacking_one_is_named(cli, pattern):
    save_named("a.json", [f"{at}.npy" for at in (1, 2, 3, 4)])
    save_named("b.json", [pattern.format(at) for at in (4, 1, 3, 5)])
    report = json.loads(cli("compare a.json b.json --format json --allow 9", status=1).out)
    assert report["overall"].items() >= {"same": 3, "missing": 0, "extra": 0}.items()
    assert report["only_in_a"] == [{"image": 1, "source": "2.npy"}]
    assert report["only_in_b"] == [{"image": 3, "source": pattern.format(5)}]
    lines = cli("compare a.json b.json", status=1).out.decode().splitlines()
    assert lines[-2:] == ["B lacks image 1 (2.npy)", f"A lacks image 3 ({pattern.format(5)})"]


def test_unlike_names_pair_by_number(cli):
    save_named("a.json", ["float1.npy", "float2.npy"])
    save_named("b.json", ["q1.npy", "q2.npy"])
    assert cli("compare a.json b.json").err == ""
    save_named("b.json", ["q1.npy"])
    result = cli("compare a.json b.json", status=1)
    assert "pair by number" in result.err and b"B lacks image 1 (float2.npy)" in result.out


def test_the_images_of_a_batch_pair_in_order_within_their_file(cli):
    save_named("a.json", ["1.npy", "1.npy", "2.npy", "2.npy"])
    save_named("b.json", ["2.npy", "2.npy", "1.npy"])
    report = json.loads(cli("compare a.json b.json --format json", status=1).out)
    assert (report["overall"]["same"], report["only_in_a"]) == (3, [{"image": 1, "source": "1.npy"}])


def test_a_lacking_image_counts_even_without_detections(cli):
    save("a.jsonl", [row(0)], [])
    save("b.jsonl", [row(0)])
    assert b"B lacks image 1" in cli("compare a.jsonl b.jsonl", status=1).out


def test_a_pair_is_drawn_on_the_photo_of_a(cli):
    for name, sizes in (("a.json", [200, 300]), ("b.json", [300])):
        records = [{"source": f"{size}.npy", "width": size, "height": size, "detections": []} for size in sizes]
        Path(name).write_text(json.dumps(records))
        Image.new("RGB", (sizes[0], sizes[0])).save(f"{sizes[0]}.png")
    cli("compare a.json b.json --image 200.png --image 300.png -o drawn/", status=1)
    assert [file.name for file in Path("drawn").iterdir()] == ["300.png"]


@pytest.mark.parametrize(
    ("points", "status"),
    [
        ([[11, 60, 0.9], [30, 80, 0.2]], 0),
        ([[14, 60, 0.9], [30, 80, 0.2]], 1),
        ([[10, 60, 0.9], [99, 99, 0.3]], 0),
        ([[10, 60, 0.1], [30, 80, 0.2]], 1),
        ([[10, 60, 0.9]], 2),
    ],
    ids=["near", "moved", "hidden in both", "no longer seen", "another number"],
)
def test_keypoints_count(cli, points, status):
    save("a.jsonl", [row(0) | {"keypoints": [[10, 60, 0.9], [30, 80, 0.2]]}])
    save("b.jsonl", [row(0) | {"keypoints": points}])
    cli("compare a.jsonl b.jsonl", status=status)
    if points[0][0] == 14:
        report = json.loads(cli("compare a.jsonl b.jsonl --keypoint-drift 0.11 --format json").out)
        assert report["overall"]["max_keypoint_drift"] == 0.1


def test_masks_count_even_from_another_space(cli):
    small, large = np.zeros((100, 100), bool), np.zeros((200, 200), bool)
    small[25:45, :20] = large[50:80, :40] = True
    save("a.jsonl", [row(0) | {"mask": rle.encode(large)}], width=200, height=200)
    save("b.jsonl", [row(0) | {"box": [0, 25, 20, 45], "mask": rle.encode(small)}], input_size="100", resize="stretch")
    assert json.loads(cli("compare a.jsonl b.jsonl --format json", status=1).out)["overall"]["min_iou"] == 0.75


def test_boxes_without_area_may_differ_by_rounding(cli):
    for name, y in (("a", 20), ("b", 20.0002), ("c", 20.1)):
        Path(f"{name}.jsonl").write_text(json.dumps({"detections": [{"box": [0, y, 0, 90], "score": 1}]}))
    cli("compare a.jsonl b.jsonl")
    cli("compare a.jsonl c.jsonl", status=1)
