"""Every form of every family: hand-worked boxes, and the kernels against the reference."""

import numpy as np
import pytest

from detectpp import Decoder, InputError, ops
from helpers import assert_same, flat_v8, sigmoid

LN3 = np.log(3)  # whose sigmoid is 3/4
SIZE = (64, 96)
GRIDS = [(8, 12), (4, 6), (2, 3)]


def one(model, tensors, device="numpy", image_size=None, **options):
    (found,) = Decoder(model, device=device, **{"clip": False} | options)(tensors, image_size)
    return found


def centred(cx, cy, w, h):
    return pytest.approx(np.array([[cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2]]), abs=2e-3)


def nhwc(tensors):
    return [tensor.transpose(0, 2, 3, 1) for tensor in tensors]


def anchor_heads(grids, anchors=3):
    """Two classes, and one object: anchor 1 of row 1, column 2 of the first grid."""
    heads = [np.full((1, anchors, 7, *grid), -20, np.float32) for grid in grids]
    heads[0][0, 1, :, 1, 2] = LN3, -LN3, LN3, 0, LN3, -20, LN3
    return [head.reshape(1, -1, *grid) for head, grid in zip(heads, grids, strict=True)]


@pytest.mark.parametrize(
    ("model", "grids", "box"),
    [
        ("yolov3", GRIDS, (2.75 * 8, 1.25 * 8, 3 * 16, 30)),
        ("yolov3-tiny", GRIDS[1:], (2.75 * 16, 1.25 * 16, 3 * 23, 27)),
        ("yolov4", GRIDS, (2.8 * 8, 1.2 * 8, 3 * 19, 36)),
        ("yolov4-tiny", GRIDS[1:], (2.7625 * 16, 1.2375 * 16, 3 * 37, 58)),
        ("yolov4-csp", GRIDS, (3 * 8, 1 * 8, 2.25 * 19, 36)),
        ("yolov5", GRIDS, (3 * 8, 1 * 8, 2.25 * 16, 30)),
        ("yolov7", GRIDS, (3 * 8, 1 * 8, 2.25 * 19, 36)),
    ],
)
def test_anchor_heads_in_every_form(model, grids, box, device):
    heads = anchor_heads(grids)
    five = [head.reshape(1, 3, 7, *head.shape[2:]) for head in heads]
    forms = [
        heads,
        heads[::-1],
        nhwc(heads),
        five,
        [head.transpose(0, 1, 3, 4, 2) for head in five],
        [head.transpose(0, 3, 4, 1, 2) for head in five],
        [sigmoid(head) for head in heads],
        [ops.region(head, classes=2, num=3, softmax=False, device="numpy") for head in heads],
    ]
    for tensors in forms:
        found = one(model, tensors, device)
        assert found.xyxy == centred(*box)
        assert (found.labels, found.input_size) == (["1"], SIZE)
        assert found.scores == pytest.approx([9 / 16])


@pytest.mark.parametrize(("model", "anchor"), [("yolov2", (1.87446, 2.06253)), ("yolov2-tiny-voc", (3.42, 4.41))])
def test_softmax_heads(model, anchor, device):
    (head,) = anchor_heads([(3, 3)], anchors=5)
    activated = ops.region(head, classes=2, num=5, device="numpy")
    for tensor in (head, activated, activated.reshape(1, -1)):
        found = one(model, [tensor], device, classes=2)
        assert found.xyxy == centred(2.75 * 32, 1.25 * 32, 96 * anchor[0], 32 * anchor[1])
        assert found.scores == pytest.approx([0.75])


def test_plain_options_pair_larger_anchors_with_coarser_grids():
    anchors = "10,14,23,27,37,58,81,82,135,169,344,319"
    for mask, scale in (([[3, 4, 5], [1, 2, 3]], [9, 1.05]), ([[1, 2, 3], [3, 4, 5]], [1.05, 9])):
        options = {"anchors": anchors, "mask": mask, "scale_xy": scale, "softmax": False}
        found = one(None, anchor_heads(GRIDS[1:]), input_size=SIZE, **options)
        assert_same(found, one("yolov4-tiny", anchor_heads(GRIDS[1:])))
    with pytest.raises(InputError, match="give `input_size`"):
        one(None, anchor_heads(GRIDS[1:]), **options)
    with pytest.raises(InputError, match="width first"):
        one(None, anchor_heads(GRIDS[1:]), input_size=SIZE[::-1], **options)


def test_raw_and_decoded_v5_rows(device):
    raw = np.hstack([head.reshape(1, 3, 7, -1).transpose(0, 1, 3, 2).reshape(1, -1, 7) for head in anchor_heads(GRIDS)])
    assert one("yolov5", [raw], device, input_size=SIZE).xyxy == centred(24, 8, 36, 30)
    rows = np.zeros((1, 25200, 7), np.float32)
    rows[0, 9] = 24, 8, 36, 30, 0.75, 0.1, 0.5
    for tensor in (rows, rows / np.float32([640] * 4 + [1] * 3)):
        found = one("yolov7", [tensor], device)
        assert found.xyxy == centred(24, 8, 36, 30)
        assert found.scores == pytest.approx([0.375])


def test_rows_already_multiplied_by_objectness_are_not_multiplied_again():
    head = np.random.default_rng(0).normal(size=(1, 35, 13, 13)).astype(np.float32)
    anchors = Decoder("yolov2").models[0].anchors
    rows = ops.yolo_decode(head, classes=2, num=5, anchors=anchors, anchor_units="cells", device="numpy")
    assert_same(one("yolov2", [rows]), one("yolov2", [head]))


def joined_rows(maps):
    return np.concatenate([level.reshape(*level.shape[:2], -1) for level in maps], axis=2)


def test_yolox(device):
    maps = [np.zeros((1, 7, *grid), np.float32) for grid in GRIDS]
    maps[1][0, :, 1, 2] = 0.5, -0.25, LN3, 0, 0.8, 0.1, 0.5
    decoded = np.zeros((1, 126, 7), np.float32)
    decoded[0, 5] = 40, 12, 48, 16, 0.8, 0.1, 0.5
    split = [part for level in maps for part in np.split(level, [4, 5], axis=1)]
    for tensors in (maps, nhwc(split)[::-1], [joined_rows(maps).transpose(0, 2, 1)], [decoded]):
        found = one("yolox", tensors, device, input_size=SIZE)
        assert found.xyxy == centred(40, 12, 48, 16)
        assert found.scores == pytest.approx([0.4])


def dfl_maps(classes=3, extras=()):
    """One object of class 0 in row 1, column 2 at stride 16, with sides of 1, 0.5, 3 and 2.25 cells."""
    bins = np.full((4, 16), -30.0)
    bins[0, 1] = bins[1, 0] = bins[1, 1] = bins[2, 3] = bins[3, 3] = 0
    bins[3, 2] = LN3
    maps = [np.full((1, 64 + classes + len(extras), *grid), -20, np.float32) for grid in GRIDS]
    maps[1][0, :, 1, 2] = *bins.flat, LN3, *[-20] * (classes - 1), *extras
    return maps


DFL_BOX = pytest.approx(np.array([[24, 16, 88, 60]]), abs=1e-3)


def split(maps, *at):
    return [part for level in maps for part in np.split(level, at, axis=1)]


@pytest.mark.parametrize("model", ["yolov8", "yolov9", "yolo11", "yolov10"])
@pytest.mark.parametrize("classes", [1, 4, 80])
def test_dfl_heads_in_every_form(model, classes, device):
    maps = dfl_maps(classes)
    nine = [
        part
        for box, scores in zip(split(maps, 64)[::2], map(sigmoid, split(maps, 64)[1::2]), strict=True)
        for part in (box, scores, scores.sum(1, keepdims=True))
    ]
    apart = [rows.transpose(0, 2, 1) for rows in split([joined_rows(maps)], 64)]
    for tensors in (maps, nhwc(maps), split(maps, 64), nhwc(split(maps, 64))[::-1], nine, apart, [joined_rows(maps)]):
        found = one(model, tensors, device, input_size=SIZE)
        assert found.xyxy == DFL_BOX
        assert found.scores == pytest.approx([0.75])


def test_roles_of_one_shape_go_by_values_names_or_order():
    tensors = split(dfl_maps(64), 64)
    assert one("yolov8", tensors).xyxy == DFL_BOX
    assert one("yolov8", tensors[::-1]).xyxy == DFL_BOX
    boxes, scores = np.float32([[[0.5, 0.5, 0.2, 0.1]]]), np.float32([[[0.1, 0.2, 0.9, 0.1]]])
    with pytest.raises(InputError, match="`order` boxes,scores or scores,boxes"):
        one("rtdetr", [boxes, scores])
    assert one("rtdetr", [scores, boxes], order="scores,boxes").class_ids.tolist() == [2]
    decoder = Decoder("rtdetr", device="numpy")
    for frame in ({"logits": scores, "pred_boxes": boxes}, {"pred_boxes": boxes, "logits": scores}):
        assert decoder(frame)[0].class_ids.tolist() == [2]


@pytest.mark.parametrize("classes", [1, 2, 80, 1203])
def test_flat_v8_either_way_round(classes, device):
    x = flat_v8((100, 50, 40, 20, classes - 1, 0.9), classes=classes, rows=1029)
    fractions = x / np.float32([224] * 4 + [1] * classes)[:, None]
    for tensors in ([x], [x.transpose(0, 2, 1)], [fractions], [x[0]], split([x], 4), [x[:, :, None]], [x[..., None]]):
        found = one("yolov8", tensors, device)
        assert found.xyxy == centred(100, 50, 40, 20)
        assert found.labels == ["toothbrush" if classes == 80 else str(classes - 1)]


def test_end_to_end_rows_are_taken_as_they_come(device):
    rows = np.zeros((1, 300, 6), np.float32)
    rows[0, :2] = [[64, 32, 128, 96, 0.9, 2], [65, 32, 128, 96, 0.8, 2]]
    assert len(one("yolov8", [rows], device)) == 1  # which needs NMS, unless the export has run it
    for model, options in (("yolo26", {}), ("yolov10", {}), ("yolov8", {"end_to_end": True})):
        for tensor in (rows, rows / np.float32([640] * 4 + [1, 1])):
            found = one(model, [tensor], device, **options)
            assert found.xyxy == pytest.approx(rows[0, :2, :4])
            assert found.labels == ["car", "car"]
    assert len(one("yolo26", [rows], device, nms="hard")) == 1
    assert len(one("yolo26", [rows[:, :0]], device)) == 0
    assert len(one("yolo26", [rows[:, :6]], device)) == len(one("yolo26", [np.where(rows, rows, -1)], device)) == 2
    with pytest.raises(InputError, match="the class ids would not be whole"):
        one("yolo26", [np.random.default_rng(0).random((1, 300, 6))])


def test_maps_that_need_no_nms_keep_every_passing_class(device):
    maps = [np.full((1, 7, *grid), -20, np.float32) for grid in GRIDS]
    maps[1][0, :, 1, 2] = 1, 0.5, 3, 2.25, LN3, -20, 0
    assert one("yolo26", maps, device).class_ids.tolist() == [0]
    found = one("yolo26", maps, device, end_to_end=True)
    assert found.class_ids.tolist() == [0, 2]
    assert found.xyxy[:1] == DFL_BOX


def test_rtdetr(device):
    listed, flat = np.zeros((1, 300, 6), np.float32), np.zeros((1, 300, 84), np.float32)
    listed[0, 7] = 0.5, 0.25, 0.2, 0.1, 0.75, 16
    flat[0, 7, :4], flat[0, 7, 4 + 16] = listed[0, 7, :4], 0.75
    for tensors in ([listed], [flat], [np.where(flat[..., 4:] > 0, LN3, -9), flat[..., :4]]):
        found = one("rtdetr", tensors, device, image_size=(400, 1000))
        assert found.xyxy == centred(500, 100, 200, 40)
        assert (found.labels, found.scores.tolist()) == (["dog"], pytest.approx([0.75]))


def test_raw_keypoints(device):
    maps = dfl_maps(1, [0.25, -0.5, LN3] * 17)
    for tensors in (maps, split(maps, 65), split(maps, 64, 65)):
        found = one("yolov8-pose", tensors, device)
        assert found.keypoints == pytest.approx(np.tile([40, 0, 0.75], (1, 17, 1)))


def test_raw_oriented_boxes(device):
    found = one("yolov8-obb", dfl_maps(3, [LN3]), device)  # a quarter turn, so (1, 0.875) becomes (-0.875, 1)
    assert found.obb == pytest.approx(np.array([[26, 40, 64, 44, np.pi / 2]]), abs=1e-3)
    assert found.xyxy == centred(26, 40, 44, 64)


def test_masks_from_split_maps(device):
    prototypes = np.zeros((1, 32, 16, 24), np.float32)
    prototypes[0, 0] = np.where(np.arange(24) < 10, 1, -1)
    expected = np.zeros((1, *SIZE), bool)
    expected[0, 16:60, 24:40] = True
    maps = dfl_maps(3, [1] + [0] * 31)
    for tensors in ([*maps, prototypes], nhwc([prototypes, *split(maps, 64, 67)])):
        found = one("yolov8-seg", tensors, device)
        np.testing.assert_array_equal(found.masks[:, 17:59, 25:], expected[:, 17:59, 25:])
        assert not found.masks[:, :15].any() and not found.masks[:, :, :23].any()


def test_clipping_comes_after_nms(device):
    # Their IoU is 0.4, but 1 once both are clipped.
    x = flat_v8((0, 50, 100, 20, 0, 0.9), (-75, 50, 250, 20, 0, 0.8), classes=52)
    x[0, 5:11, :2] = [[-30], [700], [0.9], [50], [60], [0.1]]
    (found,) = Decoder("yolov8-pose", device=device)([x], (320, 640))
    assert found.xyxy.tolist() == [[0, 0, 50, 0]] * 2
    assert found.keypoints[0, :2] == pytest.approx(np.array([[0, 320, 0.9], [50, 0, 0.1]]))


def test_ssd300(device):
    loc, conf = np.zeros((1, 8732, 4), np.float32), np.zeros((1, 8732, 21), np.float32)
    conf[..., 0] = 9
    prior = 38 * 38 * 4 + (2 * 19 + 3) * 6 + 2  # the 2:1 shape of size 60, in row 2 and column 3 at step 16
    loc[0, prior], conf[0, prior, 12] = (1, -2, 5 * LN3, 0), 9 + LN3
    w, h = 60 * 2**0.5, 60 / 2**0.5
    for tensors in (
        [loc, conf],
        [conf.reshape(1, -1), loc.reshape(1, -1)],
        [t.transpose(0, 2, 1) for t in (loc, conf)],
    ):
        found = one("ssd300", tensors, device)
        assert found.xyxy == centred(56 + 0.1 * w, 40 - 0.2 * h, 3 * w, h)
        assert (found.labels, found.scores.tolist()) == (["dog"], pytest.approx([0.75], abs=1e-3))


def test_tensorflow_ssd_suppresses_across_classes_and_then_caps(device):
    priors = np.float32([[0.5, 0.1 * at, 0.2, 0.05] for at in (1, 1, 3, 5, 7)])
    conf = np.zeros((1, 5, 91), np.float32)
    conf[0, range(5), [1, 2, 3, 4, 5]], conf[0, 0, 9], conf[..., 0] = [0.9, 0.8, 0.7, 0.6, 0.5], 0.85, 1
    tensors, options = [np.zeros((1, 5, 1, 4), np.float32), conf], {"priors": priors, "prior_form": "cycxhw"}
    assert one("ssd-mobilenet-v1", tensors, device, **options).class_ids.tolist() == [1, 3, 4, 5]
    assert one("ssd-mobilenet-v1", tensors, device, **options, max_detections=3).class_ids.tolist() == [1, 3, 4]


def test_four_class_ssd_needs_its_order():
    tensors = [np.zeros((1, 1, 4), np.float32), np.float32([[[0.1, 0, 0.9, 0]]])]
    options = {"priors": [[0, 0, 1, 0.5]], "prior_form": "xyxy", "input_size": 10}
    with pytest.raises(InputError, match="one shape"):
        one("ssd", tensors, **options)
    assert one("ssd", tensors[::-1], **options, order="scores,boxes").xyxy.tolist() == [[0, 0, 10, 5]]


RANDOM_FRAMES = {
    "yolov3": [(3 * 23, *grid) for grid in GRIDS],
    "yolov5": [(*grid, 3 * 23) for grid in GRIDS],
    "yolov2": [(5 * 8, 35, 31)],
    "yolox": [(12, *grid) for grid in GRIDS],
    "yolov8": [(channels, *grid) for grid in GRIDS for channels in (64, 19)],
    "yolov10": [(*grid, 64 + 19) for grid in GRIDS],
    "yolov8-pose": [(64 + 2 + 51, *grid) for grid in GRIDS],
    "yolov8-obb": [(64 + 3 + 1, *grid) for grid in GRIDS],
    "ssd300": [(8732, 4), (8732, 3)],
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.uint8, np.int16, np.uint16])
@pytest.mark.parametrize("model", RANDOM_FRAMES)
def test_kernels_agree_with_the_reference(model, dtype, kernels):
    """In int8, scores tie often. The last tensor has its own type, as on NPUs that mix 8 and 16 bits."""
    rng, zero = np.random.default_rng(1), 100 * (np.dtype(dtype).kind == "u")
    steps = [rng.integers(-60, 20, (2, *shape)) for shape in RANDOM_FRAMES[model]]
    tensors = [(q / 16 if np.dtype(dtype).kind == "f" else q + zero).astype(dtype) for q in steps]
    if len(tensors) > 1:
        tensors[-1] = (steps[-1] + zero).astype(np.int16)
    quant = (1 / 16, zero) if any(tensor.dtype.kind != "f" for tensor in tensors) else None
    for multi_label in (False, True):
        options = {"quant": quant, "multi_label": multi_label, "score_threshold": 0.81 if model == "ssd300" else 0.41}
        got, expected = (Decoder(model, device=each, **options)(tensors, (50, 70)) for each in (kernels, "numpy"))
        for a, b in zip(got, expected, strict=True):
            assert len(b) > 0
            np.testing.assert_allclose(a.scores, b.scores, atol=1e-5)
            # Scores within rounding of each other may change places.
            assert_same(*(found[np.lexsort((*found.xyxy.round(1).T, found.class_ids))] for found in (a, b)))


def test_anchors_that_share_their_classes(tmp_path, device):
    """As in Yolo-FastestV2: all boxes, all objectnesses, and one softmax."""
    copied = [head.reshape(1, 3, 7, *head.shape[2:]) for head in anchor_heads(GRIDS)]
    for head in copied:
        head[:, :, 5:] = head[:, 1:2, 5:]
    by_field = [
        np.hstack([head[:, :, :4].reshape(1, 12, *head.shape[3:]), head[:, :, 4], head[:, 1, 5:]]) for head in copied
    ]
    by_anchor = [np.hstack([head[:, :, :5].reshape(1, 15, *head.shape[3:]), head[:, 1, 5:]]) for head in copied]
    start = 'version = 2\nbase = "yolov3"\nscore.shared = true\n'
    for more, tensors in (
        ("", by_anchor),
        ("priors.by_field = true", nhwc(by_field)),
        ('exports.maps.tensors = ["box | objectness | class"]', split(by_field, 12, 15)),
    ):
        (tmp_path / "m.toml").write_text(start + more)
        assert_same(one(tmp_path / "m.toml", tensors, device), one("yolov3", copied))


def test_the_exponent_of_a_size_is_limited(device):
    rois, logits, deltas = (
        np.float32([[10, 10, 20, 30]]),
        np.float32([[-5, 5]]),
        np.float32([[0, 0, 0, 0, 0, 0, 99, 0]]),
    )
    assert one("faster-rcnn", [rois, logits, deltas], device, input_size=1000).xyxy == centred(15, 20, 625, 20)


def test_darknet_measures_diou_in_fractions_of_the_photo(device):
    """Two boxes, one above the other, with an IoU of 0.6. In a wide input they are further apart as fractions."""
    rows = np.zeros((1, 5, 6), np.float32)
    rows[0, :2] = [200, 30, 200, 40, 0.9, 0.9], [200, 40, 200, 40, 0.8, 0.9]
    options = {"input_size": (96, 640), "iou_threshold": 0.55, "classes": 1}
    assert len(one("yolov4", [rows], device, **options)) == 2
    assert len(one("yolov4", [rows], device, **options, nms_space="input")) == 1


def test_each_photo_of_a_batch_is_clipped_to_before_nms(device):
    """The two boxes are alike only within the narrower photo."""
    rois, logits = np.float32([[0, 0, 40, 30], [0, 0, 100, 30]]), np.float32([[-5, 5, -5], [-5, 4, -5]])
    frame = [np.stack([each] * 2) for each in (rois, logits, np.zeros((2, 12), np.float32))]
    decoder = Decoder("faster-rcnn", device=device, input_size=100, resize="letterbox-top-left")
    assert list(map(len, decoder(frame, [(100, 40), (100, 100)]))) == [1, 2]


def test_a_given_iou_is_never_ignored(device):
    rows = np.float32([[[64, 32, 128, 96, 0.9, 2], [65, 32, 128, 96, 0.8, 2]]])
    assert [len(one("yolo26", [rows], device, iou_threshold=iou)) for iou in (None, 0.5)] == [2, 1]
    rows[..., :4] = [0.5, 0.5, 0.2, 0.1], [0.51, 0.5, 0.2, 0.1]
    assert [len(one("rtdetr", [rows], device, iou_threshold=iou)) for iou in (None, 0.5)] == [2, 1]
