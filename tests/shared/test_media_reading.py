"""Files that are damaged, mislabelled or hold more than one image or stream."""

import io
import random
import struct
from datetime import datetime

import av
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageFile

from formats import DHAV_START, PHOTOS, VIDEOS, encode_hdr, write_dhav, write_still_video
from passerby import BadInputError
from passerby.shared.images import from_jpeg
from passerby.shared.media.display import HLG, PQ
from passerby.shared.media.photo import Photo, read_photo, to_display_image
from passerby.shared.media.reading import open_media
from passerby.shared.media.video import Video
from scenes import CAT, get_recording_path

ASCII, SHORT, LONG, RATIONAL, UNDEFINED = 2, 3, 4, 5, 7


def compute_error(image, expected):
    return np.abs(image.astype(int) - expected).mean()


def encode_jpeg(image=CAT, **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, options.pop("format", "JPEG"), quality=95, **options)
    return file.getvalue()


def pack_ifd(entries):
    """`entries` are (tag, type, count, value or offset)."""
    fields = b"".join(struct.pack("<HHII", *entry) for entry in sorted(entries))
    return struct.pack("<H", len(entries)) + fields + bytes(4)


def read_video(path):
    with open_media(path) as video:
        return len(list(video.decode_frames())), video.damage


@pytest.mark.parametrize(
    "entries",
    [
        [(0x112, SHORT, 1, 6), (0x11A, ASCII, 3, int.from_bytes(b"72", "little"))],
        [(0x112, SHORT, 1, 6), (0x131, RATIONAL, 1, 8)],
        [(0x112, SHORT, 1, 6), (0x8769, ASCII, 2, ord("x"))],
        [(0x112, SHORT, 1, 6), (0x8769, LONG, 1, 2**31)],
        [(0x112, ASCII, 2, ord("6"))],
        [(0x112, UNDEFINED, 1, 6)],
    ],
)
def test_a_photo_with_a_mistyped_tag_is_upright(entries):
    exif = b"Exif\0\0II*\0\x08\0\0\0" + pack_ifd(entries)
    photo = read_photo(io.BytesIO(encode_jpeg(np.rot90(CAT), exif=exif)))
    assert compute_error(photo.image, CAT) < 5
    assert photo.damage == ""


@pytest.mark.parametrize("offset", ["", "   :  ", "local"])
def test_an_exif_time_without_a_valid_offset_is_naive(offset):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.DateTimeOriginal: "2024:03:17 15:30:00",
        ExifTags.Base.OffsetTimeOriginal: offset,
    }
    assert read_photo(io.BytesIO(encode_jpeg(exif=exif))).recorded_at == datetime(2024, 3, 17, 15, 30)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_is_whole_without_its_end_marker_and_partial_without_its_last_data(options):
    data = encode_jpeg(**options)
    whole = read_photo(io.BytesIO(data[:-2]))
    assert whole.damage == ""
    assert (whole.image == read_photo(io.BytesIO(data)).image).all()
    partial = read_photo(io.BytesIO(data[: len(data) * 98 // 100]))
    assert partial.damage.startswith("cut off")
    assert compute_error(partial.image, CAT) < 5
    assert not ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize(
    ("options", "marker"), [({"progressive": True}, b"\xff\xc4"), ({"restart_marker_rows": 1}, b"\xff\xd6")]
)
def test_a_jpeg_that_is_cut_at_a_marker_is_partial(options, marker):
    data = encode_jpeg(**options)
    assert read_photo(io.BytesIO(data[: data.rindex(marker)])).damage.startswith("cut off")


@pytest.mark.parametrize("curve", [PQ, HLG])
@pytest.mark.parametrize("name", ["a.heic", "a.avif"])
def test_an_hdr_photo_is_tone_mapped(tmp_path, name, curve):
    signal = encode_hdr(CAT, curve)
    assert compute_error(signal, CAT) > 10
    path = tmp_path / name
    if name == "a.heic":
        heif = pillow_heif.from_pillow(Image.fromarray(signal))
        heif.save(path, quality=95, color_primaries=9, transfer_characteristics=curve, matrix_coefficients=9)
    else:
        data = encode_jpeg(signal, format="AVIF")
        start = data.index(b"colrnclx") + 8
        path.write_bytes(data[:start] + struct.pack(">HH", 9, curve) + data[start + 4 :])
    assert compute_error(read_photo(path).image, CAT) < 6


@pytest.mark.parametrize(
    ("first_entries", "sub_entries", "is_refused"),
    [
        ([(50706, 1, 4, 0x0401)], [], True),  # DNGVersion
        ([], [(262, SHORT, 1, 32803)], True),  # a colour filter array, as in NEF
        ([(254, LONG, 1, 1)], [], True),  # a reduced-resolution image
        ([], [(256, LONG, 1, 4000)], True),
        ([], [(256, LONG, 1, 4)], False),  # an image pyramid
    ],
)
def test_a_camera_raw_file_is_not_read_as_its_thumbnail(tmp_path, first_entries, sub_entries, is_refused):
    pixels = bytes(range(64))
    sub_ifd = pack_ifd(sub_entries)
    thumbnail = {256: 8, 257: 8, 258: 8, 259: 1, 262: 1, 273: 8, 279: 64, 330: 72}
    first_ifd = pack_ifd([(tag, LONG, 1, value) for tag, value in thumbnail.items()] + first_entries)
    path = tmp_path / "a.tif"
    path.write_bytes(b"II*\0" + struct.pack("<I", 72 + len(sub_ifd)) + pixels + sub_ifd + first_ifd)
    if is_refused:
        with pytest.raises(BadInputError, match="camera raw"), open_media(path):
            pass
    else:
        assert read_photo(path).image[..., 0].tobytes() == pixels


@pytest.mark.parametrize("separator", [b"", bytes(7), b"\r\n--frame\r\nContent-Type: image/jpeg\r\n\r\n"])
@pytest.mark.parametrize("name", ["a.mjpeg", "a.jpg", "a.avi", "a"])
def test_motion_jpeg_is_a_video_under_any_name(tmp_path, name, separator):
    (tmp_path / name).write_bytes(separator.join([encode_jpeg()] * 5))
    assert read_video(tmp_path / name) == (5, "")


def test_a_photo_with_appended_images_or_video_is_a_photo(tmp_path):
    files = {
        "stereo.mpo": encode_jpeg(format="MPO", save_all=True, append_images=[Image.fromarray(CAT)]),
        "gain-map.jpg": encode_jpeg(xmp=b'<x hdrgm:Version="1.0"/>') + encode_jpeg(),
        "preview.jpg": encode_jpeg() + encode_jpeg(CAT[::2, ::2]),
        "motion.jpg": encode_jpeg() + write_still_video(tmp_path / "a.mp4").read_bytes(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        with open_media(tmp_path / name) as photo:
            assert isinstance(photo, Photo), name
            assert photo.damage == "", name


def write_two_streams(path, title="", frame_count=10):
    with av.open(path, "w") as container:
        streams = [container.add_stream("libx264", 10, width=180, height=120) for _ in range(2)]
        streams[1].metadata.update(title=title, handler_name=title)
        for index in range(10):
            for stream in streams[: 2 if index < frame_count else 1]:
                frame = av.VideoFrame.from_ndarray(CAT, "rgb24")
                frame.pts = index
                container.mux(stream.encode(frame))
        container.mux([*streams[0].encode(), *streams[1].encode()])
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi"])
def test_a_second_camera_is_reported(tmp_path, name):
    frame_count, damage = read_video(write_two_streams(tmp_path / name))
    assert frame_count == 10
    assert "not stream 1" in damage
    assert "-map 0:1" in damage


@pytest.mark.parametrize("options", [{"title": "Depth"}, {"frame_count": 1}])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_depth_track_or_a_thumbnail_is_not_a_camera(tmp_path, name, options):
    assert read_video(write_two_streams(tmp_path / name, **options)) == (10, "")


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.ts", "libx264"),
        ("a.m2ts", "libx265"),
        ("a.mkv", "libx264"),
        ("a.mpg", "mpeg2video"),
        ("a.dav", None),
    ],
)
def test_a_cut_off_stream_without_a_stated_duration_is_partial(tmp_path, name, codec):
    path = tmp_path / name
    if codec:
        write_still_video(path, codec=codec, drift=9, options={"live": "1"} if name == "a.mkv" else None)
    else:
        write_dhav(path)
    assert read_video(path) == (30, "")
    with av.open(path) as container:
        packet = [packet for packet in container.demux() if packet.pos][-3]
    path.write_bytes(path.read_bytes()[: packet.pos + 45])
    assert read_video(path)[1] != ""


def test_a_transport_stream_that_is_cut_between_packets_but_inside_a_frame_is_partial(tmp_path):
    path = write_still_video(
        tmp_path / "a.ts", prepare=lambda stream: stream.codec_context.options.update(g="1")
    )
    path.write_bytes(path.read_bytes()[: -3 * 188])
    assert read_video(path)[1].startswith("damaged")


@pytest.mark.parametrize(
    "name", ["orientation-6.jpg", "a.HEIC", "a.avif", "cmyk.tiff", "clean.mp4", "recorder.dav", "h264.avi"]
)
def test_a_corrupt_file_raises_only_bad_input_error(tmp_path, name):
    path = tmp_path / name
    (PHOTOS | VIDEOS)[name](path, CAT)
    original = path.read_bytes()
    generator = random.Random(0)
    refused_count = 0
    for _ in range(20):
        data = bytearray(original[: generator.choice([200, len(original)])])
        for _ in range(4):
            data[generator.randrange(-200, 200)] = generator.randrange(256)
        path.write_bytes(data)
        try:
            with open_media(path) as media:
                if isinstance(media, Video):
                    media.decode_frame_at(1).image  # noqa: B018
        except BadInputError:
            refused_count += 1
    assert refused_count > 0


def test_every_image_reader_raises_bad_input_error():
    data = encode_jpeg()[:2000]
    with pytest.raises(BadInputError, match="damaged"):
        from_jpeg(data)
    with pytest.raises(BadInputError, match="damaged"):
        to_display_image(Image.open(io.BytesIO(data)))


@pytest.mark.recordings
def test_real_inputs_are_read_as_expected():
    reference = read_photo(get_recording_path("inputs/reference.png")).image
    photo_names = ["exif-text-resolution.jpg", "exif-rational-for-text.jpg", "no-end-marker.jpg"]
    for name in [*photo_names, "last-2-percent-missing.jpg", "pq.heic", "pq.avif"]:
        photo = read_photo(get_recording_path(f"inputs/{name}"))
        assert compute_error(photo.image, reference) < 7, name
        assert bool(photo.damage) == (name == "last-2-percent-missing.jpg"), name
    for name in ("with-header.dav", "with-audio.dav"):
        with Video(get_recording_path(f"inputs/{name}")) as video:
            assert video.recorded_at == DHAV_START, name
    with Video(get_recording_path("inputs/ch1_20240317153000_gap60.dav")) as video:
        assert [frame.time for frame in video.decode_frames()][50] == 62
    for name in ("truncated.ts", "truncated-live.mkv"):
        assert read_video(get_recording_path(f"inputs/{name}"))[1].startswith("cut off"), name
