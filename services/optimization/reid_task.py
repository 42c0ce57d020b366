"""Re-identification training with triplet, center and identity losses and a BNNeck (Luo et al., 2019)."""

from collections.abc import Callable

import numpy as np
import torch
from pytorch_metric_learning import distances, losses, miners, reducers
from torch import Tensor, nn

from passerby.services.optimization.settings import AttackerSettings
from passerby.services.optimization.training_loop import InstanceSampler, TrainingTask
from passerby.shared.geometry import Array, Indices

LABEL_SMOOTHING = 0.1
_TRIPLET_MARGIN = 0.3
_CENTER_LOSS_WEIGHT = 0.0005
_CENTER_LEARNING_RATE = 0.5
_WEIGHT_DECAY = 5e-4
_SCHEDULE_EPOCHS = 120
_DECAY_EPOCHS = (40, 70)
_DECAY_FACTOR = 0.1


class ReidTask(TrainingTask):
    """Trains `model`, whose submodule `neck` is a BNNeck, with cRID's losses and learning rate schedule.

    `compute_features` returns the features before the BNNeck for row indices, and `identities`, int (N,),
    labels each row.
    """

    centres: Tensor
    """The center loss's running mean of each identity."""

    def __init__(
        self,
        model: nn.Module,
        compute_features: Callable[[Indices], Tensor],
        identities: Array,
        settings: AttackerSettings,
    ) -> None:
        super().__init__()
        effective_settings = settings.get_effective_values()
        self.model = model
        self.steps = settings.compute_step_count(len(identities))
        self._compute_features = compute_features
        self._batch_size = settings.batch
        self._learning_rate = effective_settings["learning_rate"]
        self._sampler = InstanceSampler(identities)
        unique_identities, self._class_indices = np.unique(identities, return_inverse=True)
        class_count = len(unique_identities)
        feature_dim = len(model.get_parameter("neck.weight"))
        self.classifier = nn.Linear(feature_dim, class_count, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)
        self.register_buffer("centres", torch.randn(class_count, feature_dim))
        distance = distances.LpDistance(normalize_embeddings=False)
        self._hardest = miners.BatchHardMiner(distance=distance)
        self._triplet = losses.TripletMarginLoss(
            _TRIPLET_MARGIN, distance=distance, reducer=reducers.MeanReducer()
        )

    def sample_batch(self, rng: np.random.Generator) -> Indices:
        return self._sampler.sample_rows(rng, self._batch_size)

    def embed_rows(self, rows: Indices, step: int) -> Tensor:
        return self._compute_features(rows)

    def compute_loss(self, embeddings: Tensor, rows: Indices, step: int) -> Tensor:
        """Return the weighted sum of the three losses, and move the class centers towards `embeddings`."""
        classes = torch.tensor(self._class_indices[rows], device=embeddings.device)
        offsets = embeddings - self.centres[classes]
        self.centres.index_add_(0, classes, offsets.detach(), alpha=2 * _CENTER_LEARNING_RATE / len(rows))
        hardest_triplets = self._hardest(embeddings, classes)
        triplet_loss = self._triplet(embeddings, classes, hardest_triplets)
        center_loss = offsets.square().sum(1).mean()
        loss = triplet_loss + _CENTER_LOSS_WEIGHT * center_loss
        logits = self.classifier(self.model.get_submodule("neck")(embeddings))
        return loss + nn.functional.cross_entropy(logits, classes, label_smoothing=LABEL_SMOOTHING)

    def create_optimizer(self) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return torch.optim.Adam(parameters, self._learning_rate, weight_decay=_WEIGHT_DECAY, fused=True)

    def get_learning_rate_factor(self, step: int) -> float:
        """Return the factor at `step` of cRID's 120-epoch schedule, rescaled to `self.steps`.

        It rises linearly from 0.01 to 1 over 10 epochs, and is divided by 10 at each of `_DECAY_EPOCHS`.
        """
        epoch = _SCHEDULE_EPOCHS * step // self.steps
        warmup_factor = min(0.01 + 0.099 * epoch, 1)
        decay_count = sum(epoch >= decay_epoch for decay_epoch in _DECAY_EPOCHS)
        return warmup_factor * _DECAY_FACTOR**decay_count
