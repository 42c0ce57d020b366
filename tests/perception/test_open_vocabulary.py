"""The open-vocabulary detector: OWL-ViT with its real weights, and Grounding DINO with small random ones."""

from types import SimpleNamespace

import numpy as np
import pytest
import skimage.data
import torch
import transformers

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image
from passerby.services.audit import body_parts
from passerby.services.audit.job_context import JobContext
from passerby.services.perception.detectors import owl_vit
from passerby.services.perception.detectors.grounding_dino import map_phrases_to_tokens, score_phrases
from passerby.services.perception.detectors.open_vocabulary import OpenVocabularyDetector, decode_detections
from passerby.shared import geometry
from passerby.shared.config.perception import GroundingDinoSettings
from passerby.shared.config.settings import Settings
from passerby.shared.images import FILL_GREY, resize_image
from passerby.shared.media.photo import read_photo
from passerby.shared.runtime import hub
from scenes import CAT, CUP, WOMAN, build_detections, save_image

PHRASES = ["person", "traffic cone", "parcel"]
# [CLS] person . traffic cone . parcel . [SEP]
OFFSETS = [(0, 0), (0, 6), (6, 7), (8, 15), (16, 20), (20, 21), (22, 28), (28, 29), (0, 0)]
OWL_VIT = {"model": owl_vit.MODEL}
VOCABULARY = ["coffee cup", "face", "spacesuit", "woman"]
SCENE = paste_image(paste_image(create_background(), WOMAN, 40, 60), CUP, 440, 200)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """A directory with a small, randomly initialized model and its processor."""
    directory = tmp_path_factory.mktemp("dino")
    # The model finds phrases by BERT's token ids for [CLS], [SEP] and ".".
    token_by_id = {101: "[CLS]", 102: "[SEP]", 100: "[UNK]", 0: "[PAD]", 103: "[MASK]", 1012: "."}
    token_by_id |= dict(enumerate(["person", "traffic", "cone", "parcel"], 200))
    tokenizer = transformers.BertTokenizer(
        {token_by_id.get(index, f"[unused{index}]"): index for index in range(1030)}
    )
    image_processor = transformers.GroundingDinoImageProcessor(
        size={"shortest_edge": 256, "longest_edge": 448}
    )
    transformers.GroundingDinoProcessor(image_processor, tokenizer).save_pretrained(directory)
    backbone_config = transformers.SwinConfig(
        embed_dim=16, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4]
    )
    text_config = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "vocab_size": 1030,
        "model_type": "bert",
    }
    config = transformers.GroundingDinoConfig(
        backbone_config=backbone_config,
        text_config=text_config,
        num_queries=6,
        encoder_layers=1,
        decoder_layers=2,
        d_model=32,
    )
    torch.manual_seed(0)
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(directory)
    return str(directory)


def decode_tokens(probabilities, center_boxes, size):
    phrase_scores = score_phrases(probabilities, map_phrases_to_tokens(PHRASES, OFFSETS))
    return decode_detections(geometry.convert_cxcywh_to_xyxy(center_boxes, size), phrase_scores, PHRASES, 0.2)


def test_labels_and_boxes_are_decoded_from_known_outputs():
    probabilities = np.zeros((4, 256))
    probabilities[0, [4, 6]] = 0.8, 0.3  # "cone", and a little "parcel"
    probabilities[1, [1, 6]] = 0.9, 0.1
    probabilities[2, [0, 2, 8]] = 0.9  # only separators
    probabilities[3, 6] = 0.15
    boxes = np.array([[0.5, 0.5, 0.2, 0.4], [0.1, 0.5, 0.4, 1.0], [0.5] * 4, [0.5] * 4])
    detections = decode_tokens(probabilities, boxes, (200, 100))
    assert detections.boxes == pytest.approx(np.array([[80, 30, 120, 70], [0, 0, 60, 100]]))
    assert detections.select_objects().labels.tolist() == ["traffic cone"]
    assert (detections.scores.tolist(), detections.person_scores.tolist()) == ([0.8, 0.1], [0, 0.9])


def test_duplicates_are_suppressed_across_classes():
    probabilities = np.zeros((3, 256))
    probabilities[[0, 1, 2], [3, 6, 6]] = 0.5, 0.7, 0.6
    boxes = np.array([[0.5, 0.5, 0.4, 0.4], [0.51, 0.5, 0.4, 0.4], [0.6, 0.5, 0.4, 0.4]])
    detections = decode_tokens(probabilities, boxes, (100, 100)).select_objects()
    assert detections.scores.tolist() == [0.7, 0.6]


def test_boxes_agree_with_the_decoder_in_transformers(model_directory):
    settings = GroundingDinoSettings(
        vocabulary=["Traffic Cone", "parcel"], model=model_directory, box_threshold=1e-30
    )
    (detections,) = OpenVocabularyDetector(settings.vocabulary, settings, "cpu").detect([CAT])
    processor = transformers.AutoProcessor.from_pretrained(model_directory)
    inputs = processor(images=CAT.copy(), text=[PHRASES], return_tensors="pt")
    with torch.no_grad():
        output = transformers.GroundingDinoForObjectDetection.from_pretrained(model_directory)(**inputs)
    (expected,) = processor.post_process_grounded_object_detection(
        output, threshold=0, target_sizes=[CAT.shape[:2]]
    )
    assert detections.boxes == pytest.approx(np.clip(expected["boxes"].numpy(), 0, [180, 120] * 2), abs=0.01)
    assert set(detections.labels) <= set(PHRASES[1:])


def test_indexing_excludes_people_when_grounding_dino_detects_nothing(model_directory, tmp_path):
    dino_settings = {"vocabulary": ["parcel"], "model": model_directory, "box_threshold": 0.9999999}
    with passerby.open(tmp_path / "store", grounding_dino=dino_settings) as archive:
        photos = [
            save_image(tmp_path / "rocket.png", skimage.data.rocket()),
            save_image(tmp_path / "woman.png", skimage.data.astronaut()),
        ]
        rocket, woman = archive.index(photos)
    assert (rocket.status, woman.status) == ("indexed", "indexed")
    assert woman.sightings == 0
    assert woman.people_kept_out > 0


def test_audit_locates_body_parts_with_grounding_dino_when_it_is_configured(model_directory):
    settings = Settings(grounding_dino={"model": model_directory, "vocabulary": ["parcel"]})
    detector, method = body_parts.load_part_detector(JobContext.create_local(settings, cache=None))
    assert detector.model_name == "Grounding DINO"
    assert "Grounding DINO" in method


def test_each_body_part_is_located_by_its_best_confident_detection():
    expected_boxes = {body_parts.UPPER: [40, 30, 140, 90], body_parts.BAG: [10, 60, 50, 110]}

    def detect(images):
        scale = np.tile(np.array(images[0].shape[1::-1]) / (360, 360), 2)
        rows = [(part, 0.9, scale * box) for part, box in expected_boxes.items()]
        whole_person = (body_parts.UPPER, 0.95, scale * [0, 0, 360, 360])
        return [build_detections(*rows, (body_parts.BAG, 0.6, [0, 0, 20, 20]), whole_person)]

    boxes = body_parts.locate_body_parts(SimpleNamespace(detect=detect), resize_image(CAT, (360, 360)))
    assert {part: box.round().tolist() for part, box in boxes.items()} == expected_boxes


def test_owl_vit_in_int8_agrees_with_transformers():
    prompts = ["a cup", "a human face"]
    image = resize_image(SCENE, (768, 768))
    boxes, scores = owl_vit.OwlVit(owl_vit.MODEL, prompts, "cpu").score_boxes(image)
    directory = hub.fetch_snapshot(owl_vit.MODEL)
    processor = transformers.AutoProcessor.from_pretrained(directory)
    with torch.no_grad():
        output = transformers.OwlViTForObjectDetection.from_pretrained(directory)(
            **processor(images=image.copy(), text=[prompts], return_tensors="pt")
        )
    expected_scores = output.logits[0].sigmoid().numpy()
    expected_boxes = geometry.convert_cxcywh_to_xyxy(output.pred_boxes[0].numpy(), (768, 768))
    assert scores.max(0) == pytest.approx(expected_scores.max(0), abs=0.06)
    ious = geometry.compute_iou(boxes[scores.argmax(0)], expected_boxes[expected_scores.argmax(0)])
    assert (ious.diagonal() > 0.85).all()


def test_a_vocabulary_stores_its_objects_but_no_person_or_part_that_it_names(tmp_path):
    settings = GroundingDinoSettings(**OWL_VIT)
    (detections,) = OpenVocabularyDetector(VOCABULARY, settings, "cpu").detect([SCENE])
    assert {"coffee cup", "face"} <= set(detections.select_objects().labels)
    scene = save_image(tmp_path / "scene.png", SCENE)
    face = save_image(
        tmp_path / "face.png", resize_image(skimage.data.astronaut()[70:180, 170:280], (256, 256))
    )
    with passerby.open(tmp_path / "store", grounding_dino=OWL_VIT | {"vocabulary": VOCABULARY}) as archive:
        assert [outcome.sightings > 0 for outcome in archive.index([scene, face])] == [True, False]
        boxes = geometry.to_boxes([view.box for sighting in archive.sightings() for view in sighting.views])
    object_boxes = boxes[geometry.compute_areas(boxes) < 640 * 360]
    assert len(object_boxes)
    assert (geometry.compute_ioa(object_boxes, [430, 190, 576, 330]) > 0.9).all()


def test_anonymize_covers_a_phrase_with_the_model_that_the_settings_name(tmp_path):
    (tmp_path / "settings.toml").write_text(f'grounding_dino.model = "{owl_vit.MODEL}"')
    photo = save_image(tmp_path / "a.png", SCENE)
    audit.anonymize(
        photo, out=tmp_path / "out", treatment="box", also="coffee cup", config=tmp_path / "settings.toml"
    )
    treated = read_photo(tmp_path / "out/files/a.png").image
    assert (treated[230:250, 490:520] == FILL_GREY).all()
    assert (treated[:150, 350:] == SCENE[:150, 350:]).all()


def test_a_model_without_a_vocabulary_serves_the_audit_and_leaves_indexing_to_detr():
    context = JobContext.create_local(Settings(grounding_dino=OWL_VIT), cache=None)
    detector, method = body_parts.load_part_detector(context)
    assert "OWL-ViT" in method
    assert body_parts.locate_body_parts(detector, WOMAN)[body_parts.UPPER][3] > 100
    assert context.settings.method == "the fast profile"


@pytest.mark.parametrize(
    ("settings", "other_model"), [({}, owl_vit.MODEL), (OWL_VIT, GroundingDinoSettings().model)]
)
def test_a_failed_download_names_the_setting_that_selects_the_other_model(monkeypatch, settings, other_model):
    def raise_download_error(model, name):
        raise passerby.ModelError(f"cannot download {name} of the model {model}: offline")

    monkeypatch.setattr(hub, "fetch_file", raise_download_error)
    with pytest.raises(passerby.ModelError, match=f'offline.*grounding_dino.model = "{other_model}"'):
        OpenVocabularyDetector(["parcel"], GroundingDinoSettings(**settings), "cpu")
