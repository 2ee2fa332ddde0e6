"""Identifying a dump with no model, refusing a wrong reading, and naming the fault."""

import json
import logging
import re

import numpy as np
import pytest

import real
from detectpp import Decoder, InputError
from detectpp.decoding.frame import frame_of
from detectpp.decoding.slots import field_group_choices
from detectpp.diagnosis.report import Report
from detectpp.models.candidates import candidate_models
from detectpp.models.load import preset
from encoder import encode, scene
from helpers import HEADS, flat_v8, npy, sigmoid, words
from test_families import DFL_BOX, GRIDS, dfl_maps, nhwc, split

WITH_HIDDEN_PRIORS = ("mobilenetv2-yolov3-nano", "yolo-fastest-1.1", "yolo-lite-voc", "yolov5n-heads", "ssd-")


@pytest.mark.parametrize("name", real.names())
def test_a_real_case_is_decoded_unless_it_hides_its_priors(corpus, name):
    case = real.case(corpus, name)
    decoder = Decoder(device="numpy", **case.options)
    if not name.startswith(WITH_HIDDEN_PRIORS):
        real.assert_matches(decoder(case.tensors, case.image_size)[0], case.expected())
        return
    with pytest.raises(InputError, match=r"anchors|priors") as refusal:
        decoder(case.tensors, case.image_size)
    for offered in re.findall(r"`model` ([a-z0-9-]+)(?:,|$)", str(refusal.value)):
        Decoder(offered, device="numpy", **case.options)(case.tensors)  # a preset that would fail is never offered


def report(model, tensors, image_size=None, **options):
    weighed = Report(candidate_models(model, options))
    weighed.add(frame_of(tensors), lambda image, batch: image_size)
    return weighed


def faults(*arguments, **options):
    return list(report(*arguments, **options).faults)


@pytest.mark.parametrize("name", real.names())
def test_a_healthy_case_has_no_fault(corpus, name):
    case = real.case(corpus, name)
    assert faults(case.model, case.tensors, case.image_size, input_size=case.input_size, **case.options) == []


def test_force_decodes_a_refuted_reading_with_a_warning(corpus, caplog):
    tensors = real.case(corpus, "yolov5n-heads/coffee").tensors
    with pytest.raises(InputError, match=r"under yolov3, .*; the values suit the formula of .*yolov5"):
        Decoder("yolov3", device="numpy")(tensors)
    assert len(Decoder("yolov3", device="numpy", force=True)(tensors)[0]) > 0
    assert "yolov5" in caplog.text


def test_force_goes_on_past_the_first_failure(cli):
    doubled = flat_v8((50, 50, 9, 9, 2, 0.9), classes=3, rows=2100)
    doubled[:, 4:] = sigmoid(doubled[:, 4:])
    assert "applied twice" in cli("decode - -m yolov8 --score 0.6", stdin=npy(doubled), status=2).err
    forced = cli("decode - -m yolov8 --score 0.6 --force", stdin=npy(doubled))
    assert "warning: stdin: under yolov8, every score" in forced.err and forced.rows[0]["box"] == [
        45.5,
        45.5,
        54.5,
        54.5,
    ]


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"values": "logits"}, "try `values` activated"),
        ({"normalized": True}, "try `pixels`"),
        ({"box_form": "xyxy"}, "try `box_form` cxcywh"),
        ({"decoded": False}, "try `decoded`"),
        ({"input_size": "800x512"}, "such as 640x640"),
    ],
)
def test_a_refusal_names_the_one_change_that_passes(corpus, options, fix):
    with pytest.raises(InputError, match=fix):
        Decoder("yolov8", device="numpy", **options)(real.case(corpus, "yolov8n/bus-stop").tensors)


def logit(p):
    p = p.clip(1e-7, 1 - 1e-4)
    return np.log(p / (1 - p))


def rounded(x):
    step = np.abs(x).max() / 255
    return (x / step).round() * step


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("name", "model", "scores"),
    [
        ("yolov8n/bus-stop", "yolov8", np.s_[:, 4:]),
        ("yolov8n-normalized/coffee", "yolov8", np.s_[:, 4:]),
        ("yolov8n-pose/sidewalk", "yolov8-pose", np.s_[:, 4:5]),
        ("yolov5n-export/camera", "yolov5", np.s_[..., 4:]),
        ("yolox-nano/coffee", "yolox", np.s_[..., 4:]),
        ("yolo26n-end2end/coffee", "yolo26", np.s_[..., 4]),
    ],
)
def test_faults_planted_in_scores(corpus, name, model, scores, named):
    """Raw rows, as YOLOX's are, often come as logits, so that is no fault of theirs."""
    (healthy,) = [tensor.astype(np.float32) for tensor in real.case(corpus, name).tensors]
    for kind, change in (("missing-sigmoid", logit), ("doubled-sigmoid", sigmoid))[model == "yolox" :]:
        x = healthy.copy()
        x[scores] = change(x[scores])
        is_unknown = not named and model == "yolo26" and change is logit  # a list of logits proves no identity
        assert faults(model if named else None, [x]) == ([] if is_unknown else [kind])
    x = healthy.copy()
    x.flat[[5, 500]] = np.nan, np.inf
    assert faults(model if named else None, [x]) == ["not-finite"]
    assert faults(model if named else None, [0 * healthy]) == ["all-zeros"]


@pytest.mark.parametrize("model", ["yolov8", None])
def test_faults_planted_in_units_and_places(corpus, model):
    (pixels,), (fractions,) = (
        real.case(corpus, f"{name}/coffee").tensors for name in ("yolov8n", "yolov8n-normalized")
    )
    assert faults(model, [pixels], normalized=True) == ["pixels-as-fractions"]
    assert faults(model, [fractions], normalized=False) == ["fractions-as-pixels"]
    narrow = report(model, [pixels], (600, 200))
    assert (list(narrow.faults), [hint.fault for hint, _ in narrow.summary().hints]) == ([], ["in-padding"])
    assert faults(model, [pixels], values="logits") == ["doubled-sigmoid"]
    step = float(pixels.max()) / 255
    assert faults(model, [(pixels / step).round().astype(np.uint8)], quant=(step, 0)) == ["collapsed-scores"]
    assert faults(model, [rounded(pixels.astype(np.float32))]) == ["collapsed-scores"]
    (listed,) = real.case(corpus, "yolo26n-end2end/bus-stop").tensors
    assert faults(model and "yolo26", [listed * np.float32([1280] * 4 + [1, 1])], input_size=640) == ["outside-input"]


@pytest.mark.parametrize("classes", [1, 2, 3, 15, 52, 64, 79, 81])
def test_real_tensors_with_other_class_counts(corpus, classes):
    (v8,), (v5,), (x,) = (
        real.case(corpus, n).tensors for n in ("yolov8n/bus-stop", "yolov5n-export/camera", "yolox-nano/bus-stop")
    )
    chosen = np.arange(classes) % 79
    chosen[79:] += 30
    v8, v5, x = v8[:, [0, 1, 2, 3, *chosen + 4]], *(t[..., [0, 1, 2, 3, 4, *chosen + 5]] for t in (v5, x))
    for model, tensor in (("yolov8", v8), ("yolov8", v8.transpose(0, 2, 1)), ("yolov5", v5), ("yolox", x)):
        found = report(None, [tensor]).summary()
        assert (found.model, found.readings[0]["classes"]) == (model, classes)


@pytest.mark.parametrize("name", ["yolov8n-split/bus-stop", "yolov8n-split/coffee"])
def test_real_dfl_maps_joined_or_nine(corpus, name):
    case = real.case(corpus, name)
    pairs = list(zip(case.tensors[::2], case.tensors[1::2], strict=True))
    joined = [np.concatenate(pair, -1).transpose(0, 3, 1, 2) for pair in pairs]
    nine = [part for box, raw in pairs for part in (box, sigmoid(raw), sigmoid(raw).sum(-1, keepdims=True).clip(0, 1))]
    for tensors in (joined, nine):
        real.assert_matches(Decoder(device="numpy")(tensors, case.image_size)[0], case.expected())


def test_dfl_maps_are_identified():
    for tensors in (nhwc(split(dfl_maps(80), 64)), dfl_maps(80)):
        assert Decoder(device="numpy")(tensors)[0].xyxy == DFL_BOX


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ([np.random.default_rng(0).normal(-5, 1, (1, 255, *grid)) for grid in GRIDS], "do not show their anchors"),
        ([np.float32([[[0.2, 0.2, 0.3, 0.3, 0.9, 1]] + [[0] * 6] * 299])], "`model` rtdetr, or `model` yolo26"),
        ([np.ones((1, 1000))], r"no preset takes \(1, 1000\)"),
        ([np.ones((1, 3, 64, 64))], r"no preset takes \(1, 3, 64, 64\)"),
    ],
)
def test_it_never_guesses(tensors, words):
    with pytest.raises(InputError, match=words):
        Decoder(device="numpy")(tensors)


def test_a_blank_frame_identifies_nothing(caplog):
    caplog.set_level(logging.INFO)
    decoder = Decoder(device="numpy")
    assert len(decoder([flat_v8()])[0]) == 0 and "assuming" not in caplog.text
    assert decoder([flat_v8((50, 50, 9, 9, 2, 0.9))])[0].labels == ["car"]
    assert caplog.text.count("assuming") == 1


def test_what_was_assumed_can_be_used_again(cli):
    stream = npy(*[flat_v8((0.5, 0.5, 0.1, 0.2, 2, 0.9), rows=2100)] * 2)
    first = cli("decode -", stdin=stream)
    options = first.err.removeprefix("detectpp: assuming ")
    assert first.err.count("\n") == 1 and "--model yolov8 --input-size 320x320" in options and "--normalized" in options
    again = cli("decode -", options, stdin=stream)
    assert (again.out, again.err) == (first.out, "")


def test_decode_warns_once_and_notes_the_best_score(cli):
    weak = flat_v8((50, 50, 9, 9, 2, 0.125))
    notes = cli("decode - -m yolov8", stdin=npy(weak, weak, flat_v8(), flat_v8())).err.splitlines()
    assert notes[0] == "detectpp: stdin: no detections: the best score is 0.125, and --score is 0.25"
    assert len(notes) == 2 and notes[1].startswith("detectpp: warning: stdin: the tensors are all zeros")


def test_inspect_gives_a_command_that_works(cli):
    np.save("my dump.npy", flat_v8((50, 50, 9, 9, 2, 0.95), (90, 90, 9, 9, 2, 0.35)))
    report = json.loads(cli("inspect 'my dump.npy' --format json --image-size 320").out)
    assert report["tensors"][0]["axes"] == ["batch", "cx, cy, w, h, 80 classes", "rows"]
    assert (report["model"], report["faults"], report["tensors"][0]["max"]) == ("yolov8", [], 90)
    assert report["histogram"]["counts"] == [8398, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1]
    (command,) = report["commands"]
    assert cli(command.removeprefix("detectpp")).rows[0]["box"] == [22.75, 22.75, 27.25, 27.25]
    assert command in cli("inspect 'my dump.npy' --image-size 320").out.decode()


def test_inspect_takes_any_tensors(cli):
    report = json.loads(cli("inspect", *HEADS, "--format json").out)
    assert (report["model"], report["choices"]) == (None, [])  # these heads have no preset's anchors
    spec = preset("yolov3-tiny")
    heads = encode(spec, spec.exports[0], next(field_group_choices(spec, spec.exports[0])), scene((416, 416), 80))
    assert "yolov3-tiny" in json.loads(cli("inspect - --format json", stdin=npy(*heads.values())).out)["choices"]
    assert report["tensors"][0]["axes"] == [
        "batch",
        "3 anchors × (tx, ty, tw, th, objectness, 80 classes)",
        "height",
        "width",
    ]
    last_line = cli("inspect -", stdin=npy(flat_v8().astype(np.int8))).out.decode().splitlines()[-1]
    assert words(last_line)[-2:] == ["--quant", "SCALE,ZERO"]
    odd = npy(np.float32(np.nan), np.arange(3), np.zeros((0, 7)), np.ones((1, 2, 3, 4, 5, 6)))
    assert "NaN in 1 of its 1 values" in cli("inspect -", stdin=odd).out.decode()


@pytest.mark.parametrize("model", ["yolov8-pose", None])
@pytest.mark.parametrize(("count", "size"), [(1, 3), (5, 3), (21, 3), (17, 2), (4, 2)])
def test_any_number_of_keypoints(corpus, model, count, size):
    case = real.case(corpus, "yolov8n-pose/sidewalk")
    points = np.arange(count) % 17
    x = case.tensors[0][:, [*range(5), *(5 + 3 * points[:, None] + np.arange(size)).flat]]
    (found,) = Decoder(model, device="numpy")([x], case.image_size)
    expected = np.array([row["keypoints"] for row in case.expected()])[:, points]
    np.testing.assert_allclose(found.keypoints[..., :2], expected[..., :2], atol=0.5)


@pytest.mark.parametrize(
    ("name", "model"),
    [("yolov5n-export/camera", "yolov8"), ("yolox-nano/coffee", "yolov8"), ("yolov8n/coffee", "rtdetr")],
)
def test_a_wrong_model_is_named(corpus, name, model):
    assert "wrong-model" in faults(model, real.case(corpus, name).tensors)


def test_missing_tensors_are_noticed(corpus):
    with pytest.raises(InputError, match="with the tensor of mask prototypes added, try `model` yolov8-seg"):
        Decoder(device="numpy")(real.case(corpus, "yolov8n-seg/bus-stop").tensors[:1])
    assert faults("yolov8", real.case(corpus, "yolov8n-split/coffee").tensors[1::2]) == ["wrong-model"]


def test_swapped_quant_pairs_are_named(corpus):
    case = real.case(corpus, "ssd-mobilenet-v1-uint8/camera")
    assert "quant-order" in faults(case.model, case.tensors, quant=case.options["quant"][::-1])


def test_a_fault_in_a_later_image_is_named(cli, corpus):
    (healthy,) = real.case(corpus, "yolov8n/coffee").tensors
    doubled = np.concatenate([healthy[:, :4], sigmoid(healthy[:, 4:])], 1)
    assert "applied twice" in cli("decode - -m yolov8", stdin=npy(healthy, doubled), status=2).err
    assert "applied twice" in cli("inspect -", stdin=npy(np.concatenate([healthy, doubled]))).out.decode()
