"""Tests each loss against a naive loop over the paper's equation."""

import pytest
import torch
from torch.nn.functional import cosine_similarity

from passerby.services.optimization import losses


def compute_value_and_gradient(loss_function, embeddings):
    # The zero term keeps a constant loss differentiable.
    loss = loss_function(embeddings) + 0 * embeddings.sum()
    (gradient,) = torch.autograd.grad(loss, embeddings)
    return loss.item(), gradient


def assert_losses_equal(actual_function, expected_function, embeddings):
    """Assert that both functions give the same loss and gradient on `embeddings`, and return the loss."""
    actual_loss, actual_gradient = compute_value_and_gradient(actual_function, embeddings)
    expected_loss, expected_gradient = compute_value_and_gradient(expected_function, embeddings)
    assert actual_loss == pytest.approx(expected_loss, abs=1e-9)
    assert torch.allclose(actual_gradient, expected_gradient, atol=1e-9)
    return actual_loss


@pytest.fixture
def embeddings():
    return torch.randn(
        12, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True
    )


@pytest.mark.parametrize("person_count", [0, 1, 5, 12])
@pytest.mark.parametrize(("gamma", "margin"), [(31.86, 0.0126), (2, 0.5)])
def test_the_confusion_loss_matches_equation_2(embeddings, person_count, gamma, margin):
    def compute_naive_loss(vectors):
        total = vectors.new_ones(())
        for i in range(person_count):
            for j in range(i + 1, person_count):
                similarity = cosine_similarity(vectors[i], vectors[j], 0)
                if similarity > margin:
                    total = total + (gamma * (similarity - margin)).exp()
        return total.log() / gamma

    is_person = torch.arange(12) < person_count
    loss = assert_losses_equal(
        lambda vectors: losses.compute_confusion_loss(vectors, is_person, gamma, margin),
        compute_naive_loss,
        embeddings,
    )
    assert (loss > 0) == (person_count > 1)


@pytest.mark.parametrize("labels", [[0, 1, 2] * 4, [0] * 11 + [1], [0] * 12, list(range(12)), [0], []])
def test_the_multi_similarity_loss_matches_equation_1_over_the_hard_pairs(embeddings, labels):
    def compute_naive_loss(vectors):
        total = vectors.new_zeros(())
        for i, label in enumerate(labels):
            positives = []
            negatives = []
            for j, other_label in enumerate(labels):
                similarity = cosine_similarity(vectors[i], vectors[j], 0)
                if other_label != label:
                    negatives.append(similarity)
                elif j != i:
                    positives.append(similarity)
            if not positives or not negatives:
                continue
            hard_positives = [value for value in positives if value - 0.1 < max(negatives)]
            hard_negatives = [value for value in negatives if value + 0.1 > min(positives)]
            positive_sum = vectors.new_ones(()) + sum((-2 * (value - 0.5)).exp() for value in hard_positives)
            negative_sum = vectors.new_ones(()) + sum((50 * (value - 0.5)).exp() for value in hard_negatives)
            total = total + positive_sum.log() / 2 + negative_sum.log() / 50
        return total / max(len(labels), 1)

    instance_ids = torch.tensor(labels, dtype=torch.long)
    loss = assert_losses_equal(
        lambda vectors: losses.compute_multi_similarity_loss(vectors[: len(labels)], instance_ids),
        compute_naive_loss,
        embeddings,
    )
    assert (loss > 0) == (1 < len(set(labels)) < len(labels))
