"""Indexing and anonymizing real-world inputs: many formats, large images and cluttered directories."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import passerby
from formats import PHOTOS, VIDEOS, write_still_video
from passerby import audit
from passerby.sample import create_background, paste_image
from passerby.services.audit.exposure import ReconstructedFrame
from passerby.shared import geometry
from passerby.shared.images import FILL_GREY, resize_image
from passerby.shared.media.photo import Photo
from passerby.shared.media.reading import open_media
from scenes import CAT, CUP, WOMAN, save_image

SCENE = paste_image(paste_image(create_background(), WOMAN, 40, 60), CAT, 420, 200)
WOMAN_BOX = np.array([70, 75, 190, 310])
CAT_BOX = np.array([420, 200, 600, 320])


def assert_only_the_cat_is_stored(archive, file, size=(640, 360), scale=1.0, left=0):
    """Assert that the views of `file` include the cat and no pixel of the woman.

    The image has `size`, and contains `SCENE` enlarged by `scale` and shifted right by `left` pixels.
    """
    offset = [left, 0, left, 0]
    woman_box = scale * WOMAN_BOX + offset
    cat_box = scale * CAT_BOX + offset
    views = [view for sighting in archive.sightings(source=file) for view in sighting.views]
    view_boxes = geometry.to_boxes([view.box for view in views])
    assert geometry.compute_iou(cat_box, view_boxes).max(initial=0) > 0.6, file.name
    frame = ReconstructedFrame.from_views([(view.box, archive.thumbnail(view.id)) for view in views], size)
    assert not frame.visible_mask[geometry.to_slices(woman_box)].any(), file.name


def test_every_file_format_is_indexed_searched_and_anonymized_alike(tmp_path):
    directory = tmp_path / "in"
    directory.mkdir()
    for index, (name, write_file) in enumerate((VIDEOS | PHOTOS).items()):
        write_file(directory / name, paste_image(SCENE, np.full((2, 2, 3), index, np.uint8), 0, 0))
    night = np.dstack([SCENE.mean(2) // 4] * 3).astype(np.uint8)
    write_still_video(directory / "night.mkv", night, codec="ffv1", pixel_format="gray")
    with passerby.open(tmp_path / "store") as archive:
        for outcome in archive.index(directory):
            assert outcome.status == "indexed", outcome
            assert_only_the_cat_is_stored(archive, directory / outcome.path)
        for name, at in (("turned-90.mp4", 1), ("recorder.dav", 1), ("orientation-6.jpg", None)):
            assert archive.search(directory / name, box=CAT_BOX, at=at)[0].strong
            with pytest.raises(passerby.Refused):
                archive.search(directory / name, box=WOMAN_BOX, at=at)
    for file in audit.anonymize(directory, out=tmp_path / "out", treatment="box")["files"]:
        assert file["status"] == "treated", file
        with open_media(tmp_path / "out/files" / file["output"]) as media:
            frames = [media] if isinstance(media, Photo) else list(media.decode_frames())
        if not isinstance(media, Photo):
            assert [frame.time for frame in frames] == pytest.approx(np.arange(30) / 10, abs=0.002), file
        for frame in frames:
            assert np.abs(frame.image[geometry.to_slices(WOMAN_BOX)].astype(int) - FILL_GREY).max() < 24, file
        if "night" not in file["file"]:
            cat_region = np.s_[210:310, 430:590]
            assert np.abs(frames[-1].image[cat_region].astype(int) - SCENE[cat_region]).mean() < 12, file


def test_a_photo_of_fifty_megapixels_and_a_panorama_give_the_same_object(tmp_path):
    large_size = (9472, 5328)
    Image.fromarray(SCENE).resize(large_size, Image.Resampling.BILINEAR).save(tmp_path / "large.jpg")
    save_image(tmp_path / "wide.jpg", paste_image(np.tile(create_background(), (1, 8, 1)), SCENE, 2000, 0))
    with passerby.open(tmp_path / "store") as archive:
        archive.index([tmp_path / "large.jpg", tmp_path / "wide.jpg"])
        assert_only_the_cat_is_stored(archive, tmp_path / "large.jpg", large_size, scale=14.8)
        assert_only_the_cat_is_stored(archive, tmp_path / "wide.jpg", (5120, 360), left=2000)


def test_each_photo_is_indexed_once_despite_copies_symlink_loops_and_sidecar_files(tmp_path):
    save_image(tmp_path / 'a/it\'s "é" 影.png', CAT)
    save_image(tmp_path / 'b/it\'s "é" 影.png', CUP)
    shutil.copytree(tmp_path / "a", tmp_path / "c")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "a/self.xmp").symlink_to("self.xmp")
    for name in ("._cat.png", "Thumbs.db", "cat.xmp", "cat.srt", "list.m3u"):
        (tmp_path / "a" / name).write_text('1\n00:00:00,000 --> 00:00:01,000\nit\'s "é" 影.png\n')
    for expected in (["indexed"] * 2, []):
        with passerby.open(tmp_path / "store") as archive:
            outcomes = [outcome for outcome in archive.index(tmp_path) if outcome.status != "skipped"]
            assert [outcome.status for outcome in outcomes] == expected, outcomes
            assert sorted(sighting.label for sighting in archive.sightings()) == ["cat", "cup"]


def test_a_complete_file_replaces_its_partial_source_but_an_overwritten_file_does_not(tmp_path):
    complete_content = write_still_video(
        tmp_path / "a.mkv", resize_image(SCENE, (320, 180)), drift=3
    ).read_bytes()
    with passerby.open(tmp_path / "store") as archive:
        for content, status in (
            (complete_content[: len(complete_content) * 4 // 5], "partial"),
            (complete_content, "indexed"),
        ):
            (tmp_path / "a.mkv").write_bytes(content)
            archive.index(tmp_path / "a.mkv", camera=None if content is complete_content else "gate")
            assert [(source.status, source.camera) for source in archive.sources()] == [(status, "gate")]
        archive.index(write_still_video(tmp_path / "a.mkv", CUP, stamps=[0, 100]))
        assert len(archive.sources()) == 2


_OVERSIZED_INPUT_SCRIPT = """
import resource, struct, sys, zlib
from pathlib import Path
import av, pytest, passerby
from passerby.services.scene_graph.repair import parse_graph

def pack_chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

directory = Path(sys.argv[1])
for side in (16_000, 60_000):
    header = pack_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    pixels = pack_chunk(b"IDAT", zlib.compress(bytes(10**6)))
    (directory / f"{side}.png").write_bytes(b"\\x89PNG\\r\\n\\x1a\\n" + header + pixels)
sides = struct.pack("<HH", 16_000, 16_000)
(directory / "a.gif").write_bytes(b"GIF89a%b\\0\\0\\0,\\0\\0\\0\\0%b\\0\\2\\2D\\1\\0;" % (sides, sides))
(directory / "deep.toml").write_text("a = " + "[" * 10**5)
archive = passerby.open(directory / "store")
archive.index(sys.argv[2])  # loads the models
used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(resource.getrusage(0).ru_utime) + 10,) * 2)
for outcome in archive.index([*directory.glob("*.png"), directory / "a.gif"]):
    assert "too large: the limit is" in outcome.reason, outcome
for attempt, cause in [
    (lambda: archive.search(directory / "16000.png"), "too large"),
    (lambda: archive.search(text="van " * 10**7), "at most 1000 characters"),
    (lambda: parse_graph('{"id": "a"}' * 10**6), "longer than"),
    (lambda: parse_graph("[" * 30_000), "nested more than"),
    (lambda: parse_graph(str([{"id": n, "attributes": "a"} for n in range(600)])), "more than 1000 nodes"),
    (lambda: passerby.open(directory / "store", config=directory / "deep.toml"), "cannot read the settings"),
]:
    with pytest.raises(passerby.PasserbyError, match=cause):
        attempt()
"""


def test_oversized_input_is_rejected_within_memory_and_cpu_limits(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", _OVERSIZED_INPUT_SCRIPT, tmp_path, save_image(tmp_path / "small/a.png", CAT)],
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stderr[-2000:]
