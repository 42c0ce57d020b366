"""The two-camera vehicle set, with model-labelled colors and types, and text queries for them."""

import tomllib
from pathlib import Path
from typing import Any

from benchmarks import data

_SUPERTYPES = {
    "car": ("sedan", "suv", "hatchback", "minivan"),
    "truck": ("container", "flatbed", "tanker", "dump", "box"),
}
_POSSIBLE_TAGS = {"van": "minivan", "grey": "silver", "silver": "grey", "car": "pickup", "truck": "pickup"}
"""A vehicle with the value as a tag may or may not count as the key."""


def list_vehicle_crops(camera: str) -> list[Path]:
    """Return the cars, trucks and buses of `camera`, "cam1" or "cam2". Motorcycles carry riders."""
    return [data.get_open_data_path(f"vehicles/{camera}/{name}.jpg") for name in load_vehicle_tags()]


def load_vehicle_tags() -> dict[str, list[str]]:
    """Return the tags of each vehicle, by the stem of its file name."""
    return {name: tags.split() for name, tags in _read_toml("vehicle_labels.toml").items()}


def load_text_queries() -> dict[str, dict[str, str]]:
    """Return, for each language, the text of each query by its required tags."""
    table = _read_toml("vehicle_queries.toml")
    return {
        language: {key: texts[index] for key, texts in table["queries"].items()}
        for index, language in enumerate(table["languages"])
    }


def judge_relevance(query_key: str, tags: list[str]) -> bool | None:
    """Return whether a vehicle with `tags` has every tag in `query_key`, or None if that is uncertain."""
    is_certain = True
    for required_tag in query_key.split():
        if {required_tag, *_SUPERTYPES.get(required_tag, ())} & set(tags):
            continue
        if f"?{required_tag}" not in tags and _POSSIBLE_TAGS.get(required_tag) not in tags:
            return False
        is_certain = False
    return True if is_certain else None


def _read_toml(file_name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(file_name).read_text("utf-8"))
