"""The `fit` command, which finds the model file that reproduces a framework's detections."""

from dataclasses import replace
from typing import Annotated

from detectpp.cli import console
from detectpp.cli.model_options import Classes, ModelName, TensorsPerFrame, model_keys
from detectpp.cli.options import Filtering, Headerless, Running, Space, Tensors, help_defaults, option
from detectpp.cli.pictures import Pictures, on_photo
from detectpp.core import checks
from detectpp.decoding.declared import as_declared
from detectpp.errors import InputError
from detectpp.fitting import search
from detectpp.fitting.closeness import Tolerance, usual_tolerance
from detectpp.fitting.examples import Example, example_of, paired
from detectpp.io.detections import records
from detectpp.io.files import STANDARD, Guard, Output
from detectpp.io.tensors import reader as tensor_files
from detectpp.io.tensors.headerless import RawForm
from detectpp.models import keys
from detectpp.models.candidates import CandidateModels, candidate_models
from detectpp.streams.dumps import read_frames_without_model

_PANEL = "Tolerances"


_FITTED = "fitted to the detections"


@help_defaults(
    **dict.fromkeys(("score_threshold", "iou_threshold", "nms", "agnostic", "clip", "multi_label"), _FITTED),
    **dict.fromkeys(("max_detections", "classes", "input_size", "resize"), _FITTED),
    model="every preset is tried",
)
def fit(
    tensors: Tensors,
    expect: Annotated[
        str,
        option(
            "Detections to reproduce, from the framework: jsonl, json, npy or COCO results.", "--expect", metavar="FILE"
        ),
    ],
    output: Annotated[
        str,
        option("Model file to write. Default: stdout.", "--output", "-o", metavar="MODEL.toml", show_default=False),
    ] = STANDARD,
    model: ModelName = None,
    *,
    classes: Classes,
    pictures: Pictures,
    space: Space,
    filtering: Filtering,
    quant: Annotated[
        list[str] | None,
        option(
            "Scale and zero point of integer tensors: one for all, or one each in any order.",
            metavar="SCALE,ZERO",
            panel="Reading",
        ),
    ] = None,
    headerless: Headerless,
    ignore: Annotated[
        str | None,
        option(
            "Tensors to ignore, by name or by position (from 1). Default: fit looks for an unused one.",
            metavar="TENSORS",
            panel="Reading",
        ),
    ] = None,
    tensors_per_frame: TensorsPerFrame = None,
    score_drift: Annotated[
        float | None,
        option(
            "Largest allowed difference from an expected score. Default: 0.006, or 0.03 for 8-bit tensors.",
            metavar="SCORE",
            panel=_PANEL,
        ),
    ] = None,
    box_drift: Annotated[
        float | None,
        option(
            "Largest allowed difference from an expected box corner. "
            "Default: one pixel of the photo or of the input, whichever is larger.",
            metavar="PIXELS",
            panel=_PANEL,
        ),
    ] = None,
    running: Running,
) -> None:
    """Find the model file that reproduces a framework's own detections.

    Give the tensors of a few photos, and the framework's detections for those photos. Options that you give are kept
    fixed, and --model is tried first. If nothing fits, nothing is written and the exit status is 1.

    Example: detectpp fit dumps/ --expect answers.jsonl --input-size 320 -o model.toml
    """
    if expect == STANDARD and STANDARD in tensors:
        raise InputError("the tensors and `expect` cannot both come from stdin; name a file for one")
    pixels = None if box_drift is None else checks.positive("box_drift", box_drift)
    score = None if score_drift is None else checks.positive("score_drift", checks.fraction("score_drift", score_drift))
    options = model_keys(tensors, classes, space, filtering) | {"quant": quant, "ignore": ignore}
    start = candidate_models(model, options) if model else None
    fixed_keys, start_specs = (start.options, start.specs) if start else (keys.checked(options), ())
    if any(spec.priors.table for spec in start_specs):
        raise InputError(f"{model} has a table of priors, which a fitted file cannot hold; leave out `model`")
    forms = headerless.forms or (start.raw_forms if start else [])
    files = tensor_files.list_files(tensors, forms)
    examples = _read_examples(files, forms, tensors_per_frame, expect, pictures, start)

    label_file = getattr(fixed_keys.get("labels"), "file", None)
    inputs = [*tensor_files.inside(files), expect, model, *pictures.paths, label_file, *(start.files if start else ())]
    with Output(output, Guard(inputs)) as model_file:
        result = search.fit(
            examples, fixed_keys, start_specs, Tolerance(score or usual_tolerance(examples).score, pixels)
        )
        model_file.write(result.text.encode())
    if output != STANDARD and not running.quiet:
        lines = [f"Wrote {output}. {result.summary}", *(f"- {note}" for note in result.notes)]
        console.say("".join(f"{console.respelled(line)}\n" for line in lines))


def _read_examples(
    files: list[str],
    forms: list[RawForm],
    tensors_per_frame: int | None,
    expect: str,
    pictures: Pictures,
    start: CandidateModels | None,
) -> list[Example]:
    """Read the frames and the expected detections, and pair each frame with its record and its photo."""
    answers = [pictures.identified(record) for frame in records.read_frames(expect) for record in frame]
    pictures.expect(files)
    examples = []
    frames = read_frames_without_model(files, forms, tensors_per_frame, len(answers))
    for index, (file, record) in enumerate(paired(frames, answers)):
        record_names_photo = record.photo_name and pictures.images  # then the tensor files may have any names
        photo = pictures.photo_of(record) if record_names_photo else pictures.photos(file.paths, index, 1)[0]
        declared = file._replace(frame=as_declared(file.frame, start.file if start else None))
        answer = on_photo(replace(record, mask_codes=()), photo, Space(), map_onto_photo=not record.is_from_rows)
        examples.append(example_of(declared, answer))
    return examples
