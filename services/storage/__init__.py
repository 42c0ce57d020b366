"""The store: SQLite, migrations, vector indexes, the query log, jobs and retention."""
