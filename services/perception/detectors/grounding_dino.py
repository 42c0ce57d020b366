"""Grounding DINO (Liu et al., 2023), which scores boxes against the tokens of one text prompt.

It runs through transformers, because `groundingdino-py` cannot build its model on current releases.
"""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoProcessor, GroundingDinoForObjectDetection

from passerby.shared import geometry
from passerby.shared.config.perception import GROUNDING_DINO_BOX_THRESHOLD
from passerby.shared.errors import GuardError, ModelError, UsageError
from passerby.shared.geometry import Array, Boxes
from passerby.shared.images import RgbImage, get_image_size
from passerby.shared.runtime import hub
from passerby.shared.runtime.network import Device
from passerby.shared.runtime.torch_models import enter_inference_mode

_PHRASE_SEPARATOR = ". "


class GroundingDino:
    """A `PhraseScorer` for `phrases` with `model`, a hub name or a directory."""

    name = "Grounding DINO"
    default_threshold = GROUNDING_DINO_BOX_THRESHOLD

    def __init__(self, model: str, phrases: Sequence[str], device: Device) -> None:
        self._model_name = model
        self._device = device
        directory = hub.fetch_snapshot(model)
        try:
            self._processor = AutoProcessor.from_pretrained(directory)
            self._model = GroundingDinoForObjectDetection.from_pretrained(directory).eval().to(device)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot load the detector {model}: {error}") from error
        self._prompt = "".join(phrase + _PHRASE_SEPARATOR for phrase in phrases).strip()
        offsets = self._processor.tokenizer(self._prompt, return_offsets_mapping=True)["offset_mapping"]
        max_token_count = self._model.config.max_text_len
        if len(offsets) > max_token_count:
            raise UsageError(
                f"grounding_dino.vocabulary has {len(offsets)} tokens, "
                f"but Grounding DINO accepts at most {max_token_count}"
            )
        self._token_masks = map_phrases_to_tokens(phrases, offsets)

    def score_images(self, images: Sequence[RgbImage]) -> list[tuple[Boxes, Array]]:
        inputs = self._processor(
            images=[torch.tensor(image).permute(2, 0, 1) for image in images],
            text=[self._prompt] * len(images),
            input_data_format="channels_first",
            return_tensors="pt",
        )
        with enter_inference_mode(self._device):
            output = self._model(**inputs.to(self._device))
        batch_probabilities = output.logits.sigmoid().float().cpu().numpy()
        batch_boxes = output.pred_boxes.float().cpu().numpy()
        if not (np.isfinite(batch_probabilities).all() and np.isfinite(batch_boxes).all()):
            raise GuardError(f"the detector {self._model_name} returned NaN or infinite values")
        size = get_image_size(images[0])
        return [
            (
                geometry.convert_cxcywh_to_xyxy(center_boxes, size),
                score_phrases(probabilities, self._token_masks),
            )
            for probabilities, center_boxes in zip(batch_probabilities, batch_boxes, strict=True)
        ]


def map_phrases_to_tokens(phrases: Sequence[str], offsets: Sequence[tuple[int, int]]) -> Array:
    """Return which tokens of the prompt belong to each of `phrases`, as bool (phrases, tokens).

    `offsets` are the start and end characters of each token in the prompt, which has the form "a. b c.".
    """
    separator_length = len(_PHRASE_SEPARATOR)
    boundaries = np.cumsum([0, *(len(phrase) + separator_length for phrase in phrases)])[:, None]
    phrase_starts = boundaries[:-1]
    phrase_ends = boundaries[1:] - separator_length
    token_starts, token_ends = np.array(offsets).T
    return (token_ends > token_starts) & (token_starts >= phrase_starts) & (token_ends <= phrase_ends)


def score_phrases(probabilities: Array, token_masks: Array) -> Array:
    """Return the score of each phrase's best token, (queries, phrases).

    `probabilities` is (queries, tokens), and `token_masks` comes from `map_phrases_to_tokens`. The model's
    own decoder joins every token above a text threshold, which gives labels such as "person bag" that are
    not in the vocabulary.
    """
    prompt_probabilities = probabilities[:, : token_masks.shape[1]]
    return np.stack([prompt_probabilities[:, mask].max(1) for mask in token_masks], 1)
