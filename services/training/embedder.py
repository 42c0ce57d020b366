"""The training task of an embedder that distinguishes objects but cannot re-identify people."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from passerby.services.audit.model_audit import measure_vectors
from passerby.services.audit.protocol import EvaluationProtocol
from passerby.services.embedding import backbones, clip
from passerby.services.embedding.model_lookup import SHORT_NAMES
from passerby.services.embedding.object_model import EMBEDDING_DIM, ObjectModel, PersonGate
from passerby.services.optimization import losses
from passerby.services.optimization.settings import EmbedderSettings
from passerby.services.optimization.training_loop import InstanceSampler, TrainingTask
from passerby.services.training.embedder_data import EmbedderData, ModelInputs
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.geometry import Indices

_GATE_LEARNING_RATE_BUDGET = 0.03
"""The gate's learning rate times the step count. With more, it classifies every blurred image as a person."""
_DEFAULT_ADAPTER_BATCH_SIZE = 64
_DEFAULT_BACKBONE_BATCH_SIZE = 16
_MAX_CALIBRATION_ROWS = 200


class EmbedderTask(TrainingTask):
    """Trains an `ObjectModel` on `data` with the multi-similarity, anchor, gate and confusion losses."""

    model: ObjectModel

    def __init__(self, settings: EmbedderSettings, data: EmbedderData) -> None:
        super().__init__()
        self.steps = settings.steps
        self._settings = settings
        self._data = data
        self._object_sampler = InstanceSampler(data.instance_ids)
        self._person_rows = np.flatnonzero(data.instance_ids < 0)

        if settings.trains == "adapter":
            backbone = None
            features = data.train.inputs
        else:
            backbone = backbones.load_backbone(settings.backbone, pretrained=settings.pretrained)
            features = backbone.extract_features(data.train.inputs[:1])
            if settings.trains == "blocks":
                backbone.unfreeze_last_blocks(settings.blocks)
        gate = None
        if settings.gate and len(self._person_rows):
            person_prompts, other_prompts = data.prompt_vectors
            gate = PersonGate(torch.tensor(person_prompts), torch.tensor(other_prompts))
        backbone_name = SHORT_NAMES.get(settings.backbone, settings.backbone)
        is_in_clip_space = settings.pretrained and backbone_name == clip.MODEL
        self.model = ObjectModel(backbone, None if is_in_clip_space else features.shape[1], gate)

    def train(self, mode: bool = True) -> "EmbedderTask":
        """Keep a pretrained backbone in evaluation mode: small batches would skew its batch norms."""
        super().train(mode)
        if self.model.trunk and self._settings.pretrained:
            self.model.trunk.eval()
        return self

    def sample_batch(self, rng: np.random.Generator) -> Indices:
        """Return a batch of object rows, followed by up to as many person rows."""
        default_size = _DEFAULT_BACKBONE_BATCH_SIZE if self.model.trunk else _DEFAULT_ADAPTER_BATCH_SIZE
        batch_size = self._settings.batch or default_size
        object_rows = self._object_sampler.sample_rows(rng, batch_size)
        person_rows = rng.permutation(self._person_rows)[:batch_size]
        return np.concatenate([object_rows, person_rows])

    def embed_rows(self, rows: Indices, step: int) -> Tensor:
        return self.model(self.model.to_batch([self._data.train.inputs[row] for row in rows]))

    def compute_loss(self, embeddings: Tensor, rows: Indices, step: int) -> Tensor:
        settings = self._settings
        vectors = embeddings[:, :EMBEDDING_DIM]
        person_logits = embeddings[:, EMBEDDING_DIM]
        instance_ids = torch.tensor(self._data.instance_ids[rows], device=self.device)
        clip_vectors = torch.tensor(self._data.train.clip_vectors[rows], device=self.device)
        is_person = instance_ids < 0

        loss = losses.compute_multi_similarity_loss(vectors[~is_person], instance_ids[~is_person])
        clip_distances = 1 - (vectors * clip_vectors).sum(1)
        loss = loss + settings.anchor_weight * clip_distances[~is_person].mean()
        if self.model.gate:
            # The vectors are detached, so the confusion loss trains only the gate. An adapter that is trained
            # to push all person images apart amplifies their differences, which makes people easier to link.
            generator = torch.Generator().manual_seed(step)
            noise = functional.normalize(torch.randn(vectors.shape, generator=generator))
            vectors = torch.lerp(vectors.detach(), noise.to(vectors), person_logits.sigmoid()[:, None])
            loss = loss + functional.binary_cross_entropy_with_logits(person_logits, is_person.float())
        confusion_loss = losses.compute_confusion_loss(vectors, is_person, settings.gamma, settings.margin)
        return loss + settings.confusion_weight * confusion_loss

    def create_optimizer(self) -> torch.optim.Optimizer:
        learning_rates = {"trunk": self._settings.trunk_rate, "gate": _GATE_LEARNING_RATE_BUDGET / self.steps}
        parameter_groups = []
        for name, module in self.model.named_children():
            parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
            if parameters:
                learning_rate = learning_rates.get(name, self._settings.head_rate)
                parameter_groups.append({"params": parameters, "lr": learning_rate})
        return torch.optim.AdamW(parameter_groups)

    def finalize_model(self) -> dict[str, Any]:
        """Calibrate the gate, and return the card's audit of the held-out data and its backbone field."""
        if self.model.gate:
            self._calibrate_gate(self.model.gate)
        audit = {kind: self._evaluate_held_out(kind, inputs) for kind, inputs in self._data.held_out.items()}
        if self.model.trunk:
            return {"audit": audit, "trunk": self.model.trunk.size}
        return {"audit": audit, "frozen_trunk": self._data.backbone_fingerprint}

    def _calibrate_gate(self, gate: PersonGate) -> None:
        """Calibrate `gate` on the training images of whole people and objects, without augmented copies."""
        samples = self._data.train.samples
        person_rows = [row for row in self._person_rows.tolist() if samples[row].is_person]
        object_rows = list(range(self._data.summary["pictures_of_instances"]))
        gate.calibrate_scale(self._sample_base_vectors(person_rows), self._sample_base_vectors(object_rows))

    @torch.no_grad()
    def _sample_base_vectors(self, rows: list[int]) -> Tensor:
        """Return the gate's input vectors for up to `_MAX_CALIBRATION_ROWS` of the training `rows`."""
        vectors = []
        for row in sample_evenly(rows, _MAX_CALIBRATION_ROWS):
            batch = self.model.to_batch([self._data.train.inputs[row]])
            vectors.append(self.model.compute_base_vectors(batch))
        return torch.cat(vectors)

    def _evaluate_held_out(self, kind: str, held_out: ModelInputs) -> dict[str, list[dict[str, Any]]]:
        """Return the retrieval metrics of this model and of frozen CLIP. `kind` is "person" or "object"."""
        protocol = EvaluationProtocol.from_samples(held_out.samples, kind)
        vectors_by_model = {
            "trained": self.model.embed_inputs(held_out.inputs),
            "clip": held_out.clip_vectors,
        }
        metrics = {}
        for model_name, vectors in vectors_by_model.items():
            metrics[model_name] = [result.to_metrics() for result in measure_vectors(protocol, vectors)]
        return metrics
