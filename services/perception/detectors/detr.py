"""DETR (Carion et al., 2020) with a ResNet-50 backbone, trained on the 80 classes of COCO."""

import json
from collections.abc import Sequence

import numpy as np

from passerby.services.perception.detections import Detections
from passerby.services.perception.person_thresholds import CONFIDENT_PERSON_SCORE
from passerby.shared import geometry
from passerby.shared.geometry import Array, Size
from passerby.shared.images import RgbImage, get_image_size, resize_image
from passerby.shared.runtime import hub, network, registry
from passerby.shared.runtime.reference_image import PERSON_BOX, load_reference_image

MODEL = "facebook/detr-resnet-50"
MIN_SCORE = 0.02
"""Rows are returned down to this score, because the guard acts on far lower scores than a sighting needs."""
_CONFIDENCE_THRESHOLDS = (0.4, 0.7, 0.97)
"""The minimum object scores of `ConfidenceLevel.LIKELY`, `FIRM` and `CERTAIN`."""
_PERSON_CLASS_INDEX = 1


def get_model_spec() -> registry.ModelSpec:
    """Return the specification of the detector network, and download its weights if necessary."""
    return registry.create_model_spec("detector", hub.fetch_file(MODEL, "model.safetensors"))


def check_detector(run_network: network.Network) -> bool:
    """Return whether `run_network` finds exactly one person in the reference image, in the expected box."""
    image = load_reference_image()
    probabilities, center_boxes = run_network(resize_image(image, (256, 256))[None])
    is_person = probabilities[0, :, _PERSON_CLASS_INDEX] >= CONFIDENT_PERSON_SCORE
    person_boxes = geometry.convert_cxcywh_to_xyxy(center_boxes[0, is_person], get_image_size(image))
    return len(person_boxes) == 1 and bool(geometry.compute_iou(person_boxes, PERSON_BOX).max() >= 0.8)


class Detr:
    """A `Detector` that runs DETR on `device`."""

    def __init__(self, device: network.Device) -> None:
        label_by_index = json.loads(hub.fetch_file(MODEL, "config.json").read_bytes())["id2label"]
        self.labels = np.array([label_by_index[str(index)] for index in range(len(label_by_index))])
        self._network = network.load_network(get_model_spec(), device)

    def detect(self, images: Sequence[RgbImage]) -> list[Detections]:
        batch_probabilities, batch_boxes = self._network(np.stack(images))
        size = get_image_size(images[0])
        return [
            self._decode_detections(probabilities, center_boxes, size)
            for probabilities, center_boxes in zip(batch_probabilities, batch_boxes, strict=True)
        ]

    def _decode_detections(self, probabilities: Array, center_boxes: Array, size: Size) -> Detections:
        """Convert the network's output for one image of `size` to detections.

        `probabilities` is (queries, classes + 1), with "no object" last. `center_boxes` is (queries, 4):
        center x, center y, width and height, as fractions of the image.
        """
        class_probabilities = probabilities[:, :-1]
        person_scores = class_probabilities[:, self.labels == "person"].sum(1)
        is_object_class = ~np.isin(self.labels, ["person", "N/A"])
        object_probabilities = class_probabilities * is_object_class
        # Summed, because a van that is half "car" and half "truck" is still certainly an object.
        scores = object_probabilities.sum(1)
        detections = Detections(
            boxes=geometry.convert_cxcywh_to_xyxy(center_boxes, size),
            labels=self.labels[object_probabilities.argmax(1)],
            scores=scores,
            person_scores=person_scores,
            confidence_levels=np.digitize(scores, _CONFIDENCE_THRESHOLDS),
        )
        return detections[np.maximum(scores, person_scores) >= MIN_SCORE]


registry.register_model(
    registry.ModelDefinition(
        "detector",
        "passerby.services.perception.detectors.detr_model:build_detr_model",
        known_answer_check=check_detector,
    )
)
