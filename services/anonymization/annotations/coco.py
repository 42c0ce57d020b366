"""COCO JSON files. They are edited as JSON, so that keypoints, masks and attributes stay exactly as given."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from passerby.services.anonymization.annotations.references import (
    AnnotationFile,
    ImageIndex,
    OutputNames,
    parse_reference,
    rename_reference,
)
from passerby.shared.errors import BadInputError


@dataclass(frozen=True)
class CocoFile(AnnotationFile):
    document: dict[str, Any]

    def render_content(self, names: OutputNames) -> bytes:
        images_by_id: dict[int | str, dict[str, Any]] = {}
        for image in self.document["images"]:
            if name := self.get_image_name(image["file_name"], names):
                # Its other text, such as `coco_url` and `date_captured`, leads to the original.
                numbers = {key: value for key, value in image.items() if isinstance(value, int | float)}
                file_name = rename_reference(image["file_name"], name)
                images_by_id[image["id"]] = numbers | {"id": image["id"], "file_name": file_name}
        annotations = []
        for annotation in self.document.get("annotations", []):
            if image := images_by_id.get(annotation["image_id"]):
                if "file_name" in annotation:  # the PNG of a panoptic segmentation
                    mask_name = parse_reference(image["file_name"]).with_suffix(".png").name
                    annotation = annotation | {"file_name": mask_name}
                annotations.append(annotation)
        output = {
            "info": {},
            "licenses": self.document.get("licenses", []),
            "categories": self.document.get("categories", []),
            "images": list(images_by_id.values()),
            "annotations": annotations,
        }
        return json.dumps(output).encode()


def read_coco_file(path: Path, index: ImageIndex) -> CocoFile | None:
    """Return the COCO file at `path`, or None if it is other JSON. Raise `BadInputError` if it is damaged."""
    content = path.read_bytes()
    if b'"images"' not in content or b'"file_name"' not in content:
        return None
    try:
        document = json.loads(content)
        if not isinstance(document, dict) or "images" not in document:
            return None
        image_ids = {image["id"] for image in document["images"]}
        if len(image_ids) < len(document["images"]):
            raise BadInputError("two images of this COCO file have the same id")
        if not all(isinstance(row["image_id"], int | str) for row in document.get("annotations", [])):
            raise BadInputError("an image_id of this COCO file is neither a number nor a string")
        references = [image["file_name"] for image in document["images"]]
        return CocoFile(path, {name: index.find_by_name(name, path) for name in references}, document)
    except KeyError as error:
        raise BadInputError(f"an entry of this COCO file has no {error}") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise BadInputError(f"not a valid COCO file: {error}") from error
