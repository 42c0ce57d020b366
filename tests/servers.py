"""Helpers that run a real `passerby serve`, or a command in an isolated network namespace."""

import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import grpc
import psutil
import pytest

import passerby
from passerby.v1 import audit_pb2_grpc, index_pb2_grpc, oversight_pb2_grpc, search_pb2_grpc

_CANDIDATE_PORTS = iter(range(24000, 32000))


def find_free_port():
    """Return a free port above Ray's worker ports and below the ephemeral range, so that it stays free."""
    for port in _CANDIDATE_PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def wait_until(condition, timeout_seconds=120):
    """Poll `condition`, and return its first truthy result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.2)
    return result


def require_executable(name):
    """Return the path of the program `name`, or skip the test if it is not installed."""
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def run_offline(*command):
    """Run `command` in a network namespace whose only interface is loopback, and return its output."""
    namespace_prefix = [
        require_executable("unshare"),
        "-rn",
        "sh",
        "-c",
        f'{require_executable("ip")} link set lo up && exec "$@"',
        "sh",
    ]
    if subprocess.run([*namespace_prefix, "true"], check=False).returncode:
        pytest.skip("network namespaces are not allowed here")
    completed = subprocess.run(
        [*namespace_prefix, *command], capture_output=True, text=True, cwd=Path(__file__).parent, timeout=900
    )
    assert completed.returncode == 0, completed.stderr[-4000:]
    return completed.stdout


def list_listening_addresses(process):
    """Return the local addresses of the listening TCP sockets and the UDP sockets of `process`."""
    statuses = (psutil.CONN_LISTEN, psutil.CONN_NONE)
    return {
        connection.laddr for connection in process.net_connections("inet") if connection.status in statuses
    }


class MockProxy:
    """A loopback port that records whether anything connected to it, and never answers."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def has_connection(self):
        return bool(select.select([self._listener], [], [], 0)[0])

    def close(self):
        self._listener.close()


class Server:
    """A `passerby serve` process with its store, log and configuration in `directory`.

    `arguments` are added to its command line, and `settings` to its `[serve]` table. It always runs with
    $grpc_proxy set to `proxy`, a mock that none of its channels may use.
    """

    def __init__(self, directory, *arguments, **settings):
        self.store = directory / "store"
        self.log = directory / "server.log"
        self.metrics_port = find_free_port()
        lines = [f"{key} = {json.dumps(value, default=str)}" for key, value in settings.items()]
        (directory / "serve.toml").write_text("\n".join(["[serve]", "port = 0", "web_port = 0", *lines]))
        self._command = [sys.executable, "-m", "passerby", "serve", "--store", self.store, *arguments]
        self._command += ["--config", directory / "serve.toml", "--metrics-port", str(self.metrics_port)]

    def __enter__(self):
        self.proxy = MockProxy()
        environment = os.environ | {"grpc_proxy": self.proxy.url, "no_grpc_proxy": "unused.invalid"}
        with self.log.open("w") as log:
            self.process = psutil.Popen(self._command, stdout=log, stderr=log, env=environment)
        try:
            wait_until(lambda: self.process.poll() is not None or "Serving at" in self.log.read_text(), 400)
            assert self.process.poll() is None, self.log.read_text()
        except BaseException:
            self.__exit__()
            raise
        self.address = json.loads((self.store / "server.json").read_text())["address"]
        self.page = re.search(r"http://127\S+", self.log.read_text())[0]
        self.token = (self.store / "token").read_text().strip()
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        self.search = search_pb2_grpc.SearchStub(self.channel)
        self.index = index_pb2_grpc.IndexStub(self.channel)
        self.oversight = oversight_pb2_grpc.OversightStub(self.channel)
        self.audit = audit_pb2_grpc.AuditStub(self.channel)
        self.metadata = [("authorization", f"Bearer {self.token}")]
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            self.process.wait(90)
        self.proxy.close()

    @contextmanager
    def stop_temporarily(self):
        """Stop the server for the block, and then start it again with the page on the same port."""
        config_path = self.store.parent / "serve.toml"
        web_port = self.page.rpartition(":")[2]
        config_path.write_text(config_path.read_text().replace("web_port = 0", f"web_port = {web_port}"))
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def open_archive(self, token=None):
        """Return an `Archive` that uses `token`, by default the owner's."""
        return passerby.connect(self.address, token=token or self.token)

    def list_processes(self):
        """Return the server process and all its descendants."""
        return [self.process, *self.process.children(recursive=True)]
