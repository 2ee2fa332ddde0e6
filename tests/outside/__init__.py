"""Reads the vectors in `vectors/`, and compares a decoder's result with their answers. See README.md."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from detectpp import Decoder
from detectpp.decoding.frame import frame_of

FOLDER = Path(__file__).parent / "vectors"
NAMES = sorted(file.stem for file in FOLDER.glob("*.npz"))
PIXEL_TOLERANCE = 0.005  # a change of 1 in the largest prior, of 1148 pixels, moves a side by more
SCORE_TOLERANCE = 1e-5  # also for visibilities and angles


def preset_of(name):
    """Return the preset of a vector, whose name is PRESET or PRESET--VARIANT."""
    return name.partition("--")[0]


@dataclass
class Vector:
    """Generated tensors for one preset, and what an outside judge decoded from them."""

    name: str
    judge: str
    image_size: list
    options: dict
    tensors: dict
    answer: dict

    def decoder(self, device, **options):
        return Decoder(preset_of(self.name), device=device, **self.options, **options)

    def check(self, decoder):
        """Raise AssertionError unless the decoder gives the judge's answer."""
        (result,), reading = decoder.decode(frame_of(self.tensors), lambda _: [tuple(self.image_size)])
        if (
            not reading.binding.export.decoded and reading.pyramid
        ):  # a decoder tries the usual strides if the preset's do not fit
            strides = [level.stride for level in decoder.models[0].priors.levels]
            assert [level.stride for level in reading.pyramid.levels] == strides, "the preset's strides were not used"
        expected = self.answer["expected"]
        assert result.class_ids.tolist() == expected[:, 5].tolist(), "the detections or their classes differ"
        assert_within(SCORE_TOLERANCE, "scores", result.scores, expected[:, 4])
        assert_within(PIXEL_TOLERANCE, "boxes", result.xyxy, expected[:, :4])
        if "labels" in self.answer:
            assert list(result.labels) == self.answer["labels"].tolist(), "the labels differ"
        if "keypoints" in self.answer:
            points = self.answer["keypoints"]
            assert_within(PIXEL_TOLERANCE, "keypoints", result.keypoints[..., :2], points[..., :2])
            if points.shape[2] == 3:
                assert_within(SCORE_TOLERANCE, "visibilities", result.keypoints[..., 2], points[..., 2])
        if "obb" in self.answer:
            assert_within(PIXEL_TOLERANCE, "oriented boxes", result.obb[:, :4], self.answer["obb"][:, :4])
            assert_within(SCORE_TOLERANCE, "angles", result.obb[:, 4], self.answer["obb"][:, 4])
        if "masks" in self.answer:
            self.check_masks(decoder, result)

    def check_masks(self, decoder, result):
        """Compare masks at the size that the judge gave them: the photo's, or else the input's."""
        expected = self.answer["masks"]
        masks = result.masks if result.masks.shape == expected.shape else decoder(self.tensors)[0].masks
        assert masks.shape == expected.shape, "the masks differ in shape"
        assert_within(2, "masks", (masks != expected).sum((1, 2)), np.zeros(len(expected)))


def assert_within(tolerance, what, got, expected):
    assert got.shape == expected.shape, f"the {what} have the shape {got.shape}; expected {expected.shape}"
    error = np.abs(got - expected).max()
    assert error <= tolerance, f"the {what} differ by up to {error:.3g}"


@cache
def load(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        arrays = dict(file)
    about = json.loads(arrays.pop("about").item())
    tensors = {key.removeprefix("tensor_"): arrays.pop(key) for key in list(arrays) if key.startswith("tensor_")}
    options = {key: tuple(value) if key.endswith("_size") else value for key, value in about["options"].items()}
    return Vector(name, about["judge"], about["image_size"], options, tensors, arrays)


def vectors_of(preset):
    return [load(name) for name in NAMES if preset_of(name) == preset]
