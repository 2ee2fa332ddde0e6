"""`draw --video`, judged by decoding what it writes."""

import json
import re
import signal
import sys
import time
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from detectpp.drawing.colours import colour_of
from detectpp.io.media.sound import add_track
from detectpp.io.media.video import open_video
from helpers import npy, start, without

pytestmark = pytest.mark.slow

BACKGROUND = (160, 60, 40)
PITCH = 500
DRAW = "draw - --video in.mp4 --line-width 8"


def film(name="in.mp4", times=range(6), size=(160, 120), rotation=0, sound=None, title=None):
    """`times` are in tenths of a second. `sound` is a codec, a rate and a layout, for a tone of 0.6 s."""
    with av.open(name, "w") as file:
        stream = file.add_stream("libx264", 10, width=size[0], height=size[1], pix_fmt="yuv444p")
        if rotation:
            stream.set_display_rotation(rotation)
        if title:
            file.metadata["title"] = stream.metadata["title"] = title
        if sound:
            codec, rate, layout = sound
            audio = file.add_stream(codec, rate, layout=layout)
            if title:
                audio.metadata["title"] = title
            wave = 0.5 * np.sin(np.arange(rate * 6 // 10, dtype=np.float32) * (2 * np.pi * PITCH / rate))
            tone = av.AudioFrame.from_ndarray(np.tile(wave, (audio.codec_context.channels, 1)), "fltp", layout)
            tone.sample_rate, tone.pts, tone.time_base = rate, 0, Fraction(1, rate)
            file.mux([*audio.encode(tone), *audio.encode(None)])
        for at in times:
            frame = av.VideoFrame.from_ndarray(np.full((*size[::-1], 3), BACKGROUND, np.uint8), "rgb24")
            frame.pts, frame.time_base = at, Fraction(1, 10)
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))


def watched(name):
    with av.open(name) as file:
        frames = list(file.decode(video=0))
        return [frame.to_ndarray(format="rgb24") for frame in frames], [frame.time for frame in frames]


def tracks(count):
    """Two objects of one class, which move right and take turns to be listed first."""
    lines = []
    for at in range(count):
        rows = [
            {"class_id": 0, "score": 0.9, "box": [10 + 8 * at, top, 60 + 8 * at, top + 36], "track_id": track}
            for track, top in ((5, 20), (9, 80))
        ]
        lines.append(json.dumps(rows[:: (-1) ** at]) + "\n")
    return "".join(lines).encode()


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
@pytest.mark.parametrize("size", [(160, 120), (161, 121)])
def test_colours_follow_the_tracks_and_frames_keep_their_times(cli, suffix, size):
    film(times=[0, 1, 2, 5, 6, 9], size=size)
    cli(DRAW, f"-o out.{suffix}", stdin=tracks(6))
    pictures, times = watched(f"out.{suffix}")
    assert times == pytest.approx([0, 0.1, 0.2, 0.5, 0.6, 0.9])
    for at, picture in enumerate(pictures):
        assert picture.shape[1::-1] == size
        np.testing.assert_allclose(picture[[40, 100], 14 + 8 * at], [colour_of(5), colour_of(9)], atol=20)
        np.testing.assert_allclose(picture[64, 150], BACKGROUND, atol=5)


def test_the_sound_is_copied(cli):
    def sound(name):
        with av.open(name) as file:
            return [(packet.pts, bytes(packet)) for packet in file.demux(audio=0) if packet.size]

    film(sound=("aac", 8000, "mono"))
    cli(DRAW, "-o out.mp4", stdin=tracks(6))
    assert sound("out.mp4") == sound("in.mp4") != []
    with av.open("out.mp4") as file:
        assert file.streams.video[0].frames == 6


def heard(name):
    """The sound's channels, pitch, length in seconds, and start after that of the picture."""
    with av.open(name) as file:
        frames = list(file.decode(audio=0))
    to_mono = av.AudioResampler("fltp", "mono")
    wave = np.hstack([new.to_ndarray()[0] for frame in frames for new in to_mono.resample(frame)])
    seconds = len(wave) / frames[0].rate
    pitch = np.abs(np.fft.rfft(wave)).argmax() / seconds
    return frames[0].layout.nb_channels, pitch, seconds, frames[0].time - watched(name)[1][0]


@pytest.mark.parametrize(
    ("source", "sound", "suffix", "is_copied"),
    [
        ("ts", ("aac", 48000, "stereo"), "mp4", True),
        ("ts", ("aac", 48000, "stereo"), "mov", True),
        ("ts", ("aac", 48000, "stereo"), "mkv", True),
        ("ts", ("ac3", 48000, "5.1"), "mp4", True),
        ("avi", ("pcm_s16le", 44100, "stereo"), "mkv", True),
        ("avi", ("pcm_s16le", 44100, "stereo"), "mp4", False),
        ("avi", ("pcm_alaw", 8000, "mono"), "mp4", False),
        ("avi", ("adpcm_ms", 22050, "stereo"), "mkv", False),
        ("mkv", ("flac", 44100, "stereo"), "mov", False),
        ("mkv", ("libopus", 48000, "stereo"), "mov", False),
        ("mkv", ("pcm_f32le", 192000, "5.1"), "mp4", False),
        ("mov", ("pcm_mulaw", 7000, "mono"), "mp4", False),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else None,
)
def test_sound_is_copied_or_else_converted_with_a_warning(cli, source, sound, suffix, is_copied):
    film(f"in.{source}", sound=sound)
    done = cli(DRAW, f"--video in.{source} -o out.{suffix}", stdin=tracks(6))
    assert ("converted to AAC" in done.err) != is_copied
    (channels, pitch, *times), (old_channels, _, *old_times) = heard(f"out.{suffix}"), heard(f"in.{source}")
    assert channels == old_channels and pitch == pytest.approx(PITCH, abs=3)
    rate = max(sound[1], 7350)  # AAC pads the start and the end, each by up to 1,024 samples
    assert times == pytest.approx(old_times, abs=0.002 if is_copied else 2048 / rate)


def test_joined_recordings_keep_all_their_sound(cli):
    """The second starts its times again. An .mp4 gets a copy, and a .mov gets AAC."""
    film("a.ts", sound=("libopus", 48000, "stereo"))
    film("b.ts", sound=("libopus", 48000, "stereo"))
    Path("in.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    for suffix in ("mp4", "mov"):
        cli(DRAW, f"--video in.ts -o out.{suffix}", stdin=tracks(12))
        assert heard(f"out.{suffix}")[2] == pytest.approx(1.2, abs=0.1)


def test_converted_sound_may_change_its_form(cli):
    """As a broadcast's does."""
    film("a.ts", sound=("ac3", 48000, "5.1"))
    film("b.ts", sound=("ac3", 32000, "stereo"))
    Path("in.ts").write_bytes(Path("a.ts").read_bytes() + Path("b.ts").read_bytes())
    with open_video("in.ts") as source, av.open("out.mp4", "w") as file:
        track = add_track(source.container.streams.audio[0], None, file, None, "out.mp4")
        for packet in [*filter(bytes, source.container.demux(audio=0)), None]:
            file.mux(track.packets_for(packet))
    with av.open("out.mp4") as file:
        assert sum(frame.samples / frame.rate for frame in file.decode(audio=0)) == pytest.approx(1.2, abs=0.1)


def test_damaged_sound_is_reported_and_the_rest_is_kept(cli):
    film("in.mkv", sound=("flac", 44100, "stereo"))
    with av.open("in.mkv") as file:
        lost = bytes(list(file.demux(audio=0))[2])
    Path("in.mkv").write_bytes(Path("in.mkv").read_bytes().replace(lost, bytes(len(lost))))
    assert "sound of in.mkv is damaged" in cli(DRAW, "--video in.mkv -o out.mov", stdin=tracks(6)).err
    assert heard("out.mov")[2] > 0.45


def test_sound_that_cannot_be_kept_is_reported(cli):
    film("in.mkv", sound=("pcm_u8", 8000, "hexadecagonal"))
    assert "leaves out the sound" in cli(DRAW, "--video in.mkv -o out.mp4", stdin=tracks(6)).err
    assert len(watched("out.mp4")[0]) == 6


@pytest.mark.parametrize("source", ["mkv", "avi", "mp4"])
@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
def test_a_title_is_kept_in_any_encoding(cli, source, encoding):
    path, title = Path(f"in.{source}"), "Caf\xe9 cr\xe8me".encode(encoding)
    film(str(path), sound=("ac3", 48000, "mono"), title="x" * len(title))
    path.write_bytes(path.read_bytes().replace(b"x" * len(title), title))
    done = cli(DRAW, f"--video {path} -o out.mp4", stdin=tracks(6))
    assert ("not UTF-8" in done.err) == (encoding == "latin-1")
    with av.open("out.mp4") as file:
        assert file.metadata["title"] == "Caf\xe9 cr\xe8me"


@pytest.mark.parametrize("turn", [1, -1])
@pytest.mark.parametrize("x_sign", [1, -1])
@pytest.mark.parametrize("y_sign", [1, -1])
def test_every_orientation_comes_out_as_a_player_shows_it(cli, turn, x_sign, y_sign):
    """The MP4 standard moves the point (x, y) to (ax + cy, bx + dy), where y runs down."""
    (a, b), (c, d) = matrix = np.eye(2, dtype=int)[::turn] * [x_sign, y_sign]
    stored = np.zeros((48, 80, 3), np.uint8)
    stored[8:16, 8:16] = 255
    with av.open("in.mp4", "w") as file:
        stream = file.add_stream("libx264", 10, width=80, height=48)
        stream.set_display_matrix([a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30])
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(stored, "rgb24")), *stream.encode(None)])
    cli(DRAW, "-o out.mp4", stdin=b"[]")
    ((shown,), _), size = watched("out.mp4"), np.abs([80, 48] @ matrix)
    assert shown.shape[1::-1] == tuple(size)
    spot = np.argwhere(shown[..., 0] > 128).mean(0)[::-1] + 0.5
    assert spot == pytest.approx(([12 - 40, 12 - 24] @ matrix) + size / 2)
    with av.open("out.mp4") as file:
        assert file.streams.video[0].sample_aspect_ratio == Fraction(2) ** turn


def test_a_turned_video_is_drawn_upright(cli):
    film(rotation=90)
    cli(DRAW, "-o out.mp4", stdin=b'{"width": 120, "height": 160, "detections": []}\n' * 6)
    assert watched("out.mp4")[0][0].shape == (160, 120, 3)


def test_rows_go_to_the_frames_that_they_name(cli):
    film()
    cli(DRAW, "-o out.mp4 --resize none", stdin=npy([[at, 0, 0.9, 10, 20, 60, 60] for at in (1, 4)]))
    assert [int(picture[40, 14, 2] > 200) for picture in watched("out.mp4")[0]] == [0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("stored", "kept", "words"),
    [
        (tracks(4), 4, "the detections end after 4"),
        (tracks(7), 6, "the video ends after 6"),
        (tracks(4)[:-9], 3, "is not JSON"),
    ],
    ids=["too few", "too many", "cut"],
)
def test_a_failure_keeps_the_old_video_and_the_finished_frames(cli, stored, kept, words):
    film()
    Path("out.mp4").write_text("old")
    error = cli(DRAW, "-o out.mp4", stdin=stored, status=2).err
    assert words in error and f"kept {kept} finished frames in out.partial.mp4" in error
    assert Path("out.mp4").read_text() == "old" and len(watched("out.partial.mp4")[0]) == kept


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_full_disk_keeps_as_many_frames_as_it_says(cli, suffix):
    resource = pytest.importorskip("resource", reason="limits the size of files")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    film(times=range(300))
    stored = "".join(json.dumps([{"score": at / 300, "box": [at % 90, 30, 150, 99]}]) + "\n" for at in range(300))
    error = cli(DRAW, f"-o out.{suffix}", stdin=stored.encode(), preexec_fn=limit, status=2).err
    kept = int(re.search(r"kept (\d+) finished", error)[1])
    with av.open(f"out.partial.{suffix}") as file:
        packets = [packet for packet in file.demux(video=0) if not packet.is_corrupt]
        assert 10 < kept == sum(len(packet.decode()) for packet in packets)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows ends a process at once in place of sending SIGTERM")
def test_a_live_run_writes_as_it_goes_and_ends_whole_when_stopped(cli):
    film(times=range(40))
    with start(DRAW, "-o out.mp4") as process:
        process.stdin.write(tracks(30))
        process.stdin.flush()
        deadline = time.monotonic() + 60
        while not any(draft.stat().st_size > 2000 for draft in Path().glob(".detectpp-*")):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    assert 10 <= len(watched("out.mp4")[0]) <= 30


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "name it with -o"),
        ("-o out.png", "cannot take a video"),
        ("-o in.mp4", "is also an input"),
        ("-o out.mp4 --video none.mp4", "none.mp4: No such file"),
        ("-o out.mp4 --video text.mp4", "text.mp4: is not a video"),
        ("-o out.mp4 --image-size 9", "give only one"),
        ("-o out.mp4", "was 9x9"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(cli, options, words):
    film()
    Path("text.mp4").write_text("text")
    assert words in cli(DRAW, options, stdin=b'{"width": 9, "height": 9, "detections": []}', status=2).err
    assert sorted(file.name for file in Path().iterdir()) == ["in.mp4", "text.mp4"]


def test_a_missing_library_says_what_to_install(cli):
    assert "pip install av" in cli(DRAW, "-o out.mp4", env=without("av"), status=2).err
