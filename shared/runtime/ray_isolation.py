"""Confines Ray to this machine. By default it contacts other hosts and listens on every interface."""

import logging
import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import huggingface_hub.constants
import psutil

from passerby.shared.errors import UnavailableError
from passerby.shared.runtime import model_cache

LOOPBACK_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, this makes Ray use loopback instead of finding its address by a route to 8.8.8.8."""
_TOKEN = secrets.token_hex(32)
"""One token for the whole process, since Ray caches the first that it reads."""


def get_proxy_exemption() -> dict[str, str]:
    """Return a variable that exempts loopback from gRPC's HTTP proxy, as Ray's metrics exporters need."""
    # gRPC reads $no_proxy only where $no_grpc_proxy is unset, so the user's exemptions are carried over.
    user_hosts = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    hosts = [host for host in user_hosts.split(",") if host]
    hosts += [host for host in ("127.0.0.1", "localhost", "::1") if host not in hosts]
    return {"no_grpc_proxy": ",".join(hosts)}


def build_ray_environment(home: Path) -> dict[str, str]:
    """Return the variables that keep Ray on loopback, with the private directory `home` as $HOME."""
    # Only this file keeps Ray from probing the cloud providers' metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "HF_HOME": huggingface_hub.constants.HF_HOME,
        "PASSERBY_CACHE": str(model_cache.get_cache_directory()),
        "RAY_TMPDIR": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        **LOOPBACK_ENVIRONMENT,
        **get_proxy_exemption(),
        "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
        "RAY_AUTH_TOKEN": _TOKEN,
    }


@contextmanager
def isolate_ray() -> Iterator[None]:
    """Apply `build_ray_environment` to this process while open. Enter it before Ray is imported."""
    # A short path, since Ray's sockets go under it.
    with tempfile.TemporaryDirectory(prefix="pb", dir="/tmp", ignore_cleanup_errors=True) as home:
        variables = build_ray_environment(Path(home))
        previous_values = {key: os.environ[key] for key in variables if key in os.environ}
        os.environ.update(variables)
        try:
            yield
        finally:
            for key in variables:
                del os.environ[key]
            os.environ.update(previous_values)


@contextmanager
def open_ray_session(cluster: str | None, cores: int, quiet: bool = False) -> Iterator[None]:
    """Connect to `cluster`, or else start a private Ray on loopback with `cores` CPUs, while open."""
    with ExitStack() as stack:
        if not cluster:
            stack.enter_context(isolate_ray())
        else:
            os.environ.update(get_proxy_exemption())
            if cluster.startswith(("127.", "localhost:")):
                os.environ.update(LOOPBACK_ENVIRONMENT)
        os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # a stray call must never start an unconfined Ray
        import ray
        from ray._private import ray_constants

        if LOOPBACK_ENVIRONMENT.items() <= os.environ.items():
            ray_constants.ENABLE_RAY_CLUSTER = False  # Ray may have been imported before it was set
        if threading.current_thread() is threading.main_thread():  # Train and Tune replace the handler
            stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        init_options = (
            {} if cluster else {"num_cpus": cores, "include_dashboard": False, "object_store_memory": 2**27}
        )
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        try:
            ray.init(cluster or "local", logging_level=logging.ERROR, log_to_driver=not quiet, **init_options)
        except (ConnectionError, ValueError) as error:
            raise UnavailableError(f"cannot join the Ray cluster at {cluster}: {error}") from error
        stack.callback(_shut_down_ray)
        if signal.getsignal(signal.SIGTERM) is not sigterm_handler:  # Ray has replaced the handler
            signal.signal(signal.SIGTERM, sigterm_handler)
        yield


def _shut_down_ray() -> None:
    """Disconnect from Ray, and stop every process of a Ray that this process started.

    On a busy machine Ray kills its raylet before the raylet has stopped its agents, which then run for ever.
    """
    import ray

    descendants: list[psutil.Process] = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.name() == "raylet":
                descendants += child.children(recursive=True)
    ray.shutdown()
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
