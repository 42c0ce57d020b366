"""Tests that the exported CLIP encoders agree with open_clip."""

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image
from skimage import data

from passerby import BadInputError
from passerby.services.embedding.clip import MODEL as CLIP_MODEL
from passerby.shared.images import resize_image
from passerby.shared.runtime import torch_models
from scenes import CAT, CUP

FULL_SIZE = (224, 224)


class ReferenceClip:
    """The default model, run by open_clip itself."""

    def __init__(self):
        model, _, self._preprocess = open_clip.create_model_and_transforms(CLIP_MODEL)
        self._model = model.eval().requires_grad_(False)

    def embed_images(self, images):
        batch = torch.stack([self._preprocess(Image.fromarray(image)) for image in images])
        return self._model.encode_image(batch, normalize=True).numpy()

    def embed_texts(self, texts):
        return self._model.encode_text(open_clip.tokenize(texts), normalize=True).numpy()


@pytest.fixture(scope="module")
def reference():
    return ReferenceClip()


def embed_with_pytorch(clip, images):
    """Return the vectors of `images` from the image encoder of `clip`, before conversion and quantization."""
    spec = clip.get_model_spec("image")
    (vectors,) = torch_models.build_model(spec.definition.builder, spec.weights).to_network("cpu")(
        np.stack(images)
    )
    return vectors


def test_image_vectors_match_open_clip_and_stay_close_at_the_reduced_size(clip, reference):
    images = [resize_image(CAT, FULL_SIZE), resize_image(CUP, (60, 60)), resize_image(CUP, (150, 150))]
    cosines = (clip.embed_images(images) * reference.embed_images(images)).sum(1)
    assert cosines[[0, 2]].min() > 0.995
    assert cosines[1] > 0.92


def test_text_vectors_match_open_clip(clip, reference):
    texts = ["a White  van", "x", "child's bicycle, 26 inch", "vélo bleu près de la porte"]
    assert (clip.embed_texts(texts) * reference.embed_texts(texts)).sum(1).min() > 0.9999


def test_the_pytorch_encoder_matches_open_clip(clip, reference):
    images = [resize_image(CAT, FULL_SIZE), resize_image(CUP, FULL_SIZE)]
    assert embed_with_pytorch(clip, images) == pytest.approx(reference.embed_images(images), abs=1e-4)


def test_int8_is_accurate_on_images_unlike_the_calibration_set(clip):
    noise = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    images = [noise, np.zeros_like(noise), np.full_like(noise, 255)]
    for grayscale in (data.page(), data.moon()):
        images.append(resize_image(np.dstack([grayscale] * 3), FULL_SIZE))
    assert (embed_with_pytorch(clip, images) * clip.embed_images(images)).sum(1).min() > 0.98


def test_a_text_over_the_token_limit_is_rejected_instead_of_truncated(clip):
    with pytest.raises(BadInputError, match="too many words"):
        clip.embed_texts(["van " * 80])
