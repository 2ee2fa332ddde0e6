import json
from pathlib import Path

import numpy as np
import pytest

from detectpp import ops
from helpers import assert_close

CASES = [
    pytest.param(index.parent / case["file"], case, id=f"{case['op']}-{case['name']}")
    for index in sorted(Path(__file__).parent.glob("conformance/*/cases.json"))
    for case in json.loads(index.read_text())
]


@pytest.mark.parametrize(("file", "case"), CASES)
def test_matches_the_outside_library(file, case, device):
    with np.load(file) as stored:
        arrays = dict(stored)
    result = getattr(ops, case["op"])(*(arrays[name] for name in case["inputs"]), **case["params"], device=device)
    for name in case["outputs"]:
        got = getattr(result, name) if isinstance(result, tuple) else result
        assert_close(got, arrays[f"expected_{name}"], case["rtol"], case["atol"])
