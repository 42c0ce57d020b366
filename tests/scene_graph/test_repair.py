"""Parsing malformed scene graphs, and extracting canonical attributes."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passerby.services.scene_graph.graph import Edge, Node, SceneGraph
from passerby.services.scene_graph.graph_files import read_graphs
from passerby.services.scene_graph.repair import GraphError, parse_graph
from passerby.services.scene_graph.traits import extract_attributes, parse_attribute
from scenes import get_recording_path

GRAPH = SceneGraph((Node("person", ("red shirt",)), Node("bag")), (Edge("person", "bag"),))
VALID_JSON = GRAPH.to_json()


@pytest.mark.parametrize(
    "text",
    [
        VALID_JSON,
        f"Here it is:\n```json\n{VALID_JSON}\n```",
        VALID_JSON.replace('"]', '",]').replace('"person", "target"', '"person" "target"'),
        VALID_JSON.removesuffix(', "relation": ""}]}'),
        '{"nodes": [{"id": "Person", "attributes": "Red  shirt."}], '
        '"edges": [{"source": "person", "target": "bag"}]}',
        '{"nodes": [{"id": "person", "attributes": {"shirt": "red", "hat": false}, '
        '"edges": [{"source": "person", "target": ["bag"]}]}]}',
        "{'nodes': [{'id': 'person', 'attributes': []}, "
        "{'id': 'person', 'attributes': ['red shirt', 'n/a']}], "
        "'edges': [{'source': 'person', 'target': 'bag', 'relation': None}]}",
    ],
)
def test_malformed_variants_of_a_graph_parse_to_the_same_graph(text):
    assert parse_graph(text) == GRAPH


@pytest.mark.parametrize(
    "text", ["", "nan", "Sorry, I cannot help.", '{"nodes": []}', "[" * 5000, "x" * 40_000]
)
def test_a_text_with_no_graph_is_an_error(text):
    with pytest.raises(GraphError):
        parse_graph(text)


STRINGS = st.sampled_from(
    ["id", "attributes", "source", "target", "relation", "nodes", "person", "Red hat", ""]
) | st.text(max_size=4)
JSON_VALUES = st.recursive(
    STRINGS | st.none() | st.booleans() | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(STRINGS, inner),
)


@given(JSON_VALUES, st.integers(0, 200), st.text(max_size=5))
def test_any_parsed_graph_is_valid_and_survives_a_json_round_trip(value, noise_index, noise):
    text = f"[{VALID_JSON}, {json.dumps(value)}]"
    graph = None
    with suppress(GraphError):
        graph = parse_graph(text[:noise_index] + noise + text[noise_index:])
    if graph:
        node_ids = [node.id for node in graph.nodes]
        assert len(set(node_ids)) == len(node_ids)
        assert all({edge.source, edge.target} <= set(node_ids) for edge in graph.edges)
        assert parse_graph(graph.to_json()) == graph


def test_synonyms_get_canonical_names_and_bystanders_count_as_surroundings():
    nodes = (
        Node("woman", ("small maroon purse", "long black hair")),
        Node("jeans", ("navy",)),
        Node("man", ("green cap",)),
    )
    attributes = extract_attributes(SceneGraph(nodes))
    assert [attribute.name for attribute in attributes.person] == [
        "red bag",
        "long hair",
        "woman",
        "blue jeans",
    ]
    assert "green hat" in {attribute.name for attribute in attributes.surroundings}


@pytest.mark.recordings
@pytest.mark.parametrize(
    "name",
    [
        "market-query.internvl",
        "market-query.molmo",
        "cuhk03-detected-query.molmo",
        "cuhk03-detected-gallery.molmo",
    ],
)
def test_crids_published_graphs_parse_without_a_model(name):
    records = read_graphs(get_recording_path(f"graphs/{name}.csv.xz"))
    assert len(records) >= 1400
    assert sum(bool(record.graph) for record in records) >= 0.995 * len(records)


def test_a_code_fence_inside_a_key_raises_graph_error():
    with pytest.raises(GraphError):
        parse_graph('{"```json{}```"}')


@pytest.mark.parametrize(
    ("text", "name"),
    [("black dress shoes", "black shoes"), ("black dress", "black dress"), ("blue suit", "blue jacket")],
)
def test_a_garment_word_that_modifies_another_garment_is_not_the_item(text, name):
    assert parse_attribute(text).name == name
