"""What a model file or an option says is what happens, whatever its base said. Otherwise it is refused."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detectpp import Decoder, InputError
from detectpp.decoding import slots
from detectpp.models.load import load_model, preset, preset_text
from encoder import encode, scene
from helpers import flat_v8


@pytest.fixture
def model(tmp_path):
    def write(base, *lines):
        (tmp_path / "m.toml").write_text("\n".join(["version = 3", f'base = "{base}"', *lines]))
        return tmp_path / "m.toml"

    return write


def frame(spec, export, size):
    """Some tensors, and the boxes that they hold."""
    objects = scene(size, classes=1)
    export = next(each for each in spec.exports if each.name == export)
    return encode(spec, export, next(slots.field_group_choices(spec, export)), objects), objects.boxes


def boxes(source, tensors, **options):
    return Decoder(source, device="numpy", **options)(tensors)[0].xyxy


PLATES = [
    "keypoints = { count = 4, point = { unit = 'prior' } }",
    "exports.maps.tensors = ['box objectness keypoints class']",
]
LEVELS = ", ".join(
    f"{{ stride = {each.stride}, sizes = {list(map(list, each.sizes))} }}" for each in preset("yolov5").priors.levels
)


@pytest.mark.parametrize(
    ("base", "lines", "words"),
    [
        ("yolov5", PLATES, "still in the base's order in level-rows, rows, raw-rows; .*exports.level-rows = false"),
        ("yolox", ["exports.maps.tensors = ['objectness box class']"], "base's order in raw-rows, rows"),
        ("yolov5", ["score.activation = 'softmax'"], "give anchor_units"),
        ("yolov3", ["softmax = true", "anchors = [1, 2, 3, 4, 5, 6]"], "give anchor_units"),
        ("yolov8", ["keypoints = { count = 4, point = { unit = 'prior' } }"], "has no sizes"),
        ("yolov5", ["scale_xy = 2", "box.centre.gain = 3"], "box.centre.gain has no effect, because .*scale_xy"),
        ("ssd300", ["variances = 0.1", "priors.variances = 3"], "priors.variances has no effect, because .*variances"),
        ("yolov8", ["bins = 8", "box.bins = 4"], "box.bins has no effect, because .*bins"),
        ("yolov8", ["task = 'boxes'", "keypoints.count = 4"], "keypoints.count has no effect, because .*task"),
        ("rtdetr", ["angle.gain = 2"], "angle.gain has no effect, because every export is decoded"),
        ("rtdetr", ["priors.offset = 0"], "priors.offset has no effect, because every export is decoded"),
        ("retinaface", ["box_form = 'yxyx'"], "box_form has no effect"),
    ],
)
def test_a_file_that_could_mean_two_things_is_refused(model, base, lines, words):
    with pytest.raises(InputError, match=words):
        load_model(model(base, *lines), {})


@pytest.mark.parametrize(
    "tensors", ["box | objectness | class", "class | box objectness", "box objectness class ignore"]
)
def test_dividing_one_exports_fields_leaves_the_others_alone(model, tensors):
    spec = load_model(model("yolov5", f"exports.maps.tensors = ['{tensors}']"), {})
    assert spec.exports[1:] == preset("yolov5").exports[1:]


@pytest.mark.parametrize(
    "lines",
    [
        [f"priors.levels = [{LEVELS}]"],
        ["box.centre = { function = 'sigmoid', gain = 2, bias = -0.5 }"],
        ["box.centre = { gain = 2, bias = -0.5 }", f"priors.levels = [{LEVELS}]"],
        ["box.centre.function = 'sigmoid'"],
    ],
)
def test_saying_again_what_the_base_says_changes_no_box(model, lines):
    tensors, expected = frame(preset("yolov5"), "maps", (640, 640))
    np.testing.assert_allclose(boxes(model("yolov5", *lines), tensors), expected, atol=0.01)


def test_a_file_takes_the_grids_that_its_preset_does(model, tmp_path):
    spec = load_model("yolov6", {"strides": (8, 16, 32, 64)})
    tensors, expected = frame(spec, "maps", (640, 640))
    (tmp_path / "saved.toml").write_text(preset_text("yolov6"))
    for source in ("yolov6", tmp_path / "saved.toml", model("yolov6", "priors.offset = 0.5")):
        np.testing.assert_allclose(boxes(source, tensors), expected, atol=0.01)


def test_a_list_in_pixels_needs_a_stated_size(model, tmp_path):
    listed = np.pad(np.float32([[[10, 20, 300, 310, 0.9, 1]]]), [(0, 0), (0, 299), (0, 0)])
    (tmp_path / "saved.toml").write_text(preset_text("rtdetr"))
    for source in ("yolo26", "yolov8", None, tmp_path / "saved.toml", model("yolo26")):
        with pytest.raises(InputError, match="give `input_size`"):
            Decoder(source, device="numpy")([listed], (640, 640))
    (found,) = Decoder(model("yolo26", "input_size = 320"), device="numpy")([listed], (640, 640))
    assert found.xyxy.tolist() == [[20, 40, 600, 620]]


def test_the_option_softmax_leaves_a_models_own_anchors_as_they_are():
    tensors, expected = frame(preset("yolov5"), "maps", (640, 640))
    np.testing.assert_allclose(boxes("yolov5", tensors, softmax=True)[:4], expected, atol=0.01)


@pytest.mark.parametrize("name", ["efficientdet", "nanodet", "yolov8"])
def test_what_is_said_of_a_list_holds_for_a_model_without_decoded_exports(name):
    listed = np.float32([[[10, 20, 30, 60, 0.9, 1]]])
    assert boxes(name, listed, box_form="yxyx", input_size=100).tolist() == [[20, 10, 60, 30]]


def test_a_files_nms_holds_for_a_list(model):
    pair = np.float32([[[10, 10, 50, 50, 0.9, 1], [12, 10, 52, 50, 0.8, 1]]])
    assert [len(boxes(each, pair)) for each in ("decoded", model("decoded", "nms = 'hard'"))] == [2, 1]
    crowd = np.tile(pair, (1, 8, 1))
    assert [len(boxes(each, crowd)) for each in ("decoded", model("decoded", "end_to_end = false"))] == [16, 1]
    assert len(boxes(model("decoded", "nms = 'none'"), crowd, iou_threshold=0.5)) == 1


def test_a_files_input_size_holds_for_maps_that_it_gives(model):
    path = model("yolov5", "input_size = 300")
    for size in (300, 300), (640, 640):
        tensors, _ = frame(preset("yolov5"), "maps", size)
        assert Decoder(path, device="numpy")(tensors)[0].input_size == size


def test_priors_that_only_rows_can_have_are_refused_for_maps(model):
    tensors, _ = frame(preset("retinaface"), "maps", (640, 640))
    with pytest.raises(InputError, match="only for rows"):
        boxes(model("retinaface", "priors.clip = 'corners'"), tensors, input_size=640)
    with pytest.raises(InputError, match="only for rows"):
        boxes("retinaface", tensors, priors=np.full((16800, 4), 0.5), prior_form="cxcywh", input_size=640)


def test_a_refusal_counts_shared_classes_once(model):
    with pytest.raises(InputError, match=r"maps such as \(1, 95, "):
        boxes(model("yolov3", "score.shared = true"), np.ones((1, 7, 7, 7)))


EXAMPLES = Path(__file__).parents[1] / "examples"
ANCHORS = [12, 18, 37, 49, 52, 132, 115, 73, 119, 199, 242, 238]


@pytest.mark.parametrize(
    ("source", "options", "fix"),
    [
        (EXAMPLES / "models/yolo-fastest.toml", {"anchors": ANCHORS[6:] + ANCHORS[:6]}, "check the order of `anchors`"),
        ("yolov3-tiny", {}, "give the model's own `anchors`"),
        (None, {"anchors": ANCHORS, "softmax": False, "input_size": 320}, "`mask` 0,1,2 `mask` 3,4,5"),
    ],
)
def test_slips_with_a_real_models_anchors_are_refused(source, options, fix):
    with pytest.raises(InputError, match=fix):
        boxes(source, [np.load(file) for file in sorted(EXAMPLES.glob("data/yolo-fastest/*.npy"))], **options)


def test_an_option_that_a_model_has_no_use_for_is_named(caplog):
    Decoder("yolov8", anchors=ANCHORS)
    assert "`anchors` does nothing for yolov8" in caplog.text


@pytest.mark.parametrize("is_stored_last", [False, True])
def test_a_headerless_dump_with_its_channels_at_the_wrong_end_is_refused(is_stored_last):
    first = [np.load(file) for file in sorted(EXAMPLES.glob("data/yolo-fastest/*.npy"))]
    last = [head.transpose(0, 2, 3, 1) for head in first]
    stored, declared = (last, first) if is_stored_last else (first, last)
    tensors = [values.reshape(other.shape) for values, other in zip(stored, declared, strict=True)]
    with pytest.raises(InputError, match=re.escape(f"give them the shapes {stored[0].shape}")):
        boxes(EXAMPLES / "models/yolo-fastest.toml", tensors)


@pytest.mark.parametrize("is_flat", [False, True])
def test_twice_the_input_with_twice_the_strides_is_told_by_its_offsets(is_flat):
    spec, objects = load_model("blazeface", {"strides": (16, 32)}), scene((256, 256), classes=1)
    tensors = encode(spec, spec.exports[0], next(slots.field_group_choices(spec, spec.exports[0])), objects, fires=8)
    if is_flat:  # then nothing shows the grid's width, and an oblong input has as many rows
        fields, scores = tensors.values()
        is_idle = scores[..., 0] < 0
        fields[is_idle], scores[is_idle] = 10, -9
    for source in ("blazeface", None):
        with pytest.raises(InputError, match="try `input_size` 256x256 `strides` 16,32"):
            boxes(source, tensors)
    with pytest.raises(InputError, match="or give `strides` 16,32"):
        boxes("blazeface", tensors, input_size=256)
    np.testing.assert_allclose(boxes("blazeface", tensors, input_size=256, strides="16,32"), objects.boxes, atol=1e-3)


def test_numbered_dumps_take_listed_photos_in_turn(cli):
    for number, (name, size) in enumerate([("z.png", (64, 32)), ("a b.png", (32, 64))]):
        Image.new("RGB", size).save(name)
        Path(f"sdk/Result_{number}").mkdir(parents=True)
        np.save(f"sdk/Result_{number}/out.npy", flat_v8((9, 9, 9, 9, 0, 0.9)))
    Path("photos.txt").write_bytes("z.png\r\n\r\na b.png \r\n".encode("utf-8-sig"))
    records = map(json.loads, cli("decode sdk -m yolov8 --images photos.txt").out.splitlines())
    assert [(each["source"], each["width"]) for each in records] == [("z.png", 64), ("a b.png", 32)]
    assert ".txt file" in cli("decode sdk -m yolov8 --images .", status=2).err
    Path("photos.txt").write_text("z.png\na b.png\nz.png")
    assert "after 2 of the 3 photos" in cli("decode sdk -m yolov8 --images photos.txt", status=2).err
