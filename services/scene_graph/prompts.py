"""The prompts that are sent to the model, and the conversion of its answers to a scene graph."""

from collections.abc import Sequence

from passerby.services.scene_graph.backend import MultipleChoiceQuestion
from passerby.services.scene_graph.graph import Edge, Node, SceneGraph

GRAPH_PROMPT = (
    "List what would help someone recognise the person in the middle of this picture, as a JSON scene graph. "
    'Give one node for the person and one for each thing they wear or carry. A node has an "id" and '
    'a list of "attributes", such as its colour. An edge has a "source", a "target" and a "relation".'
)
REPAIR_PROMPT = (
    'Rewrite this broken scene graph as JSON with "nodes" (each an "id" and its "attributes") and "edges" '
    '(each a "source", a "target" and a "relation"). Keep its words, and add none.\n\n'
)

_COLORS = ("black", "white", "gray", "red", "pink", "orange", "yellow", "green", "blue", "purple", "brown")

# There are no yes/no questions, because a small model gives them the same answer for every image.
QUESTIONS = {
    key: MultipleChoiceQuestion(f"{text}\nGive a very brief answer.", options)
    for key, text, options in (
        ("top", "What color is the shirt?", _COLORS),
        ("legs", "Is the person wearing pants, shorts or a skirt?", ("pants", "shorts", "skirt")),
        ("bottom", "What color are the pants?", _COLORS),
        ("shoes", "What color are the shoes?", _COLORS),
        ("hair", "Is the hair long or short?", ("long", "short")),
        ("back", "What is on the person's back?", ("backpack", "nothing", "shirt")),
    )
}


def build_graph_from_answers(answers: Sequence[str]) -> SceneGraph | None:
    """Return the graph for `answers`, one for each of `QUESTIONS`, or None if half or more are empty."""
    answers_by_key = dict(zip(QUESTIONS, answers, strict=True))
    answered_count = sum(1 for answer in answers if answer)
    if 2 * answered_count <= len(answers):
        return None
    lower_garment = answers_by_key["legs"] or "pants"
    attributes_by_item = {
        "hair": answers_by_key["hair"],
        "shirt": answers_by_key["top"],
        lower_garment: answers_by_key["bottom"],
        "shoes": answers_by_key["shoes"],
    }
    item_nodes = [Node(item, (attribute,)) for item, attribute in attributes_by_item.items() if attribute]
    if answers_by_key["back"] == "backpack":
        item_nodes.append(Node("backpack"))
    edges = tuple(Edge("person", node.id, "has") for node in item_nodes)
    return SceneGraph((Node("person"), *item_nodes), edges)
