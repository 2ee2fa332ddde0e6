"""The `decode` and `region` commands, which turn tensors into boxes through one pipeline."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any

from detectpp import ops
from detectpp.cli import console
from detectpp.cli.model_options import Anchors, Classes, Force, ModelName, Rows, Storage, TensorsPerFrame, model_keys
from detectpp.cli.options import Filtering, Headerless, Running, Space, Tensors, help_defaults, option
from detectpp.cli.outputs import Outputs
from detectpp.cli.pictures import Pictures
from detectpp.core import arrays, checks
from detectpp.core.geometry import Size
from detectpp.core.timing import timed
from detectpp.core.vocabulary import Activation
from detectpp.decoder import Decoder
from detectpp.decoding.reading import Reading
from detectpp.errors import InputError, about
from detectpp.io.detections.records import Record
from detectpp.io.files import STANDARD, Guard, is_live, name_of
from detectpp.io.media import names
from detectpp.io.media.photos import Photo
from detectpp.io.tensors import reader as tensor_files
from detectpp.models.candidates import candidate_models
from detectpp.models.keys import checked
from detectpp.outputs.writers import tensor_output
from detectpp.streams.dumps import read_frames
from detectpp.streams.frames import FileFrame
from detectpp.tiling.tile_frames import TiledPhotos

Tiles = Annotated[
    str | None,
    option(
        "The tiles.json from `detectpp tiles`. Each frame is then one tile, and their detections are joined.",
        "--tiles",
        metavar="JSON",
        panel="The picture",
    ),
]


def decode(
    tensors: Tensors,
    model: ModelName = None,
    *,
    classes: Classes,
    pictures: Pictures,
    tiles: Tiles = None,
    space: Space,
    outputs: Outputs,
    filtering: Filtering,
    storage: Storage,
    rows: Rows,
    headerless: Headerless,
    tensors_per_frame: TensorsPerFrame = None,
    force: Force = False,
    anchors: Anchors,
    running: Running,
) -> None:
    """Turn any detector's tensors into boxes or a picture.

    An option overrides the model. Anything that neither gives is inferred from the tensors' shapes and values. Without
    --model, the model is identified too, if the values prove it. If the values contradict the model or an option,
    decoding stops with an error that suggests a fix.

    Example: detectpp decode output.npy --model yolov8 --image photo.jpg -o boxes.png
    """
    options = model_keys(tensors, classes, space, filtering, storage, rows, anchors)
    tiled = None
    if tiles is not None:  # `max_detections` is for the whole photo: on a tile, it could drop a piece of an object
        tiled = TiledPhotos(
            tiles,
            pictures.photo_named,
            outputs.boxes_only,
            checked({"max_detections": filtering.max_detections}).get("max_detections"),
        )
        options.pop("max_detections", None)
    decoder = Decoder(model, device=running.device, force=force, **options)
    inputs = [model, tiles]
    _run(decoder, tensors, inputs, tensors_per_frame, headerless, pictures, outputs, running, tiled)


@help_defaults(model="none, and then --anchors is required")
def region(
    tensors: Tensors,
    model: ModelName = None,
    *,
    classes: Classes,
    anchors: Anchors,
    activations: Annotated[
        bool,
        option("Write the region layer's output tensor instead of boxes.", "--activations", panel="Region layer only"),
    ] = False,
    num: Annotated[
        int | None, option("Number of anchors in a head. Default: the model's.", metavar="N", panel="Region layer only")
    ] = None,
    coords: Annotated[int, option("Number of coordinates in a box.", metavar="N", panel="Region layer only")] = 4,
    pictures: Pictures,
    space: Space,
    outputs: Outputs,
    filtering: Filtering,
    storage: Storage,
    headerless: Headerless,
    tensors_per_frame: TensorsPerFrame = None,
    force: Force = False,
    running: Running,
) -> None:
    """Turn anchor-based YOLO heads into boxes or a picture.

    Describe them with --model, or with --anchors, a --mask for each head, and --softmax or --logistic.

    Example: detectpp region head0.npy head1.npy --model yolov4-tiny --image photo.jpg -o boxes.png
    """
    options = model_keys(tensors, classes, space, filtering, storage, anchors)
    if activations:
        layer = _region_parameters(model, options, num) | {"coords": coords, "device": running.device}
        return _write_activations(tensors, layer, headerless, outputs)
    if not model and "anchors" not in options:
        raise InputError("the anchors are not known; give `model`, or `anchors`")
    decoder = Decoder(model, device=running.device, force=force, **options)
    (spec,) = decoder.models
    if not spec.has_anchors:
        raise InputError(f"{model} has no anchor heads; use `detectpp decode` for it")
    if coords != 4:
        checks.refuse("coords", coords, "4 for boxes; others need `activations`")
    if num not in (None, len(spec.anchors)):
        checks.refuse("num", num, f"{len(spec.anchors)}, the number of `anchors`")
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
    tiled: TiledPhotos | None = None,
) -> None:
    """Decode every frame, and write its records to the outputs. `count` is the number of tensors in a frame."""
    forms = headerless.forms or decoder.candidates.raw_forms
    files = tensor_files.list_files(paths, forms)
    sources = names.sources_for(files)
    if tiled:
        files = tiled.in_order(files, pictures.album.index)
    else:
        pictures.expect(files)
    inputs = [*tensor_files.inside(files), *other_inputs, *decoder.candidates.files, *pictures.paths, outputs.font]
    fills_terminal = sys.stdout.isatty() and STANDARD in (outputs.output or [STANDARD])
    with_progress = partial(console.with_progress, is_wanted=not running.quiet and not fills_terminal)
    with outputs.opened(Guard(inputs), pictures, any(map(is_live, files))) as write:
        first_image, same_model = 0, _SameModelCheck()
        for frame in read_frames(files, forms, decoder.candidates, count, with_progress):
            records: list[Record] = []
            source = sources[frame.paths[0]]
            try:
                with about(frame.frame.source):
                    if tiled:
                        records.extend(tiled.records(decoder, frame, source))
                    else:
                        records.extend(_records(decoder, frame, source, first_image, pictures, same_model))
            except InputError:
                if records:  # the photos that a batch completed before it failed
                    write(records)
                raise
            if records or not tiled:
                write(records)
            first_image += len(records)
        if tiled:
            tiled.check_ended()
        if (tiled and not tiled.are_named) or all(pictures.are_in_order([file]) for file in files):
            pictures.check_all_used(first_image)


class _SameModelCheck:
    """Checks that all frames are of one model. This catches an old result that was left among the dumps."""

    def __init__(self) -> None:
        self._first: Reading | None = None

    def check(self, reading: Reading) -> None:
        """Raise InputError if this reading is of another model than the first one."""
        first = self._first = self._first or reading
        if reading.binding.is_list and not first.binding.is_list:
            raise InputError(
                "holds finished detections, but the frames before it were a network's outputs; leave it out"
            )
        if reading.spec.name != first.spec.name:
            raise InputError(
                f"looks like {reading.spec.name}, but the frames before it like {first.spec.name}; "
                "decode each model's frames by themselves, or give `model`"
            )


def _records(
    decoder: Decoder, frame: FileFrame, source: str, first: int, pictures: Pictures, same_model: _SameModelCheck
) -> Iterator[Record]:
    """Decode one frame, and yield a record for each image. `first` is the number of its first image in the run."""
    photos: dict[int, Sequence[Photo | None]] = {}  # by the number of images, which the reading decides

    def sizes(batch: int) -> list[Size | None]:
        if batch not in photos:
            photos[batch] = pictures.photos(frame.paths, first, batch)
        return [photo and photo.size for photo in photos[batch]]

    results, reading = decoder.decode(frame.frame, sizes)
    if any(results) and not decoder.force:
        same_model.check(reading)
    for index, (detections, photo) in enumerate(zip(results, photos[len(results)], strict=True)):
        shown = photo.title if photo and pictures.are_in_order(frame.paths) else source
        yield Record(first + index, shown, detections, photo, reading.names)


def _region_parameters(name: str | None, options: dict[str, Any], num: int | None) -> dict[str, Any]:
    """Return the parameters of `ops.region`, from the options and the model, if there is one."""
    counts = {len(checks.items(mask)) for mask in options.get("mask", ())}
    layer = {"classes": options.get("classes"), "softmax": options.get("softmax"), "num": num}
    if name or "anchors" in options:
        model = candidate_models(name, options).specs[0]
        if not model.has_anchors:
            raise InputError(f"{name} has no region layer; expected a model with anchor heads")
        counts = {level.priors_per_cell for level in model.priors.levels}
        layer |= {"classes": model.usual_classes, "softmax": model.score.activation == Activation.SOFTMAX}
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


def _write_activations(paths: list[str], layer: dict[str, Any], headerless: Headerless, outputs: Outputs) -> None:
    """Run only the region layer on each tensor, and write the results."""
    if len(outputs.output or ()) > 1 or outputs.format not in (None, "npy"):
        raise InputError("`activations` writes one stream of .npy tensors; give at most one -o, and no `format`")
    files = tensor_files.list_files(paths, headerless.forms)
    guard = Guard(tensor_files.inside(files))
    with tensor_output((outputs.output or [STANDARD])[0], guard, any(map(is_live, files))) as write:
        for array, path in timed("read", tensor_files.read_arrays(files, headerless.forms)):
            with about(name_of(path)):
                result = ops.region(arrays.batched(array), **layer)
            write(result)
