"""Tests that the exported SigLIP 2 encoders agree with transformers, and of what is built on them."""

import numpy as np
import pytest
import torch
from skimage import data
from transformers import AutoTokenizer, SiglipModel

from passerby import BadInputError
from passerby.services.embedding import patch_matching
from passerby.services.embedding.color_naming import ColorClassifier, is_monochrome
from passerby.services.embedding.siglip import MODEL
from passerby.services.embedding.zero_shot import ZeroShotLabeler
from passerby.shared.images import from_jpeg, resize_image, to_jpeg
from passerby.shared.metrics import normalize_vectors
from passerby.shared.runtime import hub, torch_models
from scenes import CAT, CUP, MOTORCYCLE

IMAGES = np.stack(
    [resize_image(image, (224, 224)) for image in (CAT, CUP, MOTORCYCLE, np.dstack([data.page()] * 3))]
)


@pytest.fixture(scope="module")
def reference():
    return SiglipModel.from_pretrained(MODEL, revision=hub.PINNED_REVISIONS[MODEL]).requires_grad_(False)


def test_image_vectors_match_transformers_in_float_and_in_int8(siglip, reference):
    pixels = torch.tensor(IMAGES).permute(0, 3, 1, 2) / 127.5 - 1
    expected = normalize_vectors(reference.vision_model(pixels).pooler_output.numpy())
    spec = siglip.get_model_spec("image")
    float_vectors, _ = torch_models.build_model(spec.definition.builder, spec.weights).to_network("cpu")(
        IMAGES
    )
    assert float_vectors == pytest.approx(expected, abs=1e-4)
    assert (siglip.embed_images(IMAGES) * expected).sum(1).min() > 0.985


def test_text_vectors_match_transformers(siglip, reference):
    tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=hub.PINNED_REVISIONS[MODEL])
    texts = ["a white van", "child's bicycle, 26 inch", "vélo bleu près de la porte", "红色汽车"]
    token_ids = tokenizer(texts, padding="max_length", max_length=64, return_tensors="pt").input_ids
    expected = normalize_vectors(reference.text_model(token_ids).pooler_output.numpy())
    assert (siglip.embed_texts([" A White  van", *texts[1:]]) * expected).sum(1).min() > 0.99


def test_a_text_over_the_token_limit_is_rejected_instead_of_truncated(siglip):
    with pytest.raises(BadInputError, match="too many words"):
        siglip.embed_texts(["van " * 64])


def test_features_of_mixed_sizes_keep_the_order_of_their_images(siglip):
    images = [CAT, resize_image(CUP, (60, 60)), MOTORCYCLE]
    features = siglip.extract_features(images)
    assert features.patch_codes.shape == (3, patch_matching.CODE_BYTES)
    for image, expected in zip(images, features.split_rows(), strict=True):
        assert np.array_equal(siglip.extract_features([image]).patch_codes, expected.patch_codes)


def test_patch_similarity_is_symmetric_and_ignores_position():
    local_features = np.random.default_rng(0).normal(size=(40, 49, 768))
    local_features[39] = local_features[0, ::-1]
    codes = patch_matching.encode_patches(local_features)
    similarities = patch_matching.compute_patch_similarity(codes, codes)
    assert similarities == pytest.approx(similarities.T)
    assert similarities[0, [0, 39]] == pytest.approx(1)
    assert similarities[0, 1:39].max() < 0.15


@pytest.mark.parametrize(
    ("channels", "expected"), [([0, 1, 2], "red"), ([2, 1, 0], "blue"), ([1, 1, 1], None)]
)
def test_the_color_is_named_unless_the_image_is_monochrome(siglip, channels, expected):
    images = [np.ascontiguousarray(MOTORCYCLE[..., channels])]
    assert ColorClassifier(siglip).predict_color(images, siglip.embed_images(images)) == expected


def test_a_tinted_infrared_image_is_monochrome():
    tinted = (MOTORCYCLE[..., [1, 1, 1]] // 2 + [40, 10, 50]).astype(np.uint8)
    assert is_monochrome(from_jpeg(to_jpeg(tinted)))
    assert not is_monochrome(MOTORCYCLE)


def test_a_wrong_detector_label_is_replaced_only_in_a_large_view(siglip):
    labeler = ZeroShotLabeler(siglip)
    label, confidence = labeler.predict_label(siglip.embed_images([CAT]), "toilet", 120)
    assert (label, confidence > 0.8) == ("cat", True)
    assert labeler.predict_label(siglip.embed_images([resize_image(CAT, (12, 12))]), "car", 12).label == "car"


def test_an_unrecognizable_view_is_labelled_object(siglip):
    blur = resize_image(np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8), (30, 30))
    label, confidence = ZeroShotLabeler(siglip).predict_label(siglip.embed_images([blur]), "object", 30)
    assert (label, confidence < 0.4) == ("object", True)
