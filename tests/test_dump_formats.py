"""Dumps as phones, browsers and servers save them. Each must give the boxes of the same values in a .npy file."""

import json
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import safetensors.numpy

from detectpp import Decoder, InputError
from detectpp.io.tensors.headerless import raw_forms
from detectpp.io.tensors.reader import list_files, read_arrays, read_bundles
from helpers import flat_v8, npy, run_here

FRAME = flat_v8((100.5, 60, 40, 60, 1, 0.875), classes=3, rows=525)
SHAPE = "--shape 1,7,525"
BOX = [80.5, 30, 120.5, 90]
FLAT = FRAME.ravel().tolist()


def decoded(*words):
    records = run_here("decode", *" ".join(words).split(), "--device", "numpy", output=Path("found.jsonl"))
    return [[row["box"] for row in record["detections"]] for record in records]


DUMPS = {
    "a number on each line": ("x.txt", "\n".join(map(str, FLAT)), SHAPE),
    "with a mark and Windows' line ends": ("x.txt", "\ufeff" + "\r\n".join(map(str, FLAT)) + "\r\n", SHAPE),
    "a list, as Kotlin prints it": ("x.txt", str(FLAT), SHAPE),
    "a C initialiser": ("x.txt", "{" + ", ".join(f"{value:e}" for value in FLAT) + ",};", SHAPE),
    "as NumPy prints it": ("x.txt", np.array2string(FRAME, threshold=10**6), SHAPE),
    "rows with a comment": ("x.csv", "# output0\n" + "\n".join(",".join(map(str, row)) for row in FRAME[0]), ""),
    "a flat array": ("x.npy", npy(FRAME.ravel()), SHAPE),
    "nested arrays": ("x.json", json.dumps(FRAME.tolist()), ""),
    "by name": ("x.json", json.dumps({"output0": FRAME.tolist(), "milliseconds": 12}), ""),
    "a Float32Array": ("x.json", json.dumps(dict(enumerate(FLAT))), SHAPE),
    "ONNX Runtime Web": (
        "x.json",
        json.dumps({"output0": {"cpuData": dict(enumerate(FLAT)), "type": "float32", "dims": FRAME.shape}}),
        "",
    ),
    "Triton": (
        "x.json",
        json.dumps({"id": "1", "outputs": [{"name": "y", "datatype": "FP32", "shape": FRAME.shape, "data": FLAT}]}),
        "",
    ),
    "TensorFlow Serving": ("x.json", json.dumps({"predictions": [{"output0": FRAME[0].tolist()}]}), ""),
    "ONNX test data": ("output_0.pb", onnx.numpy_helper.from_array(FRAME, "y").SerializeToString(), ""),
    "safetensors": ("x.safetensors", safetensors.numpy.save({"y": FRAME.astype(np.float16)}), ""),
}


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize("kind", DUMPS)
def test_each_kind_of_dump_alone_and_in_a_folder(cli, kind):
    name, content, options = DUMPS[kind]
    write(f"dumps/{name}", content)
    assert decoded(f"dumps/{name} --model yolov8", options) == [[BOX]]
    assert decoded("dumps --model yolov8", options) == [[BOX]]


@pytest.mark.parametrize("kind", DUMPS)
def test_a_damaged_dump_is_read_or_refused_in_one_line(cli, kind):
    name, content, _ = DUMPS[kind]
    content, dice, refusals = content.encode() if isinstance(content, str) else content, random.Random(0), 0
    for _ in range(60):
        damaged = bytearray(content[: dice.choice([len(content), dice.randrange(len(content)), dice.randrange(200)])])
        for at in dice.sample(range(min(len(damaged), 150)), min(len(damaged), 2)):
            damaged[at] = dice.choice([dice.randrange(256), *b'[]{}",-0'])
        write(name, bytes(damaged))
        try:
            list(read_arrays([name], raw_forms(["1,7,525"], [])))
        except InputError as error:
            refusals += 1
            assert str(error).startswith(name) and "\n" not in str(error)
    assert refusals


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.txt", "0,017\n0,5\n", "decimal commas"),
        ("x.txt", np.array2string(FRAME), "the array was shortened"),
        ("x.txt", "1\n2\nI/flutter: 3", "line 3 has 'I/flutter:'"),
        ("x.txt", "1\n2".encode("utf-16"), "is not UTF-8"),
        ("x.txt", "1\n2\n", r"has 2 numbers, but \(1, 7, 525\) needs 3,675"),
        ("x.json", '{"y": [[1, 2], [3]]}', "differ in length"),
        ("x.json", '{"error": "no such model"}', "holds no array"),
        ("x.json", '[{"image": 0, "detections": []}]', "holds saved detections"),
        ("x.json", '{"shape": [2], "datatype": "INT8", "data": [1, 300]}', "300, which is no int8"),
        ("x.json", "[" * 10**5, "nested too deeply"),
        ("x.pb", onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [])).SerializeToString(), "ONNX tensor"),
    ],
    ids=range(11),
)
def test_a_message_names_the_cause(cli, name, content, message):
    write(name, content)
    with pytest.raises(InputError, match=message):
        list(read_arrays([name], raw_forms(["1,7,525"], [])))


def test_a_flat_array_asks_for_its_shape(cli):
    np.save("x.npy", FRAME.ravel())
    for model in ("", "--model yolov8"):
        assert "--shape" in cli("decode x.npy", model, status=2).err


def test_whole_numbers_in_text_are_integers_only_beside_a_quant(cli):
    fractions = flat_v8((0.5, 0.5, 0.25, 0.25, 1, 0.875), classes=3, rows=525)
    np.savetxt("x.txt", fractions[0] * 128 - 3, "%d")
    assert decoded("x.txt --model yolov8 --quant 1/128,-3") == [[[60, 60, 100, 100]]]
    np.savetxt("x.txt", np.zeros((7, 525)), "%d")
    assert decoded("x.txt --model yolov8") == [[]]


def test_bfloat16_is_widened(cli):
    header = json.dumps({"y": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    write("x.safetensors", len(header).to_bytes(8, "little") + header + bytes([0xC0, 0x3F, 0x20, 0xC1]))
    assert next(read_arrays(["x.safetensors"]))[0].tolist() == [1.5, -10]


@pytest.mark.parametrize(
    ("names", "dtype", "read"),
    [
        (["a.npy", "labels.txt", "images.json"], None, ["a.npy"]),
        (["input_0.pb", "output_0.pb"], None, ["output_0.pb"]),
        (["0/a.npy", "1/a.npy", "labels.txt"], None, ["0", "1"]),
        (["y.raw", "y_native.raw"], "float32", ["y.raw"]),
        (["y.raw", "y_native.raw"], "uint8", ["y_native.raw"]),
    ],
)
def test_which_files_of_a_folder_are_tensors(cli, names, dtype, read):
    for name in names:
        write(name, b"")
    assert list_files(["."], raw_forms(["4"], [dtype]) if dtype else ()) == read


def test_a_native_file_has_its_tensors_name(cli):
    write("boxes_native.raw", bytes(4))
    assert next(read_bundles(["boxes_native.raw"], raw_forms(["4"], ["uint8"]))).names == ["boxes"]


def test_integers_widened_to_32_bits(device):
    fractions = flat_v8((0.5, 0.5, 0.25, 0.25, 1, 0.875), classes=3, rows=525)
    (found,) = Decoder("yolov8", device=device, quant=(1 / 128, 3))(np.int32(fractions * 128 + 3))
    assert (found.xyxy.tolist(), found.scores.tolist()) == ([[60, 60, 100, 100]], [0.875])


def test_quant_by_name_holds_in_any_order(cli):
    tensors = {"scores": np.uint8(FRAME[:, 4:] * 128), "boxes": np.int16(FRAME[:, :4] * 2)}
    decoder = Decoder("yolov8", device="numpy", quant={"boxes": (0.5, 0), "scores": (1 / 128, 0)})
    assert decoder(tensors)[0].xyxy.tolist() == decoder(dict(reversed(tensors.items())))[0].xyxy.tolist() == [BOX]
    np.savez("x.npz", **tensors)
    assert decoded("x.npz --model yolov8 --quant boxes=0.5,0 --quant scores=1/128,0") == [[BOX]]


@pytest.mark.parametrize("shape", [(320, 320, 3), (3, 320, 320), (320, 320, 1), [(320, 320, 4)]])
def test_the_shape_of_a_photos_array_is_its_size(shape):
    assert Decoder("yolov8", device="numpy")(FRAME, shape)[0].image_size == (320, 320)


def test_openvinos_tensors_and_ports():
    class Port:
        def get_names(self):
            return {"output0"}

    tensor = SimpleNamespace(data=FRAME, shape=FRAME.shape)
    for given in (tensor, [tensor], {Port(): tensor}):
        assert Decoder("yolov8", device="numpy")(given)[0].xyxy.tolist() == [BOX]
