"""Intersection over the smaller box, merging NMS, and joining the boxes of tiles."""

import json
from pathlib import Path

import numpy as np
import pytest

import awkward
import scenes
from detectpp import Decoder, InputError, ops
from detectpp.tiling.windows import windows_for
from helpers import flat_v8

NESTED = np.array([[0, 0, 100, 100], [80, 10, 110, 30], [200, 0, 240, 40]], np.float32)  # IoS 2/3, IoU 0.04
SCORES = [0.9, 0.8, 0.7]
GRID = windows_for((1664, 2176), (640, 640), 128)  # the seams are at 512 to 640, 1024 to 1152 and 1536 to 1664


def mixed(count, seed=0):
    """Boxes of very different sizes, a few of them inside out, without area, or damaged."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-900, 900, (count, 2)).round()
    sizes = (rng.lognormal(2, 0.8, (count, 1)) * rng.uniform(0.5, 2, (count, 2)) - 2).round()
    boxes, scores = np.hstack([corners, corners + sizes]), rng.random(count).round(2)
    boxes[5::700, 1], scores[6::700] = np.inf, np.nan
    return boxes.astype(np.float32), scores.astype(np.float32), rng.integers(-1, 2, count)


def join(scene, device, **more):
    return ops.join_tiles(
        scene.boxes, scene.scores, scene.classes, tiles=scene.tiles, windows=scene.windows, device=device, **more
    )


def assert_equal(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("measure", "threshold", "keep"), [("iou", 0.5, [0, 1, 2]), ("ios", 0.66, [0, 2]), ("ios", 0.67, [0, 1, 2])]
)
def test_ios_divides_by_the_smaller_box(device, measure, threshold, keep):
    assert (
        ops.nms(NESTED, SCORES, iou_threshold=threshold, overlap_measure=measure, device=device).keep.tolist() == keep
    )


def test_a_merged_box_holds_those_that_it_suppressed(device):
    merged = ops.merge_nms(NESTED, SCORES, overlap_measure="ios", device=device)
    assert merged.boxes.tolist() == [[0, 0, 110, 100], [200, 0, 240, 40]]
    assert (merged.keep.tolist(), merged.groups.tolist()) == ([0, 2], [0, 0, 1])
    assert len(ops.merge_nms(NESTED, SCORES, [0, 1, 0], overlap_measure="ios", device=device).keep) == 3
    assert ops.merge_nms([], [], device=device).boxes.shape == (0, 4)


def test_weighted_nms_blends_by_ios(device):
    blended = ops.weighted_nms(NESTED, SCORES, overlap_measure="ios", device=device)
    np.testing.assert_allclose(blended.boxes[0], np.average(NESTED[:2], 0, SCORES[:2]), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("count", "rule"),
    [
        (5000, {}),
        (5000, {"class_aware": True, "pixel_offset": 1, "iou_threshold": 0.1}),
        (5000, {"iou_threshold": 0}),
        (300, {"iou_threshold": 0, "inclusive": True}),
        (900, {"method": "fast"}),
        (900, {"method": "linear", "score_threshold": 0.1}),
    ],
)
def test_ios_agrees_with_the_reference(kernels, count, rule):
    got, expected = (ops.nms(*mixed(count), overlap_measure="ios", device=one, **rule) for one in (kernels, "numpy"))
    assert got.keep.tolist() == expected.keep.tolist()


@pytest.mark.parametrize("count", [1, 13, 4000])
@pytest.mark.parametrize(
    "rule", [{"iou_threshold": 0.1, "pixel_offset": 1}, {"overlap_measure": "ios", "max_output": 900}]
)
def test_merging_agrees_with_the_reference(kernels, count, rule):
    assert_equal(*(ops.merge_nms(*mixed(count), device=one, **rule) for one in (kernels, "numpy")))


def groups_by_definition(boxes, scores, overlap_measure, pixel_offset):
    """Greedy NMS at 0.5, with every pair tested."""

    def area(low, high):
        return np.maximum(high - low + np.float32(pixel_offset), 0).prod(-1)

    groups, keep = np.full(len(boxes), -1), []
    is_free = np.isfinite(boxes).all(1)
    with np.errstate(all="ignore"):
        areas = area(boxes[:, :2], boxes[:, 2:])
        for row in np.argsort(-scores, kind="stable"):
            if is_free[row]:
                shared = area(np.maximum(boxes[:, :2], boxes[row, :2]), np.minimum(boxes[:, 2:], boxes[row, 2:]))
                divisor = np.minimum(areas, areas[row]) if overlap_measure == "ios" else areas + areas[row] - shared
                members = is_free & ((shared / divisor > 0.5) | (np.arange(len(boxes)) == row))
                groups[members], is_free[members] = len(keep), False
                keep.append(row)
    return keep, groups


@pytest.mark.slow
@pytest.mark.parametrize("kind", awkward.KINDS)
@pytest.mark.parametrize(("measure", "offset"), [("iou", 0), ("iou", 1), ("ios", 0)])
def test_awkward_boxes_merge_as_defined(device, kind, measure, offset):
    boxes, scores = awkward.boxes_and_scores(kind, 2500)
    keep, groups = groups_by_definition(boxes, scores, measure, offset)
    merged = ops.merge_nms(boxes, scores, overlap_measure=measure, pixel_offset=offset, device=device)
    assert merged.keep.tolist() == keep and merged.groups.tolist() == groups.tolist()
    for place in (0, len(keep) // 2, len(keep) - 1):
        members = boxes[groups == place]
        assert merged.boxes[place].tolist() == [*members[:, :2].min(0), *members[:, 2:].max(0)]


@pytest.mark.parametrize("kind", ["zero padding", "identical", "a few huge", "two scales"])
@pytest.mark.parametrize("rule", [{"iou_threshold": 0}, {"iou_threshold": 1}, {"max_output": 100}])
def test_awkward_boxes_blend_as_in_the_reference(kernels, kind, rule):
    given = *awkward.boxes_and_scores(kind, 2500), np.arange(2500) % 3 - 1
    got, expected = (ops.weighted_nms(*given, device=one, **rule) for one in (kernels, "numpy"))
    assert got.keep.tolist() == expected.keep.tolist()
    np.testing.assert_allclose(got.boxes, expected.boxes, rtol=1e-5)


@pytest.mark.parametrize("kind", ["half zero padding", "identical", "lines"])
@pytest.mark.parametrize(
    "rule", [{"method": "fast"}, {"method": "diou"}, {"iou_threshold": 0, "inclusive": True}, {"angles": np.zeros(900)}]
)
def test_other_rules_agree_on_awkward_boxes(kernels, kind, rule):
    boxes, scores = awkward.boxes_and_scores(kind, 900)
    if "angles" in rule:
        boxes[:, 2:] -= boxes[:, :2]
    got, expected = (ops.nms(boxes, scores.round(1), device=one, **rule) for one in (kernels, "numpy"))
    assert got.keep.tolist() == expected.keep.tolist()


@pytest.mark.parametrize("kind", ["half zero padding", "a few huge"])
def test_awkward_boxes_join_as_in_the_reference(kernels, kind):
    boxes, scores = awkward.boxes_and_scores(kind, 600)
    scene = scenes.Scene(None, GRID, boxes, scores, None, np.arange(600) % len(GRID), None)
    assert_equal(*(join(scene, one) for one in (kernels, "numpy")))


def test_decode_and_nms_merge_by_options_and_by_a_model_file(cli, device):
    tensor = flat_v8((50, 50, 100, 100, 0, 0.9), (90, 20, 24, 20, 0, 0.8))
    np.save("x.npy", tensor)
    Path("m.toml").write_text('version = 2\nbase = "yolov8"\nnms = "merge"\noverlap_measure = "ios"\n')
    assert Decoder("m.toml", device=device)(tensor)[0].xyxy.tolist() == [[0, 0, 102, 100]]
    assert len(Decoder("yolov8", overlap_measure="ios", device=device)(tensor)[0]) == 1
    plain, options = cli("decode x.npy -m yolov8"), "--nms merge --overlap-measure ios"
    assert len(plain.rows) == 2
    for done in (cli("decode x.npy -m yolov8", options), cli("nms -", options, stdin=plain.out)):
        assert [row["box"] for row in done.rows] == [[0, 0, 102, 100]]


@pytest.mark.parametrize("options", ["--nms merge", "--overlap-measure ios"])
def test_oriented_boxes_are_refused(cli, options):
    row = {"class_id": 0, "score": 0.5, "box": [0, 0, 4, 4], "obb": [2, 2, 4, 4, 0]}
    assert "for upright boxes" in cli("nms -", options, stdin=json.dumps({"detections": [row]}).encode(), status=2).err


CASES = {
    "cut by one edge": [[480, 100, 700, 200]],
    "whole in four tiles": [[540, 540, 600, 600]],
    "across four tiles": [[400, 400, 800, 800]],
    "across a row of four": [[300, 100, 1900, 180]],
    "across every tile": [[10, 10, 2100, 1600]],
    "with a sliver in the next tile": [[400, 100, 515, 200]],
    "touching in the overlap": [[400, 100, 570, 200], [570, 100, 760, 200]],
    "touching on a tile's edge": [[400, 100, 640, 200], [640, 100, 800, 200]],
    "side by side across the seam": [[400, 100, 800, 150], [400, 150, 800, 200]],
    "partly hidden": [[400, 100, 760, 220], [470, 150, 850, 290]],
    "small inside large": [[300, 300, 900, 900], [620, 400, 660, 440], [700, 700, 730, 730], [500, 500, 660, 660]],
}


@pytest.mark.parametrize("truth", CASES.values(), ids=CASES)
def test_each_object_comes_out_once_and_whole(device, truth):
    assert sorted(join(scenes.seen(truth, GRID), device).boxes.tolist()) == sorted(truth)


def test_tiles_that_only_touch_are_joined_and_classes_are_not(device):
    windows = [[0, 0, 640, 640], [640, 0, 1280, 640]]
    assert join(scenes.seen([[600, 9, 700, 90]], windows), device).boxes.tolist() == [[600, 9, 700, 90]]
    assert len(join(scenes.seen([[600, 9, 640, 90], [640, 9, 700, 90]], windows, [0, 1]), device).keep) == 2


@pytest.mark.parametrize("round_objects", [False, True])
@pytest.mark.parametrize(
    ("count", "sizes", "overlap", "noise"),
    [(400, (20, 120), 128, 0.0), (2000, (12, 80), 64, 0.02), (400, (20, 400), 128, 0.02), (400, (20, 200), 16, 0.02)],
)
def test_scenes_come_out_as_they_are(kernels, count, sizes, overlap, noise, round_objects):
    scene = scenes.scene(count, sizes, overlap, noise, round_objects)
    joined = join(scene, kernels)
    assert_equal(joined, join(scene, "numpy"))
    assert abs(len(joined.keep) - count) <= 0.01 * count
    assert scenes.found_whole(scene, joined.keep, joined.boxes) >= 0.98 * count
    assert len(ops.nms(scene.boxes, scene.scores, device=kernels).keep) > 1.05 * count


def test_most_of_a_pile_of_large_objects_is_told_apart(opencl):
    """Several objects may then cover the same stretch of a seam, and no rule can be sure."""
    piles = [scenes.scene(60, (100, 1200), 32, 0.01, seed=seed) for seed in range(5)]
    results = [(pile, join(pile, opencl)) for pile in piles]
    assert sum(scenes.found_whole(pile, joined.keep, joined.boxes) for pile, joined in results) >= 0.93 * 300


def test_joining_anything_agrees_with_the_reference(kernels):
    boxes, scores, classes = mixed(3000)
    scene = scenes.Scene(None, GRID // 2 - 500, boxes, scores, classes, np.arange(3000) % len(GRID), None)
    assert_equal(*(join(scene, one, max_output=2500) for one in (kernels, "numpy")))


@pytest.mark.parametrize(
    ("tiles", "windows", "message"), [([0, 0, 12], GRID, "holds 12"), ([0, 0, 0], [[5, 0, 5, 9]], "no area")]
)
def test_bad_tiles_are_refused(tiles, windows, message):
    with pytest.raises(InputError, match=message):
        ops.join_tiles(NESTED, SCORES, tiles=tiles, windows=windows, device="numpy")
