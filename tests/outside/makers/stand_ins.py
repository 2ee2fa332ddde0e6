"""Stand-ins for the parts of a framework that come before its post-processing."""

import os
import runpy
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch


class UnusedModule(ModuleType):
    """An import hook for modules that a judge imports, and that its post-processing never calls."""

    NAMES = ("boto", "data_gradients", "mmcv._ext", "onnxsim", "skimage", "sklearn", "sounddevice", "tensorrt")

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return MagicMock()

    @classmethod
    def find_spec(cls, name, *_):
        return ModuleSpec(name, cls, is_package=True) if name.startswith(cls.NAMES) else None

    @classmethod
    def create_module(cls, spec):
        return cls(spec.name)

    @staticmethod
    def exec_module(module):
        pass


class Fixed(torch.nn.Module):
    """A layer that always returns one output."""

    def __init__(self, output):
        super().__init__()
        self.output = output

    def forward(self, *_):
        return self.output


def fixed_layers(maps):
    """Return a `Fixed` layer for each map."""
    return torch.nn.ModuleList(Fixed(torch.tensor(level)) for level in maps)


def features(grids):
    """Return empty feature maps, from which a head reads only the sizes of its grids."""
    return [torch.zeros(1, 1, *grid) for grid in grids]


def blank_photo(size):
    """Return a black photo of this (height, width)."""
    return np.zeros((*size, 3), np.uint8)


def installed(package):
    """Return the package's name and its installed version."""
    return f"{package} {version(package)}"


def upstream_path(path):
    """Return the place of a file in the folder of upstream sources, which $UPSTREAM names."""
    return Path(os.environ["UPSTREAM"], path)


def upstream_module(path):
    """Run one upstream Python file, and return its names."""
    return SimpleNamespace(**runpy.run_path(str(upstream_path(path))))


def tflite_model(tensors, operators, inputs, outputs):
    """Return the bytes of a TFLite model of float tensors.

    A tensor is a shape, or an array if it is constant. An operator is its code, inputs, outputs and custom options.
    The code of a custom operator is its name. Tensors are referred to by their places.
    """
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [], inputs, outputs
    for index, source in enumerate(tensors):
        tensor, buffer = schema.TensorT(), schema.BufferT()
        if isinstance(source, np.ndarray):
            buffer.data = np.frombuffer(source.astype(np.float32).tobytes(), np.uint8)
        tensor.name, tensor.shape, tensor.buffer = str(index), list(getattr(source, "shape", source)), index + 1
        graph.tensors.append(tensor)
        model.buffers.append(buffer)
    for index, (kind, operands, results, options) in enumerate(operators):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        if isinstance(kind, str):
            code.customCode, kind = kind, schema.BuiltinOperator.CUSTOM
            operator.customOptions = np.frombuffer(options, np.uint8)
        code.builtinCode = code.deprecatedBuiltinCode = kind
        operator.opcodeIndex, operator.inputs, operator.outputs = index, operands, results
        model.operatorCodes.append(code)
        graph.operators.append(operator)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
