"""COCO results, read as detections."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detectpp.io.detections import rle
from helpers import flat_v8

MASK = np.zeros((50, 100), bool)
MASK[10:30, 20:40] = True
CAT = {"image_id": 7, "category_id": 17, "score": 0.5}


def test_everything_comes_back(cli):
    shapes = {"bbox": [20, 10, 20, 20], "keypoints": [1, 2, 1], "segmentation": rle.encode(MASK), "rbox": [1] * 5}
    results = [CAT | shapes | {"image_id": image, "track_id": 3} for image in (7, "b")]
    assert json.loads(cli("nms - --format coco", stdin=json.dumps(results).encode()).out) == results


@pytest.mark.parametrize("shape", [{"segmentation": rle.encode(MASK)}, {"keypoints": [20, 30, 1, 40, 10, 1]}])
def test_a_result_without_a_box_gets_that_of_its_shape(cli, shape):
    assert cli("nms -", stdin=json.dumps([CAT | shape]).encode()).rows[0]["box"] == [20, 10, 40, 30]


def test_results_find_their_names_and_photos(cli):
    Path("photos").mkdir()
    Image.new("RGB", (100, 50)).save("photos/0007.jpg")
    Path("a.json").write_text(json.dumps([CAT | {"bbox": [20, 10, 20, 20]}]))
    (row,) = cli("draw a.json --labels coco --images photos -o drawn/ -o -").rows
    assert (row["class_id"], row["label"]) == (15, "cat") and Path("drawn/0007.png").exists()


def test_category_ids_never_become_yolo_classes(cli):
    results, command = json.dumps([CAT | {"bbox": [20, 10, 20, 20]}]).encode(), "nms - --image-size 100 --format yolo"
    assert "--labels" in cli(command, stdin=results, status=2).err
    assert cli(command, "--labels coco", stdin=results).out.split()[0] == b"15"


@pytest.mark.parametrize("photos", ["", "--images photos"])
def test_results_equal_the_records_of_their_run(cli, photos):
    for folder in ("dumps", "photos"):
        Path(folder).mkdir()
    for at, score in enumerate([0.9, 0, 0.8], 1):
        np.save(f"dumps/00{at}.npy", flat_v8((100 * at, 200, 40, 20, 15, score)))
        Image.new("RGB", (640, 640)).save(f"photos/00{at}.jpg")
    cli("decode dumps -m yolov8 -o a.jsonl -o b.json --format coco", photos)
    for sides in ("a.jsonl b.json", "b.json a.jsonl"):
        report = json.loads(cli("compare --format json", sides).out)
        assert (report["overall"]["same"], len(report["images"])) == (2, 3)
