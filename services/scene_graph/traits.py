"""Extracts attributes from scene graphs, in a canonical vocabulary that is comparable across graphs."""

import re
import tomllib
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.resources import files
from itertools import pairwise

from passerby.services.scene_graph.graph import Node, SceneGraph

_SYNONYMS = tomllib.loads(files(__package__).joinpath("traits.toml").read_text("utf-8"))
_PERSON_PATTERN = re.compile(
    r"\b(person|people|(wo)?m[ae]n|(fe)?male|child|boy|girl|friend|pedestrian|rider)\d*\b"
)


def _invert_synonyms(*tables: dict[str, str]) -> dict[str, str]:
    """Return a map from each synonym to its canonical name. `tables` map a name to "synonym, synonym"."""
    canonical_names = {}
    for table in tables:
        for name, synonyms in table.items():
            canonical_names.update(dict.fromkeys(synonyms.split(", "), name))
    return canonical_names


_COLORS = _invert_synonyms(_SYNONYMS["colors"])
_DETAILS = _invert_synonyms(_SYNONYMS["details"])
_ITEMS = _invert_synonyms(*_SYNONYMS["items"].values())
BODY_REGIONS = {item: region for region, items in _SYNONYMS["items"].items() for item in items}
"""The body region of each canonical item: "jacket" maps to "top"."""
_QUALIFIERS = ("dress", "suit")
"""Words that are modifiers, not items, when another item follows, as in "dress shoes"."""


@dataclass(frozen=True)
class Attribute:
    """One statement, such as "striped red polo shirt", with its canonical item, colors and details."""

    text: str
    item: str
    """A key of `BODY_REGIONS`, or "" if `text` names no known item."""
    colors: tuple[str, ...]
    details: tuple[str, ...]

    @property
    def name(self) -> str:
        """The item with at most one modifier: both "red purse" and "small red handbag" give "red bag"."""
        if not self.item:
            return self.text
        color = self.colors[-1:]
        detail = self.details[:1]
        # Hair has few colors, so its length is more discriminative.
        modifier = (detail or color) if self.item == "hair" else (color or detail)
        return " ".join([*modifier, self.item])


@lru_cache(100_000)
def parse_attribute(text: str) -> Attribute:
    """Return the attribute that the lower-case `text` states.

    Its item is the first one in `text`. A word for the whole body, such as "man", is used only as a fallback.
    """
    words = text.split()
    items = [
        _ITEMS[word]
        for word, next_word in pairwise([*words, ""])
        if word in _ITEMS and not (word in _QUALIFIERS and next_word in _ITEMS)
    ]
    colors = dict.fromkeys(_COLORS[word] for word in words if word in _COLORS)
    details = dict.fromkeys(_DETAILS[word] for word in words if word in _DETAILS)
    worn_items = [item for item in items if BODY_REGIONS[item] != "body"]
    main_item = next(iter(worn_items or items), "")
    return Attribute(text, main_item, tuple(colors), tuple(details))


@dataclass(frozen=True)
class GraphAttributes:
    """The attributes of one scene graph."""

    person: tuple[Attribute, ...] = ()
    """The attributes of the graph's subject."""
    surroundings: tuple[Attribute, ...] = ()
    """The attributes of bystanders and of the background."""

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(attribute.name for attribute in self.person + self.surroundings)

    def remove_attribute(self, name: str) -> "GraphAttributes":
        """Return a copy without the attributes whose canonical name is `name`."""
        return GraphAttributes(
            tuple(attribute for attribute in self.person if attribute.name != name),
            tuple(attribute for attribute in self.surroundings if attribute.name != name),
        )


def extract_attributes(graph: SceneGraph | None) -> GraphAttributes:
    """Return the distinct attributes of `graph`, split between its subject and the surroundings.

    The subject is the first person node, or the first node if there is none. Nodes of known items, such as
    garments, also count as the subject's.
    """
    if graph is None:
        return GraphAttributes()
    subject = next((node for node in graph.nodes if _is_person(node)), graph.nodes[0])
    person: list[Attribute] = []
    surroundings: list[Attribute] = []
    for node in graph.nodes:
        attributes = map(parse_attribute, list_statements(node))
        if node is subject or (_names_item(node.id) and not _is_person(node)):
            person.extend(attributes)
        else:
            surroundings.extend(attributes)
    return GraphAttributes(tuple(dict.fromkeys(person)), tuple(dict.fromkeys(surroundings)))


def list_statements(node: Node) -> list[str]:
    """Return the attributes of `node` as self-contained phrases.

    "white" on the node "shirt" gives "white shirt". "black jacket" on the node "clothing" is unchanged.
    """
    if _is_person(node):
        statements = list(node.attributes)
        if _names_item(node.id):
            statements.append(node.id)
        return statements
    if not node.attributes:
        return [node.id]
    return [text if _names_item(text) else f"{text} {node.id}" for text in node.attributes]


def _is_person(node: Node) -> bool:
    return _PERSON_PATTERN.search(node.id) is not None


def _names_item(text: str) -> bool:
    """Return whether `text` contains a synonym of a key of `BODY_REGIONS`."""
    return bool(parse_attribute(text).item)
