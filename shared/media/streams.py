"""Telling a file's camera streams from its cover art, thumbnails and auxiliary tracks."""

import re
from collections.abc import Sequence

import av
from av.stream import Disposition

_AUXILIARY_DISPOSITIONS = (
    Disposition.attached_pic
    | Disposition.timed_thumbnails
    | Disposition.still_image
    | Disposition.dependent
    | Disposition.metadata
)
_AUXILIARY_NAMES = re.compile(r"\b(depth|disparity|alpha|matte|aux|thumbnail|preview)", re.IGNORECASE)


def is_auxiliary(stream: av.VideoStream) -> bool:
    """Whether `stream` is cover art, a thumbnail track, or a depth or alpha track."""
    if stream.disposition & _AUXILIARY_DISPOSITIONS or _is_still(stream):
        return True
    names = [value for key, value in stream.metadata.items() if key.lower() in {"title", "handler_name"}]
    if any(_AUXILIARY_NAMES.search(name) for name in names):
        return True
    # Phones store depth and mattes in MOV as monochrome tracks that are not enabled for playback.
    pixel_format = stream.codec_context and stream.codec_context.pix_fmt
    is_monochrome = str(pixel_format).startswith("gray")
    is_disabled = not stream.disposition & Disposition.default
    return is_monochrome and is_disabled and stream.container.format.name.startswith("mov")


def describe_unread_streams(read_stream: av.VideoStream, unread_streams: Sequence[av.VideoStream]) -> str:
    if not unread_streams:
        return ""
    names = ", ".join(f"stream {stream.index}" for stream in unread_streams)
    command = f"ffmpeg -i FILE -map 0:{unread_streams[0].index} -c copy OUTPUT.mkv"
    return (
        f"the file has {len(unread_streams) + 1} video streams; only stream {read_stream.index} was read, "
        f"not {names}: extract each to a file of its own, as in `{command}`"
    )


def _is_still(stream: av.VideoStream) -> bool:
    """Matroska counts no frames, but mostly states how long each stream is."""
    is_image_codec = stream.codec_context is None or stream.codec_context.name in {"png", "mjpeg", "bmp"}
    return stream.frames == 1 or (
        is_image_codec and not stream.frames and stream.metadata.get("DURATION", "") < "00:00:01"
    )
