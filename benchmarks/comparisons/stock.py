"""Timings of the stock pipeline. Frames cost about the same, so a video's time is extrapolated from a few."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

from benchmarks.chains import sample_frames
from benchmarks.measurement import measure_time
from benchmarks.stock import StockClip, StockPipeline
from passerby.services.perception.segmentation.sam import Segmenter
from passerby.shared.datasets.samples import sample_evenly
from passerby.shared.images import RgbImage
from passerby.shared.media.photo import read_photo
from passerby.shared.media.reading import read_frames_at
from passerby.shared.media.video import Video
from passerby.shared.runtime.network import choose_device


def _time_frames(
    files: list[str], max_frames: int, process_image: Callable[[RgbImage], object], all_frames: bool = False
) -> None:
    """Time `process_image` on `max_frames` frames of each of `files`, and extrapolate.

    The estimate is for two frames per second, or for every frame with `all_frames`.
    """
    process_image(skimage.data.coffee())
    for file in files:
        with measure_time(), Video(Path(file)) as video:
            times = [frame.time for frame in (video.decode_frames() if all_frames else sample_frames(video))]
        sampled_times = sample_evenly(times, max_frames)
        for _, image in read_frames_at(Path(file), sampled_times):
            with measure_time(len(times) / len(sampled_times)):
                process_image(image)


def index_videos(files: list[str], max_frames: int) -> None:
    """Time detection and embedding in `files`, from `max_frames` frames of each."""
    stock = StockPipeline()
    _time_frames(files, max_frames, lambda image: stock.process_frame(image, 0))


def embed_whole_frames(files: list[str], max_frames: int) -> None:
    """Time CLIP on the whole frames of `files`, from `max_frames` frames of each."""
    clip = StockClip()
    _time_frames(files, max_frames, lambda image: clip.embed_images([Image.fromarray(image)]))


def segment_people(files: list[str], max_frames: int) -> None:
    """Time DETR and SAM on every frame of `files`, from `max_frames` frames of each."""
    stock = StockPipeline()
    segmenter = Segmenter("facebook/sam-vit-base", choose_device("auto"))

    def segment_image(image: RgbImage) -> None:
        person_boxes = stock.detect_people(image)
        if len(person_boxes):
            segmenter.segment_boxes(image, person_boxes)

    _time_frames(files, max_frames, segment_image, all_frames=True)


def index_photos(files: list[str]) -> None:
    """Time detection and embedding in the photos `files`."""
    stock = StockPipeline()
    stock.process_frame(skimage.data.coffee(), 0)
    with measure_time():
        for file in files:
            stock.index_file(Path(file))


def search_by_image(files: list[str]) -> None:
    """Time the mean query in `files`: DETR, CLIP on the best box, and a scan of as few vectors as ours."""
    stock = StockPipeline()
    stored_vectors = np.ones((2, 512), np.float32)
    stock.process_frame(skimage.data.coffee(), 0)
    for file in files:
        with measure_time(1 / len(files)):
            image = read_photo(Path(file)).image
            boxes, _ = stock.detect_boxes(image)
            query_image = Image.fromarray(image)
            if len(boxes):
                query_image = query_image.crop(boxes[0].tolist())
            np.argsort(stored_vectors @ stock.clip.embed_images([query_image])[0])
