"""`compare`."""

import json
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from detectpp.cli import console
from detectpp.cli.options import Headerless, Running, Space, argument, choice, option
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


def compare(
    a: Annotated[str, argument("What is trusted: detections as jsonl, json, npy or COCO results.", "A")],
    b: Annotated[str, argument("What is under test.", "B")],
    match_iou: Annotated[
        float, option("Boxes that overlap less are different objects.", metavar="IOU", panel=_PANEL)
    ] = 0.5,
    min_iou: Annotated[float, option("A pair that overlaps less has drifted.", metavar="IOU", panel=_PANEL)] = 0.9,
    score_drift: Annotated[float, option("As has one whose scores differ more.", metavar="SCORE", panel=_PANEL)] = 0.05,
    keypoint_drift: Annotated[
        float, option("Or whose keypoints move more, over its size.", metavar="SHARE", panel=_PANEL)
    ] = 0.05,
    ignore_below: Annotated[
        float, option("Pass over lone boxes with a lower score.", metavar="SCORE", panel=_PANEL)
    ] = 0,
    allow: Annotated[int, option("How many differences still pass.", metavar="N", min=0, panel=_PANEL)] = 0,
    format: Annotated[str, choice("Of the report", ("table", "json"), "--format", panel="Output")] = "table",
    output: Annotated[
        str | None,
        option("Draw the difference: a .png, .jpg or folder/.", "--output", "-o", metavar="FILE", panel="Output"),
    ] = None,
    tensors: Annotated[
        bool, option("A and B are dumps: files or folders of tensors.", "--tensors", panel="Tensors")
    ] = False,
    max_error: Annotated[
        float | None, option("The RMS error that passes, over A's RMS.", metavar="0.05", panel="Tensors")
    ] = None,
    model: Annotated[
        str | None,
        option("Whose outputs they are, if A does not show that.", "--model", "-m", metavar="MODEL", panel="Tensors"),
    ] = None,
    quant: Annotated[
        list[str] | None,
        option("Of integer tensors; once, or once for each. Or it is fitted.", metavar="SCALE,ZERO", panel="Tensors"),
    ] = None,
    *,
    headerless: Headerless,
    pictures: Pictures,
    space: Space,
    running: Running,
) -> int:
    """Compare two sets of detections, box by box, or two dumps, tensor by tensor.

    Boxes are missing from B, extra in B, relabelled or drifted. If any are, or if one side lacks an image, the exit
    status is 1. Images pair by their source's name where they can, and otherwise by number.

    Example: detectpp compare float.jsonl int8.jsonl --min-iou 0.8 --image photo.jpg -o difference.png
    """
    limits = {"match_iou": match_iou, "min_iou": min_iou, "score_drift": score_drift, "ignore_below": ignore_below}
    limits["keypoint_drift"] = keypoint_drift
    within = Tolerances(**{name: checks.fraction(name, value) for name, value in limits.items()})
    checks.choice("format", format, ("table", "json"))
    if a == b == STANDARD:
        raise InputError("A and B cannot both come from stdin; name a file for one")
    if tensors:
        from detectpp.cli.compare_tensors import Limits, compare_tensors

        if output or pictures.paths or allow or ignore_below or match_iou != Tolerances().match_iou:
            raise InputError("`tensors` has no picture and pairs no boxes; leave out the options for those")
        most = None if max_error is None else checks.not_negative("max_error", max_error)
        limits_of_dumps = Limits(most, within)
        return compare_tensors((a, b), headerless.forms, quant or (), model, limits_of_dumps, format, running.quiet)
    if quant or model or headerless.shape or headerless.dtype:
        raise InputError("`model`, `quant`, `shape` and `dtype` describe dumps; to compare those, add `tensors`")
    if pictures.image and not output:
        raise InputError("to draw the difference on `image`, name the picture with -o, such as -o difference.png")
    drawing = Outputs([output] if output else [])
    if output and not drawing.are_pictures:
        raise InputError(f"{output}: -o names the picture, a .png, .jpg or folder/; redirect stdout to keep the report")

    pairing = _pairing(a, b, pictures)
    images, everything = [], []
    with drawing.opened(Guard([a, b, *pictures.paths]), pictures, live=False) as draw:
        for pair in console.counted(pairing.pairs, len(pairing.pairs), "images", not running.quiet):
            ours, theirs = _in_one_space(*pair, (a, b), pictures, space)
            matches = match_boxes(ours, theirs, within)
            differences = [_described(match, ours.found, theirs.found) for match in matches if match.kind != "same"]
            images.append({"image": ours.image, "source": ours.source, **_summary(matches), "differences": differences})
            everything += matches
            draw([_as_picture(ours, theirs.found, matches)] if output else [])
    unpaired = {
        key: [{"image": record.image, "source": record.source} for record in records]
        for key, records in (("only_in_a", pairing.only_in_a), ("only_in_b", pairing.only_in_b))
    }
    passed = sum(len(image["differences"]) for image in images) <= allow and not any(unpaired.values())
    report = {"passed": passed, "overall": _summary(everything), **unpaired, "images": images}
    console.say(json.dumps(report, indent=2) + "\n" if format == "json" else _tables(report))
    return int(not passed)


def _read(path: str, pictures: Pictures) -> list[Record]:
    records = [record for frame in read_frames(path) for record in frame]
    with about(name_of(path)):
        return list(map(pictures.identified, records))


def _in_categories(records: list[Record], pictures: Pictures) -> list[Record]:
    """The records with their classes numbered as `--format coco` would, to go beside COCO results."""
    categories, numbered = categories_of(pictures.album.categories), []
    for record in records:
        found = record.found
        ids = [categories.of(*one, record) for one in zip(found.class_ids.tolist(), found.labels, strict=True)]
        numbered.append(replace(record, found=replace(found, class_ids=np.array(ids, np.int32)), has_ids=True))
    return numbered


def _pairing(a: str, b: str, pictures: Pictures) -> Pairing:
    sides = [_read(path, pictures) for path in (a, b)]
    if any(records[0].coco_id is not None for records in sides):
        sides = [_in_categories(records, pictures) for records in sides]
    pairing = pair_images(*sides)
    if (pairing.only_in_a or pairing.only_in_b) and not pairing.by_source:
        log.warning("A and B share no source names, so images pair by number, and a gap shifts all that follow it")
    return pairing


def _in_one_space(
    ours: Record, theirs: Record, paths: tuple[str, str], pictures: Pictures, space: Space
) -> tuple[Record, Record]:
    """Two records of one image, on its photo. Both take A's number and name, by which the photo is found."""
    identity: dict[str, Any] = {"image": ours.image, "source": ours.source or theirs.source}
    identity |= {"coco_id": ours.coco_id, "photo_name": ours.photo_name or theirs.photo_name}
    with about(name_of(paths[0])):
        ours = pictures.placed(replace(ours, **identity), space)
    with about(name_of(paths[1])):
        theirs = pictures.placed(replace(theirs, **identity), space)
    return _beside(ours, theirs.found), _beside(theirs, ours.found)


def _beside(record: Record, other: Detections) -> Record:
    """The record in the pixels that `other` is in: moved onto the photo, if only `other` knows its size."""
    found = record.found
    if other.image_size and not found.image_size and found.input_size and found.resize:
        record = record.on_photo(other.image_size, found.input_size, found.resize)
        if other.is_clipped:
            record.found.clip()
    elif found.canvas and other.canvas not in (None, found.canvas) and bool(found.image_size) == bool(other.image_size):
        sizes = " and ".join(size_text(size) for size in (found.canvas, other.canvas) if size)
        raise InputError(f"the boxes are in pictures of {sizes}; decode both for the same photo")
    return record


def _summary(matches: Sequence[Match]) -> dict[str, Any]:
    ious = [match.iou for match in matches if match.iou is not None]
    drifts = np.nan_to_num([abs(match.score_drift) for match in matches if match.score_drift is not None], posinf=1)
    summary: dict[str, Any] = {kind: sum(match.kind == kind for match in matches) for kind in KINDS}
    figures = (np.mean(ious), min(ious), drifts.mean(), drifts.max()) if ious else (None,) * 4
    for name, figure in zip(("mean_iou", "min_iou", "mean_score_drift", "max_score_drift"), figures, strict=True):
        summary[name] = None if figure is None else round(float(figure), 6)
    if moves := [match.keypoint_drift for match in matches if match.keypoint_drift is not None]:
        summary["max_keypoint_drift"] = round(max(moves), 6)
    return summary


def _described(match: Match, a: Detections, b: Detections) -> dict[str, Any]:
    def row(found: Detections, at: int | None) -> dict[str, Any] | None:
        if at is None:
            return None
        score, *box = numbers(np.append(found.scores[at], found.xyxy[at]))
        return {"class_id": int(found.class_ids[at]), "label": found.labels[at], "score": score, "box": box}

    moved = {} if match.keypoint_drift is None else {"keypoint_drift": round(match.keypoint_drift, 6)}
    iou = match.iou and round(match.iou, 6)
    return {"kind": match.kind, "a": row(a, match.a), "b": row(b, match.b), "iou": iou, **moved}


def _as_picture(record: Record, b: Detections, matches: Sequence[Match]) -> Record:
    """B's boxes, and those that only A has, coloured by what happened to each."""
    rows = [(record.found, match.a) if match.b is None else (b, match.b) for match in matches]
    parts = [_NOTHING, *(found[at] for found, at in rows)]
    labels = []
    for match, part in zip(matches, parts[1:], strict=True):
        was = f"{record.found.labels[match.a]} > " if match.kind == "relabelled" and match.a is not None else ""
        labels.append(part.labels[0] if match.kind == "same" else f"{match.kind}: {was}{part.labels[0]}")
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
    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    def side(row: dict[str, Any] | None) -> str:
        return f"{row['label']} {row['score']:.3f}" if row else "-"

    has_keypoints = "max_keypoint_drift" in report["overall"]
    moved = [">keypoint drift"] * has_keypoints
    differences = [
        (
            *(one["kind"], _title(image), side(one["a"]), side(one["b"]), figure(one["iou"])),
            *[figure(one.get("keypoint_drift"))] * has_keypoints,
            *map("{:.0f}".format, box),
        )
        for image in report["images"]
        for one in image["differences"]
        for box in [(one["b"] or one["a"])["box"]]
    ]
    styles = [style_of(_COLOURS[row[0]]) for row in differences]
    listed = [image for image in report["images"] if len(report["images"]) > 1 and image["differences"]]
    totals = [
        (
            _title(one),
            *(one[kind] for kind in KINDS),
            *(figure(one[key]) for key in ("mean_iou", "min_iou", "max_score_drift")),
            *[figure(one.get("max_keypoint_drift"))] * has_keypoints,
        )
        for one in [*listed, {"image": f"all {len(report['images'])}", **report["overall"]}]
    ]
    lacking = [
        console.plain(f"{lacks} lacks image {_title(image)}") + "\n"
        for lacks, key in (("B", "only_in_a"), ("A", "only_in_b"))
        for image in report[key]
    ]
    is_terminal = sys.stdout.isatty()
    return (
        console.table(
            ("what", "image", "A", "B", ">IoU", *moved, ">x1", ">y1", ">x2", ">y2"),
            differences,
            is_terminal,
            "",
            styles,
        )
        + "\n" * bool(differences)
        + console.table(
            ("image", *(f">{kind}" for kind in KINDS), ">mean IoU", ">min IoU", ">drift", *moved), totals, is_terminal
        )
        + "\n" * bool(lacking)
        + "".join(lacking)
    )
