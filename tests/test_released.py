"""What users stored with a release still opens, and means the same. The scripts in `released/` froze it."""

import json
from pathlib import Path

import numpy as np
import pytest

import encoder
from detectpp import Decoder
from detectpp.decoding.slots import field_group_choices
from detectpp.models.load import preset
from released import make, make_version2

FOLDER = Path(make.__file__).parent


def assert_as_released(model, name, device):
    (found,) = Decoder(model, device=device, **make.options(name))(make.frame(name), make.PHOTO)
    with np.load(FOLDER / "answers.npz") as answers:
        np.testing.assert_allclose(make.columns(found), answers[name], rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("name", make.SHAPES)
def test_a_version_1_model_file_gives_the_same_boxes(name, device):
    assert_as_released(FOLDER / f"presets/{name}.toml", name, device)


@pytest.mark.parametrize("name", sorted(set(make.SHAPES) - {"yolo-fastest", "ssd-face", "ssd-pedestrian-vehicle"}))
def test_a_version_1_base_is_the_preset_of_that_release(name, tmp_path):
    (tmp_path / "mine.toml").write_text(f'base = "{name}"')
    assert_as_released(tmp_path / "mine.toml", name, "numpy")


@pytest.mark.parametrize("name", ["yolov5", "yolov7", "yolov4", "yolov4-csp", "yolox", "yolov8", "yolo26"])
@pytest.mark.parametrize("size", [(640, 640), (384, 640)])
def test_a_version_1_model_file_takes_its_models_decoded_rows(name, size):
    spec, objects = preset(name), encoder.scene(size, 3)
    export = next(each for each in spec.exports if each.name == "rows")
    rows = encoder.encode(spec, export, next(field_group_choices(spec, export)), objects)
    (found,) = Decoder(FOLDER / f"presets/{name}.toml", device="numpy")(rows)
    assert found.input_size == size
    np.testing.assert_allclose(found.xyxy, objects.boxes, atol=0.01)


with np.load(FOLDER / "version2.npz") as archive:
    VERSION_2 = dict(archive)


@pytest.mark.parametrize("case", [key.removesuffix("/answer") for key in VERSION_2 if key.endswith("/answer")])
def test_a_version_2_model_file_gives_the_same_boxes(case, opencl):
    name, start = case.partition("/")[0], f"{case}/tensors/"
    tensors = {key.removeprefix(start): tensor for key, tensor in VERSION_2.items() if key.startswith(start)}
    options = make_version2.options(name, tuple(VERSION_2[f"{case}/input_size"]))
    expected = VERSION_2[f"{case}/answer"]
    assert len(expected)
    for device in (opencl, "numpy"):
        (found,) = Decoder(FOLDER / f"version2/{name}.toml", device=device, **options)(tensors, make_version2.PHOTO)
        np.testing.assert_allclose(make.columns(found), expected, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("file", sorted((FOLDER / "detections").iterdir()), ids=lambda file: file.name)
def test_saved_detections_open_whole(cli, file):
    cli("nms", file, "--nms none --no-clip -o", f"again{file.suffix}")
    again = Path(f"again{file.suffix}")
    if file.suffix == ".npy":
        np.testing.assert_array_equal(np.load(again), np.load(file))
    else:
        assert json.loads(again.read_text()) == json.loads(file.read_text())
