"""The stock pipeline, the baseline: DETR and CLIP in plain PyTorch, with their default preprocessing."""

from functools import cached_property
from pathlib import Path

import numpy as np
import open_clip
import torch
from PIL import Image

from benchmarks.chains import FrameDetections, sample_frames
from passerby.services.embedding.clip import MODEL as CLIP_MODEL
from passerby.services.perception.detectors.detr import MODEL
from passerby.shared.geometry import Boxes, Vectors
from passerby.shared.images import RgbImage
from passerby.shared.media.photo import Photo
from passerby.shared.media.reading import open_media


class StockClip:
    """CLIP as open_clip runs it."""

    def __init__(self, device: str = "cpu") -> None:
        model, _, self._preprocess = open_clip.create_model_and_transforms(CLIP_MODEL, device=device)
        self._model = model.eval()
        self._device = device

    @torch.inference_mode()
    def embed_images(self, images: list[Image.Image]) -> Vectors:
        batches = torch.stack([self._preprocess(image) for image in images]).to(self._device).split(16)
        return torch.cat([self._model.encode_image(batch, normalize=True) for batch in batches]).cpu().numpy()


class StockPipeline:
    """DETR on two frames per second, and CLIP on each detection above 0.5 that is not a person."""

    def __init__(self, device: str = "cpu") -> None:
        from transformers import AutoImageProcessor, DetrForObjectDetection

        self._processor = AutoImageProcessor.from_pretrained(MODEL)
        self._detr = DetrForObjectDetection.from_pretrained(MODEL).eval().to(device)
        self._device = device

    @cached_property
    def clip(self) -> StockClip:
        return StockClip(self._device)

    def index_file(self, path: Path) -> list[FrameDetections]:
        """Process the photo or video at `path`, and return the detections of each sampled frame."""
        with open_media(path) as media:
            if isinstance(media, Photo):
                return [self.process_frame(media.image, 0.0)]
            return [self.process_frame(frame.image, frame.time) for frame in sample_frames(media)]

    @torch.inference_mode()
    def detect_boxes(self, image: RgbImage) -> tuple[Boxes, list[str]]:
        """Return the boxes and labels that score above 0.5 in `image`, highest score first."""
        pil_image = Image.fromarray(image)
        output = self._detr(**self._processor(images=pil_image, return_tensors="pt").to(self._device))
        (detections,) = self._processor.post_process_object_detection(output, 0.5, [image.shape[:2]])
        order = detections["scores"].argsort(descending=True)
        boxes = np.clip(detections["boxes"][order].cpu().numpy(), 0, pil_image.size * 2).astype(float)
        labels = [self._detr.config.id2label[int(label)] for label in detections["labels"][order]]
        return boxes, labels

    def detect_people(self, image: RgbImage) -> Boxes:
        boxes, labels = self.detect_boxes(image)
        return boxes[np.array(labels, str) == "person"]

    def process_frame(self, image: RgbImage, time: float) -> FrameDetections:
        """Detect in `image` and embed each object's crop. The embeddings are only timed, not returned."""
        pil_image = Image.fromarray(image)
        boxes, labels = self.detect_boxes(image)
        crop_boxes = [np.r_[np.floor(box[:2]), np.floor(box[2:]) + 1].tolist() for box in boxes]
        crops = [
            pil_image.crop(box) for box, label in zip(crop_boxes, labels, strict=True) if label != "person"
        ]
        if crops:
            self.clip.embed_images(crops)
        return FrameDetections(time, boxes, labels)
