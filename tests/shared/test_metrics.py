from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score

from passerby.shared import metrics
from passerby.shared.metrics import Labels
from passerby.shared.reranking import rerank_k_reciprocal


def compute_naive_metrics(is_match):
    """Return the metrics of one ranked list of booleans."""
    match_count = sum(is_match)
    ranks = [rank for rank, matches in enumerate(is_match, 1) if matches]
    precisions = [count / rank for count, rank in enumerate(ranks, 1)]
    top_r_sum = sum(
        precision for precision, rank in zip(precisions, ranks, strict=True) if rank <= match_count
    )
    rank_accuracies = [any(is_match[:k]) for k in (1, 5, 10)]
    return [sum(precisions) / match_count, top_r_sum / match_count, *rank_accuracies, match_count / ranks[-1]]


def test_metrics_agree_with_naive_loops_and_scikit_learn_under_the_camera_rule():
    random = np.random.default_rng(0)
    queries, gallery = (Labels(random.integers(-1, 12, n), random.integers(3, size=n)) for n in (40, 60))
    similarities = random.random((40, 60)) + 0.3 * (queries.identities[:, None] == gallery.identities)
    scores, expected = metrics.score_rankings(similarities, queries, gallery), {}
    for query, row in enumerate(similarities):
        same = gallery.identities == queries.identities[query]
        counted = ~(same & (gallery.cameras == queries.cameras[query]))
        if same[counted].any() and queries.identities[query] >= 0:
            expected[query] = compute_naive_metrics(same[counted][np.argsort(-row[counted])].tolist())
            assert expected[query][0] == pytest.approx(average_precision_score(same[counted], row[counted]))
    assert 20 < len(expected) < 40
    assert scores.queries.tolist() == list(expected)
    assert scores.values == pytest.approx(np.array(list(expected.values()), float))


@given(
    st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=6).filter(
        lambda g: any(r for _, r in g)
    )
)
def test_ties_and_chance_are_the_mean_over_every_order(gallery):
    levels, is_match = map(np.array, zip(*gallery, strict=True))
    scores = metrics.score_rankings(
        [levels.astype(float)], Labels(np.array([1]), np.array([0])), Labels(is_match * 1, levels * 0 + 1)
    )
    orders = list(permutations(gallery))
    tied = [
        compute_naive_metrics([matches for _, matches in sorted(order, key=lambda item: -item[0])])
        for order in orders
    ]
    assert scores.values[0] == pytest.approx(np.mean(tied, 0))
    assert scores.chances[0] == pytest.approx(
        np.mean([compute_naive_metrics([matches for _, matches in order]) for order in orders], 0)
    )


def test_equal_vectors_score_exactly_chance_whatever_their_order():
    vectors, labels = (
        np.tile(np.random.default_rng(0).random(333), (90, 1)),
        Labels(np.arange(90) // 3, np.arange(90)),
    )
    scores = metrics.score_rankings(metrics.compute_cosines(vectors, vectors), labels, labels)
    assert scores.values == pytest.approx(scores.chances)


def test_a_similarity_that_is_not_a_number_is_an_error():
    labels = Labels(np.zeros(3, int), np.arange(3))
    with pytest.raises(ValueError, match="not a number"):
        metrics.score_rankings([np.array([1, np.nan, 0])], labels, labels)


def test_intervals_hold_the_truth_95_times_in_100_although_one_persons_images_are_correlated():
    random, identities = np.random.default_rng(0), np.arange(400) // 8
    intervals = [
        metrics.bootstrap_interval(random.normal(size=50)[identities], identities) for _ in range(200)
    ]
    assert 0.9 <= np.mean([low < 0 < high for low, high in intervals]) <= 0.99


def test_reranking_agrees_with_naive_loops():
    random = np.random.default_rng(0)
    vectors = metrics.normalize_vectors(
        random.normal(size=(12, 8)).repeat(5, 0) + 0.7 * random.normal(size=(60, 8))
    )
    distances = 2 - 2 * vectors @ vectors.T
    distances /= distances.max(1, keepdims=True)
    order = distances.argsort(1)

    def find_reciprocal_neighbors(row, k):
        return {other for other in order[row, : k + 1] if row in order[other, : k + 1]}

    features = np.zeros((60, 60))
    for row in range(60):
        neighbors = find_reciprocal_neighbors(row, 8)
        expanded = set(neighbors)
        for other in neighbors:
            candidates = find_reciprocal_neighbors(other, 4)
            if len(candidates & neighbors) > 2 / 3 * len(candidates):
                expanded |= candidates
        columns = list(expanded)
        features[row, columns] = np.exp(-distances[row, columns]) / np.exp(-distances[row, columns]).sum()
    features = features[order[:, :3]].mean(1)
    shared = np.minimum(features[:10, None], features[5:]).sum(2)
    expected = 0.7 * (1 - shared / (2 - shared)) + 0.3 * distances[:10, 5:]
    actual = np.array(list(rerank_k_reciprocal(vectors, np.arange(10), np.arange(5, 60), 8, 3, 0.3)))
    assert -actual == pytest.approx(expected, abs=1e-5)
