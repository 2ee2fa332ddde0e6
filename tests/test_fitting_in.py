"""Other libraries and the shell. The `examples` extra has the libraries."""

import json
import subprocess
import sys

import numpy as np
import pytest

from detectpp import Decoder, ops
from helpers import EXAMPLES, FASTEST, HEADS, PHOTO, flat_v8

FRAME = flat_v8((100, 200, 40, 20, 15, 0.5), (300, 300, 20, 20, 0, 0.75))


def example(name, *arguments):
    done = subprocess.run([sys.executable, EXAMPLES / name, *arguments], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_dict_and_a_part():
    (found,) = Decoder("yolov8", device="numpy")(FRAME)
    assert json.loads(json.dumps(found[found.scores < 0.6].to_dict())) == {
        "xyxy": [[80, 190, 120, 210]],
        "scores": [0.5],
        "class_ids": [15],
        "labels": ["cat"],
        "input_size": [640, 640],
        "resize": "letterbox",
    }


@pytest.mark.filterwarnings("ignore:::supervision")
def test_supervision():
    supervision = pytest.importorskip("supervision")
    converted = Decoder("yolov8", device="numpy")(FRAME)[0].to_supervision()
    assert isinstance(converted, supervision.Detections)
    assert (converted.area.tolist(), converted["class_name"].tolist()) == ([400, 800], ["person", "cat"])
    assert (converted.class_id.tolist(), converted.confidence.tolist()) == ([0, 15], [0.75, 0.5])


@pytest.mark.filterwarnings("ignore:::supervision")
def test_supervision_keeps_keypoints():
    pytest.importorskip("supervision")
    (found,) = Decoder("yolov8", device="numpy")(FRAME)
    found.keypoints = np.arange(30, dtype=np.float32).reshape(2, 5, 3)
    converted = found.to_supervision()
    np.testing.assert_array_equal(converted[converted.class_id == 15]["keypoints"], found.keypoints[1:])


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    assert Decoder("yolov8")(torch.from_numpy(FRAME).requires_grad_())[0].labels == ["person", "cat"]
    assert ops.pool(torch.ones(1, 1, 2, 2, dtype=torch.float16), kernel=2).tolist() == [[[[1]]]]


def test_onnx_runtime(tmp_path):
    onnx, _ = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    make = onnx.helper
    graph = make.make_graph(
        [make.make_node("Constant", [], ["output0"], value=onnx.numpy_helper.from_array(FRAME))],
        "a detector that always sees the same",
        [make.make_tensor_value_info("images", onnx.TensorProto.FLOAT, (1, 3, 640, 640))],
        [make.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, FRAME.shape)],
    )
    onnx.save(make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)]), tmp_path / "m.onnx")
    assert (
        example("onnx_runtime.py", tmp_path / "m.onnx", PHOTO).splitlines()[1] == "cat 0.50 [64.0, 152.0, 96.0, 168.0]"
    )


@pytest.mark.slow
def test_dask(tmp_path):
    pytest.importorskip("distributed")
    for at in range(4):
        np.savez(tmp_path / f"{at}.npz", *(np.load(head) - 20 * (at % 2) for head in HEADS))
    records = [json.loads(line) for line in example("dask_folder.py", tmp_path, FASTEST).splitlines()]
    assert [(record["source"], record["labels"]) for record in records] == [
        (f"{at}.npz", [] if at % 2 else ["person"]) for at in range(4)
    ]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("de", ["decode", "devices"]), ("decode x --model yolov8-s", ["yolov8-seg"]), ("nms x --nms l", ["linear"])],
)
def test_shell_completion(cli, typed, offered):
    words = {"COMP_WORDS": f"detectpp {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert cli(env={"_DETECTPP_COMPLETE": "complete_bash", **words}).out.decode().split() == offered
