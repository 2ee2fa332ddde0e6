"""For every preset, export and option, the demos in all three languages print what `decode` does."""

from pathlib import Path

import numpy as np
import pytest

import generated
from detectpp import Decoder
from detectpp.core.geometry import RESIZES
from detectpp.decoding.priors import prior_boxes
from detectpp.decoding.slots import field_group_choices
from detectpp.models.load import preset
from detectpp.ops.nms import ALL_METHODS
from helpers import run_here, words
from test_round_trip import CASES, frame, space

pytestmark = pytest.mark.slow

PHOTO = "500x333"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(tensors, *options, photos=(PHOTO,), least=1):
    """`tensors` maps names to arrays. A decoder is generated once, and run for photos of each size."""
    np.savez("frame.npz", **tensors)
    arguments = ["frame.npz", *words(*options)]
    decoders = [generated.Decoder(".", language, *arguments) for language in generated.LANGUAGES]
    for photo in photos:
        expected = run_here("decode", *arguments, "--image-size", photo, "--device", "numpy", output=Path("out.jsonl"))
        assert len(expected[0]["detections"]) >= least
        for decoder in decoders:
            for record, other in zip(decoder.records(photo, list(tensors.values())), expected, strict=True):
                generated.assert_same_record(record, other)


def _distinct(cases):
    """Presets that inherit an export, and change none of its formulas, would give the same code."""
    seen = set()
    for case in cases:
        name, export, layout = case.values
        spec = preset(name)
        mechanisms = (
            spec.box,
            spec.score,
            spec.keypoints,
            spec.masks,
            spec.angle,
            spec.resize,
            spec.priors.unit,
            spec.priors.clip,
            spec.selection.clip_before_nms,
        )
        if (key := (export, layout, repr(mechanisms))) not in seen or name not in seen:
            seen |= {key, name}
            yield case


@pytest.mark.parametrize(("name", "export", "layout"), list(_distinct(CASES)))
def test_an_export(name, export, layout):
    objects, tensors = frame(name, export, layout)
    height, width = objects.size
    options = [f"-m {name} --input-size {width}x{height}", "--box-form xyxy" * ("box_form" in space(export, objects))]
    resize = export.resize or preset(name).resize
    options.append("--resize letterbox" * (resize in (None, "unknown")))
    check(tensors, *options, photos=[f"{2 * width}x{2 * height}" if resize == "pad" else PHOTO])


def sample(name, export_name, **more):
    spec = preset(name)
    export = next(each for each in spec.exports if each.name == export_name)
    objects, tensors = frame(name, export, next(field_group_choices(spec, export)), **more)
    return tensors, f"-m {name} --input-size {objects.size[1]}x{objects.size[0]}"


def crowded(name, export_name):
    """A frame whose boxes differ a little, and of which a low threshold lets many through."""
    tensors, model = sample(name, export_name)
    rng = np.random.default_rng(0)
    tensors = {key: (x * rng.normal(1, 0.01, x.shape)).astype(np.float32) for key, x in tensors.items()}
    scores = np.sort(
        Decoder(
            name,
            device="numpy",
            force=True,
            input_size=model.split()[-1],
            nms="none",
            score_threshold=0,
            max_detections=400,
        )(tensors)[0].scores
    )
    gap = np.diff(scores[:100]).argmax()
    return tensors, f"{model} --force -q --score {scores[gap : gap + 2].mean():.9f}"


@pytest.mark.parametrize("method", ALL_METHODS)
@pytest.mark.parametrize("name", ["yolov8-pose", "yolov5"])
def test_each_method_of_nms(name, method):
    check(*crowded(name, "maps"), f"--nms {method}", "--iou 0.2" * (method not in ("none", "gaussian")), least=20)


@pytest.mark.parametrize(
    ("name", "export", "options"),
    [
        ("yolov8", "maps", "--agnostic --overlap-measure ios --iou 0.3"),
        ("yolov8", "rows", "--multi-label --max-detections 30 --no-clip"),
        ("yolov5", "maps", "--multi-label --only 0,2"),
        ("yolov8", "maps", "--top-k 40"),
        ("retinanet", "rows", "--top-k 9"),
        ("ssd300", "rows", "--top-k 9"),
        ("yolov8-obb", "maps", "--nms fast --iou 0.1"),
        ("yolov8-obb", "maps", "--nms hard --iou 0.1"),
        ("yolov8-obb", "maps", "--nms gaussian"),
        ("centernet", "maps", "--best-class"),
        ("scrfd", "level-rows", "--nms diou"),
    ],
)
def test_options(name, export, options):
    tensors, model = crowded(name, export)
    check(tensors, model, options, photos=["640x512" if preset(name).resize == "pad" else PHOTO], least=5)


@pytest.mark.parametrize("resize", [*RESIZES, "letterbox --resized-size 300x200", "pad --resized-size 300x200"])
@pytest.mark.parametrize("name", ["yolov8-seg", "yolov5-seg"])
def test_each_resize_with_masks(name, resize):
    photos = ["640x512", "301x250"] if resize == "pad" else [PHOTO, "97x641", "640x427"]
    check(*sample(name, "rows"), f"--resize {resize}", photos=photos)


def quantised(x, dtype):
    limits = np.iinfo(dtype)
    span = min(limits.max - limits.min, 2**20)
    scale = float(max(x.max(), 0) - min(x.min(), 0)) / (span - 2)
    zero = max(limits.min, -(2**19)) + 1 - round(min(float(x.min()), 0) / scale)
    return np.rint(x / scale + zero).astype(dtype), f"--quant={scale:.9g},{zero}"


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint8", "int16", "uint16", "int32"])
@pytest.mark.parametrize(
    ("name", "export"), [("yolov8-seg", "maps"), ("yolov5", "maps"), ("retinaface", "rows"), ("yolov8", "rows")]
)
def test_each_type(name, export, dtype):
    tensors, model = sample(name, export, normalized=name == "yolov8")
    if "float" in dtype:
        return check({key: x.astype(dtype) for key, x in tensors.items()}, model)
    stored = {key: quantised(x, dtype) for key, x in tensors.items()}
    return check({key: x for key, (x, _) in stored.items()}, model, *(option for _, option in stored.values()))


def in_blocks(x):
    x = np.pad(x, [(0, 0), (0, -x.shape[1] % 16), (0, 0), (0, 0)])
    return np.moveaxis(x.reshape(1, -1, 16, *x.shape[2:]), 2, -1)


LAYOUTS = {
    "channels last": lambda x: np.moveaxis(x, 1, -1),
    "padded": lambda x: np.moveaxis(np.pad(x, [(0, 0), (0, -x.shape[1] % 16), (0, 0), (0, 0)]), 1, -1),
    "blocked": in_blocks,
    "a batch": lambda x: np.concatenate([x, x[:, :, ::-1]]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["yolov8", "yolov5"])
def test_each_layout(name, layout):
    tensors, model = sample(name, "maps")
    check({key: np.ascontiguousarray(LAYOUTS[layout](x)) for key, x in tensors.items()}, model, "--classes 3")


def test_a_table_of_priors():
    tensors, model = sample("ssd300", "rows")
    np.save("priors.npy", prior_boxes(preset("ssd300"), "numpy"))
    check(tensors, model.replace("ssd300", "ssd"), "--priors priors.npy")
