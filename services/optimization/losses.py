"""The multi-similarity and confusion losses of the overlearning paper (arXiv 2510.06026)."""

import torch
from pytorch_metric_learning import losses, miners
from torch import Tensor
from torch.nn.functional import normalize


def compute_multi_similarity_loss(embeddings: Tensor, instance_ids: Tensor) -> Tensor:
    """Return the multi-similarity loss (Equation 1) over the hard pairs of `embeddings`.

    Rows with equal `instance_ids` are positive pairs. alpha=2, beta=50, b=0.5, and the mining margin is 0.1.
    """
    hard_pairs = miners.MultiSimilarityMiner()(embeddings, instance_ids)
    return losses.MultiSimilarityLoss()(embeddings, instance_ids, hard_pairs)


def compute_confusion_loss(embeddings: Tensor, is_person: Tensor, gamma: float, margin: float) -> Tensor:
    """Return the confusion loss (Equation 2) of the `embeddings` that `is_person` selects.

    It is a log-sum-exp, with sharpness `gamma`, over the pairs whose cosine similarity exceeds `margin`.
    """
    people = normalize(embeddings[is_person])
    first_rows, second_rows = torch.triu_indices(len(people), len(people), 1, device=people.device)
    excess = (people @ people.T)[first_rows, second_rows] - margin
    return torch.cat([excess.new_zeros(1), gamma * excess[excess > 0]]).logsumexp(0) / gamma
