"""The resources of one job: models, a result cache, a time budget and a progress callback."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from passerby.services.embedding import runs, siglip
from passerby.services.embedding.encoders import EncoderBackend, Encoders, ImageModel
from passerby.services.embedding.trained import TrainedModel
from passerby.services.indexing.extractor import Extractor
from passerby.services.scene_graph.describer import Describer
from passerby.shared.config.settings import Settings
from passerby.shared.errors import ModelError, PasserbyError, UnavailableError
from passerby.shared.geometry import Vectors
from passerby.shared.images import RgbImage
from passerby.shared.media.files import PathValidator
from passerby.shared.result_cache import ResultCache

ProgressCallback = Callable[[str, float], None]
"""Receives the name of the current stage and its completed fraction. It cancels the job by raising."""

_EMBEDDING_BATCH_SIZE = 32
_CACHED_VECTOR_DTYPE = "<f2"
_MIN_MINUTES_FOR_EXPLANATIONS = 1


class OutOfTimeError(PasserbyError):
    """The remaining time budget is too short for a step."""


@contextmanager
def skip_on_failure(skipped: dict[str, str], name: str) -> Iterator[None]:
    """Run an optional step. If it lacks time, a model or a server, record the reason in `skipped[name]`."""
    try:
        yield
    except (OutOfTimeError, ModelError, UnavailableError) as error:
        skipped[name] = str(error)


@dataclass
class JobContext:
    """What an audit, an anonymization or a training job needs in order to run."""

    settings: Settings
    encoders: EncoderBackend
    describer: Describer
    cache: ResultCache
    report_progress: ProgressCallback
    minutes: float = float("inf")
    """The time budget for optional steps, counted from the creation of the context."""
    path_validator: PathValidator = lambda path: ""
    job_directory: Path | None = None
    """The job's private cache directory, for temporary files that are derived from people."""
    _start_time: float = field(default_factory=time.monotonic)
    _max_seconds_per_item: float = 0.0
    """The time per item of the slowest timed stage that has finished."""

    @classmethod
    def create_local(
        cls,
        settings: Settings,
        cache: ResultCache,
        report_progress: ProgressCallback = lambda stage, fraction: None,
    ) -> "JobContext":
        """Return a context that runs every model in this process, and has no time budget."""
        encoders = Encoders(settings.device)
        describer = Describer(settings.describer, settings.device)
        return cls(settings, encoders, describer, cache, report_progress)

    @property
    def seconds_left(self) -> float:
        """The remaining time budget, which is negative once it is exceeded."""
        return 60 * self.minutes - (time.monotonic() - self._start_time)

    @property
    def draws_explanations(self) -> bool:
        """Whether to draw the UMAP plot and the heat maps, which take half a minute."""
        return self.minutes >= _MIN_MINUTES_FOR_EXPLANATIONS

    def require_time(self, seconds: float) -> None:
        """Raise `OutOfTimeError` if less than `seconds` of the time budget remains."""
        if seconds > self.seconds_left:
            missing_minutes = math.ceil((seconds - self.seconds_left) / 60)
            raise OutOfTimeError(
                f"The time budget was at least {missing_minutes} min too short: raise it with --minutes."
            )

    @cached_property
    def extractor(self) -> Extractor:
        """The detector and the guard, as indexing configures them."""
        return Extractor(self.settings, siglip.Siglip(self.settings.device))

    def start_stage(self, name: str) -> Callable[[float], None]:
        """Report the start of stage `name`, and return a callback that reports its completed fraction."""
        self.report_progress(name, 0.0)
        return lambda fraction: self.report_progress(name, fraction)

    def start_timed_stage(
        self, name: str, optional: bool, min_seconds_per_item: float = 0
    ) -> Callable[[int, int], None]:
        """Return a progress callback for stage `name`, which takes the completed and total item counts.

        If `optional`, the callback raises `OutOfTimeError` as soon as the estimate for the remaining items
        exceeds the time budget. The first batch also loads the model, so it is not timed. Until the second
        is complete, the estimate is the rate of the slowest earlier stage, or `min_seconds_per_item` if
        that is higher.
        """
        first_batch_count = 0
        first_batch_end_time = 0.0

        def report_counts(completed_count: int, total_count: int) -> None:
            nonlocal first_batch_count, first_batch_end_time
            self.report_progress(name, completed_count / max(total_count, 1))
            if first_batch_count:
                elapsed_seconds = time.monotonic() - first_batch_end_time
                seconds_per_item = elapsed_seconds / (completed_count - first_batch_count)
            else:
                seconds_per_item = max(self._max_seconds_per_item, min_seconds_per_item)
                first_batch_count = completed_count
                first_batch_end_time = time.monotonic()
            if completed_count == total_count:
                self._max_seconds_per_item = max(self._max_seconds_per_item, seconds_per_item)
            elif optional:
                self.require_time(seconds_per_item * (total_count - completed_count))

        return report_counts

    def embed_images(self, model: ImageModel, images: Sequence[RgbImage], optional: bool = False) -> Vectors:
        """Return the vector of each of `images` under `model`, from the result cache where possible.

        If `optional`, raises `OutOfTimeError` when the uncached images do not fit in the time budget.
        """
        if runs.read_card(model.name):
            trained_model = TrainedModel(model.name, self.settings.device)
            backbone = trained_model.frozen_backbone
            if backbone:
                return self.run_encoder(trained_model, self.embed_images(backbone, images, optional))

        def embed_batch(batch: list[RgbImage]) -> list[bytes]:
            vectors = self.encoders.embed_images(model, batch)
            return [vector.astype(_CACHED_VECTOR_DTYPE).tobytes() for vector in vectors]

        report_counts = self.start_timed_stage(f"Embedding images with {model.name}", optional)
        buffers = self.cache.get_or_compute(
            self.encoders.get_fingerprint(model), images, embed_batch, _EMBEDDING_BATCH_SIZE, report_counts
        )
        vectors = [np.frombuffer(buffer or b"", _CACHED_VECTOR_DTYPE) for buffer in buffers]
        return np.stack(vectors, dtype=np.float32)

    def run_encoder(self, encoder: Callable[..., Vectors], *inputs: Any, batch_size: int = 2048) -> Vectors:
        """Return `encoder(*inputs)`, where each input has one row per image.

        The rows are sent `batch_size` at a time, so that a batch fits in one message to a replica.
        """
        outputs = []
        for start in range(0, len(inputs[0]), batch_size):
            batch = [rows[start : start + batch_size] for rows in inputs]
            outputs.append(self.encoders.run_encoder(encoder, *batch))
        return np.concatenate(outputs)
