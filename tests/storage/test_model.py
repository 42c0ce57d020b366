"""A stateful property test: after any sequence of operations, the store agrees with a dictionary."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from passerby.services.storage.catalogue import Filters, derive_source_id
from passerby.services.storage.store import Store
from passerby.services.storage.vector_indexes import faiss_index
from scenes import populate_store

SOURCE_NAMES = st.sampled_from("abcde")


class StoreStateMachine(RuleBasedStateMachine):
    """Applies each operation to a store, and to `expected_vectors`, which maps source names to vectors."""

    def __init__(self, store_options):
        super().__init__()
        self.store_options = store_options
        self.directory = tempfile.TemporaryDirectory()
        self.store = Store(Path(self.directory.name), create=True, **store_options)
        self.expected_vectors = {}

    def teardown(self):
        self.store.close()
        self.directory.cleanup()

    @rule(
        name=SOURCE_NAMES, view_count=st.sampled_from([1, 20, 45]), finish=st.booleans(), update=st.booleans()
    )
    def add_source(self, name, view_count, finish, update):
        if name not in self.expected_vectors:
            with self.store.acquire_writer_lock():
                vectors, _ = populate_store(self.store, name, view_count, finish)
                if finish:
                    self.expected_vectors[name] = vectors
                if update:
                    self.store.update_index()

    @rule(name=SOURCE_NAMES)
    def forget_source(self, name):
        self.store.forget_sources([derive_source_id(name)], lambda: None)
        self.expected_vectors.pop(name, None)

    @rule()
    def reopen_store(self):
        self.store.close()
        self.store = Store(Path(self.directory.name), create=False, **self.store_options)

    @invariant()
    def check_sighting_counts(self):
        counts = {source.id: source.sightings for source in self.store.catalogue.list_sources()}
        assert counts == {
            derive_source_id(name): len(vectors) for name, vectors in self.expected_vectors.items()
        }

    @invariant()
    def check_search_results(self):
        """The last vector of each source finds its own sighting, with and without filters."""
        for name, vectors in self.expected_vectors.items():
            source_id = derive_source_id(name)
            for filters in (Filters(), Filters(camera=f"camera-{name}", label="Car")):
                rows = self.store.find_nearest_rows(vectors[-1:], 5, filters)
                owners, features = self.store.vectors.read_view_features(rows)
                nearest = owners[np.argmax(features.vectors @ vectors[-1])]
                assert nearest.sighting == f"{source_id}-{len(vectors)}"
            assert all(owner.sighting.startswith(source_id) for owner in owners)
            assert self.store.find_nearest_rows(vectors[-1:], 5, Filters(label="dog")) == []


@pytest.mark.parametrize(("vector_index", "exact_scan_below"), [("auto", 25), ("milvus", 0)])
def test_the_store_agrees_with_a_dictionary(vector_index, exact_scan_below, monkeypatch):
    monkeypatch.setattr(faiss_index, "ROWS_PER_SHARD", 40)
    monkeypatch.setattr(faiss_index, "MIN_ROWS_PER_UPDATE", 16)
    store_options = {"vector_index": vector_index, "exact_scan_below": exact_scan_below}
    run_state_machine_as_test(
        lambda: StoreStateMachine(store_options), settings=settings(max_examples=12, stateful_step_count=12)
    )
