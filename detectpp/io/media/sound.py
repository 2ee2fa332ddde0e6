"""Copies a video's audio into its annotated copy: unchanged if the new container can hold it, or else as AAC."""

import io
import logging
from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias, cast

import av
from av.bitstream import BitStreamFilterContext
from av.container import OutputContainer

log = logging.getLogger("detectpp")

Packet: TypeAlias = "av.Packet[av.AudioStream]"

_BITS_PER_CHANNEL = 96_000
"""The bit rate of AAC, per second."""
_MAX_CHANNELS = 8
"""The most that AAC's standard channel layouts have."""


class Track:
    """One audio stream of the new file."""

    def __init__(self, stream: av.AudioStream) -> None:
        self.stream = stream
        self._last_time: int | None = None

    def packets_for(self, packet: "Packet | None") -> list[Packet]:
        """Return the packets to write for a packet of the source, or for None at its end.

        Timestamps always increase.
        """
        packets = self._convert(packet)
        for output in packets:
            output.stream = self.stream
            if output.dts is None or (self._last_time is not None and output.dts <= self._last_time):
                output.dts = output.pts = (self._last_time or 0) + (output.duration or 1)
            self._last_time = output.dts
        return packets

    def _convert(self, packet: "Packet | None") -> list[Packet]:
        raise NotImplementedError


class _Copied(Track):
    """A track whose packets are copied without decoding."""

    def __init__(self, source: av.AudioStream, container: OutputContainer) -> None:
        super().__init__(container.add_stream_from_template(source))
        # In a transport stream, each AAC packet has a header that the containers here forbid.
        is_aac = source.codec_context is not None and source.codec_context.codec.canonical_name == "aac"
        self._filter = BitStreamFilterContext("aac_adtstoasc", source) if is_aac else None

    def _convert(self, packet: "Packet | None") -> list[Packet]:
        if packet is None:
            return []
        if not self._filter:
            return [packet]
        time_base, packets = packet.time_base, cast(list[Packet], self._filter.filter(packet))
        for new in packets:
            new.time_base = time_base
        return packets


class _Encoded(Track):
    """A track that is decoded, and encoded again as AAC."""

    def __init__(self, source: av.AudioStream, container: OutputContainer) -> None:
        self._decoder = source.codec_context
        rates, channels = av.Codec("aac", "w").audio_rates or [], self._decoder.channels
        rate = min((rate for rate in rates if rate >= self._decoder.rate), default=max(rates))
        layout = f"{channels}c"  # the usual one for that many channels
        super().__init__(container.add_stream("aac", rate, layout=layout, bit_rate=_BITS_PER_CHANNEL * channels))
        self._encoder = self.stream.codec_context
        self._encoder.time_base = Fraction(1, rate)
        self._form: tuple[str, str, int] | None = None
        self._resampler = av.AudioResampler()

    def _convert(self, packet: "Packet | None") -> list[Packet]:
        frames = []
        for frame in self._decoder.decode(packet):
            form = (frame.format.name, frame.layout.name, frame.rate)
            if form != self._form:  # it can change during a broadcast
                frames += self._resampler.resample(None)
                self._resampler = av.AudioResampler(self._encoder.format, self._encoder.layout, self._encoder.rate)
                self._form = form
            frames += self._resampler.resample(frame)
        if packet is None:
            frames += self._resampler.resample(None)
        packets = []
        for frame in frames:
            frame.pts = None if frame.time is None else round(frame.time * frame.rate)
            frame.time_base = Fraction(1, frame.rate)
            packets += self.stream.encode(frame)
        return packets + self.stream.encode(None) if packet is None else packets


def add_track(
    source: av.AudioStream,
    sample: "Packet | None",
    container: OutputContainer,
    open_in_memory: Callable[[io.BytesIO], OutputContainer],
    name: str,
) -> Track | None:
    """Add a stream for the source's sound to the container. Warn if that is not a copy, or cannot be done.

    `sample` is one of its packets. `open_in_memory` opens a container of the same kind in memory.
    """
    if sample is not None and _can_copy(source, sample, open_in_memory):
        return _Copied(source, container)
    codec = source.codec_context
    if codec is None or not (codec.rate and 0 < codec.channels <= _MAX_CHANNELS):
        log.warning("%s leaves out the sound in stream %d, which it can neither hold nor convert", name, source.index)
        return None
    log.warning("%s has the %s sound converted to AAC, since it could not be copied", name, codec.codec.canonical_name)
    return _Encoded(source, container)


def _can_copy(source: av.AudioStream, sample: Packet, open_in_memory: Callable[[io.BytesIO], OutputContainer]) -> bool:
    """Return True if a file with this one packet can be written. FFmpeg refuses some sound only as the file ends."""
    packet = cast(Packet, av.Packet(bytes(sample)))
    packet.pts, packet.dts, packet.duration, packet.time_base = 0, 0, sample.duration or 0, sample.time_base
    packet.is_keyframe = True
    try:
        with open_in_memory(io.BytesIO()) as container:
            container.mux(_Copied(source, container).packets_for(packet))
    except (av.FFmpegError, ValueError):
        return False
    return True
