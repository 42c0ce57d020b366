"""The entry point that runs an audit request, both in a local process and in a deployment."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from passerby.services.audit import dataset_audit, graph_audit, model_audit, store_audit
from passerby.services.audit.job_context import JobContext, ProgressCallback
from passerby.services.audit.report.contents import Report
from passerby.services.audit.requests import (
    AuditRequest,
    DatasetAudit,
    GraphsAudit,
    ModelAudit,
    StoreAudit,
)
from passerby.services.audit.scratch import remove_stale_scratch_directories
from passerby.services.embedding.encoders import EncoderBackend
from passerby.services.scene_graph.describer import Describer
from passerby.shared.config.settings import Settings
from passerby.shared.media.files import PathValidator
from passerby.shared.result_cache import open_job_cache

_AUDIT_FUNCTIONS: dict[type[AuditRequest], Callable[[JobContext, Any], Report]] = {
    DatasetAudit: dataset_audit.audit_dataset,
    GraphsAudit: graph_audit.audit_graphs,
    ModelAudit: model_audit.audit_model,
    StoreAudit: store_audit.audit_store,
}


class Auditor:
    """Runs audit requests with one set of settings and models."""

    def __init__(
        self,
        settings: Settings,
        encoders: EncoderBackend,
        describer: Describer,
        path_validator: PathValidator = lambda path: "",
    ) -> None:
        self._settings = settings
        self._encoders = encoders
        self._describer = describer
        self._path_validator = path_validator

    def run_request(
        self, request: AuditRequest, job_directory: Path, report_progress: ProgressCallback
    ) -> dict[str, bytes]:
        """Run `request`, and return the contents of the report's files by name.

        `job_directory` is the job's private cache directory. An interrupted run leaves its result cache
        there, and the next run resumes from it. Scratch data that a killed run left is deleted first.
        """
        remove_stale_scratch_directories(job_directory)
        with open_job_cache(job_directory, request.cache, announce=True) as cache:
            context = JobContext(
                self._settings,
                self._encoders,
                self._describer,
                cache,
                report_progress,
                minutes=request.minutes,
                path_validator=self._path_validator,
                job_directory=job_directory,
            )
            return self._build_report(context, request).render_files(request.max_risk)

    def _build_report(self, context: JobContext, request: AuditRequest) -> Report:
        """Run the audit for the type of `request`. A subclass overrides this to accept more types."""
        return _AUDIT_FUNCTIONS[type(request)](context, request)
