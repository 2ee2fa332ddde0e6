"""Pinned model files: they hold every choice, and decode without looking at a value."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import encoder
from detectpp import Decoder, InputError
from detectpp.decoding.slots import field_group_choices
from detectpp.models.load import preset
from helpers import DEMO, HEADS, assert_same, environment, flat_v8, npy, sigmoid, split
from test_round_trip import CASES, frame, space


def pin(path, model, tensors, **options):
    decoder = Decoder(model, device="numpy", **options)
    results = decoder(tensors)
    decoder.save(path)
    return Decoder(path, device="numpy"), results[0]


def encoded(model, export, size, **more):
    spec = preset(model)
    own = next(each for each in spec.exports if each.name == export)
    objects = encoder.scene(size, 1 if spec.keypoints else 3)
    return encoder.encode(spec, own, next(field_group_choices(spec, own)), objects, **more), objects.boxes


@pytest.mark.slow
@pytest.mark.parametrize(("name", "export", "layout"), CASES)
def test_every_export_gives_the_same_boxes_once_it_is_pinned(name, export, layout, tmp_path):
    objects, tensors = frame(name, export, layout)
    options = space(export, objects) | {"resize": preset(name).resize or "stretch"}
    pinned, expected = pin(tmp_path / "m.toml", name, tensors, **options)
    assert len(expected)
    for ordered in (tensors, list(tensors.values()), dict(reversed(tensors.items())))[: 2 if export.by_class else 3]:
        (found,) = pinned(ordered)
        assert_same(found, expected)
        size = None if options["resize"] == "none" else objects.size
        assert (found.labels, found.resize, found.input_size) == (expected.labels, expected.resize, size)
    pinned.save(tmp_path / "again.toml")
    assert_same(Decoder(tmp_path / "again.toml", device="numpy")(tensors)[0], expected)


def test_options_are_pinned_and_can_still_be_overridden(tmp_path):
    x = flat_v8((50, 50, 20, 20, 0, 0.9), (99, 50, 20, 20, 1, 0.4), (50, 99, 20, 20, 2, 0.2), classes=3, rows=2100)
    options = {"labels": ['a "b"', "猫", "# c"], "score_threshold": 0.1, "only": "猫,# c", "resize": "stretch"}
    pinned, _ = pin(tmp_path / "m.toml", "yolov8", [x], **options)
    assert pinned([x], (640, 320))[0].xyxy.tolist() == [[89, 80, 109, 120], [40, 178, 60, 218]]
    assert pinned([x])[0].labels == ["猫", "# c"]
    assert pinned([x], score_threshold=0.3)[0].labels == ["猫"]
    assert [len(found) for found in pinned([np.concatenate([x, 0 * x, x])])] == [2, 0, 2]
    text = (tmp_path / "m.toml").read_text("utf-8")
    assert "score_threshold = 0.1 # given as an option" in text and "iou_threshold = 0.7\n" in text
    assert "normalized = false # shown by the values" in text and "classes = 3 # from the shapes" in text


def test_each_integer_tensor_keeps_its_scale_in_any_order(tmp_path):
    tensors, _ = encoded("yolov8", "maps", (256, 320))
    scales = {name: 0.1 + 0.01 * at for at, name in enumerate(tensors)}
    stored = [(tensors[name] / scale).round().astype(np.int8) for name, scale in scales.items()]
    pinned, expected = pin(tmp_path / "m.toml", "yolov8", stored, quant=[(scale, 0) for scale in scales.values()])
    assert len(expected) == 4
    assert_same(pinned(stored[::-1])[0], expected)


def test_a_table_of_priors_is_written_into_the_file(tmp_path):
    tensors = [
        np.float32([[[0.1, 0, 0.2, 0], [0, 0.3, 0, 0.1], [0] * 4]]),
        np.float32([[[0.1, 0.9], [0.3, 0.7], [1, 0]]]),
    ]
    options = {"priors": [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 0.9], [0, 0, 1, 1]], "prior_form": "xyxy", "input_size": 100}
    pinned, expected = pin(tmp_path / "m.toml", "ssd", tensors, **options)
    assert len(expected) == 2
    assert_same(pinned(tensors)[0], expected)


def test_saving_does_not_replace_the_file_of_priors(tmp_path):
    np.save(file := tmp_path / "priors.npy", priors := np.float32([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 0.9], [0, 0, 1, 1]]))
    tensors = [np.zeros((1, 3, 4), np.float32), np.float32([[[0.1, 0.9], [0.3, 0.7], [1, 0]]])]
    with pytest.raises(InputError, match="is also an input"):
        pin(file, "ssd", tensors, priors=str(file), prior_form="xyxy", input_size=100)
    np.testing.assert_array_equal(np.load(file), priors)


def test_only_other_shapes_or_types_are_refused(tmp_path):
    x = flat_v8((50, 50, 20, 20, 0, 0.9), classes=3, rows=2100)
    pinned, _ = pin(tmp_path / "m.toml", "yolov8", [x], score_threshold=0.6)
    doubled = np.concatenate([x[:, :4], sigmoid(x[:, 4:])], 1)
    assert len(pinned([doubled])[0]) == len(pinned([x[0].astype(np.float16)])[0]) == 1
    for other in ([x[..., :1029]], [x[:, :6]], [x.astype(np.int8)], [x.transpose(0, 2, 1)], [x, x], []):
        with pytest.raises(InputError, match=r"m.toml is pinned to float32 \(1, 7, 2100\)"):
            pinned(other)


@pytest.mark.parametrize(("model", "export"), [("yolov8", "rows"), ("yolox", "raw-rows"), ("yunet", "level-rows")])
@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_dynamic_exports_size_belongs_to_each_frame(model, export, is_pinned, tmp_path):
    """Both inputs give the same shapes."""
    frames = {size: encoded(model, export, size) for size in ((224, 320), (320, 224))}
    decoder = pin(tmp_path / "m.toml", model, frames[224, 320][0])[0] if is_pinned else Decoder(model, device="numpy")
    for size in [*frames, *frames, (320, 224)]:
        (found,) = decoder(frames[size][0])
        assert found.input_size == size
        np.testing.assert_allclose(found.xyxy, frames[size][1], atol=0.01)


@pytest.mark.parametrize(
    ("model", "tensors", "words"),
    [
        ("yolov8", [flat_v8()], "no frame has shown yet"),
        ("yolo26", [np.float32([[[10, 10, 50, 50, 0.9, 1]]])], "give `input_size`"),
        ("decoded", [np.float32([[[0.1, 0.1, 0.5, 0.5, 0.9, 1]]])], "`resize`"),
    ],
)
def test_nothing_is_pinned_while_a_choice_is_open(model, tensors, words, tmp_path):
    decoder = Decoder(model, device="numpy", input_size=None if model != "decoded" else 100)
    decoder(tensors)
    with pytest.raises(InputError, match=words):
        decoder.save(tmp_path / "m.toml")
    assert not list(tmp_path.iterdir())


def test_a_file_that_was_edited_to_leave_a_choice_open_is_refused(tmp_path):
    pin(tmp_path / "m.toml", "yolov8", [flat_v8((50, 50, 20, 20, 0, 0.9))])
    lines = (tmp_path / "m.toml").read_text("utf-8").splitlines()
    (tmp_path / "m.toml").write_text("\n".join(line for line in lines if not line.startswith("normalized")))
    with pytest.raises(InputError, match="is pinned, so it must have normalized"):
        Decoder(tmp_path / "m.toml")


def test_inspect_pins_and_gives_the_command(cli):
    report = json.loads(cli("inspect", *DEMO, "--score 0.1 --image-size 640x480 -o m.toml --format json").out)
    (command,) = report["commands"]
    assert split(command) == [
        "detectpp",
        "decode",
        *map(str, HEADS),
        "--model",
        "m.toml",
        "--image-size",
        "640x480",
    ]
    assert cli(command.removeprefix("detectpp")).out == cli("decode", *DEMO, "--score 0.1 --image-size 640x480").out
    assert cli("inspect", *DEMO, "--score 0.1 -o -").out == Path("m.toml").read_bytes()
    assert b"Nothing looks wrong" in cli("inspect", *HEADS, "-m m.toml").out
    assert "is also an input" in cli("inspect", *HEADS, "-m m.toml -o m.toml", status=2).err


def test_headerless_files_need_no_shape_once_they_are_pinned(cli):
    flat_v8((50, 50, 20, 20, 0, 0.9), classes=3, rows=2100).astype(np.float16).tofile("a.raw")
    cli("inspect a.raw --shape 1,7,2100 --dtype float16 -m yolov8 -o m.toml")
    assert cli("decode a.raw -m m.toml").rows[0]["box"] == [40, 40, 60, 60]


def test_inspect_weighs_every_frame(cli):
    blank, healthy = flat_v8(classes=3), flat_v8((50, 50, 20, 20, 0, 0.9), classes=3)
    assert "add one with some objects" in cli("inspect - -m yolov8 -o m.toml", stdin=npy(blank), status=2).err
    report = json.loads(cli("inspect - --format json -o m.toml", stdin=npy(blank, healthy, blank)).out)
    assert (report["images"], report["model"]) == (3, "yolov8")
    doubled = np.concatenate([healthy[:, :4], sigmoid(healthy[:, 4:])], 1)
    assert "applied twice" in cli("inspect - -o bad.toml", stdin=npy(healthy, doubled), status=2).err
    assert not Path("bad.toml").exists()
    small = npy(flat_v8((9, 9, 9, 9, 0, 0.9), classes=1, rows=189))
    assert b"only the first 200 images" in cli("inspect - -m yolov8", stdin=small * 201).out


def test_a_hint_is_reported_as_a_hint_and_refuses_nothing(cli):
    frames = npy(flat_v8((50, 50, 20, 20, 0, 0.9)), flat_v8((320, 320, 20, 20, 0, 0.9)))
    assert (
        b"hint, in 1 of 2 images: boxes fall in the padding" in cli("inspect - --image-size 640x100", stdin=frames).out
    )
    assert len(cli("decode - --image-size 640x100", stdin=frames).records) == 2


def test_a_pinned_file_imports_no_diagnosis(cli):
    cli("inspect", *DEMO, "-o m.toml")
    command = [sys.executable, "-X", "importtime", "-m", "detectpp", "decode", *HEADS, "-m", "m.toml"]
    imported = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True).stderr
    assert "detectpp.decoding.pinned" in imported
    assert not any(name in imported for name in ("detectpp.diagnosis", "detectpp.evidence", "tomlkit"))


def test_anchors_without_strides_are_pinned(tmp_path):
    options = {"anchors": [12, 18, 37, 49, 52, 132, 115, 73, 119, 199, 242, 238], "mask": [[3, 4, 5], [0, 1, 2]]}
    decoder, heads = Decoder(device="numpy", softmax=False, input_size=320, **options), list(map(np.load, HEADS))
    (expected,) = decoder(heads)
    decoder.save(tmp_path / "m.toml")
    assert_same(Decoder(tmp_path / "m.toml", device="numpy")(heads)[0], expected)


def test_a_size_that_the_rows_contradict_is_refused_and_sizes_of_single_calls_stay_open(tmp_path):
    decoder, path = Decoder("yolov8", device="numpy"), tmp_path / "m.toml"
    rows = flat_v8((100, 100, 40, 40, 0, 0.9), (101, 100, 40, 40, 0, 0.8), rows=1470)
    decoder(rows, input_size=(224, 320))
    decoder.save(path)
    assert len(Decoder(path, device="numpy", end_to_end=True)(rows)[0]) == 2
    with pytest.raises(InputError, match="1470 rows, but an input of 640x640 gives 8400"):
        Decoder(path, device="numpy", input_size=640)(rows)
    decoder(rows, input_size=(320, 224))
    decoder.save(path)
    assert "dynamic = true" in path.read_text()


def test_a_short_list_of_centres_is_never_read_two_ways():
    def listed(*boxes):
        return [np.float32([boxes]), np.full((1, len(boxes)), 0.9, np.float32), np.zeros((1, len(boxes)), np.int32)]

    decoder = Decoder("decoded", device="numpy")
    decoder(listed((100, 120, 180, 220)))
    for each in (decoder, Decoder("decoded", device="numpy")):
        with pytest.raises(InputError, match="`box_form` cxcywh"):
            each(listed((400, 300, 50, 80)))
