"""Presets, model files, darknet cfg files and label files."""

import ast
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import detectpp
from detectpp import Decoder, InputError
from detectpp.models import keys as flat_keys
from detectpp.models.load import load_model, preset, preset_names, preset_text

CFG = """\
[net]
width=608 # not the size that was exported
height=608

[convolutional]
stride=8
[maxpool]
size=2
stride=2
[convolutional]
stride = 2
[yolo]
mask = 2, 3
anchors = 1,2, 3,4,  5,6, 7,8
classes=3
num=4
scale_x_y = 1.1
[route]
layers = -2
[upsample]
stride=2
[route]
layers = -1, 1
[yolo]
mask = 0
anchors = 1,2, 3,4,  5,6, 7,8
classes=3
num=4
nms_kind=diounms
beta_nms=0.9
"""


def load(folder, name, text, **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_model(folder / name, options)


def keys(model):
    return vars(replace(model, name="", priors=vars(model.priors)))


def levels(model, member):
    return tuple(getattr(level, member) for level in model.priors.levels)


def as_windows_saves_it(text):
    return "\ufeff" + text.replace("\n", " \r\n") + "\r\n\r\n"


def test_a_cfg(tmp_path):
    model = load(tmp_path, "net.cfg", CFG)
    assert (levels(model, "stride"), levels(model, "scale_xy"), model.classes) == ((32, 16), (1.1, 1), 3)
    assert levels(model, "sizes") == (((5, 6), (7, 8)), ((1, 2),))
    assert (model.selection.nms, model.selection.beta, model.input_size, model.resize) == ("diou", 0.9, None, "stretch")
    assert keys(load(tmp_path, "saved.CFG", as_windows_saves_it(CFG))) == keys(model)
    scaled = load(tmp_path, "csp.cfg", CFG.replace("[net]", "[net]\nletter_box=1").replace("num=4", "new_coords=1"))
    assert (scaled.resize, scaled.box.size.function) == ("letterbox-darknet", "squared-sigmoid")


@pytest.mark.parametrize("name", preset_names())
def test_a_printed_preset_is_a_model_file(name, tmp_path):
    assert keys(load(tmp_path, "m.toml", as_windows_saves_it(preset_text(name)))) == keys(load_model(name, {}))


@pytest.mark.parametrize(
    ("base", "flat", "table"),
    [
        ("yolov8-pose", {"bins": 1}, "box.bins = 1"),
        ("yolov8-pose", {"keypoints": 5, "keypoint_size": 2}, "keypoints = { count = 5, size = 2 }"),
        ("yolov8-seg", {"mask_channels": 16}, "masks.channels = 16"),
        ("scrfd", {"strides": [8, 16, 32, 64]}, "priors.strides = [8, 16, 32, 64]"),
        ("blazeface", {"strides": [16, 32]}, "priors.strides = [16, 32]"),
        ("retinaface", {"variances": 0.3}, "priors.variances = 0.3"),
        ("retinaface", {"y_first": True, "background": -1}, "box.y_first = true\nscore.background = 'none'"),
        ("ssd300", {"softmax": False, "values": "logits"}, "score = { activation = 'sigmoid', stored = 'logits' }"),
        ("ssd300", {"relative_sizes": True}, "priors.unit = 'shorter-side'"),
        ("yolov3", {"squared_sizes": True}, "box.size.function = 'squared-sigmoid'"),
        ("yolov3", {"anchor_units": "cells"}, "priors.unit = 'cells'"),
    ],
)
def test_a_flat_key_means_what_its_twin_in_a_table_does(base, flat, table, tmp_path):
    start = f'version = 3\nbase = "{base}"\n'
    in_table = keys(load(tmp_path, "m.toml", start + table))
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in flat.items())
    assert keys(load(tmp_path, "m.toml", start + lines)) == in_table
    assert keys(replace(load_model(base, flat_keys.checked(flat)), given=frozenset())) == in_table | {
        "identify": preset(base).identify
    }
    assert in_table != keys(load(tmp_path, "m.toml", start))


def test_labels_lie_beside_their_model_file(tmp_path):
    (tmp_path / "names.txt").write_bytes(as_windows_saves_it("café au lait\n\n猫\u2028#1").encode())
    model = load(tmp_path, "m.toml", 'base = "yolov8"\nlabels = "names.txt"\ninput_size = "640x384"')
    assert (model.labels.names, model.input_size) == (("café au lait", "", "猫\u2028#1"), (384, 640))


def test_new_masks_keep_each_grids_scale():
    model = load_model("yolov4", flat_keys.checked({"mask": ["6,7,8", "0,1,2", "3,4,5"]}))
    assert (levels(model, "stride"), levels(model, "scale_xy")) == ((32, 8, 16), (1.05, 1.2, 1.1))


V3 = 'version = 3\nbase = "yolov8"\n'


@pytest.mark.parametrize(
    ("base", "line", "reason"),
    [
        ("yolov8", "anchors = [1, 2]", "another kind of detector"),
        ("yolov8", "keypoints = 5", "another kind of detector"),
        ("yolov8", "variances = 0.1", "another kind of detector"),
        ("yolov5", "bins = 8", "another kind of detector"),
        ("yolov8", "box.centre.gain = 2", "sides have no centre"),
        ("yolov8", "priors.sizes = [3]", "no unit is prior"),
        ("yolov8", "score.objectness_power = 0.5", "no export has an objectness"),
        ("yolov8", "beta = 0.5", "nms is not diou"),
        ("yolov8", "exports.maps.normalized = true", "not decoded"),
        ("yolov8", 'exports.maps.row_order = "prior-major"', "has no rows"),
        ("rtdetr", "iou_threshold = 0.5", "no threshold"),
        ("rtdetr", "box.y_first = true", "every export is decoded"),
        ("tflite-postprocess", "background = 0", "no export has a score for each class"),
    ],
)
def test_in_version_2_a_key_without_effect_is_an_error(base, line, reason, tmp_path):
    with pytest.raises(InputError, match=f"has no effect, because .*{reason}"):
        load(tmp_path, "m.toml", f'version = 2\nbase = "{base}"\n{line}')


@pytest.mark.parametrize("start", ['family = "detr"\nnms = "none"', 'version = 2\nbase = "rtdetr"'])
def test_a_background_counts_outside_ssd(start, tmp_path):
    (tmp_path / "m.toml").write_text(f"{start}\nsoftmax = true\nbackground = 2\ninput_size = 100")
    logits, boxes = (
        np.tile(np.float32([-3, -3, 4]), (1, 100, 1)),
        np.tile(np.float32([0.5, 0.5, 0.2, 0.4]), (1, 100, 1)),
    )
    logits[0, 7] = -3, 4, -3
    assert Decoder(tmp_path / "m.toml", device="numpy")([logits, boxes])[0].class_ids.tolist() == [1]


@pytest.mark.parametrize("start", ["", "version = 2\n"])
def test_priors_lie_beside_their_model_file(start, tmp_path):
    np.save(tmp_path / "p.npy", np.float32([[0, 0, 1, 0.5]]))
    (tmp_path / "m.toml").write_text(f'{start}base = "ssd"\npriors = "p.npy"\nprior_form = "xyxy"\ninput_size = 10')
    (found,) = Decoder(tmp_path / "m.toml", device="numpy")([np.zeros((1, 1, 4)), np.float32([[[0.1, 0.9]]])])
    assert found.xyxy.tolist() == [[0, 0, 10, 5]]


def test_no_code_names_a_preset():
    """A detector is data. Only `decoded`, whose lists belong to no family, is known by name."""
    for file in Path(detectpp.__file__).parent.rglob("*.py"):
        texts = {node.value for node in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(node, ast.Constant)}
        # `rfcn` is also a convention of the ROI operators, and the self-check decodes some presets.
        assert file.parent.name == "selfcheck" or texts & set(preset_names()) <= {"decoded", "rfcn"}, file


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("m.toml", 'family = "anchors"\nanchor = [1, 2]', "m.toml: there is no key 'anchor'; did you mean anchors"),
        ("m.toml", 'base = "yolov8"\ninput_size = [640, 384]', "width first"),
        ("m.toml", 'base = "yolov8"\nclip = "no"', "true or false"),
        ("m.toml", 'base = "ssd"\nlayers = [{ min_size = 3 }]', "layer 1: .* did you mean min_sizes"),
        ("m.toml", 'base = "yolov8"\nlabels = "gone.txt"', "gone.txt: is neither a file"),
        ("m.toml", "", "neither its family nor its base"),
        ("m.toml", "family = yolox", "is not TOML"),
        ("m.toml", 'base = "yolov8"'.encode("utf-16"), "not UTF-8"),
        ("m.pt", "", "not a model description"),
        ("m.toml", 'version = 4\nbase = "yolov8"', "upgrade it"),
        ("m.toml", 'base = "yolov8"\n[score]\npeaks = true', "start the file with version = 3"),
        ("m.toml", "version = 2", "has no exports and no base"),
        ("m.toml", V3 + 'box = { forms = "sides" }', "no key 'box.forms'; did you mean form"),
        ("m.toml", V3 + 'exports.maps.tensors = ["box klass"]', "no field 'klass'; did you mean class"),
        ("m.toml", V3 + 'exports.maps.tensors = ["box"]', "and class"),
        ("m.toml", V3 + 'exports.maps.tensors = ["box class angle"]', "no angle table"),
        ("m.toml", V3 + 'exports.mine.tensors = ["box class"]', "exports.mine.arrangement is 'mine'"),
        ("m.toml", V3 + 'box.size.unit = "prior"', "has no sizes"),
        ("m.toml", V3 + "masks = {}\nangle = {}", "more than one of"),
        ("m.cfg", "[net]\n[convolutional]", r"no \[yolo\] or \[region\]"),
        ("m.cfg", CFG.replace("mask = 0", "mask = 4"), r"\[yolo\] on line 24: mask names anchor 4"),
        ("m.cfg", CFG.replace("[yolo]", "[Gaussian_yolo]"), "not supported"),
        ("m.cfg", CFG.replace("layers = -2", "layers = 99"), "layers is '99'"),
        ("m.cfg", CFG.replace("classes=3", "classes=4", 1), "differ in classes"),
    ],
)
def test_refusals(name, text, words, tmp_path):
    with pytest.raises(InputError, match=words):
        load(tmp_path, name, text)


SCRAPS = st.sampled_from(
    ["", "0", "-1", "1e99", "nan", "x", ",", "[", "]", "[[]]", '"', "=", "\n", "{}", "true", "[1, [2]]"]
)


@settings(max_examples=400)
@given(st.sampled_from(["cfg", *preset_names()]), st.data())
def test_a_damaged_file_loads_or_is_refused(tmp_path, source, data):
    lines = (CFG if source == "cfg" else preset_text(source)).split("\n")
    at = data.draw(st.integers(0, len(lines) - 1))
    key, equals, _ = lines[at].partition("=")
    lines[at] = key + equals + data.draw(SCRAPS) + data.draw(SCRAPS)
    with suppress(InputError):
        assert load(tmp_path, "m.cfg" if source == "cfg" else "m.toml", "\n".join(lines)).exports
