"""Vehicle re-identification: whether a vehicle's last view retrieves its first among those of its clip.

Vehicles are DETR's boxes linked by `chains`, so they are model-labelled. The first clip is for tuning.
"""

from pathlib import Path

import numpy as np
import typer
from PIL import Image

from benchmarks import chains, data
from benchmarks.stock import StockClip
from passerby.services.embedding.color_naming import ColorClassifier
from passerby.services.embedding.siglip import Siglip
from passerby.services.embedding.view_features import ViewFeatures
from passerby.services.embedding.zero_shot import ZeroShotLabeler
from passerby.services.perception.detection_pass import compute_roi_scale, detect_region
from passerby.services.perception.detectors.detr import Detr
from passerby.services.retrieval.scoring.instance import InstanceScorer, choose_calibration
from passerby.services.retrieval.scoring.protocol import Shortlist
from passerby.shared import geometry
from passerby.shared.images import RgbImage, from_jpeg, to_jpeg
from passerby.shared.media.video import Video

_MIN_SIDE_PIXELS = 14


def extract_first_and_last_crops(path: Path) -> tuple[list[RgbImage], list[RgbImage]]:
    """Return the first and the last untruncated crops, a second or more apart, of the vehicles in `path`."""
    detector = Detr("cpu")
    samples = []
    images_by_time = {}
    with Video(path) as video:
        for frame in chains.sample_frames(video):
            frame_box = geometry.get_frame_box(frame.size)
            scale = compute_roi_scale(frame.size, frame_box)
            objects = detect_region(detector, frame.image, scale).detections.select_objects()
            vehicles = objects[(objects.scores > 0.7) & np.isin(objects.labels, ["car", "truck", "bus"])]
            samples.append(chains.FrameDetections(frame.time, vehicles.boxes, vehicles.labels.tolist()))
            images_by_time[frame.time] = frame.image
    first_crops = []
    last_crops = []
    for chain in chains.link_detections(path, samples):
        crops_by_time = {
            time: images_by_time[time][geometry.to_slices(box)]
            for time, box in zip(chain.times, chain.boxes, strict=True)
            if geometry.get_sizes(box).min() >= _MIN_SIDE_PIXELS and np.abs(box - frame_box).min() > 2
        }
        times = list(crops_by_time)
        has_moved = geometry.compute_iou(chain.boxes[0], chain.boxes[-1])[0, 0] < 0.3
        if has_moved and times and times[-1] - times[0] >= 0.95:
            first_crops.append(crops_by_time[times[0]])
            last_crops.append(crops_by_time[times[-1]])
    return first_crops, last_crops


def score_crops(query_crops: list[RgbImage], gallery_crops: list[RgbImage]) -> geometry.Array:
    """Return the product's scores (queries, gallery), from the features that a store would hold."""
    embedder = Siglip("cpu")
    colors = ColorClassifier(embedder)
    labeler = ZeroShotLabeler(embedder)

    def extract_features(crops: list[RgbImage]) -> tuple[ViewFeatures, geometry.Array]:
        thumbnails = [from_jpeg(to_jpeg(crop)) for crop in crops]
        vectors, codes = embedder.extract_features(thumbnails)
        return ViewFeatures.from_images(thumbnails, vectors), codes

    gallery, gallery_codes = extract_features(gallery_crops)
    shortlist = Shortlist(gallery, np.arange(len(gallery_crops)), lambda indices: gallery_codes[indices])
    rows = []
    for crop in query_crops:
        example, codes = extract_features([crop])
        rows.append(
            InstanceScorer(example, codes, choose_calibration(example, labeler), colors).score_views(
                shortlist
            )
        )
    return np.array(rows)


def main() -> None:
    stock = StockClip()
    for path in data.list_highway_videos():
        gallery_crops, query_crops = extract_first_and_last_crops(path)
        count = len(gallery_crops)
        is_same_vehicle = np.eye(count, dtype=bool)
        query_vectors = stock.embed_images([Image.fromarray(crop) for crop in query_crops])
        gallery_vectors = stock.embed_images([Image.fromarray(crop) for crop in gallery_crops])
        product_scores = score_crops(query_crops, gallery_crops)
        is_strong = product_scores >= InstanceScorer.strong_score
        product_rank1, baseline_rank1 = (
            data.format_fraction((scores.argmax(1) == np.arange(count)).sum(), count)
            for scores in (product_scores, query_vectors @ gallery_vectors.T)
        )
        print(
            f"{path.name}: correct first hit {product_rank1}, plain CLIP {baseline_rank1};"
            f" strong when present {data.format_fraction(is_strong[is_same_vehicle].sum(), count)},"
            f" when absent {data.format_fraction((is_strong & ~is_same_vehicle).any(1).sum(), count)}"
        )


if __name__ == "__main__":
    typer.run(main)
