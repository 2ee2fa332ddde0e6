"""The `nms` command, which filters stored detections from any source."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from detectpp import ops
from detectpp.cli.options import STORED_SPACE_DEFAULTS, Filtering, Running, Space, help_defaults, option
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

_DEFAULTS = ModelSpec().selection


@help_defaults(
    **STORED_SPACE_DEFAULTS,
    score_threshold="none",
    iou_threshold=str(_DEFAULTS.iou_threshold),
    nms="hard, or fast for oriented boxes",
    overlap_measure=_DEFAULTS.overlap_measure,
    agnostic="within each class",
    sigma=str(_DEFAULTS.sigma),
    beta=str(_DEFAULTS.beta),
    max_detections="no limit",
    clip="on",
)
def nms(
    detections: Stored,
    *,
    filtering: Filtering,
    pixel_offset: Annotated[
        int,
        option("Pixels added to widths and heights when overlap is measured: 0 or 1.", metavar="N", panel="Filtering"),
    ] = 0,
    inclusive: Annotated[
        bool, option("Also suppress overlaps equal to the threshold.", "--inclusive", panel="Filtering")
    ] = False,
    labels: LabelFile = None,
    pictures: Pictures,
    space: Space,
    outputs: Outputs,
    running: Running,
) -> None:
    """Filter detections by score and overlap.

    It reads stored detections from any source. There is no score threshold unless you give --score.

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
        detections = record.found
        if rules.nms in TWO_PASS_METHODS and detections.obb is None:
            if filtering.score_threshold is not None:
                record = record.only(np.flatnonzero(detections.scores > filtering.score_threshold))
            two_pass_nms = _merge_nms if rules.nms == "merge" else _weighted_nms
            record = two_pass_nms(record, not rules.agnostic, common)
        else:
            is_oriented = detections.obb is not None
            method = method_named(rules.nms or ("fast" if is_oriented else "hard"), is_oriented)
            kept = ops.nms(
                detections.xyxy if detections.obb is None else detections.obb[:, :4],
                detections.scores,
                detections.class_ids,
                angles=None if detections.obb is None else detections.obb[:, 4],
                method=method.name.lower(),
                score_threshold=filtering.score_threshold,
                sigma=rules.sigma,
                beta=rules.beta,
                inclusive=inclusive,
                class_aware=not rules.agnostic,
                **common,
            )
            record = record.only(kept.keep)
            record = replace(record, found=replace(record.found, scores=kept.scores))
        if rules.clip and detections.canvas:
            record.found.clip()
        return record

    _filter_records(detections, suppress, labels, pictures, space, outputs)


def _merge_nms(record: Record, class_aware: bool, parameters: dict[str, Any]) -> Record:
    """Return the record after merging NMS. A merged detection's mask is the union of its members' masks."""
    detections = record.found
    merged = ops.merge_nms(
        detections.xyxy, detections.scores, detections.class_ids if class_aware else None, **parameters
    )
    members: list[list[dict[str, Any]]] = [[] for _ in merged.keep]
    for code, group in zip(record.mask_codes, merged.groups, strict=False):
        if group >= 0:
            members[group].append(code)
    record, codes = record.only(merged.keep), [rle.union(group_codes) for group_codes in members if group_codes]
    return replace(record, found=replace(record.found, xyxy=merged.boxes), mask_codes=codes)


def _weighted_nms(record: Record, class_aware: bool, parameters: dict[str, Any]) -> Record:
    """Return the record after weighted NMS, which averages the boxes and keypoints of each group."""
    detections = record.found
    points = None
    if detections.keypoints is not None and len(detections):
        points = detections.keypoints.reshape(len(detections), -1)
    class_ids = detections.class_ids if class_aware else None
    blended = ops.weighted_nms(detections.xyxy, detections.scores, class_ids, values=points, **parameters)
    record = record.only(blended.keep)
    keypoints = record.found.keypoints
    if points is not None:
        keypoints = blended.values.reshape(len(blended.keep), points.shape[1] // 3, 3)
    return replace(record, found=replace(record.found, xyxy=blended.boxes, keypoints=keypoints))


def _filter_records(
    path: str,
    change: Callable[[Record], Record],
    labels: str | None,
    pictures: Pictures,
    space: Space,
    outputs: Outputs,
) -> None:
    """Read stored detections, apply `change` to each record, and write the results."""
    label_file = read_labels("labels", labels) if labels else Labels(())
    guard = Guard([path, label_file.file, *pictures.paths, outputs.font])
    with outputs.opened(guard, pictures, is_live(path)) as write:
        for frame in timed("read", read_frames(path)):
            with about(name_of(path)):
                records = [
                    change(pictures.placed(named(pictures.identified(record), label_file.names), space))
                    for record in frame
                ]
            write(records)
