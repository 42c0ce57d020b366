"""Paths that the Python API takes, and when it creates a store."""

from importlib import metadata

import pytest

import passerby
from passerby.services.gateway.settings import ServedSettings


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The home directory. The working directory is an empty one beside it."""
    for name in ("home", "cwd"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "cwd")
    return tmp_path / "home"


def test_a_tilde_is_expanded_in_the_store_the_config_and_the_settings(home, tmp_path):
    (home / "settings.toml").write_text("views = 2")
    passerby.open("~/case", create=True, config="~/settings.toml").close()
    assert (home / "case/catalogue.sqlite").exists()
    assert not any((tmp_path / "cwd").iterdir())

    settings = ServedSettings.from_file(
        embedder="local-dir:~/clip",
        segmenter="~/sam.pth",
        grounding_dino={"vocabulary": ["parcel"], "model": "~/dino"},
        serve={"roots": ["~"], "uploads": "~/uploads", "keep_uploads": "~/case"},
    )
    assert settings.embedder == f"local-dir:{home}/clip"
    assert settings.segmenter == f"{home}/sam.pth"
    assert settings.grounding_dino.model == f"{home}/dino"
    assert settings.serve.readable_directories == (home, home / "case")
    assert settings.serve.uploads == home / "uploads"


def test_a_store_under_a_directory_named_tilde_still_opens(home, tmp_path):
    with passerby.open(tmp_path / "cwd/~/case") as archive:
        archive.set_retention(30)
    with passerby.open("~/case") as archive:
        assert archive.retention() == 30
    assert not any(home.iterdir())


@pytest.mark.parametrize("path", ["", None, 7, b"store", "a\0b"])
def test_an_invalid_store_path_is_a_usage_error(path):
    with pytest.raises(passerby.UsageError, match="store"):
        passerby.open(path)


@pytest.mark.parametrize("name", ["typo/store", "."])
def test_only_a_write_creates_a_store(tmp_path, name):
    with passerby.open(tmp_path / name) as archive:
        for read in (
            lambda: archive.search(text="van"),
            lambda: archive.forget("a.mp4"),
            lambda: archive.set_retention(30, dry_run=True),
            archive.sightings,
            archive.sources,
            archive.overview,
            archive.log,
            archive.check,
        ):
            with pytest.raises(passerby.StoreError, match="there is no store"):
                read()
        with pytest.raises(passerby.UsageError, match="Mars/Olympus"):
            archive.index("a.mp4", timezone="Mars/Olympus")
        assert not any(tmp_path.iterdir())

        archive.index([])
        assert archive.sources() == []
    assert (tmp_path / name / "catalogue.sqlite").exists()


def test_the_version_is_that_of_the_distribution():
    assert passerby.__version__ == metadata.version("passerby")
