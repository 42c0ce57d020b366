"""Writes a dataset's annotation files beside its treated images."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from passerby.services.anonymization.annotations.discovery import Annotations
from passerby.services.anonymization.annotations.references import AnnotationFile, OutputNames
from passerby.services.anonymization.output import Output, PreservedFile
from passerby.services.anonymization.signatures import Signature, compute_file_digest
from passerby.shared.datasets.file_errors import convert_file_errors
from passerby.shared.errors import BadInputError

_METHOD = "annotations 1"
"""Raised when the same input would be written differently."""


@dataclass
class AnnotationResults:
    """The outcome of each annotation file, by its path relative to the input directory."""

    outputs: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    preserved: dict[str, PreservedFile] = field(default_factory=dict)
    missing_images: set[str] = field(default_factory=set)
    """The references to images that have no output. Their annotations were dropped."""


def write_annotations(
    output: Output, root: Path, annotations: Annotations, names: OutputNames
) -> AnnotationResults:
    """Bring the outputs of the `annotations` under `root` up to date with the images in `names`."""
    results = AnnotationResults()
    results.errors = {path.relative_to(root).as_posix(): cause for path, cause in annotations.errors.items()}
    pending: dict[str, tuple[AnnotationFile, str]] = {}
    signatures = {}
    for path, file in annotations.files.items():
        image_names = {reference: file.get_image_name(reference, names) for reference in file.images}
        results.missing_images.update(reference for reference, name in image_names.items() if not name)
        if output_name := file.get_output_name(names):
            name = path.relative_to(root).as_posix()
            pending[name] = (file, path.relative_to(root).with_name(output_name).as_posix())
            request = ascii((compute_file_digest(path), image_names))
            signatures[name] = Signature(hashlib.sha256(request.encode()).hexdigest(), _METHOD)

    results.preserved = output.reconcile_files(signatures, are_annotations=True)
    for name, (file, output_name) in pending.items():
        if name in results.preserved:
            continue
        try:
            if not output.get_record(name):
                with convert_file_errors():
                    content = file.render_content(names)
                with output.open_draft() as draft:
                    draft.write(content)
                    record = {"output": output_name, "is_annotation": True}
                    output.publish_draft(draft, name, output_name, signatures[name], record)
            results.outputs[name] = output_name
        except BadInputError as error:
            results.errors[name] = str(error)
    return results
