"""Reads the output directory of a training run: its model card and its weights file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from passerby.shared.errors import ModelError
from passerby.shared.geometry import BoolArray
from passerby.shared.hashing import compute_short_hash
from passerby.shared.images import RgbImage
from passerby.shared.runtime import hub

FORMAT_VERSION = 1
CARD_FILE_NAME = "passerby-model.json"
WEIGHTS_FILE_NAME = "model.safetensors"
TRAINING_HASHES_KEY = "seen"
"""The tensor in the weights file that holds a short hash of each training image of a person."""


def read_card(name: str) -> dict[str, Any] | None:
    """Return the model card in the directory `name`, or None if `name` is not a training run's directory."""
    file = Path(hub.strip_scheme(name)) / CARD_FILE_NAME
    try:
        card = json.loads(file.read_bytes())
        if card["format"] != FORMAT_VERSION:
            raise ModelError(
                f"{name} has format {card['format']}, and this release reads {FORMAT_VERSION}: "
                "upgrade passerby"
            )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"cannot read {file}: {error}") from error
    return card


def get_weights_path(name: str) -> Path:
    """Return the absolute path of the weights in the run directory `name`, or raise `ModelError`."""
    file = Path(hub.strip_scheme(name)).absolute() / WEIGHTS_FILE_NAME
    if not file.is_file():
        raise ModelError(f"{file} is missing")
    return file


def find_training_images(name: str, images: Sequence[RgbImage]) -> BoolArray:
    """Return, for each of the person `images`, whether the run in the directory `name` was trained on it."""
    try:
        with safetensors.safe_open(get_weights_path(name), "numpy") as tensors:
            training_hashes = tensors.get_tensor(TRAINING_HASHES_KEY)
            return np.isin([compute_short_hash(image) for image in images], training_hashes)
    except safetensors.SafetensorError as error:
        raise ModelError(f"cannot load the model in {name}: {error}") from error
