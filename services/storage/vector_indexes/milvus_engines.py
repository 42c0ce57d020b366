"""Adapters for the two kinds of Milvus: Milvus Lite in this process, and a Milvus server."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from passerby.shared.errors import StoreError
from passerby.shared.geometry import Vectors

_HNSW_PARAMETERS = {"index_type": "HNSW", "metric_type": "IP", "params": {"M": 16, "efConstruction": 100}}
_LITE_COLLECTION_NAME = "views"
_SERVER_TIMEOUT_SECONDS = 30


class MilvusEngine(Protocol):
    """One Milvus collection with the fields "row" and "vector", and an HNSW index."""

    def try_open(self, directory: Path) -> bool:
        """Open the engine with its local files in `directory`. Return False if another process holds them."""

    def has_collection(self) -> bool:
        """Return whether the collection exists."""

    def upsert_entities(self, entities: list[dict[str, Any]]) -> None:
        """Insert `entities`, and create the collection if needed. An entity with the same row is replaced."""

    def commit_entities(self) -> None:
        """Make the inserted entities durable and searchable."""

    def search_rows(self, queries: Vectors, count: int) -> list[list[int]]:
        """Return the `count` nearest rows for each of `queries`, best first."""

    def close(self) -> None:
        """Release the file lock or the connection. The engine can be opened again."""


class MilvusLite:
    """Milvus Lite without its gRPC server, which would expose every vector to every local user."""

    def __init__(self) -> None:
        self._database: Any = None
        self._directory: Path | None = None

    def try_open(self, directory: Path) -> bool:
        import milvus_lite

        if directory != self._directory:
            self.close()
            try:
                self._database = milvus_lite.MilvusLite(str(directory))
            except milvus_lite.DataDirLockedError:
                return False
            self._directory = directory
        return True

    def has_collection(self) -> bool:
        return bool(self._database.has_collection(_LITE_COLLECTION_NAME))

    def upsert_entities(self, entities: list[dict[str, Any]]) -> None:
        from milvus_lite import CollectionSchema, DataType, FieldSchema

        if not self.has_collection():
            row_field = FieldSchema("row", DataType.INT64, is_primary=True)
            vector_field = FieldSchema("vector", DataType.FLOAT_VECTOR, dim=len(entities[0]["vector"]))
            schema = CollectionSchema([row_field, vector_field])
            self._database.create_collection(_LITE_COLLECTION_NAME, schema)
        if not self._collection.has_index():
            self._collection.create_index("vector", _HNSW_PARAMETERS)
        self._collection.insert(entities)

    def commit_entities(self) -> None:
        self._collection.flush()
        self._collection.load()  # builds the HNSW graph now, so that no search has to
        # An open database may still write in the background, even after another process's `forget`.
        self.close()

    def search_rows(self, queries: Vectors, count: int) -> list[list[int]]:
        self._collection.load()
        hits_per_query = self._collection.search(
            queries.tolist(), count, "IP", output_fields=[], search_params={"ef": count}
        )
        return [[hit["id"] for hit in hits] for hits in hits_per_query]

    def close(self) -> None:
        database = self._database
        self._database = None
        self._directory = None
        if database:
            database.close()

    @property
    def _collection(self) -> Any:
        return self._database.get_collection(_LITE_COLLECTION_NAME)


class MilvusServer:
    """The collection `collection_name` on the Milvus server at `uri`. It connects on first use."""

    def __init__(self, uri: str, collection_name: str) -> None:
        self._uri = uri
        self._collection_name = collection_name

    def try_open(self, directory: Path) -> bool:
        return True

    def has_collection(self) -> bool:
        return bool(self._client.has_collection(self._collection_name))

    def upsert_entities(self, entities: list[dict[str, Any]]) -> None:
        client = self._client
        if not self.has_collection():
            from pymilvus import DataType

            schema = client.create_schema().add_field("row", DataType.INT64, is_primary=True)
            schema.add_field("vector", DataType.FLOAT_VECTOR, dim=len(entities[0]["vector"]))
            index_parameters = client.prepare_index_params("vector", **_HNSW_PARAMETERS)
            client.create_collection(
                self._collection_name,
                schema=schema,
                index_params=index_parameters,
                consistency_level="Strong",
            )
        client.upsert(self._collection_name, entities)

    def commit_entities(self) -> None:
        self._client.load_collection(self._collection_name)

    def search_rows(self, queries: Vectors, count: int) -> list[list[int]]:
        hits_per_query = self._client.search(
            self._collection_name, queries.tolist(), limit=count, search_params={"params": {"ef": count}}
        )
        return [[hit.id for hit in hits] for hits in hits_per_query]

    def close(self) -> None:
        if client := self.__dict__.pop("_client", None):
            client.close()

    def list_collections(self) -> list[str]:
        """Return the names of all collections on the server. Raises `StoreError` if it is unreachable."""
        try:
            return list(self._client.list_collections())
        except ImportError as error:
            raise StoreError(f"the Milvus server at {self._uri} needs passerby's `milvus` extra") from error
        except Exception as error:
            raise StoreError(f"cannot connect to the Milvus server at {self._uri}: {error}") from error

    def drop_other_collections(self, prefixes: Sequence[str]) -> None:
        """Drop every collection whose name starts with one of `prefixes`, except this engine's own."""
        for name in self.list_collections():
            if name.startswith(tuple(prefixes)) and name != self._collection_name:
                try:
                    self._client.drop_collection(name)
                except Exception as error:
                    raise StoreError(
                        f"cannot drop {name} on the Milvus server at {self._uri}: {error}"
                    ) from error

    @cached_property
    def _client(self) -> Any:
        from pymilvus import MilvusClient

        token = os.environ.get("MILVUS_TOKEN", "")
        return MilvusClient(self._uri, token=token, timeout=_SERVER_TIMEOUT_SECONDS)
