"""Resumable hyperparameter search with Ray Tune and Optuna's TPE sampler."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from passerby.services.audit.job_context import ProgressCallback
from passerby.services.training import cluster, search_results, workers
from passerby.services.training.runner import TrainingJob, fit_in_process
from passerby.shared.errors import BadInputError, TrainingError, UsageError
from passerby.shared.runtime.network import Device


class _ParameterRange(NamedTuple):
    """The interval from which one hyperparameter is sampled."""

    low: float
    high: float
    log_scale: bool


_OBJECTIVES = {
    "embedder": {"person_map_at_r": "min", "object_map_at_r": "max"},
    "attacker": {"person_map": "max"},
}
"""For each kind of model, the metrics to optimize and their directions."""
_SEARCH_SPACES = {
    "embedder": {
        "confusion_weight": _ParameterRange(0.1, 50, log_scale=True),
        "margin": _ParameterRange(0, 0.5, log_scale=False),
        "head_rate": _ParameterRange(1e-5, 3e-3, log_scale=True),
        "trunk_rate": _ParameterRange(1e-6, 1e-4, log_scale=True),
    },
    "attacker": {
        "learning_rate": _ParameterRange(1e-4, 1e-2, log_scale=True),
        "dropout": _ParameterRange(0, 0.6, log_scale=False),
        "weight_decay": _ParameterRange(1e-3, 0.3, log_scale=True),
    },
}
_FINETUNE_LEARNING_RATES = _ParameterRange(1e-6, 3e-4, log_scale=True)
_EXPERIMENT_NAME = "trials"
_DEFINITION_NAME = "search.json"


def run_search(job: TrainingJob, trial_count: int, report_progress: ProgressCallback) -> list[dict[str, Any]]:
    """Run `trial_count` trials, write the results to `job.out`, and return each trial's settings and scores.

    A stopped search resumes if it is run again with the same arguments.
    """
    if trial_count < 1:
        raise UsageError(f"trials={trial_count}: a search needs at least one trial")
    objectives = _OBJECTIVES[job.kind]
    storage_directory = job.storage_directory
    job.check_inputs()
    varied_keys = list(_build_search_space(job))
    definition = _serialize_definition(job, varied_keys, trial_count)
    _check_experiment(storage_directory, definition)
    state_directory = job.open_output_directory(storage_directory, _is_definition)
    state_directory.check_replaceable([_DEFINITION_NAME])
    is_result_file = partial(search_results.is_result_file, job, objectives, varied_keys)
    output_directory = job.open_output_directory(job.out, is_result_file)
    output_directory.check_replaceable(search_results.FILE_NAMES)
    with (
        job.open_scratch_directory() as scratch_directory,
        cluster.join_cluster(job.placement, job.general_settings.device) as (device, cores_per_trial),
    ):
        from ray import tune

        data = job.load_data(scratch_directory, report_progress, for_search=True)
        if job.kind == "embedder" and len(data.held_out) < len(objectives):
            raise BadInputError(
                "a search needs 8 objects and 4 people with two images each, so that some can be held out: "
                f"objects={job.objects} and people={job.people} have fewer"
            )
        state_directory.write_files([(_DEFINITION_NAME, definition)])
        workers.save_payload((job.task_factory, job.settings, data), scratch_directory)
        trainable = tune.with_resources(
            partial(_trial, folder=scratch_directory, device=device, goals=objectives),
            {"CPU": cores_per_trial, "GPU": int(device == "cuda")},
        )
        os.environ.update(
            RAY_AIR_NEW_OUTPUT="0",
            TUNE_GLOBAL_CHECKPOINT_S="1",
            TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S="0",
        )
        experiment_path = str(storage_directory / _EXPERIMENT_NAME)
        if tune.Tuner.can_restore(experiment_path):
            tuner = tune.Tuner.restore(experiment_path, trainable, restart_errored=True)
        else:
            tuner = _create_tuner(job, trainable, trial_count)
        report_progress("Searching", 0)
        results = list(tuner.fit())
    rows = _collect_trial_rows(results, objectives, trial_count)
    return search_results.write_search_results(job, output_directory, objectives, varied_keys, rows)


def _create_tuner(job: TrainingJob, trainable: Any, trial_count: int) -> Any:
    """Return a new Ray `Tuner` that runs `trainable` on `trial_count` samples of the job's search space."""
    import optuna
    from ray import tune
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    parameter_space = {}
    for key, (low, high, log_scale) in _build_search_space(job).items():
        parameter_space[key] = tune.loguniform(low, high) if log_scale else tune.uniform(low, high)
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=max(trial_count // 3, 2))
    metrics = list(_OBJECTIVES[job.kind])
    modes = list(_OBJECTIVES[job.kind].values())
    if len(metrics) > 1:
        search_algorithm = OptunaSearch(metric=metrics, mode=modes, sampler=sampler)
    else:
        search_algorithm = OptunaSearch(metric=metrics[0], mode=modes[0], sampler=sampler)
    return tune.Tuner(
        trainable,
        param_space=parameter_space,
        tune_config=tune.TuneConfig(
            search_alg=search_algorithm,
            num_samples=trial_count,
            max_concurrent_trials=job.placement.workers,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(name=_EXPERIMENT_NAME, storage_path=str(job.storage_directory), verbose=0),
    )


def _collect_trial_rows(
    results: list[Any], objectives: dict[str, str], trial_count: int
) -> list[dict[str, Any]]:
    """Return the settings and scores of each successful trial among Ray Tune's `results`.

    Raises `TrainingError` if fewer than `trial_count` trials have ended, or if all of them failed.
    """
    ended = [result for result in results if result.error or set(objectives) <= set(result.metrics or ())]
    if len(ended) < trial_count:
        raise TrainingError(
            f"the search stopped after {len(ended)} of {trial_count} trials: run it again to resume"
        )
    rows = []
    for result in ended:
        if not result.error:
            scores = {metric: result.metrics[metric] for metric in objectives}
            rows.append(result.config | scores)
    if not rows:
        raise TrainingError(f"every trial failed: {str(ended[0].error).strip().splitlines()[-1]}")
    return rows


def _build_search_space(job: TrainingJob) -> dict[str, _ParameterRange]:
    """Return the range of each setting to vary, without those that the user set or that have no effect."""
    settings = job.settings.model_dump()
    ranges = dict(_SEARCH_SPACES[job.kind])
    unused_keys = set()
    if settings.get("trains") == "adapter":
        unused_keys = {"trunk_rate"}
    elif settings.get("recipe") == "crid":
        unused_keys = {"dropout", "weight_decay"}
    elif settings.get("recipe") == "finetune":
        unused_keys = {"dropout"}
        ranges["learning_rate"] = _FINETUNE_LEARNING_RATES
    if settings.get("people_are", "confused") != "confused":
        unused_keys |= {"confusion_weight", "margin"}
    tunable_keys = [key for key in ranges if key not in unused_keys]
    search_space = {key: ranges[key] for key in tunable_keys if key not in job.settings.model_fields_set}
    if not search_space:
        raise UsageError(
            f"every setting that a search varies has been fixed: leave one of {', '.join(tunable_keys)} unset"
        )
    return search_space


def _serialize_definition(job: TrainingJob, varied_keys: list[str], trial_count: int) -> bytes:
    """Return the JSON that identifies a search. A stopped search resumes only if these bytes are the same."""
    paths = [str(path and path.absolute()) for path in (job.people, job.objects, job.graphs, job.out)]
    return json.dumps([job.settings.model_dump(), varied_keys, paths, trial_count]).encode()


def _is_definition(file: Path) -> bool:
    """Return whether `file` has the structure that `_serialize_definition` writes."""
    try:
        definition = json.loads(file.read_bytes())
    except ValueError:
        return False
    return isinstance(definition, list) and [type(value) for value in definition] == [dict, list, list, int]


def _check_experiment(storage_directory: Path, definition: bytes) -> None:
    """Raise `UsageError` if `storage_directory` has a trials directory that is not from this `definition`."""
    experiment_directory = storage_directory / _EXPERIMENT_NAME
    definition_file = storage_directory / _DEFINITION_NAME
    if not os.path.lexists(experiment_directory):
        return
    if not definition_file.is_file() or not _is_definition(definition_file):
        raise UsageError(
            f"{experiment_directory} exists, and no search wrote it: move it, or use another --out"
        )
    if definition_file.read_bytes() != definition:
        raise UsageError(
            f"{storage_directory} holds a search with other settings, data or trials: use another --out"
        )


# A stopped search has pickled this function's name and keyword arguments, so they cannot be renamed.
def _trial(config: dict[str, float], folder: Path, device: Device, goals: dict[str, str]) -> dict[str, float]:
    """Train with the sampled settings `config`, and return the held-out value of each metric in `goals`.

    `folder` is the scratch directory. Training runs in the trial's own process, because an adapter trains in
    less time than Ray Train takes to start.
    """
    task_factory, settings, data = workers.load_payload(folder)
    create_task = partial(task_factory, settings.model_copy(update=config), data)
    task, _losses = fit_in_process(create_task, device, lambda _: None)
    audit = task.finalize_model()["audit"]
    scores = {}
    for objective in goals:
        kind, _, metric = objective.partition("_")
        scores[objective] = audit[kind]["trained"][0][metric]
    return scores
