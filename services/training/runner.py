"""Runs one training job: loads the data, trains in this process or on Ray, evaluates, and saves the model."""

import logging
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import filelock
import torch

from passerby.services.audit.job_context import JobContext, ProgressCallback
from passerby.services.embedding import runs
from passerby.services.optimization.settings import AttackerSettings, EmbedderSettings, Placement
from passerby.services.optimization.training_loop import TrainingTask, fit_task
from passerby.services.training import attacker, cluster, embedder, embedder_data, model_card, workers
from passerby.services.training.scratch import SCRATCH_NAME, remove_released_scratch
from passerby.shared.config.settings import Settings
from passerby.shared.errors import BadInputError, UsageError
from passerby.shared.hashing import compute_short_hash
from passerby.shared.outputs import OutputDirectory
from passerby.shared.result_cache import open_job_cache
from passerby.shared.runtime import hub
from passerby.shared.runtime.network import Device, choose_device

_MIN_IMAGES_PER_WORKER = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingJob:
    """The settings and paths of a training run or a search. The paths are named as in `passerby.train`."""

    settings: EmbedderSettings | AttackerSettings
    placement: Placement
    general_settings: Settings
    out: Path
    people: Path | None
    objects: Path | None = None
    graphs: Path | None = None
    cache: Path | None = None
    overwrite: bool = False
    """Replace files in `out` that passerby did not write."""
    settings_files: tuple[Path, ...] = ()
    """The files that the settings were read from, which no output may replace."""

    @property
    def kind(self) -> str:
        return "embedder" if isinstance(self.settings, EmbedderSettings) else "attacker"

    @property
    def task_factory(self) -> Callable[..., TrainingTask]:
        """The function that creates the training task from the settings and the result of `load_data`."""
        return embedder.EmbedderTask if self.kind == "embedder" else attacker.create_attacker_task

    @property
    def storage_directory(self) -> Path:
        """The directory for working files: this job's subdirectory of `placement.storage`, or else `out`."""
        if not self.placement.storage:
            return self.out.absolute()
        output_hash = compute_short_hash(str(self.out.absolute())) % 16**8
        return (self.placement.storage / f"passerby-{output_hash:08x}").absolute()

    def check_inputs(self) -> None:
        """Raise `BadInputError` if an input path does not exist."""
        for parameter, path in (("objects", self.objects), ("people", self.people), ("graphs", self.graphs)):
            if path and not path.exists():
                raise BadInputError(f"{parameter}={path}: no such file or directory")

    def open_output_directory(self, path: Path, recognize: Callable[[Path], bool]) -> OutputDirectory:
        """Return a writer for `path` that protects the job's inputs. `recognize` detects its own files."""
        backbone_weights = Path(hub.strip_scheme(self.settings.backbone)) / runs.WEIGHTS_FILE_NAME
        inputs = [self.objects, self.people, self.graphs, backbone_weights, *self.settings_files]
        return OutputDirectory(
            path, overwrite=self.overwrite, inputs=filter(None, inputs), recognize=recognize
        )

    def load_data(
        self, scratch_directory: Path, report_progress: ProgressCallback, for_search: bool = False
    ) -> Any:
        """Return the job's `EmbedderData` or `AttackerData`, and log each skipped input.

        `for_search` holds out other identities, so that no card is scored on those used for tuning.
        """
        with open_job_cache(scratch_directory / "cache", self.cache) as cache:
            context = JobContext.create_local(self.general_settings, cache, report_progress)
            data: Any
            if isinstance(self.settings, EmbedderSettings) and self.objects:
                data = embedder_data.load_embedder_data(
                    context, self.settings, self.objects, self.people, for_search
                )
            elif isinstance(self.settings, AttackerSettings) and self.people:
                data = attacker.load_attacker_data(
                    context, self.settings, self.people, self.graphs, for_search
                )
            else:
                parameter = "objects" if self.kind == "embedder" else "people"
                raise UsageError(f"{parameter} is required to train an {self.kind}")
        for skipped in dict.fromkeys(data.skipped_inputs):
            log.warning("left out: %s: %s", *skipped)
        return data

    @contextmanager
    def open_scratch_directory(self) -> Iterator[Path]:
        """Lock `out`, and yield a private directory for data derived from images of people.

        The directory is removed on exit, also after an error, SIGTERM or SIGHUP.
        """
        self.out.mkdir(0o700, parents=True, exist_ok=True)
        directory = self.storage_directory / SCRATCH_NAME

        def handle_termination(*_: object) -> None:
            # Remove it before unwinding, because `ray job stop` sends SIGKILL three seconds later.
            shutil.rmtree(directory, ignore_errors=True)
            raise KeyboardInterrupt

        with ExitStack() as stack:
            try:
                stack.enter_context(filelock.FileLock(self.out / ".lock", blocking=False))
            except filelock.Timeout as error:
                raise UsageError(f"another run is writing to {self.out}") from error
            if threading.current_thread() is threading.main_thread():
                for signal_number in (signal.SIGTERM, signal.SIGHUP):
                    previous_handler = signal.signal(signal_number, handle_termination)
                    stack.callback(signal.signal, signal_number, previous_handler)
            remove_released_scratch(self.storage_directory)
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(0o700, parents=True)
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
            yield directory


def run_training(job: TrainingJob, report_progress: ProgressCallback) -> dict[str, Any]:
    """Train the model of `job`, save it in `job.out`, and return its model card."""
    job.check_inputs()
    if model_card.has_model(job.out):
        raise UsageError(f"{job.out} already holds a model, which a store may be using: use another --out")
    output_directory = job.open_output_directory(job.out, model_card.is_card_file)
    output_directory.check_replaceable(model_card.FILE_NAMES)
    placement = job.placement
    if job.settings.batch and job.settings.batch < _MIN_IMAGES_PER_WORKER * placement.workers:
        raise UsageError(
            f"batch={job.settings.batch} is too small for workers={placement.workers}: "
            f"each worker needs at least {_MIN_IMAGES_PER_WORKER} images"
        )
    with job.open_scratch_directory() as scratch_directory, ExitStack() as ray_session:
        worker_resources = None
        if placement.cluster or placement.workers > 1:
            # Join before loading the data, so that a cluster that is too small fails early.
            worker_resources = ray_session.enter_context(
                cluster.join_cluster(placement, job.general_settings.device)
            )
        data = job.load_data(scratch_directory, report_progress)
        create_task = partial(job.task_factory, job.settings, data)
        device = choose_device(job.general_settings.device)
        report_training_progress = partial(report_progress, "Training")
        if worker_resources:
            checkpoint = workers.train_on_workers(
                create_task, scratch_directory, placement, *worker_resources, report_training_progress
            )
            ray_session.close()
            task = create_task()
            task.load_state_dict(checkpoint["task"])
            history = {"losses": checkpoint["losses"], "resumed_from": checkpoint["resumed_from"]}
        else:
            task, losses = fit_in_process(create_task, device, report_training_progress)
            history = {"losses": losses, "resumed_from": []}

        report_progress("Auditing", 0)
        evaluation = task.to(device).eval().finalize_model()
        card_fields = _describe_job(job, data.summary) | evaluation | history
        return model_card.save_model_and_card(
            output_directory, task.model, data.training_image_hashes, card_fields
        )


def _describe_job(job: TrainingJob, data_summary: dict[str, Any]) -> dict[str, Any]:
    """Return the model card fields that record what `job` trained, and on which data."""
    if isinstance(job.settings, AttackerSettings):
        settings = job.settings.get_effective_values()
    else:
        settings = job.settings.model_dump()
    return {"kind": job.kind, "settings": settings, "data": data_summary, "workers": job.placement.workers}


def fit_in_process(
    create_task: Callable[[], TrainingTask], device: Device, report_progress: Callable[[float], None]
) -> tuple[TrainingTask, list[float]]:
    """Call `create_task` with a fixed seed, train the task on `device`, and return it and the losses."""
    torch.manual_seed(0)
    task = create_task()
    losses = []

    def record_step(completed_steps: int, loss: float, _: object) -> None:
        losses.append(loss)
        report_progress(completed_steps / task.steps)

    fit_task(task, device, record_step)
    return task, losses
