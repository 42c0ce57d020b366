"""A dataset's annotation files are kept, and still belong to their images after a rename."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import supervision
import yaml
from PIL import ExifTags, Image, PngImagePlugin
from torchvision.datasets import VOCDetection

from passerby import audit
from passerby.shared.media.photo import read_photo
from scenes import CAT, save_image

IMAGES = {"train/secret1": 128, "train/secret2": 144, "val/secret1": 160}
"""The width of each image, which identifies it after a rename. Its one box is a quarter as wide."""


@pytest.fixture
def root(block_detectors, tmp_path):
    for name, width in IMAGES.items():
        save_image(tmp_path / f"in/images/{name}.jpg", np.full((96, width, 3), 90, np.uint8))
    return tmp_path / "in"


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def run_anonymize(root, **options):
    """Return the report and the directory files/, which must not show an original name after a rename."""
    options = {"treatment": "box", "rename": True} | options
    report = audit.anonymize(root, out=root.parent / "out", **options)
    files = root.parent / "out/files"
    for path in files.rglob("*") if options["rename"] else ():
        assert "secret" not in path.name
        assert path.is_dir() or b"secret" not in path.read_bytes()
    return report, files


def list_widths(dataset):
    """Return the width of each image of a supervision `dataset`, once its box is known to be its own."""
    widths = []
    for _, image, detections in dataset:
        assert detections.xyxy[:, 2] - detections.xyxy[:, 0] == pytest.approx([image.shape[1] / 4], abs=0.01)
        widths.append(image.shape[1])
    return sorted(widths)


def write_yolo_labels(root):
    for index, name in enumerate(IMAGES):
        write_text(root / f"labels/{name}.txt", f"{index} 0.5 0.5 0.25 0.5\n")
    write_text(root / "val.txt", "/home/secret/images/val/secret1.jpg\n")
    document = {
        "path": "/home/secret",
        "train": "../images/train",
        "val": "val.txt",
        "names": ["a", "b", "c"],
    }
    write_text(root / "data.yaml", yaml.safe_dump(document | {"download": "secret.zip"}))


def write_coco_file(root, split):
    widths = {name.partition("/")[2]: width for name, width in IMAGES.items() if name.startswith(split)}
    document = {
        "info": {"contributor": "secret"},
        "categories": [{"id": 1, "name": "cat", "supercategory": "animal"}],
        "images": [
            {"id": width, "file_name": f"{stem}.jpg", "width": width, "height": 96, "coco_url": "secret"}
            for stem, width in widths.items()
        ],
        "annotations": [
            {"id": width, "image_id": width, "category_id": 1, "bbox": [0, 0, width / 4, 9], "area": 9}
            | {"iscrowd": 0, "keypoints": [1, 2, 2]}
            for width in widths.values()
        ],
    }
    write_text(root / f"annotations/instances_{split}.json", json.dumps(document))
    return document


def test_a_renamed_yolo_dataset_loads_with_each_label_on_its_own_image(root):
    write_yolo_labels(root)
    write_text(root / "labels.txt", "secret1 Ann\nsecret2 Lee\n")
    write_text(root / "classes.txt", "a\nb\nc\n")
    write_text(root / "images/train/secret2.txt", "a caption about secret")
    report, files = run_anonymize(root)
    classes_by_width = {}
    for split in ("train", "val"):
        dataset = supervision.DetectionDataset.from_yolo(
            str(files / "images" / split), str(files / "labels" / split), str(files / "data.yaml")
        )
        classes_by_width |= {image.shape[1]: detections.class_id.tolist() for _, image, detections in dataset}
    assert classes_by_width == {128: [0], 144: [1], 160: [2]}
    expected_yaml = {"train": "images/train", "val": "val.txt", "names": ["a", "b", "c"]}
    assert yaml.safe_load((files / "data.yaml").read_text()) == expected_yaml
    assert read_photo(files / (files / "val.txt").read_text().strip()).image.shape[1] == 160
    assert (files / "classes.txt").read_text() == "a\nb\nc\n"
    assert (report["left_out"], report["warnings"]) == (["images/train/secret2.txt", "labels.txt"], [])


def test_a_renamed_coco_dataset_loads_with_each_annotation_on_its_own_image(root):
    documents = {split: write_coco_file(root, split) for split in ("train", "val")}
    _, files = run_anonymize(root)
    for split, expected_widths in (("train", [128, 144]), ("val", [160])):
        path = files / f"annotations/instances_{split}.json"
        dataset = supervision.DetectionDataset.from_coco(str(files / "images" / split), str(path))
        assert list_widths(dataset) == expected_widths
        assert json.loads(path.read_text())["annotations"] == documents[split]["annotations"]


def test_a_renamed_voc_dataset_keeps_its_objects_splits_and_masks(block_detectors, tmp_path):
    voc = tmp_path / "in/VOCdevkit/VOC2012"
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Author", "secret")
    for width in (128, 144):
        save_image(voc / f"JPEGImages/secret{width}.jpg", np.full((96, width, 3), 90, np.uint8))
        write_text(
            voc / f"Annotations/secret{width}.xml",
            f"<annotation><filename>secret{width}.jpg</filename><path>/secret</path>"
            f"<object><name>cat</name><bndbox><xmax>{width}</xmax></bndbox></object></annotation>",
        )
        mask = Image.new("P", (width, 96))
        mask.putpalette(range(48))
        mask.paste(15, (0, 0, width // 4, 50))
        (voc / "SegmentationClass").mkdir(exist_ok=True)
        mask.save(voc / f"SegmentationClass/secret{width}.png", pnginfo=tags)
    write_text(voc / "ImageSets/Main/train.txt", "secret128\nsecret144\n")
    write_text(voc / "ImageSets/Main/cat_train.txt", "secret128  1\nsecret144 -1\n")
    _, files = run_anonymize(tmp_path / "in")
    dataset = VOCDetection(files)
    assert len(dataset) == 2
    for image, target in dataset:
        assert target["annotation"]["object"][0]["bndbox"]["xmax"] == str(image.width)
        mask_name = target["annotation"]["filename"].replace(".jpg", ".png")
        with Image.open(files / "VOCdevkit/VOC2012/SegmentationClass" / mask_name) as mask:
            assert (mask.mode, np.count_nonzero(np.asarray(mask) == 15)) == ("P", 50 * image.width // 4)


def test_a_renamed_cvat_file_keeps_its_shapes_and_labels(root):
    images = "".join(
        f'<image name="{name}.jpg"><box xbr="{width}"/></image>' for name, width in IMAGES.items()
    )
    meta = "<meta><task><owner>secret</owner><labels><label><name>cat</name></label></labels></task></meta>"
    write_text(root / "annotations.xml", f"<annotations><version>1.1</version>{meta}{images}</annotations>")
    _, files = run_anonymize(root)
    document = ElementTree.parse(files / "annotations.xml")
    assert document.findtext("meta/task/labels/label/name") == "cat"
    widths = [
        (read_photo(files / "images" / image.get("name")).image.shape[1], int(image[0].get("xbr")))
        for image in document.findall("image")
    ]
    assert widths == [(width, width) for width in IMAGES.values()]


def test_a_photo_in_a_directory_of_masks_is_treated_as_a_photo(root):
    save_image(root / "masks/train/secret1.png", CAT)
    save_image(root / "masks/train/secret2.png", np.zeros((96, 144), np.uint8))
    report, _ = run_anonymize(root, rename=False)
    assert [file["file"] for file in report["annotations"]] == ["masks/train/secret2.png"]
    assert {file["file"]: file["status"] for file in report["files"]}["masks/train/secret1.png"] == "treated"


def test_a_damaged_annotation_fails_alone_and_a_failed_image_loses_its_annotations(root):
    write_yolo_labels(root)
    write_coco_file(root, "train")
    write_text(root / "labels/val/secret1.txt", "0 0.5 0.5 0.25 0.5\n0 0.5 O.5 0.25 0.5\n")
    write_text(root / "annotations/instances_val.json", '{"images": [{"file_name": "secret1.jpg"')
    (root / "images/train/secret2.jpg").write_bytes(b"damaged")
    report, files = run_anonymize(root)
    reasons = {file["file"]: file["reason"] for file in report["files"] if file["status"] == "failed"}
    assert set(reasons) == {
        "labels/val/secret1.txt",
        "annotations/instances_val.json",
        "images/train/secret2.jpg",
    }
    assert "row 2" in reasons["labels/val/secret1.txt"]
    assert "annotations were dropped" in report["warnings"][0]
    assert len(list(files.glob("labels/train/*"))) == 1
    document = json.loads((files / "annotations/instances_train.json").read_text())
    assert [row["image_id"] for row in document["annotations"]] == [128]


def test_a_rerun_replaces_outdated_annotations_and_keeps_edited_ones(root):
    write_yolo_labels(root)
    _, files = run_anonymize(root, rename=False)
    assert (files / "labels/val/secret1.txt").read_text() == "2 0.5 0.5 0.25 0.5\n"
    write_text(files / "data.yaml", "edited")
    write_text(root / "labels/val/secret1.txt", "1 0.5 0.5 0.25 0.5\n")
    report, _ = run_anonymize(root)
    assert [path.read_text() for path in files.glob("labels/val/*")] == ["1 0.5 0.5 0.25 0.5\n"]
    assert {file["file"]: file["status"] for file in report["files"]}["data.yaml"] == "edited"
    assert (report["foreign_files"], report["warnings"]) == ([], [])


def test_an_annotated_image_with_an_exif_orientation_gives_a_warning(root):
    write_yolo_labels(root)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (96, 160)).save(root / "images/val/secret1.jpg", exif=exif)
    (warning,) = run_anonymize(root)[0]["warnings"]
    assert "EXIF orientation: 1, such as images/val/secret1.jpg" in warning
