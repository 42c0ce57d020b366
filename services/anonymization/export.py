"""`--export`: the covered regions of the written files, in a format that annotation tools read."""

import io
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pycocotools import mask as coco_mask

from passerby.services.anonymization import regions

EXPORT_NAMES = {
    "coco": "regions.coco.json",
    "yolo": "regions.yolo.zip",
    "mot": "regions.mot.zip",
    "cvat": "regions.cvat.xml",
}
EXPORT_PATTERN = r"regions\.(coco\.json|yolo\.zip|mot\.zip|cvat\.xml)"


@dataclass(frozen=True)
class ExportedFile:
    """An output, relative to `files/`, with the `record` of its `RegionRecorder`."""

    output: str
    is_video: bool
    record: bytes

    def read_frames(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return enumerate(regions.read_frames(self.record))

    def get_image_name(self, frame_index: int) -> str:
        """Return the name of the photo, or the name under which CVAT would extract the video's frame."""
        return f"{self.output}/frame_{frame_index:06d}.png" if self.is_video else self.output


def export_regions(format_name: str, files: Sequence[ExportedFile], labels: Sequence[str]) -> bytes:
    """Return the content of `EXPORT_NAMES[format_name]`. `labels` has every label in `files`."""
    return _EXPORTERS[format_name](files, labels)


def _export_coco(files: Sequence[ExportedFile], labels: Sequence[str]) -> bytes:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for file in files:
        for frame_index, frame in file.read_frames():
            width, height = frame["size"]
            name = file.get_image_name(frame_index)
            image = {"id": len(images) + 1, "file_name": name, "width": width, "height": height}
            if file.is_video:
                image |= {"video": file.output, "frame_id": frame_index, "time": frame["time"]}
            images.append(image)
            for region in frame["regions"]:
                ids = {"id": len(annotations) + 1, "image_id": image["id"], "track_id": region["track"]}
                ids["category_id"] = labels.index(region["label"]) + 1
                annotations.append(ids | _describe_coco_region(region, width, height))
    categories = [{"id": number, "name": label} for number, label in enumerate(labels, 1)]
    return json.dumps(
        {"info": {}, "categories": categories, "images": images, "annotations": annotations}
    ).encode()


def _describe_coco_region(region: dict[str, Any], width: int, height: int) -> dict[str, Any]:
    x1, y1, x2, y2 = region["box"]
    segmentation: Any = [[x1, y1, x2, y1, x2, y2, x1, y2]]
    area = (x2 - x1) * (y2 - y1)
    if region["mask"]:
        segmentation = {"size": [height, width], "counts": region["mask"]}
        area = int(coco_mask.area(segmentation))
    description = {
        "bbox": [x1, y1, x2 - x1, y2 - y1],
        "segmentation": segmentation,
        "area": area,
        "iscrowd": 0,
    }
    return description if region["score"] is None else description | {"score": region["score"]}


def _export_yolo(files: Sequence[ExportedFile], labels: Sequence[str]) -> bytes:
    texts = {"data.yaml": json.dumps({"names": list(labels)})}  # JSON is valid YAML.
    for file in files:
        for frame_index, frame in file.read_frames():
            rows = []
            for region in frame["regions"]:
                top_left, bottom_right = np.reshape(region["box"], (2, 2)) / frame["size"]
                values = [*(top_left + bottom_right) / 2, *(bottom_right - top_left)]
                rows.append(
                    f"{labels.index(region['label'])} {' '.join(f'{value:.6f}' for value in values)}\n"
                )
            image_name = file.get_image_name(frame_index)
            name = f"labels/{PurePosixPath(image_name).with_suffix('.txt')}"
            # Of two photos that differ only in their suffix, the second keeps it.
            texts[f"labels/{image_name}.txt" if name in texts else name] = "".join(rows)
    return _build_archive(texts)


def _export_mot(files: Sequence[ExportedFile], labels: Sequence[str]) -> bytes:
    texts = {}
    for file in files:
        rows = []
        for frame_index, frame in file.read_frames():
            for region in frame["regions"]:
                x1, y1, x2, y2 = region["box"]
                score = 1 if region["score"] is None else region["score"]
                class_number = labels.index(region["label"]) + 1
                values = (frame_index + 1, region["track"], x1, y1, x2 - x1, y2 - y1, score, class_number, 1)
                rows.append(",".join(map(str, values)) + "\n")
        texts[f"{file.output}/gt/gt.txt"] = "".join(rows)
        texts[f"{file.output}/gt/labels.txt"] = "".join(f"{label}\n" for label in labels)
    return _build_archive(texts)


def _export_cvat(files: Sequence[ExportedFile], labels: Sequence[str]) -> bytes:
    root = ElementTree.Element("annotations")
    ElementTree.SubElement(root, "version").text = "1.1"
    label_list = ElementTree.SubElement(
        ElementTree.SubElement(ElementTree.SubElement(root, "meta"), "task"), "labels"
    )
    for label in labels:
        ElementTree.SubElement(ElementTree.SubElement(label_list, "label"), "name").text = label
    frames = ((file.get_image_name(index), frame) for file in files for index, frame in file.read_frames())
    for image_id, (name, frame) in enumerate(frames):
        width, height = map(str, frame["size"])
        image = ElementTree.SubElement(root, "image", id=str(image_id), name=name, width=width, height=height)
        for region in frame["regions"]:
            corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, region["box"]), strict=True))
            source = "manual" if region["label"] == regions.MANUAL_LABEL else "auto"
            box = ElementTree.SubElement(
                image, "box", corners, label=region["label"], source=source, occluded="0"
            )
            if region["score"] is not None:
                ElementTree.SubElement(box, "attribute", name="score").text = str(region["score"])
    return ElementTree.tostring(root, "unicode").encode(errors="backslashreplace")


def _build_archive(texts: dict[str, str]) -> bytes:
    """Return a ZIP file with each of `texts` under its name."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in texts.items():
            archive.writestr(name.encode(errors="backslashreplace").decode(), text)
    return buffer.getvalue()


_EXPORTERS: dict[str, Callable[[Sequence[ExportedFile], Sequence[str]], bytes]] = {
    "coco": _export_coco,
    "yolo": _export_yolo,
    "mot": _export_mot,
    "cvat": _export_cvat,
}
