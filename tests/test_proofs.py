"""Each proof rules out a planted fault, and the readings that look alike are told apart. No corpus is needed."""

import numpy as np
import pytest

import encoder
from detectpp import Decoder, InputError
from detectpp.decoding.slots import field_group_choices
from detectpp.models.load import load_model
from helpers import sigmoid

SIZE = (256, 320)


def encoded(model, export, size=SIZE, classes=3, layout=0, options=None, **more):
    """Return some tensors, and the objects that they hold."""
    spec = load_model(model, options or {})
    own = next(each for each in spec.exports if each.name == export)
    objects = encoder.scene(size, classes, first_class=int(spec.score.background == 0))
    return list(
        encoder.encode(spec, own, list(field_group_choices(spec, own))[layout], objects, **more).values()
    ), objects


def with_columns(columns, values):
    """Return a change that sets some fields of rows. `values` may be a function of the whole tensor."""

    def change(tensors):
        tensors[0][..., columns] = values(tensors[0]) if callable(values) else values
        return tensors

    return change


def with_channels(channels, change):
    """Return a change to some channels of every map."""

    def of_all(maps):
        for each in maps:
            each[:, channels] = change(each[:, channels])
        return maps

    return of_all


def padded(maps):
    return [np.concatenate([each, each[:, :2] / 2], 1) for each in maps]


@pytest.mark.parametrize(
    ("model", "export", "change", "options", "words"),
    [
        ("yolov5", "maps", lambda maps: padded(padded(padded(padded(maps)))), {"classes": 3}, "not padding"),
        ("yolov6", "rows", with_columns(4, 0.5), {}, "all ones"),
        ("yolo26", "list", with_columns(5, 0.5), {}, "class ids would not be whole"),
        ("yolo26", "list", with_columns(np.s_[:4], lambda x: x[..., [2, 3, 0, 1]]), {}, "inside out"),
        ("yolo26", "list", with_columns(np.s_[:4], lambda x: 3 * x[..., :4]), {"input_size": SIZE}, "far outside"),
        ("decoded", "counted", lambda tensors: [*tensors[:3], np.int32([999])], {}, "count would be 999"),
        ("faster-rcnn", "rows", with_columns(np.s_[:], lambda x: -x), {}, "ROIs would be inside"),
        ("yolov8", "rows", with_columns(np.s_[4:], lambda x: sigmoid(x[..., 4:])), {}, "sigmoid was applied twice"),
        ("yolov8", "rows", with_columns(np.s_[4:], lambda x: 100 * x[..., 4:] + 2), {}, "not probabilities"),
        ("yolov8", "rows", with_columns(4, lambda x: 0.9 + x[..., 5]), {}, "most rows would be objects"),
        ("yolov8", "rows", with_columns(np.s_[5:], 0.1), {}, "first class behaves as an objectness"),
        ("yolov8", "rows", with_columns(np.s_[5:], lambda x: x[..., :2] / 999), {}, "follow the boxes"),
        ("yolov8", "rows", with_columns(np.s_[2:4], -5), {}, "negative size"),
        ("yolov8", "rows", lambda tensors: tensors, {"values": "logits"}, "try `values` activated"),
        ("yolov8", "rows", lambda tensors: tensors, {"normalized": True}, "try `pixels`"),
        ("yolov8", "rows", lambda tensors: tensors, {"decoded": False}, "decoded already; try `decoded`"),
        ("yolov8", "rows", lambda tensors: tensors, {"input_size": SIZE[::-1]}, "such as 320x256"),
        ("yolov8", "maps", with_channels(np.s_[:64], lambda bins: bins / 99), {}, "bins would be flat"),
        ("yolov8-obb", "rows", with_columns(-1, 90), {}, "not radians"),
        ("yolov8-obb", "rows", with_columns(-1, 1e-4), {}, "angles would look like class scores"),
        ("yolo26", "maps", with_channels(np.s_[:4], np.negative), {}, "distances would be negative"),
        ("yolox", "rows", with_columns(np.s_[5:], 1e-6), {}, "objectness behaves as a class"),
        ("yolox", "maps", with_channels(np.s_[:2], lambda offsets: offsets + 3), {}, "outside their cells"),
        ("yolox", "maps", with_channels(np.s_[2:4], lambda sizes: sizes + 6), {}, "pixels across"),
        ("yolox", "raw-rows", lambda tensors: tensors, {"decoded": True}, "follow no grid; try `raw`"),
        ("yolox", "raw-rows", lambda tensors: tensors, {"input_size": SIZE[::-1]}, "such as 320x256"),
        ("yolov5", "maps", with_channels(np.s_[8:10], lambda centres: centres - 6), {}, "edge of their cells"),
    ],
)
def test_a_planted_fault_is_named(model, export, change, options, words):
    tensors, objects = encoded(model, export)
    assert len(Decoder(model, device="numpy", input_size=SIZE)(tensors)[0]) == len(objects.scores)
    with pytest.raises(InputError, match=words):
        Decoder(model, device="numpy", **options)(change(tensors))


def test_a_channel_that_holds_the_best_class_is_no_class():
    maps, _ = encoded("yolox", "maps")
    for each in maps:
        each[:, 5] = each[:, 6:].max(1)
    with pytest.raises(InputError, match="best of the others"):
        Decoder("yolox", device="numpy")(maps)


def assert_decodes(model, tensors, objects, **options):
    (found,) = Decoder(model, device="numpy", **options)(tensors)
    np.testing.assert_allclose(found.xyxy, objects.boxes, atol=0.01)
    assert found.class_ids.tolist() == objects.class_ids.tolist()
    return found


@pytest.mark.parametrize("model", ["yolov8", None])
@pytest.mark.parametrize(
    ("size", "strides", "classes"),
    [
        ((512, 832), (8, 16, 32), 80),
        ((832, 512), (8, 16, 32), 2),
        ((224, 224), (4, 8, 16, 32), 1),
        ((1280, 1280), (16, 32, 64), 3),
    ],
)
@pytest.mark.parametrize("box_form", ["cxcywh", "xyxy"])
def test_decoded_rows_show_their_input(model, size, strides, classes, box_form):
    (rows,), objects = encoded("yolov8", "rows", size, classes, options={"strides": strides}, box_form=box_form)
    for tensor in (rows, rows.transpose(0, 2, 1)):
        assert assert_decodes(model, [tensor], objects).input_size == size


@pytest.mark.parametrize("size", [(640, 160), (160, 640), (320, 128), (512, 800)])
def test_raw_rows_show_their_input_however_oblong(size):
    assert assert_decodes("yolox", *encoded("yolox", "raw-rows", size)).input_size == size


@pytest.mark.parametrize(("model", "options"), [("yolov8", {}), (None, {}), ("yolox", {})])
@pytest.mark.parametrize("classes", [1, 2])
def test_a_padded_list_of_few_classes_is_no_dense_head(model, options, classes):
    (listed,), objects = encoded("yolo26", "list", classes=classes)
    listed = np.pad(listed[:, :4], [(0, 0), (0, 296), (0, 0)])
    assert_decodes(model, [listed], objects, labels=list("ab"[:classes]), **options)


@pytest.mark.parametrize("model", ["yolov8-pose", None])
def test_a_padded_list_of_poses_has_17_keypoints(model):
    (listed,), objects = encoded("yolo26-pose", "list", classes=1)
    listed = np.pad(listed[:, :4], [(0, 0), (0, 296), (0, 0)])
    assert assert_decodes(model, [listed], objects).keypoints.shape == (4, 17, 3)


def test_a_batch_of_three_is_not_three_anchors():
    maps, objects = encoded("yolov5", "maps")
    results = Decoder("yolov5", device="numpy")([each.repeat(3, 0) for each in maps])
    assert [len(found) for found in results] == [len(objects.scores)] * 3


def test_whether_nms_runs_is_a_fact_of_the_export():
    """Both an export with one row for an object and one with several keep their rule, whatever the picture."""
    for model, export, count in (("yolov8", "maps", 4), ("yolo26", "maps", 4), ("yolov10", "maps", 20)):
        assert len(Decoder(model, device="numpy")(encoded(model, export, fires=5)[0])[0]) == count
    crowd = np.tile(np.float32([10, 10, 50, 50, 0.9, 1]), (1, 12, 1))
    counts = {model: len(Decoder(model, device="numpy")([crowd])[0]) for model in ("yolov8", "yolo26", "rtdetr")}
    assert counts == {"yolov8": 1, "yolo26": 12, "rtdetr": 12}
    with pytest.raises(InputError, match="nearly repeat others; give `model`, or `iou_threshold`"):
        Decoder(device="numpy")([crowd])


def smooth_maps(*shape):
    """Return values from 0 to 1 that change slowly over a picture, as a depth map or a heat map does."""
    rng = np.random.default_rng(5)
    y, x = np.indices(shape[-2:])
    waves = [
        np.sin(y * rng.uniform(0.02, 0.3) + x * rng.uniform(0.02, 0.3) + rng.uniform(0, 7)) for _ in range(shape[1])
    ]
    return (np.float32(waves)[None] + 1) / 2


@pytest.mark.parametrize("shape", [(1, 1, 96, 128), (1, 1, 300, 84), (1, 17, 64, 48), (1, 21, 40, 40), (1, 85, 22, 22)])
@pytest.mark.parametrize("change", [lambda x: x, lambda x: x**8, lambda x: 12 * x - 10])
def test_maps_of_no_detector_are_not_identified(shape, change):
    with pytest.raises(InputError):
        Decoder(device="numpy")([change(smooth_maps(*shape))])


def test_shape_is_suggested_only_for_headerless_files(cli):
    (rows,), _ = encoded("yolov8", "rows")
    rows.tofile("rows.bin")
    np.save("rows.npy", rows.reshape(1, 7, -1))
    assert "try --shape 1,1680,7" in cli("decode rows.bin --shape 1,7,1680 -m yolov8", status=2).err
    said = cli("decode rows.npy -m yolov8", status=2).err
    assert "--shape" not in said and "give them the shapes (1, 1680, 7)" in said


def test_the_files_of_one_folder_are_never_two_models(cli, tmp_path):
    np.savez("a.npz", *encoded("yolov8", "rows")[0])
    np.savez("b.npz", *encoded("yolox", "maps")[0])
    assert "looks like yolox, but the frames before it like yolov8" in cli("decode . -q", status=2).err


@pytest.mark.parametrize("model", [None, "yolov8"])
@pytest.mark.parametrize("step", [1.6, 0.9, 2.7])
def test_collapsed_scores_are_named_whatever_their_step(model, step):
    (rows,), _ = encoded("yolov8", "rows", classes=80)
    for frame in (np.rint(rows / step) * step, np.dstack([rows[..., :4], (rows[..., 4:] > 0.5) * max(step, 1.2)])):
        with pytest.raises(InputError, match="the scores have collapsed"):
            Decoder(model, device="numpy")(frame)


@pytest.mark.parametrize("model", [None, "yolov8"])
def test_saturated_boxes_are_refused(model):
    (rows,), _ = encoded("yolov8", "rows", classes=80)
    with pytest.raises(InputError, match="the boxes are saturated"):
        Decoder(model, device="numpy")(np.minimum(rows, 200))
