"""Tests training an embedder, its person gate, and its use in audits and stores."""

import shutil

import numpy as np
import pytest
import torch

import passerby
from passerby import audit, train
from passerby.services.embedding import backbones
from passerby.services.embedding.clip import MODEL as CLIP_MODEL
from passerby.services.embedding.object_model import PersonGate
from passerby.services.embedding.trained import load_embedder
from passerby.services.training import embedder_data
from passerby.shared.datasets.crops import Crops
from passerby.shared.datasets.samples import Sample
from passerby.shared.errors import TrainingError
from scenes import CAT, CUP, WOMAN, write_test_video
from synthetic_datasets import recolor_woman, write_figures


@pytest.fixture(scope="module")
def run_directory(inputs, tmp_path_factory):
    """The output of an embedder trained with the default settings."""
    directory = tmp_path_factory.mktemp("run")
    train.embedder(**inputs, out=directory)
    return directory


@pytest.fixture(scope="module")
def unseen_people(tmp_path_factory):
    """Sixteen identities that are not in `inputs`."""
    return write_figures(tmp_path_factory.mktemp("unseen"), 16, 2, recolor_woman, first=50)


def create_blank_crops(identity_prefix):
    """Return 100 placeholder crops, four for each identity."""
    samples = [Sample(None, f"{identity_prefix}{row // 4}") for row in range(100)]
    return Crops(samples, [np.zeros(1)] * 100)


def test_the_embedder_unlinks_unseen_people_and_preserves_object_retrieval(
    run_directory, inputs, unseen_people, clip, tmp_path
):
    audit_inputs = inputs | {"people": unseen_people}
    frozen_report = audit.model("clip", **audit_inputs, out=tmp_path, minutes=0)
    trained_report = audit.model(run_directory, **audit_inputs, out=tmp_path, minutes=0)
    assert frozen_report["attacks"][0]["map"] > 0.55
    # Chance is 0.13, and with so few people noise can reach 0.35.
    assert trained_report["attacks"][0]["map"] < 0.45
    assert trained_report["objects"]["map"] >= 0.98 * frozen_report["objects"]["map"]
    embedder = load_embedder(str(run_directory), "cpu")
    person_vector, shifted_person_vector, cat_vector = embedder.embed_images([WOMAN, WOMAN[1:], CAT])
    assert abs(person_vector @ shifted_person_vector) < 0.2
    assert cat_vector @ clip.embed_images([CAT])[0] > 0.9


def test_an_audit_on_the_training_people_never_reports_low_risk(run_directory, inputs, tmp_path):
    report = audit.model(
        run_directory, people=inputs["people"], cache=inputs["cache"], out=tmp_path, minutes=0
    )
    assert report["trained_on"] == 16
    assert report["verdict"]["level"] != "low"


def test_a_run_writes_only_weights_and_cards_and_is_not_overwritten(run_directory, inputs):
    file_names = {file.name for file in run_directory.iterdir()} - {".lock"}
    assert file_names == {"model.safetensors", "MODEL_CARD.md", "passerby-model.json"}
    markdown = (run_directory / "MODEL_CARD.md").read_text()
    for expected_text in ("| person | trained | cosine | 8 |", "| instances | 6 |", "| gamma |"):
        assert expected_text in markdown
    with pytest.raises(passerby.UsageError, match="already holds a model"):
        train.embedder(**inputs, out=run_directory)


def test_a_store_accepts_the_embedder_and_then_refuses_a_less_private_one(
    run_directory, inputs, unseen_people, store, footage, tmp_path
):
    with (
        passerby.open(tmp_path / "new", embedder=str(run_directory)) as archive,
        pytest.raises(passerby.UsageError, match="admitted"),
    ):
        archive.index(footage)
    with passerby.open(store) as archive:
        with pytest.raises(passerby.BadInputError, match="not trained on"):
            archive.reembed(run_directory, people=inputs["people"])
        assert archive.reembed(run_directory, people=unseen_people) > 0
    with passerby.open(store) as archive:
        assert archive.search(text="a cat")[0].sighting.label == "cat"
        hits = archive.search(CAT)
        assert (hits[0].sighting.label, hits[0].strong) == ("cat", True)
        with pytest.raises(passerby.Refused):
            archive.search(footage / "portrait.jpg")
        with pytest.raises(passerby.Refused, match="tells people apart better"):
            archive.reembed(CLIP_MODEL, people=unseen_people)
        assert archive.search(CAT) == hits
        first_outcome, second_outcome = [
            entry.outcome for entry in archive.log() if entry.action == "reembed"
        ]
        assert first_outcome.startswith("admitted")
        assert second_outcome.startswith("refused")


def test_training_the_whole_backbone_lowers_the_loss_and_the_result_loads(inputs, tmp_path):
    settings = {"backbone": "timm/resnet18.a1_in1k", "trains": "everything", "steps": 5, "batch": 8}
    card = train.embedder(**inputs, **settings, people_are="left-out", out=tmp_path)
    assert card["losses"][-1] < 0.9 * card["losses"][0]
    assert load_embedder(str(tmp_path), "cpu").embed_images([CAT, CUP]).shape == (2, 512)


@pytest.mark.parametrize(("object_logit", "is_person_detected"), [(-50, True), (-1, False)])
def test_gate_calibration_detects_more_people_but_adds_no_false_positive(object_logit, is_person_detected):
    person_vector, object_vector = torch.eye(512)[:2, None]
    # These prompts give the person a logit of -3, and the object `object_logit`.
    other_prompt = 0.03 * person_vector - object_logit / 100 * object_vector
    gate = PersonGate(torch.zeros(1, 512), other_prompt)
    gate.correction[-1].bias.data += 1
    assert gate(person_vector) < 0
    gate.calibrate_scale(person_vector, object_vector)
    assert bool(gate(person_vector) > 0.5) == is_person_detected
    assert gate(object_vector) <= 0.5


def test_only_the_last_blocks_are_unfrozen():
    backbone = backbones.load_backbone("timm/resnet18.a1_in1k")
    backbone.unfreeze_last_blocks(3)
    trainable_names = [name for name, parameter in backbone.named_parameters() if parameter.requires_grad]
    trainable_blocks = {".".join(name.split(".")[1:3]) for name in trainable_names}
    assert trainable_blocks == {"layer3.1", "layer4.0", "layer4.1"}


def test_unlabeled_footage_provides_object_instances_and_people(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(embedder_data, "_AUGMENTED_OBJECT_IMAGE_BUDGET", 0)
    footage = tmp_path / "footage"
    footage.mkdir()
    write_test_video(
        footage / "a.mp4",
        2,
        (CAT, lambda time: (20 + 30 * time, 10)),
        (CUP, lambda time: (60 + 30 * time, 220)),
        (WOMAN, lambda time: (450 - 20 * time, 90)),
    )
    write_test_video(footage / "b.mp4", 1.5, (CAT[:, ::-1].copy(), lambda time: (300 + 30 * time, 100)))
    card = train.embedder(objects=footage, out=tmp_path / "run", steps=2, cache=cache, most_people=2)
    assert card["data"]["instances"] >= 3
    assert card["data"]["pictures_of_people_and_parts_to_confuse"] >= 6


def test_mixing_people_into_objects_preserves_the_image_count():
    mixed = embedder_data.mix_people_into_objects(create_blank_crops("object"), create_blank_crops("person"))
    assert sum(sample.identity.startswith("object") for sample in mixed.samples) == 65
    assert sum(sample.identity.startswith("person") for sample in mixed.samples) == 35


def test_invalid_input_raises_with_the_cause_and_saves_nothing(inputs, tmp_path):
    for name in ("cat", "cup"):
        shutil.copytree(inputs["objects"] / name, tmp_path / "two-objects" / name)
    cases = [
        ({"objects": tmp_path / "two-objects"}, passerby.BadInputError, "too few instances"),
        ({"people": None}, passerby.BadInputError, "no people to train on"),
        ({"head_rate": 1e30}, TrainingError, "not a number"),
        ({"workers": 10_000}, passerby.UsageError, "10000 workers"),
        ({"workers": 5, "batch": 8}, passerby.UsageError, "batch=8 is too small for workers=5"),
        ({"pretrained": False}, passerby.UsageError, "everything"),
    ]
    for overrides, expected_error, expected_message in cases:
        with pytest.raises(expected_error, match=expected_message):
            train.embedder(**inputs | overrides, out=tmp_path / "run")
        assert {file.name for file in (tmp_path / "run").iterdir()} <= {".lock"}
