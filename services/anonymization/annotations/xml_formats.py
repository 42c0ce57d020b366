"""Pascal VOC files, and files in the format "CVAT for images"."""

import copy
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from passerby.services.anonymization.annotations.references import (
    AnnotationFile,
    ImageIndex,
    OutputNames,
    SidecarFile,
    rename_reference,
)
from passerby.shared.errors import BadInputError

_ROOT_TAG = re.compile(rb"<annotations?[\s>]")
_VOC_TAGS = frozenset({"size", "segmented", "object"})
_CVAT_TASK_TAGS = frozenset({"mode", "labels"})
"""The elements that are kept. The others name the original, its location or the annotators."""


@dataclass(frozen=True)
class VocFile(SidecarFile):
    root: ElementTree.Element

    def render_content(self, names: OutputNames) -> bytes:
        root = ElementTree.Element("annotation")
        ElementTree.SubElement(root, "filename").text = self.get_image_name(self.path.stem, names)
        root.extend(element for element in self.root if element.tag in _VOC_TAGS)
        return ElementTree.tostring(root, "utf-8")


@dataclass(frozen=True)
class CvatFile(AnnotationFile):
    root: ElementTree.Element

    def render_content(self, names: OutputNames) -> bytes:
        root = ElementTree.Element("annotations")
        root.extend(self.root.findall("version"))
        meta = ElementTree.SubElement(root, "meta")
        for task in self.root.findall("meta/*[labels]"):
            kept_elements = [element for element in task if element.tag in _CVAT_TASK_TAGS]
            ElementTree.SubElement(meta, task.tag).extend(kept_elements)
        for image in self.root.findall("image"):
            reference = image.get("name", "")
            if name := self.get_image_name(reference, names):
                renamed = copy.deepcopy(image)
                renamed.set("name", rename_reference(reference, name))
                root.append(renamed)
        return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def read_xml_file(path: Path, index: ImageIndex) -> AnnotationFile | None:
    """Return the VOC or CVAT file at `path`, or None for other XML. Raise `BadInputError` if damaged."""
    content = path.read_bytes()
    if not _ROOT_TAG.search(content):
        return None
    try:
        root = ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise BadInputError(f"not a valid VOC or CVAT file: {error}") from error
    if root.tag == "annotation":
        image = index.find_by_stem(path.stem, path) or index.find_by_name(root.findtext("filename", ""), path)
        return VocFile(path, {path.stem: image}, root)
    references = [image.get("name", "") for image in root.findall("image")]
    if root.tag == "annotations" and references:
        return CvatFile(path, {name: index.find_by_name(name, path) for name in references}, root)
    return None
