"""The `draw` command, which draws stored detections or ROIs on photos or on a video."""

import logging
import sys
from collections.abc import Callable, Iterator
from typing import Annotated

import numpy as np

from detectpp.cli import console
from detectpp.cli.options import STORED_SPACE_DEFAULTS, Running, Space, argument, help_defaults, option
from detectpp.cli.outputs import Outputs
from detectpp.cli.pictures import Pictures, on_photo
from detectpp.cli.stored import LabelFile, named
from detectpp.core import checks
from detectpp.core.extras import needing
from detectpp.core.timing import stage, timed
from detectpp.errors import InputError, about
from detectpp.io.detections.records import Record, read_stored
from detectpp.io.files import Guard, is_live, name_of
from detectpp.io.media.photos import Photo
from detectpp.models.labels import Labels, read_labels
from detectpp.streams import rois
from detectpp.streams import video as video_streams

log = logging.getLogger("detectpp")


@help_defaults(**STORED_SPACE_DEFAULTS, output="a PNG on stdout", format="from the suffix of -o, or else png")
def draw(
    detections: Annotated[
        str,
        argument("Detections as jsonl, json, npy or COCO results, an array of ROIs, or - for stdin.", "DETECTIONS"),
    ],
    *,
    score: Annotated[
        float | None, option("Score threshold: draw only scores above it. Default: none.", "--score", metavar="SCORE")
    ] = None,
    labels: LabelFile = None,
    pictures: Pictures,
    video: Annotated[
        str | None,
        option(
            "Video to draw on, with one record for each frame. -o is then an .mp4, .mov or .mkv file.",
            "--video",
            metavar="FILE",
            panel="The picture",
        ),
    ] = None,
    space: Space,
    outputs: Outputs,
    running: Running,
) -> None:
    """Draw detections or ROIs on their photo, or on a video.

    Boxes that are in the pixels of the network's input are mapped onto the photo. In a pipe, stdout gets a PNG.

    Example: detectpp draw boxes.jsonl --image photo.jpg -o boxes.png
    """
    threshold = -np.inf if score is None else checks.number("score", score)
    label_file = read_labels("labels", labels) if labels else Labels(())
    guard = Guard([detections, video, label_file.file, *pictures.paths, outputs.font])

    def prepare(record: Record, photo: Photo | None) -> Record:
        if record.are_rois:
            if score is not None or not (video or outputs.are_pictures):
                raise InputError("ROIs have no scores or classes; draw them as pictures, without `score`")
            record = rois.in_pixels(record, space.checked()["input_size"] or (photo and photo.size))
        else:
            record = named(record, label_file.names)
        return _drawable(on_photo(record, photo, space), threshold)

    if video:
        if pictures.image or pictures.images or pictures.image_size:
            raise InputError("`video` takes the place of `image`, `image_size` and `images`; give only one")
        return _on_video(detections, video, prepare, outputs, guard, running)
    if not pictures.has_pixels:
        raise InputError("there is no photo to draw on; give `image`, a folder for `images`, or `video`")
    if not outputs.output and not outputs.format:
        if sys.stdout.isatty():
            raise InputError("a picture cannot go to a terminal; name a file with -o, such as -o boxes.png")
        outputs.format = "png"
    frames = _frames(detections)
    with outputs.opened(guard, pictures, is_live(detections)) as write:
        for frame in console.counted(frames, None, "images", not running.quiet and bool(pictures.images)):
            with about(name_of(detections)):
                records = [prepare(record, pictures.photo_of(record)) for record in map(pictures.identified, frame)]
            write(records)


def _frames(path: str) -> Iterator[list[Record]]:
    """Yield the records of each stored frame. An array of ROIs is converted to records."""
    number = 0
    for item in timed("read", read_stored(path)):
        with about(name_of(path)):
            frame = item if isinstance(item, list) else rois.as_records(item, number)
        number = frame[-1].image + 1
        yield frame


def _drawable(record: Record, threshold: float) -> Record:
    """Return the record with only the finite boxes whose scores are above the threshold."""
    detections = record.found
    is_finite = np.isfinite(detections.xyxy).all(1) & ~np.isnan(detections.scores)
    if not is_finite.all():
        log.warning("left out %d detections with a NaN score or a box that is not finite", (~is_finite).sum())
    return record.only(np.flatnonzero(is_finite & (detections.scores > threshold)))


def _on_video(
    detections: str,
    path: str,
    prepare: Callable[[Record, Photo], Record],
    outputs: Outputs,
    guard: Guard,
    running: Running,
) -> None:
    """Draw each record on its frame of the video at `path`, and write a new video."""
    if not outputs.output or len(outputs.output) > 1 or outputs.format:
        raise InputError("`video` writes one video; name it with -o, such as -o boxes.mp4, and give no `format`")
    with needing("av", "`video`"):
        from detectpp.io.media.video import VideoOutput, open_video
    from detectpp.drawing.annotate import annotate_record

    style = outputs.style
    records = (record for frame in _frames(detections) for record in frame)
    with open_video(path) as source, VideoOutput(outputs.output[0], guard, is_live(detections), source) as output:
        frames = timed("read video", source.frames(output.add_sound))
        pairs = video_streams.paired(frames, records)
        for (picture, pts), stored in console.counted(pairs, source.length, "frames", not running.quiet):
            with about(name_of(detections)), stage("draw"):
                record = prepare(stored.boxes_only() if outputs.boxes_only else stored, Photo(picture.size[::-1]))
                drawn = annotate_record(picture, record, style)
            with stage("write"):
                output.add_frame(drawn, pts)
