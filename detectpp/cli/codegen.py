"""`codegen`: writes a stand-alone decoder for a model."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated

import numpy as np

from detectpp.cli import console
from detectpp.cli.model_options import Anchors, Classes, Force, ModelName, Rows, Storage, TensorsPerFrame, model_keys
from detectpp.cli.options import Filtering, Headerless, Overwrite, Running, Space, argument, choice, option
from detectpp.cli.pictures import Pictures
from detectpp.codegen.folder import write_folder
from detectpp.codegen.formulas.fields import Output
from detectpp.codegen.languages import PRINTERS
from detectpp.codegen.program import Program, outputs_of
from detectpp.codegen.project import Example, files_of
from detectpp.core import arrays, checks
from detectpp.core.geometry import Size
from detectpp.decoder import Decoded, Decoder, Photos
from detectpp.decoding import pinned
from detectpp.decoding.frame import Frame
from detectpp.decoding.reading import Reading
from detectpp.detections import Detections
from detectpp.errors import InputError, about
from detectpp.io.files import Guard
from detectpp.io.tensors.reader import inside, list_files
from detectpp.models.load import with_options
from detectpp.streams.dumps import read_frames
from detectpp.streams.frames import FileFrame

log = logging.getLogger("detectpp")

_MOST_IMAGES = 200
_ANY_PHOTO = (480, 640)


def codegen(
    tensors: Annotated[
        list[str] | None, argument("A frame with some objects in it. A pinned --model needs none.", "TENSOR")
    ] = None,
    model: ModelName = None,
    *,
    language: Annotated[str, choice("What to write it in", list(PRINTERS), "--language")],
    output: Annotated[
        str, option("The folder for the decoder, its demo and its self-test.", "--output", "-o", metavar="DIR")
    ],
    overwrite: Overwrite = False,
    classes: Classes,
    pictures: Pictures,
    space: Space,
    filtering: Filtering,
    storage: Storage,
    rows: Rows,
    headerless: Headerless,
    tensors_per_frame: TensorsPerFrame = None,
    force: Force = False,
    anchors: Anchors,
    running: Running,
) -> None:
    """Write a small decoder in C, JavaScript or Python that needs no detectpp.

    The model is worked out as by decode, with the same options. The frame becomes a self-test.

    Example: detectpp codegen output.npy --model yolov8 --language c -o decoder/
    """
    checks.choice("language", language, PRINTERS)
    options = model_keys(tensors or [], classes, space, filtering, storage, rows, anchors)
    decoder = Decoder(model, device=running.device, force=force, **options)
    forms = headerless.forms or decoder.candidates.raw_forms
    files = list_files(tensors or [], forms)
    guard = Guard([*inside(files), model, rows.priors, *decoder.candidates.files, *pictures.paths], overwrite)
    if files:
        pictures.expect(files)
        frames = read_frames(files, forms, decoder.candidates, tensors_per_frame)
        program, example = _from_frames(decoder, frames, pictures)
    else:
        program, example = _from_pinned_file(decoder), None
    if program.photo_limit:
        log.warning("the decoder takes only some photos: %s", program.photo_limit)
    write_folder(output, dict(files_of(program, language, example)), guard)
    if not running.quiet:
        console.say(f"Wrote the decoder into {output}. Its README.md says how to run and test it.\n")


def _from_pinned_file(decoder: Decoder) -> Program:
    spec = decoder.models[0]
    if not spec.pinned:
        raise InputError("give a frame's tensors, or as `model` a pinned file, which 'detectpp inspect -o' writes")
    if spec.pinned.is_dynamic:  # a decoder is for one size, which is that of the pinned tensors
        spec = with_options(spec, {"input_size": spec.input_size})
    assert spec.pinned
    outputs = [Output(each.name, each.shape, each.dtype) for each in spec.pinned.tensors]
    blanks = [arrays.stored("a tensor", np.zeros(each.shape, each.dtype)) for each in outputs]
    return Program(pinned.reading_of(spec, Frame(blanks, [each.name for each in outputs])), outputs)


def _from_frames(decoder: Decoder, frames: Iterator[FileFrame], pictures: Pictures) -> tuple[Program, Example]:
    """Decode the frames, and take the image with most objects among those that prove their reading."""
    best: tuple[Detections, int, FileFrame, Reading] | None = None
    images = 0
    for file in frames:
        with about(file.frame.source):
            results, reading = _decoded(decoder, file, partial(_photo_sizes, pictures, file, images))
        for image, found in enumerate(results if decoder.has_proved(reading) else ()):
            if not best or len(found) > len(best[0]):
                best = found, image, file, reading
        if (images := images + len(results)) >= _MOST_IMAGES:
            break
    if not best:
        raise InputError("no frame has shown how to read this model; give one with some objects in it")
    found, image, file, reading = best
    if any(each.choices != reading.choices for each in decoder.proved_readings):
        raise InputError("the frames are of different models or exports; give those of one")
    outputs = outputs_of(file.frame, reading)
    with about(file.frame.source):
        program = Program(reading, outputs)
        photo = found.image_size or (program.mask and program.mask.only_photo) or reading.input_size or _ANY_PHOTO
        found = decoder.decode(file.frame, lambda batch: [photo] * batch).results[image]
    tensors = [
        np.array_split(np.ravel(tensor), program.batch)[image].astype(own.dtype)
        for tensor, own in zip(file.frame.tensors, outputs, strict=True)
    ]
    return program, Example(tensors, photo, found)


def _decoded(decoder: Decoder, file: FileFrame, photos: Photos) -> Decoded:
    """Decode a frame. Boxes in fractions need some photo to lie on, though the generated code takes any."""
    try:
        return decoder.decode(file.frame, photos)
    except InputError:
        with suppress(InputError):
            decoded = decoder.decode(file.frame, lambda batch: [size or _ANY_PHOTO for size in photos(batch)])
            if decoded.reading.needs_no_size:
                return decoded
        raise


def _photo_sizes(pictures: Pictures, file: FileFrame, first: int, batch: int) -> list[Size | None]:
    return [photo and photo.size for photo in pictures.photos(file.paths, first, batch)]
