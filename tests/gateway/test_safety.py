"""HTTP proxies, gRPC clients that predate a field, and users' files in a store's directory."""

import shutil

import grpc
import pytest

import passerby
from passerby.client import Client
from passerby.services.gateway import replica, server_discovery
from passerby.services.gateway.tokens import TokenRegistry
from passerby.shared.runtime.ray_isolation import get_proxy_exemption
from passerby.v1 import oversight_pb2, search_pb2
from scenes import CAT
from servers import MockProxy, wait_until


def test_no_channel_of_the_server_uses_its_proxy(server):
    with server.open_archive() as archive:
        assert archive.search(CAT)[0].sighting.label == "cat"
    assert not server.proxy.has_connection()


def test_the_loopback_exemption_keeps_the_users_exemptions(monkeypatch):
    monkeypatch.delenv("no_grpc_proxy", raising=False)
    monkeypatch.setenv("no_proxy", "milvus.internal,localhost")
    assert get_proxy_exemption() == {"no_grpc_proxy": "milvus.internal,localhost,127.0.0.1,::1"}


def test_a_replica_channel_ignores_the_proxy_without_an_exemption(monkeypatch):
    """On a cluster, replicas have addresses that no exemption lists."""
    from ray.serve._private.request_router import replica_wrapper

    proxy = MockProxy()
    target = MockProxy()
    monkeypatch.setenv("grpc_proxy", proxy.url)
    monkeypatch.setenv("no_grpc_proxy", "unused.invalid")
    monkeypatch.setattr(replica_wrapper, "init_grpc_channel", replica_wrapper.init_grpc_channel)
    create_default_channel = replica_wrapper.init_grpc_channel
    replica.bypass_http_proxy()
    for create_channel, expected in (
        (replica_wrapper.init_grpc_channel, target),
        (create_default_channel, proxy),
    ):
        assert not proxy.has_connection()
        with create_channel(target.url.removeprefix("http://")) as channel:
            ready = grpc.channel_ready_future(channel)
            assert wait_until(expected.has_connection, 10)
            ready.cancel()
    proxy.close()
    target.close()


@pytest.mark.parametrize("variable", ["grpc_proxy", "https_proxy", "http_proxy"])
def test_the_client_ignores_a_proxy_that_a_default_channel_uses(server, monkeypatch, variable):
    for name in ("grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    proxy = MockProxy()
    monkeypatch.setenv(variable, proxy.url)
    with server.open_archive() as archive:
        assert len(archive.sources()) == 3
    assert not proxy.has_connection()
    with grpc.insecure_channel(server.address) as channel:
        ready = grpc.channel_ready_future(channel)
        assert wait_until(proxy.has_connection, 10)
        ready.cancel()
    proxy.close()


def test_a_request_without_yes_is_confirmed_and_matches_the_servers_copies(server, footage, shared_directory):
    directory = shutil.copytree(footage, shared_directory / "copies")
    request = search_pb2.ForgetSourcesRequest(sources=[str(directory)], yes=False)
    with pytest.raises(grpc.RpcError, match="needs confirmation") as caught:
        server.search.ForgetSources(request, metadata=server.metadata)
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    request.ClearField("yes")
    assert len(server.search.ForgetSources(request, metadata=server.metadata).sources) == 3


def test_a_dry_run_is_not_sent_to_a_server_that_would_ignore_the_field(monkeypatch):
    requests = []

    def call_older_server(self, method, request, use_deadline=True):
        requests.append(request)
        return oversight_pb2.Caller(name="owner")

    monkeypatch.setattr(Client, "_call_rpc", call_older_server)
    with passerby.connect("127.0.0.1:1") as archive, pytest.raises(passerby.ServiceError, match="upgrade"):
        archive.set_retention(1, dry_run=True)
    assert [type(request).__name__ for request in requests] == ["Empty"]


@pytest.mark.parametrize("content", ["notes", '{"address": "1 Main Street"}', '{"ann": {"key": "x"}}', "[]"])
def test_a_users_file_with_a_gateway_name_is_not_modified(tmp_path, content):
    def register_server_briefly():
        with server_discovery.register_server(tmp_path, "127.0.0.1:1"):
            pass

    tokens = TokenRegistry(tmp_path)
    for name, operation in [
        ("server.json", register_server_briefly),
        ("tokens.json", lambda: tokens.add_token("bo", ["search"])),
        ("token", tokens.ensure_owner),
        ("token", lambda: tokens.revoke_token("owner")),
    ]:
        (tmp_path / name).write_text(content)
        assert server_discovery.find_server(tmp_path) is None
        with pytest.raises(passerby.StoreError, match=f"{name} .* rename the file"):
            operation()
        assert (tmp_path / name).read_text() == content
        (tmp_path / name).unlink()
        operation()
