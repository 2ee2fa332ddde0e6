"""The `eval` command, which scores detections by COCO AP."""

import json
import logging
import sys
from collections.abc import Collection, Mapping, Sequence
from importlib import import_module
from typing import Annotated, Any, NamedTuple

from detectpp.cli import console
from detectpp.cli.options import STORED_SPACE_DEFAULTS, Running, Space, argument, choice, help_defaults, option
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


_Figures = dict[str, list[dict[str, Any]]]
"""For each task, the AP figures of each file."""


class _File(NamedTuple):
    """One file of detections, converted to COCO results."""

    name: str
    results: list[dict[str, Any]]
    image_ids: set[int | str]
    omits_empty_images: bool


@help_defaults(**STORED_SPACE_DEFAULTS)
def eval(
    detections: Annotated[list[str], argument("Files of detections: jsonl, json, npy or COCO results.", "DETECTIONS")],
    truth: Annotated[
        str,
        option(
            "Ground truth: COCO annotations, a folder of YOLO labels, a data.yaml, or saved detections.",
            "--truth",
            metavar="TRUTH",
            show_default=False,
        ),
    ],
    max_drop: Annotated[
        float | None,
        option(
            "Largest allowed drop in AP from the first file, from 0 to 1. A larger one gives exit status 1. "
            "Default: no limit.",
            "--max-drop",
            metavar="AP",
        ),
    ] = None,
    task: Annotated[
        str | None, choice("What to score", _TASKS, "--task", default="all that the truth and every file have")
    ] = None,
    all_images: Annotated[
        bool | None,
        option(
            "Score every annotated image, or only those in the files. "
            "Default: every image if the files are COCO results or npy, or the truth is saved detections.",
            "--all-images/--present-images",
            show_default=False,
        ),
    ] = None,
    sigmas: Annotated[
        str | None,
        option("OKS sigma of each keypoint. Default: COCO's, for its 17 keypoints.", "--sigmas", metavar="S,S,..."),
    ] = None,
    labels: LabelFile = None,
    format: Annotated[str, choice("Report format", ("table", "json"), "--format")] = "table",
    *,
    space: Space,
    running: Running,
) -> int:
    """Score detections by COCO AP, in all and for each class.

    It scores boxes, and also masks and keypoints if both sides have them. With several files, it shows each file's
    change from the first. All files are scored on the same images: those that any of them has. COCO results cannot
    list an image without detections, so they are scored on all annotated images.

    If you have no annotations, use the float model's detections as the truth. A single file's drop is then 1 - AP.

    Example: detectpp eval int8.jsonl --truth float.jsonl --max-drop 0.1
    """
    checks.choice("format", format, ("table", "json"))
    task = task and checks.choice("task", task, _TASKS)
    oks_sigmas = checks.several("sigmas", sigmas, checks.positive) if sigmas else ()
    names = read_labels("labels", labels).names if labels else ()
    with needing("hotcoco", "eval"):
        import_module("detectpp.comparison.accuracy")  # fail early if the extra is not installed

    if max_drop is not None:
        max_drop = checks.fraction("max_drop", max_drop)
    stored = [_records(path, running) for path in detections]
    annotations = read_truth(truth, [record for records in stored for record in records], names)
    if max_drop is not None and len(stored) == 1 and not annotations.detections:
        raise InputError("`max_drop` needs a first file to fall from, or saved detections as the `truth`")
    files = [_file(path, records, annotations, names, space) for path, records in zip(detections, stored, strict=True)]
    image_ids = _images_to_score(files, annotations, all_images)
    figures = _score(files, annotations, truth, image_ids, task, oks_sigmas, running)
    return _print_report(figures, [file.name for file in files], len(image_ids), max_drop, format)


def _images_to_score(files: Sequence[_File], annotations: Annotations, all_images: bool | None) -> set[int | str]:
    """Return the ids of the images on which every file is scored."""
    if all_images is None:
        all_images = bool(annotations.detections) or all(file.omits_empty_images for file in files)
    if all_images:
        image_ids = set(annotations.album.by_id)
    else:
        image_ids = {image_id for file in files for image_id in file.image_ids}
    if not image_ids:
        raise InputError("there is no detection to say which images were run; to score them all, give `all_images`")
    _note_images(files, len(image_ids), all_images)
    return image_ids


def _score(
    files: Sequence[_File],
    annotations: Annotations,
    truth_path: str,
    image_ids: set[int | str],
    task: str | None,
    sigmas: tuple[float, ...],
    running: Running,
) -> _Figures:
    """Score each file in `task`, or in every task that the truth and the files share."""
    from detectpp.comparison import accuracy

    with about(truth_path):
        truth = accuracy.Truth(annotations.dataset, image_ids, is_capped=not annotations.detections)
        if annotations.counts_classes and not sigmas and (counts := truth.keypoint_counts - {len(skeleton.NAMES)}):
            sigmas = (1 / min(counts),) * min(counts)  # Ultralytics' default
        if task and task not in truth.tasks:
            raise InputError(f"has no {task} for these images; choose another `task`")
    # A file without any detection does not limit the tasks. It scores 0 in each.
    tasks_by_file = {file.name: accuracy.tasks_in(file.results) for file in files if file.results}
    figures = {}
    for name in _tasks_to_score(task, truth.tasks, tasks_by_file):
        with stage("score"):
            scored = (truth.figures(file.results, name, sigmas) for file in files)
            figures[name] = _with_changes(list(console.counted(scored, len(files), name, not running.quiet)))
    return figures


def _tasks_to_score(
    task: str | None, truth_tasks: Sequence[str], tasks_by_file: Mapping[str, Collection[str]]
) -> Sequence[str]:
    """Return the task that was asked for, or else the tasks of the truth that every file has."""
    if task:
        for name, tasks in tasks_by_file.items():
            if task not in tasks:
                raise InputError(f"{name}: has no {task}; choose another `task`")
        return [task]
    if not tasks_by_file:
        return truth_tasks[:1]
    return [name for name in truth_tasks if all(name in tasks for tasks in tasks_by_file.values())]


def _print_report(figures: _Figures, names: Sequence[str], images: int, max_drop: float | None, format: str) -> int:
    """Print the figures of the files with these names, and return the exit status."""
    main_task, *other_tasks = figures
    report: list[dict[str, Any]] = [
        {"source": name, "images": images, "task": main_task, **figures[main_task][index]}
        | {task: figures[task][index] for task in other_tasks}
        for index, name in enumerate(names)
    ]
    text = "\n".join(_tables(task, by_file, names, images) for task, by_file in figures.items())
    if max_drop is not None:
        for index, entry in enumerate(report):
            entry["drop"] = max(_drop(by_file, index) for by_file in figures.values())
            entry["passed"] = entry["drop"] <= max_drop + _ROUNDING
        worst = max(report, key=lambda entry: entry["drop"])
        verdict = "Passed" if worst["passed"] else "Failed"
        text += f"\n{verdict}: AP falls by up to {worst['drop']:.3f}, and {max_drop:g} is allowed.\n"
    console.say(json.dumps(report, indent=2) + "\n" if format == "json" else text)
    return int(not all(entry.get("passed", True) for entry in report))


def _drop(files: Sequence[dict[str, Any]], index: int) -> float:
    """Return how far a file's AP is below the first's, or below 1 if it is the only file."""
    start = files[0]["ap"] if len(files) > 1 else 1.0
    return 0.0 if files[index]["ap"] is None else float(start - files[index]["ap"])


def _records(path: str, running: Running) -> list[Record]:
    records = (record for frame in read_frames(path) for record in frame)
    return list(console.counted(timed("read", records), None, "images", not running.quiet))


def _file(path: str, records: list[Record], annotations: Annotations, names: tuple[str, ...], space: Space) -> _File:
    """Pair a file's records with the annotated images, and convert them to COCO results."""
    from detectpp.comparison.accuracy import results_of

    category_of = annotations.category_of(categories_of(annotations.album.categories))
    results: list[dict[str, Any]] = []
    image_ids: set[int | str] = set()
    if len(records) == 1 and not (records[0].found or records[0].source or records[0].found.canvas):
        return _File(name_of(path), results, image_ids, True)  # `[]`, which is how COCO results say nothing was found
    with about(name_of(path)):
        for record, photo in annotations.placed(records):
            assert photo.coco_id is not None
            if photo.coco_id in image_ids:
                raise InputError(f"has {photo.stem or photo.title} twice; expected one record for each annotated image")
            image_ids.add(photo.coco_id)
            if record.has_category_ids and not annotations.counts_classes:
                record = record.with_categories(annotations.album.categories)
            else:
                record = named(record, names or (_coco_names(annotations) if record.has_category_ids else ()))
            record = on_photo(record, annotations.photo_for(photo), space)
            annotations.check_space(record, photo)
            classes = zip(record.found.class_ids.tolist(), record.found.labels, strict=True)
            results += results_of(
                record, photo.coco_id, [category_of(class_id, label, record) for class_id, label in classes]
            )
    return _File(
        name_of(path), annotations.scorable(results), image_ids, any(record.omits_empty_images for record in records)
    )


def _coco_names(annotations: Annotations) -> tuple[str, ...]:
    """Return COCO's class names if the truth has exactly those classes, numbered from 0. Otherwise return no names.

    COCO results for such a truth use COCO's own category ids, which have gaps.
    """
    names = read_labels("labels", "coco").names
    return (
        names
        if all(names[index : index + 1] == (name,) for index, name in annotations.album.categories.items())
        else ()
    )


def _note_images(files: Sequence[_File], scored: int, are_all: bool) -> None:
    """Log a message for each file that lacks some of the scored images."""
    for file in files:
        missing = scored - len(file.image_ids)
        if missing > 0 and not file.omits_empty_images:
            log.warning("%s lacks %d of the %d images, whose objects count as missed", file.name, missing, scored)
        elif 2 * missing > scored and are_all:
            message = "%s has detections in only %d of the %d images; if no others were run, give `present_images`"
            log.info(message, file.name, len(file.image_ids), scored)


def _with_changes(files: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the figures of the files. Each file after the first also gets its `change` from the first."""

    def minus(later: Any, first: Any) -> Any:
        if isinstance(later, dict):
            return {key: minus(value, first[key]) for key, value in later.items()}
        return None if later is None else later - first

    return [files[0], *(figures | {"change": minus(figures, files[0])} for figures in files[1:])]


def _tables(task: str, files: Sequence[dict[str, Any]], names: Sequence[str], images: int) -> str:
    """Return two tables for one task: the overall figures, and the AP of each class."""

    def figure(value: float | None, sign: str = "") -> str:
        return "-" if value is None else f"{value:{sign}.3f}"

    keys = [key for key in _HEADINGS if key in files[0]]
    totals = []
    for name, figures in zip(names, files, strict=True):
        totals.append([name, *(figure(figures[key]) for key in keys)])
        if "change" in figures:
            totals.append(["  change", *(figure(figures["change"][key], "+") for key in keys)])
    classes = list(files[0]["classes"])
    if len(files) > 1:  # the classes that lost most come first
        classes.sort(key=lambda name: files[-1]["change"]["classes"][name])
    columns, rows = ["AP by class"], [[name] for name in classes]
    for source, figures in zip(names, files, strict=True):
        columns.append(f">{source}")
        if "change" in figures:
            columns.append(">change")
        for name, row in zip(classes, rows, strict=True):
            row.append(figure(figures["classes"][name]))
            if "change" in figures:
                row.append(figure(figures["change"]["classes"][name], "+"))
    heading = [f"{task} in {images} {'image' if images == 1 else 'images'}", *(f">{_HEADINGS[key]}" for key in keys)]
    is_terminal = sys.stdout.isatty()
    return console.table(heading, totals, is_terminal) + "\n" + console.table(columns, rows, is_terminal)
