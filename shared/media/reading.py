"""Opens a file as a photo or a video, by its content rather than its name."""

import logging
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from passerby.shared.errors import BadInputError, PasserbyError
from passerby.shared.images import RgbImage
from passerby.shared.media import files
from passerby.shared.media.photo import Photo, read_photo
from passerby.shared.media.video import Video
from passerby.shared.records import Outcome


@contextmanager
def open_media(path: Path) -> Iterator[Photo | Video]:
    """Yield the decoded photo or the open video at `path`. Raises `BadInputError` for anything else."""
    files.stat_readable_file(path)
    photo = None
    # By its name, Motion JPEG is a video even if it has one frame, or its first frames are damaged.
    if path.suffix.lower() not in {".mjpeg", ".mjpg"}:
        with suppress(files.NotMediaError):
            photo = read_photo(path)
    if photo and not photo.is_video_frame:
        yield photo
    else:
        with Video(path) as video:
            yield video


def read_frames_at(path: Path, times: Iterable[float]) -> Generator[tuple[float, RgbImage]]:
    """Yield each of `times` with its frame, in ascending order and in one pass. A photo has the time 0."""
    pending_times = sorted(times, reverse=True)
    with open_media(path) as media:
        if isinstance(media, Photo):
            yield 0.0, media.image
            return
        for frame in media.decode_frames():
            while pending_times and pending_times[-1] < frame.time + frame.duration / 2:
                yield pending_times.pop(), frame.image
            if not pending_times:
                return
    raise BadInputError(f"the video has no such frame: {pending_times[-1]:g} s is past its end")


def validate_input_file(file: files.InputFile) -> None:
    """Raise `BadInputError` if `file` is unreadable or not media, before a large file is hashed in vain."""
    if file.problem:
        raise BadInputError(file.problem)
    files.stat_readable_file(file.path)
    if not file.has_media_name:
        with open_media(file.path):
            pass


def build_failure_outcome(file: files.InputFile, error: Exception) -> Outcome:
    """Return the outcome of `file` after `error`: "skipped" for a non-media file, otherwise "failed"."""
    path = str(file.known_as or file.path)
    if isinstance(error, PasserbyError):
        is_other_file = isinstance(error, files.NotMediaError) and not file.has_media_name
        return Outcome(path, "skipped" if is_other_file else "failed", str(error))
    logging.getLogger(__name__).debug("reading %s", path, exc_info=error)
    return Outcome(path, "failed", f"{type(error).__name__}: {error}")
