"""`--start` and `--end`: the part of a video that is written."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from passerby.shared.media.video import Frame

_TIME_TOLERANCE_SECONDS = 1e-3


@dataclass(frozen=True)
class TimeRange:
    """Seconds from the first frame of a video. `end` is exclusive."""

    start: float = 0.0
    end: float = math.inf

    @property
    def is_whole(self) -> bool:
        return self == TimeRange()

    def select_frames(self, frames: Iterable[Frame]) -> Iterator[tuple[int, Frame]]:
        """Yield those of `frames` that start within the range, each with its index in `frames`."""
        for index, frame in enumerate(frames):
            time = frame.time + _TIME_TOLERANCE_SECONDS
            if time >= self.end:
                return
            if time >= self.start:
                yield index, frame

    def compute_progress(self, time: float, duration: float | None) -> float:
        """Return the fraction of the range that precedes `time`, in a video of `duration` seconds."""
        length = min(self.end, duration or math.inf) - self.start
        return min(max((time - self.start) / length, 0.0), 1.0) if length > 0 else 1.0
