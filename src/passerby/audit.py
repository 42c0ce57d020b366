"""The Python API for audits and anonymization.

Each function writes report.html and report.json to the directory `out`, and returns the parsed JSON.
Besides its own arguments, each accepts:

- `minutes`, `max_risk`, `show_people` and `cache`, like the command-line options of those names
- `overwrite`: replace files in `out` that passerby did not write
- `config`: the path of a settings file
- `server`: the address of a running service, which then runs the job
- `progress`: a callback that receives the name of the current stage and the fraction completed
"""

import json
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from passerby.services.audit import requests
from passerby.services.audit.report import saving
from passerby.shared.errors import BadInputError
from passerby.shared.media.files import PathLike, expand_path
from passerby.shared.outputs import create_directory

ProgressCallback = Callable[[str, float], None]

_DATA_PARAMETERS = ("path", "graphs", "train", "query", "gallery", "people", "objects")
_PATH_PARAMETERS = (*_DATA_PARAMETERS, "attacker", "store", "corrections", "cache", "config")


def dataset(path: PathLike, *, out: PathLike, **options: Any) -> dict[str, Any]:
    """Measure who can be re-identified in the dataset at `path`.

    Also accepts `graphs`, `unlabelled`, `crid` and `attacker`.
    """
    return _run_audit(requests.DatasetAudit, out, path=path, **options)


def graphs(
    *, train: PathLike, query: PathLike, gallery: PathLike, out: PathLike, **options: Any
) -> dict[str, Any]:
    """Measure who can be re-identified from files of scene graphs alone. Also accepts `crid`.

    The attacker is fitted on `train`, and searches `gallery` for the people in `query`.
    """
    return _run_audit(requests.GraphsAudit, out, train=train, query=query, gallery=gallery, **options)


def model(model: PathLike, *, out: PathLike, **options: Any) -> dict[str, Any]:
    """Measure how well `model`, or a file of its vectors, re-identifies `people` and `objects`."""
    name_or_path = expand_path(model, "model")
    if Path(name_or_path).exists():
        name_or_path = str(Path(name_or_path).absolute())
    return _run_audit(requests.ModelAudit, out, model=name_or_path, **options)


def store(store: PathLike, *, people: PathLike, out: PathLike, **options: Any) -> dict[str, Any]:
    """Measure whether the guard, with the settings of `store`, excludes the labelled `people`.

    A server audits its own store.
    """
    return _run_audit(requests.StoreAudit, out, store=store, people=people, **options)


def anonymize(path: PathLike, *, out: PathLike, **options: Any) -> dict[str, Any]:
    """Write the photos and videos at `path` to `out`/files, with people and plates redacted.

    Also accepts `targets`, `treatment`, `style`, `also`, `corrections`, `keep_audio`, `rename`,
    `unlabelled`, `start`, `end`, `export`, `reason` and `operator`.
    """
    options = _expand_paths(options | {"path": path})
    execution_options = {key: options.pop(key) for key in ("config", "server", "progress") if key in options}
    if isinstance(options.get("also"), str):
        options["also"] = [options["also"]]
    request = requests.Anonymization.from_arguments(out=expand_path(out, "out"), **options)
    if execution_options.get("server"):
        return json.loads(_execute_request(request, request.out, **execution_options)["report.json"])
    request.validate_paths()
    with create_directory(request.out):
        return json.loads(_execute_request(request, request.out, **execution_options)["report.json"])


def _run_audit(
    request_type: type[requests.AuditRequest],
    out: PathLike,
    server: str | None = None,
    progress: ProgressCallback = lambda stage, fraction_done: None,
    **fields: Any,
) -> dict[str, Any]:
    """Run the `request_type` built from `fields`, write its report to `out` and return the report."""
    fields = _expand_paths(fields)
    config = fields.pop("config", None)
    request = request_type.from_arguments(**fields)
    if not server:
        _check_inputs_exist(request)
    inputs = request.inputs if config is None else [*request.inputs, Path(config)]
    output_directory = saving.open_report_directory(
        Path(expand_path(out, "out")), overwrite=request.overwrite, inputs=inputs
    )
    with create_directory(output_directory.path):
        files = _execute_request(request, output_directory.path, config, server, progress)
        output_directory.write_files(files.items())
    return json.loads(files["report.json"])


def _check_inputs_exist(request: requests.AuditRequest) -> None:
    """Raise `BadInputError` if a data path of `request` does not exist."""
    for name in _DATA_PARAMETERS:
        path = getattr(request, name, None)
        if path is not None and not path.exists():
            raise BadInputError(f"{path} does not exist")


def _expand_paths(options: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `options` with each path validated and its "~" expanded."""
    expanded_options = dict(options)
    for name in _PATH_PARAMETERS:
        if options.get(name) is not None:
            expanded_options[name] = expand_path(options[name], name)
    return expanded_options


def _execute_request(
    request: requests.AuditRequest,
    output_directory: Path,
    config: PathLike | None = None,
    server: str | None = None,
    progress: ProgressCallback = lambda stage, fraction_done: None,
) -> dict[str, bytes]:
    """Run `request` on `server`, or in this process, and return the report's files by name."""
    if server:
        from passerby.audit_client import AuditClient

        with closing(AuditClient(server)) as client:
            return client.run_audit(request, progress)
    from passerby.services.anonymization.auditor import AnonymizingAuditor
    from passerby.services.embedding.encoders import Encoders
    from passerby.services.scene_graph.describer import Describer
    from passerby.shared.config.settings import Settings

    settings = Settings.from_file(Path(config) if config else None)
    auditor = AnonymizingAuditor(
        settings, Encoders(settings.device), Describer(settings.describer, settings.device)
    )
    return auditor.run_request(request, output_directory / ".cache", progress)
