"""`fit`: from tensors and a framework's answer to a model file."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import real
from detectpp import Decoder, InputError
from detectpp.cli.process import run
from detectpp.fitting import search
from helpers import DEMO, FASTEST, HEADS, flat_v8, sigmoid, words

ANCHORS = {32: [[97, 61], [83, 170], [201, 188]], 16: [[14, 21], [33, 44], [47, 101]]}
SCALES = {32: 1.2, 16: 1.1}
SIDE = 256


@pytest.fixture
def fit(tmp_path, monkeypatch, capfd):
    """Runs the command in this process, with the presets hidden. Gives its exit status and all that it said."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "presets_with", lambda *arguments, **more: [])
    monkeypatch.setattr("detectpp.cli.signals.stop_cleanly", lambda: None)

    def command(*arguments):
        with np.errstate():
            status = run(words("fit", *arguments))
        return status, "".join(capfd.readouterr())

    return command


def save(records, path="answer.jsonl"):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def made_up(seed, width, height):
    """Two NHWC heads with the classes first and an object for each anchor, and their answer for a letterboxed photo."""
    random, heads, rows = np.random.default_rng(seed), [], []
    gain = SIDE / max(width, height)
    pad = (SIDE - np.array([width, height]) * gain) / 2
    for stride, sizes in ANCHORS.items():
        cells = SIDE // stride
        head = random.normal(0, 0.3, (1, cells, cells, 3, 11)).astype(np.float32)
        head[..., :7] -= 7
        for anchor, size in enumerate(sizes):
            x, y, class_id = *random.integers(cells * 3 // 8, cells * 5 // 8, 2), len(rows)
            row = head[0, y, x, anchor]
            row[[class_id, 6]] = random.uniform(1, 3, 2)
            centre = (np.array([x, y]) + (sigmoid(row[7:9]) - 0.5) * SCALES[stride] + 0.5) * stride
            half = np.exp(row[9:]) * size / 2
            box = (np.array([centre - half, centre + half]) - pad) / gain
            score = float(sigmoid(row[6]) * sigmoid(row[class_id]))
            rows.append({"class_id": class_id, "label": f'"é" {class_id}', "score": score, "box": box.ravel().tolist()})
        heads.append(head.reshape(1, cells, cells, -1))
    rows.sort(key=lambda row: -row["score"])
    return heads, {"source": f"photos/p{seed}.jpg", "width": width, "height": height, "detections": rows}


@pytest.fixture
def dump(fit):
    """The records of two photos, whose tensors are in dump/."""
    Path("dump").mkdir()
    records = []
    for seed, size in enumerate([(512, 384), (640, 1024)]):
        heads, record = made_up(seed, *size)
        records.insert(0, record)  # so only their names pair them
        for name, head in zip("ab", heads, strict=True):
            np.save(f"dump/p{seed}_{name}.npy", head)
    save(records)
    return records


def test_a_detector_with_no_preset_is_found_and_decodes_another_photo(fit, dump):
    status, said = fit("dump --expect answer.jsonl -o m.toml")
    assert status == 0 and "Reproduces all 12 detections of 2 photos" in said
    file = tomllib.loads(Path("m.toml").read_text("utf-8"))
    levels = {level["stride"]: (level["sizes"], level["scale_xy"]) for level in file["priors"]["levels"]}
    assert levels == {stride: (ANCHORS[stride], SCALES[stride]) for stride in ANCHORS}
    assert file["exports"] == {"maps": {"tensors": ["class objectness box"]}}
    heads, record = made_up(7, 1024, 512)
    (found,) = Decoder("m.toml", device="numpy")(heads, (512, 1024))
    real.assert_matches(found, record["detections"])
    assert found.labels == [row["label"] for row in record["detections"]]


@pytest.mark.parametrize(
    ("key", "change", "reason"),
    [
        ("box", lambda box: [box[0] + 40 * np.sin(box[1]), box[1], box[2], box[3] + 40 * np.cos(box[0])], "box"),
        ("score", lambda score: score * 0.8, "gives the answer's scores and classes"),
    ],
)
def test_a_wrong_answer_exits_1_and_changes_no_file(fit, dump, key, change, reason):
    for row in (row for record in dump for row in record["detections"]):
        row[key] = change(row[key])
    save(dump)
    Path("m.toml").write_text("mine")
    status, said = fit("dump --expect answer.jsonl -o m.toml")
    assert status == 1 and said.startswith("detectpp: nothing fits") and reason in said and said.count("\n") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["answer.jsonl", "dump", "m.toml"]
    assert Path("m.toml").read_text() == "mine"


def test_an_answer_may_have_rounded_numbers_and_only_labels(fit, dump):
    for row in (row for record in dump for row in record["detections"]):
        row.update(label="fedcba"[row.pop("class_id")], score=round(row["score"], 2), box=np.rint(row["box"]).tolist())
    save(dump)
    status, text = fit("dump --expect answer.jsonl")
    file = tomllib.loads(text)
    assert status == 0 and file["labels"] == list("fedcba")
    assert {level["stride"]: level["sizes"] for level in file["priors"]["levels"]} == ANCHORS


def test_bad_input_is_one_line(fit, dump):
    assert fit("dump --expect answer.jsonl -o answer.jsonl") == (
        2,
        "detectpp: answer.jsonl: is also an input, which the result would replace; choose another name\n",
    )
    save([record["detections"] for record in dump])
    assert "have no width and height; give --image-size" in fit("dump --expect answer.jsonl")[1]
    save([record | {"detections": []} for record in dump])
    assert "the answer has no detections" in fit("dump --expect answer.jsonl")[1]


def test_quant_pairs_are_put_in_order(fit):
    heads, record = made_up(0, 512, 384)
    pairs = [(0.0005, 3), (0.0004, -900)]
    for at, (head, (scale, zero)) in enumerate(zip(heads, pairs, strict=True)):
        np.save(f"{at}.npy", np.rint(head / scale + zero).astype(np.int16))
    save([record])
    assert "give --quant" in fit("0.npy 1.npy --expect answer.jsonl")[1]
    status, text = fit("0.npy 1.npy --expect answer.jsonl --quant=0.0004,-900 --quant=0.0005,3")
    assert status == 0 and tomllib.loads(text)["quant"] == list(map(list, pairs))


def test_anchors_that_won_nothing_are_named(cli):
    cli("decode", *DEMO, "--image-size 512x512 -o answer.json")
    said = cli("fit", *HEADS, "--expect answer.json -o m.toml").out.decode()
    assert "Estimated from agreement" in said and "do not tell the resize rule" in said
    assert "[242, 238]" in Path("m.toml").read_text()


def test_a_preset_that_fits_is_the_base(cli):
    np.save("x.npy", flat_v8((100, 200, 40, 60, 0, 0.9), (108, 200, 40, 60, 0, 0.8), (400, 300, 80, 60, 2, 0.7)))
    rows = [(0, 0.9, [160, 340, 240, 460]), (2, 0.7, [720, 540, 880, 660])]
    save([[dict(zip(("class_id", "score", "box"), row, strict=True)) for row in rows]])
    file = tomllib.loads(cli("fit x.npy --expect answer.jsonl --image-size 1280x720 --model yolov8").out.decode())
    assert (file["base"], file["resize"], file["iou_threshold"]) == ("yolov8", "letterbox-top-left", 0.45)


@pytest.mark.parametrize("size", ["", "--input-size 320"])
@pytest.mark.parametrize(
    ("model", "other"),
    [
        ("yolo-fastest-1.1", "astronaut"),
        ("yolo-fastest-1.1", "chelsea"),
        ("mobilenetv2-yolov3-nano", "coffee"),
        ("mobilenetv2-yolov3-nano", "camera"),
    ],
)
def test_some_real_photos_give_a_file_for_another(fit, corpus, model, other, size):
    cases = {path.parent.name: real.case(corpus, path.parent) for path in (corpus / model).glob("*/expected.json")}
    held_out = cases.pop(other)
    save(
        {"source": case.photo.name, "height": case.image_size[0], "width": case.image_size[1]}
        | {"detections": case.expected()}
        for case in cases.values()
    )
    assert (
        fit(*(file for case in cases.values() for file in case.files), "--expect answer.jsonl -o m.toml", size)[0] == 0
    )
    (found,) = Decoder("m.toml", device="numpy")(held_out.tensors, held_out.image_size)
    real.assert_matches(found, held_out.expected())


@pytest.mark.parametrize("shape", [(1, 1000), (1, 16, 16, 7)])
def test_a_spare_tensor_is_ignored(fit, dump, shape):
    spare = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    for seed in (0, 1):
        np.save(f"dump/p{seed}_c.npy", spare)
    status, said = fit("dump --expect answer.jsonl -o m.toml")
    assert status == 0 and f"does not need {shape}" in said
    heads, record = made_up(7, 1024, 512)
    for tensors in ([*heads, spare], {"c": spare, "a": heads[0], "b": heads[1]}):
        real.assert_matches(Decoder("m.toml", device="numpy")(tensors, (512, 1024))[0], record["detections"])


@pytest.mark.parametrize("per_stride", [False, True])
def test_the_same_anchors_on_every_grid(fit, monkeypatch, per_stride):
    for stride in ANCHORS:
        monkeypatch.setitem(
            ANCHORS, stride, (np.array([[14, 20], [32, 44], [48, 70]]) * (stride // 16) ** per_stride).tolist()
        )
    heads, record = made_up(0, 512, 384)
    heads[1].reshape(1, 16, 16, 3, 11)[..., 2, 6] = -9  # so that this anchor finds nothing
    save([record | {"detections": [row for row in record["detections"] if row["class_id"] != 5]}])
    np.savez("p0.npz", *heads)
    status, said = fit("p0.npz --expect answer.jsonl --input-size 256 --resize letterbox-exact -o m.toml")
    assert status == 0 and "The grids have the same anchors" in said
    heads, record = made_up(7, 1024, 512)
    real.assert_matches(Decoder("m.toml", device="numpy")(heads, (512, 1024))[0], record["detections"])


def test_open_choices_of_nms_and_peaks_are_disclosed(fit):
    scores, boxes, rows = np.full((1, 2, 32, 32), -9, np.float32), np.ones((1, 4, 32, 32), np.float32), []
    random = np.random.default_rng(0)
    for at, (x, y) in enumerate([(5, 6), (15, 7), (25, 5), (6, 20), (16, 22), (26, 24)]):
        scores[0, at % 2, y, x], boxes[0, :, y, x] = 3 - at / 3, random.uniform(1, 4, 4)
        box = (np.array([x, y, x, y]) + 0.5 + boxes[0, :, y, x] * [-1, -1, 1, 1]) * 8
        rows.append({"class_id": at % 2, "score": float(sigmoid(3 - at / 3)), "box": box.tolist()})
    np.savez("p.npz", scores, boxes)
    save([{"width": 256, "height": 256, "detections": rows}])
    status, said = fit("p.npz --expect answer.jsonl --input-size 256 -o m.toml")
    assert status == 0 and "do not tell NMS hard from none" in said and "only the peaks of the scores count" in said


def test_no_hint_refuses_a_frame_of_a_verified_file(tmp_path):
    text = FASTEST.read_text()
    wrong = {"mask": [[0, 1, 2], [3, 4, 5]], "strides": [32, 16], "device": "numpy"}
    (tmp_path / "m.toml").write_text(f"verified = true\n{text}")
    with pytest.raises(InputError, match="anchors"):
        Decoder(FASTEST, **wrong)(list(map(np.load, HEADS)))
    assert Decoder(tmp_path / "m.toml", **wrong)(list(map(np.load, HEADS)))[0]


def test_a_list_in_the_photos_pixels(fit):
    boxes, scores = np.float32([[50, 100, 200, 400], [300, 20, 610, 90], [5, 6, 70, 80]]), np.float32([0.9, 0.8, 0.7])
    np.savez("p.npz", boxes=boxes, labels=np.int64([1, 2, 1]), scores=scores)
    rows = [
        {"class_id": c, "score": s, "box": b}
        for c, s, b in zip([1, 2, 1], scores.tolist(), boxes.tolist(), strict=True)
    ]
    save([{"width": 640, "height": 428, "detections": rows}])
    status, said = fit("p.npz --expect answer.jsonl -o m.toml")
    assert status == 0 and "resize rule none from" in said
    assert Decoder("m.toml", device="numpy")(dict(np.load("p.npz")), (600, 800))[0].xyxy.tolist() == boxes.tolist()
