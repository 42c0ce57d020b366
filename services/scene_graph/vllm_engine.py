"""The GPU backend: vLLM in this process. vLLM pins its own PyTorch, so it is not a declared dependency."""

import os
from collections.abc import Sequence
from typing import Any

from passerby.services.scene_graph.backend import MAX_TOKENS, MultipleChoiceQuestion, build_chat_messages
from passerby.shared.config.describer import DescriberSettings
from passerby.shared.errors import ModelError
from passerby.shared.images import RgbImage
from passerby.shared.runtime import hub

_LOCAL_ONLY_ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}


class VllmEngine:
    """A `VlmBackend` that runs `settings.model` in vLLM, on loopback and without usage statistics."""

    def __init__(self, settings: DescriberSettings) -> None:
        os.environ.update(_LOCAL_ONLY_ENVIRONMENT)
        try:
            from vllm import LLM
        except ImportError as error:
            raise ModelError(
                "vLLM is not installed: install it, or set describer.url to a `vllm serve` endpoint"
            ) from error
        revision = hub.PINNED_REVISIONS.get(settings.model)
        self._llm = LLM(
            model=settings.model, revision=revision, limit_mm_per_prompt={"image": 1}, max_model_len=4096
        )

    def answer_questions(
        self, images: Sequence[RgbImage], questions: Sequence[MultipleChoiceQuestion]
    ) -> list[list[str]]:
        """Return the options chosen for each of `images`, with decoding constrained to the options."""
        chats = [build_chat_messages(image, question.text) for image in images for question in questions]
        question_params = [
            _build_sampling_params(MAX_TOKENS, choice=list(question.options)) for question in questions
        ]
        answers = iter(self._generate_replies(chats, question_params * len(images)))
        return [[next(answers) or "" for _ in questions] for _ in images]

    def generate_json(
        self, prompts: Sequence[tuple[RgbImage | None, str]], schema: dict[str, Any], max_tokens: int
    ) -> list[str | None]:
        """Return a reply to each of `prompts`, constrained to `schema`, or None if it was truncated."""
        return self._generate_replies(
            [build_chat_messages(*prompt) for prompt in prompts],
            [_build_sampling_params(max_tokens, json=schema)] * len(prompts),
        )

    def _generate_replies(self, chats: list[Any], sampling_params: list[Any]) -> list[str | None]:
        """Return the reply to each of `chats`, or None if it reached its token limit."""
        replies = self._llm.chat(messages=chats, sampling_params=sampling_params, use_tqdm=False)
        completions = [reply.outputs[0] for reply in replies]
        return [
            None if completion.finish_reason == "length" else completion.text for completion in completions
        ]


def _build_sampling_params(
    max_tokens: int, choice: list[str] | None = None, json: dict[str, Any] | None = None
) -> Any:
    """Return vLLM's parameters for greedy decoding, constrained to one of `choice` or the schema `json`."""
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    constraint = StructuredOutputsParams(choice=choice, json=json)
    return SamplingParams(temperature=0, max_tokens=max_tokens, structured_outputs=constraint)
