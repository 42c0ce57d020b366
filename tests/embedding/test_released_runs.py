"""Tests that training runs saved by release 0.1.0 still load. The keys and shapes are those that it wrote."""

import json

import numpy as np
import pytest
import safetensors.numpy

from passerby.services.embedding import runs
from passerby.services.embedding.encoders import Encoders, ImageModel
from passerby.services.embedding.trained import load_embedder
from passerby.shared.hashing import compute_short_hash
from scenes import CAT, CUP

EMBEDDER_CARD = {
    "kind": "embedder",
    "settings": {"backbone": "clip", "pretrained": True, "trains": "adapter", "gate": True},
    "frozen_trunk": "4b8699299b1e8997753c64b052ba32031449d5d853f55a039148560ee02b820f False None",
}
EMBEDDER_SHAPES = {
    "adapter.0.weight": (256, 512),
    "adapter.0.bias": (256,),
    "adapter.2.weight": (512, 256),
    "adapter.2.bias": (512,),
    "gate.correction.0.weight": (256, 512),
    "gate.correction.0.bias": (256,),
    "gate.correction.2.weight": (1, 256),
    "gate.correction.2.bias": (1,),
    "gate.others": (490, 512),
    "gate.people": (116, 512),
}
ATTACKER_CARD = {"kind": "attacker", "settings": {"recipe": "parts", "backbone": "timm/resnet50.a1_in1k"}}
ATTACKER_SHAPES = {
    "attention.weight": (4, 256, 3, 3),
    "attention.bias": (4,),
    "centre": (9216,),
    "head.2.weight": (512, 3072),
    "head.2.bias": (512,),
    "local.weight": (256, 768),
    "local.bias": (256,),
    "places": (4, 16, 8),
    "projection": (9216, 512),
    "sides": (8,),
}
ATTACKER_BATCH_NORM_SIZES = {"norm": 256, "head.0": 3072, "head.3": 512}


def write_released_run(directory, card_fields, weights):
    """Write a run with `card_fields` and `weights` to `directory`. Its only training image is `CUP`."""
    card = {"format": 1, "version": "0.1.0", "data": {}, "workers": 1, "audit": {}} | card_fields
    (directory / "passerby-model.json").write_text(json.dumps(card))
    training_hashes = np.array([compute_short_hash(CUP)], np.int64)
    safetensors.numpy.save_file(weights | {"seen": training_hashes}, directory / "model.safetensors")


def test_a_released_embedder_loads(clip, tmp_path):
    # With zero weights, the adapter is the identity and the gate detects nobody.
    weights = {key: np.zeros(shape, np.float32) for key, shape in EMBEDDER_SHAPES.items()}
    write_released_run(tmp_path, EMBEDDER_CARD, weights)
    (vector,) = load_embedder(str(tmp_path), "cpu").embed_images([CAT])
    assert vector @ clip.embed_images([CAT])[0] > 0.9
    assert runs.find_training_images(str(tmp_path), [CAT, CUP]).tolist() == [False, True]


def test_a_released_attacker_loads(tmp_path):
    rng = np.random.default_rng(0)
    weights = {key: 0.01 * rng.random(shape, np.float32) for key, shape in ATTACKER_SHAPES.items()}
    for layer, size in ATTACKER_BATCH_NORM_SIZES.items():
        for name in ("weight", "bias", "running_mean", "running_var"):
            weights[f"{layer}.{name}"] = np.ones(size, np.float32)
        weights[f"{layer}.num_batches_tracked"] = np.array(1, np.int64)
    write_released_run(tmp_path, ATTACKER_CARD, weights)
    vectors = Encoders("cpu").embed_images(ImageModel(str(tmp_path)), [CAT, CUP])
    assert vectors.shape == (2, 512)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-4)
