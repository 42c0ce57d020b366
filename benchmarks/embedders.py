"""The setup of the training benchmarks: ten object subjects for training, and Market-1501 for evaluation."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import data
from passerby import train
from passerby.services.audit import person_crops
from passerby.services.audit.job_context import JobContext
from passerby.services.audit.model_audit import measure_vectors
from passerby.services.audit.protocol import EvaluationProtocol
from passerby.services.audit.results import AttackResult
from passerby.services.embedding.encoders import ImageModel
from passerby.shared.config.settings import Settings
from passerby.shared.datasets.crops import Crops
from passerby.shared.result_cache import open_job_cache


def list_subjects(half: int) -> list[Path]:
    """Return the subject directories of `half`: 0 for training, 1 for `benchmarks.objects`' report half."""
    return sorted(data.get_open_data_path("objects").iterdir())[half::2]


@dataclass
class Experiment:
    """Trains embedders into `directory`, and evaluates them on person crops."""

    context: JobContext
    directory: Path
    cache_directory: Path
    market: Crops
    """The test split of Market-1501."""

    def train_embedder(self, name: str, **settings: Any) -> ImageModel:
        """Train an embedder with `settings` into the subdirectory `name`, and return it."""
        start_time = time.perf_counter()
        inputs = {"objects": self.directory / "objects", "people": data.get_market_directory()}
        train.embedder(**inputs, out=self.directory / name, cache=self.cache_directory, **settings)
        print(f"({name}: trained in {time.perf_counter() - start_time:.0f} s)", flush=True)
        return ImageModel(str(self.directory / name))

    def run_attacks(self, model: ImageModel, crops: Crops) -> list[AttackResult]:
        """Return the re-identification results of `model` on `crops`: by cosine, then by a trained probe."""
        protocol = EvaluationProtocol.from_samples(crops.samples)
        return measure_vectors(protocol, self.context.embed_images(model, crops.images))


@contextmanager
def open_experiment(
    cache_directory: Path | None, output_directory: Path | None = None
) -> Iterator[Experiment]:
    """Yield an experiment that saves its models in `output_directory`. Both directories default to temporary.

    Embedding Market-1501 with CLIP takes half an hour, which `cache_directory` saves on later runs.
    """
    with tempfile.TemporaryDirectory() as temporary:
        cache_directory = cache_directory or Path(temporary)
        directory = output_directory or Path(temporary)
        with open_job_cache(Path(temporary), cache_directory) as cache:
            directory.mkdir(exist_ok=True)
            data.create_link_directory(directory / "objects", list_subjects(0))
            context = JobContext.create_local(Settings(), cache)
            market = person_crops.load_population(context, data.get_market_directory(), part="test").crops
            yield Experiment(context, directory, cache_directory, market)
