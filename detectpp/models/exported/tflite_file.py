"""A TFLite (LiteRT) file's graph, and the metadata in the zip archive that may be appended to it."""

import io
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

from detectpp.core.vocabulary import Quant
from detectpp.errors import InputError
from detectpp.models.exported.graph import Graph, Port, shape_of
from detectpp.models.exported.metadata import literal
from detectpp.models.labels import parsing

_MOST_METADATA_BYTES = 2**24


def read(path: Path) -> Graph:
    import tflite  # type: ignore[import-untyped]

    data = path.read_bytes()
    if data[4:8] != b"TFL3":
        raise InputError("is not a TFLite model; check that the file is whole")
    types = {number: name.lower() for name, number in vars(tflite.TensorType).items() if name.isupper()}
    try:
        model = tflite.Model.GetRootAs(data)
        graph, aliases = model.Subgraphs(0), _aliases(model)
        inputs, outputs = (
            tuple(_port(graph.Tensors(int(at)), types)._replace(alias=aliases.get(at)) for at in places)
            for places in (graph.InputsAsNumpy(), graph.OutputsAsNumpy())
        )
    except (struct.error, AttributeError, IndexError, TypeError, ValueError) as error:  # flatbuffers checks nothing
        raise InputError("is a damaged TFLite model; check that the file is whole") from error
    return Graph(inputs, outputs, _metadata(data))


def _aliases(model: Any) -> dict[int, str]:
    """Return a name for each output of a last operator that is a custom one, such as the detection op."""
    graph = model.Subgraphs(0)
    last = graph.Operators(graph.OperatorsLength() - 1) if graph.OperatorsLength() else None
    if not last or not (code := model.OperatorCodes(last.OpcodeIndex()).CustomCode()):
        return {}
    return {int(tensor): code.decode() + (f":{at}" if at else "") for at, tensor in enumerate(last.OutputsAsNumpy())}


def _port(tensor: Any, types: dict[int, str]) -> Port:
    """An output of a custom operator has no shape until the model has run."""
    lengths = tensor.ShapeSignatureAsNumpy() if tensor.ShapeSignatureLength() else tensor.ShapeAsNumpy()
    stored, quant = tensor.Quantization(), None
    if stored and stored.ScaleLength() == stored.ZeroPointLength() == 1 and stored.Scale(0):
        quant = Quant(stored.Scale(0), stored.ZeroPoint(0))
    shape = shape_of(lengths) if tensor.ShapeLength() else None
    return Port((tensor.Name() or b"").decode(), shape, types.get(tensor.Type()), quant)


def _metadata(data: bytes) -> dict[str, Any]:
    """Ultralytics packs one file with a mapping in it. TensorFlow's own tools pack a file of labels."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return {}
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            texts = {
                member.filename: archive.read(member).decode("utf-8-sig")
                for member in archive.infolist()
                if member.filename.endswith((".txt", ".json")) and member.file_size < _MOST_METADATA_BYTES
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError("has damaged metadata; check that the file is whole") from error
    for text in texts.values():
        if isinstance(mapping := literal(text), dict):
            return mapping
    labels = [text for name, text in texts.items() if "label" in name.lower()]
    return {"names": parsing.from_lines(labels[0])} if labels else {}
