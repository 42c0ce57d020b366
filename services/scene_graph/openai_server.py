"""The backend for any server that implements OpenAI's chat completions API, such as `vllm serve`."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import urllib3

from passerby.services.scene_graph.backend import MultipleChoiceQuestion, build_chat_messages
from passerby.services.scene_graph.graph import build_object_schema
from passerby.shared.config.describer import DescriberSettings
from passerby.shared.errors import ModelError, UnavailableError
from passerby.shared.images import RgbImage

_MAX_CONCURRENT_REQUESTS = 4
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
_TRUNCATED_FINISH_REASONS = ("length", "content_filter", "abort")
_MAX_RETRY_AFTER_SECONDS = 600
_MAX_ANSWER_TOKENS = 16
_MAX_ERROR_BODY_BYTES = 200


class _Reply(NamedTuple):
    text: str
    is_truncated: bool


class _BoundedRetry(urllib3.Retry):
    """A retry policy that honors `Retry-After`, but fails immediately above `_MAX_RETRY_AFTER_SECONDS`."""

    def get_retry_after(self, response: urllib3.BaseHTTPResponse) -> float | None:
        try:
            seconds = super().get_retry_after(response)
        except urllib3.exceptions.InvalidHeader:
            return None  # the usual backoff applies
        if seconds and seconds > _MAX_RETRY_AFTER_SECONDS:
            raise UnavailableError(
                f"the server answered {response.status} with Retry-After: {response.headers['Retry-After']}, "
                f"which is over the limit of {_MAX_RETRY_AFTER_SECONDS} s: run the command again later"
            )
        return seconds


class OpenAiServer:
    """A `VlmBackend` that sends requests to `settings.url`, with the API key in $PASSERBY_VLM_KEY."""

    def __init__(self, settings: DescriberSettings) -> None:
        self._model = settings.model
        self._url = f"{str(settings.url).rstrip('/')}/chat/completions"
        api_key = os.environ.get("PASSERBY_VLM_KEY", "").strip()
        retries = _BoundedRetry(
            settings.retries,
            allowed_methods=None,
            status_forcelist=_RETRYABLE_STATUSES,
            backoff_factor=0.5,
            raise_on_status=False,
        )
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._http = urllib3.PoolManager(
            headers=headers, timeout=settings.timeout, retries=retries, maxsize=_MAX_CONCURRENT_REQUESTS
        )

    def answer_questions(
        self, images: Sequence[RgbImage], questions: Sequence[MultipleChoiceQuestion]
    ) -> list[list[str]]:
        """Return the options chosen for each of `images`, with one request per image and question."""
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            return [list(pool.map(partial(self._answer_question, image), questions)) for image in images]

    def generate_json(
        self, prompts: Sequence[tuple[RgbImage | None, str]], schema: dict[str, Any], max_tokens: int
    ) -> list[str | None]:
        """Return the reply to each (image, text) in `prompts`, or None if it was truncated."""
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            replies = pool.map(
                lambda prompt: self._request_completion(prompt[0], prompt[1], schema, max_tokens), prompts
            )
            return [None if reply.is_truncated else reply.text for reply in replies]

    def _answer_question(self, image: RgbImage, question: MultipleChoiceQuestion) -> str:
        """Return the first option of `question` that occurs in the server's reply, or "" if none does."""
        schema = build_object_schema(answer={"type": "string", "enum": list(question.options)})
        reply = self._request_completion(image, question.text, schema, _MAX_ANSWER_TOKENS)
        # Some servers ignore the schema, and answer in a sentence.
        words = re.findall(r"\w+", reply.text.lower())
        return next((word for word in words if word in question.options), "")

    def _request_completion(
        self, image: RgbImage | None, text: str, schema: dict[str, Any], max_tokens: int
    ) -> _Reply:
        """Request one chat completion for `image` and `text`, constrained to the JSON `schema`.

        Raises `UnavailableError` for a failure that may be temporary, and `ModelError` for any other.
        """
        body = {
            "model": self._model,
            "messages": build_chat_messages(image, text),
            "temperature": 0,
            "max_tokens": max_tokens,
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
        }
        try:
            # A redirect would send the image to a server that the user did not name.
            response = self._http.request("POST", self._url, json=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            raise UnavailableError(
                f"{self._url} does not answer: {getattr(error, 'reason', error)}"
            ) from error
        if response.status != 200:
            error_type = UnavailableError if response.status in _RETRYABLE_STATUSES else ModelError
            error_body = response.data[:_MAX_ERROR_BODY_BYTES].decode(errors="replace")
            raise error_type(f"{self._url} answered {response.status}: {error_body}")
        try:
            choice = response.json()["choices"][0]
            is_truncated = choice.get("finish_reason") in _TRUNCATED_FINISH_REASONS
            return _Reply(str(choice["message"]["content"] or ""), is_truncated)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ModelError(f"{self._url} did not answer with a chat completion") from error
