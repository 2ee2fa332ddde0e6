"""Words of the model language that a few detectors need, each against values worked out by hand."""

import numpy as np
import pytest

from detectpp import Decoder, InputError, ops
from detectpp.core.geometry import place
from detectpp.decoding.priors import prior_boxes
from detectpp.models.load import preset
from helpers import flat_v8

MAPS = 'version = 3\nresize = "stretch"\npriors = { strides = [8], offset = 0 }\nbox.form = "sides"\n'


@pytest.mark.parametrize(("size", "y_first"), [(2, False), (3, False), (2, True)])
def test_keypoints_with_all_x_first(device, tmp_path, size, y_first):
    keypoints = (
        f'keypoints = {{ count = 2, size = {size}, by_axis = true }}\nexports.maps.tensors = ["class box keypoints"]'
    )
    (tmp_path / "m.toml").write_text(MAPS + keypoints)
    head = np.zeros((1, 5 + 2 * size, 6, 7), np.float32)
    head[0, :, 2, 3] = [0.9, 8, 8, 8, 8, 1, 2, 3, 4, 0, 50][: 5 + 2 * size]
    (found,) = Decoder(tmp_path / "m.toml", device=device, y_first=y_first)(head)
    expected = [[27, 17, 1], [28, 18, 1]] if y_first else [[25, 19, 1 if size == 2 else 0.5], [26, 20, 1]]
    assert found.keypoints[0].tolist() == expected


def test_a_lone_class_of_yolov7_does_not_count(device):
    rows = np.zeros((1, 1575, 6), np.float32)
    rows[0, :2] = [(40, 40, 20, 20, 0.9, 0.1), (90, 40, 20, 20, 0.5, 0)]
    assert Decoder("yolov7", device=device)(rows)[0].scores.tolist() == pytest.approx([0.9, 0.5])
    assert not Decoder("yolov5", device=device)(rows)[0]


def test_only_a_fine_tuned_rf_detr_has_a_spare_last_column():
    tensors = [np.full((1, 300, 4), (0.5, 0.4, 0.2, 0.1), np.float32), np.full((1, 300, 91), -9, np.float32)]
    with pytest.raises(InputError, match="90 names"):
        Decoder("rf-detr", device="numpy", labels=list(map(str, range(90))))(tensors)


def test_scrfd_scales_both_axes_as_the_rounded_height():
    assert place((853, 1280), (640, 640), "letterbox-insightface").gain.tolist() == pytest.approx([426 / 853] * 2)
    assert place((1280, 853), (640, 640), "letterbox-insightface").gain.tolist() == pytest.approx([0.5] * 2)


def test_rtmdet_clips_to_the_input_before_nms_and_not_to_the_photo():
    maps = [np.full((1, channels, 64 // s, 64 // s), -9, np.float32) for s in (8, 16, 32) for channels in (1, 4)]
    maps[0][0, 0, 3, 1:3], maps[1][0, :, 3, 1], maps[1][0, :, 3, 2] = (3, 2), (8, 8, 22, 30), (90, 8, 14, 30)
    assert Decoder("rtmdet", device="numpy")(maps, (32, 64))[0].xyxy.tolist() == [[0, 16, 30, 54]]
    assert len(Decoder("rtmdet", device="numpy", clip=False)(maps, (32, 64))[0]) == 2


def test_rtdetr_does_not_clip():
    rows = np.zeros((1, 300, 84), np.float32)
    rows[0, 0, :5] = 0.125, 0.5, 0.5, 0.5, 0.9
    assert Decoder("rtdetr", device="numpy")(rows)[0].xyxy.tolist() == [[-80, 160, 240, 480]]


def test_a_spare_tensor_by_name_or_place(cli):
    np.save("out.npy", flat_v8((100, 100, 40, 40, 0, 0.9)))
    np.save("features.npy", np.ones((1, 256), np.float32))
    for words in ("features", "2"):
        assert len(cli("decode out.npy features.npy --model yolov8 --ignore", words).rows) == 1
    assert "no such tensor" in cli("decode out.npy features.npy --model yolov8 --ignore aux", status=2).err


def test_densities(device):
    """A size of 8 at density 2 lies 2 pixels either side of the centre, and is clipped. The plain square is not."""
    layer = {"feature_size": 1, "input_size": 10, "fixed_sizes": 8, "densities": 2, "min_sizes": 12}
    boxes = ops.priorbox(**layer, normalize=False, device=device).boxes
    assert boxes.tolist() == [[0, 0, 7, 7], [3, 0, 10, 7], [0, 3, 7, 10], [3, 3, 10, 10], [-1, -1, 11, 11]]


def test_the_priors_of_faceboxes(device):
    spec = Decoder("faceboxes", input_size=1024).models[0]
    boxes = prior_boxes(spec, device, normalize=False)[0]
    assert len(boxes) == 21824 and preset("faceboxes").priors.levels[0].priors_per_cell == 21
    assert boxes[[1, 19, 20, 21]].tolist() == [
        [-8, -16, 24, 16],
        [-16, -16, 48, 48],
        [-48, -48, 80, 80],
        [16, -16, 48, 16],
    ]
