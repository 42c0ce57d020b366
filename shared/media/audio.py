"""Carrying a video's audio into a new container, in sync with video that starts at 0."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer

from passerby.shared.errors import BadInputError
from passerby.shared.media.timeline import Timeline
from passerby.shared.media.video import Video

_FALLBACK_ENCODERS = {"matroska": "pcm_s16le", "avi": "pcm_s16le", "webm": "libopus"}
"""For audio that the container cannot hold. The other containers get AAC."""
_ENCODER_OPTIONS = {"aac": {"aac_coder": "twoloop"}}
"""The default coder of FFmpeg 9.1, nmr, never returns for some 16 kHz audio."""
_COPIED_CODECS = {"mpegts": {"aac", "aac_latm", "ac3", "eac3", "dts", "mp2", "mp3", "opus"}, "flv": {"aac"}}
"""These muxers accept further codecs, but write streams that players ignore, or fail at most sample rates."""
_EDIT_LIST_FORMATS = ("mp4", "mov")
"""These can hide packets before time 0. Other muxers would delay the video instead."""
_MAX_PRIMING_SECONDS = 0.3
_MAX_INTERLEAVE_SECONDS = 5.0
"""Audio is stored within this time of the video around it. Beyond it, its timestamp is corrupt."""
_MAX_LEAD_IN_SECONDS = 60.0
"""The longest run of undecodable video packets before the first keyframe."""
_MAX_JITTER_SECONDS = 0.05


def transfer_audio(container: OutputContainer, source: Video, origin: float | None) -> Iterator[av.Packet]:
    """Add the audio streams of `source` to `container`, and return an iterator over their packets.

    `origin` is the source timestamp, in seconds, of the video frame that is written at time 0, or None if
    that frame has no valid timestamp.
    """
    tracks = {stream.index: _AudioTrack(container, stream, source) for stream in source.audio_streams}
    min_time = -_MAX_PRIMING_SECONDS if container.format.name in _EDIT_LIST_FORMATS else 0.0

    def convert_packets() -> Iterator[av.Packet]:
        for time, packet in _align_audio(source, origin):
            if track := tracks.get(packet.stream_index):
                yield from track.convert_packet(packet, time)
        for track in tracks.values():
            yield from track.flush_encoder()

    packets = convert_packets() if tracks else ()
    return (packet for packet in packets if get_packet_time(packet) >= min_time)


def get_packet_time(packet: av.Packet) -> float:
    return float((packet.pts or 0) * (packet.time_base or 0))


def _align_audio(source: Video, origin: float | None) -> Iterator[tuple[float | None, av.Packet]]:
    """Yield each audio packet with its output time, or None if it has no valid timestamp."""
    if not source.clock.is_discontinuous:
        for packet in filter(_is_audio, source.demux_packets()):
            yield None if packet.pts is None else get_packet_time(packet) - (origin or 0.0), packet
        return
    # The clock may wrap or reset, so each packet is timed from the video packets stored around it.
    clock = source.clock
    timeline = Timeline(source.read_packet_samples(), clock)
    references: list[tuple[float, float]] = []
    pending: list[av.Packet] = []
    lead_in = 0.0

    def compute_time(packet: av.Packet) -> float | None:
        if packet.pts is None or not references:
            return None
        timestamp = get_packet_time(packet)
        steps = [(clock.compute_step(reference, timestamp), time) for reference, time in references]
        step, reference_time = min(steps, key=lambda pair: abs(pair[0]))
        time = reference_time + step
        earliest = references[0][1] - _MAX_INTERLEAVE_SECONDS
        latest = references[-1][1] + _MAX_INTERLEAVE_SECONDS
        return time - lead_in if earliest <= time <= latest else None

    for video_time, sample in timeline:
        pending += filter(_is_audio, sample.payload)
        if sample.timestamp is None or timeline.origin is None:
            continue
        if not references and origin is not None:
            lead_in = clock.compute_step(timeline.origin, origin)
            lead_in = lead_in if abs(lead_in) <= _MAX_LEAD_IN_SECONDS else 0.0
        references = [*references[-1:], (sample.timestamp, video_time)]
        yield from ((compute_time(packet), packet) for packet in pending)
        pending = []
    yield from ((compute_time(packet), packet) for packet in pending)


def _is_audio(packet: av.Packet) -> bool:
    return packet.stream is not None and packet.stream.type == "audio" and packet.size > 0


class _AudioTrack:
    """One output stream. Packets are copied if the container can hold their codec, and otherwise encoded."""

    def __init__(self, container: OutputContainer, stream: av.AudioStream, source: Video) -> None:
        decoder = stream.codec_context
        if decoder is None or not decoder.sample_rate:
            raise BadInputError(f"audio stream {stream.index} has an unknown codec or sample rate")
        self._decoder = decoder
        self._end_time: float | None = None
        self._last_pts: int | None = None
        self._decode_error = ""
        # AVI stores audio without gaps, and FFmpeg derives wrong timestamps for its ADPCM codecs.
        self._is_gapless = stream.container.format.name == "avi"
        self._is_copy = _can_copy(container, decoder.codec.canonical_name, source)
        try:
            self._stream: Any = (
                container.add_stream_from_template(stream) if self._is_copy else self._add_encoder(container)
            )
        except ValueError as error:
            raise BadInputError(f"audio stream {stream.index} cannot be kept: {error}") from error

    def _add_encoder(self, container: OutputContainer) -> Any:
        encoder_name = _FALLBACK_ENCODERS.get(container.format.name, "aac")
        sample_rate = self._decoder.sample_rate
        supported_rates = av.Codec(encoder_name, "w").audio_rates
        if supported_rates and sample_rate not in supported_rates:
            sample_rate = 48_000
        layout = f"{self._decoder.layout.nb_channels}c"  # the default layout for this channel count
        return container.add_stream(
            encoder_name, sample_rate, _ENCODER_OPTIONS.get(encoder_name), layout=layout
        )

    def convert_packet(self, packet: av.Packet, time: float | None) -> list[av.Packet]:
        """Return the output packets for `packet`. With `time=None`, it follows the previous packet."""
        if time is None:
            time = self._end_time or 0.0
        return self._copy_packet(packet, time) if self._is_copy else self._encode_packet(packet, time)

    def flush_encoder(self) -> list[av.Packet]:
        if self._decode_error and self._end_time is None:
            raise BadInputError(f"its {self._decoder.name} audio cannot be decoded: {self._decode_error}")
        return [] if self._is_copy else self._stream.encode(None)

    def _copy_packet(self, packet: av.Packet, time: float) -> list[av.Packet]:
        time_base = packet.time_base or Fraction(1, self._decoder.sample_rate)
        pts = round(time / float(time_base))
        if self._last_pts is not None and pts <= self._last_pts:  # overlap at a clock reset
            return []
        self._last_pts = packet.pts = packet.dts = pts
        self._end_time = time + float((packet.duration or 0) * time_base)
        packet.stream = self._stream
        return [packet]

    def _encode_packet(self, packet: av.Packet, time: float) -> list[av.Packet]:
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError as error:  # a damaged packet leaves a short silence
            self._decode_error = str(error.strerror)
            return []
        if self._end_time is not None:
            if time < self._end_time - _MAX_JITTER_SECONDS:  # overlap at a clock reset
                return []
            if self._is_gapless or time < self._end_time + _MAX_JITTER_SECONDS:
                time = self._end_time
        packets = []
        for frame in frames:
            frame.time_base = Fraction(1, frame.sample_rate)
            frame.pts = round(time * frame.sample_rate)
            time += frame.samples / frame.sample_rate
            packets += self._stream.encode(frame)
        self._end_time = time
        return packets


def _can_copy(container: OutputContainer, codec_name: str, source: Video) -> bool:
    format_name = container.format.name
    if codec_name.startswith("adpcm"):  # its block size and bit depth do not survive every container
        return False
    # MP4 and MOV time PCM by counting its samples, which would close a recorder's gaps.
    if "pcm" in codec_name and format_name in _EDIT_LIST_FORMATS and source.clock.is_discontinuous:
        return False
    return codec_name in (_COPIED_CODECS.get(format_name) or container.supported_codecs)
