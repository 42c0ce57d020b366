"""Decodes a video as a player shows it, one frame at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from fractions import Fraction
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self, cast

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from passerby.shared.errors import BadInputError
from passerby.shared.geometry import Array, Size
from passerby.shared.images import RgbImage, resize_image
from passerby.shared.media.decoding import translate_decoder_errors
from passerby.shared.media.dhav import DhavClock
from passerby.shared.media.display import HLG, PQ, Orientation, tone_map_hdr
from passerby.shared.media.files import NotMediaError
from passerby.shared.media.jpeg import START_OF_IMAGE
from passerby.shared.media.metadata_times import read_recording_time
from passerby.shared.media.streams import describe_unread_streams, is_auxiliary
from passerby.shared.media.timeline import MPEG_WRAP_SECONDS, Payload, Sample, StreamClock, Timeline
from passerby.shared.media.truncation import is_truncated

# Containers that hold their own frames. Playlists are left out: they open other files and addresses.
_FORMATS = (
    "asf,avi,dhav,dv,flv,gif,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mpjpeg,mxf,nut,ogg"
)
_CLOCKS = {
    "mpeg": StreamClock(is_discontinuous=True, wrap_seconds=MPEG_WRAP_SECONDS),
    "mpegts": StreamClock(is_discontinuous=True, wrap_seconds=MPEG_WRAP_SECONDS),
    "dhav": StreamClock(is_discontinuous=True),
}

MAX_PIXELS = 8192 * 8192
_TOO_LARGE = f"too large: the limit is {MAX_PIXELS / 1e6:.0f} megapixels a frame"


@dataclass(frozen=True)
class Frame:
    """A decoded frame. Color conversion costs more than decoding, so `image` is computed lazily."""

    time: float
    duration: float
    """Seconds for which it is shown."""
    size: Size
    orientation: Orientation
    _decoded: av.VideoFrame

    @property
    def stored_size(self) -> Size:
        return self._decoded.width, self._decoded.height

    @cached_property
    def image(self) -> RgbImage:
        return self.scale_to(self.size, VideoReformatter())

    def subsample_planes(self, step: int) -> list[Array] | None:
        """Return the Y, U and V planes at every `step`th pixel (`step` is even), or None if not YUV 4:2:0."""
        if self._decoded.format.name not in {"yuv420p", "yuvj420p"}:
            return None
        samples = []
        for plane, stride in zip(self._decoded.planes, (step, step // 2, step // 2), strict=True):
            rows = np.ndarray(plane.buffer_size, np.uint8, cast(Any, plane)).reshape(plane.height, -1)
            samples.append(rows[::stride, : plane.width : stride].copy())
        return samples

    @translate_decoder_errors("video")
    def scale_to(self, size: Size, scaler: VideoReformatter) -> RgbImage:
        """Return the upright RGB image at `size`. Reusing `scaler` saves rebuilding its tables."""
        decoded = self._decoded
        width, height = self.orientation.get_display_size(size)
        # An interlaced frame holds two fields in alternate rows. Only the first is shown.
        needs_deinterlacing = decoded.interlaced_frame and 2 * height > decoded.height
        row_count = decoded.height if needs_deinterlacing else height
        rgb = scaler.reformat(
            decoded, width, row_count, "rgb24", interpolation="AREA", threads=1
        ).to_ndarray()
        if needs_deinterlacing:
            rgb = resize_image(rgb[::2], (width, height))
        if decoded.color_trc in (PQ, HLG):
            rgb = tone_map_hdr(rgb, decoded.color_trc)
        return self.orientation.to_display(rgb)


class Video:
    """An open video file. After `decode_frames` has ended, `damage` says why any frames were missing."""

    @translate_decoder_errors("video")
    def __init__(self, path: Path) -> None:
        self._path = path
        with ExitStack() as opened:
            # Given a file object, FFmpeg cannot take the name for an address or a pattern.
            self._file = file = opened.enter_context(path.open("rb"))
            options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
            limit = {"max_pixels": str(MAX_PIXELS)}
            # FFmpeg would take Motion JPEG for a single image, unless its name says otherwise.
            format_name = "mjpeg" if file.peek().startswith(START_OF_IMAGE) else None
            try:
                self._container = opened.enter_context(
                    av.open(file, "r", format_name, options=limit, container_options=options)
                )
            except (av.FFmpegError, OSError) as error:
                raise NotMediaError("not a photo or a video, or cut off before its index") from error
            cover = av.stream.Disposition.attached_pic
            streams = [stream for stream in self._container.streams.video if not stream.disposition & cover]
            # In some containers, cover art is a stream like any other.
            streams.sort(key=is_auxiliary)
            if not streams or streams[0].codec_context is None:
                raise NotMediaError("the file holds no video that can be decoded")
            if streams[0].codec_context.width * streams[0].codec_context.height > MAX_PIXELS:
                raise BadInputError(f"the video is {_TOO_LARGE}")
            self._opened = opened.pop_all()
        self._stream = streams[0]
        self._stream.codec_context.thread_type = "AUTO"
        self._stream.codec_context.options |= limit
        self._other_cameras = [stream for stream in streams[1:] if not is_auxiliary(stream)]
        self._packet_counts: Counter[int] = Counter()
        self.clock = _CLOCKS.get(self._container.format.name, StreamClock())
        # For raw H.264 at 12 to 13 frames a second, FFmpeg guesses the field rate.
        self._is_raw = self._container.format.name in {"h264", "hevc"}
        stated_rate = _to_fraction(self._stream.codec_context.framerate) if self._is_raw else None
        self.frame_rate = stated_rate or _to_fraction(self._stream.guessed_rate) or Fraction(25)
        self.time_base = _to_fraction(self._stream.time_base) or 1 / self.frame_rate
        self.pixel_aspect = _to_fraction(self._stream.sample_aspect_ratio) or Fraction(1)
        self.origin: float | None = None
        """The timestamp of the first frame, once that has been read."""
        self._frame_period = 1 / float(self.frame_rate)
        self._last_timestamp = 0.0
        self.decoded_seconds = 0.0
        self.damage = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    @cached_property
    def duration(self) -> float | None:
        """Seconds, gaps included, as the header states them or, in a recorder's format, as the packets do."""
        if self.clock.is_discontinuous:  # FFmpeg's estimate is wrong after a gap or a reset
            with Video(self._path) as video:
                timeline = Timeline(video.read_packet_samples(), self.clock)
                return max((time + sample.duration for time, sample in timeline), default=None)
        if self._stream.duration and self._stream.time_base:
            return float(self._stream.duration * self._stream.time_base)
        return self._container.duration / av.time_base if self._container.duration else None

    @property
    def recorded_at(self) -> datetime | None:
        """Aware if the file states a zone or is in UTC, and otherwise naive local time."""
        start_seconds = None
        if self.time_source == "stream" and self._stream.start_time is not None:
            start_seconds = self.origin or float(self._stream.start_time * self.time_base)
        return read_recording_time(self._container, start_seconds)

    @property
    def time_source(self) -> Literal["metadata", "stream"]:
        """Where `recorded_at` comes from."""
        return "stream" if self._container.format.name == "dhav" else "metadata"

    def decode_frames(self) -> Iterator[Frame]:
        """Yield every frame that decodes, in order, all at the size of the first."""
        frame: Frame | None = None
        timeline = Timeline(self._decode_samples(), self.clock)
        with translate_decoder_errors("video"):
            for time, sample in timeline:
                decoded = sample.payload
                if frame is None:
                    orientation = Orientation.from_frame(decoded)
                    size = orientation.get_display_size(
                        (round(decoded.width * self.pixel_aspect), decoded.height)
                    )
                    _check_display_size(size)
                if self.origin is None and timeline.origin is not None:
                    self.origin = timeline.origin - self._get_timestamp_delay()
                self.decoded_seconds = time
                frame = Frame(time, sample.duration, size, orientation, decoded)
                yield frame
            if frame is None:
                raise BadInputError(f"no frame of the video could be decoded: it is damaged, or {_TOO_LARGE}")
            if self._has_ended_early() or is_truncated(self._file, self._container.format.name):
                self.damage = f"cut off after {self.decoded_seconds:.1f} s"
        # A transport stream may declare streams that it does not carry.
        unread_streams = [stream for stream in self._other_cameras if self._packet_counts[stream.index] > 1]
        reasons = [self.damage, describe_unread_streams(self._stream, unread_streams)]
        self.damage = "; ".join(filter(None, reasons))

    def decode_frame_at(self, seconds: float) -> Frame:
        """Return the frame that a player shows at `seconds`."""
        shown = None
        for frame in self.decode_frames_from(seconds):
            if shown and frame.time > seconds + 1e-3:
                return shown
            shown = frame
        if shown is None or seconds > self.decoded_seconds + self._frame_period:
            raise BadInputError(
                f"{seconds:g} s is past the end of the video, at {self.decoded_seconds:.1f} s"
            )
        return shown

    def decode_frames_from(self, seconds: float) -> Iterator[Frame]:
        """Yield frames from a keyframe before `seconds`, or from the start if the container cannot seek."""
        frames = self.decode_frames()
        first = next(frames)
        origin = self._get_timestamp_ticks(first._decoded)
        tick = self._stream.time_base
        is_seekable = self._container.format.name.startswith(("mov", "matroska", "avi"))
        if origin is None or not tick or not is_seekable:
            yield from chain([first], frames)
            return
        # An AVI frame is returned some packets after its own.
        lead_seconds = 1.0 if self._container.format.name == "avi" else 0.0
        with suppress(av.FFmpegError, OSError, OverflowError):
            target_seconds = max(min(seconds, self.duration or 0) - lead_seconds, 0)
            self._container.seek(origin + int(target_seconds / tick), stream=self._stream)
        samples = self._decode_samples()
        if (keyframe := next(samples, None)) is None:
            return
        start_time = 0.0 if keyframe.timestamp is None else keyframe.timestamp - float(origin * tick)
        for time, sample in Timeline(chain([keyframe], samples), self.clock, start_time):
            self.decoded_seconds = time
            yield replace(first, time=time, duration=sample.duration, _decoded=sample.payload)

    @property
    def audio_streams(self) -> Sequence[av.AudioStream]:
        return self._container.streams.audio

    def demux_packets(self) -> Iterator[av.Packet]:
        """Yield the packets of every stream, as far as the file can be read."""
        is_dhav = self._container.format.name == "dhav"
        dhav_clocks: defaultdict[int, DhavClock] = defaultdict(lambda: DhavClock(self._file))
        with translate_decoder_errors("video"):
            try:
                for packet in self._container.demux():
                    if is_dhav and packet.size:
                        dhav_clocks[packet.stream_index].correct_timestamp(packet)
                    yield packet
            except (av.FFmpegError, OSError):
                self.damage = f"cut off after {self.decoded_seconds:.1f} s"

    def read_packet_samples(self) -> Iterator[Sample[list[av.Packet]]]:
        """Yield a sample for each video packet, undecoded. Its payload is the other packets after it.

        The first payload also has the packets before the first video packet.
        """
        sample: Sample[list[av.Packet]] | None = None
        other_packets: list[av.Packet] = []
        for packet in self.demux_packets():
            if packet.stream is not self._stream:
                other_packets.append(packet)
            elif packet.size:
                if sample:
                    yield sample
                    other_packets = []
                ticks = packet.pts if packet.dts is None else packet.dts
                sample = self._create_sample(ticks, packet.duration or 0, other_packets)
        if sample:
            yield sample

    def _decode_samples(self) -> Iterator[Sample[av.VideoFrame]]:
        with translate_decoder_errors("video"):
            for decoded in self._decode_packets():
                if decoded.is_corrupt:
                    self._record_damage()
                # Where each field is a packet, a frame has the duration of its first field only.
                duration_ticks = 0 if self._is_raw and decoded.interlaced_frame else decoded.duration
                yield self._create_sample(self._get_timestamp_ticks(decoded), duration_ticks, decoded)

    def _create_sample(self, ticks: int | None, duration_ticks: int, payload: Payload) -> Sample[Payload]:
        tick = float(self.time_base)
        duration = duration_ticks * tick if duration_ticks > 0 else self._frame_period
        return Sample(None if ticks is None else ticks * tick, duration, payload)

    def _decode_packets(self) -> Iterator[av.VideoFrame]:
        """Yield the decoded frames of the video stream, and record any corruption in `damage`."""
        may_be_concatenated = self._container.format.name == "mpegts"
        suspect_count = 0
        for packet in self.demux_packets():
            if packet.pts is not None and packet.time_base:
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._last_timestamp = max(self._last_timestamp, end)
            if packet.stream is not self._stream:
                self._packet_counts[packet.stream_index] += packet.size > 0
                if packet.is_corrupt and not may_be_concatenated:
                    self._record_damage()
                continue
            # Where transport streams were joined, a whole packet just before a key frame is called corrupt.
            if may_be_concatenated and packet.is_keyframe and suspect_count < 3:
                suspect_count = 0
            elif suspect_count or packet.is_corrupt:
                suspect_count += 1
                if suspect_count >= 3 or not may_be_concatenated or not packet.size:
                    self._record_damage()
            try:
                yield from self._stream.decode(packet)
            except av.FFmpegError:
                self._record_damage()

    def _get_timestamp_ticks(self, frame: av.VideoFrame) -> int | None:
        """Return the timestamp of `frame` in units of `time_base`. AVI has no presentation timestamps."""
        return frame.dts if self._container.format.name == "avi" else frame.pts

    def _get_timestamp_delay(self) -> float:
        """Return the seconds by which timestamps are late: an AVI frame has that of a later packet."""
        is_avi = self._container.format.name == "avi"
        return self._stream.codec_context.reorder_depth * self._frame_period if is_avi else 0.0

    def _record_damage(self) -> None:
        self.damage = self.damage or f"damaged near {self.decoded_seconds:.1f} s"

    def _has_ended_early(self) -> bool:
        """Return whether the header states a longer duration than any stream had, audio included."""
        if self.clock.is_discontinuous:  # these formats state no duration
            return False
        stated_seconds = (self._container.duration or 0) / av.time_base
        if self._container.format.name == "avi":  # its duration is scaled down to the bytes that remain
            stated_seconds = self._stream.frames * float(self._stream.time_base or 0)
        read_seconds = max(
            self._last_timestamp - min(self._container.start_time or 0, 0) / av.time_base,
            self.decoded_seconds,
        )
        return stated_seconds - read_seconds > max(0.5, 3 * self._frame_period)


def _to_fraction(ratio: av.AVRational) -> Fraction | None:
    return Fraction(ratio.num, ratio.den) if ratio else None


def _check_display_size(size: Size) -> None:
    width, height = size
    if not 0 < width * height <= MAX_PIXELS:
        raise BadInputError(
            f"at its pixel aspect ratio the video is {width} x {height}: empty, or {_TOO_LARGE}"
        )
