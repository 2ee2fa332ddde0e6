"""On real detectors' tensors, the demos in all three languages give their frameworks' answers."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import generated
import real
from detectpp.io.tensors.reader import list_files, read_bundles
from helpers import run_here
from test_corpus import FAMILIES, Family


def check(folder, arguments, tensors, expected, tolerance):
    """Compare with the framework's answer, and then more closely with `decode`, whose masks other tests judge."""
    decoded = run_here("decode", *map(str, arguments), "--device", "numpy", output=folder / "decoded.jsonl")
    photo = f"{decoded[0]['width']}x{decoded[0]['height']}"
    for language in generated.LANGUAGES:
        records = generated.Decoder(folder, language, *arguments).records(photo, tensors)
        for record, rows, other in zip(records, expected, decoded, strict=True):
            real.assert_same_rows(record["detections"], rows, tolerance)
            generated.assert_same_record(record, other)


@pytest.mark.parametrize("name", real.names())
def test_a_real_case(corpus, name, tmp_path):
    case = real.case(corpus, name)
    options = case.options
    arguments = [*case.files, "-m", case.model, "--image", case.photo, "--clip" if options.pop("clip") else "--no-clip"]
    arguments += [f"--quant={scale},{zero}" for scale, zero in options.pop("quant", ())]
    arguments += [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    arguments += ["--input-size", "x".join(map(str, case.facts["input_size_wh"]))]
    check(tmp_path, arguments, case.tensors, [case.expected()], 0.5)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family(corpus, name, tmp_path):
    case = Family(corpus, name)
    np.savez(tmp_path / "frame.npz", **case.tensors)
    arguments = [tmp_path / "frame.npz", *shlex.split(case.facts["options"])]
    check(tmp_path, arguments, list(case.tensors.values()), [case.expected], case.facts["tolerance_px"])


@pytest.mark.parametrize("name", real.names("../dumps/exports/*/case.json"))
def test_an_export(corpus, name, tmp_path, monkeypatch):
    monkeypatch.chdir(corpus / name)
    case, expected = (json.loads(Path(file).read_text()) for file in ("case.json", "expected.json"))
    files = list_files(word for word in case["args"] if word.endswith((".npy", ".npz")))
    tensors = [array for bundle in read_bundles(files) for array in bundle.arrays]
    check(tmp_path, case["args"], tensors, expected, case["tolerance_px"])
