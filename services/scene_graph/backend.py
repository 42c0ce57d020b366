"""The interface that each vision-language model (VLM) backend implements."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from passerby.shared.images import RgbImage, to_jpeg

MAX_TOKENS = 400
MAX_RETRY_TOKENS = 2_000
"""The token limit for the second attempt at a reply that `MAX_TOKENS` truncated."""


@dataclass(frozen=True)
class MultipleChoiceQuestion:
    """A question about an image, and its permitted answers."""

    text: str
    options: tuple[str, ...]
    """Single words whose first tokens are distinct."""

    def __repr__(self) -> str:
        # This text is part of the key of cached graphs, so it must not follow the name of the class.
        return f"Question(text={self.text!r}, options={self.options!r})"


class VlmBackend(Protocol):
    """A vision-language model, in this process or on a server."""

    def answer_questions(
        self, images: Sequence[RgbImage], questions: Sequence[MultipleChoiceQuestion]
    ) -> list[list[str]]:
        """Return, for each of `images`, the chosen option of each of `questions`, or "" for no answer."""

    def generate_json(
        self, prompts: Sequence[tuple[RgbImage | None, str]], schema: dict[str, Any], max_tokens: int
    ) -> list[str | None]:
        """Return JSON for each prompt, or None where `max_tokens` truncated the reply.

        The JSON follows `schema`, unless a server ignores schemas.
        """


def build_chat_messages(image: RgbImage | None, text: str) -> list[dict[str, Any]]:
    """Return one user message with `image` (if any) and `text`, in OpenAI's chat format."""
    content: list[dict[str, Any]] = [{"type": "text", "text": text}]
    if image is not None:
        url = f"data:image/jpeg;base64,{base64.b64encode(to_jpeg(image)).decode()}"
        content.insert(0, {"type": "image_url", "image_url": {"url": url}})
    return [{"role": "user", "content": content}]
