"""`eval`, judged by pycocotools."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detectpp.io.detections import rle
from helpers import FASTEST, without

CATEGORIES = {3: "cat", 7: "dog", 9: "unseen"}
TASKS = {"boxes": ("bbox", "bbox"), "masks": ("segm", "segmentation"), "keypoints": ("keypoints", "keypoints")}


def shapes(box, points):
    x, y, width, height = np.round(box).clip(1).astype(int).tolist()
    mask = np.zeros((240, 320), bool)
    mask[y : y + height, x : x + width] = True
    mask[y : y + height // 2, x : x + width // 2] = False
    keypoints = np.column_stack([points.round(), np.full(len(points), 2)]).ravel().tolist()
    return {"bbox": [x, y, width, height], "segmentation": rle.encode(mask), "keypoints": keypoints}


def data_set(*noises, points=17):
    """Writes truth.json, and for each amount of noise the COCO results 0.json, 1.json and so on."""
    random, annotations, results = np.random.default_rng(0), [], [[] for _ in noises]
    for number in range(1, 61):
        ids = {"image_id": 10 + number % 6, "category_id": int(random.choice([3, 7]))}
        box = np.array([*random.uniform(0, 100, 2), *random.uniform(10, 130) * random.uniform(0.8, 1, 2)])
        spots = box[:2] + box[2:] * random.random((points, 2))
        facts = {"id": number, "area": box[2] * box[3], "iscrowd": int(number % 13 == 0), "num_keypoints": points}
        annotations.append(ids | facts | shapes(box, spots))
        for noise, rows in zip(noises, results, strict=True):
            moved = shapes(box + random.normal(0, noise, 4), spots + random.normal(0, noise, spots.shape))
            rows.append(ids | moved | {"score": round(random.random(), 4)})
    images = [{"id": at, "file_name": f"val/p{at}.jpg", "width": 320, "height": 240} for at in range(10, 16)]
    categories = [{"id": at, "name": name} for at, name in CATEGORIES.items()]
    truth = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    Path("truth.json").write_text(json.dumps(truth))
    for at, rows in enumerate(results):
        Path(f"{at}.json").write_text(json.dumps(rows))
    return results


def judged(rows, task="boxes", truth="truth.json", images=None, sigmas=None):
    kind, key = TASKS[task]
    coco = COCO(str(truth))
    rows = [{name: copy.deepcopy(row[name]) for name in ("image_id", "category_id", "score", key)} for row in rows]
    judge = COCOeval(coco, coco.loadRes(rows), kind)
    judge.params.imgIds = images or judge.params.imgIds
    judge.params.kpt_oks_sigmas = np.array(sigmas) if sigmas else getattr(judge.params, "kpt_oks_sigmas", None)
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    return judge


def report(cli, *arguments):
    return json.loads(cli("eval --truth truth.json --format json", *arguments).out)


@pytest.mark.parametrize("task", TASKS)
def test_every_figure_is_that_of_pycocotools(cli, task):
    judges = [judged(rows, task) for rows in data_set(1, 4)]
    files = [one if task == "boxes" else one[task] for one in report(cli, "0.json 1.json")]
    keys = ["ap", "ap50", "ap75", *["ap_small"] * (task != "keypoints"), "ap_medium", "ap_large"]
    for figures, judge in zip(files, judges, strict=True):
        assert 0.05 < figures["ap"] < 0.99
        assert [figures[key] for key in keys] == pytest.approx(judge.stats[: len(keys)], abs=1e-9)
        assert figures["ar"] == pytest.approx(judge.stats[5 if task == "keypoints" else 8], abs=1e-9)
        cat, dog, _ = judge.eval["precision"][..., 0, -1].mean((0, 1))
        assert figures["classes"] == pytest.approx({"cat": cat, "dog": dog}, abs=1e-9)
    change = judges[1].stats[0] - judges[0].stats[0]
    assert files[1]["change"]["ap"] == pytest.approx(change, abs=1e-9)
    assert cli("eval 0.json 1.json --truth truth.json --task", task).out.split(b"\n")[3].split()[:2] == [
        b"change",
        f"{change:+.3f}".encode(),
    ]


def test_records_score_as_their_results_do(cli):
    data_set(2)
    cli("nms 0.json --nms none --no-clip --images truth.json -o records.jsonl")
    results, records = report(cli, "0.json records.jsonl")
    assert (results["source"], records["source"]) == ("0.json", "records.jsonl")
    assert all(records[key] == results[key] for key in ("ap", "ap50", "classes"))
    assert records["masks"]["change"]["ap"] == records["keypoints"]["change"]["ap"] == 0


def test_results_are_scored_on_all_images_or_on_those_that_any_file_has(cli):
    (rows,) = data_set(2)
    some, fewer = ([row for row in rows if row["image_id"] < end] for end in (14, 12))
    for name, kept in (("some", some), ("fewer", fewer), ("none", [])):
        Path(f"{name}.json").write_text(json.dumps(kept))
    expected = [judged(kept, images=[10, 11, 12, 13]).stats[0] for kept in (some, fewer)]
    assert [one["ap"] for one in report(cli, "some.json fewer.json none.json --present-images")] == pytest.approx(
        [*expected, 0]
    )
    assert report(cli, "some.json")[0]["ap"] == pytest.approx(judged(some).stats[0])


def test_other_keypoints_need_their_sigmas(cli):
    (rows,) = data_set(2, points=3)
    assert "--sigmas" in cli("eval 0.json --truth truth.json", status=2).err
    (figures,) = report(cli, "0.json --task keypoints --sigmas 0.03,0.05,0.1")
    assert figures["ap"] == pytest.approx(judged(rows, "keypoints", sigmas=[0.03, 0.05, 0.1]).stats[0])


RESULT = {"image_id": 10, "category_id": 3, "bbox": [1, 2, 3, 4], "score": 1}
ROW = {"class_id": 0, "label": "cat", "box": [1, 2, 3, 4], "score": 1}


@pytest.mark.parametrize(
    ("stored", "options", "words"),
    [
        ([RESULT | {"image_id": 99}], "", "no annotated image has the id 99"),
        ([RESULT | {"category_id": 0}], "", "category_id 0 is not among"),
        ([RESULT], "--task masks", "stdin: has no masks"),
        ([RESULT | {"segmentation": {"size": [240, 320], "counts": "12"}}], "", "runs do not fill"),
        ([RESULT], "--truth 0.json", "as the truth, save the detections as jsonl"),
        ({"source": "q.npy", "detections": [ROW]}, "", "no annotated image is named q"),
        ({"source": "p10.npy", "width": 9, "height": 9, "detections": [ROW]}, "", "was 9x9"),
        ({"source": "p10.npy", "detections": [ROW | {"label": "cow"}]}, "", "no category 'cow'"),
        ({"source": "p10.npy", "detections": [ROW | {"obb": [1] * 5}]}, "", "oriented boxes"),
        ([{"source": "p10.npy", "detections": [ROW]}] * 2, "", "has p10 twice"),
        ([], "--present-images", "no detection"),
        ([RESULT], "--max-drop 0.1", "needs a first file to fall from"),
    ],
)
def test_bad_input_gets_one_line(cli, stored, options, words):
    data_set(1)
    assert words in cli("eval - -q --truth truth.json", options, stdin=json.dumps(stored).encode(), status=2).err


def test_a_missing_library_says_what_to_install(cli):
    assert "pip install hotcoco" in cli("eval a.json --truth b.json", env=without("hotcoco"), status=2).err


def test_a_real_data_set(cli, corpus):
    folder = corpus / "coco"
    truth, reference = folder / "ground_truth.json", json.loads((folder / "reference_detections.json").read_text())
    rules = "--score 0.005 --nms hard --no-clip --max-detections 100"
    cli("decode", folder / "tensors", "-m", FASTEST, rules, "-o a.jsonl")
    ours, theirs = report(cli, "a.jsonl", folder / "reference_detections.json", "--truth", truth)
    expected = judged(reference, truth=truth, images=sorted({row["image_id"] for row in reference})).stats[0]
    assert theirs["ap"] == pytest.approx(expected, abs=1e-9)
    assert ours["ap"] == pytest.approx(expected, abs=0.001)


def test_classes_that_are_not_annotated_are_passed_over(cli):
    data_set(1)
    box = json.loads(Path("truth.json").read_text())["annotations"][0]
    x, y, width, height = box["bbox"]
    row = {"class_id": 15, "label": CATEGORIES[box["category_id"]], "box": [x, y, x + width, y + height], "score": 0.5}
    person = row | {"class_id": 0, "label": "person", "score": 0.9}
    for name, rows in (("a", [row]), ("b", [person, row])):
        Path(f"{name}.json").write_text(json.dumps({"source": "p11_head0.npy", "detections": rows}))
    a, b = report(cli, "a.json b.json")
    assert a["ap"] == b["ap"] > 0


def yolo_data_set(task="boxes", has_photos=True):
    """Write the annotations as YOLO labels too, and return detections by name, with the figures that they deserve."""
    (rows,) = data_set(2, points=17)
    truth, numbers = json.loads(Path("truth.json").read_text()), {3: 0, 7: 1}
    truth["annotations"] = [row | {"iscrowd": 0} for row in truth["annotations"] if row["image_id"] != 15]
    for folder in ("set/images/val", "set/labels/val"):
        Path(folder).mkdir(parents=True)
    for row in truth["annotations"]:
        x, y, width, height = row["bbox"]
        values = np.divide([x + width / 2, y + height / 2, width, height], [320, 240] * 2)
        if task == "keypoints":
            values, row["area"] = [*values, *np.divide(row["keypoints"], [320, 240, 1] * 17)], 0.53 * width * height
        elif task == "masks":
            row["segmentation"] = [[x + width, y, x + width, y + height, x, y + height]]
            values = np.divide(row["segmentation"][0], [320, 240] * 3)
        with Path(f"set/labels/val/p{row['image_id']}.txt").open("a", newline="\r\n") as file:
            print(numbers[row["category_id"]], *values, file=file)
    records = []
    for at in range(10, 16):
        if has_photos:
            Image.new("RGB", (320, 240)).save(f"set/images/val/p{at}.png")
        own = [
            {"class_id": numbers[row["category_id"]], "label": CATEGORIES[row["category_id"]], "score": row["score"]}
            | {"box": [*row["bbox"][:2], *np.add(row["bbox"][:2], row["bbox"][2:]).tolist()]}
            | {
                "keypoints": {"keypoints": np.reshape(row["keypoints"], (-1, 3)).tolist()},
                "masks": {"mask": row["segmentation"]},
            }.get(task, {})
            for row in rows
            if row["image_id"] == at
        ]
        records.append(json.dumps({"source": f"p{at}.npy", "width": 320, "height": 240, "detections": own}))
    Path("found.jsonl").write_text("\n".join(records))
    Path("truth.json").write_text(json.dumps(truth))
    Path("set/data.yaml").write_text(
        "path: /elsewhere\ntrain: images/train\nval: ../images/val\nnames: [cat, dog]\n"
        + "kpt_shape: [17, 3]" * (task == "keypoints")
    )
    return judged(rows, task).stats[0]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("truth", ["set/data.yaml", "set/labels/val"])
def test_yolo_labels_score_as_the_same_annotations_do(cli, truth, task):
    expected = yolo_data_set(task)
    (figures,) = report(cli, "found.jsonl --truth", truth, "--task", task)
    assert 0 < figures["ap"] == pytest.approx(expected, abs=1e-3) and figures["images"] == 6


def test_yolo_labels_without_their_photos_and_damaged_ones(cli):
    expected = yolo_data_set(has_photos=False)
    assert report(cli, "found.jsonl --truth set/labels/val")[0]["ap"] == pytest.approx(expected, abs=1e-3)
    for line, words in (
        ("0 10 20 30 40", "in fractions"),
        ("cat 0.1 0.1 0.1 0.1", "a class's number"),
        ("0 0.5", "four"),
    ):
        Path("set/labels/val/p10.txt").write_text(f"\n{line}")
        said = cli("eval found.jsonl --truth set/labels/val", status=2).err
        assert "p10.txt: line 2" in said and words in said


@pytest.mark.parametrize("task", TASKS)
def test_saved_detections_as_the_truth_make_a_gate(cli, task):
    yolo_data_set(task)
    lines = Path("found.jsonl").read_text().splitlines()
    Path("fewer.jsonl").write_text(
        "\n".join([*lines[:3], *(json.dumps(json.loads(line) | {"detections": []}) for line in lines[3:])])
    )
    assert b"Passed" in cli("eval found.jsonl --truth found.jsonl --max-drop 0").out
    assert b"Failed" in cli("eval fewer.jsonl --truth found.jsonl --max-drop 0.3", status=1).out
    cli("eval fewer.jsonl --truth found.jsonl --max-drop 0.7")
    first, second = json.loads(
        cli(
            "eval found.jsonl fewer.jsonl --truth truth.json --max-drop 0.01 --format json", "--task boxes", status=1
        ).out
    )
    assert (first["passed"], second["passed"], second["drop"]) == (True, False, first["ap"] - second["ap"])


def test_any_number_of_detections_equal_themselves(cli):
    rows = [ROW | {"box": [10 * at, 0, 10 * at + 8, 8 * (at > 0)], "score": 1 - at / 200} for at in range(150)]
    Path("many.jsonl").write_text(json.dumps({"detections": rows}))
    assert report(cli, "many.jsonl --truth many.jsonl")[0]["ap"] == pytest.approx(1)


@pytest.mark.parametrize("text", ["null", "3", "true"])
def test_a_truth_that_is_one_json_value_is_refused(cli, text):
    Path("d.jsonl").write_text('{"source": "a.png", "detections": []}')
    Path("t.json").write_text(text)
    assert "is not a COCO annotation file" in cli("eval d.jsonl --truth t.json", status=2).err
