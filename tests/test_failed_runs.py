"""A run that fails, or gets no input, leaves the old result whole and keeps the frames that it finished."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import helpers
from helpers import FASTEST, HEADS, PHOTO, flat_v8, npy

pytestmark = pytest.mark.slow

FRAME = npy(flat_v8((9, 9, 9, 9, 0, 0.9), rows=189))
DECODE = "decode - -q -m yolov8"
MAPS = npy(np.ones((1, 4, 4, 4), np.float32))
RECORD = b'{"detections": [{"box": [0, 0, 9, 9], "score": 1}]}\n'
RUNS = {
    "jsonl": (DECODE, FRAME, ".jsonl"),
    "json": (DECODE, FRAME, ".json"),
    "npy": (DECODE, FRAME, ".npy"),
    "csv": (DECODE, FRAME, ".csv"),
    "coco": (f"{DECODE} --format coco", FRAME, ".json"),
    "table": (f"{DECODE} --format table", FRAME, ".txt"),
    "region": (f"region - -q -m {FASTEST}", npy(*map(np.load, HEADS)), ".json"),
    "activations": (f"region - -m {FASTEST} --activations", HEADS[0].read_bytes(), ".npy"),
    "nms": ("nms -", RECORD, ".json"),
    "draw": (f"draw - --image {PHOTO}", RECORD, ".jsonl"),
    "pool": ("pool - --kernel 2", MAPS, ".npy"),
    "priorgrid": ("priorgrid - --feature-size 2 --stride 8", npy([[-1.0, -1, 1, 1]]), ".npy"),
    "roipool of tensors": ("roipool - rois.npy --output-size 2", MAPS, ".npy"),
    "roipool of ROIs": ("roipool maps.npy - --output-size 2", RECORD, ".npy"),
    "proposal": ("proposal - - --input-size 64 --ratios 1 --scales 2", npy(np.ones((1, 2, 4, 4))) + MAPS, ".npy"),
}
"""A command that reads stdin, one frame of its input, and its output's suffix."""


@pytest.fixture(params=RUNS)
def run(request, cli):
    """One of the runs, with an old result where it will write."""
    command, frame, suffix = RUNS[request.param]
    np.save("rois.npy", [[0.0, 0, 3, 3]])
    Path("maps.npy").write_bytes(MAPS)
    Path("out").mkdir()
    (old := Path(f"out/live{suffix}")).write_text("old")
    return command, frame, old


def test_a_cut_stream_keeps_its_finished_frames(cli, run):
    command, frame, old = run
    cli(command, "-o", whole := Path("whole" + old.suffix), stdin=frame * 3)
    error = cli(command, "-o", old, stdin=frame * 3 + frame[:-9], status=2).err
    partial = old.with_stem("live.partial")
    assert error.endswith(f"; kept 3 finished frames in {partial}\n")
    assert {file: file.read_bytes() for file in old.parent.iterdir()} == {old: b"old", partial: whole.read_bytes()}


def test_an_empty_input_is_an_error(cli, run):
    command, _, old = run
    assert "is empty" in cli(command, "-o", old, status=2).err
    assert [file.read_text() for file in old.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("nothing", [b"", b"\n \n", b"[\n]\n"])
@pytest.mark.parametrize("command", ["nms none.jsonl", "compare none.jsonl one.jsonl", "compare one.jsonl -"])
def test_a_file_without_a_record_is_an_error(cli, command, nothing):
    Path("none.jsonl").write_bytes(nothing)
    Path("one.jsonl").write_bytes(RECORD)
    result = cli(command, stdin=nothing, status=2)
    assert "is empty" in result.err and not result.out


@pytest.mark.parametrize("output", ["", "--format json", "--format csv", "--format yolo -o text/"])
def test_an_empty_input_writes_nothing_anywhere(cli, output):
    assert cli(DECODE, output, status=2).out == b""
    assert not list(Path().iterdir())


def test_an_image_without_detections_is_a_result(cli):
    cli(DECODE, "-o a.json -o a.npy -o a.csv", stdin=npy(flat_v8()))
    assert cli("nms a.json").rows == cli("nms a.npy").rows == []
    assert Path("a.csv").read_text() == "image,source,class_id,label,score,x1,y1,x2,y2\n"


def test_a_bad_dump_in_a_folder_keeps_those_before_it_in_every_output(cli):
    Path("dumps").mkdir()
    for at, data in enumerate([FRAME, FRAME, npy(np.zeros((2, 2))), FRAME]):
        Path(f"dumps/{at}.npy").write_bytes(data)
    error = cli("decode dumps -q -m yolov8 -o a.json -o a.jsonl -o text/ --format yolo", status=2).err
    for name in ("a.partial.json", "a.partial.jsonl"):
        assert f"2 finished frames in {name}" in error
        assert [record["source"] for record in cli("nms", name).records] == ["0.npy", "1.npy"]
    assert sorted(file.name for file in Path("text").iterdir()) == ["0.txt", "1.txt"]


def test_a_second_failure_spares_the_first_partial_file(cli):
    Path("a.jsonl").touch(0o600)
    for frames, name in enumerate(["a.partial.jsonl", "a.partial-2.jsonl"], 1):
        assert name in cli(DECODE, "-o a.jsonl", stdin=FRAME * frames + FRAME[:9], status=2).err
    assert len(cli("nms a.partial.jsonl").records) == 1 and len(cli("nms a.partial-2.jsonl").records) == 2
    assert Path("a.partial.jsonl").stat().st_mode & 0o777 == 0o600


def test_json_on_stdout_is_closed_after_a_failure(cli):
    assert len(json.loads(cli(DECODE, "--format json", stdin=FRAME * 2 + FRAME[:9], status=2).out)) == 2


def test_a_target_that_cannot_be_replaced_costs_no_frame(cli):
    with helpers.start(DECODE, "-o a.json -o -") as process:
        process.stdin.write(FRAME * 2)
        process.stdin.flush()
        process.stdout.readline()
        Path("a.json").mkdir()
        _, error = process.communicate()
    assert process.returncode == 2 and b"kept 2 finished frames in a.partial.json" in error
    assert len(json.loads(Path("a.partial.json").read_text())) == 2


@pytest.mark.parametrize(("failure", "status"), [("DeviceError('lost')", 1), ("MemoryError()", 2)])
def test_a_failure_that_is_not_the_inputs_keeps_the_frames_too(cli, failure, status):
    code = f"""
from detectpp import DeviceError, cli, ops
results = [ops.pool([[[[7.0]]]], kernel=1, device="numpy")]
def fails_the_second_time(*_, **__):
    if not results:
        raise {failure}
    return results.pop()
ops.pool = fails_the_second_time
cli.main()
"""
    command = [helpers.COMMAND[0], "-c", code, *helpers.words("pool - --kernel 1 -o a.npy")]
    done = subprocess.run(command, input=MAPS * 2, capture_output=True, timeout=60)
    assert done.returncode == status and done.stderr.endswith(b"; kept 1 finished frame in a.partial.npy\n")
    assert np.load("a.partial.npy").item() == 7
