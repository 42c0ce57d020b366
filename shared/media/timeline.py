"""Converting a stream's timestamps to seconds from its first frame.

A forward gap is kept. A counter wrap, a backward reset and a corrupt timestamp each advance by one frame.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

Payload = TypeVar("Payload")

MPEG_WRAP_SECONDS = 2**33 / 90_000
"""The period of the 33-bit clock of MPEG-TS and MPEG-PS, about 26.5 hours."""
_MAX_REGULAR_STEP_SECONDS = 1.0
"""A longer step is checked against `_MAX_LOOKAHEAD` further frames, and a shorter one against one."""
_MAX_LOOKAHEAD = 30
"""A demuxer may extrapolate a corrupt timestamp over the following frames that have none."""
_MAX_UNCONFIRMED_GAP_SECONDS = 10.0
"""In a format without an index, a longer gap needs a frame on each side that agrees with it."""
_MAX_RESTART_SECONDS = 10.0
"""An encoder that restarts its clock begins below this value."""
_WRAP_MARGIN_SECONDS = 60.0


@dataclass(frozen=True)
class Sample(Generic[Payload]):
    """A frame or packet. `timestamp` and `duration` are in seconds; a missing `timestamp` is None."""

    timestamp: float | None
    duration: float
    payload: Payload


@dataclass(frozen=True)
class StreamClock:
    """How a container's timestamps behave."""

    is_discontinuous: bool = False
    """True for recorder and broadcast formats, which have no index and may be joined or cut anywhere."""
    wrap_seconds: float | None = None

    def compute_step(self, earlier: float, later: float) -> float:
        """Return the seconds from timestamp `earlier` to `later`. A reset gives a negative value."""
        wrap = self.wrap_seconds
        if wrap is None:
            return later - earlier
        # FFmpeg adds a wrap to every timestamp below the first, which hides resets. The modulo undoes that.
        step = later % wrap - earlier % wrap
        if step > wrap - _WRAP_MARGIN_SECONDS:
            return step - wrap
        if step > -wrap / 2:
            return step
        wrapped_step = step + wrap
        is_restart = later % wrap < _MAX_RESTART_SECONDS and wrapped_step > _WRAP_MARGIN_SECONDS
        return step if is_restart else wrapped_step


class Timeline(Generic[Payload]):
    """Iterates over `samples` as (time, sample). The first time is `start_time`, and times increase."""

    def __init__(
        self, samples: Iterable[Sample[Payload]], clock: StreamClock, start_time: float = 0.0
    ) -> None:
        self._samples = iter(samples)
        self._lookahead: deque[Sample[Payload]] = deque()
        self._clock = clock
        self._start_time = start_time
        # The timestamp and the time of the last sample whose timestamp was accepted.
        self._anchor_timestamp: float | None = None
        self._anchor_time = start_time
        self._last_step = 0.0
        self.origin: float | None = None
        """The timestamp at time 0, once a timestamp has been accepted."""

    def __iter__(self) -> Iterator[tuple[float, Sample[Payload]]]:
        previous_time = float("-inf")
        expected_time = self._start_time
        while self._peek_samples(1):
            sample = self._lookahead.popleft()
            time = self._compute_time(sample, expected_time)
            if round(time - previous_time, 6) <= 0:  # extrapolated times ran ahead of the timestamps
                time = previous_time + sample.duration / 10
            yield round(time, 6), sample
            previous_time = time
            expected_time = time + sample.duration

    def _peek_samples(self, count: int) -> list[Sample[Payload]]:
        self._lookahead.extend(islice(self._samples, max(count - len(self._lookahead), 0)))
        return list(islice(self._lookahead, count))

    def _compute_time(self, sample: Sample[Payload], expected_time: float) -> float:
        timestamp = sample.timestamp
        if timestamp is None:
            return expected_time
        if self._anchor_timestamp is None:
            if self._is_corrupt_start(timestamp):
                return expected_time
            self.origin = timestamp - expected_time
            time = expected_time
        else:
            step = self._clock.compute_step(self._anchor_timestamp, timestamp)
            if step == 0 or self._is_outlier(sample, self._anchor_timestamp, step, expected_time):
                return expected_time
            time = self._anchor_time + step if step > 0 else expected_time
            self._last_step = step
        self._anchor_timestamp = timestamp
        self._anchor_time = time
        return time

    def _is_corrupt_start(self, timestamp: float) -> bool:
        """Whether the first `timestamp` is far from the next two, which agree with each other."""
        if not self._clock.is_discontinuous:
            return False
        following = [sample.timestamp for sample in self._peek_samples(2) if sample.timestamp is not None]
        if len(following) < 2:
            return False
        steps = [self._clock.compute_step(timestamp, later) for later in following]
        is_confirmed = any(0 <= step <= _MAX_UNCONFIRMED_GAP_SECONDS for step in steps)
        following_step = self._clock.compute_step(following[0], following[1])
        return not is_confirmed and 0 < following_step <= _MAX_REGULAR_STEP_SECONDS

    def _is_outlier(self, sample: Sample[Payload], anchor: float, step: float, expected_time: float) -> bool:
        """Whether the samples after `sample` continue from `anchor`, not from its own timestamp."""
        is_regular = 0 < step <= max(_MAX_REGULAR_STEP_SECONDS, 2 * sample.duration)
        following = self._peek_samples(1 if is_regular else _MAX_LOOKAHEAD)
        if not following:
            is_long_gap = step > _MAX_UNCONFIRMED_GAP_SECONDS
            return (
                self._clock.is_discontinuous and is_long_gap and self._last_step <= _MAX_REGULAR_STEP_SECONDS
            )
        expected_step = expected_time - self._anchor_time + sample.duration
        for index, later in enumerate(following):
            if later.timestamp is not None:
                later_step = self._clock.compute_step(anchor, later.timestamp)
                skips_sample = later_step > 0 and (step < 0 or later_step < step)
                is_on_schedule = abs(later_step - expected_step) < 1.5 * later.duration
                if skips_sample and (index == 0 or is_on_schedule):
                    return True
            expected_step += later.duration
        return False
