"""Proxies with the interfaces of the model classes, which forward each call to a deployment."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ray.serve.handle import DeploymentHandle

from passerby.services.embedding.embedder import Embedder, ImageFeatures
from passerby.services.embedding.encoders import Encoders, ImageModel
from passerby.services.embedding.trained import load_embedder
from passerby.services.gateway.replica_calls import ReplicaClient, ReplicaStreamClient
from passerby.services.gateway.settings import ServedSettings
from passerby.services.guard.privacy_guard import ClearedView
from passerby.services.indexing.extractor import ExtractionBatch, ExtractionSummary, Extractor
from passerby.services.scene_graph.describer import Describer
from passerby.services.scene_graph.graph import SceneGraph
from passerby.shared.errors import UnavailableError
from passerby.shared.geometry import Vectors
from passerby.shared.images import RgbImage
from passerby.shared.media.query_image import QueryImage
from passerby.shared.records import Still

_PROGRESS_INTERVAL_SECONDS = 0.5


class RemoteEmbedder(Embedder):
    """An `Embedder` that sends images to the `embedding` deployment.

    Text is embedded in this process, because a remote call would add half to its cost.
    """

    def __init__(self, embedding: DeploymentHandle, name: str, batch_size: int) -> None:
        self._local_embedder = load_embedder(name, "cpu")
        self.name = self._local_embedder.name
        self.has_patch_codes = self._local_embedder.has_patch_codes
        self._client: ReplicaClient[None] = ReplicaClient(embedding.extract_features)
        self._batch_size = batch_size

    @property
    def fingerprint(self) -> str:
        return self._local_embedder.fingerprint

    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        return self._local_embedder.embed_texts(texts)

    def extract_features(self, images: Sequence[RgbImage]) -> ImageFeatures:
        """Send one batch at a time, so that a search waits for one batch and not for a whole video."""
        results = []
        for start in range(0, len(images), self._batch_size):
            batch = list(images[start : start + self._batch_size])
            results.append(self._client.send_request((self.name, batch)))
        return ImageFeatures.from_batches(results)


class RemoteExtractor:
    """An `ExtractorBackend` that indexes in `perception`, and serves queries and previews in `examples`."""

    def __init__(self, perception: DeploymentHandle, examples: DeploymentHandle) -> None:
        self._perception = ReplicaStreamClient[Extractor](perception.stream_method)
        self._examples = ReplicaClient[Extractor](examples.call_method)

    def extract_sightings(self, path: Path) -> Generator[ExtractionBatch | ExtractionSummary]:
        """Yield the results for `path`, and an empty batch each second without one.

        The caller stops at the summary, so reaching the end of the stream is an error.
        """
        done_fraction = 0.0
        with closing(self._perception.stream_method(_extract_with_throttled_progress, path)) as results:
            for result in results:
                if isinstance(result, ExtractionBatch):
                    done_fraction = result.done
                yield result or ExtractionBatch([], done_fraction)
        raise UnavailableError("perception stopped before the end of the file")

    def validate_query_image(self, example: QueryImage) -> list[ClearedView]:
        return self._examples.call_method(Extractor.validate_query_image, example)

    def render_still(self, path: Path, time: float) -> Still:
        return self._examples.call_method(Extractor.render_still, path, time)

    def render_clip(self, path: Path, start: float, end: float) -> bytes:
        return self._examples.call_method(Extractor.render_clip, path, start, end)


class RemoteEncoders:
    """An `EncoderBackend` that runs an audit's encoders in the `embedding` deployment."""

    def __init__(self, embedding: DeploymentHandle) -> None:
        self._client = ReplicaClient[Encoders](embedding.call_method)

    def get_fingerprint(self, model: ImageModel) -> str:
        return self._client.call_method(Encoders.get_fingerprint, model)

    def embed_images(self, model: ImageModel, images: Sequence[RgbImage]) -> Vectors:
        return self._client.call_method(Encoders.embed_images, model, images)

    def embed_phrases(self, phrases: list[str]) -> Vectors:
        return self._client.call_method(Encoders.embed_phrases, phrases)

    def run_encoder(self, encoder: Callable[..., Vectors], *inputs: Any) -> Vectors:
        return self._client.call_method(Encoders.run_encoder, encoder, *inputs)


class RemoteDescriber(Describer):
    """A `Describer` that runs its model in the `scene_graph` deployment."""

    def __init__(self, settings: ServedSettings, scene_graph: DeploymentHandle) -> None:
        super().__init__(settings.describer, settings.device)
        self._client = ReplicaClient[Describer](scene_graph.call_method)

    def describe_images(self, images: Sequence[RgbImage]) -> list[SceneGraph | None]:
        return self._client.call_method(Describer.describe_images, images)

    def repair_graphs(self, texts: Sequence[str]) -> list[SceneGraph | None]:
        return self._client.call_method(Describer.repair_graphs, texts)


def _extract_with_throttled_progress(
    extractor: Extractor, path: Path
) -> Generator[ExtractionBatch | ExtractionSummary]:
    """Yield the results of `extractor` for `path`, with at most two progress-only batches a second."""
    last_yield_time = time.monotonic()
    with closing(extractor.extract_sightings(path)) as results:
        for result in results:
            is_due = time.monotonic() - last_yield_time > _PROGRESS_INTERVAL_SECONDS
            if isinstance(result, ExtractionSummary) or result.sightings or is_due:
                last_yield_time = time.monotonic()
                yield result
