"""The data and training tasks of an attacker: a person re-identification model that audits use."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from passerby.services.audit import attacks, dataset_audit, person_crops, results
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.protocol import MIN_TRAINING_IDENTITIES, EvaluationProtocol
from passerby.services.audit.report.contents import Report
from passerby.services.embedding import stripes
from passerby.services.embedding.crid import EncodedGraphs
from passerby.services.embedding.reid_models import BackboneReidModel, PartsModel
from passerby.services.optimization.reid_task import LABEL_SMOOTHING, ReidTask
from passerby.services.optimization.settings import AttackerSettings
from passerby.services.optimization.training_loop import TrainingTask
from passerby.services.training.augmentation import augment_feature_map, augment_person_crop
from passerby.shared.datasets.crops import Crops
from passerby.shared.datasets.samples import SkippedInput
from passerby.shared.errors import BadInputError, UsageError
from passerby.shared.geometry import Indices, Vectors
from passerby.shared.hashing import compute_short_hash
from passerby.shared.images import RgbImage, resize_image
from passerby.shared.runtime.network import choose_device

_MIN_IDENTITY_COUNT = MIN_TRAINING_IDENTITIES + 2
"""Enough to train on after two are held out."""
_MIN_HOLD_OUT_STRIDE = 5
"""Every fifth identity is held out, or fewer if that would be more than about `_MAX_HELD_OUT_IDENTITIES`."""
_MAX_HELD_OUT_IDENTITIES = 60
_EXTRACTION_BATCH_SIZE = 256
_COSINE_LOGIT_SCALE = 16
_HEAD_LEARNING_RATE = 1e-3
"""For the untrained layers on top of a fine-tuned backbone."""


@dataclass(frozen=True)
class AttackerData:
    """Person crops and their features, which `protocol` splits by identity into training and test rows."""

    crops: Crops
    protocol: EvaluationProtocol
    graphs: EncodedGraphs | None
    stripe_features: Vectors
    """From the frozen ResNet-50. Empty unless the recipe is "parts"."""
    feature_maps: Tensor
    """float16 (N, rows, columns, channels), from the same network. Empty unless the recipe is "parts"."""
    summary: dict[str, Any]
    """The "data" field of the model card."""
    skipped_inputs: list[SkippedInput]

    @property
    def training_image_hashes(self) -> list[int]:
        return [compute_short_hash(image) for image in self.crops[self.protocol.full_trial.train].images]

    @property
    def class_indices(self) -> Indices:
        """The identity of each training row, numbered from 0."""
        identities = self.protocol.labels.identities[self.protocol.full_trial.train]
        return np.unique(identities, return_inverse=True)[1]


def load_attacker_data(
    context: JobContext,
    settings: AttackerSettings,
    people_path: Path,
    graphs_file: Path | None,
    for_search: bool,
) -> AttackerData:
    """Read the people in `people_path`, hold some out, and compute the features that the recipe needs.

    If the dataset has a training split, only that is read, so that an audit can use the rest.
    `for_search` holds out a different set of identities. Identities with one image are dropped.
    """
    if graphs_file and settings.recipe != "crid":
        raise UsageError(
            f'graphs={graphs_file} needs recipe="crid", not "{settings.recipe}": '
            "for any other attacker, give the graphs to the audit, which fuses them itself"
        )
    population = person_crops.load_population(context, people_path, part="train")
    identities = [
        identity for identity, rows in population.crops.group_by_identity().items() if len(rows) > 1
    ]
    if len(identities) < _MIN_IDENTITY_COUNT:
        raise BadInputError(
            f"too few identities: {people_path} has {len(identities)} with at least two images, "
            f"and training needs {_MIN_IDENTITY_COUNT}"
        )
    held_out_identities = _choose_held_out_identities(identities, for_search)
    train_crops, _ = population.crops.split_by_identity(set(identities) - held_out_identities)
    test_crops, _ = population.crops.split_by_identity(held_out_identities)
    crops = train_crops + test_crops
    crops = replace(crops, samples=[replace(sample, role="") for sample in crops.samples])
    protocol = EvaluationProtocol.from_samples(crops.samples).with_training_rows(np.arange(len(train_crops)))

    report = Report("", "")  # only collects the inputs that graph matching skips
    graphs = None
    if graphs_file:
        scene_graphs = dataset_audit.match_graphs_to_crops(report, context, crops, graphs_file)
        graphs = EncodedGraphs.from_scene_graphs(scene_graphs, context.encoders.embed_phrases)
    if settings.recipe == "parts":
        stripe_features, feature_maps = _extract_resnet_features(context, crops)
    else:
        stripe_features = np.empty(0)
        feature_maps = torch.empty(0)
    summary = {
        "people": f"{people_path.name}, read as {population.dataset.layout}",
        "identities": len(identities) - len(held_out_identities),
        "pictures": len(train_crops),
    }
    skipped_inputs = population.dataset.problems + report.problems
    return AttackerData(crops, protocol, graphs, stripe_features, feature_maps, summary, skipped_inputs)


def _choose_held_out_identities(identities: list[str], for_search: bool) -> set[str]:
    """Return evenly spaced `identities`. The set for a search is disjoint from the set for training."""
    first_index = 3 if for_search else 2
    stride = max(_MIN_HOLD_OUT_STRIDE, len(identities) // _MAX_HELD_OUT_IDENTITIES)
    return set(identities[first_index::stride])


def _extract_resnet_features(context: JobContext, crops: Crops) -> tuple[Vectors, Tensor]:
    """Return the stripe features and the float16 feature maps of `crops`, from the frozen ResNet-50."""
    report_progress = context.start_stage("Extracting ResNet-50 features")
    device = choose_device(context.settings.device)
    stripe_features = []
    feature_maps = torch.empty(len(crops), *stripes.GRID, stripes.CHANNEL_COUNT, dtype=torch.float16)
    for start in range(0, len(crops), _EXTRACTION_BATCH_SIZE):
        rows = slice(start, start + _EXTRACTION_BATCH_SIZE)
        batch_features, batch_maps = stripes.extract_stripes_and_maps(crops.images[rows], device)
        stripe_features.append(batch_features)
        feature_maps[rows] = torch.from_numpy(batch_maps)
        report_progress(start / len(crops))
    return np.concatenate(stripe_features), feature_maps


def create_attacker_task(settings: AttackerSettings, data: AttackerData) -> TrainingTask:
    """Return the training task for `settings.recipe` on `data`."""
    task_classes: dict[str, Callable[[AttackerSettings, AttackerData], TrainingTask]] = {
        "parts": _PartsTask,
        "finetune": _FineTuningTask,
        "crid": _CridTask,
    }
    return task_classes[settings.recipe](settings, data)


class _PartsTask(TrainingTask):
    """Trains a `PartsModel` on cached feature maps, with a normalized softmax loss over the identities."""

    model: PartsModel

    def __init__(self, settings: AttackerSettings, data: AttackerData) -> None:
        super().__init__()
        self._settings = settings
        self._data = data
        self._class_indices = data.class_indices
        self.steps = settings.compute_step_count(len(self._class_indices))
        self.model = PartsModel(settings.dropout)
        class_count = int(self._class_indices.max()) + 1
        self.classifier = nn.Linear(self.model.projection.shape[1], class_count, bias=False)

    def sample_batch(self, rng: np.random.Generator) -> Indices:
        return rng.integers(len(self._class_indices), size=self._settings.batch)

    def embed_rows(self, rows: Indices, step: int) -> Tensor:
        """Augment the feature maps of `rows`, which is cheaper than augmenting images, and embed them."""
        feature_maps = self._data.feature_maps[rows].to(self.device)
        for row, feature_map in zip(rows, feature_maps, strict=True):
            augment_feature_map(feature_map, np.random.default_rng([step, row]))
        return self.model(feature_maps.float())

    def compute_loss(self, embeddings: Tensor, rows: Indices, step: int) -> Tensor:
        cosines = normalize(self.model.head(embeddings)) @ normalize(self.classifier.weight).T
        classes = torch.tensor(self._class_indices[rows], device=self.device)
        return cross_entropy(_COSINE_LOGIT_SCALE * cosines, classes, label_smoothing=LABEL_SMOOTHING)

    def create_optimizer(self) -> torch.optim.Optimizer:
        learning_rate = self._settings.get_effective_values()["learning_rate"]
        return torch.optim.AdamW(
            self.parameters(), learning_rate, weight_decay=self._settings.weight_decay, fused=True
        )

    def finalize_model(self) -> dict[str, Any]:
        """Fit the model's linear metric, and return the audit of the test rows.

        The projection is fitted on the training rows. The mean feature needs no labels, and uses all rows.
        """
        protocol = self._data.protocol
        features = self.model.extract_features(self._data.stripe_features, self._data.feature_maps)
        projection = attacks.Probe(protocol, features).compute_projection(protocol.full_trial)
        self.model.centre[:] = torch.tensor(features.mean(0))
        self.model.projection[:, : projection.shape[1]] = torch.tensor(projection)
        test_vectors = self.model.project_features(features[protocol.full_trial.test])
        return {"audit": _evaluate_test_vectors(protocol, test_vectors)}


class _CridTask(ReidTask):
    """Trains a `BackboneReidModel` with cRID's published recipe, on images and any graphs in `data`."""

    model: BackboneReidModel

    def __init__(self, settings: AttackerSettings, data: AttackerData) -> None:
        model = BackboneReidModel(settings.backbone, pretrained=True, with_graphs=data.graphs is not None)
        super().__init__(model, lambda rows: model(*self._get_inputs(rows)), data.class_indices, settings)
        self._data = data

    def finalize_model(self) -> dict[str, Any]:
        """Return the audit of the test rows, and whether the model needs scene graphs."""
        protocol = self._data.protocol
        test_vectors = self.model.embed_images(*self._get_inputs(protocol.full_trial.test))
        return {
            "audit": _evaluate_test_vectors(protocol, test_vectors),
            "graphs": self._data.graphs is not None,
        }

    def _get_inputs(self, rows: Indices) -> tuple[list[RgbImage], EncodedGraphs | None]:
        """Return the images of `rows`, and their graphs if there are any."""
        graphs = self._data.graphs[rows] if self._data.graphs else None
        return self._data.crops[rows].images, graphs


class _FineTuningTask(_CridTask):
    """Fine-tunes the whole backbone on augmented crops, with AdamW and a cosine schedule."""

    def __init__(self, settings: AttackerSettings, data: AttackerData) -> None:
        super().__init__(settings, data)
        self._weight_decay = settings.weight_decay
        self._resized_crops = [resize_image(image, self.model.trunk.size) for image in data.crops.images]

    def embed_rows(self, rows: Indices, step: int) -> Tensor:
        rng = np.random.default_rng([step, rows[0]])
        return self.model([augment_person_crop(self._resized_crops[row], rng) for row in rows])

    def create_optimizer(self) -> torch.optim.Optimizer:
        head_parameters = [*self.model.neck.parameters(), *self.classifier.parameters()]
        parameter_groups = [
            {"params": self.model.trunk.parameters(), "lr": self._learning_rate},
            {"params": head_parameters, "lr": _HEAD_LEARNING_RATE},
        ]
        return torch.optim.AdamW(parameter_groups, weight_decay=self._weight_decay, fused=True)

    def get_learning_rate_factor(self, step: int) -> float:
        return TrainingTask.get_learning_rate_factor(self, step)


def _evaluate_test_vectors(protocol: EvaluationProtocol, test_vectors: Vectors) -> dict[str, Any]:
    """Return the card's "audit" field: the metrics of `test_vectors`, without and with re-ranking."""
    centered_vectors = protocol.center_for_scoring(test_vectors, protocol.full_trial.test)
    result = results.evaluate_vectors("cosine", "", protocol, [centered_vectors])
    metrics = [result.to_metrics(), results.rerank_result(result, protocol).to_metrics()]
    return {"person": {"trained": metrics}}
