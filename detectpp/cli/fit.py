"""`fit`."""

from dataclasses import replace
from typing import Annotated

from detectpp.cli import console
from detectpp.cli.model_options import Classes, ModelName, TensorsPerFrame, model_keys
from detectpp.cli.options import Filtering, Headerless, Running, Space, Tensors, option
from detectpp.cli.pictures import Pictures, on_photo
from detectpp.core import checks
from detectpp.decoding.declared import as_declared
from detectpp.errors import InputError
from detectpp.fitting import search
from detectpp.fitting.closeness import Tolerance, usual_tolerance
from detectpp.fitting.examples import example_of, paired
from detectpp.io.detections import records
from detectpp.io.files import STANDARD, Guard, Output
from detectpp.io.tensors import reader as tensor_files
from detectpp.models import keys
from detectpp.models.candidates import candidate_models
from detectpp.streams.dumps import read_frames_without_model

_PANEL = "Tolerances"


def fit(
    tensors: Tensors,
    expect: Annotated[
        str, option("The framework's own detections: jsonl, json, npy or COCO results.", "--expect", metavar="FILE")
    ],
    output: Annotated[
        str,
        option(
            "The model file to write, in place of stdout.", "--output", "-o", metavar="MODEL.toml", show_default=False
        ),
    ] = STANDARD,
    model: ModelName = None,
    *,
    classes: Classes,
    pictures: Pictures,
    space: Space,
    filtering: Filtering,
    quant: Annotated[
        list[str] | None,
        option("Of integer tensors; once, or once for each, in any order.", metavar="SCALE,ZERO", panel="Reading"),
    ] = None,
    headerless: Headerless,
    ignore: Annotated[
        str | None, option("Spare tensors, by name or place. Or one is looked for.", metavar="NAME,3", panel="Reading")
    ] = None,
    tensors_per_frame: TensorsPerFrame = None,
    score_drift: Annotated[
        float | None, option("How far a score may be from the answer's.", metavar="SCORE", panel=_PANEL)
    ] = None,
    box_drift: Annotated[
        float | None,
        option("And a corner. By default, one pixel of the photo or the input.", metavar="PIXELS", panel=_PANEL),
    ] = None,
    running: Running,
) -> None:
    """Find the model file that reproduces a framework's own detections.

    Give the tensors of a few photos, and the detections that the framework makes of them. What you give as an option
    stays as given, and --model is tried first. If nothing fits, nothing is written and the exit status is 1.

    Example: detectpp fit dumps/ --expect answers.jsonl --input-size 320 -o model.toml
    """
    if expect == STANDARD and STANDARD in tensors:
        raise InputError("the tensors and `expect` cannot both come from stdin; name a file for one")
    pixels = None if box_drift is None else checks.positive("box_drift", box_drift)
    score = None if score_drift is None else checks.positive("score_drift", checks.fraction("score_drift", score_drift))
    options = model_keys(tensors, classes, space, filtering) | {"quant": quant, "ignore": ignore}
    start = candidate_models(model, options) if model else None
    known, starts = (start.options, start.specs) if start else (keys.checked(options), ())
    if any(spec.priors.table for spec in starts):
        raise InputError(f"{model} has a table of priors, which a fitted file cannot hold; leave out `model`")
    forms = headerless.forms or (start.raw_forms if start else [])
    files = tensor_files.list_files(tensors, forms)
    answers = [pictures.identified(record) for frame in records.read_frames(expect) for record in frame]

    pictures.expect(files)
    examples = []
    frames = read_frames_without_model(files, forms, tensors_per_frame, len(answers))
    for at, (file, record) in enumerate(paired(frames, answers)):
        is_named = record.photo_name and pictures.images  # where the files need not be
        photo = pictures.photo_of(record) if is_named else pictures.photos(file.paths, at, 1)[0]
        declared = file._replace(frame=as_declared(file.frame, start.file if start else None))
        examples.append(example_of(declared, on_photo(replace(record, mask_codes=()), photo, Space())))
    read = [*tensor_files.inside(files), expect, model, *pictures.paths, getattr(known.get("labels"), "file", None)]
    with Output(output, Guard([*read, *(start.files if start else ())])) as written:
        found = search.fit(examples, known, starts, Tolerance(score or usual_tolerance(examples).score, pixels))
        written.write(found.text.encode())
    if output != STANDARD and not running.quiet:
        lines = [f"Wrote {output}. {found.summary}", *(f"- {note}" for note in found.notes)]
        console.say("".join(f"{console.respelled(line)}\n" for line in lines))
