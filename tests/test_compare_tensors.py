"""`compare --tensors` names the tensor that went wrong, and how."""

import json
from pathlib import Path

import numpy as np
import pytest

from helpers import HEADS, flat_v8, npy

MAP = np.load(HEADS[0]).astype(np.float32)
SCALE = float(np.ptp(MAP)) / 255
ZERO = round(-128 - MAP.min() / SCALE)


def quantised(x, scale=SCALE, zero=ZERO):
    return (np.rint(x / scale) + zero).clip(-128, 127).astype(np.int8)


def compared(cli, a, b, options="", status=0):
    np.save("a.npy", a)
    np.save("b.npy", b)
    (row,) = json.loads(cli("compare --tensors a.npy b.npy --format json", options, status=status).out)["tensors"]
    return row


def test_the_figures_of_a_known_error(cli):
    row = compared(cli, np.float32([3, 4, 0, 0]), np.float32([3, 4, 0, 0.5]), status=1)
    assert [row["error"], row["max_error"], row["cosine"]] == pytest.approx([0.1, 0.5, 5 / 25.25**0.5])
    compared(cli, np.float32([3, 4, 0, 0]), np.float32([3, 4, 0, 0.5]), "--max-error 0.11")


@pytest.mark.parametrize("same", [MAP, np.zeros((2, 3)), np.float32([np.nan, np.inf, 1]), np.empty((0, 4)), np.int8(3)])
def test_a_tensor_equals_itself(cli, same):
    assert compared(cli, same, same)["error"] == 0


def test_a_good_quantisation_is_close_in_any_layout_and_can_be_fitted(cli):
    stored = quantised(MAP).transpose(0, 2, 3, 1)
    row = compared(cli, MAP, stored, f"--quant {SCALE},{ZERO}")
    assert row["transposed"] and 0 < row["max_error"] <= SCALE
    assert compared(cli, MAP, stored)["fitted_quant"] == pytest.approx([SCALE, ZERO], rel=0.01)


@pytest.mark.parametrize(
    ("b", "options", "words"),
    [
        (quantised(MAP, SCALE / 2), f"--quant {SCALE / 2},{ZERO}", "saturated at"),
        (quantised(MAP), f"--quant {SCALE * 2},{ZERO}", "a wrong scale or zero point: A is 0.5 * B"),
        (MAP.transpose(0, 2, 3, 1).reshape(MAP.shape), "", "values like A's in other places"),
        (np.where(MAP.max() == MAP, np.nan, MAP), "", "NaN or infinite"),
        (MAP * 0, "", "every value is 0"),
        (MAP + np.random.default_rng(0).normal(0, 2, MAP.shape), "", "the error is above 0.05"),
    ],
)
def test_each_fault_is_named(cli, b, options, words):
    assert words in compared(cli, MAP, b, options, status=1)["faults"][0]


def test_scores_lost_beside_pixel_boxes_are_found_despite_a_small_error(cli):
    rows = flat_v8((100, 200, 40, 20, 15, 0.9))
    rows[0, :4] = np.random.default_rng(0).uniform(0, 640, (4, 8400))
    row = compared(cli, rows, quantised(rows, 2.51, -128), "--quant 2.51,-128", status=1)
    assert row["error"] < 0.01 and row["lost_channels"] == [19]


def test_tensors_pair_by_name_and_the_first_to_part_is_named(cli):
    Path("a").mkdir()
    layers = {f"layer{at}": MAP + at for at in (1, 2, 3, 10)}
    for name, values in layers.items():
        np.save(f"a/{name}.npy", values)
    np.savez("b.npz", layer10=MAP * 3, other=MAP + 3, layer2=-MAP, layer1=MAP + 1)
    report = json.loads(cli("compare --tensors a b.npz --format json", status=1).out)
    assert report["first_to_part"] == "layer2"
    assert [bool(row["faults"]) for row in report["tensors"]] == [False, True, True, True, True]
    assert [report["tensors"][at]["faults"] for at in (2, 4)] == [["B lacks it"], ["A lacks it"]]
    assert b"4 of 5 differ. The first is layer2" in cli("compare --tensors a b.npz", status=1).out


def test_unnamed_and_headerless_tensors_pair_by_shape(cli):
    small = MAP[:, :3]
    np.savez("a.npz", MAP, small)
    np.savez("b.npz", small, MAP)
    cli("compare --tensors a.npz b.npz")
    cli("compare --tensors a.npz -", stdin=npy(small, MAP))
    Path("raw").mkdir()
    MAP.tofile("raw/x.raw")
    small.tofile("raw/y.raw")
    cli("compare --tensors a.npz raw --shape 1,255,10,10 --shape 1,3,10,10")
    assert "is empty" in cli("compare --tensors a.npz -", status=2).err
    assert "there are none" in cli("compare --tensors a.npz b.npz --quant 1,0", status=2).err


def test_a_detector_is_judged_on_the_rows_of_its_objects(cli, corpus):
    exact, healthy, dead = (
        corpus / f"../cases/runtimes/ort-v8{each}--sidewalk/output0.npy" for each in ("", "-int8", "-int8-naive")
    )
    assert b"close" in cli("compare --tensors", exact, healthy).out
    assert b"the scores of objects have moved" in cli("compare --tensors", exact, dead, status=1).out
    cli("compare --tensors --max-error 0.05", exact, healthy, status=1)
    moved = np.load(exact)
    moved[0, 0] += 6
    assert "the boxes of objects" in compared(cli, np.load(exact), moved, status=1)["faults"][0]


@pytest.mark.parametrize(
    ("path", "channels", "words"),
    [
        ("yolov8n/bus-stop/output.npy", np.s_[5:], "are lost"),
        ("../cases/runtimes/ort-pose--sidewalk/output0.npy", np.s_[7::3], "other fields"),
    ],
)
def test_a_fault_in_a_few_channels_or_one_image_is_found(cli, corpus, path, channels, words):
    a = np.load(corpus / path).repeat(3, axis=0)
    b = a.copy()
    b[np.s_[2:] if words == "are lost" else np.s_[:], channels] = 0
    assert words in compared(cli, a, b, status=1)["faults"][0]
