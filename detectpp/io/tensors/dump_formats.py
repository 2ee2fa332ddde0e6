"""Reads tensors as phones, browsers and servers save them: text, JSON, ONNX test data and safetensors.

Each reader takes a file's bytes, and returns its arrays with their names. An array without a name has "".
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from detectpp.core import checks
from detectpp.core.array_types import Array
from detectpp.core.extras import needing
from detectpp.errors import InputError, about, naming_keys


class Dumped(NamedTuple):
    """One array from a file, and how much the file said about it."""

    name: str
    array: Array
    has_type: bool = True  # if False, the numbers were text, and the array is float64
    has_shape: bool = True  # if False, the shape is only that of the text's lines


_SEPARATORS = str.maketrans(dict.fromkeys(",;[](){}", " "))
_DATA_KEYS = ("data", "cpuData", "values")
_TYPES = {"F": "f", "FP": "f", "FLOAT": "f", "I": "i", "INT": "i", "U": "u", "UINT": "u"}


def read_text(data: bytes) -> list[Dumped]:
    """Read numbers between spaces, commas or brackets. Lines of one length are rows, and # starts a comment."""
    text = re.sub(r"#\B.*", "", data.decode("utf-8-sig"))
    with suppress(InputError):
        if text.lstrip().startswith("[["):
            return read_json(data)
    if "." not in text and re.search(r",0[0-9]", text):
        raise InputError("has decimal commas; print the numbers with points, as the invariant culture or locale C does")
    plain = text.translate(_SEPARATORS)
    try:
        values = np.array(plain.split(), np.float64)
    except ValueError:
        raise _not_a_number(plain) from None
    if not values.size:
        raise InputError("holds no numbers; check the command that wrote it")
    lines = [] if "[" in text else [line for line in plain.splitlines() if line.strip()]
    is_table = 1 < len(lines) < values.size and len({len(line.split()) for line in lines}) == 1
    return [Dumped("", values.reshape(len(lines), -1) if is_table else values, has_type=False, has_shape=False)]


def _not_a_number(text: str) -> InputError:
    """Return an error that names the first word of the text that is not a number."""
    for number, line in enumerate(text.splitlines(), 1):
        for word in line.split():
            try:
                float(word)
            except ValueError:
                fix = "the array was shortened, so print all of it" if word in ("...", "…") else "expected only numbers"
                return InputError(f"line {number} has {word[:20]!r}; {fix}")
    return InputError("is not a list of numbers")


def read_json(data: bytes) -> list[Dumped]:
    """Read nested arrays, an object of them by name, or a reply of Triton or TensorFlow Serving."""
    try:
        tensors = list(_json_tensors(json.loads(data.decode("utf-8-sig")), ""))
    except json.JSONDecodeError as error:
        raise InputError(f"is not JSON: {error.msg} at line {error.lineno}") from error
    except RecursionError as error:
        raise InputError("is nested too deeply to be a tensor") from error
    if not tensors:
        raise InputError("holds no array of numbers; expected nested arrays, or objects with a shape and data")
    return tensors


def _json_tensors(value: Any, name: str) -> Iterator[Dumped]:
    """Yield the tensors in any JSON value."""
    if isinstance(value, dict):
        yield from _json_object(value, name)
    elif isinstance(value, list) and value and all(isinstance(member, dict) for member in value):
        for member in value:
            yield from _json_object(member, name)
    elif isinstance(value, list):
        try:
            yield Dumped(name, _numbers(value), has_type=False)
        except InputError:
            if name or not all(isinstance(member, list) for member in value):
                raise
            yield from (Dumped("", _numbers(member), has_type=False) for member in value)  # several tensors


def _json_object(members: dict[str, Any], name: str) -> Iterator[Dumped]:
    """Yield the tensors in a JSON object: a shape with data, a typed array, TensorFlow Serving's rows, or names."""
    shape, values = (
        members.get("shape", members.get("dims")),
        next(filter(None, map(members.get, _DATA_KEYS)), members.get("data")),
    )
    if "detections" in members and "image" in members:
        raise InputError("holds saved detections; expected a network's outputs")
    if shape is not None and values is not None:
        name, kind = str(members.get("name", name)), members.get("datatype", members.get("dtype", members.get("type")))
        with about(f"tensor {name}".strip()), naming_keys():
            array = _with_shape(_numbers(values), checks.several("shape", shape, checks.index))
            yield Dumped(name, as_type(array, _dtype(str(kind))) if kind else array, has_type=bool(kind))
    elif "0" in members and not isinstance(members["0"], list | dict):
        yield Dumped(name, _numbers(members), has_type=False)
    elif isinstance(rows := members.get("predictions"), list) and rows and isinstance(rows[0], dict):  # by image
        for key in rows[0]:
            yield Dumped(key, _numbers([isinstance(row, dict) and row.get(key) for row in rows]), has_type=False)
    else:
        for key, member in members.items():
            yield from _json_tensors(member, key)


def _numbers(value: Any) -> Array:
    """Return a JSON array as float64.

    JavaScript writes a typed array as an object with the keys 0, 1 and so on, and writes NaN as null.
    """
    try:
        members = [value[str(index)] for index in range(len(value))] if isinstance(value, dict) else value
        return np.array(members, np.float64)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError("has an array that is not all numbers, or whose rows differ in length") from error


def _with_shape(array: Array, shape: tuple[int, ...]) -> Array:
    with suppress(ValueError):
        return array.reshape(shape)
    raise InputError(f"has {array.size:,} values, but its shape {shape} needs {math.prod(shape):,}; save it again")


def _dtype(name: str) -> np.dtype[Any]:
    """Return the type that is called FP32, F32, float32 or the like. BF16 is read as float32."""
    parts = re.fullmatch("([A-Z]+)(8|16|32|64)", "F32" if name == "BF16" else name.upper())
    with suppress(TypeError):
        if parts and parts[1] in _TYPES:
            return np.dtype(f"<{_TYPES[parts[1]]}{int(parts[2]) // 8}")
    raise InputError(f"holds {name} values; expected floats or integers")


@np.errstate(all="ignore")
def as_type(array: Array, dtype: np.dtype[Any]) -> Array:
    """Convert numbers that were text. An integer type must hold them exactly."""
    converted = array.astype(dtype)
    if dtype.kind != "f" and (converted != array).any():
        raise InputError(f"has {array[converted != array].flat[0]:g}, which is no {dtype.name} value")
    return converted


def read_protobuf(data: bytes) -> list[Dumped]:
    """Read an ONNX TensorProto, as in the folders of test data that come with models."""
    with needing("onnx", "reading a .pb file"):
        import onnx
    try:
        tensor = onnx.load_tensor_from_string(data)
        array = None if tensor.data_location == tensor.EXTERNAL else onnx.numpy_helper.to_array(tensor)
    except Exception as error:  # whose class depends on protobuf's version
        raise InputError("is not an ONNX tensor; check that the file is complete, and is not a model") from error
    if array is None or (array.dtype.kind not in "fiu" and array.dtype.name != "bfloat16"):
        raise InputError("is an ONNX tensor without numbers of its own; expected floats or integers")
    name = tensor.name if isinstance(tensor.name, str) else ""
    return [Dumped(name, array if array.dtype.kind in "fiu" else array.astype(np.float32))]


def read_safetensors(data: bytes) -> list[Dumped]:
    """Read the tensors of a `.safetensors` file, sorted by name. BF16 is converted to float32."""
    import safetensors

    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise InputError("is a damaged or cut .safetensors file; save it again") from error
    tensors = []
    for name, entry in entries:
        values = entry["data"]
        if entry["dtype"] == "BF16":  # the upper half of a float32
            values = np.frombuffer(values, "<u2").astype("<u4") << 16
        with about(f"tensor {name}"):
            tensors.append(
                Dumped(name, _with_shape(np.frombuffer(values, _dtype(entry["dtype"])), tuple(entry["shape"])))
            )
    if not tensors:
        raise InputError("holds no tensor")
    return sorted(tensors, key=lambda tensor: (len(tensor.name), tensor.name))  # output2 before output10


READERS: dict[str, Callable[[bytes], list[Dumped]]] = {
    ".safetensors": read_safetensors,
    ".pb": read_protobuf,
    ".txt": read_text,
    ".csv": read_text,
    ".json": read_json,
}
"""The reader for each suffix. If a folder holds several of these kinds, only the first kind listed here is read."""
