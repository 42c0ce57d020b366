"""The storage of uploads under `keep_uploads`."""

from pathlib import Path

import pytest

from passerby.services.gateway.index_servicer import _keep_upload


def test_an_upload_that_is_sent_again_is_kept_once(tmp_path):
    keep_directory = tmp_path / "kept"
    keep_directory.mkdir()
    kept_paths = []
    for content, name in ((b"one", "a.mp4"), (b"two", "a.mp4"), (b"one", "b.mp4"), (b"one", "a.mp4")):
        (tmp_path / "copy").write_bytes(content)
        kept_paths.append(_keep_upload(tmp_path / "copy", keep_directory, tmp_path / name))
    assert [path.read_bytes() for path in kept_paths] == [b"one", b"two", b"one", b"one"]
    assert [path.name for path in kept_paths] == ["a.mp4", "a.mp4", "b.mp4", "a.mp4"]
    assert {file for file in tmp_path.rglob("*") if file.is_file()} == set(kept_paths[:3])
    assert len(list(keep_directory.iterdir())) == 3


@pytest.mark.parametrize(
    ("client_path", "expected"),
    [
        ("/srv/nvr/frigate/2024-03-17/15/drive/30.00.mp4", "nvr/frigate/2024-03-17/15/drive/30.00.mp4"),
        ("/gate/a.mp4", "gate/a.mp4"),
        ("../../.cache/.a.mp4", "cache/a.mp4"),
        ("a.mp4", "a.mp4"),
    ],
)
def test_a_kept_upload_retains_its_last_directories(tmp_path, client_path, expected):
    (tmp_path / "copy").write_bytes(b"video")
    kept_path = _keep_upload(tmp_path / "copy", tmp_path, Path(client_path))
    assert kept_path.read_bytes() == b"video"
    assert kept_path.relative_to(tmp_path).parts[1:] == Path(expected).parts
