"""Verification of a store, and repair of the data that can be recomputed from its thumbnails."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from passerby.services.embedding import color_layout, patch_matching, siglip
from passerby.services.embedding.embedder import Embedder
from passerby.services.storage.catalogue import to_blob
from passerby.services.storage.database import Database
from passerby.services.storage.erasure import IncompleteErasureError
from passerby.services.storage.store import Store
from passerby.shared.errors import BadInputError, StoreError
from passerby.shared.images import from_jpeg
from passerby.shared.records import Fault

_PRIMARY_DATA_TABLES = ("sightings", "views")
"""Their rows cannot be recomputed without the footage, so an orphan is reported and not deleted."""
_NORM_TOLERANCE = 0.01
_VIEW_BATCH_SQL = """
    SELECT row, source, colours, jpeg, vector, length(codes) FROM views
    JOIN sightings ON sightings.id = sighting LEFT JOIN thumbnails USING (row) LEFT JOIN vectors USING (row)
    LEFT JOIN patch_codes USING (row) WHERE row > ? ORDER BY row LIMIT 1024
"""


def check_store(
    store: Store, get_embedder: Callable[[], Embedder], report_progress: Callable[[float], None]
) -> list[Fault]:
    """Verify `store`, repair what can be repaired, rebuild its vector index, and return the faults found.

    `get_embedder` is called only if a vector has to be recomputed.
    """
    with store.acquire_writer_lock():
        faults = _check_pages(store.database)
        if not all(fault.mended for fault in faults):
            return faults
        faults += _check_foreign_keys(store.database)
        faults += _check_views(store, get_embedder, report_progress)
        try:
            store.log.verify_chain()
        except StoreError as error:
            faults.append(Fault(str(error), mended=False))
        try:
            store.rebuild_index()
        except IncompleteErasureError as error:
            faults.append(Fault(str(error), mended=False))
    return faults


def _check_pages(database: Database) -> list[Fault]:
    """Run SQLite's integrity check. If it fails, rebuild the SQL indexes and return the fault."""
    result = database.fetch_value("PRAGMA integrity_check(1)")
    if result == "ok":
        return []
    database.fetch_rows("REINDEX")
    is_repaired = database.fetch_value("PRAGMA integrity_check(1)") == "ok"
    return [Fault(f"the catalogue is damaged: {result}", mended=is_repaired)]


def _check_foreign_keys(database: Database) -> Iterator[Fault]:
    """Delete orphaned rows, except those of `_PRIMARY_DATA_TABLES`, and yield faults for both kinds."""
    orphans = [(table, rowid) for table, rowid, *_ in database.fetch_rows("PRAGMA foreign_key_check")]
    deletable_orphans = [(table, rowid) for table, rowid in orphans if table not in _PRIMARY_DATA_TABLES]
    for table, rowid in deletable_orphans:
        database.fetch_rows(f'DELETE FROM "{table}" WHERE rowid = ?', [rowid])
    if deletable_orphans:
        yield Fault(f"orphaned rows: {len(deletable_orphans)}", mended=True)
    for table, rowid in orphans:
        if table in _PRIMARY_DATA_TABLES:
            orphan_id = database.fetch_value(f"SELECT id FROM {table} WHERE rowid = ?", [rowid])
            problem = f"{orphan_id} in {table} has no parent row: index the file of its source again"
            yield Fault(problem, mended=False)


def _check_views(
    store: Store, get_embedder: Callable[[], Embedder], report_progress: Callable[[float], None]
) -> Iterator[Fault]:
    """Recompute damaged features of views, and yield faults for those and for lost thumbnails."""
    database = store.database
    lost_counts_by_source = Counter[str]()
    repair_counts = Counter[str]()
    expected_size = _find_most_common_vector_size(database)
    needs_patch_codes = store.embedder_name == siglip.MODEL
    max_row = store.vectors.get_last_row()
    row = 0
    while views := database.fetch_rows(_VIEW_BATCH_SQL, [row]):
        for row, source_id, layout_blob, jpeg, vector_blob, code_size in views:
            if vector_blob and not _is_valid_vector(vector_blob, expected_size):
                database.fetch_rows("DELETE FROM vectors WHERE row = ?", [row])
                vector_blob = None
            try:
                image = from_jpeg(jpeg or b"")
            except BadInputError:
                lost_counts_by_source[source_id] += 1
                continue
            new_layout_blob = color_layout.compute_color_layout(image).tobytes()
            if len(layout_blob) != len(new_layout_blob):
                database.fetch_rows("UPDATE views SET colours = ? WHERE row = ?", [new_layout_blob, row])
                repair_counts["colours"] += 1
            if not vector_blob or (needs_patch_codes and code_size != patch_matching.CODE_BYTES):
                (vector,), (codes,) = get_embedder().extract_features([image])
                store.catalogue.write_patch_codes(row, codes)
                database.fetch_rows("REPLACE INTO vectors VALUES (?, ?)", [row, to_blob(vector)])
                repair_counts["vectors"] += 1
        report_progress(row / max_row)
    for field_name, count in repair_counts.items():
        yield Fault(f"views whose {field_name} were missing or damaged: {count}", mended=True)
    sightings_without_views = database.fetch_rows(
        "SELECT source FROM sightings WHERE NOT EXISTS (SELECT 1 FROM views WHERE sighting = sightings.id)"
    )
    lost_counts_by_source.update(sighting["source"] for sighting in sightings_without_views)
    for source_id, count in lost_counts_by_source.items():
        path = store.catalogue.list_sources(source_id)[0].path
        problem = f"{path} has lost {count} of its views: forget {source_id} and index the file again"
        yield Fault(problem, mended=False)


def _find_most_common_vector_size(database: Database) -> int | None:
    """Return the most common size in bytes of the stored vectors, or None if there are none."""
    # Without MATERIALIZED, SQLite would sort the vectors themselves, in memory.
    return database.fetch_value(
        "WITH sizes AS MATERIALIZED (SELECT length(vector) AS size FROM vectors)"
        " SELECT size FROM sizes GROUP BY size ORDER BY count(*) DESC LIMIT 1"
    )


def _is_valid_vector(vector_blob: bytes, expected_size: int | None) -> bool:
    """Return whether `vector_blob` has `expected_size` bytes and holds a unit vector."""
    if len(vector_blob) != expected_size:
        return False
    norm = np.linalg.norm(np.frombuffer(vector_blob, "<f4"))
    return bool(abs(norm - 1) < _NORM_TOLERANCE)
