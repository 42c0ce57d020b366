"""Millisecond timestamps for Dahua's DHAV (`.dav`) format.

Each frame header has a date in whole seconds and a 16-bit millisecond counter. FFmpeg restarts from the date
every second, which moves frames by up to a second and spreads one corrupt counter over the rest of it.
Here the counter gives the time, and the date gives the number of counter wraps.
"""

import struct
from datetime import UTC, datetime
from typing import IO

import av

_HEADER = struct.Struct("<4s12xIH")
_COUNTER_PERIOD_MS = 2**16
_MAX_DATE_ERROR_MS = 1500


class DhavClock:
    """Corrects the packets of one stream, in file order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._last_counter: int | None = None
        # The clock time at which the counter was 0, and a new value that awaits a second frame's agreement.
        self._epoch_ms: int | None = None
        self._pending_epoch_ms: int | None = None

    def correct_timestamp(self, packet: av.Packet) -> None:
        packet.duration = 0  # FFmpeg gives every packet 1 ms
        header = self._read_header(packet.pos)
        if header is None:
            packet.pts = packet.dts = None
            return
        date_ms, counter = header
        is_counter_stopped = counter == self._last_counter
        self._last_counter = counter
        if is_counter_stopped:  # FFmpeg then counts frames
            return
        if self._epoch_ms is None:
            self._epoch_ms = date_ms - counter
        for epoch_ms in (self._epoch_ms, self._pending_epoch_ms):
            if epoch_ms is None:
                continue
            wrap_count = round((date_ms - epoch_ms - counter) / _COUNTER_PERIOD_MS)
            timestamp = epoch_ms + counter + wrap_count * _COUNTER_PERIOD_MS
            if abs(timestamp - date_ms) <= _MAX_DATE_ERROR_MS:
                self._epoch_ms = epoch_ms
                self._pending_epoch_ms = None
                packet.pts = packet.dts = timestamp
                return
        self._pending_epoch_ms = date_ms - counter
        packet.pts = packet.dts = date_ms

    def _read_header(self, position: int | None) -> tuple[int, int] | None:
        """Return the date in milliseconds since 1970 and the counter, or None if the header is invalid."""
        if position is None:
            return None
        demuxer_position = self._file.tell()
        self._file.seek(position)
        header = self._file.read(_HEADER.size)
        self._file.seek(demuxer_position)
        try:
            signature, date, counter = _HEADER.unpack(header)
            clock_time = datetime(
                year=2000 + (date >> 26),
                month=date >> 22 & 0xF,
                day=date >> 17 & 0x1F,
                hour=date >> 12 & 0x1F,
                minute=date >> 6 & 0x3F,
                second=date & 0x3F,
                tzinfo=UTC,
            )
        except (struct.error, ValueError):
            return None
        return (1000 * int(clock_time.timestamp()), counter) if signature == b"DHAV" else None
