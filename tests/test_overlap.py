"""The IoU that the whole package shares."""

import numpy as np
import pytest

from detectpp.core.overlap import iou


def test_iou_by_hand():
    others = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [2, 0, 4, 2]])
    assert iou(np.array([0, 0, 2, 2]), others) == pytest.approx([1, 1 / 3, 0])


def test_iou_broadcasts_over_all_axes_but_the_last():
    boxes = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [0, 0, 4, 4]], np.float32)
    table = iou(boxes[:, None], boxes[:2])
    assert table.dtype == np.float32
    assert table == pytest.approx(np.array([[1, 1 / 3], [1 / 3, 1], [1 / 4, 1 / 4]]))
    assert iou(boxes, boxes[::-1]) == pytest.approx([1 / 4, 1, 1 / 4])
    assert iou(boxes[:, None], boxes[:0]).shape == (3, 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("box", [[1, 1, 1, 1], [2, 2, 0, 0], [0, 0, np.nan, 1], [0, 0, np.inf, 1]])
def test_iou_is_0_for_an_empty_or_non_finite_box(box):
    assert iou(np.array(box), np.array(box)) == 0
