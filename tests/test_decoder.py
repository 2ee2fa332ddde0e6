"""What a `Decoder` settles, keeps and refuses."""

import gc
import logging
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from detectpp import Decoder, InputError
from detectpp.core import timing
from helpers import FASTEST, HEADS, assert_same, flat_v8

CAT = (100, 200, 40, 20, 15, 0.9)


def test_there_is_no_hidden_cap(device):
    corners = np.indices((140, 60)).reshape(2, -1) * 4.0 + 2
    x = flat_v8(classes=3)
    x[0, :2], x[0, 2:4], x[0, 4:] = corners, 3, 0.5
    decoder = Decoder("yolov8", device=device, multi_label=True, nms="none", normalized=False)
    (found,) = decoder([x])
    assert found.class_ids.tolist() == [0, 1, 2] * 8400
    assert len(decoder([flat_v8((9, 9, 9, 9, 1, 0.9), classes=3)])[0]) == 1


def test_a_score_must_be_above_the_threshold(device):
    x = flat_v8((9, 9, 9, 9, 0, 0.25), (99, 9, 9, 9, 0, np.nextafter(np.float32(0.25), np.float32(1))))
    assert Decoder("yolov8", device=device)([x])[0].xyxy[:, 0].tolist() == [94.5]


def test_a_blank_frame_settles_nothing(device):
    decoder = Decoder(FASTEST, device=device)
    heads = [np.load(file) for file in HEADS]
    assert len(decoder([0 * head for head in heads])[0]) == 0
    assert decoder(heads)[0].labels == ["person"]
    decoder = Decoder("yolov8", device=device)
    assert len(decoder([flat_v8()])[0]) == 0
    assert decoder([flat_v8(CAT)])[0].xyxy.tolist() == [[80, 190, 120, 210]]
    assert decoder([flat_v8((1, 1, 1, 1, 0, 0.9))])[0].xyxy.tolist() == [[0.5, 0.5, 1.5, 1.5]]


@pytest.mark.parametrize(("field", "value"), [(0, np.nan), (2, np.inf), (4 + 15, np.nan), (4 + 15, np.inf)])
def test_damaged_rows_are_dropped_and_counted(field, value, device, caplog):
    x = flat_v8((101, 200, 40, 20, 15, 0.95), CAT)
    x[0, field, 0] = value
    (found,) = Decoder("yolov8", device=device)([x])
    assert found.xyxy.tolist() == [[80, 190, 120, 210]]
    assert "dropped 1 candidate " in caplog.text


def test_each_image_has_its_own_size(device):
    x = np.concatenate([flat_v8(CAT), flat_v8(), flat_v8(CAT)])
    first, second, third = Decoder("yolov8", device=device)(x, [(640, 640), (9, 9), (640, 1280)])
    assert (first.xyxy.tolist(), len(second)) == ([[80, 190, 120, 210]], 0)
    assert third.xyxy.tolist() == [[160, 60, 240, 100]]


def test_the_input_size_is_asked_for_only_when_it_matters(caplog):
    caplog.set_level(logging.INFO)
    decoder = Decoder("yolov8", device="numpy")
    assert decoder([flat_v8(CAT, rows=2100)])[0].input_size == (320, 320)
    assert "assuming `input_size` 320x320" in caplog.text
    oblong = flat_v8(CAT, rows=5040)
    assert decoder([oblong])[0].xyxy.tolist() == [[80, 190, 120, 210]]
    with pytest.raises(InputError, match="does not follow from 5040 rows"):
        decoder([oblong], (100, 100))
    oblong[0, :4] /= 1000
    (found,) = Decoder("yolov8", device="numpy", resize="stretch")([oblong], (1000, 1000))
    assert found.xyxy == pytest.approx(np.array([[80, 190, 120, 210]]))


def test_an_oblong_input_is_not_taken_for_the_square_with_as_many_rows():
    x = flat_v8()
    cells = [(np.indices((512 // s, 800 // s))[::-1].reshape(2, -1) + 0.5) * s for s in (8, 16, 32)]
    x[0, :2], x[0, 2:4], x[0, 4, 99] = np.hstack(cells), 6, 0.9
    assert Decoder("yolov8", device="numpy")([x])[0].input_size == (512, 800)
    with pytest.raises(InputError, match="such as 800x512"):
        Decoder("yolov8", device="numpy", input_size=640)([x])


def test_a_batch_may_have_a_spare_axis():
    batch = np.concatenate([flat_v8(CAT, rows=1029)] * 2)
    assert [found.labels for found in Decoder("yolov8", device="numpy")([batch[None]])] == [["cat"]] * 2


def test_it_pickles_after_use():
    decoder = Decoder(FASTEST)
    heads = [np.load(file) for file in HEADS]
    expected = decoder(heads)[0]
    assert_same(pickle.loads(pickle.dumps(decoder))(heads)[0], expected)


def test_threads_may_share_one(device):
    decoder = Decoder("yolov8", device=device)
    frames = [flat_v8((20 + at, 20, 10, 10, at, 0.9), rows=2100) for at in range(40)]
    with ThreadPoolExecutor(8) as threads:
        results = [found for (found,) in threads.map(decoder, frames)]
    assert [(found.class_ids.tolist(), found.xyxy[0, 0]) for found in results] == [([at], 15 + at) for at in range(40)]


def test_an_unfilled_image_has_no_boxes_wherever_it_comes(device):
    """Its zero bytes would be scores of a half."""
    filled = (flat_v8((0.5, 0.5, 0.1, 0.2, 15, 0.9), rows=1029) * 255 - 128).round().astype(np.int8)
    decoder = Decoder("yolov8", device=device, quant=(1 / 255, -128))
    assert [len(decoder([frame])[0]) for frame in (0 * filled, filled, 0 * filled)] == [0, 1, 0]
    assert list(map(len, decoder([np.concatenate([0 * filled, filled, 0 * filled])]))) == [0, 1, 0]


def test_only_some_classes_take_part_in_nms(device):
    x = flat_v8((100, 200, 40, 20, 9, 0.95), CAT, (300, 200, 40, 20, 0, 0.5))
    for only in ("cat, person", [15, 0], ["cat", "0"]):
        assert Decoder("yolov8", device=device, only=only, agnostic=True)([x])[0].labels == ["cat", "person"]
    assert Decoder("yolov8", device=device, only="traffic light")([x])[0].class_ids.tolist() == [9]
    assert Decoder("yolov8", device=device, only="person", max_detections=1)([x])[0].labels == ["person"]


def test_keywords_hold_for_one_call():
    decoder, x = Decoder("yolov8", device="numpy"), flat_v8(CAT, (110, 200, 40, 20, 15, 0.5), rows=5040)
    assert len(decoder([x], score_threshold=0.6)[0]) == len(decoder([x], iou_threshold=0.5)[0]) == 1
    assert decoder([x], (768, 1280), input_size=(384, 640))[0].xyxy[0].tolist() == [160, 380, 240, 420]
    assert (len(decoder([x])[0]), decoder([x])[0].input_size) == (2, None)


def test_a_new_threshold_keeps_what_was_proved():
    """Alone, the second frame could be in pixels or in fractions."""
    decoder, unclear = Decoder("yolov8", device="numpy"), flat_v8((1, 1, 1.5, 1.5, 0, 0.4))
    with pytest.raises(InputError, match="`pixels` or `normalized`"):
        decoder([unclear])
    with timing.profiling() as profile:
        decoder([flat_v8(CAT)])
        for threshold in (0.1, 0.2, None):
            assert decoder([unclear], score_threshold=threshold)[0].xyxy.tolist() == [[0.25, 0.25, 1.75, 1.75]]
    assert profile.calls["work out the reading"] == 1


def test_a_frame_is_not_kept():
    decoder, x = Decoder("yolov8", device="numpy"), flat_v8(CAT)
    decoder([x])
    watched, x = weakref.ref(x), None
    gc.collect()
    assert watched() is None


def zeros(*shapes, dtype=np.float32):
    return [np.zeros(shape, dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("model", "options", "tensors", "words"),
    [
        ("yolov8", {}, zeros((1, 84, 8400), dtype=np.int8), "int8 values.*give `quant`"),
        ("yolov8", {"quant": (0, 0)}, zeros((1, 84, 8400), dtype=np.int8), "scale of 0"),
        ("yolov8", {"quant": (0.1, 0)}, zeros((1, 84, 8400)), "these hold floats"),
        ("yolov8", {"quant": [(1, 0)] * 2}, zeros((1, 84, 8400), dtype=np.int8), "2 `quant` pairs for 1 tensors"),
        ("yolov8", {}, zeros((1, 84, 8400), dtype=np.int32), "int32 values"),
        ("yolov8", {"classes": 3}, zeros((1, 84, 8400)), "try `classes` 80"),
        ("yolov8", {"labels": "voc"}, [flat_v8(CAT)], "20 names.*80 classes"),
        ("yolov8", {"input_size": 416}, [flat_v8(CAT)], "416x416 gives 3549.*640x640"),
        ("yolov8", {}, zeros((1, 3, 640, 640)), r"found \(1, 3, 640, 640\), but yolov8 takes"),
        ("yolov8", {}, [], "found no tensor"),
        ("yolov8-seg", {}, zeros((1, 116, 8400)), r"prototypes such as \(1, 32, 160, 160\)"),
        ("yolov3", {}, zeros((1, 255, 13, 13), (1, 255, 26, 26)), "of 2 grids, and yolov3 has 3"),
        ("yolov3", {}, zeros((1, 18, 13, 20)), "maps such as"),
        ("yolov3-tiny", {}, zeros((1, 255, 13, 13), (1, 255, 52, 52)), "maps such as"),
        ("yolov3-tiny", {}, zeros((1, 255, 13, 13), (2, 255, 26, 26)), "maps such as"),
        ("yolov3-tiny", {"input_size": 608}, zeros((1, 255, 13, 13), (1, 255, 26, 26)), "but one of 416x416"),
        ("yolov2", {}, [np.random.default_rng(0).normal(size=(1, 35, 33, 30))], "both nchw and nhwc"),
        ("ssd300", {}, zeros((1, 1917, 4), (1, 1917, 21)), "1917 priors, but at 300x300 ssd300 has 8732"),
        ("ssd", {"priors": np.ones((2, 9, 4))}, zeros((1, 32), (1, 24)), "8 priors, but `priors` has 9"),
        ("ssd", {"priors": np.ones((8, 4))}, zeros((1, 32), (1, 24)), "need `prior_form`"),
        ("ssd", {}, zeros((1, 32), (1, 24)), "give `priors`"),
        ("ssd", {"priors": np.ones((2, 8, 4))}, [np.ones((1, 32)), np.ones((1, 24))], "give `input_size`"),
        (None, {"anchors": [1, 1], "softmax": True}, [np.full((1, 7, 3, 3), 2.0)], "give `input_size`"),
        ("yolov8-pose", {}, zeros(*((1, 80, n, n) for n in (8, 4, 2))), "give `keypoints`"),
        ("yolov8", {}, zeros((1, 144, 8, 8), (1, 144, 4, 4)), "add the missing tensors, or give `strides`"),
        ("yolov8", {"only": "kat"}, [flat_v8(CAT)], "'kat', which is not a class; did you mean cat"),
        ("yolov8", {"only": [80]}, [flat_v8(CAT)], "from 0 to 79"),
        ("yolov8", {"score": 0.5}, [], "no key 'score'"),
        ("yolov8", {"score_threshold": 25}, [], "from 0 to 1"),
        ("yolo8", {}, [], "did you mean yolov8"),
    ],
)
def test_refusals(model, options, tensors, words):
    with pytest.raises(InputError, match=words):
        Decoder(model, device="numpy", **options)(tensors)


def test_a_batch_may_have_an_ignored_tensor_without_a_batch_axis(device):
    rows, extra = flat_v8((48, 48, 20, 20, 0, 0.9)), np.ones(1, np.float32)
    decoder = Decoder("yolov8", device=device, ignore=["extra"], clip_before_nms="photo")
    for second, sizes, counts in ((0 * rows, None, [1, 0]), (rows, [(640, 640), (320, 320)], [1, 1])):
        assert list(map(len, decoder({"out": np.concatenate([rows, second]), "extra": extra}, sizes))) == counts
