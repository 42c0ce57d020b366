"""Running SQLite's VACUUM with its temporary copy inside the database's own directory.

SQLite has one temporary directory per process, which it reads from the environment at initialization
(`PRAGMA temp_store_directory` is deprecated, and process-wide too). A child process is therefore the only
way to set it for one database. SQLite unlinks the copy as soon as it is opened, so a crash leaves none.
"""

import os
import sqlite3
import subprocess
import sys
from pathlib import Path

_PROGRAM = """
import sqlite3, sys
try:
    connection = sqlite3.connect(sys.argv[1], timeout=float(sys.argv[2]), isolation_level=None)
    connection.executescript("PRAGMA temp_store = FILE; PRAGMA secure_delete = ON; VACUUM;")
    connection.close()
except sqlite3.Error as error:
    sys.exit(str(error))
"""


def vacuum_database(database_path: Path, lock_timeout_seconds: float) -> None:
    """Rewrite the database at `database_path`. Raises `sqlite3.OperationalError` on failure."""
    directory = os.fspath(database_path.absolute().parent)
    environment = os.environ | {"SQLITE_TMPDIR": directory, "TMPDIR": directory, "TMP": directory}
    command = [sys.executable, "-I", "-c", _PROGRAM, os.fspath(database_path), str(lock_timeout_seconds)]
    result = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
    )
    if result.returncode:
        cause = result.stderr.strip() or f"exit status {result.returncode}"
        raise sqlite3.OperationalError(f"VACUUM failed: {cause}")
