"""The CUDA path gives the CPU's results. These tests run both on one machine."""

import numpy as np
import pytest
from PIL import Image

import passerby
from passerby import audit, train
from passerby.services.embedding.trained import load_embedder
from passerby.services.perception.detectors import detr
from passerby.services.perception.segmentation.sam import Segmenter
from passerby.shared.images import resize_image
from passerby.shared.runtime import calibration, network, torch_models
from passerby.shared.runtime.network import choose_device
from scenes import CAT, CUP, WOMAN, create_background, paste_image, save_image
from synthetic_datasets import recolor_woman, write_figures, write_objects

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(choose_device("auto") != "cuda", reason="there is no GPU")]

DEVICES = ("cpu", "cuda")
SCENE = paste_image(paste_image(create_background(), CAT, 400, 40), WOMAN, 60, 90)


@pytest.fixture
def config_files(tmp_path):
    for device in DEVICES:
        (tmp_path / f"{device}.toml").write_text(f'device = "{device}"')
    return {device: tmp_path / f"{device}.toml" for device in DEVICES}


def compute_mask_iou(first, second):
    return (first & second).sum() / (first | second).sum()


def test_half_precision_person_scores_match_float32():
    spec = detr.get_model_spec()
    images = np.stack([resize_image(crop, (480, 384)) for crop in calibration.load_calibration_crops()[:12]])
    expected = torch_models.build_model(spec.definition.builder, spec.weights).to_network("cpu")(images)[0][
        ..., 1
    ]
    actual = network.load_network(spec, "cuda")(images)[0][..., 1]
    assert (expected > 0.9).any()
    assert np.abs(actual - expected).max() < 0.05


@pytest.mark.parametrize("name", ["siglip", "clip"])
def test_image_and_text_vectors_match_the_cpu(name):
    cpu, cuda = (load_embedder(name, device) for device in DEVICES)
    images = [CAT, CUP, WOMAN, CAT[:40, :60]]
    texts = ["a van", "a red bag"]
    assert (cuda.embed_images(images) * cpu.embed_images(images)).sum(1).min() > 0.97
    assert (cuda.embed_texts(texts) * cpu.embed_texts(texts)).sum(1).min() > 0.99


def test_sam_masks_match_the_cpu():
    box = np.array([[60.0, 90, 238, 350]])
    masks = [Segmenter("facebook/sam-vit-base", device).segment_boxes(SCENE, box) for device in DEVICES]
    assert compute_mask_iou(*masks) > 0.97


def test_indexing_and_search_match_the_cpu(footage, tmp_path):
    results = []
    for device in DEVICES:
        with passerby.open(tmp_path / device, device=device) as archive:
            archive.index(footage)
            hits = [archive.search(CUP)[0], archive.search(text="a cat")[0]]
            labels = sorted(sighting.label for sighting in archive.sightings())
            results.append((labels, [(hit.sighting.label, hit.strong) for hit in hits]))
            with pytest.raises(passerby.Refused):
                archive.search(WOMAN)
    assert results[0] == results[1]
    assert results[1][1][1] == ("cat", True)


@pytest.mark.parametrize("treatment", ["box", "silhouette"])
def test_anonymize_changes_the_same_pixels_as_the_cpu(treatment, config_files, tmp_path):
    photo = save_image(tmp_path / "street.png", SCENE)
    changed_masks = []
    for device in DEVICES:
        audit.anonymize(photo, out=tmp_path / device, treatment=treatment, config=config_files[device])
        changed_masks.append((np.asarray(Image.open(tmp_path / device / "files/street.png")) != SCENE).any(2))
    assert compute_mask_iou(*changed_masks) > 0.9


def test_adapter_training_losses_match_the_cpu(config_files, tmp_path):
    inputs = {
        "objects": write_objects(tmp_path / "objects"),
        "people": write_figures(tmp_path / "people", 16, 2, recolor_woman),
    }
    cpu_losses, cuda_losses = (
        train.embedder(**inputs, out=tmp_path / device, steps=30, config=config_files[device])["losses"]
        for device in DEVICES
    )
    assert cuda_losses == pytest.approx(cpu_losses, rel=0.1)


@pytest.mark.parametrize("trains", ["blocks", "everything"])
def test_backbone_training_lowers_the_loss_and_the_model_loads_on_a_cpu(trains, config_files, tmp_path):
    objects = write_objects(tmp_path / "objects")
    people = write_figures(tmp_path / "people", 16, 2, recolor_woman)
    options = {"trains": trains, "steps": 60, "config": config_files["cuda"]}
    losses = train.embedder(objects=objects, people=people, out=tmp_path / "run", **options)["losses"]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])
    options = {"minutes": 0, "config": config_files["cpu"]}
    report = audit.model(tmp_path / "run", objects=objects, people=people, out=tmp_path / "report", **options)
    assert report["objects"]["map"] > 0.9


@pytest.mark.parametrize("recipe", ["parts", "finetune", "crid"])
def test_each_attacker_recipe_links_held_out_people(recipe, figures, config_files, tmp_path):
    options = {"recipe": recipe, "backbone": "facebook/dinov2-small", "epochs": 10, "batch": 16}
    train.attacker(people=figures, out=tmp_path / "run", config=config_files["cuda"], **options)
    held_out_people = write_figures(tmp_path / "strangers", 8, 3, first=100)
    report = audit.dataset(held_out_people, attacker=tmp_path / "run", out=tmp_path / "report", minutes=0)
    assert next(attack for attack in report["attacks"] if attack["name"] == "trained")["beats_chance"]
