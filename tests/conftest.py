"""Fixtures and hooks for all tests."""

import os
import shutil

import pytest
from hypothesis import settings

import passerby
from passerby.sample import write_sample
from passerby.services.embedding.clip import MODEL as CLIP_MODEL
from passerby.services.embedding.clip import Clip
from passerby.services.embedding.siglip import Siglip
from passerby.services.perception.detectors.detr import Detr
from servers import Server
from synthetic_datasets import write_figures

settings.register_profile("seeded", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With CI=true, a test that skips for a missing program or privilege fails."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        _, _, reason = report.longrepr
        if reason.endswith(("is not installed", "are not allowed here")):
            report.outcome = "failed"
            report.longrepr = f"this test must run with CI=true: {reason}"
    return report


@pytest.fixture(scope="session")
def clip():
    return Clip(CLIP_MODEL, "cpu")


@pytest.fixture(scope="session")
def siglip():
    return Siglip("cpu")


@pytest.fixture(scope="session")
def detr():
    return Detr("cpu")


@pytest.fixture(autouse=True)
def no_user_settings(monkeypatch):
    """Hide the environment variables that would change the defaults."""
    for variable in ("PASSERBY_STORE", "PASSERBY_CONFIG", "PASSERBY_TOKEN", "PASSERBY_CA"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="session")
def footage(tmp_path_factory):
    """A directory with the sample: one video and two photos."""
    directory = tmp_path_factory.mktemp("case") / "footage"
    write_sample(directory)
    return directory


@pytest.fixture(scope="session")
def indexed(footage):
    """The directory of a store that holds the sample. Tests must not modify it: use `store`."""
    with passerby.open(footage.parent / "store") as archive:
        assert [outcome.status for outcome in archive.index(footage)] == ["indexed"] * 3
    return footage.parent / "store"


@pytest.fixture
def store(indexed, tmp_path):
    """A copy of a store that holds the sample."""
    return shutil.copytree(indexed, tmp_path / "store")


@pytest.fixture
def clip_path(footage):
    """The sample's video."""
    return next(footage.glob("*.mp4"))


@pytest.fixture(scope="session")
def figures(shared_directory):
    """A directory for each of 16 drawn people, with one image from each of three cameras."""
    return write_figures(shared_directory / "figures", 16, 3)


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """A result cache for all tests, so that each image is embedded only once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    """A directory that both the tests and `running_server` can read."""
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="session")
def running_server(footage, shared_directory, indexed, tmp_path_factory):
    """A real `passerby serve` that may read `footage` and `shared_directory`. Other files are uploaded."""
    with Server(
        tmp_path_factory.mktemp("served"),
        roots=[footage, shared_directory],
        upload_limit_mb=5,
        most_searches=2,
    ) as server:
        yield server


@pytest.fixture
def server(running_server, footage):
    """`running_server`, with its store reset to contain only the sample."""
    with running_server.open_archive() as archive:
        sources = archive.sources()
        extra_source_ids = [source.id for source in sources if not source.path.startswith(str(footage))]
        if extra_source_ids:
            archive.forget(extra_source_ids)
        if len(sources) - len(extra_source_ids) != 3:
            archive.index(footage)
        archive.set_clock("cam1", 0)
    return running_server


@pytest.fixture(params=["open", "connect"])
def archive(request, store):
    """The indexed sample, once in this process and once through a real server."""
    if request.param == "open":
        with passerby.open(store) as archive:
            yield archive
    else:
        with request.getfixturevalue("server").open_archive() as archive:
            yield archive
