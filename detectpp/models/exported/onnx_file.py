"""An ONNX file's graph."""

from pathlib import Path
from typing import Any

from detectpp.core.extras import needing
from detectpp.core.vocabulary import Quant
from detectpp.errors import InputError
from detectpp.models.exported.graph import Graph, Port, shape_of
from detectpp.models.exported.metadata import literal


def read(path: Path) -> Graph:
    with needing("onnx", "reading an ONNX file"):
        import onnx
    data = path.read_bytes()
    try:
        model = onnx.load_model_from_string(data)
        weights = {tensor.name: tensor for tensor in model.graph.initializer}
        quant = _output_quant(model.graph, weights)
    except Exception as error:  # whose class depends on protobuf's version
        raise InputError("is not an ONNX model; check that the file is whole") from error
    inputs = [each for each in model.graph.input if each.name not in weights]  # old files list weights as inputs
    return Graph(
        tuple(map(_port, inputs)),
        tuple(_port(each)._replace(quant=quant.get(each.name)) for each in model.graph.output),
        {entry.key: literal(entry.value) for entry in model.metadata_props},
    )


def _port(value: Any) -> Port:
    import onnx

    tensor = value.type.tensor_type
    if not isinstance(value.name, str):  # protobuf hands over the bytes
        raise InputError("has a tensor whose name is not UTF-8 text; check that the file is whole")
    is_known = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
    return Port(
        value.name,
        shape_of(axis.dim_value for axis in tensor.shape.dim) if tensor.HasField("shape") else None,
        onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if is_known else None,
    )


def _output_quant(graph: Any, weights: dict[str, Any]) -> dict[str, Quant]:
    """Return the scale and zero point of each output that a QuantizeLinear node makes, if the file itself has them."""
    import onnx

    outputs, found = {each.name for each in graph.output}, {}
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and node.output[0] in outputs:
            tensors = [weights.get(name) for name in node.input[1:] if name]
            if all(each and each.data_location != onnx.TensorProto.EXTERNAL for each in tensors):
                numbers = list(map(onnx.numpy_helper.to_array, filter(None, tensors)))
                if all(each.size == 1 for each in numbers):
                    found[node.output[0]] = Quant(*(float(each.item()) for each in numbers))
    return found
