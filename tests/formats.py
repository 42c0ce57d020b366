"""Writers that save one image in each video and photo format that the product must read."""

import struct
from datetime import datetime, timedelta
from fractions import Fraction

import av
import numpy as np
from PIL import ExifTags, Image, ImageCms

from passerby.shared.images import get_image_size, resize_image
from scenes import CAT

FRAME_TIMESTAMPS_MS = [100 * n for n in range(30)]
"""The timestamps, in milliseconds, of three seconds at ten frames per second."""
DHAV_START = datetime(2024, 3, 17, 15, 30)
_PQ_TRANSFER = 16
_HLG_TRANSFER = 18
_BT2020_PRIMARIES = 9


def write_still_video(
    path,
    image=CAT,
    stamps=FRAME_TIMESTAMPS_MS,
    codec="libx264",
    pixel_format="yuv420p",
    prepare=None,
    options=None,
    drift=0,
):
    """Write a video of `image`, with a frame at each of `stamps` (milliseconds), and return `path`.

    `prepare` receives the stream before encoding, `options` are container options, and `drift` shifts the
    image by that many pixels per frame.
    """
    with av.open(path, "w", options=options or {}) as container:
        stream = container.add_stream(
            codec, 10, width=image.shape[1], height=len(image), pix_fmt=pixel_format
        )
        if path.suffix in {".mp4", ".mkv"}:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for index, stamp in enumerate(stamps):
            frame = av.VideoFrame.from_ndarray(np.roll(image, drift * index, 1), "rgb24")
            frame.pts = stamp
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def _make_rotated_writer(degrees, mirrored=False):
    """Return a writer that stores the image rotated, with a display matrix that restores it."""

    def write_rotated(path, image):
        stored = np.rot90(image[:, ::-1] if mirrored else image, -degrees // 90)
        return write_still_video(
            path,
            np.ascontiguousarray(stored),
            prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
        )

    return write_rotated


def _write_anamorphic(path, image):
    """Write `image` at half its width, with a sample aspect ratio of 2."""

    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    narrow_image = resize_image(image, (image.shape[1] // 2, len(image)))
    return write_still_video(path, narrow_image, prepare=set_aspect_ratio)


def _write_interlaced(path, image):
    """Write an interlaced video whose second field is shifted, as it is when the scene moves."""
    combed = image.copy()
    combed[1::2] = np.roll(image, 6, 1)[1::2]
    return write_still_video(
        path,
        combed,
        prepare=lambda stream: stream.codec_context.options.update({"x264-params": "tff=1:interlaced=1"}),
    )


def encode_hdr(image, transfer):
    """Return `image` as a BT.2100 signal with white at 203 nits. `transfer` is 16 (PQ) or 18 (HLG)."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
    nits = 203 * (image / 255) ** 2.4 @ to_bt2020.T
    pq_power = (nits / 10_000) ** 0.1593
    scene_light = (nits / 1000) ** (1 / 1.2)
    signals = {
        _PQ_TRANSFER: ((0.8359 + 18.8516 * pq_power) / (1 + 18.6875 * pq_power)) ** 78.84,
        _HLG_TRANSFER: np.where(
            scene_light <= 1 / 12,
            np.sqrt(3 * scene_light),
            0.17883 * np.log(np.maximum(12 * scene_light - 0.28467, 1e-6)) + 0.55991,
        ),
    }
    return (255 * signals[transfer]).round().astype(np.uint8)


def _make_hdr_writer(transfer):
    """Return a writer of 10-bit HEVC with the transfer characteristic `transfer`."""

    def set_color_tags(stream):
        stream.codec_context.color_trc = transfer
        stream.codec_context.color_primaries = _BT2020_PRIMARIES

    def write_hdr(path, image):
        signal = encode_hdr(image, transfer)
        return write_still_video(
            path, signal, codec="libx265", pixel_format="yuv420p10le", prepare=set_color_tags
        )

    return write_hdr


def _make_concatenated_writer(write_second_half):
    """Return a writer that appends the file from `write_second_half` to a plain video of 15 frames."""

    def write_concatenated(path, image):
        first_half = write_still_video(path, image, FRAME_TIMESTAMPS_MS[:15]).read_bytes()
        second_half = write_second_half(path, image).read_bytes()
        path.write_bytes(first_half + second_half)
        return path

    return write_concatenated


def _write_with_cover_art(path, image):
    """Write a file whose first video stream is a single cover image, and whose second is the video."""
    with (
        av.open(write_still_video(path.with_name(f".{path.name}"), image)) as plain,
        av.open(path, "w") as container,
    ):
        cover = container.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
        stream = container.add_stream_from_template(plain.streams.video[0])
        container.mux([*cover.encode(av.VideoFrame(32, 32, "yuvj420p")), *cover.encode()])
        for packet in plain.demux():
            if packet.size:
                packet.stream = stream
                container.mux(packet)
    return path


def write_dhav(path, image=CAT, stamps=FRAME_TIMESTAMPS_MS, audio=None, first_counter=0, corrupt=None):
    """Write Dahua's format, which FFmpeg cannot. `stamps` are milliseconds after `DHAV_START`.

    `audio` has 8 kHz A-law bytes for each frame. `corrupt` maps a frame index to errors of its date and
    its counter, in milliseconds.
    """
    raw = write_still_video(
        path.with_name(".raw.h264"),
        image,
        stamps=range(0, 100 * len(stamps), 100),
        prepare=lambda stream: stream.codec_context.options.update(bf="0"),
    )

    def pack_frame(frame_type, index, extension, payload, date_error=0, counter_error=0):
        """Return one DHAV frame: header, `extension`, `payload` and trailer."""
        time = DHAV_START + timedelta(milliseconds=stamps[index] + date_error)
        date = (time.year - 2000) << 26 | time.month << 22 | time.day << 17
        date |= time.hour << 12 | time.minute << 6 | time.second
        counter = (first_counter + stamps[index] + counter_error) % 2**16
        length = 32 + len(extension) + len(payload)
        header = struct.pack(
            "<4sB3xIIIHBx", b"DHAV", frame_type, index, length, date, counter, len(extension)
        )
        return header + extension + payload + struct.pack("<4sI", b"dhav", length)

    with av.open(raw) as container, path.open("wb") as file:
        extension = bytes([0x80, 0, image.shape[1] // 8, len(image) // 8, 0x81, 0, 8, 10])
        for index, packet in enumerate(packet for packet in container.demux() if packet.size):
            errors = (corrupt or {}).get(index, ())
            file.write(pack_frame(0xFC + packet.is_keyframe, index, extension, bytes(packet), *errors))
            if audio:
                file.write(pack_frame(0xF0, index, bytes([0x83, 1, 0x0E, 2]), audio[index]))
    return path


def _make_video_writer(**options):
    """Return a writer that calls `write_still_video` with `options`."""
    return lambda path, image: write_still_video(path, image, **options)


VIDEOS = {
    "clean.mp4": _make_video_writer(),
    **{f"turned-{degrees}.mp4": _make_rotated_writer(degrees) for degrees in (90, 180, 270)},
    "mirrored.mp4": _make_rotated_writer(0, mirrored=True),
    "turned-and-mirrored.mov": _make_rotated_writer(90, mirrored=True),
    "late-start.mkv": _make_video_writer(stamps=[7000 + stamp for stamp in FRAME_TIMESTAMPS_MS]),
    "clock-restarts.ts": _make_concatenated_writer(_make_video_writer(stamps=FRAME_TIMESTAMPS_MS[:15])),
    "size-changes.ts": _make_concatenated_writer(
        lambda path, image: write_still_video(path, resize_image(image, (200, 112)), FRAME_TIMESTAMPS_MS[:15])
    ),
    "wide-pixels.mp4": _write_anamorphic,
    "interlaced.MTS": _write_interlaced,
    "hevc.mov": _make_video_writer(codec="libx265", pixel_format="yuv420p10le"),
    "hdr10.mp4": _make_hdr_writer(_PQ_TRANSFER),
    "hlg.mov": _make_hdr_writer(_HLG_TRANSFER),
    "raw.h264": _make_video_writer(),
    "mjpeg.avi": _make_video_writer(codec="mjpeg", pixel_format="yuvj420p"),
    "h264.avi": _make_video_writer(),
    "vp8.webm": _make_video_writer(codec="libvpx"),
    "recorder.dav": write_dhav,
    "cover-first.mkv": _write_with_cover_art,
    "odd-width.mp4": lambda path, image: write_still_video(
        path, np.ascontiguousarray(image[:, :-1]), pixel_format="yuv444p"
    ),
    "http: 100%d 'é' \"видео\" 影.mkv": _make_video_writer(),
}
"""Writers by file name. Each takes (path, image) and writes three seconds at ten frames per second."""


def _make_oriented_writer(orientation, transposition):
    """Return a writer that stores the image transposed, with the EXIF `orientation` that restores it."""

    def write_oriented(path, image):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(image).transpose(transposition).save(path, exif=exif, quality=95)

    return write_oriented


def _make_photo_writer(image_format, convert=lambda image: image):
    """Return a writer that applies `convert` to the Pillow image and saves it in `image_format`."""
    options = {} if image_format == "TIFF" else {"quality": 95}
    return lambda path, image: convert(Image.fromarray(image)).save(path, image_format, **options)


def _write_with_icc_profile(path, image):
    """Write `image` with red and green swapped, and an ICC profile that swaps them back."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"####").replace(b"gXYZ", b"rXYZ").replace(b"####", b"gXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sGRB".encode("utf-16-be"))
    Image.fromarray(image[..., [1, 0, 2]]).save(path, icc_profile=profile)


def _write_16_bit_png(path, image):
    frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(format="rgb48be")
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height = get_image_size(image)
    encoder.pix_fmt = "rgb48be"
    path.write_bytes(b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode(None)])))


_TRANSPOSITIONS = (
    "FLIP_LEFT_RIGHT",
    "ROTATE_180",
    "FLIP_TOP_BOTTOM",
    "TRANSPOSE",
    "ROTATE_90",
    "TRANSVERSE",
    "ROTATE_270",
)
PHOTOS = {
    "clean.png": _make_photo_writer("PNG"),
    **{
        f"orientation-{orientation}.jpg": _make_oriented_writer(orientation, Image.Transpose[name])
        for orientation, name in enumerate(_TRANSPOSITIONS, 2)
    },
    "a.HEIC": _make_photo_writer("HEIF"),
    "a.avif": _make_photo_writer("AVIF"),
    "a.webp": _make_photo_writer("WEBP"),
    "cmyk.tiff": _make_photo_writer("TIFF", lambda image: image.convert("CMYK")),
    "cmyk.JPG": _make_photo_writer("JPEG", lambda image: image.convert("CMYK")),
    "palette.png": _make_photo_writer("PNG", Image.Image.quantize),
    "with-alpha.png": _make_photo_writer("PNG", lambda image: image.convert("RGBA")),
    "16-bit.png": _write_16_bit_png,
    "colour-profile.png": _write_with_icc_profile,
    "really-a-jpeg.MP4": _make_photo_writer("JPEG"),
}
"""Writers by file name. Each takes (path, image)."""
