"""One file of the FAISS index: the quantized vectors of a range of rows, and their filter columns."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import faiss
import numpy as np

from passerby.services.storage.catalogue import Filters
from passerby.services.storage.vectors import SourceClocks, ViewRows
from passerby.shared.geometry import Array, BoolArray, Indices, Vectors

_TRAINING_SAMPLE_COUNT = 10_000
_BITS_PER_SUBQUANTIZER = 4
_KMEANS_ITERATION_COUNT = 10


@dataclass(frozen=True)
class FaissShard:
    """A FAISS `index` in which the vector at position i belongs to entry i of each of `columns`."""

    index: Any
    columns: dict[str, Array]
    """The fields of `ViewRows` other than `vectors`, each (N,)."""

    @classmethod
    def from_rows(cls, batches: Sequence[ViewRows]) -> Self:
        """Train a quantizer on a sample of `batches`, and encode all of their vectors.

        This is product quantization (Jégou et al., 2011) after PCA, in FAISS's 4-bit fast-scan layout.
        """
        row_count = sum(len(batch.rows) for batch in batches)
        stride = max(1, row_count // _TRAINING_SAMPLE_COUNT)
        sample = np.vstack([batch.vectors[::stride] for batch in batches])
        transform = _fit_pca_transform(sample)
        quantizer = faiss.IndexPQFastScan(
            transform.d_out, transform.d_out // 2, _BITS_PER_SUBQUANTIZER, faiss.METRIC_INNER_PRODUCT
        )
        quantizer.pq.cp.min_points_per_centroid = 1
        quantizer.pq.cp.niter = _KMEANS_ITERATION_COUNT
        index = faiss.IndexPreTransform(transform, quantizer)
        index.train(sample)
        for batch in batches:
            index.add(batch.vectors)
        columns = {}
        for name in set(ViewRows._fields) - {"vectors"}:
            columns[name] = np.concatenate([getattr(batch, name) for batch in batches])
        return cls(index, columns)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the `.npz` file at `path`."""
        with np.load(path) as archive:
            columns = dict(archive)
        return cls(faiss.deserialize_index(columns.pop("index")), columns)

    def to_bytes(self) -> bytes:
        """Return the content of the shard's `.npz` file."""
        arrays: dict[str, Any] = self.columns | {"index": faiss.serialize_index(self.index)}
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        return buffer.getvalue()

    @property
    def last_row(self) -> int:
        return int(self.columns["rows"][-1])

    def search_codes(
        self, queries: Vectors, count: int, filters: Filters, source_clocks: SourceClocks | None
    ) -> tuple[Array, Array]:
        """Return the scores and row numbers of the best rows that pass `filters`, each (len(queries), count).

        Missing results have the row -1; if no row passes, both arrays have no columns. `source_clocks`
        holds the sources that pass, and is None if `filters` has only a label or a color.
        """
        faiss.omp_set_num_threads(1)  # applies to this thread: the shards are searched in parallel
        is_allowed = self._match_label(filters.label)
        if filters.color is not None:
            is_allowed = is_allowed & (self.columns["colors"] == filters.color.encode())
        if source_clocks is not None:
            is_allowed = is_allowed & self._match_source_and_time(filters, source_clocks)
        if not np.any(is_allowed):
            return np.empty((len(queries), 0)), np.empty((len(queries), 0), int)
        search_parameters = None
        if not np.all(is_allowed):
            bitmap = np.packbits(is_allowed, bitorder="little")
            search_parameters = faiss.SearchParameters(sel=faiss.IDSelectorBitmap(bitmap))
        scores, positions = self.index.search(queries, count, params=search_parameters)
        is_missing = positions < 0
        rows = self.columns["rows"][positions]
        return np.where(is_missing, -np.inf, scores), np.where(is_missing, -1, rows)

    def _match_label(self, label: str | None) -> BoolArray | bool:
        """Return whether each row has `label`, ignoring case, or True if `label` is None."""
        if label is None:
            return True
        ids_by_label, row_label_ids = self._label_ids
        return row_label_ids == ids_by_label.get(label.encode(errors="replace").lower(), -1)

    def _match_source_and_time(self, filters: Filters, source_clocks: SourceClocks) -> BoolArray | bool:
        """Return whether each row is from `source_clocks` and within the time bounds of `filters`.

        A single bool applies to every row.
        """
        source_ids = source_clocks.source_ids
        if not len(source_ids):
            return False
        run_source_ids, run_lengths = self._source_runs
        source_indices = source_ids.searchsorted(run_source_ids).clip(max=len(source_ids) - 1)
        is_run_allowed = source_ids[source_indices] == run_source_ids
        if not is_run_allowed.any():
            return False
        is_allowed = True if is_run_allowed.all() else is_run_allowed.repeat(run_lengths)
        run_start_times = source_clocks.start_times[source_indices]
        if filters.after and not (run_start_times >= filters.after.timestamp()).all():
            end_times = run_start_times.repeat(run_lengths) + self.columns["ends"]
            is_allowed &= end_times >= filters.after.timestamp()
        if filters.before:
            start_times = run_start_times.repeat(run_lengths) + self.columns["starts"]
            is_allowed &= start_times <= filters.before.timestamp()
        return is_allowed

    @cached_property
    def _source_runs(self) -> tuple[Array, Array]:
        """The run-length encoding of the `sources` column: each run's source id and length, both int (R,)."""
        source_ids = self.columns["sources"]
        run_starts = np.flatnonzero(np.diff(source_ids, prepend=-1))
        return source_ids[run_starts], np.diff(run_starts, append=len(source_ids))

    @cached_property
    def _label_ids(self) -> tuple[dict[bytes, int], Indices]:
        """The dictionary encoding of the `labels` column: each distinct label's id, and each row's id."""
        labels, row_label_ids = np.unique(self.columns["labels"], return_inverse=True)
        ids_by_label = {bytes(label): label_id for label_id, label in enumerate(labels)}
        return ids_by_label, row_label_ids.astype(np.int32)


def _fit_pca_transform(sample: Vectors) -> Any:
    """Return a FAISS transform onto the principal axes of `sample`, in order of decreasing variance.

    Each subquantizer encodes two output dimensions in four bits. Each of the first quarter of the axes is
    followed by a zero dimension, so it gets all four bits, and the other axes get two bits each.
    """
    dimension = sample.shape[1]
    eigenvectors = np.linalg.eigh(np.cov(sample.T))[1]
    principal_axes = eigenvectors.T[::-1]
    padded_axis_count = dimension // 8 * 2 + dimension % 2  # makes the output dimension even
    matrix = np.insert(principal_axes, np.arange(padded_axis_count) + 1, 0, axis=0)
    transform = faiss.LinearTransform(dimension, len(matrix), False)
    faiss.copy_array_to_vector(matrix.astype(np.float32).ravel(), transform.A)
    transform.is_trained = True
    return transform
