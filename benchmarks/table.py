"""The speed table: each job against a baseline, and at ten times its size. Requires deface and torchreid."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Annotated

import av
import numpy as np
import skimage.data
import typer

from benchmarks import data
from benchmarks.measurement import BenchmarkResult, measure_command, measure_function
from passerby.sample import write_video
from passerby.services.embedding.clip import MODEL as CLIP_MODEL
from passerby.shared.geometry import Size
from passerby.shared.images import resize_image, to_jpeg
from passerby.shared.media.photo import read_photo
from passerby.shared.media.video import Video

Row = tuple[str, str, BenchmarkResult, BenchmarkResult]
"""The job's name, the baseline's name, the baseline's result and the product's result."""

_PASSERBY_COMMAND = [sys.executable, "-m", "passerby"]
_OPEN_CLIP_SCRIPT = f"""
import open_clip, torch
with torch.inference_mode():
    open_clip.create_model("{CLIP_MODEL}").encode_text(open_clip.get_tokenizer("ViT-B-16")(["white van"]))
"""


def compare_video_indexing(directory: Path, stock_objects: Path | None) -> Iterator[Row]:
    """Index videos from fixed and moving cameras, against the stock pipeline."""
    fixed_clips = data.list_fixed_camera_clips()
    moving_clips = data.list_moving_camera_clips()
    result = measure_function("indexing:index_files", fixed_clips, stock_objects)
    baseline = measure_function("stock:index_videos", fixed_clips, 5)
    yield "Index fixed cameras", "Stock pipeline", baseline, result
    baseline = measure_function("stock:embed_whole_frames", fixed_clips, 5)
    yield "The same", "CLIP on whole frames", baseline, result
    baseline = measure_function("stock:index_videos", moving_clips, 1)
    result = measure_function("indexing:index_files", moving_clips, stock_objects)
    yield "Index moving cameras", "Stock pipeline", baseline, result


def compare_static_video(directory: Path, stock_objects: Path | None) -> Iterator[Row]:
    """Index videos in which nothing moves, against only decoding them."""
    for name, size, seconds in (("1080p", (1920, 1080), 300), ("4K", (3840, 2160), 120)):
        path = _write_static_video(directory / f"{name}.mp4", size, seconds)
        baseline = measure_function("indexing:decode_video", path)
        result = measure_function("indexing:index_files", [path])
        yield f"Index {seconds} s of still {name}", "Decoding", baseline, result


def compare_photos(directory: Path, stock_objects: Path | None) -> Iterator[Row]:
    """Index photos and search by image, against the stock pipeline."""
    paths = sorted(data.get_open_data_path("objects").glob("[d-z]*/03.jpg"))
    baseline = measure_function("stock:index_photos", paths)
    result = measure_function("indexing:index_files", paths)
    yield f"Index {len(paths)} photos", "Stock pipeline", baseline, result
    baseline = measure_function("stock:search_by_image", paths)
    result = measure_function("indexing:search_by_image", paths)
    yield "Search by image", "Stock DETR, CLIP and a scan", baseline, result


def compare_large_stores(directory: Path, stock_objects: Path | None) -> Iterator[Row]:
    """Search and index in stores of 100,000 and 1,000,000 views."""
    small_store = directory / "small"
    large_store = directory / "large"
    scan_results = {}
    search_results = {}
    for store, view_count in ((small_store, 100_000), (large_store, 1_000_000)):
        measure_function("vectors:create_store", store, view_count)
        scan_results[store] = measure_function("vectors:scan_with_numpy", store)
        search_results[store] = measure_function("vectors:search_store", store)
    yield "Search 1,000,000 views", "NumPy", scan_results[large_store], search_results[large_store]
    yield "The same", "100,000 views", search_results[small_store], search_results[large_store]
    for _ in range(2):  # The first run warms the disk cache.
        baseline, _output = measure_command([sys.executable, "-c", _OPEN_CLIP_SCRIPT])
        result, _output = measure_command(
            [*_PASSERBY_COMMAND, "search", "--text", "white van", "--store", small_store]
        )
    yield "`search --text` in 100,000 views", "Loading open_clip for one text", baseline, result
    paths = sorted(data.get_open_data_path("objects").glob("[m-z]*/04.jpg"))
    baseline = measure_function("indexing:index_files", paths)
    result = measure_function("indexing:index_files", paths, None, large_store)
    yield "Index into 1,000,000 views", "An empty store", baseline, result


def compare_ranking(directory: Path, stock_objects: Path | None) -> Iterator[Row]:
    """Rank and re-rank Market-1501, against torchreid."""
    for name, reranked in (("Rank all of Market", False), ("Re-rank it", True)):
        baseline = measure_function("ranking:rank_market", "torchreid", reranked)
        result = measure_function("ranking:rank_market", "passerby", reranked)
        yield name, "torchreid", baseline, result


def compare_descriptions(directory: Path, stock_objects: Path | None) -> Iterator[Row]:
    """Describe person crops, against one `generate` call per question."""
    baseline = measure_function("people:describe_crops", 3, True, directory / "answers.json")
    result = measure_function("people:describe_crops", 3, False, directory / "answers.json")
    yield "Describe a crop", "`generate`, question by question", baseline, result


def compare_anonymization(directory: Path, stock_objects: Path | None) -> Iterator[Row]:
    """Anonymize the MOT15 video, against deface and against stock DETR and SAM."""
    video_path = data.get_mot15_video()
    short_path = _write_repeated_video(directory / "short.mp4", frame_count=80, repeat_count=1)
    short_result = measure_function("people:anonymize_file", short_path, directory / "out-short")
    result = measure_function("people:anonymize_file", video_path, directory / "out-whole")
    baseline, _ = measure_command(
        [sys.executable, "-m", "deface.deface", video_path, "-o", directory / "defaced.mp4"]
    )
    yield "Anonymize MOT15", "deface", baseline, result
    baseline = measure_function("stock:segment_people", [video_path], 2)
    yield "The same", "Stock DETR and SAM on every frame", baseline, result
    yield "The same", "A tenth of it", short_result, result


def compare_tenfold_inputs(directory: Path, stock_objects: Path | None) -> Iterator[Row]:
    """Run each job against the same job on a tenth of the input."""
    short_path = _write_repeated_video(directory / "1.mp4", frame_count=100, repeat_count=1)
    long_path = _write_repeated_video(directory / "10.mp4", frame_count=100, repeat_count=10)
    baseline = measure_function("indexing:index_files", [short_path])
    result = measure_function("indexing:index_files", [long_path])
    yield "Index 100 s of video", "10 s", baseline, result
    crops = [directory / f"{index}.jpg" for index in range(100)]
    for crop, photo in zip(crops, sorted(data.get_open_data_path("objects").glob("*/*.jpg")), strict=False):
        crop.write_bytes(to_jpeg(resize_image(read_photo(photo).image, (128, 128))))
    baseline = measure_function("indexing:index_files", crops[::10])
    result = measure_function("indexing:index_files", crops)
    yield "Index 100 small photos", "10", baseline, result
    baseline = measure_function("vectors:search_photo_store", directory / "small", 10_000)
    result = measure_function("vectors:search_photo_store", directory / "large", 100_000)
    yield "Search 100,000 photos by directory and time", "10,000", baseline, result
    baseline = measure_function("people:audit_people", 70)
    result = measure_function("people:audit_people", 700)
    yield "Audit 700 people", "70", baseline, result


def _write_repeated_video(path: Path, frame_count: int, repeat_count: int) -> Path:
    """Write the first `frame_count` frames of the MOT15 video to `path`, `repeat_count` times."""
    with Video(data.get_mot15_video()) as source:
        images = [frame.image for frame in islice(source.decode_frames(), frame_count)]
    write_video(path, images * repeat_count)
    return path


def _write_static_video(path: Path, size: Size, seconds: int) -> Path:
    """Write a static scene with sensor noise to `path`, at 25 frames and two bits per pixel per second."""
    width, height = size
    scene = resize_image(skimage.data.stereo_motorcycle()[0], size)
    random = np.random.default_rng(0)
    images = [
        (scene + random.normal(0, 3, (height, width, 1))).clip(0, 255).astype(np.uint8) for _ in range(5)
    ]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 25, {"preset": "veryfast", "bf": "0"})
        stream.codec_context.width = width
        stream.codec_context.height = height
        stream.codec_context.bit_rate = 2 * width * height
        # Two seconds are encoded, and their packets are repeated.
        packets = []
        for image in images * 10:
            packets += stream.encode(av.VideoFrame.from_ndarray(image, "rgb24"))
        packets += stream.encode()
        for index, original in enumerate(packets * (seconds // 2)):
            packet = av.Packet(bytes(original))
            packet.stream = stream
            packet.is_keyframe = original.is_keyframe
            packet.time_base = Fraction(1, 25)
            packet.pts = packet.dts = index
            container.mux(packet)
    return path


GROUPS: dict[str, Callable[[Path, Path | None], Iterator[Row]]] = {
    "video": compare_video_indexing,
    "still": compare_static_video,
    "photos": compare_photos,
    "large": compare_large_stores,
    "ranking": compare_ranking,
    "graphs": compare_descriptions,
    "anonymize": compare_anonymization,
    "tenfold": compare_tenfold_inputs,
}
"""By the value of `--only`. Each function receives a temporary directory and the value of `--kept`."""


def main(
    only: Annotated[list[str] | None, typer.Option(help=", ".join(GROUPS))] = None, kept: Path | None = None
) -> None:
    """Print the table in Markdown. `--kept` is the output directory of `benchmarks.stock_objects`."""
    print("| Job | Baseline | Its result | passerby | Speedup | Profile | Check |\n" + "| --- " * 7 + "|")
    for name in only or GROUPS:
        with tempfile.TemporaryDirectory() as directory:
            for job, baseline_name, baseline, result in GROUPS[name](Path(directory), kept):
                notes = "; ".join(dict.fromkeys(note for note in (baseline.note, result.note) if note))
                speedup = f"{baseline.seconds / result.seconds:.3g}x"
                cells = job, baseline_name, baseline, result, speedup, result.profile, notes
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    typer.run(main)
