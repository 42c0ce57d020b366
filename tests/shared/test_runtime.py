from functools import partial

import numpy as np
import pytest

from passerby import ModelError
from passerby.shared.prefetch import prefetch_items
from passerby.shared.runtime import hub, model_cache, network, registry


def test_a_build_that_fails_leaves_nothing_for_the_next_to_trust(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSERBY_CACHE", str(tmp_path))

    def build_partially(directory):
        (directory / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model_cache.get_or_build("model", 1, build_partially)
    directory = model_cache.get_or_build("model", 1, lambda directory: (directory / "whole").touch())
    assert {file.name for file in directory.iterdir()} == {"whole", "checksums.json"}
    assert model_cache.get_or_build("model", 1, build_partially) == directory


def test_a_model_that_cannot_be_downloaded_is_named():
    with pytest.raises(ModelError, match="cannot download weights of the model /no/such/directory"):
        hub.fetch_file("/no/such/directory", "weights")


def test_prefetching_keeps_order_stays_bounded_and_passes_errors_on():
    read = []

    def generate_numbers():
        for number in range(1, 50):
            read.append(number)
            yield number
        raise OSError("disk")

    ahead = prefetch_items(generate_numbers(), depth=3)
    for number in range(1, 50):
        assert next(ahead) == number
        assert len(read) <= number + 3
    with pytest.raises(OSError, match="disk"):
        next(ahead)


def test_a_directory_that_lacks_a_file_is_not_taken_for_a_hub_name(tmp_path):
    with pytest.raises(ModelError, match="has no weights"):
        hub.fetch_file(str(tmp_path), "weights")


def test_weights_that_are_replaced_are_loaded_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSERBY_CACHE", str(tmp_path))
    monkeypatch.setattr(
        network, "_load_openvino_network", lambda spec: partial(np.multiply, np.load(spec.weights))
    )
    monkeypatch.setattr(registry, "_definitions", {})
    registry.register_model(registry.ModelDefinition("multiplier", "unused:build"))
    for weights in ([1], [2, 3]):
        np.save(tmp_path / "weights.npy", weights)
        spec = registry.create_model_spec("multiplier", tmp_path / "weights.npy")
        assert network.load_network(spec, "cpu")(1).tolist() == weights
    with pytest.raises(ModelError, match="unknown model 'divider'; the registered models are multiplier"):
        registry.create_model_spec("divider", tmp_path / "weights.npy")


@pytest.mark.parametrize("changed_module", ["toy_builder", "toy_constants"])
def test_the_cache_key_follows_the_source_of_the_builder_and_its_dependencies(
    changed_module, tmp_path, monkeypatch
):
    def compute_source_hash():
        return registry.ModelDefinition("toy", "toy_builder:build", ("toy_constants",)).source_hash

    for module_name in ("toy_builder", "toy_constants"):
        (tmp_path / f"{module_name}.py").write_text("SIZE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    original_hash = compute_source_hash()
    assert compute_source_hash() == original_hash
    (tmp_path / f"{changed_module}.py").write_text("SIZE = 2")
    assert compute_source_hash() != original_hash
