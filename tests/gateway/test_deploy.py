"""The cluster configuration files, and the addresses on which the gateway listens."""

import sys
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
import yaml

from passerby import UsageError
from passerby.services.gateway.grpc_server import GrpcServer
from passerby.services.gateway.settings import ServedSettings, ServeSettings
from servers import find_free_port, list_listening_addresses, run_offline

ROOT = Path(__file__).parents[2]

VALIDATION_SCRIPT = """
import sys, yaml
from pathlib import Path
from pkgutil import resolve_name
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

root = Path(sys.argv[1])
validate_config(prepare_config(yaml.safe_load((root / "ray_cluster.yaml").read_text())))
service = next(yaml.safe_load_all((root / "deploy/rayservice.yaml").read_text()))
for text in ((root / "deploy/serve.yaml").read_text(), service["spec"]["serveConfigV2"]):
    (application,) = ServeDeploySchema.model_validate(yaml.safe_load(text)).applications
    application.args["serve"]["roots"] = [root]
    resolve_name(application.import_path)(application.args)
"""


def test_the_cluster_and_serve_files_pass_rays_validation_and_build_the_application():
    run_offline(sys.executable, "-c", VALIDATION_SCRIPT, ROOT)


def test_every_worker_group_scales_from_zero():
    groups = yaml.safe_load((ROOT / "ray_cluster.yaml").read_text())["available_node_types"]
    assert [groups[name]["min_workers"] for name in ("cpu", "gpu")] == [0, 0]


def test_no_setting_opens_the_service_without_the_proxy(tmp_path):
    """Start the gateway's listeners, without Ray, with a non-default value for every `[serve]` key."""
    ports = {key: find_free_port() for key in ("port", "web_port", "metrics_port")}
    settings = ServeSettings(
        **ports,
        **{key: {"max_replicas": 5} for key in ("perception", "examples", "embedding", "scene_graph")},
        web_hosts=["archive.invalid"],
        roots=[tmp_path],
        uploads=tmp_path,
        keep_uploads=tmp_path,
        upload_limit_mb=1,
        most_searches=1,
        scale_up_after=0,
        scale_down_after=0,
    )
    assert settings.model_fields_set == set(ServeSettings.model_fields), "give each new key a value above"
    replica = Mock()
    replica.with_timeout.return_value.call_method.return_value = (0, 0.0)
    addresses_before = list_listening_addresses(psutil.Process())
    with closing(GrpcServer(tmp_path, tmp_path / "uploads", settings, replica, replica, Mock())):
        addresses = list_listening_addresses(psutil.Process()) - addresses_before
    assert {address.port for address in addresses} == set(ports.values())
    assert {address.ip for address in addresses} <= {"127.0.0.1", "::ffff:127.0.0.1"}


def test_host_is_not_a_setting():
    with pytest.raises(UsageError, match="host"):
        ServedSettings.from_file(serve={"host": "0.0.0.0"})
