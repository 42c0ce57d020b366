"""Encodes photos and videos from pixels alone, with no tags, previews or further streams."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import IO, Any

import av
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from passerby.shared.errors import BadInputError
from passerby.shared.images import RgbImage
from passerby.shared.media.audio import get_packet_time, transfer_audio
from passerby.shared.media.video import Frame, Video

_PHOTO_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"quality": 95},
    "AVIF": {"quality": 90},
    "HEIF": {"quality": 90},
    "TIFF": {"compression": "tiff_adobe_deflate"},
}
# By suffix: the container, the encoder and its pixel format.
_H264 = ("libx264", "yuv420p")
_VIDEO_FORMATS = {
    **dict.fromkeys((".mp4", ".m4v", ".3gp"), ("mp4", *_H264)),
    **dict.fromkeys((".ts", ".mts", ".m2ts"), ("mpegts", *_H264)),
    **dict.fromkeys((".h264", ".264"), ("h264", *_H264)),
    ".mov": ("mov", *_H264),
    ".mkv": ("matroska", *_H264),
    ".avi": ("avi", *_H264),
    ".flv": ("flv", *_H264),
    ".webm": ("webm", "libvpx-vp9", "yuv420p"),
    ".gif": ("gif", "gif", "rgb8"),
}
_ENCODER_OPTIONS = {
    "libx264": {"crf": "18", "preset": "superfast", "bf": "0"},
    "libvpx-vp9": {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6"},
}
_BT601 = 6
_MILLISECOND = Fraction(1, 1000)


def encode_photo(image: RgbImage, format_name: str) -> bytes:
    """Return `image` encoded in the format that Pillow calls `format_name`."""
    buffer = io.BytesIO()
    try:
        Image.fromarray(image).save(buffer, format_name, **_PHOTO_OPTIONS.get(format_name, {}))
    except (OSError, ValueError, RuntimeError) as error:
        raise BadInputError(f"the photo cannot be written as {format_name}: {error}") from error
    return buffer.getvalue()


def get_output_video_name(name: str) -> str:
    """Return `name`, with ".mkv" appended if its format cannot be written."""
    return name if Path(name).suffix.lower() in _VIDEO_FORMATS else f"{name}.mkv"


def write_video(
    file: IO[bytes],
    suffix: str,
    source: Video,
    frames: Iterable[tuple[Frame, RgbImage]],
    audio_source: Video | None = None,
    is_excerpt: bool = False,
) -> None:
    """Write each image in place of its frame of `source`, with the same duration, size and rotation.

    `suffix` selects the format. The output starts at 0, since a recorder's timestamps may be its clock time.
    `audio_source` is a second reader of the source, whose audio is kept. With `is_excerpt`, the audio before
    and after `frames` is dropped.
    """
    frames = iter(frames)
    first = next(frames, None)
    if first is None:
        raise BadInputError("the video has no frame in the requested time range")
    first_frame, _ = first
    container_name, encoder, pixel_format = _VIDEO_FORMATS[suffix.lower()]
    options = {"fflags": "+bitexact"}
    time_base = min(source.time_base, _MILLISECOND) if container_name == "mp4" else source.time_base
    if source.clock.is_discontinuous:
        if container_name in {"h264", "avi"}:  # the name misstates the source's format, and cannot hold gaps
            container_name = "mpegts"
        elif container_name in {"mp4", "mov"}:  # at 90 kHz, their 32-bit frame duration ends at 6.6 hours
            time_base = _MILLISECOND
            options["video_track_timescale"] = str(time_base.denominator)
    frame_rate = source.frame_rate
    if container_name == "h264":  # it has no timestamps, only a rate
        time_base = Fraction(first_frame.duration).limit_denominator(100_000)
        frame_rate = 1 / time_base
    with (
        _translate_encoder_errors(),
        av.open(file, "w", container_name, container_options=options) as container,
    ):
        stream: Any = container.add_stream(encoder, frame_rate, _ENCODER_OPTIONS.get(encoder))
        codec = stream.codec_context
        codec.width, codec.height = first_frame.stored_size
        has_odd_side = codec.width % 2 or codec.height % 2
        codec.pix_fmt = "yuv444p" if has_odd_side and encoder == "libx264" else pixel_format
        stream.time_base = codec.time_base = time_base
        codec.sample_aspect_ratio = source.pixel_aspect
        codec.colorspace = _BT601
        codec.thread_type = "AUTO"
        if matrix := first_frame.orientation.matrix:
            stream.set_display_matrix(matrix)
        origin = None if source.origin is None else source.origin + first_frame.time
        audio_packets = transfer_audio(container, audio_source, origin) if audio_source else iter(())
        if is_excerpt:
            audio_packets = (packet for packet in audio_packets if get_packet_time(packet) >= 0)
        frames = chain([first], frames)
        _encode_frames(container, stream, time_base, frames, first_frame.time, audio_packets, is_excerpt)


def _encode_frames(
    container: OutputContainer,
    stream: Any,
    time_base: Fraction,
    frames: Iterable[tuple[Frame, RgbImage]],
    start_time: float,
    audio_packets: Iterator[av.Packet],
    is_excerpt: bool,
) -> None:
    """Encode `frames` into `stream` with `start_time` as time 0, and interleave `audio_packets`."""
    codec = stream.codec_context
    scaler = VideoReformatter()
    durations: dict[int, int] = {}
    timestamp = -1
    next_audio_packet = next(audio_packets, None)

    def mux_video_packets(packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = durations.pop(packet.pts or 0, 0)
            container.mux(packet)

    for frame, image in frames:
        stored = scaler.reformat(
            av.VideoFrame.from_ndarray(frame.orientation.to_stored(image), "rgb24"),
            codec.width,
            codec.height,
            codec.pix_fmt,
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        timestamp = max(round((frame.time - start_time) / time_base), timestamp + 1)
        stored.pts = timestamp
        stored.time_base = time_base
        durations[timestamp] = max(1, round(frame.duration / time_base))
        mux_video_packets(stream.encode(stored))
        while next_audio_packet and get_packet_time(next_audio_packet) <= timestamp * time_base:
            container.mux(next_audio_packet)
            next_audio_packet = next(audio_packets, None)
    mux_video_packets(stream.encode())
    for packet in chain([next_audio_packet] if next_audio_packet else [], audio_packets):
        if is_excerpt and get_packet_time(packet) >= frame.time + frame.duration - start_time:
            break
        container.mux(packet)


@contextmanager
def _translate_encoder_errors() -> Iterator[None]:
    """Raise `BadInputError` for an FFmpeg error that the video causes."""
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, OSError):  # such as a full disk, which the video does not cause
            raise
        raise BadInputError(f"the video or its sound cannot be written again: {error.strerror}") from error
