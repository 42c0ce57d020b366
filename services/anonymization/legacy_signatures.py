"""Recovering the request behind an entry of ledger format 0.

Format 0 stored no corrections, only a hash of the Python reprs of the input, its corrections and the
options. An output may be replaced only if that hash can be reproduced from corrections that are known.
The strings below are those reprs, and must not follow later renames.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product

from passerby.services.anonymization.corrections import Correction, Corrections
from passerby.services.anonymization.output import LedgerEntry, Output
from passerby.services.anonymization.rendering import AnonymizationInput
from passerby.services.anonymization.signatures import Signature
from passerby.services.audit.requests import Anonymization
from passerby.shared.config.settings import Settings

_VERSION = "0.1.0"
_METHOD = 3
_SILHOUETTE_REGIONS = ("head and hair", "upper body", "lower body", "feet")


def upgrade_signature(
    output: Output,
    entry: LedgerEntry,
    request: Anonymization,
    settings: Settings,
    file: AnonymizationInput,
    input_state: tuple[int, int],
    request_hash: str,
) -> None:
    """Give `entry` a format 1 signature, unless its output may contain corrections that are not known.

    `request_hash` is that of the current `request` for `file`.
    """
    label = entry.record["notes"]["treatment"]
    if _compute_legacy_hash(request, settings, file, input_state, label) == entry.request_hash:
        output.set_signature(entry.name, Signature(request_hash, method=""))
        return
    output_path = output.files / entry.output
    has_new_input = output_path.exists() and input_state[1] > output_path.stat().st_mtime_ns
    candidates = product(_vary_request(request, label), _vary_input(file))
    if has_new_input or any(
        _compute_legacy_hash(other_request, settings, other_file, input_state, label) == entry.request_hash
        for other_request, other_file in candidates
    ):
        output.set_signature(entry.name, Signature(entry.request_hash, method=""))


def _vary_request(request: Anonymization, label: str) -> Iterable[Anonymization]:
    treatment_names = ("auto", label.partition(" ")[0])
    for treatment, also, keep_audio, rename in product(
        treatment_names, {(), request.also}, (False, True), (False, True)
    ):
        yield request.model_copy(
            update={"treatment": treatment, "also": also, "keep_audio": keep_audio, "rename": rename}
        )


def _vary_input(file: AnonymizationInput) -> Iterable[AnonymizationInput]:
    """Yield `file` with each prefix and suffix of its corrections, with and without labels."""
    rows = file.corrections.rows
    row_sets: set[tuple[Correction, ...]] = {()}
    for count in range(1, len(rows) + 1):
        row_sets.add(rows[:count])
        row_sets.add(rows[-count:])
    for row_set in row_sets:
        yield replace(file, corrections=Corrections(row_set))
        yield replace(file, corrections=Corrections(row_set), labelled_boxes={}, is_crop=False)


def _compute_legacy_hash(
    request: Anonymization,
    settings: Settings,
    file: AnonymizationInput,
    input_state: tuple[int, int],
    label: str,
) -> str:
    rows = [
        f"Correction(adds={row.adds}, box={row.box}, start={row.start}, end={row.end})"
        for row in file.corrections.rows
    ]
    input_repr = (
        f"Input(name={file.name!a}, path={file.path!a}, corrections=Corrections(rows={_format_tuple(rows)}), "
        f"labelled={file.labelled_boxes}, is_crop={file.is_crop})"
    )
    name, _, detail = label.partition(" (")
    regions = tuple(detail.removesuffix(")").split(", ")) if detail else ()
    if name == "silhouette":
        regions = _SILHOUETTE_REGIONS
    treatment_repr = f"Treatment(name={name!a}, regions={regions}, random_share=0.0)"
    options = (
        request.treatment,
        request.also,
        request.keep_audio,
        request.rename,
        settings.segmenter,
        settings.grounding_dino.fill_released_defaults() if settings.grounding_dino else None,
    )
    text = f"({_VERSION!a}, {_METHOD}, {input_state}, {input_repr}, {treatment_repr}, {options!a})"
    return hashlib.sha256(text.encode()).hexdigest()


def _format_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
