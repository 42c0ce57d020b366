"""The SQL schema of a store's catalogue, and the migrations between its formats."""

from itertools import chain

APPLICATION_ID = int.from_bytes(b"pssb")

_VIEW_ROW_COLUMN = "row INTEGER PRIMARY KEY REFERENCES views ON DELETE CASCADE"
_FORMAT_1_SCHEMA = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE clocks (camera TEXT PRIMARY KEY, correction REAL NOT NULL);
CREATE TABLE sources (
    id TEXT PRIMARY KEY, sha256 TEXT NOT NULL, path BLOB NOT NULL, camera TEXT NOT NULL, recorded_at REAL,
    method TEXT NOT NULL,
    seconds REAL NOT NULL DEFAULT 0, people INTEGER NOT NULL DEFAULT 0, reason TEXT NOT NULL DEFAULT '',
    status TEXT NOT NULL CHECK (status IN ('unfinished', 'indexed', 'partial'))
);
CREATE INDEX sources_by_status ON sources (status);
CREATE TABLE sightings (
    id TEXT PRIMARY KEY, source TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,
    label TEXT NOT NULL COLLATE NOCASE, start REAL NOT NULL, end REAL NOT NULL
);
CREATE INDEX sightings_by_source ON sightings (source);
CREATE TABLE views (
    row INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE,
    sighting TEXT NOT NULL REFERENCES sightings ON DELETE CASCADE, time REAL NOT NULL,
    x1 REAL NOT NULL, y1 REAL NOT NULL, x2 REAL NOT NULL, y2 REAL NOT NULL, colours BLOB NOT NULL
);
CREATE INDEX views_by_sighting ON views (sighting);
CREATE TABLE thumbnails ({_VIEW_ROW_COLUMN}, jpeg BLOB NOT NULL);
CREATE TABLE vectors ({_VIEW_ROW_COLUMN}, vector BLOB NOT NULL);
CREATE TABLE next_vectors ({_VIEW_ROW_COLUMN}, vector BLOB NOT NULL);
CREATE TABLE log (
    number INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL, hash TEXT NOT NULL
);
CREATE TABLE jobs (
    id TEXT PRIMARY KEY, camera TEXT, recorded_at REAL,
    state TEXT NOT NULL, error TEXT NOT NULL, started REAL NOT NULL, marks INTEGER NOT NULL
);
CREATE TABLE job_files (
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE, position INTEGER NOT NULL,
    path BLOB NOT NULL, known_as BLOB, expected INTEGER NOT NULL, problem TEXT NOT NULL,
    size INTEGER NOT NULL, outcome TEXT, finished INTEGER, source TEXT REFERENCES sources ON DELETE CASCADE,
    PRIMARY KEY (job, position)
);
CREATE INDEX job_files_by_source ON job_files (source);
CREATE INDEX job_files_by_finish ON job_files (job, finished);
PRAGMA application_id = {APPLICATION_ID};
"""
# Each migration upgrades a store by one format. A new store is created in format 1 and runs all of them.
_MIGRATIONS = [
    # Format 1 to 2.
    (
        "ALTER TABLE sources ADD COLUMN size INTEGER",
        "ALTER TABLE sources ADD COLUMN indexed_at REAL",
        "UPDATE sources SET indexed_at = 1.0 * strftime('%s')",
        "CREATE INDEX sources_by_path ON sources (path)",
        "CREATE INDEX sources_by_camera ON sources (camera)",
    ),
    # Format 2 to 3.
    (
        "ALTER TABLE sources ADD COLUMN camera_source TEXT NOT NULL DEFAULT 'unknown'",
        "ALTER TABLE sources ADD COLUMN time_source TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE sources ADD COLUMN time_warning TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE sources ADD COLUMN local_time TEXT",
        "UPDATE sources SET time_source = 'unknown' WHERE recorded_at IS NOT NULL",
        "ALTER TABLE jobs ADD COLUMN timezone TEXT",
        "ALTER TABLE jobs ADD COLUMN kind TEXT NOT NULL DEFAULT 'index'",
        "ALTER TABLE jobs ADD COLUMN audit_kind TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE jobs ADD COLUMN user TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE jobs ADD COLUMN error_type TEXT NOT NULL DEFAULT ''",
        "CREATE TABLE source_paths ("
        "path BLOB NOT NULL, source TEXT NOT NULL REFERENCES sources ON DELETE CASCADE,"
        " PRIMARY KEY (path, source))",
        "CREATE INDEX source_paths_by_source ON source_paths (source)",
        # A color is NULL until it has been classified, and empty if the sighting has none.
        "ALTER TABLE sightings ADD COLUMN color TEXT",
        "ALTER TABLE sightings ADD COLUMN confidence REAL",
        "CREATE INDEX sightings_without_color ON sightings (id) WHERE color IS NULL",
        f"CREATE TABLE patch_codes ({_VIEW_ROW_COLUMN}, codes BLOB NOT NULL)",
    ),
]
FORMAT = 1 + len(_MIGRATIONS)


def get_upgrade_statements(current_format: int) -> list[str]:
    """Return the SQL that upgrades a database from `current_format` (0 if it is empty) to `FORMAT`."""
    steps = [_FORMAT_1_SCHEMA.split(";"), *_MIGRATIONS][current_format:]
    return [*chain(*steps), f"PRAGMA user_version = {FORMAT}"]
