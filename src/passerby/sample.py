"""The sample footage of `passerby demo`, composed from the CC0 and public-domain photos in scikit-image."""

import io
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO

import av
import numpy as np
import skimage.data
from PIL import Image

from passerby.shared.images import RgbImage, get_image_size, resize_image
from passerby.shared.outputs import OutputDirectory

FRAME_RATE = 10
_DURATION_SECONDS = 12
_CUP_FIRST_FRAME = 24
_CAT_FIRST_FRAME = 75


def write_sample(output_directory: Path, *, overwrite: bool = False) -> list[Path]:
    """Write one video and two photos to `output_directory`, and return their paths."""
    video = io.BytesIO()
    write_video(video, _generate_frames())
    files = {
        "cam1_20240317_153000.mp4": video.getvalue(),
        "portrait.jpg": _encode_jpeg(skimage.data.astronaut()),
        "rocket.jpg": _encode_jpeg(skimage.data.rocket()),
    }
    OutputDirectory(output_directory, overwrite=overwrite).write_files(files.items())
    return [output_directory / name for name in files]


def _encode_jpeg(image: RgbImage) -> bytes:
    jpeg = io.BytesIO()
    Image.fromarray(image).save(jpeg, "JPEG")
    return jpeg.getvalue()


def write_video(path: Path | IO[bytes], images: Iterable[RgbImage]) -> None:
    """Encode `images` as H.264 at `FRAME_RATE`.

    The container format follows the suffix of `path`, and is MP4 for a stream.
    """
    container_format = None if isinstance(path, str | Path) else "mp4"
    images = iter(images)
    first_image = next(images)
    with av.open(path, "w", container_format) as container:
        stream = container.add_stream("libx264", FRAME_RATE, {"crf": "18", "preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = get_image_size(first_image)
        for image in chain([first_image], images):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def paste_image(scene: RgbImage, image: RgbImage, left: int, top: int) -> RgbImage:
    """Return a copy of `scene` with the top-left corner of `image` at (`left`, `top`)."""
    canvas = Image.fromarray(scene)
    canvas.paste(Image.fromarray(image), (left, top))
    return np.asarray(canvas)


def create_background() -> RgbImage:
    """Return a 640 x 360 image of gravel."""
    gravel = skimage.data.gravel()[:288] // 3
    tinted = np.dstack([gravel + channel_offset for channel_offset in (100, 95, 85)])
    return resize_image(tinted, (640, 360))


def _generate_frames() -> Iterator[RgbImage]:
    """Yield the sample video: a woman crosses the frame and leaves a cup, then a cat enters and stops."""
    background = create_background()
    woman = resize_image(skimage.data.astronaut()[:, 20:370], (178, 260))
    cup = resize_image(skimage.data.coffee()[:, 70:490], (126, 120))
    cat = resize_image(skimage.data.chelsea(), (180, 120))
    for frame_index in range(_DURATION_SECONDS * FRAME_RATE):
        woman_left = 13 * frame_index - 220
        cat_left = max(400, 640 - 12 * (frame_index - _CAT_FIRST_FRAME))
        scene = background
        if frame_index >= _CUP_FIRST_FRAME:
            scene = paste_image(scene, cup, 120, 200)
        scene = paste_image(scene, woman, woman_left, 90)
        yield paste_image(scene, cat, cat_left, 40)
