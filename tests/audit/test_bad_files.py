"""No single file ends `audit` or `describe` in a traceback."""

import io
import json
import struct

import pytest
from PIL import Image

from commands import run_command
from passerby.services.scene_graph.describer import Describer
from passerby.services.scene_graph.graph import Node, SceneGraph
from scenes import WOMAN
from synthetic_datasets import write_figures

UNREADABLE_NAMES = {"empty.jpg", "text.jpg", "header.png", "dangling.jpg"}
READABLE_NAMES = {"mistyped-tag.jpg", "thin.png"}


def encode_image(image, image_format, **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


@pytest.fixture
def people(tmp_path):
    """Labelled people, one of whom also has the files in `UNREADABLE_NAMES` and `READABLE_NAMES`."""
    root = write_figures(tmp_path / "people", 4, 2)
    image = Image.fromarray(WOMAN)
    orientation_entry = struct.pack("<HHII", 274, 3, 1, 6)
    text_resolution_entry = struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation_entry + text_resolution_entry + bytes(4)
    files = {
        "empty.jpg": b"",
        "text.jpg": b"not an image",
        "header.png": encode_image(image, "PNG")[:40],
        "mistyped-tag.jpg": encode_image(image, "JPEG", exif=exif),
        "thin.png": encode_image(image.resize((4, 6000)), "PNG"),
    }
    for name, content in files.items():
        (root / "0001" / name).write_bytes(content)
    (root / "0001/dangling.jpg").symlink_to(tmp_path / "missing")
    return root


def find_names(text):
    return {name for name in UNREADABLE_NAMES | READABLE_NAMES if name in text}


def test_an_audit_names_each_unreadable_file_and_continues(people, cache, tmp_path):
    result = run_command("audit", "dataset", people, "--out", tmp_path, "--minutes", 0, "--cache", cache)
    assert (result.status, find_names(result.stderr)) == (0, UNREADABLE_NAMES)
    assert json.loads((tmp_path / "report.json").read_bytes())["attacks"]


def test_describe_names_each_unreadable_file_and_continues(people, tmp_path, monkeypatch):
    graph = SceneGraph((Node("person"), Node("jacket", ("orange",))))
    monkeypatch.setattr(Describer, "get_cache_key", lambda self: "stub")
    monkeypatch.setattr(Describer, "describe_images", lambda self, images: [graph] * len(images))
    result = run_command("describe", people, "--out", tmp_path / "graphs.jsonl")
    assert (result.status, find_names(result.stderr)) == (1, UNREADABLE_NAMES)
    assert find_names((tmp_path / "graphs.jsonl").read_text()) == READABLE_NAMES
