"""Fixtures for the training tests."""

import pytest

from synthetic_datasets import recolor_woman, write_figures, write_objects


@pytest.fixture(scope="session")
def inputs(tmp_path_factory, cache):
    """The `objects`, `people` and `cache` arguments of `train.embedder`."""
    directory = tmp_path_factory.mktemp("training")
    return {
        "objects": write_objects(directory / "objects"),
        "people": write_figures(directory / "people", 16, 2, recolor_woman),
        "cache": cache,
    }
