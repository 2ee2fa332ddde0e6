"""Lists after NMS, laid out by hand as each vendor's source has them. Each is right, or its convention is asked for."""

import numpy as np
import pytest

from detectpp import Decoder, InputError

PHOTO = (480, 640)
BOXES = np.float32([[64, 48, 192, 288], [320, 96, 608, 240]])
FRACTIONS, SCORES = BOXES / (640, 480, 640, 480), np.float32([0.9, 0.8])
LABELS = ["person", "stop sign"]  # 0 and 11 among COCO's 80, 0 and 12 among its 90, and 1 and 13 by its ids
Y_FIRST = [1, 0, 3, 2]


def padded(values, rows, dtype=np.float32):
    tensor = np.zeros((1, rows, *np.shape(values)[1:]), dtype)
    tensor[0, : len(values)] = values
    return tensor


def counted(boxes, ids, rows=100, count_type=np.float32, id_type=np.float32):
    return [padded(boxes, rows), padded(SCORES, rows), padded(ids, rows, id_type), np.array([2], count_type)]


def joined(*columns, rows=100):
    return padded(np.column_stack(columns), rows)


TF_NAMES = ["detection_boxes", "detection_scores", "detection_classes", "num_detections"]
TF = dict(zip(TF_NAMES, counted(FRACTIONS[:, Y_FIRST], [1, 13]), strict=True))
TF_SPARES = {"raw_detection_boxes": np.ones((1, 1917, 4)), "detection_anchor_indices": padded([5, 9], 100)}
TFLITE_NAMES = [f"TFLite_Detection_PostProcess{end}" for end in ("", ":2", ":1", ":3")]
VENDORS = {
    "effdet": ("efficientdet", {"input_size": 512}, joined(BOXES * 0.8, SCORES, [1, 13])),
    "automl": ("efficientdet", {}, joined([0, 0], BOXES[:, Y_FIRST], SCORES, [1, 13])),
    "automl's saved model": ("efficientdet", {}, counted(BOXES[:, Y_FIRST], [1, 13], count_type=np.int32)),
    "TensorFlow": ("tf-object-detection", {}, TF),
    "TensorFlow with its spare outputs": ("tf-object-detection", {}, TF_SPARES | TF),
    "TensorFlow without names": ("tf-object-detection", {}, list(TF.values())),
    "TFLite": ("tflite-postprocess", {}, dict(zip(TFLITE_NAMES, counted(FRACTIONS[:, Y_FIRST], [0, 12]), strict=True))),
    "Sony's SSD": ("imx500-ssd", {}, counted(FRACTIONS[:, Y_FIRST], [0, 12])),
    "Sony's NanoDet": ("imx500-nanodet", {}, counted(FRACTIONS[:, Y_FIRST], [0, 11], 300)),
    "Sony's NanoDet by its family": ("nanodet-plus", {}, counted(FRACTIONS[:, Y_FIRST], [0, 11], 300)),
    "Sony's EfficientDet": ("imx500-efficientdet", {}, counted((BOXES / 2 + (0, 40, 0, 40))[:, Y_FIRST], [0, 12])),
    "Sony's YOLO": ("imx500-yolo", {"input_size": 640}, counted(np.add(BOXES, (0, 80, 0, 80)), [0, 11], 300)),
    "DEIM": ("rtdetr", {"resize": "none"}, [np.int64([[0, 11]]), BOXES[None], SCORES[None]]),
    "torchvision": ("retinanet", {}, {"boxes": BOXES, "labels": np.int64([1, 13]), "scores": SCORES}),
    "DeepStream's RT-DETR": (
        "rtdetr",
        {"input_size": 640},
        joined(FRACTIONS[::-1] * 640, SCORES[::-1], [11, 0], rows=300),
    ),
}


def assert_right(found):
    np.testing.assert_allclose(found.xyxy, BOXES, atol=0.01)
    assert found.labels in (LABELS, list(map(str, found.class_ids)))


@pytest.mark.parametrize("vendor", VENDORS)
def test_with_its_preset_and_once_pinned(vendor, device, tmp_path):
    model, options, tensors = VENDORS[vendor]
    decoder = Decoder(model, device=device, **options)
    (found,) = decoder(tensors, PHOTO)
    decoder.save(tmp_path / "m.toml")
    for each in (found, *Decoder(tmp_path / "m.toml", device=device)(tensors, PHOTO)):
        assert_right(each)
        assert each.labels == LABELS


@pytest.mark.parametrize("vendor", VENDORS)
@pytest.mark.parametrize("model", [None, "efficientdet"])
def test_without_it_a_list_is_right_or_refused(vendor, model):
    own, options, tensors = VENDORS[vendor]
    if model and "efficientdet" not in own:
        model = own
    try:
        (found,) = Decoder(model, device="numpy", **options)(tensors, PHOTO)
    except InputError as error:
        assert "`" in str(error) and not vendor.startswith(("TensorFlow with ", "TFLite"))
    else:
        assert_right(found)


def test_a_scaled_list_asks_whose_pixels_it_is_in():
    with pytest.raises(InputError, match="or none if they are in the photo's pixels"):
        Decoder("rtdetr", device="numpy", input_size=640)(VENDORS["DEIM"][2], PHOTO)


@pytest.mark.parametrize("labels", [["cat", "dog"], ["background", "cat", "dog"], {1: "cat", 2: "dog"}, "???,cat,dog"])
@pytest.mark.parametrize(("model", "ids"), [("tf-object-detection", [1, 2]), ("tflite-postprocess", [0, 1])])
def test_labels_with_or_without_a_background(model, ids, labels):
    (found,) = Decoder(model, device="numpy", labels=labels)(counted(FRACTIONS[:, Y_FIRST], ids), PHOTO)
    assert (found.labels, found.class_ids.tolist()) == (["cat", "dog"], ids)


@pytest.mark.parametrize("order", [1, -1])
def test_a_lists_labels_do_not_depend_on_an_earlier_frame(order):
    decoder = Decoder("yolo26", device="numpy", input_size=640)
    for ids, labels in [([0, 11], LABELS), ([0, 200], ["0", "200"])][::order] * 2:
        assert decoder(joined(BOXES, SCORES, ids, rows=300))[0].labels == labels


def test_hailos_records_past_the_count_are_stale(device):
    records = np.zeros(5, [("numbers", "<f4", 5), ("class_id", "<u2")])
    records["numbers"], records["class_id"] = 0.7, 11
    records["numbers"][:2], records["class_id"][0] = np.column_stack([FRACTIONS[:, Y_FIRST], SCORES]), 0
    buffer = np.frombuffer(bytes([2, 0]) + records.tobytes(), np.uint8)
    for model in (None, "yolov8"):
        assert_right(Decoder(model, device=device, resize="stretch")(buffer, PHOTO)[0])


def test_a_centre_crop():
    tensors = counted(np.float32([[0, 0, 1, 1], [0.25, 0.5, 0.75, 1]]), [0, 0])
    for options, boxes in (
        ({}, [[80, 0, 560, 480], [320, 120, 560, 360]]),
        ({"input_size": "200x100"}, [[0, 80, 640, 400], [320, 160, 640, 320]]),
        ({"input_size": 120, "resized_size": "320x240"}, [[200, 120, 440, 360], [320, 180, 440, 300]]),
    ):
        assert (
            Decoder("tflite-postprocess", device="numpy", resize="crop", **options)(tensors, PHOTO)[0].xyxy.tolist()
            == boxes
        )
