"""Importing the audit jobs of store formats 1 and 2, which recorded each job in a `job.json` file."""

import json
import logging
import re
from datetime import UTC, datetime
from pathlib import Path

from passerby.services.gateway.audit_directory import AuditDirectory
from passerby.services.storage.job_table import AuditJobTable, JobRecord
from passerby.shared.private_files import sync_directory

_JOB_ID = re.compile(r"(?P<start_time>\d{8}-\d{6})-[0-9a-f]{6}")

log = logging.getLogger(__name__)


def migrate_job_files(audits_directory: Path, table: AuditJobTable) -> None:
    """Move each `ID/job.json` in `audits_directory` into `table`. A malformed file is logged and kept.

    Call it before any job runs. Each job's new files are written first, then its row is committed, and
    `job.json` is deleted last, so the next call completes a migration that a crash interrupted.
    """
    for job_file in sorted(audits_directory.glob("*/job.json")):
        job_id = job_file.parent.name
        match = _JOB_ID.fullmatch(job_id)
        if not match:  # a user's directory
            continue
        if table.get_state(job_id) is None:
            try:
                _import_job_file(job_file, match["start_time"], table)
            except (ValueError, KeyError, TypeError) as error:
                log.warning("the audit record %s is malformed and was not imported: %r", job_file, error)
                continue
        job_file.unlink()
        sync_directory(job_file.parent)


def _import_job_file(job_file: Path, start_time: str, table: AuditJobTable) -> None:
    """Copy `job_file` to its directory's new files and to `table`. `start_time` is the UTC time in its id."""
    content = json.loads(job_file.read_bytes())
    job = content["job"]
    record = JobRecord(
        id=job_file.parent.name,
        state=job["state"],
        error=job["error"],
        error_type=content.get("error", ""),
        audit_kind=job["kind"],
        user=job["user"],
    )
    started_at = datetime.strptime(start_time, "%Y%m%d-%H%M%S").replace(tzinfo=UTC)
    directory = AuditDirectory(job_file.parent)
    directory.write_request(content["request"])
    if record.state == "failed":
        directory.write_error(record.error)
    table.import_job(record, started_at)
