"""The Ray Serve replicas for indexing and search. Each wraps a class that also runs without a server."""

import asyncio
import logging
import threading
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from ray import serve
from ray.serve.handle import DeploymentHandle

from passerby.services.embedding import siglip
from passerby.services.embedding.embedder import ImageFeatures
from passerby.services.embedding.encoders import Encoders
from passerby.services.embedding.trained import load_embedder
from passerby.services.gateway import replica
from passerby.services.gateway.audit_deployments import stream_audit
from passerby.services.gateway.audit_jobs import AuditJobs
from passerby.services.gateway.audit_servicer import AuditServicer
from passerby.services.gateway.grpc_server import GrpcServer
from passerby.services.gateway.remote_models import RemoteDescriber, RemoteEmbedder, RemoteExtractor
from passerby.services.gateway.replica_calls import (
    Failure,
    MethodCall,
    ReplicaClient,
    ReplicaStreamClient,
    call_capturing_errors,
)
from passerby.services.gateway.served_retrieval import ServedRetrieval
from passerby.services.gateway.settings import ServedSettings
from passerby.services.indexing.embedders import StoreEmbedders
from passerby.services.indexing.extractor import Extractor
from passerby.services.indexing.jobs import IndexJobs
from passerby.services.storage.store import AUDITS_DIRECTORY_NAME, Store
from passerby.shared.errors import PasserbyError
from passerby.shared.images import RgbImage
from passerby.shared.media.files import RootValidator

if TYPE_CHECKING:
    from passerby.services.anonymization.auditor import AnonymizingAuditor

EmbeddingRequest = tuple[str, list[RgbImage]]
"""An embedder's name, and the images to embed with it."""

_RETENTION_INTERVAL_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 15

log = logging.getLogger(__name__)


def _count_images(requests: list[EmbeddingRequest]) -> int:
    return sum(len(images) for _, images in requests)


class EmbeddingReplica:
    """Hosts the image embedders of the store, and the `Encoders` of audits."""

    def __init__(self, settings: ServedSettings, batch_size: int) -> None:
        replica.confine_replica()
        self._load_embedder = cache(lambda name: load_embedder(name, settings.device))
        self._encoders = Encoders(settings.device)
        self.extract_features.set_max_batch_size(batch_size)
        warm_up_images = [np.zeros((side, side, 3), np.uint8) for side in (1, 256)]
        self._load_embedder(siglip.MODEL).embed_images(warm_up_images)

    @serve.batch(batch_wait_timeout_s=0, batch_size_fn=_count_images)
    async def extract_features(self, requests: list[EmbeddingRequest]) -> list[ImageFeatures] | list[Failure]:
        """Return the features of each request. Serve collects concurrent calls into `requests`."""
        result = await asyncio.to_thread(lambda: call_capturing_errors(self._embed_requests, requests))
        return [result] * len(requests) if isinstance(result, Failure) else result

    async def call_method(self, call: MethodCall[Encoders]) -> Any:
        return await asyncio.to_thread(call.apply_to, self._encoders)

    def _embed_requests(self, requests: list[EmbeddingRequest]) -> list[ImageFeatures]:
        """Embed the images of all `requests` with one call per embedder, and split the results again."""
        images_by_embedder: dict[str, list[RgbImage]] = defaultdict(list)
        for name, images in requests:
            images_by_embedder[name] += images
        row_iterators = {
            name: iter(self._load_embedder(name).extract_features(images).split_rows())
            for name, images in images_by_embedder.items()
        }
        return [
            ImageFeatures.from_batches(islice(row_iterators[name], len(images))) for name, images in requests
        ]


class PerceptionReplica:
    """Hosts an `Extractor`. Decoded frames stay here: only cleared views and redacted frames are returned.

    With `for_indexing`, it runs at low priority and also loads the models that only indexing needs.
    """

    def __init__(
        self, settings: ServedSettings, embedding: DeploymentHandle, batch_size: int, for_indexing: bool
    ) -> None:
        replica.confine_replica()
        if for_indexing:
            replica.lower_process_priority()
        self._extractor = Extractor(settings, RemoteEmbedder(embedding, siglip.MODEL, batch_size))
        self._extractor.load_models(for_indexing)

    async def call_method(self, call: MethodCall[Extractor]) -> Any:
        return await asyncio.to_thread(call.apply_to, self._extractor)

    async def stream_method(self, call: MethodCall[Extractor]) -> AsyncIterator[Any]:
        async with aclosing(call.stream_from(self._extractor)) as results:
            async for result in results:
                yield result


class RetrievalReplica:
    """Hosts `ServedRetrieval` and the index jobs. It is the only owner of the store's vector index."""

    def __init__(
        self,
        store_directory: Path,
        upload_directory: Path,
        settings: ServedSettings,
        embedding_batch_size: int,
        max_concurrent_files: int,
        embedding: DeploymentHandle,
        perception: DeploymentHandle,
        examples: DeploymentHandle,
    ) -> None:
        replica.confine_replica()
        store = Store.from_settings(store_directory, settings, create=True)
        embedders = StoreEmbedders(
            store, settings, lambda name: RemoteEmbedder(embedding, name, embedding_batch_size)
        )
        roots = settings.serve.readable_directories
        extractor = RemoteExtractor(perception, examples)
        path_validator = RootValidator(roots, upload_directory)
        self._retrieval = ServedRetrieval(store, settings, embedders, extractor, path_validator)
        self._retrieval.query_embedder.create_text_scorer(
            "car"
        )  # loads the text model and the guard's classifier
        self._stopped = threading.Event()
        self._jobs = IndexJobs(store, self._retrieval.indexer, max_concurrent_files, roots, upload_directory)
        self._retrieval.enforce_retention_if_due()
        threading.Thread(target=self._enforce_retention_periodically, daemon=True).start()

    def call_method(self, call: MethodCall[ServedRetrieval]) -> Any:
        return call.apply_to(self._retrieval)

    def call_jobs_method(self, call: MethodCall[IndexJobs]) -> Any:
        return call.apply_to(self._jobs)

    def close(self) -> None:
        """Stop the index jobs and close the store."""
        self._stopped.set()
        self._jobs.close()
        self._retrieval.close()

    def __del__(self) -> None:
        if hasattr(self, "_jobs"):  # Serve also calls this on a replica that failed to start
            self.close()

    def _enforce_retention_periodically(self) -> None:
        while not self._stopped.wait(_RETENTION_INTERVAL_SECONDS):
            try:
                self._retrieval.enforce_retention_if_due()
            except PasserbyError:
                log.exception("cannot erase the sources that are past the retention period")


class GatewayReplica:
    """Hosts the gRPC server, the web page and the queue of audit jobs."""

    def __init__(
        self,
        store_directory: Path,
        upload_directory: Path,
        settings: ServedSettings,
        retrieval: DeploymentHandle,
        audit: DeploymentHandle,
        scene_graph: DeploymentHandle,
    ) -> None:
        replica.confine_replica()
        Store(store_directory, create=True).close()  # first, since a new store needs an empty directory
        self._retrieval = retrieval
        auditor: ReplicaStreamClient[AnonymizingAuditor] = ReplicaStreamClient(audit.stream_method)
        self._audit_jobs = AuditJobs(
            store_directory / AUDITS_DIRECTORY_NAME,
            RootValidator(settings.serve.roots, upload_directory),
            lambda request, cache_directory: auditor.stream_method(stream_audit, request, cache_directory),
        )
        self._grpc_server = GrpcServer(
            store_directory,
            upload_directory,
            settings.serve,
            ReplicaClient[ServedRetrieval](retrieval.call_method),
            ReplicaClient[IndexJobs](retrieval.call_jobs_method),
            AuditServicer(self._audit_jobs, RemoteDescriber(settings, scene_graph)),
        )

    def get_addresses(self) -> tuple[str, str]:
        """Return the gRPC address and the URL of the web page."""
        return self._grpc_server.address, self._grpc_server.web_address

    def stop_service(self) -> None:
        """Stop accepting calls, and then close the retrieval replica's store."""
        self._close_servers()
        ReplicaClient(self._retrieval.close).with_timeout(_STOP_TIMEOUT_SECONDS).send_request()

    def __del__(self) -> None:
        if hasattr(self, "_grpc_server"):  # Serve also calls this on a replica that failed to start
            self._close_servers()

    def _close_servers(self) -> None:
        self._audit_jobs.stop_workers()
        self._grpc_server.close()
        self._audit_jobs.close()  # last, since calls in progress use its database connection
