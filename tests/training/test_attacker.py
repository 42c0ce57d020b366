"""Tests training each attacker recipe and using the result in an audit."""

import pytest

import passerby
from passerby import audit, train
from passerby.services.training.search_results import find_pareto_front
from synthetic_datasets import write_figures, write_graphs


@pytest.fixture
def unseen_people(tmp_path):
    """Eight identities that are not in `figures`."""
    return write_figures(tmp_path / "unseen", 8, 3, first=100)


def get_trained_attack(report):
    return next(attack for attack in report["attacks"] if attack["name"] == "trained")


def test_an_attacker_audits_only_unseen_people_and_no_store_accepts_it(
    figures, unseen_people, store, tmp_path
):
    card = train.attacker(people=figures, out=tmp_path / "run", epochs=10)
    assert card["losses"][-1] < card["losses"][0] / 2
    report = audit.dataset(unseen_people, attacker=tmp_path / "run", out=tmp_path, minutes=0)
    assert get_trained_attack(report)["map"] > 0.8
    with pytest.raises(passerby.BadInputError, match="was trained on 39 of the "):
        audit.dataset(figures, attacker=tmp_path / "run", out=tmp_path, minutes=0)
    with passerby.open(store) as archive, pytest.raises(passerby.ModelError, match="is an attacker"):
        archive.reembed(tmp_path / "run", people=figures)


def test_the_crid_recipe_trains_an_attacker_with_a_graph_branch(figures, unseen_people, tmp_path):
    graphs = write_graphs(tmp_path / "graphs.csv", range(1, 110), range(3))
    settings = {"recipe": "crid", "backbone": "timm/resnet18.a1_in1k", "epochs": 0.5, "batch": 8}
    assert train.attacker(people=figures, graphs=graphs, out=tmp_path / "run", **settings)["graphs"]
    report = audit.dataset(unseen_people, graphs=graphs, attacker=tmp_path / "run", out=tmp_path, minutes=0)
    assert get_trained_attack(report)["beats_chance"]


def test_the_finetune_recipe_trains_an_attacker_that_links_unseen_people(figures, unseen_people, tmp_path):
    settings = {"recipe": "finetune", "backbone": "timm/resnet18.a1_in1k", "epochs": 2, "batch": 8}
    card = train.attacker(people=figures, out=tmp_path / "run", **settings)
    assert card["losses"][-1] < card["losses"][0]
    report = audit.dataset(unseen_people, attacker=tmp_path / "run", out=tmp_path / "report", minutes=0)
    assert get_trained_attack(report)["beats_chance"]


def test_the_pareto_front_contains_the_rows_that_no_other_row_dominates():
    costs = [[1, 5], [2, 2], [2, 3], [5, 1], [6, 6], [1, 5]]
    assert find_pareto_front(costs) == [True, True, False, True, False, True]
