"""Presets, model files, darknet cfg files and label files."""

from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectpp import InputError
from detectpp.models.load import load_model, preset_names, preset_text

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
    return vars(replace(model, name=""))


def as_windows_saves_it(text):
    return "\ufeff" + text.replace("\n", " \r\n") + "\r\n\r\n"


def test_a_cfg(tmp_path):
    model = load(tmp_path, "net.cfg", CFG)
    assert (model.strides, model.scale_xy, model.classes) == ((32, 16), (1.1, 1), 3)
    assert [[model.anchors[at] for at in mask] for mask in model.mask] == [[(5, 6), (7, 8)], [(1, 2)]]
    assert (model.nms, model.beta, model.input_size, model.resize) == ("diou", 0.9, None, "stretch")
    assert keys(load(tmp_path, "saved.CFG", as_windows_saves_it(CFG))) == keys(model)
    scaled = load(tmp_path, "csp.cfg", CFG.replace("[net]", "[net]\nletter_box=1").replace("num=4", "new_coords=1"))
    assert (scaled.resize, scaled.squared_sizes) == ("letterbox-darknet", True)


@pytest.mark.parametrize("name", preset_names())
def test_a_printed_preset_is_a_model_file(name, tmp_path):
    assert keys(load(tmp_path, "m.toml", as_windows_saves_it(preset_text(name)))) == keys(load_model(name, {}))


def test_labels_lie_beside_their_model_file(tmp_path):
    (tmp_path / "names.txt").write_bytes(as_windows_saves_it("café au lait\n\n猫\u2028#1").encode())
    model = load(tmp_path, "m.toml", 'base = "yolov8"\nlabels = "names.txt"\ninput_size = "640x384"')
    assert (model.labels.names, model.input_size) == (("café au lait", "", "猫\u2028#1"), (384, 640))


def test_new_masks_keep_each_grids_scale():
    model = load_model("yolov4", {"mask": ["6,7,8", "0,1,2", "3,4,5"]})
    assert (model.strides, model.scale_xy) == ((32, 8, 16), (1.05, 1.2, 1.1))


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
        ("m.onnx", "", "not a model description"),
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


@given(st.sampled_from(["cfg", "yolov4", "ssd300", "ssd-mobilenet-v1"]), st.data())
def test_a_damaged_file_loads_or_is_refused(tmp_path, source, data):
    lines = (CFG if source == "cfg" else preset_text(source)).split("\n")
    at = data.draw(st.integers(0, len(lines) - 1))
    key, equals, _ = lines[at].partition("=")
    lines[at] = key + equals + data.draw(SCRAPS) + data.draw(SCRAPS)
    with suppress(InputError):
        assert load(tmp_path, "m.cfg" if source == "cfg" else "m.toml", "\n".join(lines)).family in ("anchors", "ssd")
