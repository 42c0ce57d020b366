"""The Python API for training and hyperparameter search.

Besides their own arguments, both functions accept:

- any training setting, as a keyword or in the TOML file `settings`
- `trials`: run a hyperparameter search with this many trials, instead of one training run
- `workers`, `cluster`, `storage`, `cache` and `config`, like the command-line options of those names
- `progress`: a callback that receives the name of the current stage and the fraction completed
- `overwrite`: replace files in `out` that passerby did not write
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from passerby.services.optimization.settings import AttackerSettings, EmbedderSettings, Placement
from passerby.shared.config.base import read_toml
from passerby.shared.config.settings import Settings
from passerby.shared.media.files import PathLike, expand_path


def embedder(*, objects: PathLike, people: PathLike | None = None, out: PathLike, **options: Any) -> Any:
    """Train an embedder that re-identifies `objects` but not `people`, and write it to `out`.

    Return its model card, or the list of trials for a search.
    """
    return _run_job(EmbedderSettings, {"objects": objects, "people": people, "out": out}, **options)


def attacker(*, people: PathLike, graphs: PathLike | None = None, out: PathLike, **options: Any) -> Any:
    """Train a re-identification model on the labelled `people`, and write it to `out`.

    `graphs` is a file of their scene graphs. Return the model card, or the list of trials for a search.
    """
    return _run_job(AttackerSettings, {"people": people, "graphs": graphs, "out": out}, **options)


def _run_job(
    settings_type: type[EmbedderSettings] | type[AttackerSettings],
    paths: dict[str, PathLike | None],
    settings: PathLike | None = None,
    trials: int | None = None,
    cache: PathLike | None = None,
    config: PathLike | None = None,
    progress: Callable[[str, float], None] = lambda stage, fraction_done: None,
    overwrite: bool = False,
    **overrides: Any,
) -> Any:
    """Validate the arguments, then run training, or a search if `trials` is not None.

    `overrides` that are not None take precedence over the file `settings`.
    """
    settings_file = _resolve_path(settings, "settings")
    config_file = _resolve_path(config, "config")
    resolved_paths: dict[str, Any] = {
        name: _resolve_path(path, name) for name, path in (paths | {"cache": cache}).items()
    }
    values = read_toml(settings_file) if settings_file else {}
    values |= {name: value for name, value in overrides.items() if value is not None}
    for name in ("storage", "backbone"):
        if name in values:
            values[name] = expand_path(values[name], name)
    placement_values = {name: values.pop(name, None) for name in Placement.model_fields}
    placement = Placement.from_arguments(**placement_values)
    training_settings = settings_type.from_mapping(values, settings_file)
    general_settings = Settings.from_file(config_file)
    settings_files = tuple(file for file in (settings_file, config_file) if file)

    from passerby.services.training import runner, search

    job = runner.TrainingJob(
        training_settings,
        placement,
        general_settings,
        **resolved_paths,
        overwrite=overwrite,
        settings_files=settings_files,
    )
    if trials is None:
        return runner.run_training(job, progress)
    return search.run_search(job, trials, progress)


def _resolve_path(path: PathLike | None, parameter: str) -> Path | None:
    """Return `path` expanded and made absolute, or None for None. An error names `parameter`."""
    return None if path is None else Path(expand_path(path, parameter)).absolute()
