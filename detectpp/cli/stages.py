"""`nms`: a pipe stage that takes detections from any source."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from detectpp import ops
from detectpp.cli.options import Filtering, Running, Space, option
from detectpp.cli.outputs import Outputs
from detectpp.cli.pictures import Pictures
from detectpp.cli.stored import LabelFile, Stored, named
from detectpp.core import checks
from detectpp.core.timing import timed
from detectpp.errors import InputError, about
from detectpp.io.detections import rle
from detectpp.io.detections.records import Record, read_frames
from detectpp.io.files import Guard, is_live, name_of
from detectpp.models import keys
from detectpp.models.labels import Labels, read_labels
from detectpp.models.spec import ModelSpec
from detectpp.ops.nms import TWO_PASS_METHODS, method_named


def nms(
    detections: Stored,
    *,
    filtering: Filtering,
    pixel_offset: Annotated[int, option("Add this to widths and heights.", metavar="0|1", panel="Filtering")] = 0,
    inclusive: Annotated[bool, option("Suppress at the threshold too.", "--inclusive", panel="Filtering")] = False,
    labels: LabelFile = None,
    pictures: Pictures,
    space: Space,
    outputs: Outputs,
    running: Running,
) -> None:
    """Filter detections by score and overlap.

    The defaults are those of decode, but there is no score threshold unless one is given.

    Example: detectpp nms boxes.jsonl --iou 0.6 --agnostic
    """
    rules = keys.applied(ModelSpec(), keys.checked(vars(filtering))).selection
    checks.whole("pixel_offset", pixel_offset, 0, 1)

    common: dict[str, Any] = {
        "iou_threshold": rules.iou_threshold,
        "overlap_measure": rules.overlap_measure,
        "max_output": -1 if rules.max_detections is None else rules.max_detections,
        "pixel_offset": pixel_offset,
        "device": running.device,
    }
    if rules.nms in TWO_PASS_METHODS and inclusive:
        raise InputError(f"{rules.nms} NMS joins only overlaps above the threshold; leave out `inclusive`")

    def suppress(record: Record) -> Record:
        found = record.found
        if rules.nms in TWO_PASS_METHODS and found.obb is None:
            if filtering.score_threshold is not None:
                record = record.only(np.flatnonzero(found.scores > filtering.score_threshold))
            record = (_merged if rules.nms == "merge" else _blended)(record, not rules.agnostic, common)
        else:
            kept = ops.nms(
                found.xyxy if found.obb is None else found.obb[:, :4],
                found.scores,
                found.class_ids,
                angles=None if found.obb is None else found.obb[:, 4],
                method=method_named(
                    rules.nms or ("hard" if found.obb is None else "fast"), found.obb is not None
                ).name.lower(),
                score_threshold=filtering.score_threshold,
                sigma=rules.sigma,
                beta=rules.beta,
                inclusive=inclusive,
                class_aware=not rules.agnostic,
                **common,
            )
            record = record.only(kept.keep)
            record = replace(record, found=replace(record.found, scores=kept.scores))
        if rules.clip and found.canvas:
            record.found.clip()
        return record

    _pass_on(detections, suppress, labels, pictures, space, outputs)


def _merged(record: Record, is_by_class: bool, rule: dict[str, Any]) -> Record:
    found = record.found
    merged = ops.merge_nms(found.xyxy, found.scores, found.class_ids if is_by_class else None, **rule)
    members: list[list[dict[str, Any]]] = [[] for _ in merged.keep]
    for code, group in zip(record.mask_codes, merged.groups, strict=False):
        if group >= 0:
            members[group].append(code)
    record, codes = record.only(merged.keep), [rle.union(own) for own in members if own]
    return replace(record, found=replace(record.found, xyxy=merged.boxes), mask_codes=codes)


def _blended(record: Record, is_by_class: bool, rule: dict[str, Any]) -> Record:
    found = record.found
    points = None if found.keypoints is None or not len(found) else found.keypoints.reshape(len(found), -1)
    blended = ops.weighted_nms(
        found.xyxy, found.scores, found.class_ids if is_by_class else None, values=points, **rule
    )
    record = record.only(blended.keep)
    keypoints = (
        record.found.keypoints if points is None else blended.values.reshape(len(blended.keep), points.shape[1] // 3, 3)
    )
    return replace(record, found=replace(record.found, xyxy=blended.boxes, keypoints=keypoints))


def _pass_on(
    path: str,
    change: Callable[[Record], Record],
    labels: str | None,
    pictures: Pictures,
    space: Space,
    outputs: Outputs,
) -> None:
    given = read_labels("labels", labels) if labels else Labels(())
    guard = Guard([path, given.file, *pictures.paths, outputs.font])
    with outputs.opened(guard, pictures, is_live(path)) as write:
        for frame in timed("read", read_frames(path)):
            with about(name_of(path)):
                records = [
                    change(pictures.placed(named(pictures.identified(one), given.names), space)) for one in frame
                ]
            write(records)
