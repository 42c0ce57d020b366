"""The default backend, which can run on a CPU: a model of the SmolVLM family, run by transformers."""

import json
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import torch
import xgrammar
from transformers import AutoModelForImageTextToText, AutoProcessor
from xgrammar.contrib.hf import LogitsProcessor

from passerby.services.scene_graph.backend import MultipleChoiceQuestion
from passerby.shared.config.describer import DescriberSettings
from passerby.shared.errors import ModelError
from passerby.shared.images import RgbImage, resize_image
from passerby.shared.runtime import hub
from passerby.shared.runtime.network import Device
from passerby.shared.runtime.torch_models import enter_inference_mode, load_pretrained

_QUESTION_PLACEHOLDER = "\0"
_SUPPORTED_MODEL_TYPES = {"idefics3", "smolvlm"}


class SmolVlm:
    """A `VlmBackend` that runs `settings.model` in this process, on `device`."""

    def __init__(self, settings: DescriberSettings, device: Device) -> None:
        model_directory = hub.fetch_snapshot(settings.model)
        self._device = device
        model = load_pretrained(AutoModelForImageTextToText, model_directory, dtype=torch.float32)
        self._model = model.eval().to(device)
        if self._model.config.model_type not in _SUPPORTED_MODEL_TYPES:
            raise ModelError(f"{settings.model} is not of the SmolVLM family: use vLLM or a server for it")
        self._processor = load_pretrained(AutoProcessor, model_directory)
        # At half of its native resolution, the model recognizes only colors.
        self._tile_side_pixels = self._model.config.vision_config.image_size
        self._tokenizer = self._processor.tokenizer
        self._tokenizer.padding_side = "left"

    def answer_questions(
        self, images: Sequence[RgbImage], questions: Sequence[MultipleChoiceQuestion]
    ) -> list[list[str]]:
        """Return, for each of `images`, the most probable option of each of `questions`, in one forward pass.

        The questions are packed into one sequence after a shared prefix that holds the image. The attention
        mask lets each question attend to the prefix and to itself, but not to another question.
        """
        prefix, suffix = self._format_prompt(True, _QUESTION_PLACEHOLDER).split(_QUESTION_PLACEHOLDER)
        inputs = self._prepare_inputs([prefix] * len(images), images)
        question_tokens = [self._encode_text(question.text + suffix) for question in questions]
        prefix_length = inputs["input_ids"].shape[1]
        # Segment 0 is the prefix, and segment N is the Nth question.
        segment_lengths = torch.tensor([prefix_length, *map(len, question_tokens)], device=self._device)
        segment_ids = torch.arange(len(segment_lengths), device=self._device).repeat_interleave(
            segment_lengths
        )
        is_same_segment = segment_ids[:, None] == segment_ids
        attention_mask = (is_same_segment | (segment_ids == 0)).tril()
        packed_tokens = torch.tensor(list(chain.from_iterable(question_tokens)), device=self._device)
        question_end_indices = segment_lengths.cumsum(0)[1:] - 1
        with enter_inference_mode(self._device):
            logits = self._model(
                input_ids=torch.cat([inputs["input_ids"], packed_tokens.expand(len(images), -1)], 1),
                pixel_values=inputs["pixel_values"],
                attention_mask=attention_mask.expand(len(images), 1, -1, -1),
                position_ids=attention_mask.sum(1).expand(len(images), -1) - 1,
                logits_to_keep=question_end_indices,
                use_cache=False,
            ).logits
        if not logits.isfinite().all():
            raise ModelError("the describer returned logits that are NaN or infinite")
        return [list(map(self._select_option, image_logits, questions)) for image_logits in logits]

    def generate_json(
        self, prompts: Sequence[tuple[RgbImage | None, str]], schema: dict[str, Any], max_tokens: int
    ) -> list[str | None]:
        """Decode a reply to each of `prompts` greedily, constrained to `schema`. None if it is truncated."""
        texts = [self._format_prompt(image is not None, text) for image, text in prompts]
        inputs = self._prepare_inputs(texts, [image for image, _ in prompts if image is not None])
        grammar = self._grammar_compiler.compile_json_schema(json.dumps(schema), any_whitespace=False)
        with enter_inference_mode(self._device):
            output_tokens = self._model.generate(
                **inputs,
                max_new_tokens=max_tokens,
                do_sample=False,
                logits_processor=[LogitsProcessor(grammar)],
                eos_token_id=self._tokenizer.eos_token_id,
            )
        reply_tokens = output_tokens[:, inputs["input_ids"].shape[1] :]
        return [
            self._tokenizer.decode(tokens, skip_special_tokens=True)
            if self._tokenizer.eos_token_id in tokens
            else None
            for tokens in reply_tokens
        ]

    def _select_option(self, logits: torch.Tensor, question: MultipleChoiceQuestion) -> str:
        """Return the most probable option of `question`, given next-token `logits` of shape (vocabulary,).

        An option's probability is the sum over its lower-case and capitalized spellings.
        """
        first_token_ids = [
            [self._encode_text(f" {spelling}")[0] for spelling in (option, option.title())]
            for option in question.options
        ]
        option_scores = logits[torch.tensor(first_token_ids)].logsumexp(1)
        return question.options[int(option_scores.argmax())]

    def _encode_text(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _format_prompt(self, has_image: bool, text: str) -> str:
        """Return `text` in the model's chat template. "<" is removed, so it cannot form a special token."""
        content = [{"type": "text", "text": text.replace("<", " ")}]
        if has_image:
            content.insert(0, {"type": "image"})
        return self._processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )

    def _prepare_inputs(self, texts: list[str], images: Sequence[RgbImage]) -> Any:
        """Return the model's input tensors for `texts` and `images`, with each image as a single tile.

        By default, the processor would upscale an image and split it into many tiles.
        """
        side = self._tile_side_pixels
        tiles = [[resize_image(image, (side, side)).copy()] for image in images]
        tile_options = {"do_image_splitting": False, "size": {"longest_edge": side}} if tiles else {}
        inputs = self._processor(
            text=texts, images=tiles or None, padding=True, return_tensors="pt", **tile_options
        )
        return inputs.to(self._device)

    @cached_property
    def _grammar_compiler(self) -> xgrammar.GrammarCompiler:
        tokenizer_info = xgrammar.TokenizerInfo.from_huggingface(
            self._tokenizer,
            vocab_size=self._model.config.text_config.vocab_size,
            stop_token_ids=[self._tokenizer.eos_token_id],
        )
        return xgrammar.GrammarCompiler(tokenizer_info)
