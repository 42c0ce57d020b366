"""The TLS proxy in front of the running server."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from servers import find_free_port, require_executable, wait_until


class TlsProxy(NamedTuple):
    address: str
    certificate: Path
    page_url: str


@pytest.fixture
def proxy(server, tmp_path):
    """Run deploy/nginx.conf on loopback and with temporary paths. Yield its `TlsProxy`."""
    port = find_free_port()
    page_port = find_free_port()
    certificate = tmp_path / "tls.crt"
    subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    files = ["-keyout", tmp_path / "tls.key", "-out", certificate]
    subprocess.run(
        [require_executable("openssl"), "req", "-x509", "-nodes", "-newkey", "rsa:2048", *subject, *files],
        check=True,
    )
    config = (Path(__file__).parents[2] / "deploy/nginx.conf").read_text()
    replacements = {"listen 9443": f"listen 127.0.0.1:{port}", "127.0.0.1:9000": server.address}
    replacements |= {"listen 8443": f"listen 127.0.0.1:{page_port}", "http://127.0.0.1:8000": server.page}
    for old, new in replacements.items():
        config = config.replace(old, new)
    (tmp_path / "nginx.conf").write_text(
        config.replace("/tmp/", f"{tmp_path}/").replace("/etc/passerby/tls", str(tmp_path))
    )
    with psutil.Popen([require_executable("nginx"), "-c", tmp_path / "nginx.conf", "-e", "stderr"]) as nginx:
        try:
            wait_until(nginx.net_connections, 10)
            yield TlsProxy(f"localhost:{port}", certificate, f"https://localhost:{page_port}")
        finally:
            nginx.terminate()
