"""Detecting a file that ends inside a structure of its container. FFmpeg reports that as a normal end."""

import os
from typing import IO

_TS_SYNC_BYTE = 0x47
_TS_PACKET_SIZES = (188, 192, 204)
"""Plain packets, M2TS packets with a 4-byte prefix, and packets with 16 bytes of error correction."""
_TS_CHECKED_PACKETS = 5
_EBML_SEGMENT_ID = 0x18538067


def is_truncated(file: IO[bytes], format_name: str) -> bool:
    """`format_name` is FFmpeg's name for the container. The position of `file` is preserved."""
    position = file.tell()
    try:
        file_size = file.seek(0, os.SEEK_END)
        if format_name == "mpegts":
            return _ends_inside_ts_packet(file, file_size)
        if format_name.startswith("matroska"):
            return _ends_inside_ebml_element(file, file_size)
        return False
    finally:
        file.seek(position)


def _ends_inside_ts_packet(file: IO[bytes], file_size: int) -> bool:
    file.seek(max(file_size - (_TS_CHECKED_PACKETS + 1) * max(_TS_PACKET_SIZES), 0))
    tail = file.read()
    sync_bytes = bytes([_TS_SYNC_BYTE]) * _TS_CHECKED_PACKETS

    def has_packets(packet_size: int, last_packet_length: int) -> bool:
        return tail[-last_packet_length::-packet_size].startswith(sync_bytes)

    if has_packets(188, 188) or has_packets(192, 188) or has_packets(204, 204):
        return False
    # A tail with no packets at all is padding or a recorder's index.
    return any(has_packets(size, length) for size in _TS_PACKET_SIZES for length in range(1, size + 1))


def _ends_inside_ebml_element(file: IO[bytes], file_size: int) -> bool:
    """Skip the elements of known size, and enter those of unknown size, which live recordings have."""
    position = 0
    while position < file_size:
        file.seek(position)
        header = file.read(12).ljust(12, b"\x80")
        id_length = _get_vint_length(header[0])
        if id_length > 4:  # padding
            return False
        size_length = _get_vint_length(header[id_length])
        if size_length > 8:
            return False
        unknown_size = (1 << 7 * size_length) - 1
        size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        position += id_length + size_length
        if size == unknown_size:
            continue
        position += size
        if size and int.from_bytes(header[:id_length]) == _EBML_SEGMENT_ID:
            break
    return position > file_size


def _get_vint_length(first_byte: int) -> int:
    """The length of a variable-size integer is one more than its leading zero bits (RFC 8794)."""
    return 9 - first_byte.bit_length()
