"""Tokens, roles, listening addresses and the TLS proxy, on a running server."""

import json
import subprocess
import sys

import grpc
import pytest
import urllib3
from grpc_health.v1 import health_pb2, health_pb2_grpc

import passerby
from passerby.services.gateway.tokens import TokenRegistry
from passerby.services.storage.store import UPLOADS_DIRECTORY_NAME
from passerby.shared.errors import ForbiddenError, UnauthenticatedError
from passerby.v1 import audit_pb2, index_pb2, oversight_pb2, search_pb2
from servers import list_listening_addresses, require_executable, wait_until

METHOD_PATHS = [
    f"/{service.full_name}/{method.name}"
    for module in (search_pb2, audit_pb2, index_pb2, oversight_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
]


def test_without_a_token_every_call_except_health_is_rejected(server):
    other_methods = ["/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "/no.such/Method"]
    for method in METHOD_PATHS + other_methods:
        for metadata in ([], [("authorization", "Bearer guess")]):
            call = server.channel.stream_stream(method)(iter([b""]), metadata=metadata)
            assert call.code() == grpc.StatusCode.UNAUTHENTICATED, method
    check = health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest())
    assert check.status == health_pb2.HealthCheckResponse.SERVING


def test_a_named_token_has_its_roles_and_its_name_in_the_log_until_revoked(server, footage):
    tokens = TokenRegistry(server.store)
    with (
        server.open_archive(tokens.add_token("ann", ["search"])) as ann,
        server.open_archive(tokens.add_token("bo", ["audit"])) as bo,
    ):
        ann.search(text="cat")
        assert bo.log()[-1].user == "ann"
        for forbidden_call in (
            ann.log,
            bo.sightings,
            lambda: ann.index(footage),
            lambda: ann.forget(footage),
        ):
            with pytest.raises(ForbiddenError, match="lacks the role"):
                forbidden_call()
        tokens.revoke_token("ann")
        with pytest.raises(UnauthenticatedError):
            ann.sightings()


def test_revoking_a_token_ends_its_upload(server):
    tokens = TokenRegistry(server.store)
    metadata = [("authorization", f"Bearer {tokens.add_token('uploader', ['index'])}")]
    upload_directory = server.store / UPLOADS_DIRECTORY_NAME
    earlier_uploads = set(upload_directory.iterdir())

    def generate_requests():
        yield index_pb2.UploadRequest(header={"path": "a.mp4", "size": 2})
        yield index_pb2.UploadRequest(chunk=b"a")
        wait_until(lambda: set(upload_directory.iterdir()) - earlier_uploads)
        tokens.revoke_token("uploader")
        yield index_pb2.UploadRequest(chunk=b"b")

    call = server.index.Upload.future(generate_requests(), metadata=metadata)
    assert call.code() == grpc.StatusCode.UNAUTHENTICATED
    assert set(upload_directory.iterdir()) <= earlier_uploads


def test_store_files_are_private_and_the_token_is_not_in_the_table_or_the_log(server):
    assert not any(path.stat().st_mode & 0o077 for path in [server.store, *server.store.iterdir()])
    assert server.token not in (server.store / "tokens.json").read_text() + server.log.read_text()


def test_the_whole_process_tree_listens_on_loopback_only(server):
    listening = set()
    for process in server.list_processes():
        listening |= list_listening_addresses(process)
    assert int(server.address.split(":")[1]) in {address.port for address in listening}
    assert len(listening) > 10
    assert {address.ip for address in listening} <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_the_command_reaches_a_server_with_the_token_in_the_environment(server, monkeypatch):
    command = [
        sys.executable,
        "-m",
        "passerby",
        "search",
        "--text",
        "a cat",
        "--server",
        server.address,
        "--json",
    ]
    assert "token is missing" in subprocess.run(command, capture_output=True, text=True, check=False).stderr
    monkeypatch.setenv("PASSERBY_TOKEN", server.token)
    assert json.loads(subprocess.check_output(command).splitlines()[0])["sighting"]["label"] == "cat"


def test_a_second_server_on_the_store_exits_with_the_first_servers_address(server):
    command = [sys.executable, "-m", "passerby", "serve", "--store", server.store]
    completed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert completed.returncode == 1
    assert f"already being served at {server.address}" in completed.stderr


def test_clients_search_through_the_tls_proxy(server, proxy):
    with passerby.connect(proxy.address, token=server.token, ca=proxy.certificate) as archive:
        assert archive.search(text="a cat")[0].sighting.label == "cat"
        with pytest.raises(passerby.Refused):
            archive.search(text="a man")
    headers = {"authorization": f"Bearer {server.token}", "origin": proxy.page_url}
    response = urllib3.PoolManager(ca_certs=proxy.certificate).request(
        "POST", f"{proxy.page_url}/api/Search/Search", json={"text": "a cat"}, headers=headers
    )
    assert response.json()["hits"][0]["sighting"]["label"] == "cat"


def test_grpcurl_lists_the_services_and_searches(server, proxy):
    for address, transport in (
        (server.address, ["-plaintext"]),
        (proxy.address, ["-cacert", proxy.certificate]),
    ):
        grpcurl = [require_executable("grpcurl"), *transport, "-H", f"authorization: Bearer {server.token}"]
        assert {b"passerby.v1.Search", b"passerby.v1.Index"} <= set(
            subprocess.check_output([*grpcurl, address, "list"]).split()
        )
        response = subprocess.check_output(
            [*grpcurl, "-d", '{"text": "a cat"}', address, "passerby.v1.Search/Search"]
        )
        assert json.loads(response)["hits"][0]["sighting"]["label"] == "cat"
