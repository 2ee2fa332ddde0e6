"""Labels for other tools: YOLO text with its `data.yaml`, and COCO data sets."""

import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO

from detectpp.io.detections import rle
from helpers import DEMO, PHOTO

MASK = np.zeros((50, 100), bool)
MASK[10:30, 20:40] = MASK[35:50, 90:100] = True
KINDS = {
    "boxes": [{}, {}],
    "masks": [{"mask": rle.encode(MASK)}, {"mask": rle.encode(MASK & False)}],
    "keypoints": [{"keypoints": [[25, 10, 0.9], [50, 25, 0.1]]}, {"keypoints": [[-9, 10, 0.9], [130, 70, 0.9]]}],
    "oriented": [{"obb": [50, 25, 20, 10, 0.5]}, {"obb": [50, 25, 90, 40, 1.0]}],
}


def stored(kind="boxes", folder="images"):
    """Two photos. The first has a cat, and a dog that overhangs it, and the second has nothing."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in "ab":
        Image.new("RGB", (100, 50)).save(f"{folder}/{name}.png")
    rows = [
        {"class_id": 0, "label": "cat", "score": 0.75, "box": [20, 10, 100, 50]} | KINDS[kind][0],
        {"class_id": 2, "label": "no", "score": 0.5, "box": [-30, -20, 140, 40]} | KINDS[kind][1],
    ]
    records = [{"source": "a.npy", "detections": rows}, {"source": "b.npy", "detections": []}]
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def described(path="data.yaml"):
    return yaml.safe_load(Path(path).read_text())


@pytest.mark.skipif(not find_spec("ultralytics"), reason="Ultralytics is not installed")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
def test_ultralytics_accepts_the_text_and_its_description(cli, kind, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    monkeypatch.setattr(Image, "open", Image.open)  # which Ultralytics replaces as it loads
    judge = import_module("ultralytics.data.utils")
    monkeypatch.setattr(judge, "check_font", lambda *_: None)  # it would download one

    def checked(*options):
        cli("draw - --images images --format yolo -o labels/", *options, stdin=stored(kind))
        data = judge.check_det_dataset(str(tmp_path / "data.yaml"), autodownload=False)
        photo = str(Path(data["train"], "a.png"))
        points = data.get("kpt_shape", (0, 0))
        (text,) = judge.img2label_paths([photo])
        return judge.verify_image_label((photo, text, "", "kpt_shape" in data, data["nc"], *points, False))

    _, labels, _, polygons, keypoints, *counts, message = checked()
    assert (counts, message) == ([0, 1, 0, 0], "")  # missing, found, empty and corrupt
    assert labels[:, 0].tolist() == [0, 2]
    assert len(polygons) == 2 * (kind in ("masks", "oriented")) and (keypoints is None) == (kind != "keypoints")
    if kind != "oriented":
        np.testing.assert_allclose(labels[:, 1:], [[0.6, 0.6, 0.8, 0.8], [0.5, 0.4, 1, 0.8]], atol=1e-5)
    assert checked("--with-scores")[-2] == 1


@pytest.mark.parametrize("kind", KINDS)
def test_text_stays_within_the_picture(cli, kind):
    cli("draw - --images images --format yolo -o labels/", stdin=stored(kind))
    values = [float(value) for line in Path("labels/a.txt").read_text().splitlines() for value in line.split()[1:]]
    if kind == "keypoints":  # of which only the first is both seen and inside
        assert values[4:10] + values[14:] == [0.25, 0.2, 2] + [0] * 9
        del values[6]
    assert min(values) >= 0 and max(values) <= 1
    shape = {"kpt_shape": [2, 3]} if kind == "keypoints" else {}
    assert described() == {"train": "images", "val": "images", "names": {0: "cat", 1: "1", 2: "no"}, **shape}


def test_data_yaml_has_all_of_a_models_classes_and_each_split(cli):
    for split in ("train", "val"):
        cli("decode", *DEMO, "--image", PHOTO, f"--format yolo -o set/labels/{split}/")
    data = described("set/data.yaml")
    assert (data["train"], data["val"], len(data["names"])) == ("images/train", "images/val", 80)


def test_a_data_yaml_that_is_not_ours_is_left_alone(cli):
    for text, warns in (("names: [cat, dog, 'no']", False), ("names: [cow]", True)):
        Path("data.yaml").write_text(text)
        result = cli("draw - --images images --format yolo -o labels/", stdin=stored())
        assert Path("data.yaml").read_text() == text and ("data.yaml is left" in result.err) == warns


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("kind", KINDS)
def test_pycocotools_opens_a_data_set(cli, kind):
    cli("draw - --images images --format coco-dataset -o set.json", stdin=stored(kind))
    coco = COCO("set.json")
    assert [(one["file_name"], one["width"]) for one in coco.imgs.values()] == [("a.png", 100), ("b.png", 100)]
    assert {at: one["name"] for at, one in coco.cats.items()} == {1: "cat", 3: "no"}
    cat, _ = coco.loadAnns(coco.getAnnIds(imgIds=1))
    assert (cat["category_id"], cat["bbox"]) == (1, [20, 10, 80, 40])
    if kind == "masks":
        assert (coco.annToMask(cat) != MASK).sum() <= 8 and cat["area"] == MASK.sum()  # a pixel at each corner
    if kind == "oriented":
        assert int(coco.annToMask(cat).sum()) == pytest.approx(200, abs=5)
    if kind == "keypoints":
        assert (cat["keypoints"], cat["num_keypoints"]) == ([25, 10, 2, 0, 0, 0], 1)


def test_a_data_set_needs_the_photos_names_and_is_valid_when_cut(cli):
    assert "--images" in cli("nms - --format coco-dataset", stdin=stored(), status=2).err
    cli("nms - --images images --format coco-dataset -o set.json", stdin=stored()[:-9], status=2)
    coco = COCO("set.partial.json")
    assert (len(coco.imgs), len(coco.anns)) == (1, 2)


def test_text_in_the_working_folder_writes_nothing_above_it(cli):
    cli("draw - --images . --format yolo -o ./", stdin=stored(folder="set"), cwd="set")
    assert described("set/data.yaml")["train"] == "." and not Path("data.yaml").exists()
