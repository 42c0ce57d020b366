"""Fixtures for the storage tests."""

import pytest
from milvus_lite import server_manager_instance


@pytest.fixture
def server_uri(tmp_path):
    """The address of Milvus Lite's gRPC server, which speaks the protocol of a Milvus server."""
    database_path = str(tmp_path / "server.db")
    yield server_manager_instance.start_and_get_uri(database_path)
    server_manager_instance.release_server(database_path)
