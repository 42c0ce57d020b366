"""Scores for stores whose embedder is a CLIP model or is trained in CLIP's space.

The thresholds were measured for the original CLIP B/16.
"""

from dataclasses import dataclass

import numpy as np

from passerby.services.embedding import color_layout
from passerby.services.embedding.embedder import Embedder
from passerby.services.embedding.view_features import ViewFeatures
from passerby.services.embedding.zero_shot import ZeroShotLabeler, apply_prompt_templates
from passerby.services.retrieval.scoring.protocol import Shortlist
from passerby.shared.geometry import ScoreArray, Vectors

# CLIP embeds all small, blurred crops alike, so color counts more for them. The weight of color is
# interpolated from the side length of the smaller of the two images.
_COLOR_WEIGHT_SIDES_PIXELS = (32, 64, 128)
_COLOR_WEIGHTS = (0.65, 0.3, 0.1)

_CONFIDENT_TEXT_SCORE = 0.1
_LABEL_SCORE_MARGIN = 0.005
"""From `_CONFIDENT_TEXT_SCORE` on, a strong hit may score this much below the view's best label."""


@dataclass(frozen=True)
class ClipImageScorer:
    """Scores a view by a weighted sum of cosine and color similarity to the most similar of `examples`."""

    examples: ViewFeatures
    strong_score = 0.865

    @property
    def vectors(self) -> Vectors:
        return self.examples.vectors

    def score_views(self, shortlist: Shortlist) -> ScoreArray:
        views = shortlist.features
        smaller_sides = np.minimum.outer(views.side_lengths, self.examples.side_lengths)
        color_weights = np.interp(smaller_sides, _COLOR_WEIGHT_SIDES_PIXELS, _COLOR_WEIGHTS)
        color_similarities = color_layout.compute_color_similarity(
            views.color_layouts, self.examples.color_layouts
        )
        pair_scores = (1 - color_weights) * (views.vectors @ self.vectors.T)
        pair_scores += color_weights * color_similarities
        return pair_scores.max(1)


class ClipTextScorer:
    """Scores a view by how much better `text` fits it than the average label of `labeler` does.

    Every text is fairly similar to a blurred image, so by plain cosine the blurriest views would rank first.
    """

    strong_score = 0.07

    def __init__(self, text: str, embedder: Embedder, labeler: ZeroShotLabeler) -> None:
        label_vectors = labeler.vectors_by_template[:, : len(labeler.labels)]
        mean_vectors = label_vectors.mean(1)
        self._centered_label_vectors = np.concatenate(label_vectors - mean_vectors[:, None])
        self.vectors = embedder.embed_texts(apply_prompt_templates(embedder, [text])) - mean_vectors

    def score_views(self, shortlist: Shortlist) -> ScoreArray:
        """A view that a label fits better than the text scores below `strong_score`, by that difference."""
        view_vectors = shortlist.features.vectors
        scores = (view_vectors @ self.vectors.T).max(1)
        label_scores = (view_vectors @ self._centered_label_vectors.T).max(1)
        label_scores -= np.where(scores >= _CONFIDENT_TEXT_SCORE, _LABEL_SCORE_MARGIN, 0.0)
        deficits = label_scores - scores
        return np.where(deficits > 0, np.minimum(scores, self.strong_score - deficits), scores)
