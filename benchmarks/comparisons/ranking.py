"""The product's ranking metrics and re-ranking against torchreid's Python implementation."""

import importlib.util
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.measurement import measure_time
from passerby.services.embedding import stripes
from passerby.shared import metrics
from passerby.shared.datasets.people import JUNK_IDENTITY
from passerby.shared.geometry import Array, Vectors
from passerby.shared.media.photo import read_photo
from passerby.shared.reranking import rerank_k_reciprocal


def _load_torchreid_function(file: str, name: str) -> Callable[..., Any]:
    """Return `name` from torchreid's source `file`, without the package's many unneeded imports."""
    package = importlib.util.find_spec("torchreid")
    if not (package and package.origin):
        raise SystemExit("torchreid is missing: run `pip install --no-deps torchreid`")
    namespace: dict[str, Any] = {}
    with warnings.catch_warnings(action="ignore"):
        exec(Path(package.origin).parent.joinpath("reid", file).read_text("utf-8"), namespace)
    return namespace[name]


def _load_split(split: str) -> tuple[Vectors, metrics.Labels]:
    """Return the color histograms and the labels of the Market-1501 images in `split`."""
    paths = [path for path in data.list_market_images(split) if not path.name.startswith(JUNK_IDENTITY)]
    histograms = np.vstack([stripes.compute_color_histograms([read_photo(path).image]) for path in paths])
    identities = np.array([int(path.name[:4]) for path in paths])
    cameras = np.array([int(path.name[6]) for path in paths])
    return metrics.normalize_vectors(histograms), metrics.Labels(identities, cameras)


def _compute_distances(first: Vectors, second: Vectors) -> Array:
    """Return the Euclidean distance of every pair of unit vectors, (len(first), len(second))."""
    return np.sqrt((2 - 2 * first @ second.T).clip(0))


def rank_market(implementation: str, reranked: bool) -> str:
    """Time ranking Market-1501's test split with "torchreid" or "passerby". Return mAP and Rank-1."""
    queries, query_labels = _load_split("query")
    gallery, gallery_labels = _load_split("bounding_box_test")

    def rank_with_torchreid() -> tuple[float, float]:
        evaluate = _load_torchreid_function("metrics/rank.py", "eval_market1501")
        rerank = _load_torchreid_function("utils/rerank.py", "re_ranking")
        distances = _compute_distances(queries, gallery)
        if reranked:
            distances = rerank(
                distances, _compute_distances(queries, queries), _compute_distances(gallery, gallery)
            )
        cmc, mean_ap = evaluate(
            distances,
            query_labels.identities,
            gallery_labels.identities,
            query_labels.cameras,
            gallery_labels.cameras,
            10,
        )
        return mean_ap, cmc[0]

    def rank_with_passerby() -> tuple[float, float]:
        query_rows, gallery_rows = np.split(np.arange(len(queries) + len(gallery)), [len(queries)])
        similarities = (
            rerank_k_reciprocal(np.vstack([queries, gallery]), query_rows, gallery_rows)
            if reranked
            else metrics.compute_cosines(queries, gallery)
        )
        scores = metrics.score_rankings(similarities, query_labels, gallery_labels)
        return scores.map, scores.values[:, metrics.METRIC_NAMES.index("rank1")].mean()

    with measure_time():
        mean_ap, rank1 = rank_with_torchreid() if implementation == "torchreid" else rank_with_passerby()
    return f"mAP {mean_ap:.2%}, Rank-1 {rank1:.2%}"
