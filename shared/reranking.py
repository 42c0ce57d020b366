"""k-reciprocal re-ranking (Zhong et al., CVPR 2017), on sparse matrices so that memory grows linearly."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from passerby.shared.geometry import Array, Indices, ScoreArray, Vectors
from passerby.shared.metrics import normalize_vectors

_ROW_BATCH_SIZE = 512
_PAIR_BATCH_SIZE = 8192


def rerank_k_reciprocal(
    vectors: Vectors,
    queries: Indices,
    gallery: Indices,
    k1: int = 20,
    k2: int = 6,
    original_weight: float = 0.3,
) -> Iterator[ScoreArray]:
    """Yield each query's re-ranked similarities to the gallery.

    `queries` and `gallery` are rows of `vectors`, and may overlap. A similarity is the negated weighted mean
    of the original distance and the Jaccard distance between the two images' k-reciprocal neighbors.
    `original_weight` is the paper's lambda.
    """
    vectors = normalize_vectors(vectors)
    nearest, max_distances = _find_neighbors(vectors, min(k1 + 1, len(vectors)))
    features = _encode_neighborhoods(vectors, nearest, max_distances, k1, k2)
    gallery_features = sparse.csc_array(features[gallery])
    gallery_vectors = vectors[gallery]
    for batch in np.split(queries, range(_ROW_BATCH_SIZE, len(queries), _ROW_BATCH_SIZE)):
        distances = _to_squared_distance(vectors[batch] @ gallery_vectors.T) / max_distances[batch, None]
        for query, original_distances in zip(batch, distances, strict=True):
            entries = slice(*features.indptr[query : query + 2])
            shared_columns = gallery_features[:, features.indices[entries]]
            query_values = features.data[entries].repeat(np.diff(shared_columns.indptr))
            minima = np.minimum(shared_columns.data, query_values)
            intersections = np.bincount(shared_columns.indices, minima, len(gallery))
            jaccard_distances = 1 - intersections / (2 - intersections)
            similarities = -(1 - original_weight) * jaccard_distances - original_weight * original_distances
            yield similarities.astype(np.float32)


def _encode_neighborhoods(
    vectors: Vectors, nearest: Array, max_distances: Array, k1: int, k2: int
) -> sparse.csr_array:
    """Return the paper's k-reciprocal feature of each row, (N, N), after local query expansion."""
    reciprocal = _build_reciprocal_matrix(nearest)
    half_reciprocal = _build_reciprocal_matrix(nearest[:, : round(k1 / 2) + 1])
    # A neighbor's own k1/2-reciprocal set is added if over two thirds of it are already neighbors.
    expansions = sparse.coo_array((reciprocal @ half_reciprocal.T).multiply(reciprocal))
    expansions.data = (3 * expansions.data > 2 * half_reciprocal.sum(1)[expansions.col]).astype(np.float32)
    rows, columns = (reciprocal + expansions @ half_reciprocal).nonzero()

    batch_count = len(rows) // _PAIR_BATCH_SIZE + 1
    batches = zip(np.array_split(rows, batch_count), np.array_split(columns, batch_count), strict=True)
    cosines = np.concatenate([np.vecdot(vectors[first], vectors[second]) for first, second in batches])
    weights = np.exp(-_to_squared_distance(cosines) / max_distances[rows])
    weights /= np.bincount(rows, weights)[rows]
    features = sparse.csr_array((weights, (rows, columns)), reciprocal.shape)
    return _build_adjacency_matrix(nearest[:, :k2]) @ features / k2


def _to_squared_distance(cosines: Array) -> Array:
    """Return the squared Euclidean distance between unit vectors with these `cosines`."""
    return 2 - 2 * cosines


def _find_neighbors(vectors: Vectors, count: int) -> tuple[Array, Array]:
    """Return each row's `count` nearest rows, itself first, (N, count), and its largest distance, (N,)."""
    nearest, max_distances = [], []
    for start in range(0, len(vectors), _ROW_BATCH_SIZE):
        negated_cosines = -vectors[start : start + _ROW_BATCH_SIZE] @ vectors.T
        max_distances.append(_to_squared_distance(-negated_cosines.max(1)))
        np.fill_diagonal(negated_cosines[:, start:], -2)
        candidates = negated_cosines.argpartition(count - 1)[:, :count]
        order = np.take_along_axis(negated_cosines, candidates, 1).argsort()
        nearest.append(np.take_along_axis(candidates, order, 1))
    return np.concatenate(nearest), np.maximum(np.concatenate(max_distances), 1e-3)


def _build_adjacency_matrix(nearest: Array) -> sparse.csr_array:
    """Return the (N, N) matrix that is 1 where the column is among the row's `nearest`."""
    row_count, neighbor_count = nearest.shape
    row_starts = np.arange(row_count + 1) * neighbor_count
    values = np.ones(nearest.size, np.float32)
    return sparse.csr_array((values, nearest.flatten(), row_starts), (row_count, row_count))


def _build_reciprocal_matrix(nearest: Array) -> sparse.csr_array:
    """Return the (N, N) matrix that is 1 where two rows are each among the other's `nearest`."""
    adjacency = _build_adjacency_matrix(nearest)
    return adjacency.multiply(adjacency.T)
