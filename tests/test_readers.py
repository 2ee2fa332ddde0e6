"""Generated input for the readers of tensors and detections: sound files read back, and damaged ones are refused."""

import io
import json
from contextlib import suppress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as generate

from detectpp import Decoder, InputError
from detectpp.io.detections import formats
from detectpp.io.detections.records import read_frames, to_json
from detectpp.io.tensors.reader import read_arrays
from detectpp.models.load import preset_names
from helpers import npy

arrays = generate.arrays(
    generate.floating_dtypes() | generate.integer_dtypes(), generate.array_shapes(min_dims=0, min_side=0, max_side=3)
)
RECORD = {
    "image": 3,
    "source": "a.npy",
    "width": 2,
    "height": 2,
    "input_size": "4x8",
    "resize": "stretch",
    "detections": [
        {
            "class_id": 1,
            "label": "猫",
            "score": 0.1,
            "box": [0, 0.3, 1, 2],
            "keypoints": [[1, 1, 0.5]],
            "obb": [1, 1, 1, 1, 0.2],
            "mask": {"size": [2, 2], "counts": "121"},
        }
    ],
}
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.sampled_from(["size", "counts", "box"]), inner),
    max_leaves=8,
)


def saved(folder, name, data):
    (folder / name).write_bytes(data)
    return str(folder / name)


@st.composite
def damaged(draw, data):
    at, cut = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 1, 2, len(data)]))
    return data[:at] + draw(st.binary(max_size=2) | st.sampled_from([b"(", b"9" * 30, b"'", b"-"])) + data[at + cut :]


@given(st.lists(arrays, min_size=1, max_size=3), st.booleans())
def test_arrays_read_back(tmp_path, stored, transposed):
    stored = [array.T for array in stored] if transposed else stored
    for (got, _), expected in zip(read_arrays([saved(tmp_path, "x", npy(*stored))]), stored, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def archive():
    np.savez_compressed(stream := io.BytesIO(), np.ones(3), np.ones((2, 2), "i1"))
    return stream.getvalue()


@given(damaged(npy(np.ones((2, 3), "f2"), np.ones(1))) | damaged(archive()))
def test_damaged_tensors(tmp_path, data):
    with suppress(InputError):
        assert all(array.dtype.kind in "fiu" for array, _ in read_arrays([saved(tmp_path, "x", data)]))


def test_a_record_reads_back(tmp_path):
    ((record,),) = read_frames(saved(tmp_path, "x.json", json.dumps([RECORD], ensure_ascii=False).encode()))
    assert to_json(record) == RECORD


def rewritten(file):
    with suppress(InputError), np.errstate(all="ignore"):
        for frame in read_frames(file):
            assert json.loads(formats.JsonLines().encode(frame).splitlines()[0])["image"] >= 0
            formats.Csv().encode(frame)


@given(damaged(json.dumps(RECORD).encode()) | damaged(npy(np.ones((2, 7), "f4"))))
def test_damaged_detections(tmp_path, data):
    rewritten(saved(tmp_path, "x", data))


@given(st.sampled_from([*RECORD, *RECORD["detections"][0], "size", "counts"]), json_values)
def test_detections_with_any_value(tmp_path, key, value):
    record = json.loads(json.dumps(RECORD))
    row = record["detections"][0]
    (record if key in record else row if key in row else row["mask"])[key] = value
    rewritten(saved(tmp_path, "x", json.dumps(record).encode()))


lengths = st.sampled_from([0, 1, 1, 1, 2, 3, 4, 6, 7, 8, 18, 21, 32, 56, 64, 84])


@given(
    st.sampled_from([None, *preset_names()]),
    st.lists(st.lists(lengths, max_size=4), max_size=3),
    st.sampled_from([0, 1, -5, np.nan]),
    st.sampled_from([None, (30, 40)]),
)
def test_any_shapes_are_decoded_or_refused(model, shapes, scale, image_size):
    tensors = [np.random.default_rng(0).random(shape, np.float32) * scale for shape in shapes if np.prod(shape) < 1e5]
    with suppress(InputError):
        results = Decoder(model, device="numpy")(tensors, image_size)
        assert all(np.isfinite(found.xyxy).all() for found in results)
