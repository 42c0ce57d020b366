"""Audits, descriptions and anonymization through a running server."""

import json

import grpc
import pytest

import passerby
from passerby import audit
from passerby.descriptions import describe
from passerby.shared.errors import ForbiddenError
from passerby.shared.images import FILL_GREY
from passerby.shared.media.photo import read_photo
from passerby.v1 import audit_pb2
from scenes import WOMAN, save_image
from servers import wait_until
from synthetic_datasets import write_figures, write_graphs


@pytest.fixture
def server_options(server, monkeypatch):
    """The keyword arguments that make an audit run on `server`."""
    monkeypatch.setenv("PASSERBY_TOKEN", server.token)
    return {"server": server.address}


def list_audits(server):
    return server.audit.ListAudits(audit_pb2.ListAuditsRequest(), metadata=server.metadata).audits


def get_attack_values(report, key):
    return [attack[key] for attack in report["attacks"]]


def test_remote_audit_equals_local_audit(server_options, figures, shared_directory, tmp_path):
    options = {
        "graphs": write_graphs(shared_directory / "g.csv", range(1, 17), range(3)),
        "minutes": 0,
        "out": tmp_path,
    }
    stages = []
    remote_report = audit.dataset(
        figures, **options, **server_options, progress=lambda stage, _: stages.append(stage)
    )
    local_report = audit.dataset(figures, **options)
    assert get_attack_values(remote_report, "name") == get_attack_values(local_report, "name")
    expected_maps = get_attack_values(local_report, "map")
    assert get_attack_values(remote_report, "map") == pytest.approx(expected_maps, abs=0.01)
    assert len(set(stages)) > 2


def test_audit_describes_people_through_the_scene_graph_deployment(
    server, server_options, shared_directory, tmp_path
):
    (description,) = describe(save_image(shared_directory / "stills/a.png", WOMAN), **server_options)
    assert '"orange"' in description.graph.to_json()
    report = audit.dataset(shared_directory / "stills", out=tmp_path, **server_options)
    assert report["singled_out"]["described"] == 1
    assert any("scene_graph" in "".join(process.cmdline()) for process in server.list_processes())


def test_errors_keep_their_type_and_paths_must_be_under_the_roots(server_options, shared_directory, tmp_path):
    one_image_per_person = write_figures(shared_directory / "singles", 3, 1)
    with pytest.raises(passerby.BadInputError, match="no person has a second image"):
        audit.dataset(one_image_per_person, out=tmp_path, **server_options)

    outside_dataset = write_figures(tmp_path / "outside", 2, 2)
    with pytest.raises(ForbiddenError):
        audit.dataset(outside_dataset, out=tmp_path, **server_options)
    with pytest.raises(ForbiddenError):
        audit.model(tmp_path, out=tmp_path, **server_options)

    rows = [f"{path},{path.parent.name}\n" for path in outside_dataset.glob("*/*")]
    label_table = shared_directory / "l.csv"
    label_table.write_text("file,id\n" + "".join(rows))
    with pytest.raises(passerby.BadInputError, match="outside the directories"):
        audit.dataset(label_table, out=tmp_path, **server_options)


def test_cancelled_audit_stops_and_leaves_no_data_about_people(server, figures):
    metadata = server.metadata
    start_request = audit_pb2.StartAuditRequest(model={"model": "clip", "people": str(figures)})
    job_id = server.audit.StartAudit(start_request, metadata=metadata).id
    job_request = audit_pb2.AuditRequest(id=job_id)
    wait_until(lambda: "Embedding" in server.audit.GetAudit(job_request, metadata=metadata).stage)

    assert server.audit.CancelAudit(job_request, metadata=metadata).state == "cancelled"
    job_directory = server.store / "passerby-audits" / job_id
    wait_until(lambda: [file.name for file in job_directory.iterdir()] == ["request.json"], 30)
    assert job_id in [job.id for job in list_audits(server)]

    server.audit.DeleteAudit(job_request, metadata=metadata)
    with pytest.raises(grpc.RpcError, match="no audit"):
        server.audit.GetReport(job_request, metadata=metadata)
    assert not job_directory.exists()


def test_server_anonymizes_under_its_roots_and_returns_no_image(
    server, server_options, shared_directory, tmp_path
):
    photo = save_image(shared_directory / "portraits/a.png", WOMAN)
    output_directory = shared_directory / "anonymized"
    options = {"treatment": "box", "also": ["cat"], "targets": "people", "style": "fill", "export": "coco"}
    report = audit.anonymize(
        photo, out=output_directory, reason="case 7", start=1, end=2, **options, **server_options
    )
    log = (output_directory / "redaction-log.html").read_text()
    assert all(expected in log for expected in ("case 7", "--start 1.0", "--end 2.0"))
    assert f"<td>{list_audits(server)[-1].user}</td>" in log
    assert (report["targets"], report["style"]) == (["people"], "fill")
    assert json.loads((output_directory / "regions.coco.json").read_text())["annotations"]
    assert report["files"] == json.loads((output_directory / "report.json").read_text())["files"]
    assert (read_photo(output_directory / "files/a.png").image[40:200, 40:140] == FILL_GREY).all()

    job_request = audit_pb2.AuditRequest(id=list_audits(server)[-1].id)
    assert b"<img" not in server.audit.GetReport(job_request, metadata=server.metadata).html
    with pytest.raises(ForbiddenError):
        audit.anonymize(photo, out=tmp_path / "out", **server_options)
