"""Scripts that start and stop Ray, each in a network namespace that has only loopback."""

import re
import sys

import pytest

from servers import require_executable, run_offline

IP_ADDRESS_PATTERN = re.compile(r'(?:inet_addr\(|AF_INET6, )"(.*?)"')


def test_a_job_resumes_after_a_restart_and_only_loopback_is_addressed(indexed, tmp_path):
    syscall_filter = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace_command = [
        require_executable("strace"),
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-s0",
        "-e",
        syscall_filter,
        "-o",
        tmp_path / "trace",
    ]
    run_offline(
        *strace_command, "env", "-u", "HF_HUB_OFFLINE", sys.executable, "-m", "gateway.offline_run", tmp_path
    )
    lines = (tmp_path / "trace").read_text().splitlines()
    matches = [IP_ADDRESS_PATTERN.search(line) for line in lines]
    ip_calls = [(match.string, match[1]) for match in matches if match]
    assert len(ip_calls) > 50
    assert not [line for line, address in ip_calls if address not in {"127.0.0.1", "::ffff:127.0.0.1", "::1"}]
    assert not [line for line, _ in ip_calls if "htons(53)" in line]


@pytest.mark.slow
def test_replicas_autoscale_and_a_killed_node_loses_no_sighting(indexed, tmp_path):
    run_offline(sys.executable, "-m", "gateway.cluster_run", tmp_path)
