"""Behavior specific to a server: statuses, paging, uploads, jobs and metrics. See also test_archive.py."""

import io
import tempfile
import urllib.request
from pathlib import Path

import grpc
import pytest
from grpc import StatusCode
from PIL import Image

import passerby
from passerby.shared.images import to_jpeg
from passerby.shared.rpc import serialization
from passerby.v1 import index_pb2, search_pb2
from scenes import CAT, CUP, save_image, write_test_video
from servers import wait_until


def call_expecting_error(server, method, request, **options):
    """Call `method`, which must fail without a traceback, and return its status code and message."""
    with pytest.raises(grpc.RpcError) as caught:
        method(request, metadata=server.metadata, **options)
    assert "Traceback" not in caught.value.details()
    return caught.value.code(), caught.value.details()


def build_upload(size, *chunks):
    """Return the requests of an upload that declares `size` bytes and sends `chunks`."""
    header = index_pb2.UploadRequest(header={"path": "/phone/a.jpg", "size": size})
    return iter([header, *(index_pb2.UploadRequest(chunk=chunk) for chunk in chunks)])


def test_the_same_footage_gives_the_same_sightings_and_hits_as_in_process(server, store):
    with passerby.open(store) as local, server.open_archive() as remote:
        assert remote.sightings() == local.sightings()
        assert remote.sources() == local.sources()
        assert remote.search(CAT) == local.search(CAT)
        view_id = local.sightings()[0].views[0].id
        assert remote.thumbnail(view_id) == local.thumbnail(view_id)


def test_a_local_command_on_a_served_store_goes_through_the_server(server, tmp_path):
    with passerby.open(server.store) as archive:
        assert archive.index(save_image(tmp_path / "a.png", CUP))[0].status == "indexed"
        archive.search(text="cup")
        assert archive.log()[-1].user == "owner"
    with pytest.raises(passerby.UsageError, match="being served"):
        passerby.open(server.store, profile="paper")


def test_a_refusal_has_its_own_code_and_reason(server):
    with pytest.raises(grpc.RpcError) as caught:
        server.search.Search(search_pb2.SearchRequest(text="a tall man"), metadata=server.metadata)
    assert caught.value.code() == StatusCode.FAILED_PRECONDITION
    assert isinstance(serialization.status_to_error(caught.value, ""), passerby.Refused)


def test_bad_requests_get_their_status_and_a_plain_message(server, footage):
    huge_png = io.BytesIO()
    Image.new("1", (9000, 9000)).save(huge_png, "PNG")
    search = server.search
    index = server.index
    invalid = StatusCode.INVALID_ARGUMENT
    for method, request, expected_code, expected_text in [
        (search.Search, search_pb2.SearchRequest(examples=[{"photo": b"junk"}]), invalid, "not a photo"),
        (
            search.Search,
            search_pb2.SearchRequest(examples=[{"photo": huge_png.getvalue()}]),
            invalid,
            "too large",
        ),
        (
            search.Search,
            search_pb2.SearchRequest(examples=[{"photo": to_jpeg(CAT), "box": [1]}]),
            invalid,
            "four",
        ),
        (search.Search, search_pb2.SearchRequest(), invalid, "exactly one of"),
        (search.ListSightings, search_pb2.ListSightingsRequest(page_token="é!"), invalid, "page token"),
        (
            search.ListSightings,
            search_pb2.ListSightingsRequest(scope={"after": {"seconds": 2**60}}),
            invalid,
            "range",
        ),
        (search.GetSighting, search_pb2.GetSightingRequest(id="x"), StatusCode.NOT_FOUND, "no sighting"),
        (index.GetJob, index_pb2.JobRequest(id="x"), StatusCode.NOT_FOUND, "no job"),
        (
            index.IndexPaths,
            index_pb2.IndexPathsRequest(paths=[f"{footage}/.."]),
            StatusCode.PERMISSION_DENIED,
            "outside",
        ),
        (index.Upload, build_upload(6_000_000), StatusCode.RESOURCE_EXHAUSTED, "limit of 5 MB"),
        (index.Upload, build_upload(10, b"12345"), invalid, "cut short"),
        (index.Upload, build_upload(3, b"12345"), invalid, "longer"),
        (index.Upload, iter([]), invalid, "header"),
    ]:
        code, details = call_expecting_error(server, method, request)
        assert code == expected_code, details
        assert expected_text in details
    assert not any((server.store / "passerby-uploads").iterdir())


def test_a_link_to_a_file_outside_the_roots_is_rejected(server, footage, tmp_path):
    with tempfile.TemporaryDirectory(dir=footage) as directory, server.open_archive() as archive:
        (Path(directory) / "link.png").symlink_to(save_image(tmp_path / "private.png", CUP))
        (outcome,) = archive.index(directory)
    assert outcome.status == "failed"
    assert "outside" in outcome.reason


def test_an_upload_is_recorded_under_its_client_path_and_no_copy_is_kept(server, tmp_path):
    photo = save_image(tmp_path / "gate" / "cam7_20240101_120000.png", CUP)
    with server.open_archive() as archive:
        (outcome,) = archive.index(photo)
        (sighting,) = archive.sightings(source=outcome.source_id)
        assert (sighting.source, sighting.camera, sighting.clock_start.year) == (str(photo), "cam7", 2024)
        wait_until(lambda: not any((server.store / "passerby-uploads").iterdir()), 5)
        archive.forget(photo)
    assert not any(b"cam7_" in file.read_bytes() for file in server.store.rglob("*") if file.is_file())


def test_pages_list_each_item_once_and_a_token_is_invalid_with_other_filters(server):
    request = search_pb2.ListSightingsRequest(page_size=2)
    ids = []
    while True:
        page = server.search.ListSightings(request, metadata=server.metadata)
        ids += [sighting.id for sighting in page.sightings]
        if not page.next_page_token:
            break
        request.page_token = page.next_page_token
    with server.open_archive() as archive:
        assert ids == sorted(sighting.id for sighting in archive.sightings())
    request.scope.label = "cat"
    assert (
        call_expecting_error(server, server.search.ListSightings, request)[0] == StatusCode.INVALID_ARGUMENT
    )


def test_a_slow_call_fails_at_its_deadline(server):
    request = search_pb2.SearchRequest(examples=[{"photo": to_jpeg(CAT)}])
    assert (
        call_expecting_error(server, server.search.Search, request, timeout=0.02)[0]
        == StatusCode.DEADLINE_EXCEEDED
    )


def test_searches_over_the_limit_are_rejected(server):
    request = search_pb2.SearchRequest(examples=[{"photo": to_jpeg(CAT)}])
    calls = [server.search.Search.future(request, metadata=server.metadata) for _ in range(8)]
    assert {call.code() for call in calls} == {StatusCode.OK, StatusCode.RESOURCE_EXHAUSTED}


def test_ctrl_c_cancels_the_job_and_nothing_of_its_file_is_stored(server, tmp_path):
    def raise_interrupt(progress):
        if progress.done > 0:
            raise KeyboardInterrupt

    video = write_test_video(tmp_path / "a.mp4", 40, (CAT, lambda t: (100 * t % 400, 100)))
    with server.open_archive() as archive:
        with pytest.raises(KeyboardInterrupt):
            archive.index(video, progress=raise_interrupt)
        wait_until(lambda: read_metrics(server)["passerby_queued_files"] == 0, 20)
        assert len(archive.sources()) == 3
    jobs = server.index.ListJobs(index_pb2.ListJobsRequest(), metadata=server.metadata).jobs
    assert [job.files_finished for job in jobs if job.state == "cancelled"] == [0]


def read_metrics(server):
    """Return the server's Prometheus samples by name."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{server.metrics_port}/metrics") as response:
        lines = response.read().decode().splitlines()
    samples = [line.split() for line in lines if not line.startswith("#")]
    return {name: float(value) for name, value in samples}


def test_metrics_count_footage_searches_and_refusals(server):
    before = read_metrics(server)
    with server.open_archive() as archive, pytest.raises(passerby.Refused):
        archive.search(text="a woman")
    after = read_metrics(server)
    for name in ("passerby_refusals_total", "passerby_search_seconds_count"):
        assert after[name] - before[name] == 1, name
    assert after["passerby_footage_seconds_total"] >= 11.9
