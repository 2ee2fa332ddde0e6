"""Reads a video frame by frame, and writes its annotated copy, with PyAV."""

import io
import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

from detectpp.errors import InputError, about
from detectpp.io.files import Guard, Output, is_stream
from detectpp.io.media import sound

log = logging.getLogger("detectpp")

# An MP4 is written in fragments, which play even if the disk fills, and becomes an ordinary one as it is closed.
_FRAGMENTS = {"movflags": "hybrid_fragmented+delay_moov", "frag_duration": "1000000"}
_CONTAINERS = {".mp4": ("mp4", _FRAGMENTS), ".mov": ("mov", _FRAGMENTS), ".mkv": ("matroska", {})}
# With zerolatency the encoder holds no frame back, so a run that is told to stop can do so at once.
_H264 = {"crf": "18", "preset": "veryfast", "tune": "zerolatency"}
_DEFAULT_RATE = Fraction(25)
_LOOK_AHEAD = 1000
"""The most packets that are held while looking for the first packet of each audio stream."""
_COPIED_TAGS = ("title", "language")


class Frame(NamedTuple):
    """One decoded video frame."""

    picture: Image.Image
    """Upright, as a player shows it."""
    pts: int
    """When it is shown, in the stream's time base."""


@contextmanager
def _failing_as(subject: str, problem: str) -> Iterator[None]:
    """Turn an FFmpeg error into an InputError that names `subject` and says `problem`."""
    with about(subject):
        try:
            yield
        except av.FFmpegError as error:
            raise InputError(f"{problem} ({error.strerror})") from error


class Video:
    """A video that is open for reading."""

    def __init__(self, container: InputContainer, name: str) -> None:
        if not container.streams.video:
            raise InputError(f"{name}: holds no video; expected a file such as an .mp4")
        self.container, self.name = container, name
        self.stream = container.streams.video[0]
        self.rate = self.stream.guessed_rate or self.stream.average_rate or _DEFAULT_RATE
        self.time_base = self.stream.time_base or 1 / self.rate
        self.step = max(round(1 / (self.rate * self.time_base)), 1)
        self.is_sideways = False
        """True if the frames read so far are stored rotated by 90 degrees."""
        self._packets = container.demux(self.stream, *container.streams.audio)
        self._read_ahead: deque[av.Packet[Any]] = deque()

    @property
    def length(self) -> int | None:
        """Return the approximate number of frames, or None if the file does not say."""
        return self.stream.frames or round((self.container.duration or 0) * self.rate / av.time_base) or None

    def first_sounds(self) -> dict[int, sound.Packet]:
        """Return the first packet of each sound stream that starts early enough, by its index. Call it only once."""
        first_packets: dict[int, sound.Packet] = {}
        with _failing_as(self.name, "is damaged"):
            for packet in islice(self._packets, _LOOK_AHEAD if self.container.streams.audio else 0):
                self._read_ahead.append(packet)
                if isinstance(packet.stream, av.AudioStream) and packet.size:
                    first_packets.setdefault(packet.stream_index, cast(sound.Packet, packet))
                if len(first_packets) == len(self.container.streams.audio):
                    break
        return first_packets

    def frames(self, on_sound: Callable[[sound.Packet], None]) -> Iterator[Frame]:
        """Yield the frames in order, and pass each audio packet to `on_sound`."""
        last = None
        with _failing_as(self.name, "is damaged"):
            for packet in self._all_packets():
                if isinstance(packet.stream, av.AudioStream):
                    on_sound(packet)
                    continue
                for frame in cast(list[av.VideoFrame], packet.decode()):
                    pts = frame.pts or 0
                    last = pts if last is None or pts > last else last + self.step  # a bare stream has no times
                    yield Frame(self._upright(frame), last)

    def _all_packets(self) -> "Iterator[av.Packet[Any]]":
        while self._read_ahead:
            yield self._read_ahead.popleft()
        yield from self._packets

    def _upright(self, frame: av.VideoFrame) -> Image.Image:
        picture = Image.fromarray(frame.to_ndarray(format="rgb24"))
        is_mirrored, degrees = _orientation(frame)
        self.is_sideways = degrees % 180 == 90
        if is_mirrored:
            picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return picture.rotate(degrees, expand=True) if degrees else picture


def _orientation(frame: av.VideoFrame) -> tuple[bool, int]:
    """Return how a player shows the frame: True if it is mirrored, and the anticlockwise degrees after that."""
    # Unlike `frame.side_data`, this makes no reference cycle that would keep the frame in memory.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return False, 0
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()  # it moves (x, y) to (ax + cy, bx + dy)
    is_mirrored = a * d < b * c
    if is_mirrored:
        a, b = -a, -b
    return is_mirrored, -round(math.degrees(math.atan2(b * math.hypot(a, c), a * math.hypot(b, d))))


@contextmanager
def open_video(path: str) -> Iterator[Video]:
    """Open a video file for reading. FFmpeg may not open any other protocol from it."""
    with ExitStack() as stack:
        with about(path):
            file = stack.enter_context(Path(path).open("rb"))
        with _failing_as(path, "is not a video that can be read"):
            container = stack.enter_context(av.open(file, "r", options={"protocol_whitelist": "file"}))
        yield Video(container, path)


def _tags(metadata: dict[str, str], name: str) -> dict[str, str]:
    """Return the tags to copy. PyAV gives each byte that is not UTF-8 as a surrogate."""
    tags = {key.lower(): text for key, text in metadata.items() if key.lower() in _COPIED_TAGS}
    for key, text in tags.items():
        try:
            text.encode()
        except UnicodeEncodeError:
            tags[key] = text.encode(errors="surrogateescape").decode("latin-1")
            log.warning("%s has a %s that is not UTF-8; it was read as Latin-1", name, key)
    return tags


class VideoOutput(Output):
    """An H.264 output with the timing and audio of `source`. After a failure, the finished frames still play."""

    def __init__(self, path: str, guard: Guard, live: bool, source: Video) -> None:
        suffix = Path(path).suffix.lower()
        if suffix not in _CONTAINERS or is_stream(path):
            raise InputError(f"{path}: cannot take a video; expected a file that ends in {', '.join(_CONTAINERS)}")
        first_sounds = source.first_sounds()
        super().__init__(path, guard, live)
        self._source = source
        self._lock = threading.RLock()  # a signal may end the file from another thread
        self._format, self._options = _CONTAINERS[suffix]
        # FFmpeg opens the temporary file itself, since PyAV prints a traceback when writes to a Python file fail.
        self._container = self._new_container(f"file:{self._temporary}")
        self._container.metadata.update(_tags(source.container.metadata, source.name))
        self._stream = self._container.add_stream("libx264", source.rate, dict(_H264))
        self._tracks: dict[int, sound.Track] = {}
        self._early_sound: list[sound.Packet] = []
        self._has_damaged_sound = False
        for stream in source.container.streams.audio:
            sample = first_sounds.get(stream.index)
            if track := sound.add_track(stream, sample, self._container, self._new_container, path):
                track.stream.metadata.update(_tags(stream.metadata, source.name))
                self._tracks[stream.index] = track
        if source.container.streams.subtitles:
            log.warning("%s leaves out the subtitles of %s", path, source.name)

    def _new_container(self, file: str | io.BytesIO) -> OutputContainer:
        return av.open(file, "w", self._format, container_options=self._options | {"flush_packets": "1"})

    def add_sound(self, packet: sound.Packet) -> None:
        """Write an audio packet of the source. Packets that come before the first frame are held until after it."""
        if not packet.size or packet.stream_index not in self._tracks:
            return
        with self._lock:
            try:
                self._early_sound += self._tracks[packet.stream_index].packets_for(packet)
            except av.FFmpegError:
                if not self._has_damaged_sound:
                    log.warning("some of the sound of %s is damaged, and is left out", self._source.name)
                self._has_damaged_sound = True
            if self.frames:  # the file's header needs the first frame's size
                with _failing_as(self.name, "cannot be written"):
                    self._container.mux(self._early_sound)
                self._early_sound = []

    def add_frame(self, picture: Image.Image, pts: int) -> None:
        """Encode and write one frame. `pts` is in the source's time base."""
        with self._lock, _failing_as(self.name, "cannot be written"):
            if not self.frames:
                self._configure_stream(picture.size)
            codec = self._stream.codec_context
            frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24").reformat(
                codec.width,
                codec.height,
                codec.pix_fmt,
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            frame.pts, frame.time_base = pts, self._source.time_base
            self._mux(frame)
            self.write()

    def _mux(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._source.step
            self._container.mux(packet)

    def _configure_stream(self, size: tuple[int, int]) -> None:
        codec, source = self._stream.codec_context, self._source.stream
        codec.width, codec.height = size
        codec.pix_fmt = "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"  # yuv420p needs even sides
        codec.time_base = self._stream.time_base = self._source.time_base
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        if ratio := source.sample_aspect_ratio:
            codec.sample_aspect_ratio = 1 / ratio if self._source.is_sideways else ratio

    def _finish_file(self) -> None:
        with self._lock:
            if self.file.closed:
                return
            try:
                with self.file, self._container:
                    if self.frames:
                        self._container.mux(self._early_sound)
                        for track in self._tracks.values():
                            self._container.mux(track.packets_for(None))
                        self._mux(None)
            except av.FFmpegError as error:
                raise OSError(error.errno, error.strerror) from error

    def _keep_partial(self, error: BaseException) -> None:
        """Count the frames that the file really holds, and keep it.

        A full disk loses those that were still buffered.
        """
        if self.frames and not isinstance(error, KeyboardInterrupt):
            with suppress(OSError):
                self._finish_file()
            self._progress = self._progress._replace(frames=_whole_frames(str(self._temporary)))
        super()._keep_partial(error)


def _whole_frames(path: str) -> int:
    """Return the number of undamaged video frames in a file."""
    count = 0
    with suppress(av.FFmpegError), av.open(path) as container:
        for packet in container.demux(*container.streams.video):
            count += bool(packet.size) and not packet.is_corrupt
    return count
