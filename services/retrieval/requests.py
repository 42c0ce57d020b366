"""The parameters of a search, validated before any model or store is used."""

from collections.abc import Sized
from dataclasses import dataclass, field

from passerby.shared.errors import UsageError
from passerby.shared.media.query_image import QueryImage
from passerby.shared.requests import Scope

MAX_HIT_COUNT = 10_000
MAX_QUERY_IMAGE_COUNT = 16
MAX_TEXT_LENGTH = 1_000


@dataclass(frozen=True)
class SearchQuery:
    """A search by exactly one of `examples` (images), `text` and `like` (the id of a stored sighting)."""

    examples: list[QueryImage] = field(default_factory=list)
    text: str | None = None
    like: str | None = None
    limit: int = 10
    scope: Scope = field(default_factory=Scope)
    purpose: str = ""

    def __post_init__(self) -> None:
        is_given = {
            "image": bool(self.examples),
            "text": self.text is not None,
            "like": self.like is not None,
        }
        given_names = [name for name in is_given if is_given[name]]
        if len(given_names) != 1:
            raise UsageError(
                "search by exactly one of image, text and like (an earlier sighting), "
                f"but got {' and '.join(given_names) or 'none'}"
            )
        for name, value in (("text", self.text), ("like", self.like)):
            if value is not None and not value.strip():
                raise UsageError(f"{name} is empty")
        if not 1 <= self.limit <= MAX_HIT_COUNT:
            raise UsageError(f"limit={self.limit} must be from 1 to {MAX_HIT_COUNT}")
        check_example_count(self.examples)
        check_text_length(self.text or "", "text")
        check_text_length(self.purpose, "purpose")


def check_example_count(examples: Sized) -> None:
    """Raise `UsageError` if there are more than `MAX_QUERY_IMAGE_COUNT` `examples`."""
    if len(examples) > MAX_QUERY_IMAGE_COUNT:
        raise UsageError(f"a search takes at most {MAX_QUERY_IMAGE_COUNT} examples, not {len(examples)}")


def check_text_length(text: str, parameter: str = "purpose") -> None:
    """Raise `UsageError` if `text`, the value of `parameter`, is longer than `MAX_TEXT_LENGTH`."""
    if len(text) > MAX_TEXT_LENGTH:
        raise UsageError(f"{parameter} holds at most {MAX_TEXT_LENGTH} characters, not {len(text)}")
