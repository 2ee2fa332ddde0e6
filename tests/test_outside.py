"""Every preset, against answers from outside detectpp. `outside/README.md` says how those were made."""

from pathlib import Path

import numpy as np
import pytest

import outside
from conftest import open_device
from detectpp import Decoder
from detectpp.models.load import preset, preset_names


def test_every_preset_has_a_vector():
    assert sorted({outside.preset_of(name) for name in outside.NAMES}) == preset_names()


@pytest.mark.parametrize("name", preset_names())
def test_strides_are_powers_of_two(name):
    """Where a stride gives only the number of cells, 33 has the same answer as 32 on a vector's small input."""
    strides = {level.stride for level in preset(name).priors.levels if not level.step}
    assert strides <= {2**power for power in range(10)}


@pytest.mark.parametrize("device_name", ["numpy", "opencl"])
@pytest.mark.parametrize("name", outside.NAMES)
def test_vector(name, device_name):
    vector = outside.load(name)
    print("The judge is", vector.judge)  # shown if the test fails
    vector.check(vector.decoder(open_device(device_name)))


@pytest.mark.parametrize(
    ("vector", "model", "image_size", "options"),
    [
        ("scaled_v4", "yolov4-csp", None, {"nms": "none"}),
        ("scaled_v4", "yolov7", None, {"nms": "none", "multi_label": True}),
        ("ssd300", "ssd300", None, {}),
        ("rtdetr", "rtdetr", (375, 500), {}),
    ],
)
def test_random_tensors(vector, model, image_size, options, device):
    """`outside/make.py` gave other libraries random tensors."""
    with np.load(Path(__file__).parent / f"outside/{vector}.npz") as stored:
        *tensors, expected = (stored[key] for key in sorted(stored))
    (found,) = Decoder(model, device=device, score_threshold=0.4, clip=False, **options)(tensors, image_size)
    got = np.column_stack([found.class_ids, found.scores, found.xyxy])
    assert len(expected) > 10
    got, expected = (rows[np.lexsort(rows.T[[3, 2, 0]].round(1))] for rows in (got, expected))
    np.testing.assert_allclose(got[:, :2], expected[:, :2], atol=1e-5)
    np.testing.assert_allclose(got[:, 2:], expected[:, 2:], atol=1e-3)


FAMILIES = sorted(
    file.stem for file in (Path(__file__).parent / "outside").glob("*.npz") if "image_size" in np.load(file)
)


@pytest.mark.parametrize("vector", FAMILIES)
def test_a_family_against_its_own_framework(vector, device):
    """`outside/make_families.py` ran each framework's own post-processing, at its own defaults."""
    with np.load(Path(__file__).parent / f"outside/{vector}.npz") as file:
        stored = dict(file)
    sizes = {
        key: tuple(stored[key][::-1].tolist()) for key in ("image_size", "input_size", "resized_size") if key in stored
    }
    tensors = {key.removeprefix("tensor_"): value for key, value in stored.items() if key.startswith("tensor_")}
    model, photo, expected = (
        vector.removesuffix("-maps").removesuffix("-rows"),
        sizes.pop("image_size"),
        stored["expected"],
    )
    options = {"score_threshold": 0.3} if model == "efficientdet" else {}  # which has none
    (found,) = Decoder(model, device=device, **sizes, **options)(tensors, photo)
    assert len(expected) > 2 and found.class_ids.tolist() == expected[:, 5].tolist()
    np.testing.assert_allclose(found.scores, expected[:, 4], atol=1e-4)
    np.testing.assert_allclose(found.xyxy, expected[:, :4], atol=0.5)
    if "keypoints" in stored:
        np.testing.assert_allclose(found.keypoints, stored["keypoints"], atol=0.5)
    if "masks" in stored:
        masks = Decoder(model, device=device, **sizes)(tensors)[0].masks
        assert ((masks != stored["masks"]).sum((1, 2)) <= np.maximum(2, 0.005 * stored["masks"].sum((1, 2)))).all()
