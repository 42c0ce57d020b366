"""Agreement between the protos, the RPC handlers, their roles and the backends. No server is started."""

import importlib
import inspect
import pickle
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import grpc
import pytest

from passerby.client import Client
from passerby.services.gateway.access import AuthInterceptor, get_declared_roles, require_role
from passerby.services.gateway.audit_servicer import AuditServicer
from passerby.services.gateway.grpc_server import SERVICE_NAMES
from passerby.services.gateway.index_servicer import IndexServicer
from passerby.services.gateway.served_retrieval import ServedRetrieval
from passerby.services.gateway.servicers import OversightServicer, RemoteRetrieval, SearchServicer
from passerby.services.gateway.tokens import ROLES, TokenRegistry
from passerby.services.retrieval.service import ArchiveBackend, RetrievalService

PROTO_FILES = sorted((Path(__file__).parents[2] / "protos/passerby/v1").glob("*.proto"))
PROTO_MODULES = [importlib.import_module(f"passerby.v1.{file.stem}_pb2") for file in PROTO_FILES]
SERVICES = [service for module in PROTO_MODULES for service in module.DESCRIPTOR.services_by_name.values()]
RPCS = [method for service in SERVICES for method in service.methods]
SERVICER_CLASSES = {
    "Search": SearchServicer,
    "Index": IndexServicer,
    "Oversight": OversightServicer,
    "Audit": AuditServicer,
}
SERVICE_ROLES = {"Search": "search", "Index": "index", "Oversight": "audit", "Audit": "audit"}
ROLE_EXCEPTIONS = {"ForgetSources": "admin", "SetClock": "admin", "SetRetention": "admin", "GetCaller": "any"}
ADDITIONAL_ROLES = {"ListFolder": ("audit",)}
BACKEND_METHOD_NAMES = [name for name in vars(ArchiveBackend) if not name.startswith("_")]


def test_the_server_lists_every_service_in_the_protos():
    assert {service.full_name for service in SERVICES} == set(SERVICE_NAMES)


@pytest.mark.parametrize("rpc", RPCS, ids=lambda rpc: rpc.full_name)
def test_every_rpc_has_a_handler_that_declares_the_documented_role(rpc):
    service_name = rpc.containing_service.name
    handler = getattr(SERVICER_CLASSES[service_name], rpc.name)
    assert inspect.isgeneratorfunction(handler) == rpc.server_streaming
    expected_roles = (ROLE_EXCEPTIONS.get(rpc.name, SERVICE_ROLES[service_name]),)
    assert get_declared_roles(handler) == expected_roles + ADDITIONAL_ROLES.get(rpc.name, ())


@pytest.mark.parametrize(
    ("declared_role", "expected_roles"),
    [("search", {"search", "admin"}), ("admin", {"admin"}), ("any", set(ROLES)), (None, {"admin"})],
)
def test_the_interceptor_enforces_the_declared_role_and_defaults_to_admin(
    tmp_path, declared_role, expected_roles
):
    def handle_request(request, context):
        return "response"

    if declared_role:
        handle_request = require_role(declared_role)(handle_request)
    tokens = TokenRegistry(tmp_path)
    accepted_roles = set()
    for role in ROLES:
        metadata = [("authorization", f"Bearer {tokens.add_token(role, [role])}")]
        details = SimpleNamespace(method="/passerby.v1.Search/Search", invocation_metadata=metadata)
        handler = AuthInterceptor(tokens).intercept_service(
            lambda _: grpc.unary_unary_rpc_method_handler(handle_request), details
        )
        context = Mock()
        if (handler.unary_unary or handler.stream_stream)(None, context) == "response":
            accepted_roles.add(role)
        else:
            assert context.abort_with_status.call_args.args[0].code == grpc.StatusCode.PERMISSION_DENIED
    assert accepted_roles == expected_roles


@pytest.mark.parametrize("backend_class", [RetrievalService, RemoteRetrieval, Client])
def test_every_backend_implements_every_protocol_method(backend_class):
    assert "search_sightings" in BACKEND_METHOD_NAMES
    assert set(BACKEND_METHOD_NAMES) <= set(vars(backend_class))


@pytest.mark.parametrize("method_name", BACKEND_METHOD_NAMES)
def test_the_proxy_forwards_to_the_picklable_served_method_of_the_same_name(method_name):
    """`ServedRetrieval` overrides some methods, and naming those of its base class would skip its checks."""
    client = Mock()
    getattr(RemoteRetrieval(client), method_name)("argument", keyword=1)
    expected_method = getattr(ServedRetrieval, method_name)
    client.call_method.assert_called_once_with(expected_method, "argument", keyword=1)
    assert pickle.loads(pickle.dumps(expected_method)) is expected_method
