"""`export` writes exactly the regions that were covered."""

import json
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest
from pycocotools.coco import COCO

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image
from passerby.services.anonymization.cached_detector import CachedDetector
from passerby.shared.media.photo import read_photo
from scenes import create_color_block, save_image, write_test_video

PERSON = create_color_block(0, 64, 200)
SCENE = paste_image(
    paste_image(create_background(), PERSON, 100, 100), create_color_block(2, 48, 16), 456, 288
)


@pytest.fixture
def photo(block_detectors, tmp_path):
    return save_image(tmp_path / "in/a.png", SCENE)


def test_the_coco_masks_are_the_changed_pixels(photo, tmp_path, monkeypatch):
    monkeypatch.setattr(
        CachedDetector, "_segment_tiles", lambda self, tiles: [np.tri(44, 24) - 0.5] * len(tiles)
    )
    (tmp_path / "c.csv").write_text("file,action,x1,y1,x2,y2\na.png,add,600,0,700,20")
    audit.anonymize(photo, out=tmp_path / "out", export="coco", corrections=tmp_path / "c.csv")
    coco = COCO(tmp_path / "out/regions.coco.json")
    scores = {(coco.cats[row["category_id"]]["name"], row.get("score")) for row in coco.anns.values()}
    assert scores == {("person", 0.99), ("number plate", 0.99), ("manual", None)}
    mask = np.any([coco.annToMask(row) for row in coco.anns.values()], 0)
    assert (mask == (read_photo(tmp_path / "out/files/a.png").image != SCENE).any(2)).all()


def test_every_format_holds_the_same_boxes_and_needs_no_new_treatment(photo, tmp_path):
    out = tmp_path / "out"
    write_test_video(photo.with_name("b.mp4"), 0.5, (PERSON, lambda time: (100 + 20 * time, 100)))
    output_mtimes = set()

    def export_regions(format_name):
        audit.anonymize(photo.parent, out=out, treatment="box", export=format_name)
        output_mtimes.add((out / "files/b.mp4").stat().st_mtime_ns)
        (path,) = out.glob("regions.*")
        return path

    coco = json.loads(export_regions("coco").read_text())
    assert [image["file_name"] for image in coco["images"][:2]] == ["a.png", "b.mp4/frame_000000.png"]
    assert {row["image_id"] for row in coco["annotations"]} == set(range(1, 7))
    expected_boxes = np.array([row["bbox"] for row in coco["annotations"]])

    cvat_boxes = ElementTree.parse(export_regions("cvat")).findall("image/box")
    corners = np.array([[int(box.get(key)) for key in ("xtl", "ytl", "xbr", "ybr")] for box in cvat_boxes])
    assert (np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]) == expected_boxes).all()

    with zipfile.ZipFile(export_regions("mot")) as archive:
        rows = [np.loadtxt(archive.open(f"{name}/gt/gt.txt"), delimiter=",") for name in ("a.png", "b.mp4")]
    assert (np.vstack(rows)[:, 2:6] == expected_boxes).all()
    assert set(rows[1][rows[1][:, 1] == 1, 0]) >= {1, 2}

    with zipfile.ZipFile(export_regions("yolo")) as archive:
        names = [name for name in archive.namelist() if name.startswith("labels/")]
        boxes = np.vstack([np.loadtxt(archive.open(name)) for name in names])[:, 1:] * [640, 360, 640, 360]
    boxes[:, :2] -= boxes[:, 2:] / 2
    assert boxes == pytest.approx(expected_boxes, abs=0.01)
    assert len(output_mtimes) == 1


def test_a_foreign_export_or_an_unknown_format_is_refused_before_any_work(photo, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/regions.coco.json").write_text("mine")
    for format_name, message in (("coco", "--overwrite"), ("voc", "export")):
        with pytest.raises(passerby.UsageError, match=message):
            audit.anonymize(photo, out=tmp_path / "out", export=format_name)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["regions.coco.json"]
