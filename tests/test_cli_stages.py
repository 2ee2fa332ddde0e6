"""The commands around `decode`: operators, and stages that read detections."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detectpp import __version__, ops
from detectpp.drawing.colours import colour_of
from helpers import PHOTO, assert_close, npy

X = np.random.default_rng(0).normal(size=(1, 8, 10, 20)).astype(np.float32)
ROWS = [
    {"class_id": 1, "label": "b", "score": 0.125, "box": [1, 0, 11, 10], "track": 7},
    {"class_id": 0, "label": "a", "score": 0.75, "box": [0, 0, 10, 10]},
    {"class_id": 0, "label": "a", "score": 0.5, "box": [1, 0, 11, 10]},
]


def record(rows=ROWS, **keys):
    return json.dumps({"image": 0, **keys, "detections": rows}).encode() + b"\n"


def test_version_and_models(cli):
    assert cli("--version").out.decode() == f"detectpp {__version__}\n"
    assert "ssd-mobilenet-v1" in cli("models").out.decode()
    assert 'description = "YOLOX"' in cli("models yolox").out.decode()


def test_priorbox(cli):
    (priors,) = cli(
        "priorbox --feature-size 3x2 --input-size 300x100 --min-sizes 30,60 --aspect-ratios 2 --no-flip"
    ).arrays
    expected = ops.priorbox(feature_size=(2, 3), input_size=(100, 300), min_sizes=[30, 60], aspect_ratios=2, flip=False)
    assert_close(priors, np.stack(expected), atol=1e-6)
    assert cli("priorbox --model ssd300").arrays[0].shape == (2, 8732, 4)


def test_priorgrid(cli):
    (grid,) = cli("priorgrid - --feature-size 3x2 --stride 8x4 --no-flatten", stdin=npy([[-1.0, -1, 1, 1]])).arrays
    assert grid.shape == (2, 3, 1, 4)
    assert grid[1, 2, 0].tolist() == [19, 5, 21, 7]


def test_pool_gives_an_array_for_each(cli):
    first, second = cli("pool - --kernel 4x2 --pads 0,1,0,1 --indices i.npy", stdin=npy(X, -X[0])).arrays
    expected = ops.pool(X, kernel=(2, 4), pads=(0, 1, 0, 1), return_indices=True)
    np.testing.assert_array_equal(first, expected.y)
    np.testing.assert_array_equal(np.load("i.npy"), expected.indices, strict=True)
    assert second.shape == first.shape


@pytest.mark.parametrize(
    ("options", "operator", "more"),
    [
        ("", ops.psroi_average, {}),
        ("--convention torchvision", ops.psroi_average, {"convention": "torchvision"}),
        ("--mode max", ops.roi_max, {}),
        ("--mode align --aligned --sampling-ratio 2", ops.roi_align, {"aligned": True, "sampling_ratio": 2}),
    ],
)
def test_roipool_takes_every_kind_of_rois(cli, options, operator, more):
    np.save("x.npy", X)
    expected = operator(X, [[0, 40, 50, 200, 100]], output_size=(2, 1), spatial_scale=1 / 16, **more)
    on_photo = [{"score": 1, "box": [80, 20, 400, 120]}]
    for rois in (
        npy([[0.0, 40, 50, 200, 100]]),
        npy([[40, 50, 200, 100]]),
        npy([[0, 3, 0.5, 40, 50, 200, 100]]),
        record(on_photo, width=640, height=160, input_size="320x160", resize="letterbox"),
    ):
        (y,) = cli("roipool x.npy - --output-size 1x2 --spatial-scale 1/16", options, stdin=rois).arrays
        np.testing.assert_allclose(y, expected, atol=1e-5)


def test_roipool_pairs_streams(cli):
    Path("x.npy").write_bytes(npy(*(np.full((2, 1, 4, 4), [[[[at]]], [[[-at]]]], np.float32) for at in (1, 2, 3))))
    rows = [{"score": 1, "box": [0, 0, 8, 8]}]
    records = b"".join(record(rows * (at % 3), input_size="64x64") for at in range(6))
    pooled = cli("roipool x.npy - --mode max --output-size 1", stdin=records).arrays
    assert [y.ravel().tolist() for y in pooled] == [[-1], [2, 2], [3, -3, -3]]
    rois = np.float32([[1, 0, 0, 1, 1]])
    assert [y.item() for y in cli("roipool x.npy - --output-size 1", stdin=npy(rois)).arrays] == [-1, -2, -3]
    np.save("one.npy", X)
    rows = npy([[image, 0, 1, 0, 0, 1, 1] for image in (0, 1)])
    assert "images 0 to 1" in cli("roipool one.npy - --output-size 1", stdin=rows, status=2).err
    assert "ROIs end after 2" in cli("roipool x.npy - --output-size 1", stdin=npy(rois, rois), status=2).err


def test_ps_bilinear_takes_fractions(cli):
    np.save("x.npy", X)
    command = "roipool x.npy - --mode ps-bilinear --output-size 3 --spatial-bins 2"
    expected = ops.psroi_bilinear(X, [[0, 0.125, 0.25, 0.5, 0.75]], output_size=3, spatial_bins=2)
    for rois in (
        npy([[0.125, 0.25, 0.5, 0.75]]),
        record([{"score": 1, "box": [40, 40, 160, 120]}], input_size="320x160"),
    ):
        np.testing.assert_allclose(cli(command, stdin=rois).arrays[0], expected, atol=1e-5)
    assert "takes fractions" in cli(command, stdin=npy([[40, 40, 160, 120]]), status=2).err


def test_proposal(cli):
    scores, deltas = np.random.default_rng(0).random((1, 2, 4, 5), np.float32), np.zeros((1, 4, 4, 5), np.float32)
    result = cli("proposal - - --input-size 80x64 --ratios 1 --scales 2 --scores s.npy", stdin=npy(scores, deltas))
    expected = ops.proposal(scores, deltas, input_size=(64, 80), ratios=1, scales=2)
    np.testing.assert_array_equal(result.arrays[0], expected.rois)
    np.testing.assert_array_equal(np.load("s.npy"), expected.scores)


def test_nms_keeps_low_scores_and_foreign_keys(cli):
    (kept,) = cli("nms -", stdin=record(camera="north")).records
    assert (kept["camera"], kept["detections"]) == ("north", [ROWS[1], ROWS[0]])
    for options in ("--agnostic", "--score 0.25", "--score-threshold 0.25", "--max-detections 1"):
        assert cli("nms -", options, stdin=record()).rows == [ROWS[1]]
    assert cli("nms - --nms linear", stdin=record()).rows[2]["score"] == pytest.approx(0.5 * 2 / 11)
    assert cli("nms -", stdin=record(width=8, height=8)).rows[0]["box"] == [0, 0, 8, 8]


def test_detections_are_read_in_every_form(cli):
    pretty = json.dumps([json.loads(record())], indent=2)
    rows = [[0, row["class_id"], row["score"], *row["box"]] for row in ROWS]
    for stored in (
        npy(rows),
        pretty.encode(),
        ("\ufeff" + pretty + "\n\n").replace("\n", "\r\n").encode(),
        b"\n" + record(),
    ):
        assert cli("nms - --format npy", stdin=stored).arrays[0].tolist() == [rows[1], rows[0]]
    assert len(cli("nms -", stdin=json.dumps(ROWS).encode()).rows) == 2


def test_draw_maps_input_pixels_onto_the_photo(cli):
    Image.new("RGB", (800, 400)).save("photo.png")
    stored = record([{"class_id": 3, "score": 1, "box": [50, 75, 150, 125]}], input_size="200x200", resize="letterbox")
    with Image.open(io.BytesIO(cli("draw - --image photo.png", stdin=stored).out)) as picture:
        assert picture.getpixel((400, 300)) == picture.getpixel((200, 200)) == colour_of(3)
        assert picture.getpixel((400, 200)) == (0, 0, 0)
    assert "is 512x512" in cli("draw - --image", PHOTO, stdin=record(width=9, height=9), status=2).err


def test_bare_lists_with_labels_alone(cli):
    cat, dog = ({"label": label, "score": 1, "box": [0, 0, 9, 9]} for label in ("cat", "dog"))
    lines = "\n".join(map(json.dumps, [[cat, dog], [], [dog]])).encode()
    for options, ids in (("", [[0, 1], [], [1]]), ("--labels coco", [[15, 16], [], [16]])):
        records = cli("nms -", options, stdin=lines).records
        assert [[row["class_id"] for row in record["detections"]] for record in records] == ids
    Path("cat.json").write_text(json.dumps([cat]))
    assert b"relabelled" in cli("compare cat.json -", stdin=json.dumps([dog]).encode(), status=1).out.splitlines()[1]


def test_npy_detections_are_placed_on_a_photo_only_once_their_space_is_given(cli):
    rows, command = npy(np.float32([[0, 0, 0.9, 10, 20, 30, 40]])), "nms - --image-size 200"
    assert "whose pixels" in cli(command, stdin=rows, status=2).err
    assert cli(command, "--resize none", stdin=rows).rows[0]["box"] == [10, 20, 30, 40]
    assert cli(command, "--input-size 100 --resize stretch", stdin=rows).rows[0]["box"] == [20, 40, 60, 80]
