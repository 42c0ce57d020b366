"""Stubs of the detectors, for the tests of anonymization."""

import pytest

from passerby.services.perception.detectors import plates
from passerby.services.perception.detectors.detr import Detr
from scenes import BlockDetector


@pytest.fixture
def plate_detector(monkeypatch):
    """Replace OWL-ViT by a detector of blue blocks as plates."""
    detector = BlockDetector({2: plates.PLATE_LABEL})
    monkeypatch.setattr(plates.PlateDetector, "__init__", lambda self, device: None)
    monkeypatch.setattr(
        plates.PlateDetector, "detect_canvas", lambda self, image: detector.detect([image])[0]
    )
    return detector


@pytest.fixture
def block_detectors(plate_detector, monkeypatch):
    """Detect red blocks as people, green blocks as cars and blue blocks as plates."""
    detector = BlockDetector({0: "person", 1: "car"})
    monkeypatch.setattr(Detr, "__init__", lambda self, device: None)
    monkeypatch.setattr(Detr, "detect", lambda self, images: detector.detect(images))
