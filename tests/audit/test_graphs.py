"""`audit graphs`, and cRID's graph model."""

import numpy as np
import pytest
import torch

import passerby
from passerby import audit
from passerby.services.embedding.crid import Crid, EncodedGraphs
from passerby.services.scene_graph.graph import Edge, Node, SceneGraph
from scenes import get_recording_path
from synthetic_datasets import generate_attributes, write_graphs


def write_graph_files(directory, describe=generate_attributes, person_count=100):
    """Write train, query and gallery graphs with attributes from `describe`, and return the paths by role."""
    return {
        "train": write_graphs(directory / "train.csv", range(200, 216), range(3), describe),
        "query": write_graphs(directory / "query.csv", range(1, person_count), [0], describe),
        "gallery": write_graphs(directory / "gallery.csv", range(1, person_count), [1, 2], describe),
    }


@pytest.mark.parametrize("attribute", ["purple umbrella", "juggling"])
def test_an_attribute_added_to_known_people_is_ranked_first(tmp_path, attribute):
    def describe_with_attribute(person, image_index):
        attributes = generate_attributes(person, image_index, 0.4)
        return [*attributes, attribute] if person % 5 == 0 else attributes

    first = audit.graphs(**write_graph_files(tmp_path, describe_with_attribute), out=tmp_path, minutes=0)[
        "attributes"
    ][0]
    assert (first["name"], first["people"]) == (attribute, 19)


def test_crids_published_model_learns_to_link_graphs(tmp_path):
    report = audit.graphs(
        **write_graph_files(tmp_path, lambda *args: generate_attributes(*args, 0.05), 30),
        out=tmp_path,
        minutes=0,
        crid=True,
    )
    (attack,) = (entry for entry in report["attacks"] if entry["name"] == "graph-gat")
    assert attack["map"] > 3 * attack["chance"]["map"]
    assert "GAtt" in (tmp_path / "report.html").read_text()


def test_gatt_gives_each_layers_whole_attention_to_edges_that_lead_to_the_person():
    graph = SceneGraph(
        (Node("person", ("tall",)), Node("bag", ("red",)), Node("sky")), (Edge("person", "bag"),)
    )
    torch.manual_seed(0)
    attributions = Crid().compute_attributions(
        EncodedGraphs.from_scene_graphs([graph], lambda phrases: torch.randn(len(phrases), 384).numpy())
    )
    assert attributions.sum() == pytest.approx(2)
    assert set(zip(*np.nonzero(attributions), strict=True)) == {
        (0, 0),
        (0, 1),
        (0, 3),
        (1, 1),
        (1, 4),
        (3, 3),
    }


def test_graphs_that_do_not_parse_are_named_and_never_mean_low_risk(tmp_path):
    inputs = write_graph_files(tmp_path, lambda person, image_index: generate_attributes(0, 0))
    assert audit.graphs(**inputs, out=tmp_path, minutes=0)["verdict"]["level"] == "low"
    with inputs["query"].open("a") as file:
        file.writelines(f"x{n}.png,{n},1,???,nan\n" for n in range(30))
    report = audit.graphs(**inputs, out=tmp_path, minutes=0)
    assert (
        report["verdict"]["level"],
        len(report["problems"]),
        report["graphs"]["query.csv"]["unreadable"],
    ) == ("unclear", 30, 30)
    inputs["query"].write_text("filename,ID,graph\na.png,1,???\n")
    with pytest.raises(passerby.BadInputError, match="none of the 1 graphs"):
        audit.graphs(**inputs, out=tmp_path)


def test_a_graph_is_never_its_own_match(tmp_path):
    file = write_graphs(tmp_path / "g.csv", range(1, 30), [0])
    with pytest.raises(passerby.BadInputError, match="no person has a second image"):
        audit.graphs(train=file, query=file, gallery=file, out=tmp_path)


@pytest.mark.recordings
def test_graphs_trained_on_market_beat_crid_on_cuhk03(tmp_path):
    names = {"train": "market-query", "query": "cuhk03-detected-query", "gallery": "cuhk03-detected-gallery"}
    report = audit.graphs(
        **{role: get_recording_path(f"graphs/{name}.molmo.csv.xz") for role, name in names.items()},
        out=tmp_path,
        minutes=0,
    )
    reranked = report["attacks"][-1]
    assert (reranked["queries"], reranked["gallery"]) == (1400, 5332)
    assert reranked["map"] > 0.122
    assert reranked["rank1"] > 0.124
