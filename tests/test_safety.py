"""Bad input ends in one line, nothing is lost, and text stays text."""

import csv
import io
import json
import os
import pickle
import signal
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import helpers
from faulty_drivers import in_every_process
from helpers import DEMO, FASTEST, HEADS, PHOTO, WINDOWS, flat_v8, npy, posix_only

FRAME = npy(flat_v8((9, 9, 9, 9, 0, 0.9), rows=189))
DECODE = "decode -q -m yolov8"
HOSTILE = "=1+1 [bold]\x1b[2J../`x`"


def header(shape, dtype="<f4"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def zipped(**members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            archive.writestr(f"{name}.npy", data)
    return stream.getvalue()


def capped(kind, most):
    """Return a `preexec_fn` that limits a resource, or None on Windows, which has no such limits."""
    if WINDOWS:
        return None
    import resource

    return lambda: resource.setrlimit(getattr(resource, kind), (most, most))


BAD_FILES = {
    "empty": ("x.npy", b"", "is empty"),
    "cut header": ("x.npy", FRAME[:40], "ends in the header"),
    "cut values": ("x.npy", FRAME[:-1], "needs 63,504 bytes, and 63,503 came"),
    "vast claim": ("x.npy", header((10**6, 10**6)), "and 0 came"),
    "negative axis": ("x.npy", header((-1, 4)), "damaged .npy header"),
    "objects": ("x.npy", npy(np.array([[1], [1, 2]], object)), "numpy.savez"),
    "pickle": ("x.pkl", pickle.dumps([1]), "numpy.savez"),
    "complex": ("x.npy", npy(np.zeros(3, complex)), "complex128"),
    "text": ("x.npy", npy(np.array(["a"])), "<U1"),
    "picture": ("x.npy", PHOTO.read_bytes()[:99], "expected a .npy or .npz"),
    "npz as npy": ("x.npy", zipped(a=FRAME), "really a .npz"),
    "npy as npz": ("x.npz", FRAME, "really a .npy"),
    "cut npz": ("x.npz", zipped(a=FRAME)[:-30], "damaged or cut"),
    "vast member": ("x.npz", zipped(a=header((10**6, 10**6))), "a.npy: ends in the array"),
    "trailing junk": ("x.npy", FRAME + b"hello, world", "other data after array 1"),
    "changed shape": ("x.npy", FRAME + npy(np.zeros((2, 2))), "found (2, 2), but yolov8 takes"),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_and_the_old_result_stays(cli, case):
    name, data, words = BAD_FILES[case]
    Path(name).write_bytes(data)
    Path("out.json").write_text("old")
    error = cli(DECODE, name, "-o out.json", status=2).err
    assert error.startswith(f"detectpp: {name}: ") and words in error
    kept = {"out.partial.json"} if case in ("trailing junk", "changed shape") else set()  # their first frame is sound
    assert Path("out.json").read_text() == "old" and set(map(str, Path().iterdir())) == {name, "out.json", *kept}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "stdin", "words"),
    [
        (f"{DECODE} -", FRAME + FRAME[:-9], "ends in array 2"),
        (f"region -q - -m {FASTEST}", npy(*map(np.load, [*HEADS, HEADS[0]])), "1 of its 2 tensors"),
        (f"{DECODE} -", header((2**20, 2**11)), "past the limit of 4 GiB"),
        (f"{DECODE} gone.npy", b"", "gone.npy: No such file"),
        (f"{DECODE} - --score 25", b"", "--score is 25.0; expected a finite number from 0 to 1"),
        (f"{DECODE} - --iou nan", b"", "--iou is nan"),
        (f"{DECODE} - --score high", b"", "--score"),
        (f"{DECODE} - --scor 0.5", b"", "--score"),
        (f"{DECODE} - --input-size 640,480", b"", "WIDTHxHEIGHT"),
        (f"{DECODE} - -o out.xyz", b"", "says no format"),
        (f"{DECODE} - -o gone/out.json", b"", "gone/out.json: No such file"),
        (f"{DECODE} - -o out.png", b"", "no photo to draw on"),
        (f"{DECODE} - -o out.png --image {PHOTO}", b"", "stdin: is empty"),
        (f"{DECODE} - -o out.png --image {PHOTO}", FRAME * 2, "holds one image"),
        (f"{DECODE} - --image {FASTEST}", FRAME, "is not a picture"),
        (f"{DECODE} - -o out.png --image {PHOTO} --font {PHOTO}", FRAME, "is not a font"),
        (f"{DECODE} - -o a.json -o ./a.json", b"", "written twice"),
        ("pool - --kernel 1 -o folder/", b"", "names a folder"),
        ("priorbox --feature-size 100000 --input-size 9 --min-sizes 1", b"", "past the limit"),
        ("pool - --kernel 900 --stride 1 --pads 450", npy(np.zeros((1, 1, 900, 900), "f2")), "past the limit"),
        ("nms -", b'{"detections": [{"box": [1, 2, 3], "score": 1}]}', 'needs a "box"'),
        ("nms -", b'{"detections": []}\n{"detections": [', "line 2 is not JSON"),
        ("nms -", b'[{"image_id": 1, "bbox": [1, 2, 3, 4], "score": 1}]', "COCO result 0 is incomplete"),
        ("nms -", "{}".encode("utf-16"), "not UTF-8"),
        ("nms -", npy(np.zeros((3, 6))), "expected (N, 7)"),
    ],
    ids=lambda value: value.replace(str(helpers.ROOT), "") if isinstance(value, str) else "",
)
def test_one_line_and_no_litter(cli, command, stdin, words):
    assert words in cli(command, stdin=stdin, status=2, preexec_fn=capped("RLIMIT_AS", 2**30)).err
    assert not list(Path().iterdir())


def test_a_vast_picture_is_refused(cli):
    Path("vast.pgm").write_bytes(b"P5 60000 60000 255\n")
    assert "past the limit" in cli(DECODE, "- --image vast.pgm", stdin=FRAME, status=2).err


def test_json_is_valid_whatever_came_in(cli):
    rows = [{"box": [0, 0, 3e38, 1], "score": 1, "note": float("nan")}, {"box": [0, 0, 1, 1], "score": float("nan")}]
    result = cli("nms -", stdin=json.dumps(rows).encode())
    (row,) = json.loads(result.out, parse_constant=pytest.fail)["detections"]
    assert row["note"] is None and "dropped 1 candidate" in result.err


def test_an_output_never_replaces_an_input(cli):
    Path("x.npy").write_bytes(FRAME)
    make_link = os.link if WINDOWS else os.symlink  # a symbolic one needs a privilege there
    make_link("x.npy", "link.npy")
    Path("photos").mkdir()
    Image.new("RGB", (9, 9)).save("photos/x.png")
    Path("names.txt").write_text("a\n" * 80)
    Path("m.toml").write_text('base = "yolov8"\nlabels = "names.txt"')
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    for command in (
        "-o link.npy",
        "--image photos/x.png -o photos/x.png",
        "--images photos -o photos/",
        "-o names.txt",
    ):
        assert "is also an input" in cli("decode -q x.npy -m m.toml", command, status=2).err
    assert "is also an input" in cli("pool x.npy --kernel 1 --indices x.npy", status=2).err
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


@posix_only("limit on a file's size")
def test_a_full_disk_leaves_the_old_file(cli):
    Path("out.json").write_text("old")
    error = cli(DECODE, "- -o out.json", stdin=FRAME * 50, status=2, preexec_fn=capped("RLIMIT_FSIZE", 999)).err
    assert "out.json: File too large" in error
    kept = json.loads(Path("out.partial.json").read_text())
    assert kept and f"kept {len(kept)} finished frames in out.partial.json" in error
    assert Path("out.json").read_text() == "old" and len(list(Path().iterdir())) == 2
    assert "No space left" in cli(DECODE, "- -o /dev/full", stdin=FRAME, status=2).err


@posix_only("file modes")
def test_a_link_and_its_mode_survive(cli):
    Path("real.json").touch(0o600)
    Path("link.json").symlink_to("real.json")
    cli(DECODE, "- -o link.json", stdin=FRAME)
    assert Path("link.json").is_symlink() and Path("real.json").stat().st_mode & 0o777 == 0o600
    assert len(json.loads(Path("real.json").read_text())) == len(cli(DECODE, "- -o /dev/stdout", stdin=FRAME).records)


@posix_only("signals to send to one process")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_ending_a_live_stream_keeps_its_frames(cli, stop):
    with helpers.start(DECODE, "- -o out.json -o -") as process:
        process.stdin.write(FRAME * 3 + FRAME[:99])
        process.stdin.flush()
        for _ in range(3):
            process.stdout.readline()
        process.send_signal(getattr(signal, stop))
        assert (process.wait(), process.stderr.read()) == (130, b"")
    assert [len(json.loads(file.read_text())) for file in Path().iterdir()] == [3]


@posix_only("signals to send to one process")
def test_interrupting_a_run_on_files_leaves_the_old_result(cli):
    Path("x.npy").write_bytes(FRAME * 900)
    Path("out.json").write_text("old")
    with helpers.start("decode x.npy -m yolov8 -o out.json -o -") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, said = process.communicate()
    assert process.returncode == 130
    assert Path("out.json").read_text() == "old" and len(list(Path().iterdir())) == 3
    assert f"kept {len(json.loads(Path('out.partial.json').read_text()))} finished frame" in said.decode()


@pytest.mark.parametrize(
    "command", [f"{DECODE} x.npy", f"{DECODE} x.npy -o - -o out.json", "models", "--version", "pool x.npy --kernel 1"]
)
def test_a_closed_pipe_ends_quietly_and_costs_no_file(cli, command):
    Path("x.npy").write_bytes(FRAME * 3)
    reader, writer = os.pipe()
    os.close(reader)
    with helpers.start(command, stdout=writer) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert "out.json" not in command or len(json.loads(Path("out.json").read_text())) == 3


def test_help_into_a_closed_pipe_says_nothing():
    reader, writer = os.pipe()
    os.close(reader)
    with helpers.start("decode --help", stdout=writer) as process:
        os.close(writer)
        assert process.stderr.read() == b""


def on_a_terminal(*arguments, **more):
    ours, theirs = os.openpty()
    process = helpers.start(*arguments, stdout=theirs, stderr=subprocess.STDOUT, **more)
    with process, open(ours, "rb", 0) as screen:
        os.close(theirs)
        shown = b""
        try:
            while part := screen.read(4096):
                shown += part
        except OSError:  # how Linux says that the other end has closed
            pass
    return process.returncode, shown.decode()


@posix_only("openpty")
def test_a_terminal_gets_tables_and_never_binary(cli):
    status, shown = on_a_terminal("region", *DEMO)
    assert status == 0 and "person" in shown and "{" not in shown
    assert on_a_terminal("region", *DEMO, "--format npy")[0] == 2
    assert "float32 (2, 8732, 4)" in on_a_terminal("priorbox -m ssd300")[1]


@posix_only("openpty")
def test_a_terminal_is_told_of_a_slow_build(cli, opencl):
    np.save("x.npy", np.zeros((1, 1, 4, 4), np.float32))
    slow = in_every_process(
        "from detectpp.devices.opencl.runtime import Runtime",
        "Runtime._compile = lambda *given, compile=Runtime._compile: time.sleep(0.6) or compile(*given)",
    )
    command = "pool x.npy --kernel 2 --device auto -o y.npy"
    assert "building the kernel pool" in on_a_terminal(command, env=slow)[1]
    assert "building" not in cli(command, env=slow).err


@posix_only("openpty, and no control characters in file names")
def test_text_stays_text(cli):
    name = Path(HOSTILE.replace("/", "") + ".npy")
    name.write_bytes(npy(flat_v8((9, 9, 9, 9, 0, 0.9), classes=1, rows=189)))
    Path("names.txt").write_text(HOSTILE)
    command = DECODE, name, "--labels names.txt"
    assert cli(*command).rows[0]["label"] == HOSTILE
    (row,) = csv.DictReader(io.StringIO(cli(*command, "--format csv").out.decode()))
    assert (row["label"], row["source"]) == ("'" + HOSTILE, f"'{name}")
    for form in ("table", "csv"):
        shown = on_a_terminal(*command, "--format", form)[1]
        assert "[bold]" in shown and "\x1b[2J" not in shown
    assert "\\x1b[2J" in cli(DECODE, Path(HOSTILE), status=2).err

    record = {"source": "../../away.npy", "width": 9, "height": 9, "detections": []}
    cli("nms - --format yolo -o text/", stdin=json.dumps(record).encode())
    assert [file.name for file in Path("text").iterdir()] == ["away.txt"]


@pytest.mark.parametrize("closed", [0, 1, 2])
@posix_only("preexec_fn")
def test_a_closed_standard_stream(cli, closed):
    rows = json.dumps([{"box": [0, 0, 1, 1], "score": float("nan")}]).encode()
    status = 2 if closed == 0 else 0  # a closed stdin is an empty input
    result = cli("nms - -o out.json -o -", stdin=rows, status=status, preexec_fn=lambda: os.close(closed))
    assert [len(json.loads(file.read_text())) for file in Path().iterdir()] == ([1] if closed else [])
    assert len(result.records) == (closed == 2)


@posix_only("/dev/full")
def test_a_report_that_cannot_be_written_is_no_verdict(cli):
    Path("a.json").write_text("[]")
    with Path("/dev/full").open("w") as full, helpers.start("compare a.json a.json", stdout=full) as process:
        assert (process.stderr.read(), process.wait()) == (b"detectpp: stdout: No space left on device\n", 2)


@pytest.mark.parametrize("command", ["--version", "--help"])
@posix_only("/dev/full")
def test_help_and_version_take_any_stdout(cli, command):
    assert cli(command, preexec_fn=lambda: os.close(1)).err == ""
    with Path("/dev/full").open("w") as full, helpers.start(command, stdout=full) as process:
        [line] = process.stderr.read().splitlines()
        assert line.endswith(b"No space left on device") and process.wait() == 2


def test_an_interrupt_does_not_wait_for_the_device(cli):
    """A call that no signal breaks into stands in for a long kernel."""
    code = """
import hashlib, signal, threading
from detectpp import cli, ops
def endless(*_, **__):
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
ops.pool = endless
cli.main()
"""
    command = [helpers.COMMAND[0], "-c", code, *helpers.words("pool", HEADS[0], "--kernel 1 -o out.npy")]
    assert subprocess.run(command, timeout=60).returncode == 130
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "pool in --kernel 1",
        "region in --activations --classes 1 --num 1 --logistic",
        "roipool in rois.npy --mode max --output-size 1",
        "proposal in in --input-size 64",
        "priorgrid in --feature-size 2 --stride 8",
    ],
)
def test_an_operator_never_replaces_an_input_in_a_folder_of_folders(cli, command):
    Path("in/a").mkdir(parents=True)
    np.save("in/a/x.npy", np.ones((1, 6, 4, 4), np.float32))
    np.save("rois.npy", np.float32([[0, 0, 0, 2, 2]]))
    assert "is also an input" in cli(command, "-o in/a/x.npy", status=2).err
