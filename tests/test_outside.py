"""Presets without real tensors, against other libraries' answers. `outside/make.py` says how those were made."""

from pathlib import Path

import numpy as np
import pytest

from detectpp import Decoder


@pytest.mark.parametrize(
    ("vector", "model", "image_size", "options"),
    [
        ("scaled_v4", "yolov4-csp", None, {"nms": "none"}),
        ("scaled_v4", "yolov7", None, {"nms": "none", "multi_label": True}),
        ("ssd300", "ssd300", None, {}),
        ("rtdetr", "rtdetr", (375, 500), {}),
    ],
)
def test_preset(vector, model, image_size, options, device):
    with np.load(Path(__file__).parent / f"outside/{vector}.npz") as stored:
        *tensors, expected = (stored[key] for key in sorted(stored))
    (found,) = Decoder(model, device=device, score_threshold=0.4, clip=False, **options)(tensors, image_size)
    got = np.column_stack([found.class_ids, found.scores, found.xyxy])
    assert len(expected) > 10
    got, expected = (rows[np.lexsort(rows.T[[3, 2, 0]].round(1))] for rows in (got, expected))
    np.testing.assert_allclose(got[:, :2], expected[:, :2], atol=1e-5)
    np.testing.assert_allclose(got[:, 2:], expected[:, 2:], atol=1e-3)
