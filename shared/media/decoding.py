"""The boundary at which a decoder's exception becomes a `BadInputError`."""

from collections.abc import Iterator
from contextlib import contextmanager

from passerby.shared.errors import BadInputError, PasserbyError


class CorruptImageError(BadInputError, ValueError):
    """Image or video data that its decoder rejects."""


@contextmanager
def translate_decoder_errors(subject: str) -> Iterator[None]:
    """Raise `CorruptImageError` for any exception: Pillow and PyAV raise nearly every type for bad files."""
    try:
        yield
    except PasserbyError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise CorruptImageError(f"the {subject} is damaged: {cause}") from error
