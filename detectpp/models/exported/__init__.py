"""What an export's own files say of its model. The model is never run, and weights in other files are never opened.

Each format has a reader that returns a `Graph`. `facts` turns that into an `ExportFile`, which is all that the rest of
detectpp sees.
"""

import os
from importlib import import_module
from pathlib import Path

from detectpp.errors import InputError, about, naming_keys
from detectpp.models.exported import metadata
from detectpp.models.exported.facts import ExportFile, facts_of
from detectpp.models.exported.graph import Graph

_READERS = {".onnx": "onnx_file", ".tflite": "tflite_file", ".xml": "openvino_file"}
"""Each is imported when it is needed."""
_METADATA = "metadata.yaml"
SUFFIXES = (*_READERS, ".yaml", ".yml")


def has_export_suffix(source: str | os.PathLike[str]) -> bool:
    return Path(source).suffix.lower() in SUFFIXES


def read_export(source: str | os.PathLike[str]) -> ExportFile:
    """Read a graph, Ultralytics' metadata, or a folder that holds them."""
    with about(source):
        path = _main_file(Path(source)) if Path(source).is_dir() else Path(source)
    with about(path), naming_keys():
        reader = _READERS.get(path.suffix.lower())
        if reader is None:
            graph = Graph(metadata=metadata.read_yaml(path))
        else:
            graph = import_module(f"{__name__}.{reader}").read(path)
            if not graph.outputs:
                raise InputError("is a graph without outputs; check that the file is whole")
    beside, paths = path.with_name(_METADATA), [path]
    if "task" not in graph.metadata and beside.is_file():
        with about(beside), naming_keys():
            graph = graph._replace(metadata={**graph.metadata, **metadata.read_yaml(beside)})
        paths.append(beside)
    with about(path), naming_keys():
        return facts_of(graph, paths)


def _main_file(folder: Path) -> Path:
    """Return a folder's one graph. Of several, only the metadata that they share is sure to hold."""
    graphs = sorted(file for file in folder.iterdir() if file.suffix.lower() in _READERS and file.name[0] != ".")
    if len(graphs) == 1:
        return graphs[0]
    if (folder / _METADATA).is_file():
        return folder / _METADATA
    if graphs:
        raise InputError(f"holds {len(graphs)} models, such as {graphs[0].name} and {graphs[1].name}; name one")
    raise InputError(f"holds no {', '.join(_READERS)} or {_METADATA} file; expected the folder that an export made")
