"""Person re-identification models, which audits use as attackers. No store accepts one as its embedder.

The attribute names of these modules are the keys of saved weights.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from passerby.services.embedding import backbones, stripes
from passerby.services.embedding.crid import Crid, EncodedGraphs, build_bnneck
from passerby.shared.geometry import Array, Vectors
from passerby.shared.images import RgbImage
from passerby.shared.metrics import normalize_vectors

_LOCAL_FEATURE_DIM = 256
_EMBEDDING_DIM = 512
_PART_ROWS = (2, 5, 9, 13)
"""The feature map rows on which the four parts are initially centered: head, chest, thighs and shins."""
_PART_SIGMA_ROWS = 3
_CENTER_PRIOR_WEIGHT = 0.6
_MAP_BATCH_SIZE = 64
_IMAGE_BATCH_SIZE = 32
_INPUT_SIZE = (128, 256)
_DINOV2_INPUT_SIZE = (126, 252)
"""A multiple of DINOv2's 14-pixel patches."""


class PartsModel(nn.Module):
    """Learns local features on frozen ResNet-50 feature maps, and pools them by stripe and by attention.

    `head` is used only for the training loss. After training, the pooled features go through a linear metric
    instead: `centre` is their mean, and `projection` the metric. `sides` holds the column weights, and
    `places` each part's spatial attention bias.
    """

    sides: Tensor
    centre: Tensor
    projection: Tensor

    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__()
        row_count, column_count = stripes.GRID
        pooled_dim = (len(_PART_ROWS) + stripes.STRIPE_COUNT) * _LOCAL_FEATURE_DIM
        self.local = nn.Linear(stripes.CHANNEL_COUNT, _LOCAL_FEATURE_DIM)
        self.norm = nn.BatchNorm1d(_LOCAL_FEATURE_DIM)
        self.attention = nn.Conv2d(_LOCAL_FEATURE_DIM, len(_PART_ROWS), 3, padding=1)
        self.register_buffer("sides", torch.tensor(stripes.compute_center_weights(column_count)))
        row_offsets = (torch.arange(row_count) - torch.tensor(_PART_ROWS)[:, None]) / _PART_SIGMA_ROWS
        row_log_prior = -row_offsets[..., None].square() / 2
        self.places = nn.Parameter(row_log_prior + _CENTER_PRIOR_WEIGHT * self.sides.log())
        self.head = nn.Sequential(
            nn.BatchNorm1d(pooled_dim),
            nn.Dropout(dropout),
            nn.Linear(pooled_dim, _EMBEDDING_DIM),
            nn.BatchNorm1d(_EMBEDDING_DIM),
        )
        feature_dim = pooled_dim + stripes.STRIPE_COUNT * stripes.CHANNEL_COUNT
        self.register_buffer("centre", torch.zeros(feature_dim))
        self.register_buffer("projection", torch.zeros(feature_dim, _EMBEDDING_DIM))

    def forward(self, feature_maps: Tensor) -> Tensor:
        """Return the pooled part and stripe features of `feature_maps`, (N, rows, columns, channels)."""
        local_features = self.norm(self.local(feature_maps).flatten(0, 2)).relu()
        local_features = local_features.unflatten(0, feature_maps.shape[:3])
        attention_logits = self.attention(local_features.permute(0, 3, 1, 2)) + self.places
        attention_weights = attention_logits.flatten(2).softmax(2)
        stripe_features = (self.sides @ local_features).unflatten(1, (stripes.STRIPE_COUNT, -1)).mean(2)
        part_features = attention_weights @ local_features.flatten(1, 2)
        return torch.cat([part_features, stripe_features], 1).flatten(1)

    @torch.inference_mode()
    def extract_features(self, stripe_features: Vectors, feature_maps: Array | Tensor) -> Vectors:
        """Return the learned features, with horizontal flip averaging, followed by `stripe_features`.

        Both arguments come from `stripes.extract_stripes_and_maps`.
        """
        self.eval()
        batch_features = []
        for batch in torch.as_tensor(feature_maps).split(_MAP_BATCH_SIZE):
            maps = batch.to(self.sides)
            batch_features.append(self(maps) + self(maps.flip(2)))
        learned_features = torch.cat(batch_features).sqrt().cpu().numpy()
        return np.hstack([normalize_vectors(learned_features), normalize_vectors(stripe_features)])

    def project_features(self, features: Vectors) -> Vectors:
        """Center `features`, the output of `extract_features`, and apply the learned linear metric."""
        return (features - self.centre.cpu().numpy()) @ self.projection.cpu().numpy()


class BackboneReidModel(nn.Module):
    """The published cRID architecture: a trainable backbone and a BNNeck, with an optional graph branch."""

    def __init__(self, backbone_name: str, pretrained: bool, with_graphs: bool) -> None:
        super().__init__()
        input_size = _DINOV2_INPUT_SIZE if "dinov2" in backbone_name else _INPUT_SIZE
        self.trunk = backbones.load_backbone(backbone_name, input_size, pretrained)
        # A ResNet's last stage gets a stride of 1 (Luo et al., 2019).
        for name, layer in self.trunk.named_modules():
            if "layer4.0." in name and isinstance(layer, nn.Conv2d):
                layer.stride = (1, 1)
        feature_dim = self.trunk.extract_features([np.zeros((8, 8, 3), np.uint8)]).shape[1]
        self.crid = Crid(feature_dim) if with_graphs else None
        self.neck = build_bnneck(len(self.crid.neck.weight) if self.crid else feature_dim)

    def forward(self, images: Sequence[RgbImage], graphs: EncodedGraphs | None = None) -> Tensor:
        """Return the features before the BNNeck. A model with a graph branch needs one graph per image."""
        features = self.trunk(self.trunk.to_batch(images))
        return self.crid(graphs, features) if self.crid else features

    @torch.inference_mode()
    def embed_images(self, images: Sequence[RgbImage], graphs: EncodedGraphs | None = None) -> Vectors:
        """Return the embeddings, after the BNNeck, of `images` and their optional `graphs`."""
        self.eval()
        embeddings = []
        for start in range(0, len(images), _IMAGE_BATCH_SIZE):
            rows = slice(start, start + _IMAGE_BATCH_SIZE)
            batch_graphs = graphs[rows] if graphs else None
            embeddings.append(self.neck(self(images[rows], batch_graphs)))
        return torch.cat(embeddings).cpu().numpy()
