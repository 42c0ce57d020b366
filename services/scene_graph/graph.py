"""The scene graph: the entities in an image, their attributes and their relations."""

import json
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Node:
    """An entity, such as "jacket", with attributes such as "red"."""

    id: str
    attributes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Edge:
    """A directed relation between the nodes whose ids are `source` and `target`."""

    source: str
    target: str
    relation: str = ""


@dataclass(frozen=True)
class SceneGraph:
    """A graph with at least one node, unique node ids, and edges only between its own nodes."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...] = ()

    def to_json(self) -> str:
        return json.dumps(asdict(self), ensure_ascii=False)


def build_object_schema(**properties: Any) -> dict[str, Any]:
    """Return the JSON Schema of an object that has exactly `properties`."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _build_array_schema(items: Any, min_count: int, max_count: int) -> dict[str, Any]:
    """Return the JSON Schema of an array of `min_count` to `max_count` elements of the schema `items`."""
    return {"type": "array", "items": items, "minItems": min_count, "maxItems": max_count}


_PHRASE_SCHEMA = {"type": "string", "pattern": "^[a-z][a-z -]{1,23}$"}

SCHEMA = build_object_schema(
    nodes=_build_array_schema(
        build_object_schema(id=_PHRASE_SCHEMA, attributes=_build_array_schema(_PHRASE_SCHEMA, 1, 4)), 1, 6
    ),
    edges=_build_array_schema(
        build_object_schema(source=_PHRASE_SCHEMA, target=_PHRASE_SCHEMA, relation=_PHRASE_SCHEMA), 0, 5
    ),
)
"""The JSON Schema of a model's reply. All lengths are bounded, because a small model can loop forever."""
