"""Runs anonymization as one more kind of audit job, since both end in a report."""

from passerby.services.anonymization.job import run_anonymization
from passerby.services.audit.auditor import Auditor
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.report.contents import Report
from passerby.services.audit.requests import Anonymization, AuditRequest


class AnonymizingAuditor(Auditor):
    """An `Auditor` that also accepts `Anonymization` requests."""

    def _build_report(self, context: JobContext, request: AuditRequest) -> Report:
        if isinstance(request, Anonymization):
            return run_anonymization(context, request)
        return super()._build_report(context, request)
