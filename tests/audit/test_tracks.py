"""Identities from tracks in unlabelled video."""

import numpy as np

from passerby.services.audit.track_labels import TrackLabels
from passerby.shared.datasets.samples import Dataset
from scenes import BlockDetector, create_color_block, write_test_video


def test_the_views_of_a_long_track_are_spread_over_all_of_it(tmp_path):
    path = write_test_video(
        tmp_path / "a.mp4", 50, (create_color_block(0, 48, 120), lambda time: (20 + 11 * time, 150))
    )
    dataset = Dataset(tmp_path, "", unlabelled=[path])
    people = TrackLabels(dataset, BlockDetector({0: "person"}), lambda fraction: None).people
    left_edges = [sample.box[0] for sample in people.samples]
    assert len(left_edges) <= 48
    assert np.allclose(left_edges, np.linspace(20, 570, len(left_edges)), atol=40)
