"""`audit model`, and its heat maps."""

import numpy as np
import pytest
import torch

import passerby
from passerby import audit
from passerby.services.audit.explain import relevance
from passerby.services.embedding import backbones
from scenes import CAT, WOMAN
from synthetic_datasets import recolor_woman, write_figures, write_objects


def test_a_timm_model_is_scored_on_people_their_parts_and_objects(tmp_path, cache):
    people = write_figures(tmp_path / "people", 6, 2, recolor_woman)
    objects = write_objects(tmp_path / "objects")
    report = audit.model(
        "resnet18.a1_in1k", people=people, objects=objects, out=tmp_path, cache=cache, minutes=0.9
    )
    assert [attack["name"] for attack in report["attacks"]] == ["cosine"]
    assert report["objects"]["map"] > 0.9
    assert {part["name"] for part in report["parts"]} >= {"central band: cosine", "upper clothing: cosine"}
    assert "probe" in report["skipped"]
    assert report["verdict"]["level"] != "low"


def test_a_probe_finds_the_identity_that_cosine_misses(tmp_path):
    generator = np.random.default_rng(0)
    identities = np.arange(400) // 4
    vectors = np.hstack([generator.normal(size=(100, 8))[identities], 30 * generator.normal(size=(400, 8))])
    vectors[7] = np.nan
    np.savez(tmp_path / "v.npz", vectors=vectors + 1000, identities=identities)
    report = audit.model(tmp_path / "v.npz", out=tmp_path, minutes=0)
    cosine, probe = report["attacks"]
    assert cosine["map"] < 2 * cosine["chance"]["map"] < 0.3 < probe["map"]
    assert (report["strongest"], report["problems"][0]["name"]) == ("probe", "row 7")


def test_vectors_may_take_their_labels_from_a_dataset(figures, tmp_path):
    image_paths = sorted(figures.glob("*/*"), reverse=True)
    np.savez(
        tmp_path / "v.npz",
        vectors=np.eye(17)[[int(path.parent.name) for path in image_paths]],
        files=[path.name for path in image_paths],
    )
    assert audit.model(tmp_path / "v.npz", people=figures, out=tmp_path, minutes=0)["attacks"][0][
        "map"
    ] == pytest.approx(1)
    with pytest.raises(passerby.BadInputError, match="has no labels"):
        audit.model(tmp_path / "v.npz", out=tmp_path)


def test_an_unknown_model_is_named(figures, tmp_path):
    with pytest.raises(passerby.ModelError, match="no-such-model"):
        audit.model("no-such-model", people=figures, out=tmp_path)


@pytest.mark.parametrize("name", ["clip", "facebook/dinov2-small"])
def test_relevance_rules_preserve_features_and_highlight_the_matching_region(name):
    backbone = backbones.load_backbone(name, (112, 112) if "dino" in name else (160, 160))
    cat_above_person = np.vstack([CAT[:, :178], WOMAN[:120]])
    with relevance.AttnLrpRules():
        features_with_rules = backbone(backbone.to_batch([cat_above_person])).detach()
    assert torch.allclose(
        features_with_rules, torch.tensor(backbone.extract_features([cat_above_person])), atol=1e-3
    )
    cat, person = backbone.extract_features([CAT, WOMAN[:120]])
    heat_map = relevance.compute_heat_map(backbone, cat_above_person, cat - person)
    assert heat_map[:5].sum() > heat_map[5:].sum()
