"""Saves a trained model's weights, and a model card with its data, settings and audit results.

`is_card_file` recognizes a saved card by rendering it again, so the Markdown text must stay the same.
"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from passerby.services.audit.report.contents import format_interval, format_percent
from passerby.services.audit.report.verdict import MIN_IDENTITIES
from passerby.services.embedding import runs
from passerby.shared.outputs import OutputDirectory

_MARKDOWN_NAME = "MODEL_CARD.md"
FILE_NAMES = (runs.WEIGHTS_FILE_NAME, _MARKDOWN_NAME, runs.CARD_FILE_NAME)

_INTENDED_USES = {
    "embedder": "For a passerby store: `passerby reembed --embedder THIS_FOLDER --people PATH`.",
    "attacker": (
        "It re-identifies people. It is for `passerby audit dataset --attacker THIS_FOLDER`, "
        "and no other use."
    ),
}
_AUDIT_COLUMNS = ["Of", "Model", "Attack", "Identities", "mAP", "95% interval", "Chance"]
_MARKDOWN_SPECIAL_CHARACTERS = "\\|<[`*"


def save_model_and_card(
    output_directory: OutputDirectory,
    model: torch.nn.Module,
    training_image_hashes: Sequence[int],
    card_fields: dict[str, Any],
) -> dict[str, Any]:
    """Write the weights of `model` and a card with `card_fields` to `output_directory`, and return the card.

    `training_image_hashes` are saved with the weights. The JSON card is written last, to mark a finished run.
    """
    header = {
        "format": runs.FORMAT_VERSION,
        "version": version("passerby"),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    card = header | card_fields
    card_json = json.dumps(card, indent=1)
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    weights[runs.TRAINING_HASHES_KEY] = torch.tensor(training_image_hashes, dtype=torch.int64)
    output_directory.write_files(
        [
            (runs.WEIGHTS_FILE_NAME, safetensors.torch.save(weights)),
            (_MARKDOWN_NAME, _encode_markdown(card)),
            (runs.CARD_FILE_NAME, card_json.encode()),
        ]
    )
    # Only the files of an interrupted write may be replaced: a store may come to depend on a complete model.
    output_directory.remove_records(FILE_NAMES)
    return json.loads(card_json)


def has_model(directory: Path) -> bool:
    """Return whether `directory` holds the weights and the card of a finished run."""
    return (directory / runs.WEIGHTS_FILE_NAME).exists() and _read_card(directory) is not None


def is_card_file(file: Path) -> bool:
    """Return whether `file` is one of a run's two card files, exactly as `save_model_and_card` writes it."""
    card = _read_card(file.parent)
    if card is None or file.name == runs.WEIGHTS_FILE_NAME:
        return False
    if file.name == runs.CARD_FILE_NAME:
        return file.read_bytes() == json.dumps(card, indent=1).encode()
    try:
        return file.read_bytes() == _encode_markdown(card)
    except (KeyError, TypeError, AttributeError):
        return False


def summarize_card(card: dict[str, Any]) -> str:
    """Return a sentence on whether the model of `card` re-identifies held-out people above chance."""
    results = card["audit"].get("person", {}).get("trained", [])
    if any(result["beats_chance"] for result in results):
        return "It tells people apart better than chance."
    if not results or results[0]["identities"] < MIN_IDENTITIES:
        return "Too few labelled people were held out to say whether it tells people apart."
    return "It tells people apart no better than chance."


def _read_card(directory: Path) -> dict[str, Any] | None:
    """Return the JSON card in `directory`, in any format version, or None if it is missing or invalid."""
    try:
        card = json.loads((directory / runs.CARD_FILE_NAME).read_bytes())
    except (OSError, ValueError):
        return None
    return card if isinstance(card, dict) and {"format", "kind"}.issubset(card) else None


def _encode_markdown(card: dict[str, Any]) -> bytes:
    """Return the content of MODEL_CARD.md for `card`."""
    audit_table = _format_table(_AUDIT_COLUMNS, _build_audit_rows(card["audit"]))
    data_table = _format_table(["What", "Value"], list(card["data"].items()))
    settings_table = _format_table(["Setting", "Value"], list(card["settings"].items()))
    markdown = (
        f"# A trained {card['kind']}\n\n{_INTENDED_USES[card['kind']]}\n\n"
        f"Made by passerby {card['version']} at {card['time']}. "
        "The licences of its backbone and of its training data apply to it.\n\n"
        f"## Audit\n\n{summarize_card(card)} These identities were held out of training. "
        "Every score of people is a lower bound on their risk.\n\n"
        f"{audit_table}\n"
        f"## Data\n\n{data_table}\n"
        f"## Settings\n\n{settings_table}"
    )
    return markdown.encode(errors="backslashreplace")


def _build_audit_rows(audit: dict[str, Any]) -> list[list[Any]]:
    """Return one row of `_AUDIT_COLUMNS` for each result in a card's `audit` field."""
    rows = []
    for kind, results_by_model in audit.items():
        for model_name, results in results_by_model.items():
            for result in results:
                scores = [
                    format_percent(result["map"]),
                    format_interval(result["map_interval"]),
                    format_percent(result["chance"]["map"]),
                ]
                rows.append([kind, model_name, result["name"], result["identities"], *scores])
    return rows


def _format_table(columns: list[str], rows: list[Any]) -> str:
    """Return a Markdown table with the header `columns` and the body `rows`."""
    separator = ["---"] * len(columns)
    lines = []
    for row in [columns, separator, *rows]:
        cells = " | ".join(_escape_cell(value) for value in row)
        lines.append(f"| {cells} |\n")
    return "".join(lines)


def _escape_cell(value: object) -> str:
    """Return `value` as text, with Markdown syntax escaped and unprintable characters replaced by spaces."""
    characters = []
    for character in str(value):
        if character in _MARKDOWN_SPECIAL_CHARACTERS:
            characters.append(f"\\{character}")
        else:
            characters.append(character if character.isprintable() else " ")
    return "".join(characters)
