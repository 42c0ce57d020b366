"""A tolerant, rule-based parser from a model's output to a scene graph."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import json_repair

from passerby.services.scene_graph.graph import Edge, Node, SceneGraph
from passerby.shared.errors import BadInputError

MAX_TEXT_LENGTH = 32_000
MAX_DEPTH = 40
MAX_ELEMENT_COUNT = 1_000
"""The limit on the total number of nodes, attributes and edges."""
_MAX_PHRASE_LENGTH = 120
_NULL_PHRASES = frozenset({"", "nan", "none", "null", "n/a"})


class GraphError(BadInputError):
    """The text contains no scene graph, or exceeds a size limit."""


def parse_graph(text: str) -> SceneGraph:
    """Return the scene graph in `text`. Raises `GraphError` if there is none, or it exceeds a size limit.

    It accepts code fences, malformed or truncated JSON, and nodes and edges at any nesting level. Nodes with
    the same id are merged, an edge to an unknown node adds that node, and all text becomes lower case.
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise GraphError(f"the graph is longer than {MAX_TEXT_LENGTH} characters: it has {len(text)}")
    depth = _compute_nesting_depth(text)
    if depth > MAX_DEPTH:
        raise GraphError(f"the graph is nested more than {MAX_DEPTH} deep: its depth is {depth}")
    graph = _build_graph(_decode_json(text))
    element_count = len(graph.nodes) + len(graph.edges) + sum(len(node.attributes) for node in graph.nodes)
    if element_count > MAX_ELEMENT_COUNT:
        raise GraphError(
            f"the graph has more than {MAX_ELEMENT_COUNT} nodes, attributes and edges: it has {element_count}"
        )
    return graph


def _compute_nesting_depth(text: str) -> int:
    """Return the maximum number of brackets and braces that are open at one point of `text`."""
    depth_changes = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
    return max(accumulate(depth_changes), default=0)


def _decode_json(text: str) -> Any:
    """Return the JSON value in `text`, after repairing its syntax."""
    try:
        return json_repair.loads(text)
    except Exception as error:  # json_repair also fails its own assertions
        raise GraphError("the text is not JSON, and cannot be repaired") from error


def _build_graph(document: Any) -> SceneGraph:
    """Return the graph of the objects in `document` with an "id" (nodes) or a "target" (edges)."""
    attributes_by_id: dict[str, list[str]] = {}
    edges = []
    for record in _iterate_objects(document):
        node_id = _normalize_phrase(record.get("id"))
        if node_id:
            attributes_by_id.setdefault(node_id, []).extend(_extract_phrases(record.get("attributes")))
        source = _normalize_phrase(record.get("source", node_id))
        if source and "target" in record:
            relation = _normalize_phrase(record.get("relation"))
            edges += [Edge(source, target, relation) for target in _extract_phrases(record["target"])]
    for edge in edges:
        attributes_by_id.setdefault(edge.source, [])
        attributes_by_id.setdefault(edge.target, [])
    if not edges and not any(attributes_by_id.values()):
        raise GraphError("the text holds no attribute and no edge")
    # dict.fromkeys removes duplicates and keeps the order.
    nodes = [Node(node_id, tuple(dict.fromkeys(phrases))) for node_id, phrases in attributes_by_id.items()]
    return SceneGraph(tuple(nodes), tuple(dict.fromkeys(edges)))


def _iterate_objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every JSON object in `value`, depth first, with its keys stripped and in lower case."""
    if isinstance(value, dict):
        yield {str(key).strip().lower(): item for key, item in value.items()}
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iterate_objects(item)


def _extract_phrases(value: Any) -> list[str]:
    """Return the normalized phrases in `value`, which is a scalar, a list or an object.

    {"hair": "long", "hat": true, "bag": false} gives "long hair" and "hat".
    """
    if isinstance(value, list):
        return [phrase for item in value for phrase in _extract_phrases(item)]
    if not isinstance(value, dict):
        phrase = _normalize_phrase(value)
        return [phrase] if phrase else []
    if "id" in value or "target" in value:  # a nested node or edge, which `_build_graph` reads separately
        return _extract_phrases(value.get("id"))
    phrases = []
    for key, item in value.items():
        if item is False or not _normalize_phrase(key):
            continue
        for modifier in _extract_phrases(item):
            phrases.append(_normalize_phrase(key if item is True else f"{modifier} {key}"))
    return phrases


def _normalize_phrase(value: Any) -> str:
    """Return the scalar `value` as lower-case words, or "" for a non-scalar or a null such as "n/a"."""
    if not isinstance(value, str | int | float):
        return ""
    words = re.findall(r"[^\W_]+(?:[-'/][^\W_]+)*", str(value).lower())
    phrase = " ".join(words)[:_MAX_PHRASE_LENGTH]
    return "" if phrase in _NULL_PHRASES else phrase.rstrip(" -'/")
