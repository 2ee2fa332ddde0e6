"""The `codegen` command, which writes a stand-alone decoder for a model."""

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

_MAX_IMAGES = 200
_FALLBACK_PHOTO_SIZE = (480, 640)


def codegen(
    tensors: Annotated[
        list[str] | None,
        argument("Tensors of a frame that has some objects. Not needed with a pinned --model.", "TENSOR"),
    ] = None,
    model: ModelName = None,
    *,
    language: Annotated[str, choice("Language of the decoder", list(PRINTERS), "--language")],
    output: Annotated[
        str, option("Output folder for the decoder, its demo and its self-test.", "--output", "-o", metavar="DIR")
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

    It reads the tensors as decode does, and takes the same options. The frame becomes the decoder's self-test.

    Example: detectpp codegen output.npy --model yolov8 --language c -o decoder/
    """
    checks.choice("language", language, PRINTERS)
    options = model_keys(tensors or [], classes, space, filtering, storage, rows, anchors)
    decoder = Decoder(model, device=running.device, force=force, **options)
    forms = headerless.forms or decoder.candidates.raw_forms
    files = list_files(tensors or [], forms)
    guard = Guard([*inside(files), model, *decoder.candidates.files, *pictures.paths], overwrite)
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
    """Return the program for a pinned model file, which needs no frame."""
    spec = decoder.models[0]
    if not spec.pinned:
        raise InputError("give a frame's tensors, or as `model` a pinned file, which 'detectpp inspect -o' writes")
    if spec.pinned.is_dynamic:  # a decoder is for one size, which is that of the pinned tensors
        spec = with_options(spec, {"input_size": spec.input_size})
    assert spec.pinned
    outputs = [Output(tensor.name, tensor.shape, tensor.dtype) for tensor in spec.pinned.tensors]
    blanks = [arrays.stored("a tensor", np.zeros(tensor.shape, tensor.dtype)) for tensor in outputs]
    return Program(pinned.reading_of(spec, Frame(blanks, [tensor.name for tensor in outputs])), outputs)


def _from_frames(decoder: Decoder, frames: Iterator[FileFrame], pictures: Pictures) -> tuple[Program, Example]:
    """Decode the frames, and return the program and its self-test.

    The self-test is the image with the most objects, among the frames whose reading is proved.
    """
    best: tuple[Detections, int, FileFrame, Reading] | None = None
    images = 0
    for file in frames:
        with about(file.frame.source):
            results, reading = _decode_frame(decoder, file, partial(_photo_sizes, pictures, file, images))
        if decoder.has_proved(reading):
            for image, detections in enumerate(results):
                if not best or len(detections) > len(best[0]):
                    best = detections, image, file, reading
        images += len(results)
        if images >= _MAX_IMAGES:
            break
    if not best:
        raise InputError("no frame has shown how to read this model; give one with some objects in it")
    detections, image, file, reading = best
    if any(proved.choices != reading.choices for proved in decoder.proved_readings):
        raise InputError("the frames are of different models or exports; give those of one")
    outputs = outputs_of(file.frame, reading)
    with about(file.frame.source):
        program = Program(reading, outputs)
        photo = (
            detections.image_size
            or (program.mask and program.mask.only_photo)
            or reading.input_size
            or _FALLBACK_PHOTO_SIZE
        )
        detections = decoder.decode(file.frame, lambda batch: [photo] * batch).results[image]
    tensors = [
        np.array_split(np.ravel(tensor), program.batch)[image].astype(output.dtype)
        for tensor, output in zip(file.frame.tensors, outputs, strict=True)
    ]
    return program, Example(tensors, photo, detections)


def _decode_frame(decoder: Decoder, file: FileFrame, photos: Photos) -> Decoded:
    """Decode a frame. If normalised boxes need a photo size and none is given, use a fallback size.

    The generated code works for any size, so the choice affects only the self-test.
    """
    try:
        return decoder.decode(file.frame, photos)
    except InputError:
        with suppress(InputError):
            decoded = decoder.decode(file.frame, lambda batch: [size or _FALLBACK_PHOTO_SIZE for size in photos(batch)])
            if decoded.reading.needs_no_size:
                return decoded
        raise


def _photo_sizes(pictures: Pictures, file: FileFrame, first: int, batch: int) -> list[Size | None]:
    return [photo and photo.size for photo in pictures.photos(file.paths, first, batch)]
