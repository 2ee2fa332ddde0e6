"""`eval`."""

import json
import logging
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from detectpp.cli import console
from detectpp.cli.options import Running, Space, argument, choice, option
from detectpp.cli.pictures import on_photo
from detectpp.cli.stored import LabelFile, categories_of, named
from detectpp.comparison.truths import Annotations, read_truth
from detectpp.core import checks, skeleton
from detectpp.core.extras import needing
from detectpp.core.timing import stage, timed
from detectpp.errors import InputError, about
from detectpp.io.detections.records import Record, read_frames
from detectpp.io.files import name_of
from detectpp.models.labels import read_labels

log = logging.getLogger("detectpp")

_ROUNDING = 1e-9
_TASKS = ("boxes", "masks", "keypoints")
_HEADINGS = {"ap": "AP", "ap50": "AP50", "ap75": "AP75", "ap_small": "small", "ap_medium": "medium"}
_HEADINGS |= {"ap_large": "large", "ar": "AR"}


class _File(NamedTuple):
    name: str
    results: list[dict[str, Any]]
    image_ids: set[int | str]
    omits_empty_images: bool


def eval(
    detections: Annotated[list[str], argument("Files of jsonl, json, npy or COCO results.", "DETECTIONS")],
    truth: Annotated[
        str,
        option(
            "COCO annotations, a folder of YOLO labels, a data.yaml, or saved detections.",
            "--truth",
            metavar="TRUTH",
            show_default=False,
        ),
    ],
    max_drop: Annotated[
        float | None, option("Fail if AP falls by more, from the first file.", "--max-drop", metavar="0.02")
    ] = None,
    task: Annotated[str | None, choice("Score only these", _TASKS, "--task")] = None,
    all_images: Annotated[
        bool | None,
        option(
            "Score every annotated image, or only those that a file has.",
            "--all-images/--present-images",
            show_default=False,
        ),
    ] = None,
    sigmas: Annotated[
        str | None, option("Each keypoint's OKS sigma, unless they are COCO's 17.", "--sigmas", metavar="S,S,...")
    ] = None,
    labels: LabelFile = None,
    format: Annotated[str, choice("Of the report", ("table", "json"), "--format")] = "table",
    *,
    space: Space,
    running: Running,
) -> int:
    """Score detections by COCO AP, in all and for each class.

    Boxes are scored, and masks and keypoints where both sides have them. Each later file's change from the first
    is shown. All are scored on the same images: those that any of them has. COCO results cannot list an image without
    detections, so they are scored on all.

    Without labels, the float model's detections can be the truth. One file's AP then falls from 1.

    Example: detectpp eval int8.jsonl --truth float.jsonl --max-drop 0.1
    """
    checks.choice("format", format, ("table", "json"))
    task = task and checks.choice("task", task, _TASKS)
    spreads = checks.several("sigmas", sigmas, checks.positive) if sigmas else ()
    names = read_labels("labels", labels).names if labels else ()
    with needing("hotcoco", "eval"):
        from detectpp.comparison import accuracy

    most_drop = None if max_drop is None else checks.fraction("max_drop", max_drop)
    stored = [_records(path, running) for path in detections]
    known = read_truth(truth, [record for records in stored for record in records], names)
    if most_drop is not None and len(stored) == 1 and not known.detections:
        raise InputError("`max_drop` needs a first file to fall from, or saved detections as the `truth`")
    files = [_file(path, records, known, names, space) for path, records in zip(detections, stored, strict=True)]
    if all_images is None:
        all_images = bool(known.detections) or all(file.omits_empty_images for file in files)
    image_ids = set(known.album.by_id) if all_images else {each for file in files for each in file.image_ids}
    if not image_ids:
        raise InputError("there is no detection to say which images were run; to score them all, give `all_images`")
    _note_images(files, len(image_ids), all_images)
    with about(truth):
        annotations = accuracy.Truth(known.dataset, image_ids, is_capped=not known.detections)
        if known.counts_classes and not spreads and (counts := annotations.keypoint_counts - {len(skeleton.NAMES)}):
            spreads = (1 / min(counts),) * min(counts)  # as Ultralytics has them
        if task and task not in annotations.tasks:
            raise InputError(f"has no {task} for these images; choose another `task`")
    # A file without any detection shows no task, and scores 0 in each.
    held = {file.name: accuracy.tasks_in(file.results) for file in files if file.results}
    if lacking := [name for name, tasks in held.items() if task and task not in tasks]:
        raise InputError(f"{lacking[0]}: has no {task}; choose another `task`")
    tasks = [task] if task else [one for one in annotations.tasks if all(one in each for each in held.values())]

    figures: dict[str, list[dict[str, Any]]] = {}
    for one in tasks if held else tasks[:1]:
        with stage("score"):
            scored = (annotations.figures(file.results, one, spreads) for file in files)
            figures[one] = _with_changes(list(console.counted(scored, len(files), one, not running.quiet)))
    report: list[dict[str, Any]] = [
        {"source": file.name, "images": len(image_ids), "task": tasks[0], **figures[tasks[0]][at]}
        | {one: each[at] for one, each in figures.items() if one != tasks[0]}
        for at, file in enumerate(files)
    ]
    tables = (_tables(one, each, [file.name for file in files], len(image_ids)) for one, each in figures.items())
    text = "\n".join(tables)
    if most_drop is not None:
        for at, entry in enumerate(report):
            entry["drop"] = max(_drop(each, at) for each in figures.values())
            entry["passed"] = entry["drop"] <= most_drop + _ROUNDING
        worst = max(report, key=lambda entry: entry["drop"])
        verdict = "Passed" if worst["passed"] else "Failed"
        text += f"\n{verdict}: AP falls by up to {worst['drop']:.3f}, and {most_drop:g} is allowed.\n"
    console.say(json.dumps(report, indent=2) + "\n" if format == "json" else text)
    return int(not all(entry.get("passed", True) for entry in report))


def _drop(files: Sequence[dict[str, Any]], at: int) -> float:
    """Return how far a file's AP is below the first's, or below 1 if it is the only file."""
    start = files[0]["ap"] if len(files) > 1 else 1.0
    return 0.0 if files[at]["ap"] is None else float(start - files[at]["ap"])


def _records(path: str, running: Running) -> list[Record]:
    records = (record for frame in read_frames(path) for record in frame)
    return list(console.counted(timed("read", records), None, "images", not running.quiet))


def _file(path: str, records: list[Record], known: Annotations, names: tuple[str, ...], space: Space) -> _File:
    from detectpp.comparison.accuracy import results_of

    category_of = known.category_of(categories_of(known.album.categories))
    results: list[dict[str, Any]] = []
    image_ids: set[int | str] = set()
    if len(records) == 1 and not (records[0].found or records[0].source or records[0].found.canvas):
        return _File(name_of(path), results, image_ids, True)  # `[]`, which is how COCO results say nothing was found
    with about(name_of(path)):
        for record, photo in known.placed(records):
            assert photo.coco_id is not None
            if photo.coco_id in image_ids:
                raise InputError(f"has {photo.stem or photo.title} twice; expected one record for each annotated image")
            image_ids.add(photo.coco_id)
            if record.has_category_ids and not known.counts_classes:
                record = record.with_categories(known.album.categories)
            else:
                record = named(record, names or (_coco_names(known) if record.has_category_ids else ()))
            record = on_photo(record, known.photo_for(photo), space)
            known.check_space(record, photo)
            classes = zip(record.found.class_ids.tolist(), record.found.labels, strict=True)
            results += results_of(record, photo.coco_id, [category_of(*one, record) for one in classes])
    return _File(name_of(path), known.scorable(results), image_ids, any(each.omits_empty_images for each in records))


def _coco_names(known: Annotations) -> tuple[str, ...]:
    """Return COCO's names if the truth has its classes, for which results have COCO's own ids. Others keep theirs."""
    names = read_labels("labels", "coco").names
    return names if all(names[at : at + 1] == (name,) for at, name in known.album.categories.items()) else ()


def _note_images(files: Sequence[_File], scored: int, are_all: bool) -> None:
    for file in files:
        lacks = scored - len(file.image_ids)
        if lacks > 0 and not file.omits_empty_images:
            log.warning("%s lacks %d of the %d images, whose objects count as missed", file.name, lacks, scored)
        elif 2 * lacks > scored and are_all:
            message = "%s has detections in only %d of the %d images; if no others were run, give `present_images`"
            log.info(message, file.name, len(file.image_ids), scored)


def _with_changes(files: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each later file's figures, with their `change` from the first's."""

    def minus(later: Any, first: Any) -> Any:
        if isinstance(later, dict):
            return {key: minus(value, first[key]) for key, value in later.items()}
        return None if later is None else later - first

    return [files[0], *(one | {"change": minus(one, files[0])} for one in files[1:])]


def _tables(task: str, files: Sequence[dict[str, Any]], names: Sequence[str], images: int) -> str:
    def figure(value: float | None, sign: str = "") -> str:
        return "-" if value is None else f"{value:{sign}.3f}"

    keys = [key for key in _HEADINGS if key in files[0]]
    totals = []
    for name, one in zip(names, files, strict=True):
        totals.append([name, *(figure(one[key]) for key in keys)])
        if "change" in one:
            totals.append(["  change", *(figure(one["change"][key], "+") for key in keys)])
    classes = list(files[0]["classes"])
    if len(files) > 1:  # the classes that lost most come first
        classes.sort(key=lambda name: files[-1]["change"]["classes"][name])
    columns, rows = ["AP by class"], [[name] for name in classes]
    for source, one in zip(names, files, strict=True):
        columns += [f">{source}", *[">change"] * ("change" in one)]
        for name, row in zip(classes, rows, strict=True):
            row.append(figure(one["classes"][name]))
            if "change" in one:
                row.append(figure(one["change"]["classes"][name], "+"))
    heading = [f"{task} in {images} image{'s' * (images != 1)}", *(f">{_HEADINGS[key]}" for key in keys)]
    is_terminal = sys.stdout.isatty()
    return console.table(heading, totals, is_terminal) + "\n" + console.table(columns, rows, is_terminal)
