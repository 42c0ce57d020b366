"""The Python API that generates scene graphs from images of people."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from passerby.services.scene_graph.describer import (
    BATCH_SIZE,
    Describer,
    DescriberBackend,
    describe_with_cache,
)
from passerby.services.scene_graph.graph import SceneGraph
from passerby.shared.config.settings import Settings
from passerby.shared.errors import BadInputError, UsageError
from passerby.shared.images import RgbImage, shrink_to_fit
from passerby.shared.media import files
from passerby.shared.media.files import PathLike
from passerby.shared.media.photo import read_photo
from passerby.shared.media.reading import build_failure_outcome
from passerby.shared.result_cache import ResultCache, open_job_cache
from passerby.shared.runtime import model_cache

_MAX_SIDE_PIXELS = 1024


@dataclass(frozen=True)
class Description:
    """The result for one file: its `graph`, or None and the `problem` that prevented one."""

    file: str
    graph: SceneGraph | None
    problem: str
    done: float
    """The fraction of all files that are completed, including this one."""


def describe(
    paths: PathLike | Iterable[PathLike],
    *,
    cache: PathLike | None = None,
    config: PathLike | None = None,
    server: str | None = None,
    **describer: Any,
) -> Iterator[Description]:
    """Yield a `Description` for each photo under `paths`. Each photo should show one person.

    An interrupted call resumes when it is repeated with the same `paths`. `cache` is a directory that keeps
    the graphs for reuse, `config` is a settings file, and `server` is the address of a running service.
    `describer` overrides keys of the settings' describer table: `backend`, `model`, `url` and `style`.
    """
    input_paths = [Path(path) for path in files.to_path_list(paths)]
    cache_directory = None if cache is None else Path(files.expand_path(cache, "cache"))
    config_file = None if config is None else Path(files.expand_path(config, "config"))
    photos = find_photos(input_paths)
    if not photos:
        raise BadInputError(f"there is no photo in {', '.join(map(str, input_paths))}")
    overrides = {key: value for key, value in describer.items() if value is not None}
    if "model" in overrides:
        overrides["model"] = files.expand_path(overrides["model"], "model")
    with (
        _open_describer(server, config_file, overrides) as backend,
        open_job_cache(_get_job_directory(input_paths), cache_directory, announce=True) as result_cache,
    ):
        for start in range(0, len(photos), BATCH_SIZE):
            batch = photos[start : start + BATCH_SIZE]
            for index, (graph, problem) in enumerate(_describe_batch(backend, batch, result_cache), start):
                yield Description(str(photos[index].path), graph, problem, (index + 1) / len(photos))


def find_photos(paths: Iterable[Path]) -> list[files.InputFile]:
    """Return the files that `describe` reads."""
    return [file for file in files.find_files(paths, ()) if file.has_media_name]


@contextmanager
def _open_describer(
    server: str | None, config_file: Path | None, overrides: dict[str, Any]
) -> Iterator[DescriberBackend]:
    """Yield a client for `server`, or a local describer configured by `config_file` and `overrides`."""
    if server:
        from passerby.audit_client import AuditClient

        if overrides:
            raise UsageError(f"a server uses its own describer: {', '.join(overrides)} cannot be set")
        with closing(AuditClient(server)) as client:
            yield client
    else:
        if "url" in overrides:
            overrides = {"backend": "server"} | overrides
        settings = Settings.from_file(config_file, describer=overrides)
        yield Describer(settings.describer, settings.device)


def _get_job_directory(input_paths: list[Path]) -> Path:
    """Return the directory that holds the partial results for `input_paths` until the job completes."""
    absolute_paths = [path.absolute() for path in input_paths]
    job_id = hashlib.sha256(os.fsencode(repr(absolute_paths))).hexdigest()[:16]
    return model_cache.get_cache_directory() / f"describe-{job_id}"


def _describe_batch(
    backend: DescriberBackend, photos: list[files.InputFile], result_cache: ResultCache
) -> Iterator[tuple[SceneGraph | None, str]]:
    """Yield (graph, "") or (None, error message) for each of `photos`."""
    read_results = [_read_image(photo) for photo in photos]
    images = [result for result in read_results if not isinstance(result, str)]
    graphs = iter(describe_with_cache(backend, images, result_cache, lambda *_: None))
    for result in read_results:
        if isinstance(result, str):
            yield None, result
        else:
            graph = next(graphs)
            yield graph, "" if graph else "the describer gave no graph"


def _read_image(file: files.InputFile) -> RgbImage | str:
    """Return the image in `file`, at most `_MAX_SIDE_PIXELS` on a side, or an error message."""
    try:
        if file.problem:
            return file.problem
        files.stat_readable_file(file.path)
        image = read_photo(file.path).image
        return shrink_to_fit(image, _MAX_SIDE_PIXELS).copy()
    except (BadInputError, MemoryError) as error:
        return build_failure_outcome(file, error).reason
