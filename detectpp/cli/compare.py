"""The `compare` command, which compares two sets of detections box by box."""

import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from detectpp.cli import console
from detectpp.cli.options import (
    STORED_SPACE_DEFAULTS,
    Headerless,
    Running,
    Space,
    argument,
    choice,
    help_defaults,
    option,
)
from detectpp.cli.outputs import Outputs
from detectpp.cli.pictures import Pictures
from detectpp.cli.stored import categories_of
from detectpp.comparison.boxes import KINDS, Match, Tolerances, match_boxes
from detectpp.comparison.images import Pairing, pair_images
from detectpp.core import checks
from detectpp.core.geometry import size_text
from detectpp.detections import Detections
from detectpp.drawing.colours import style_of
from detectpp.errors import InputError, about
from detectpp.io.detections.json_text import numbers
from detectpp.io.detections.records import Record, read_frames
from detectpp.io.files import STANDARD, Guard, name_of

log = logging.getLogger("detectpp")

_COLOURS = dict(zip(KINDS, [(150, 150, 150), (175, 82, 222), (255, 190, 0), (255, 59, 48), (0, 122, 255)], strict=True))
_PANEL = "Tolerances"
_NOTHING = Detections(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int32), [])


@help_defaults(**STORED_SPACE_DEFAULTS)
def compare(
    a: Annotated[str, argument("Reference detections: jsonl, json, npy or COCO results.", "A")],
    b: Annotated[str, argument("Detections to test against A.", "B")],
    match_iou: Annotated[
        float, option("Minimum IoU for two boxes to be paired as the same object.", metavar="IOU", panel=_PANEL)
    ] = 0.5,
    min_iou: Annotated[
        float, option("Minimum IoU of a pair. Below it, the pair has drifted.", metavar="IOU", panel=_PANEL)
    ] = 0.9,
    score_drift: Annotated[
        float, option("Largest allowed score difference in a pair.", metavar="SCORE", panel=_PANEL)
    ] = 0.05,
    keypoint_drift: Annotated[
        float,
        option(
            "Largest allowed keypoint distance in a pair, as a fraction of the box's size.",
            metavar="FRACTION",
            panel=_PANEL,
        ),
    ] = 0.05,
    ignore_below: Annotated[
        float, option("Score below which a missing or extra box is ignored.", metavar="SCORE", panel=_PANEL)
    ] = 0,
    allow: Annotated[
        int, option("Number of differences allowed before the exit status is 1.", metavar="N", min=0, panel=_PANEL)
    ] = 0,
    format: Annotated[str, choice("Report format", ("table", "json"), "--format", panel="Output")] = "table",
    output: Annotated[
        str | None,
        option(
            "Picture of the differences to write: a .png, a .jpg or a folder/.",
            "--output",
            "-o",
            metavar="FILE",
            panel="Output",
        ),
    ] = None,
    tensors: Annotated[
        bool, option("Compare tensors: A and B are files or folders of them.", "--tensors", panel="Tensors")
    ] = False,
    max_error: Annotated[
        float | None,
        option(
            "Largest allowed RMS error, as a fraction of A's RMS. "
            "Default: 0.05, but a detector's outputs are judged by their objects.",
            metavar="FRACTION",
            panel="Tensors",
        ),
    ] = None,
    model: Annotated[
        str | None,
        option(
            "Model that produced the tensors. Default: identified from A.",
            "--model",
            "-m",
            metavar="MODEL",
            panel="Tensors",
        ),
    ] = None,
    quant: Annotated[
        list[str] | None,
        option(
            "Scale and zero point of integer tensors: one for all, or one each. Default: fitted.",
            metavar="SCALE,ZERO",
            panel="Tensors",
        ),
    ] = None,
    *,
    headerless: Headerless,
    pictures: Pictures,
    space: Space,
    running: Running,
) -> int:
    """Compare two sets of detections, box by box, or two dumps, tensor by tensor.

    It reports boxes that are missing from B, extra in B, relabelled or drifted. If there are any, or if one side lacks
    an image, the exit status is 1. Images are paired by their source's name if possible, and otherwise by number.

    Example: detectpp compare float.jsonl int8.jsonl --min-iou 0.8 --image photo.jpg -o difference.png
    """
    limits = {"match_iou": match_iou, "min_iou": min_iou, "score_drift": score_drift, "ignore_below": ignore_below}
    limits["keypoint_drift"] = keypoint_drift
    tolerances = Tolerances(**{name: checks.fraction(name, value) for name, value in limits.items()})
    checks.choice("format", format, ("table", "json"))
    if a == b == STANDARD:
        raise InputError("A and B cannot both come from stdin; name a file for one")
    if tensors:
        from detectpp.cli.compare_tensors import Limits, compare_tensors

        if output or pictures.paths or allow or ignore_below or match_iou != Tolerances().match_iou:
            raise InputError("`tensors` has no picture and pairs no boxes; leave out the options for those")
        if max_error is not None:
            max_error = checks.not_negative("max_error", max_error)
        tensor_limits = Limits(max_error, tolerances)
        return compare_tensors((a, b), headerless.forms, quant or (), model, tensor_limits, format, running.quiet)
    if quant or model or headerless.shape or headerless.dtype:
        raise InputError("`model`, `quant`, `shape` and `dtype` describe dumps; to compare those, add `tensors`")
    report = _compare_detections((a, b), tolerances, allow, output, pictures, space, running)
    console.say(json.dumps(report, indent=2) + "\n" if format == "json" else _tables(report))
    return int(not report["passed"])


def _picture_output(output: str | None, pictures: Pictures) -> Outputs:
    """Return the output for the picture of the differences. It has no target if no picture was asked for."""
    if pictures.image and not output:
        raise InputError("to draw the difference on `image`, name the picture with -o, such as -o difference.png")
    drawing = Outputs([output] if output else [])
    if output and not drawing.are_pictures:
        raise InputError(f"{output}: -o names the picture, a .png, .jpg or folder/; redirect stdout to keep the report")
    return drawing


def _compare_detections(
    paths: tuple[str, str],
    tolerances: Tolerances,
    allow: int,
    output: str | None,
    pictures: Pictures,
    space: Space,
    running: Running,
) -> dict[str, Any]:
    """Compare two files of detections, draw the differences if there is an `output`, and return the report."""
    drawing = _picture_output(output, pictures)
    pairing = _pairing(*paths, pictures)
    images, all_matches = [], []
    with drawing.opened(Guard([*paths, *pictures.paths]), pictures, live=False) as draw:
        for pair in console.counted(pairing.pairs, len(pairing.pairs), "images", not running.quiet):
            a, b = _in_one_space(*pair, paths, pictures, space)
            matches = match_boxes(a, b, tolerances)
            differences = [_match_json(match, a.found, b.found) for match in matches if match.kind != "same"]
            images.append({"image": a.image, "source": a.source, **_summary(matches), "differences": differences})
            all_matches += matches
            draw([_as_picture(a, b.found, matches)] if output else [])
    unpaired = {
        key: [{"image": record.image, "source": record.source} for record in records]
        for key, records in (("only_in_a", pairing.only_in_a), ("only_in_b", pairing.only_in_b))
    }
    passed = sum(len(image["differences"]) for image in images) <= allow and not any(unpaired.values())
    return {"passed": passed, "overall": _summary(all_matches), **unpaired, "images": images}


def _read(path: str, pictures: Pictures) -> list[Record]:
    records = [record for frame in read_frames(path) for record in frame]
    with about(name_of(path)):
        return list(map(pictures.identified, records))


def _in_categories(records: list[Record], pictures: Pictures) -> list[Record]:
    """Return the records with their classes numbered as `--format coco` does, for comparison with COCO results."""
    categories, numbered = categories_of(pictures.album.categories), []
    for record in records:
        detections = record.found
        ids = [
            categories.of(class_id, label, record)
            for class_id, label in zip(detections.class_ids.tolist(), detections.labels, strict=True)
        ]
        numbered.append(replace(record, found=replace(detections, class_ids=np.array(ids, np.int32)), has_ids=True))
    return numbered


def _pairing(a: str, b: str, pictures: Pictures) -> Pairing:
    """Read the files A and B, and pair their images."""
    sides = [_read(path, pictures) for path in (a, b)]
    if any(records[0].coco_id is not None for records in sides):
        sides = [_in_categories(records, pictures) for records in sides]
    pairing = pair_images(*sides)
    if (pairing.only_in_a or pairing.only_in_b) and not pairing.by_source:
        log.warning("A and B share no source names, so images pair by number, and a gap shifts all that follow it")
    return pairing


def _in_one_space(
    record_a: Record, record_b: Record, paths: tuple[str, str], pictures: Pictures, space: Space
) -> tuple[Record, Record]:
    """Return two records of one image in the same pixels. Both get A's number and name, which select the photo."""
    identity: dict[str, Any] = {"image": record_a.image, "source": record_a.source or record_b.source}
    identity |= {"coco_id": record_a.coco_id, "photo_name": record_a.photo_name or record_b.photo_name}
    with about(name_of(paths[0])):
        record_a = pictures.placed(replace(record_a, **identity), space)
    with about(name_of(paths[1])):
        record_b = pictures.placed(replace(record_b, **identity), space)
    return _in_pixels_of(record_a, record_b.found), _in_pixels_of(record_b, record_a.found)


def _in_pixels_of(record: Record, other: Detections) -> Record:
    """Return the record in the same pixels as `other`. It is mapped to the photo if only `other` knows that size."""
    detections = record.found
    if other.image_size and not detections.image_size and detections.input_size and detections.resize:
        record = record.on_photo(other.image_size, detections.input_size, detections.resize)
        if other.is_clipped:
            record.found.clip()
    elif (
        detections.canvas
        and other.canvas not in (None, detections.canvas)
        and bool(detections.image_size) == bool(other.image_size)
    ):
        sizes = " and ".join(size_text(size) for size in (detections.canvas, other.canvas) if size)
        raise InputError(f"the boxes are in pictures of {sizes}; decode both for the same photo")
    return record


def _summary(matches: Sequence[Match]) -> dict[str, Any]:
    """Return the number of matches of each kind, and statistics of their IoU and drift."""
    ious = [match.iou for match in matches if match.iou is not None]
    drifts = np.nan_to_num([abs(match.score_drift) for match in matches if match.score_drift is not None], posinf=1)
    summary: dict[str, Any] = {kind: sum(match.kind == kind for match in matches) for kind in KINDS}
    figures = (np.mean(ious), min(ious), drifts.mean(), drifts.max()) if ious else (None,) * 4
    for name, figure in zip(("mean_iou", "min_iou", "mean_score_drift", "max_score_drift"), figures, strict=True):
        summary[name] = None if figure is None else round(float(figure), 6)
    if moves := [match.keypoint_drift for match in matches if match.keypoint_drift is not None]:
        summary["max_keypoint_drift"] = round(max(moves), 6)
    return summary


def _match_json(match: Match, a: Detections, b: Detections) -> dict[str, Any]:
    """Return one difference as it appears in the JSON report."""

    def row(detections: Detections, index: int | None) -> dict[str, Any] | None:
        if index is None:
            return None
        score, *box = numbers(np.append(detections.scores[index], detections.xyxy[index]))
        return {
            "class_id": int(detections.class_ids[index]),
            "label": detections.labels[index],
            "score": score,
            "box": box,
        }

    moved = {} if match.keypoint_drift is None else {"keypoint_drift": round(match.keypoint_drift, 6)}
    iou = match.iou and round(match.iou, 6)
    return {"kind": match.kind, "a": row(a, match.a), "b": row(b, match.b), "iou": iou, **moved}


def _as_picture(record: Record, b: Detections, matches: Sequence[Match]) -> Record:
    """Return a record to draw: B's boxes and those that only A has, coloured by the kind of match."""
    rows = [(record.found, match.a) if match.b is None else (b, match.b) for match in matches]
    parts = [_NOTHING, *(detections[index] for detections, index in rows)]
    labels = []
    for match, part in zip(matches, parts[1:], strict=True):
        old_label = f"{record.found.labels[match.a]} > " if match.kind == "relabelled" and match.a is not None else ""
        labels.append(part.labels[0] if match.kind == "same" else f"{match.kind}: {old_label}{part.labels[0]}")
    xyxy, scores, ids = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("xyxy", "scores", "class_ids")
    )
    angles = [part.obb for part in parts[1:] if part.obb is not None]
    obb = np.concatenate(angles) if angles and len(angles) == len(matches) else None
    return replace(
        record,
        found=Detections(xyxy, scores, ids, labels, obb=obb),
        other_rows=(),
        mask_codes=(),
        colours=[_COLOURS[match.kind] for match in matches],
    )


def _title(image: dict[str, Any]) -> str:
    source = image.get("source")
    return f"{image['image']} ({source})" if source and source != STANDARD else str(image["image"])


def _tables(report: dict[str, Any]) -> str:
    """Return the report as text: the differences, the totals, and the images that one side lacks."""
    has_keypoints = "max_keypoint_drift" in report["overall"]
    missing_images = "".join(
        console.plain(f"{side} lacks image {_title(image)}") + "\n"
        for side, key in (("B", "only_in_a"), ("A", "only_in_b"))
        for image in report[key]
    )
    parts = [_differences_table(report, has_keypoints), _totals_table(report, has_keypoints), missing_images]
    return "\n".join(filter(None, parts))


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _differences_table(report: dict[str, Any], has_keypoints: bool) -> str:
    columns = ["what", "image", "A", "B", ">IoU"]
    if has_keypoints:
        columns.append(">keypoint drift")
    rows = []
    for image in report["images"]:
        for difference in image["differences"]:
            a, b = difference["a"], difference["b"]
            captions = [f"{side['label']} {side['score']:.3f}" if side else "-" for side in (a, b)]
            row = [difference["kind"], _title(image), *captions, _figure(difference["iou"])]
            if has_keypoints:
                row.append(_figure(difference.get("keypoint_drift")))
            rows.append(row + [f"{value:.0f}" for value in (b or a)["box"]])
    styles = [style_of(_COLOURS[row[0]]) for row in rows]
    return console.table([*columns, ">x1", ">y1", ">x2", ">y2"], rows, sys.stdout.isatty(), styles=styles)


def _totals_table(report: dict[str, Any], has_keypoints: bool) -> str:
    """Return a table with a row for all images, after one for each image that differs if there are several images."""
    headings = {"mean_iou": ">mean IoU", "min_iou": ">min IoU", "max_score_drift": ">drift"}
    if has_keypoints:
        headings["max_keypoint_drift"] = ">keypoint drift"
    images = report["images"]
    summaries = [image for image in images if image["differences"]] if len(images) > 1 else []
    summaries.append({"image": f"all {len(images)}", **report["overall"]})
    rows = [
        (_title(summary), *(summary[kind] for kind in KINDS), *(_figure(summary.get(key)) for key in headings))
        for summary in summaries
    ]
    return console.table(("image", *(f">{kind}" for kind in KINDS), *headings.values()), rows, sys.stdout.isatty())
