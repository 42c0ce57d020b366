"""`redaction-log.html`: who ran what and why, with the SHA-256 of each input and output, for every run."""

import getpass
import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from passerby.services.anonymization.inputs import Inputs
from passerby.services.anonymization.output import Output
from passerby.services.anonymization.run_report import RunResults
from passerby.services.anonymization.signatures import compute_file_digest
from passerby.services.audit.report.contents import Report
from passerby.services.audit.requests import Anonymization
from passerby.shared.templates import render_template

LOG_NAME = "redaction-log.html"
_UNLOGGED_OPTIONS = {"path", "out", "reason", "operator", "minutes", "show_people", "cache"}


@dataclass(frozen=True)
class LoggedFile:
    """The state of one input after a run. The field names are stored as JSON."""

    name: str
    status: str
    cause: str = ""
    input_sha256: str = ""
    output: str = ""
    output_sha256: str = ""
    treatment: str = ""
    frame_count: int = 0
    region_counts: dict[str, int] = field(default_factory=dict)


class RedactionLog:
    """Adds the run of `request` to the log of `output`. Until `finish_run`, it counts as interrupted."""

    def __init__(self, output: Output, request: Anonymization) -> None:
        self._output = output
        self._run: dict[str, Any] = {
            "started_at": _format_current_time(),
            "finished_at": None,
            "operator": request.operator or _get_account_name(),
            "reason": request.reason,
            "version": version("passerby"),
            "input": str(request.path),
            "options": json.loads(json.dumps(request.model_dump(exclude=_UNLOGGED_OPTIONS), default=str)),
            "files": [],
        }
        self._run_id = output.store_run(self._run)

    def finish_run(self, inputs: Inputs, results: RunResults, report: Report) -> None:
        """Log the outcome of the run, with those of its files that differ from the earlier runs."""
        previous = {file["name"]: file for run in self._output.get_runs() for file in run["files"]}
        current = {file.name: asdict(file) for file in self._list_files(inputs, results, report)}
        unchanged_names = {name for name, file in current.items() if previous.get(name) == file}
        for name in previous.keys() - current.keys():
            current[name] = asdict(LoggedFile(name, "removed", "it is no longer in the input or the output"))
        self._run |= {
            "finished_at": _format_current_time(),
            "files": [file for name, file in sorted(current.items()) if previous.get(name) != file],
            "unchanged_count": len(unchanged_names),
            "verdict": f"{report.verdict.headline}. {report.verdict.reason}",
            **{key: report.figures[key] for key in ("corrections", "not_covered", "warnings")},
        }
        self._output.store_run(self._run, self._run_id)

    def render_page(self) -> bytes:
        return render_template(__package__, "redaction_log.html", runs=self._output.get_runs())

    def _list_files(self, inputs: Inputs, results: RunResults, report: Report) -> list[LoggedFile]:
        input_digests = {file.name: inputs.versions[path].sha256 for path, file in inputs.files.items()}
        output_digests = {entry.name: entry.sha256 for entry in self._output.get_entries()}
        for file in results.preserved.values():
            output_digests[file.name] = compute_file_digest(self._output.files / file.output)
        statistics_by_name = {file.name: file.statistics for file in results.written.values()}
        rows = list(report.figures["files"])
        for name, output in results.annotations.outputs.items():
            input_digests[name] = compute_file_digest(inputs.dataset.root / name)
            rows.append({"file": name, "status": "annotation", "reason": "", "output": output})
        files = []
        for row in rows:
            name = row["file"]
            statistics = statistics_by_name.get(name)
            files.append(
                LoggedFile(
                    name,
                    row["status"],
                    row["reason"],
                    input_digests.get(name, ""),
                    row["output"] or "",
                    output_digests.get(name, ""),
                    statistics.treatment if statistics else "",
                    statistics.frames if statistics else 0,
                    statistics.region_counts if statistics else {},
                )
            )
        return files


def _format_current_time() -> str:
    return datetime.now(UTC).astimezone().isoformat(" ", "seconds")


def _get_account_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id may have no name
        return "unknown"
