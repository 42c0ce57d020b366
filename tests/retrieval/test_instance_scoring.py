"""The hubness correction of image scores, on synthetic features."""

from types import SimpleNamespace

import numpy as np
import pytest

from passerby.services.embedding.patch_matching import encode_patches
from passerby.services.embedding.view_features import ViewFeatures
from passerby.services.retrieval.scoring.instance import VEHICLE_CALIBRATION, InstanceScorer
from passerby.services.retrieval.scoring.protocol import Shortlist

PATCH_SHAPE = (49, 768)
QUERY = np.random.default_rng(0).normal(size=PATCH_SHAPE)
SAME_COLOR = SimpleNamespace(compute_shade_similarity=lambda *_: 1.0)


def create_variants(count, noise, seed=1):
    """Return the local features of `count` views, which differ from `QUERY` by independent `noise`."""
    return QUERY + noise * np.random.default_rng(seed).normal(size=(count, *PATCH_SHAPE))


def create_features(count):
    return ViewFeatures(np.full((count, 4), 0.5), np.zeros((count, 768), np.uint8), np.full(count, 200.0))


def score_views(local_features, query=QUERY):
    codes = encode_patches(np.asarray(local_features))
    shortlist = Shortlist(create_features(len(codes)), np.arange(len(codes)), lambda indices: codes[indices])
    scorer = InstanceScorer(create_features(1), encode_patches(query[None]), VEHICLE_CALIBRATION, SAME_COLOR)
    return scorer.score_views(shortlist)


def test_a_match_that_is_strong_alone_is_weak_among_lookalikes():
    query, *views = create_variants(9, 0.56)
    assert score_views(views[:1], query)[0] > InstanceScorer.strong_score
    assert score_views(views, query).max() < InstanceScorer.strong_score


def test_repeated_sightings_of_one_object_are_not_its_lookalikes():
    query, view = create_variants(2, 0.56)
    assert score_views([view] * 30, query) == pytest.approx(score_views([view], query)[0])


def test_a_close_match_stays_strong_and_first_among_lookalikes():
    scores = score_views([*create_variants(30, 1.0), QUERY])
    assert np.flatnonzero(scores >= InstanceScorer.strong_score).tolist() == [30]
