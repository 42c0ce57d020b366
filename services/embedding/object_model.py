"""The trainable embedder: a backbone, a residual adapter in CLIP's space, and a gate that detects people."""

import copy
import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from passerby.services.embedding.backbones import Backbone
from passerby.services.embedding.zero_shot import TEMPERATURE
from passerby.shared.geometry import Array, Vectors
from passerby.shared.images import RgbImage
from passerby.shared.metrics import normalize_vectors

EMBEDDING_DIM = 512
_UNIT_VARIANCE_SCALE = EMBEDDING_DIM**0.5
"""Scales a unit vector so that its components have a variance of about 1."""
_HIDDEN_DIM = 256
_PERSON_LOGIT_THRESHOLD = 0.5
"""At 0, one in seven of the smallest vehicles in traffic footage would also be replaced with noise."""
_LOGIT_WITHOUT_GATE = -100
_TARGET_PERSON_RECALL = 0.97
_MAX_CALIBRATION_STEPS = 20
_CALIBRATION_STEP_FACTOR = 1.15
_IMAGE_BATCH_SIZE = 16
_FEATURE_BATCH_SIZE = 4096


class PersonGate(nn.Module):
    """Computes the logit that a vector shows a person: CLIP's zero-shot logit plus a learned correction.

    `people` and `others` are the prompt vectors of the two classes. The prompts make the gate generalize to
    people and objects unlike the few that it was trained on.
    """

    people: Tensor
    others: Tensor

    def __init__(self, people: Tensor, others: Tensor) -> None:
        super().__init__()
        self.register_buffer("people", people)
        self.register_buffer("others", others)
        self.correction = _build_residual_mlp(1)

    def forward(self, vectors: Tensor) -> Tensor:
        person_logits = (vectors @ self.people.T / TEMPERATURE).logsumexp(1)
        other_logits = (vectors @ self.others.T / TEMPERATURE).logsumexp(1)
        return person_logits - other_logits + self.correction(vectors * _UNIT_VARIANCE_SCALE)[:, 0]

    @torch.no_grad()
    def calibrate_scale(self, person_vectors: Tensor, object_vectors: Tensor) -> None:
        """Scale the correction up until the recall on `person_vectors` reaches `_TARGET_PERSON_RECALL`.

        It stops before any step that would classify more of `object_vectors` as people.
        """
        output_layer = self.correction[-1]
        initial_false_positives = self._is_person(object_vectors).sum()
        for _ in range(_MAX_CALIBRATION_STEPS):
            if self._is_person(person_vectors).float().mean() >= _TARGET_PERSON_RECALL:
                return
            previous_state = copy.deepcopy(output_layer.state_dict())
            scaled_state = {name: _CALIBRATION_STEP_FACTOR * value for name, value in previous_state.items()}
            output_layer.load_state_dict(scaled_state)
            if self._is_person(object_vectors).sum() > initial_false_positives:
                output_layer.load_state_dict(previous_state)
                return

    def _is_person(self, vectors: Tensor) -> Tensor:
        return self(vectors) > _PERSON_LOGIT_THRESHOLD


class ObjectModel(nn.Module):
    """Embeds objects near their CLIP vectors, and replaces the vectors of people with noise.

    Without a `backbone`, the inputs are precomputed features instead of images. `feature_dim` is the
    dimension of the features, or None if they are already in CLIP's space. The attribute names are the keys
    of saved weights.
    """

    def __init__(self, backbone: Backbone | None, feature_dim: int | None, gate: PersonGate | None) -> None:
        super().__init__()
        self.trunk = backbone
        self.gate = gate
        self.entry = nn.Linear(feature_dim, EMBEDDING_DIM) if feature_dim else nn.Identity()
        self.adapter = _build_residual_mlp(EMBEDDING_DIM)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return (N, EMBEDDING_DIM + 1): each input's unit vector, followed by the gate's person logit."""
        base_vectors = self.compute_base_vectors(inputs)
        if self.gate:
            person_logits = self.gate(base_vectors)
        else:
            person_logits = base_vectors.new_full((len(base_vectors),), _LOGIT_WITHOUT_GATE)
        residuals = self.adapter(base_vectors * _UNIT_VARIANCE_SCALE) / _UNIT_VARIANCE_SCALE
        return torch.cat([normalize(base_vectors + residuals), person_logits[:, None]], 1)

    def compute_base_vectors(self, inputs: Tensor) -> Tensor:
        """Return `inputs` as unit vectors in CLIP's space, which both the adapter and the gate read."""
        features = self.trunk(inputs) if self.trunk else inputs
        features = normalize(features.float())
        return normalize(self.entry(features * features.shape[1] ** 0.5).float())

    def to_batch(self, inputs: Sequence[RgbImage] | Vectors) -> Tensor:
        """Return `inputs`, images or features, as one tensor on this module's device."""
        if self.trunk:
            return self.trunk.to_batch(list(inputs))
        return torch.tensor(np.asarray(inputs), device=next(self.parameters()).device)

    @torch.inference_mode()
    def embed_inputs(self, inputs: Sequence[RgbImage] | Vectors) -> Vectors:
        """Return a unit vector for each of `inputs`. It is noise if the gate detects a person."""
        self.eval()
        batch_size = _IMAGE_BATCH_SIZE if self.trunk else _FEATURE_BATCH_SIZE
        batch_outputs = []
        for start in range(0, len(inputs), batch_size):
            batch = self.to_batch(inputs[start : start + batch_size])
            batch_outputs.append(self(batch).cpu().numpy())
        outputs = np.concatenate(batch_outputs)
        vectors = outputs[:, :EMBEDDING_DIM].copy()
        is_person = outputs[:, EMBEDDING_DIM] > _PERSON_LOGIT_THRESHOLD
        for row in np.flatnonzero(is_person).tolist():
            vectors[row] = _generate_noise_vector(inputs[row])
        return vectors


def _generate_noise_vector(model_input: Array) -> Array:
    """Return a random unit vector seeded by the SHA-256 of `model_input`, which hides any identity."""
    seed = int.from_bytes(hashlib.sha256(np.ascontiguousarray(model_input).data).digest())
    return normalize_vectors(np.random.default_rng(seed).normal(size=EMBEDDING_DIM))


def _build_residual_mlp(output_dim: int) -> nn.Sequential:
    """Return a two-layer MLP from `EMBEDDING_DIM` to `output_dim` whose initial output is zero."""
    output_layer = nn.Linear(_HIDDEN_DIM, output_dim)
    nn.init.zeros_(output_layer.weight)
    nn.init.zeros_(output_layer.bias)
    return nn.Sequential(nn.Linear(EMBEDDING_DIM, _HIDDEN_DIM), nn.GELU(), output_layer)
