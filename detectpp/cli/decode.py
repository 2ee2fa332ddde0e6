"""`decode` and `region`: tensors to boxes, through one pipeline."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from detectpp import arrays, checks, ops
from detectpp.cli import console
from detectpp.cli.model_options import Anchors, Classes, Families, ModelName, Storage, TensorsPerFrame, model_keys
from detectpp.cli.options import Filtering, Headerless, Running, Space, Tensors, option
from detectpp.cli.outputs import Outputs, tensor_output
from detectpp.cli.pictures import Pictures
from detectpp.decoder import Decoder
from detectpp.diagnosis import Watch
from detectpp.errors import InputError, about
from detectpp.frames import Frame, counter, frames
from detectpp.io import tensors as tensor_files
from detectpp.io.files import STANDARD, Guard, is_live, name_of
from detectpp.io.records import Record
from detectpp.models import maps
from detectpp.models.load import load_model
from detectpp.timing import timed


def decode(
    tensors: Tensors,
    model: ModelName = None,
    *,
    classes: Classes,
    pictures: Pictures,
    space: Space,
    outputs: Outputs,
    filtering: Filtering,
    storage: Storage,
    families: Families,
    headerless: Headerless,
    tensors_per_frame: TensorsPerFrame = None,
    anchors: Anchors,
    running: Running,
) -> None:
    """Turn any detector's tensors into boxes or a picture.

    An option overrides the model. What neither says is settled from the shapes and values, and so is the model
    itself, where they can tell.

    Example: detectpp decode output.npy --model yolov8 --image photo.jpg -o boxes.png
    """
    options = model_keys(tensors, classes, space, filtering, storage, families, anchors)
    decoder = Decoder(model, device=running.device, **options)
    inputs = [model, families.priors]
    _run(decoder, tensors, inputs, tensors_per_frame, headerless, pictures, outputs, running)


def region(
    tensors: Tensors,
    model: ModelName = None,
    *,
    classes: Classes,
    anchors: Anchors,
    activations: Annotated[
        bool, option("Write the region layer's own tensor, not boxes.", "--activations", panel="The layer alone")
    ] = False,
    num: Annotated[int | None, option("The number of anchors.", metavar="N", panel="The layer alone")] = None,
    coords: Annotated[int, option("The numbers in a box.", metavar="N", panel="The layer alone")] = 4,
    pictures: Pictures,
    space: Space,
    outputs: Outputs,
    filtering: Filtering,
    storage: Storage,
    headerless: Headerless,
    tensors_per_frame: TensorsPerFrame = None,
    running: Running,
) -> None:
    """Turn anchor-based YOLO heads into boxes or a picture.

    Describe them with --model, or with --anchors, a --mask for each head, and --softmax or --logistic.

    Example: detectpp region head0.npy head1.npy --model yolov4-tiny --image photo.jpg -o boxes.png
    """
    options = model_keys(tensors, classes, space, filtering, storage, anchors)
    if activations:
        layer = _layer(model, options, num) | {"coords": coords, "device": running.device}
        return _activate(tensors, layer, headerless, outputs)
    decoder = Decoder(model, device=running.device, family=None if model else "anchors", **options)
    (described,) = decoder.models
    if described.family != "anchors":
        raise InputError(f"{model} has no anchor heads; use `detectpp decode` for it")
    if coords != 4:
        checks.refuse("coords", coords, "4 for boxes; others need `activations`")
    if num not in (None, len(described.anchors)):
        checks.refuse("num", num, f"{len(described.anchors)}, the number of `anchors`")
    _run(decoder, tensors, [model], tensors_per_frame, headerless, pictures, outputs, running)


def _run(
    decoder: Decoder,
    paths: list[str],
    other_inputs: list[str | None],
    count: int | None,
    headerless: Headerless,
    pictures: Pictures,
    outputs: Outputs,
    running: Running,
) -> None:
    files = tensor_files.list_files(paths, bool(headerless.shape))
    labels = decoder.models[0].labels
    guard = Guard([*files, *other_inputs, labels.file if labels else None, *pictures.paths, outputs.font])
    fills_terminal = sys.stdout.isatty() and STANDARD in (outputs.output or [STANDARD])
    bundles = tensor_files.read_bundles(
        console.with_progress(files, not running.quiet and not fills_terminal), headerless.forms
    )
    with outputs.opened(guard, pictures, any(map(is_live, files))) as write:
        first, watch = 0, Watch()
        for frame in frames(timed("read", bundles), counter(decoder.models, count)):
            with about(frame.name):
                records = list(_records(decoder, frame, first, pictures, None if running.quiet else watch))
            write(records)
            first += len(records)


def _records(decoder: Decoder, frame: Frame, first: int, pictures: Pictures, watch: Watch | None) -> Iterator[Record]:
    tensors = [arrays.stored("a tensor", array) for array in frame.arrays]
    reading = decoder.reading(tensors)
    photos = pictures.photos(frame.paths, first, reading.search.batch)
    results = decoder(tensors, [photo.size for photo in photos if photo] or None)
    if watch:
        watch.look_at(frame.name, reading, decoder.inputs(tensors, reading), results)
    for at, (found, photo) in enumerate(zip(results, photos, strict=True)):
        yield Record(first + at, Path(frame.paths[0]).name, found, photo, reading.names)


def _layer(name: str | None, options: dict[str, Any], num: int | None) -> dict[str, Any]:
    """The parameters of `ops.region`, from the options and any model."""
    counts = {len(checks.items(mask)) for mask in options.get("mask", ())}
    layer = {"classes": options.get("classes"), "softmax": options.get("softmax"), "num": num}
    if name or "anchors" in options:
        model = load_model(name, options)
        if model.family != "anchors":
            raise InputError(f"{name} has no region layer; expected a model with anchor heads")
        counts = {len(level.anchors) for level in maps.levels(model)}
        layer |= {"classes": model.likely_classes, "softmax": bool(model.softmax)}
    if len(counts) > 1:
        raise InputError("the heads differ in their number of anchors; activate each on its own, with `num`")
    if counts and not (layer["softmax"] and num):
        layer["num"] = counts.pop()
    if layer["softmax"] is None:
        raise InputError("the class activation is not known; give `softmax` (YOLOv2), `logistic` (later), or `model`")
    if None in layer.values():
        raise InputError("`activations` needs `classes` and `num`, or `model`")
    if "quant" in options or options.get("values", "logits") != "logits":
        raise InputError("`activations` takes float logits; leave out `quant` and `values`")
    return layer | {"layout": options.get("layout", "auto")}


def _activate(paths: list[str], layer: dict[str, Any], headerless: Headerless, outputs: Outputs) -> None:
    if len(outputs.output or ()) > 1 or outputs.format not in (None, "npy"):
        raise InputError("`activations` writes one stream of .npy tensors; give at most one -o, and no `format`")
    files = tensor_files.list_files(paths, bool(headerless.shape))
    with tensor_output((outputs.output or [STANDARD])[0], Guard(files), any(map(is_live, files))) as write:
        for array, path in timed("read", tensor_files.read_arrays(files, headerless.forms)):
            with about(name_of(path)):
                result = ops.region(arrays.batched(array), **layer)
            write(result)
