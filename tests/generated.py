"""Generating decoders, building and running their demos, and comparing what those print with `decode`."""

import contextlib
import io
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from detectpp.io.detections import rle
from helpers import invoke

LANGUAGES = ("c", "js", "python")
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SANITIZED = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def tool(name):
    """Return a program's path. `.ci/run` installs them all, and then none may be missing."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("DETECTPP_REQUIRE_COMPILERS") else pytest.skip)(f"{name} is not installed")
    return path


def output_of(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), capture_output=True, cwd=cwd, timeout=300)
    assert not done.returncode and not done.stderr, (done.stderr or done.stdout).decode()[:3000]
    return done.stdout.decode()


class Decoder:
    """The folder that `codegen` writes for these arguments."""

    def __init__(self, folder, language, *arguments):
        self.folder, self.language, self._is_built = Path(folder).absolute() / language, language, False
        invoke(
            "codegen", *map(str, arguments), "--language", language, "-o", str(self.folder), "--device", "numpy", "-q"
        )

    def build(self, *flags, compiler="gcc"):
        sources = [self.folder / "decoder.c", self.folder / "main.c"]
        output_of(tool(compiler), *(flags or ["-std=c99", "-O1"]), *STRICT, *sources, "-lm", "-o", self.folder / "demo")
        self._is_built = True

    def files(self, tensors):
        paths = [self.folder / f"frame{at}.raw" for at in range(len(tensors))]
        for tensor, path in zip(tensors, paths, strict=True):
            tensor.tofile(path)
        return list(map(str, paths))

    def records(self, photo, tensors):
        """Run the demo on a frame. The photo's size is WxH."""
        arguments = [photo, *self.files(tensors)]
        if self.language == "c":
            if not self._is_built:
                self.build()
            text = output_of(self.folder / "demo", *arguments)
        elif self.language == "js":
            text = output_of(tool("node"), self.folder / "main.mjs", *arguments)
        else:
            text = self._run_python(arguments)
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def _run_python(self, arguments):
        """In this process, which saves starting NumPy again."""
        with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as printed:
            patch.setitem(sys.modules, "decoder", self.module())
            runpy.run_path(str(self.folder / "main.py"))["main"](*arguments)
        return printed.getvalue()

    def module(self):
        module = type(sys)("decoder")
        exec(compile((self.folder / "decoder.py").read_text("utf-8"), self.folder / "decoder.py", "exec"), vars(module))
        return module


def assert_same_record(record, expected, tolerance=0.01):
    """The objects come best first. Those whose scores hardly differ may change places."""
    rows, others = record["detections"], list(expected["detections"])
    assert len(rows) == len(others)
    assert [row["score"] for row in rows] == pytest.approx([row["score"] for row in others], abs=1e-5)
    for key in ("image", "width", "height", "input_size", "resize", "resized_size"):
        assert record.get(key) == expected.get(key), key
    for row in rows:
        near = [
            each for each in others if each["class_id"] == row["class_id"] and abs(each["score"] - row["score"]) < 1e-5
        ]
        other = min(near, key=lambda each: np.abs(np.subtract(each["box"], row["box"])).max())
        others.remove(other)
        assert row.keys() == other.keys() and row["label"] == other["label"]
        for key in row.keys() & {"box", "obb", "keypoints"}:
            np.testing.assert_allclose(row[key], other[key], rtol=1e-5, atol=tolerance, err_msg=key)
        if "mask" in row:
            mask, theirs = rle.decode(row["mask"]), rle.decode(other["mask"])
            assert np.count_nonzero(mask != theirs) <= 2 + theirs.sum() / 1000
