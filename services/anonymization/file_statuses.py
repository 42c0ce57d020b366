"""Reporting the files in `files/` that this run did not write."""

from collections.abc import Sequence

from passerby.services.anonymization.output import PreservedFile

_MAX_LISTED_FILES = 20


def describe_preserved_file(file: PreservedFile) -> dict[str, str | None]:
    """Return its entry in the report's `files`."""
    path = f"files/{file.output}"
    if file.state == "intact":
        reason = (
            f"this request was NOT applied: an earlier release wrote {path} with corrections or options "
            "that it did not record. Run once with the same --corrections and options to keep them, "
            "or pass --overwrite to discard them"
        )
    elif file.is_outdated:
        reason = (
            f"this request was NOT applied: the input, treatment or corrections have changed, but {path} was "
            f"{file.state} after passerby wrote it and is left so. Pass --overwrite to write it again"
        )
    else:
        reason = (
            f"{path} was {file.state} after passerby wrote it and is left so. "
            "Pass --overwrite to write it again"
        )
    return {
        "file": file.name,
        "status": "outdated" if file.is_outdated else file.state,
        "reason": reason,
        "output": None if file.state == "deleted" else file.output,
    }


def format_foreign_warning(paths: Sequence[str]) -> str:
    names = ", ".join(paths[:_MAX_LISTED_FILES])
    if len(paths) > _MAX_LISTED_FILES:
        names += f" and {len(paths) - _MAX_LISTED_FILES} more (see foreign_files in report.json)"
    return f"Files in files/ that passerby did not write, and that would be published untreated: {names}."
