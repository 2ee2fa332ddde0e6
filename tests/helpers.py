"""Running the command, and small tensors whose boxes are known."""

import io
import json
import locale
import logging
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from detectpp.cli.app import make_app
from detectpp.drawing.annotate import annotate_record
from detectpp.drawing.style import Style
from detectpp.io.detections.records import Record

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
PHOTO = EXAMPLES / "data/astronaut.png"
HEADS = [EXAMPLES / f"data/yolo-fastest/head{at}.npy" for at in (0, 1)]
FASTEST = EXAMPLES / "models/yolo-fastest.toml"
DEMO = [*HEADS, "--model", FASTEST]
COMMAND = [sys.executable, "-m", "detectpp"]
WINDOWS = sys.platform == "win32"


def posix_only(feature):
    """Return a mark that skips a test on Windows, which lacks the feature."""
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {feature}")


@dataclass
class Result:
    status: int
    out: bytes
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def rows(self):
        (record,) = self.records
        return record["detections"]

    @property
    def arrays(self):
        stream, arrays = io.BytesIO(self.out), []
        while stream.tell() < len(self.out):
            arrays.append(np.load(stream))
        return arrays


def split(line):
    """Split a command line into words. A backslash is no escape, since Windows has them in paths."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return list(lexer)


def words(*arguments):
    """Text is split as a shell would, and a path is one word."""
    return [word for one in arguments for word in (split(one) if isinstance(one, str) else [str(one)])]


def environment(**changes):
    """Commands run on `numpy`, which starts fastest, unless they name a device."""
    return os.environ | {"DETECTPP_DEVICE": "numpy", "PYTHONWARNINGS": "error"} | changes


def run(*arguments, stdin=b"", status=0, env=None, prefix=(), **more):
    """Run the command. A failure must be one line, which is then `err`."""
    done = subprocess.run(
        [*prefix, *COMMAND, *words(*arguments)],
        input=stdin,
        capture_output=True,
        env=environment(**env or {}),
        timeout=120,
        **more,
    )
    result = Result(
        done.returncode, done.stdout, done.stderr.decode(locale.getpreferredencoding()).replace(os.linesep, "\n")
    )
    assert status in (None, result.status), result.err
    assert "Traceback" not in result.err
    if status == 2:
        assert result.err.startswith("detectpp: ") and result.err.count("\n") == 1, result.err
    return result


def invoke(command, *arguments):
    """Run a command in this process, which is far quicker. A refusal raises `InputError`."""
    log = logging.getLogger("detectpp")
    handlers, level = log.handlers, log.level
    try:
        with np.errstate(all="ignore"), mock.patch.object(sys, "argv", ["detectpp", command, *arguments]):
            make_app(command)([command, *arguments], standalone_mode=False)
    finally:
        log.handlers = handlers
        log.setLevel(level)


def run_here(command, *arguments, output):
    """As `invoke`, and return the records that the command writes to `output`."""
    invoke(command, *arguments, "-o", str(output))
    return [json.loads(line) for line in output.read_text("utf-8").splitlines()]


def start(*arguments, env=None, **more):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *words(*arguments)], env=environment(**env or {}), **pipes | more)


def npy(*arrays):
    stream = io.BytesIO()
    for array in arrays:
        np.save(stream, array)
    return stream.getvalue()


def sigmoid(v):
    return 1 / (1 + np.exp(-np.asarray(v, np.float64)))


def flat_v8(*objects, classes=80, rows=8400):
    """A decoded YOLOv8 tensor with some (cx, cy, w, h, class, score) objects."""
    x = np.zeros((1, 4 + classes, rows), np.float32)
    for row, (*box, class_id, score) in enumerate(objects):
        x[0, :4, row], x[0, 4 + class_id, row] = box, score
    return x


def assert_close(got, expected, rtol=1e-7, atol=0):
    """Assert close values, and the same shape and type. NumPy 1's `assert_allclose` has no `strict`."""
    assert (np.shape(got), np.asarray(got).dtype) == (np.shape(expected), np.asarray(expected).dtype)
    np.testing.assert_allclose(got, expected, rtol, atol)


def assert_same(got, expected, atol=1e-3):
    assert got.class_ids.tolist() == expected.class_ids.tolist()
    for name in ("xyxy", "scores", "keypoints", "obb"):
        if getattr(expected, name) is not None:
            np.testing.assert_allclose(getattr(got, name), getattr(expected, name), rtol=1e-4, atol=atol)


def without(package):
    """An environment for `run` in which a package cannot be imported. It leaves a file in the working folder."""
    Path("hidden").mkdir(exist_ok=True)
    Path("hidden/sitecustomize.py").write_text(f"import sys\nsys.modules[{package!r}] = None\n")
    return {"PYTHONPATH": str(Path("hidden").absolute())}


def annotate(photo, found, style=None):
    return annotate_record(photo.copy(), Record(0, None, found), style or Style())
