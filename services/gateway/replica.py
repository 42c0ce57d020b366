"""Process setup that a replica runs at startup: its network interfaces, proxy use and priority."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

_BACKGROUND_NICENESS = 10


def confine_replica() -> None:
    """Make this replica listen on its node's address only: loopback, unless the cluster spans machines.

    Serve has "[::]" hard-coded, and opens the port just after the replica's constructor has run.
    """
    bypass_http_proxy()

    import ray
    from ray._common.network_utils import build_address
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    node_address = build_address(ray.util.get_node_ip_address(), 0)
    replica.add_port_to_grpc_server = lambda server, address: add_port(
        server, node_address if address == "[::]:0" else address
    )


def bypass_http_proxy() -> None:
    """Connect directly to other replicas, whatever $grpc_proxy, $https_proxy and $http_proxy say.

    Ray's other channels already do. The variables stay set, because model downloads need them.
    """
    from ray.serve._private.request_router import replica_wrapper

    create_channel = replica_wrapper.init_grpc_channel

    def create_direct_channel(address: str, options: Sequence[tuple[str, Any]] = (), **kwargs: Any) -> Any:
        return create_channel(address, [*options, ("grpc.enable_http_proxy", 0)], **kwargs)

    replica_wrapper.init_grpc_channel = create_direct_channel


def lower_process_priority() -> None:
    """Raise the niceness of every thread, so that searches get the CPU first. Linux sets it per thread."""
    with suppress(OSError):
        for thread_directory in Path("/proc/self/task").iterdir():
            os.setpriority(os.PRIO_PROCESS, int(thread_directory.name), _BACKGROUND_NICENESS)
