"""A few steps of whole-model training on each backbone, with random weights where none can be downloaded."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import typer

import passerby
from benchmarks import data, embedders
from passerby.services.audit.job_context import JobContext
from passerby.services.embedding.model_lookup import SHORT_NAMES, locate_model
from passerby.services.embedding.trained import load_embedder
from passerby.services.optimization.settings import EmbedderSettings
from passerby.services.training import model_card
from passerby.services.training.embedder import EmbedderTask
from passerby.services.training.embedder_data import load_embedder_data
from passerby.services.training.runner import fit_in_process
from passerby.shared.config.settings import Settings
from passerby.shared.outputs import OutputDirectory
from passerby.shared.result_cache import open_job_cache
from passerby.shared.runtime.network import choose_device

_WARM_UP_RATES: dict[str, object] = {"head_rate": 5e-5, "trunk_rate": 1e-6}
"""The learning rates at step 3 of a default run. Higher ones move pretrained weights far from the anchor."""


def has_pretrained_weights(backbone: str) -> bool:
    """Return whether the weights of `backbone` are cached or can be downloaded."""
    try:
        return locate_model(backbone).weights.exists()
    except passerby.ModelError:
        return False


def main(only: str | None = None) -> None:
    """Print the loss of the first batch before and after training. Other batches are not comparable."""
    with tempfile.TemporaryDirectory() as temporary, open_job_cache(Path(temporary)) as cache:
        directory = Path(temporary)
        objects = data.create_link_directory(directory / "objects", embedders.list_subjects(0)[:3])
        people = data.create_link_directory(
            directory / "people", data.sample_market_people("bounding_box_train", 1, 2)
        )
        base_settings = EmbedderSettings(trains="everything", gate=False, steps=3, batch=8, most_people=2)
        dataset = load_embedder_data(
            JobContext.create_local(Settings(), cache), base_settings, objects, people
        )
        for backbone in [only] if only else SHORT_NAMES:
            overrides = _WARM_UP_RATES if has_pretrained_weights(backbone) else {"pretrained": False}
            settings = base_settings.model_copy(update={"backbone": backbone, **overrides})
            start_time = time.perf_counter()
            task, losses = fit_in_process(
                partial(EmbedderTask, settings, dataset), choose_device("auto"), lambda _: None
            )
            with torch.no_grad():
                final_loss = task.train()(0).item()
            assert isinstance(task, EmbedderTask)
            model_directory = directory / backbone
            model_directory.mkdir()
            card = {
                "kind": "embedder",
                "settings": settings.model_dump(),
                "data": {},
                **task.eval().finalize_model(),
            }
            model_card.save_model_and_card(OutputDirectory(model_directory), task.model, [], card)
            images = dataset.train.inputs[:1]
            loaded_vectors = load_embedder(str(model_directory), "auto").embed_images(images)
            is_same = np.allclose(loaded_vectors, task.model.embed_inputs(images), atol=1e-3)
            print(
                f"{backbone}, {'pretrained' if settings.pretrained else 'random'}: "
                f"loss {losses[0]:.2f} to {final_loss:.2f}; "
                f"{'the same' if is_same else 'DIFFERENT'} once saved and loaded; "
                f"{time.perf_counter() - start_time:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
