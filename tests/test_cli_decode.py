"""`decode` and `region`: what goes in, and what comes out."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import helpers
import real
from helpers import DEMO, FASTEST, HEADS, PHOTO, flat_v8, npy

PERSON = pytest.approx([18.118, 67.13, 364.75, 503.055], abs=0.01)
ANCHORS = "--anchors 12,18,37,49,52,132,115,73,119,199,242,238 --mask 3,4,5 --mask 0,1,2"
CAT = flat_v8((100, 200, 40, 20, 15, 0.5))
CAT_ROW = {"class_id": 15, "label": "cat", "score": 0.5, "box": [80, 190, 120, 210]}


def test_a_record(cli):
    result = cli("region", *DEMO, "--image", PHOTO, "--device auto")
    person = {"class_id": 0, "label": "person", "score": pytest.approx(0.835827), "box": PERSON}
    space = {"width": 512, "height": 512, "input_size": "320x320", "resize": "stretch"}
    names = {"source": "head0.npy", "photo": "astronaut.png"}
    assert result.records == [{"image": 0, **names, **space, "detections": [person]}]


def test_without_a_photo_boxes_are_in_input_pixels(cli):
    (record,) = cli("decode", *DEMO).records
    assert (record["width"], record["height"]) == (None, None)
    assert np.multiply(record["detections"][0]["box"], 1.6) == PERSON


def test_plain_options(cli):
    (row,) = cli("region", *HEADS[::-1], ANCHORS, "--logistic --input-size 320 --image-size 512 --labels coco").rows
    assert (row["label"], row["box"]) == ("person", PERSON)
    assert "--softmax" in cli("region", *HEADS, ANCHORS, status=2).err


def test_activations_decode_to_the_same_boxes(cli):
    layer = cli("region", *HEADS, "--activations --logistic --classes 80 --num 3")
    assert [array.shape for array in layer.arrays] == [(1, 255, 10, 10), (1, 255, 20, 20)]
    assert cli("region - --image-size 512 --model", FASTEST, stdin=layer.out).rows[0]["box"] == PERSON


def test_archives_folders_and_batches_count_on(cli):
    heads = [np.load(file) for file in HEADS]
    Path("run").mkdir()
    np.savez_compressed("run/frame10.npz", b=heads[1], a=heads[0])
    np.savez("run/frame2.npz", *(np.concatenate([head, 0 * head - 9]) for head in heads))
    Path("run/._frame2.npz").write_text("what macOS leaves")
    records = cli("decode run - --model", FASTEST, stdin=npy(*heads)).records
    assert [(r["image"], r["source"], len(r["detections"])) for r in records] == [
        (0, "frame2.npz", 1),
        (1, "frame2.npz", 0),
        (2, "frame10.npz", 1),
        (3, "-", 1),
    ]


@pytest.mark.parametrize(
    "saved",
    [CAT[0], CAT[None], CAT.transpose(0, 2, 1), CAT[0].T, np.asfortranarray(CAT), CAT.astype(">f4"), CAT.astype("f8")],
    ids=["no batch", "spare axis", "transposed", "transposed, no batch", "fortran", "big-endian", "float64"],
)
def test_files_as_people_save_them(cli, saved):
    np.save("x.npy", saved)
    assert cli("decode x.npy --model yolov8").rows == [CAT_ROW]


def test_headerless_files(cli):
    CAT.astype("f2").tofile("x.bin")
    assert cli("decode x.bin --model yolov8 --shape 1x84x8400 --dtype float16").rows == [CAT_ROW]
    assert "needs 2,822,400" in cli("decode x.bin --model yolov8 --shape 1,84,8400", status=2).err
    assert "give its --shape" in cli("decode x.bin --model yolov8", status=2).err
    assert len(cli("decode - --model yolov8 --shape 1,84,8400", stdin=CAT.tobytes() * 2).records) == 2
    Path("dump").mkdir()
    CAT.tofile("dump/output0.output.1.84.8400.Float.raw")
    Path("dump/images.input.1.3.2.2.Float.raw").write_bytes(bytes(48))
    assert cli("decode dump --model yolov8").rows == [CAT_ROW]


def test_quant_goes_to_each_tensor_in_order(cli):
    np.save("boxes.npy", (CAT[:, :4] / 4 + 3).astype(np.uint8))
    np.save("scores.npy", (CAT[:, 4:] * 256 - 128).astype(np.int8))
    assert cli("decode scores.npy boxes.npy --model yolov8 --quant 1/256,-128 --quant 4,3").rows == [CAT_ROW]


@pytest.mark.parametrize(
    ("model", "frame"), [(FASTEST, list(map(np.load, HEADS))), ("yolov8", [flat_v8((99, 9, 9, 9, 0, 0.9), classes=3)])]
)
def test_a_stream_is_live(model, frame):
    with helpers.start("decode - --model", model) as process:
        for image in range(3):
            process.stdin.write(npy(*frame))
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["image"] == image
        process.stdin.close()
        assert process.wait() == 0


@helpers.posix_only("FIFOs")
def test_a_fifo_in_and_out(cli):
    os.mkfifo("in")
    os.mkfifo("out")
    with helpers.start("decode in --model yolov8 -o out") as process:
        with Path("out").open() as reader:
            Path("in").write_bytes(npy(CAT))
            assert json.loads(reader.read())["detections"] == [CAT_ROW]
        assert process.wait() == 0


def test_frames_of_a_model_with_several_forms(cli):
    maps = [np.zeros((1, channels, side, side), np.float32) for channels in (80, 64, 1) for side in (8, 4, 2)]
    assert len(cli("decode - --model yolov8", stdin=npy(*maps * 2)).records) == 2
    assert len(cli("decode - --model yolov8", stdin=npy(*maps[:6] * 3)).records) == 3
    assert len(cli("decode - --model yolov8 --tensors-per-frame 3", stdin=npy(*maps[:3] * 3)).records) == 3
    sizes = cli("decode - --model yolov8", stdin=npy(*(flat_v8(classes=3, rows=rows) for rows in (8400, 2100))))
    assert [record["input_size"] for record in sizes.records] == ["640x640", "320x320"]


def test_every_format_at_once(cli):
    np.save("x.npy", np.concatenate([flat_v8(), CAT]))
    result = cli("decode x.npy -m yolov8 -o a.json -o a.jsonl -o a.npy -o a.csv -o - --format yolo -q", status=2)
    assert "holds one image" in result.err
    assert not list(Path().glob("a.*"))
    assert cli("decode x.npy -m yolov8 -o a.json -o a.jsonl -o a.npy -o a.csv -o text/ --format yolo").out == b""
    records = json.loads(Path("a.json").read_text())
    assert records == [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()]
    assert [record["detections"] for record in records] == [[], [CAT_ROW]]
    np.testing.assert_array_equal(np.load("a.npy"), np.float32([[1, 15, 0.5, 80, 190, 120, 210]]), strict=True)
    (row,) = csv.DictReader(io.StringIO(Path("a.csv").read_text()))
    assert (row["image"], row["label"], row["x1"], row["y2"]) == ("1", "cat", "80.0", "210.0")
    assert Path("text/x.txt").read_text() == ""
    assert Path("text/x-1.txt").read_text() == "15 0.156250 0.312500 0.062500 0.031250\n"
    table = cli("decode x.npy -m yolov8 --format table").out.decode().splitlines()
    assert table[-1].split() == ["cat", "15", "0.500", "80.0", "190.0", "120.0", "210.0"]


def test_a_data_set(cli):
    for folder in ("tensors", "photos"):
        Path(folder).mkdir()
    for stem, size in (("0007", (640, 640)), ("b", (1280, 640))):
        np.save(f"tensors/{stem}.npy", CAT)
        Image.new("RGB", size).save(f"photos/{stem}.jpg")
    images = [{"id": 5, "file_name": "val/0007.jpg", "width": 640, "height": 640}]
    images.append({"id": 9, "file_name": "b.jpg", "width": 1280, "height": 640})
    Path("truth.json").write_text(json.dumps({"images": images, "categories": [{"id": 3, "name": "cat"}]}))

    cli("decode tensors -m yolov8 --images truth.json --images photos --format coco -o results.json -o drawn/")
    assert json.loads(Path("results.json").read_text()) == [
        {"image_id": 5, "category_id": 3, "bbox": [80, 190, 40, 20], "score": 0.5},
        {"image_id": 9, "category_id": 3, "bbox": [160, 60, 80, 40], "score": 0.5},
    ]
    assert sorted(file.name for file in Path("drawn").iterdir()) == ["0007.png", "b.png"]
    first, _ = json.loads(cli("decode tensors -m yolov8 --images photos --format coco").out)
    assert (first["image_id"], first["category_id"]) == (7, 17)
    shutil.move("photos/b.jpg", "photos/c.jpg")
    assert "no photo in photos is named b" in cli("decode tensors -m yolov8 --images photos", status=2).err


def test_the_profile_names_the_kernels(cli, opencl):
    result = cli("region", *DEMO, "--profile --device", Path(opencl.name))
    assert all(stage in result.err for stage in ("read", "find_candidates", "nms", "write", "total"))
    assert len(result.rows) == 1


def test_notes_go_to_stderr_unless_quiet(cli):
    small = npy(flat_v8((9, 9, 9, 9, 0, 0.9), rows=2100))
    assert "--input-size 320x320" in cli("decode - -m yolov8", stdin=small).err
    assert cli("decode - -m yolov8 --quiet", stdin=small).err == ""


@pytest.mark.parametrize("name", real.names("*/sidewalk/expected.json"))
def test_real_cases(cli, corpus, name):
    case = real.case(corpus, name)
    options = case.options
    flags = [f"--score {options['score_threshold']}", "--clip" if options["clip"] else "--no-clip"]
    flags += [f"--{key.split('_')[0]} {options[key]}" for key in ("iou_threshold", "nms") if key in options]
    rows = cli("decode", *case.files, "--model", case.model, "--image", case.photo, *flags).rows
    assert [row["class_id"] for row in rows] == [row["class_id"] for row in case.expected()]
    np.testing.assert_allclose([row["box"] for row in rows], [row["box"] for row in case.expected()], atol=0.5)


def test_the_coco_sample(cli, corpus):
    folder, rules = corpus / "coco", "--score 0.005 --nms hard --no-clip --max-detections 100 --format coco"
    result = cli("decode", folder / "tensors", "--images", folder / "ground_truth.json", "--model", FASTEST, rules)
    got, expected = json.loads(result.out), json.loads((folder / "reference_detections.json").read_text())
    assert len(got) == len(expected)
    for row in expected:
        rivals = [one for one in got if (one["image_id"], one["category_id"]) == (row["image_id"], row["category_id"])]
        assert any(np.allclose(one["bbox"], row["bbox"], atol=0.5) for one in rivals)
