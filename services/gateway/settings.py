"""The server's settings: the `[serve]` table of the configuration file."""

import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, DirectoryPath, Field, model_validator

from passerby.shared.config.base import SettingsModel
from passerby.shared.config.settings import Settings
from passerby.shared.media.files import expand_path

HOST = "127.0.0.1"
"""Every server socket binds here. It is not a setting: other machines connect through a TLS proxy."""
_EXPAND_PATH = BeforeValidator(expand_path)
ExistingDirectory = Annotated[DirectoryPath, _EXPAND_PATH, AfterValidator(lambda path: path.resolve())]


class ReplicaPool(SettingsModel):
    """The number and the resources of one deployment's replicas."""

    min_replicas: int = Field(1, ge=0)
    max_replicas: int = Field(1, ge=1)
    cpus: float = Field(0.25, ge=0)
    """CPUs that each replica reserves, which determines how many replicas fit on a node."""
    gpus: float | None = Field(None, ge=0)
    """GPUs that each replica reserves. The default is 0.2 if the machine that starts the service has one."""
    batch: int | None = Field(None, ge=1)
    """Videos, queries or images that a replica processes at once. The default is 1, or more on a GPU."""

    @model_validator(mode="after")
    def _check_replica_range(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError(f"min_replicas={self.min_replicas} exceeds max_replicas={self.max_replicas}")
        return self


class PerceptionPool(ReplicaPool):
    """A pool that by default grows to one replica per four cores, up to three."""

    max_replicas: int = Field(min(3, max(1, (os.cpu_count() or 1) // 4)), ge=1)
    cpus: float = Field(1, ge=0)


class OnDemandPool(ReplicaPool):
    """A pool that by default has no replica while it is idle."""

    min_replicas: int = Field(0, ge=0)


class ServeSettings(SettingsModel):
    """The `[serve]` table."""

    port: int = Field(9000, ge=0, le=65535)
    """The gRPC port, always on loopback. 0 selects a free port."""
    web_port: int | None = Field(None, ge=0, le=65535)
    """The web page's port, on loopback. The default is 8000, or a free port if 8000 is in use."""
    web_hosts: tuple[Annotated[str, AfterValidator(str.lower)], ...] = ()
    """Host names under which a proxy serves the web page."""
    metrics_port: int | None = Field(None, ge=1, le=65535)
    """The Prometheus port, on loopback."""
    roots: tuple[ExistingDirectory, ...] = ()
    """Directories whose files clients may name by path. Any other file must be uploaded."""
    uploads: Annotated[Path, _EXPAND_PATH] | None = None
    """The directory for uploads that await indexing, by default the store. Workers must also mount it."""
    keep_uploads: ExistingDirectory | None = None
    """The directory that keeps uploads, so that their frames can be shown. By default they are deleted."""
    upload_limit_mb: float = Field(20_000, gt=0)
    most_searches: int = Field(8, ge=1, le=32)
    """The limit on searches that are running or queued. Further searches are rejected immediately."""
    perception: PerceptionPool = PerceptionPool()
    examples: ReplicaPool = ReplicaPool()
    """Perception for queries and previews. It is a separate pool so that a search never waits for a video."""
    embedding: ReplicaPool = ReplicaPool()
    scene_graph: OnDemandPool = OnDemandPool()
    scale_up_after: float = Field(5, ge=0)
    """Seconds of excess load before a replica is added."""
    scale_down_after: float = Field(120, ge=0)
    """Seconds of low load before a replica is removed."""

    @property
    def readable_directories(self) -> tuple[Path, ...]:
        """The directories from which the server may index: `roots` and `keep_uploads`."""
        return (*self.roots, self.keep_uploads) if self.keep_uploads else self.roots


class ServedSettings(Settings):
    """All settings of a server: those of the library, and the `[serve]` table."""

    serve: ServeSettings = ServeSettings()
