"""Every preset, export and layout: boxes are encoded from the spec, and must come back."""

import logging

import numpy as np
import pytest

import encoder
from detectpp import Decoder, InputError
from detectpp.decoding.slots import field_group_choices
from detectpp.models.load import preset, preset_names

SIZE = (256, 320)
CASES = [
    pytest.param(name, export, layout, id=f"{name}-{export.name}-{at}")
    for name in preset_names()
    if name != "ssd"  # which has no priors of its own
    for export in preset(name).exports
    for at, layout in enumerate(field_group_choices(preset(name), export))
]


def frame(name, export, layout, **more):
    spec = preset(name)
    size = spec.input_size if spec.priors.any_size and spec.input_size else SIZE
    classes = 1 if spec.labels and len(spec.labels.names) < 3 else 3
    objects = encoder.scene(size, classes, first_class=export.first_class or int(spec.score.background == 0))
    is_query = export.decoded and not spec.priors.levels and spec.selection.nms == "none"
    more = {
        "normalized": bool(is_query if export.normalized is None else export.normalized),
        "fires": 5 if export.nms and spec.selection.nms != "none" else 1,
    } | more
    return objects, encoder.encode(spec, export, layout, objects, **more)


def assert_found(found, objects, spec, layout=()):
    assert found.class_ids.tolist() == objects.class_ids.tolist()
    np.testing.assert_allclose(found.scores, objects.scores, atol=1e-4)
    if spec.angle:
        expected = np.column_stack([objects.centres, objects.sizes, np.full(len(found), encoder.ANGLE)])
        np.testing.assert_allclose(found.obb, expected, atol=0.01)
    else:
        np.testing.assert_allclose(found.xyxy, objects.boxes, atol=0.01)
    if spec.keypoints:
        points = encoder.keypoints_of(objects.boxes, spec.keypoints.count or 17, spec.keypoints.size)
        np.testing.assert_allclose(found.keypoints[..., : spec.keypoints.size], points, atol=0.01)
    assert (found.masks is not None) == bool(spec.masks or {("mask",), ("mask_logits",)} & set(layout))


def space(export, objects):
    """What no tensor of this export shows."""
    return {"input_size": objects.size} | ({"box_form": "xyxy"} if export.box_forms == ("xyxy", "yxyx") else {})


@pytest.mark.parametrize(("name", "export", "layout"), CASES)
def test_named(name, export, layout, opencl, caplog):
    objects, tensors = frame(name, export, layout)
    for device in (opencl, "numpy"):
        (found,) = Decoder(name, device=device, **space(export, objects))(tensors)
        assert_found(found, objects, preset(name), layout)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "export", "layout"), CASES)
def test_unnamed_is_right_or_refused(name, export, layout):
    """A preset's own `identify` exports must decode, but for the lists that two runtimes lay out alike."""
    objects, tensors = frame(name, export, layout)
    spec = preset(name)
    try:
        (found,) = Decoder(device="numpy", input_size=objects.size, score_threshold=0.5)(tensors)
    except InputError:
        assert export.name not in spec.identify or export.name == "any-counted" or spec.has_sized_priors
    else:
        assert_found(found, objects, spec, layout)
