"""`anonymize` on photos and videos: what is covered, what is kept, and which treatment is selected."""

import csv
import json
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import passerby
from passerby import audit
from passerby.sample import create_background, paste_image
from passerby.services.anonymization import cached_detector
from passerby.services.anonymization.output import open_output
from passerby.services.anonymization.targets import PersonInstance, RedactionTargets
from passerby.services.anonymization.treatments import BOX, HEAD, SILHOUETTE, create_targeted_treatment
from passerby.services.perception.detection_pass import compute_photo_scale, detect_region
from passerby.services.perception.detectors.detr import Detr
from passerby.services.redaction.frame_redaction import mask_regions
from passerby.services.redaction.person_regions import FRAME_POLICY, compute_redaction_regions
from passerby.shared import geometry
from passerby.shared.images import FILL_GREY, resize_image
from passerby.shared.media.photo import read_photo
from passerby.shared.media.video import Video
from scenes import (
    CAT,
    WOMAN,
    BlockDetector,
    build_detections,
    create_color_block,
    save_image,
    write_test_video,
)
from synthetic_datasets import draw_figure, write_figures

SCENE = paste_image(paste_image(create_background(), WOMAN, 60, 60), CAT, 420, 200)
PERSON_SLICES = np.s_[75:310, 100:200]
CAT_SLICES = np.s_[215:305, 440:580]


def find_equal_pixels(first, second):
    return (first == second).all(2)


def find_gray_pixels(image):
    return np.abs(image.astype(int) - FILL_GREY).max(2) <= 8


@pytest.fixture
def photos(tmp_path):
    return save_image(tmp_path / "in/day 1/a.png", SCENE).parents[1]


@pytest.fixture
def block_detector(plate_detector, monkeypatch):
    """Replace DETR by a detector of red blocks as people. It finds nothing where `is_missed` returns True."""
    detector = BlockDetector({0: "person"})
    detector.is_missed = lambda detections: False

    def detect_blocks(self, images):
        return [
            build_detections() if detector.is_missed(detections) else detections
            for detections in detector.detect(images)
        ]

    monkeypatch.setattr(Detr, "detect", detect_blocks)
    return detector


@given(
    st.sampled_from([HEAD, create_targeted_treatment(["lower body"]), SILHOUETTE, BOX]),
    st.tuples(st.floats(-20, 70), st.floats(-20, 70), st.floats(22, 60), st.floats(22, 110)),
    st.sampled_from(["auto", "fill", "inpaint", "figure"]),
)
def test_a_treatment_covers_the_head_and_keeps_nothing_of_what_it_covers(treatment, xywh, style):
    left, top, width, height = xywh
    box = geometry.clip_boxes(np.array([left, top, left + width, top + height]), (100, 100))
    targets = RedactionTargets([PersonInstance(box)])
    first, second = np.random.default_rng(0).integers(0, 256, (2, 100, 100, 3), np.uint8)
    uncovered_height = 0 if treatment in (SILHOUETTE, BOX) else 0.8 * (box[3] - box[1])
    covered_mask = geometry.boxes_to_mask(box - [0, 0, 0, uncovered_height], (100, 100))
    altered = np.where(covered_mask[..., None], second, first)
    assert (treatment(first, targets, style) == treatment(altered, targets, style)).all()


def test_a_photo_has_its_person_covered_and_its_metadata_removed_and_is_otherwise_unchanged(photos, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "SERIAL-123"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (51.0, 30.0, 0.0)}
    Image.fromarray(np.rot90(SCENE)).save(photos / "b.JPG", exif=exif, comment="SERIAL-123", quality=95)
    with (photos / "b.JPG").open("ab") as file:
        file.write(b"SERIAL-123, as a phone appends a preview")
    (photos / "broken.jpg").write_bytes((photos / "b.JPG").read_bytes()[:3000])
    (photos / "notes.txt").write_text("who was there")
    originals = {file: file.read_bytes() for file in photos.rglob("*.*")}

    process = subprocess.run(
        [sys.executable, "-m", "passerby", "anonymize", photos, "--out", tmp_path / "out", "--json"],
        capture_output=True,
        text=True,
        check=False,
    )
    report = json.loads(process.stdout)
    files = tmp_path / "out/files"
    assert process.returncode == 1
    assert "failed: broken.jpg: the photo is damaged" in process.stderr
    assert sorted(str(file.relative_to(files)) for file in files.rglob("*.*")) == ["b.JPG", "day 1/a.png"]
    treated = read_photo(files / "day 1/a.png").image
    assert find_equal_pixels(treated, SCENE)[PERSON_SLICES].mean() < 0.02
    assert find_equal_pixels(treated, SCENE)[:, 300:].all()
    with Image.open(files / "b.JPG") as image:
        assert (image.format, image.size, dict(image.getexif())) == ("JPEG", (640, 360), {})
    assert b"SERIAL" not in (files / "b.JPG").read_bytes()
    assert (report["treatment"], report["passed"], report["after"]["attacks"]) == ("silhouette", None, [])
    assert report["targets"] == ["people", "plates"]
    assert "Least certain" in (tmp_path / "out/report.html").read_text()
    assert {file: file.read_bytes() for file in photos.rglob("*.*")} == originals


def test_extra_labels_and_corrections_are_applied_on_a_rerun(photos, tmp_path):
    def run_anonymize(*rows, **options):
        (tmp_path / "c.csv").write_text("\n".join(["File;Action;X1;Y1;X2;Y2", *rows]), "utf-8-sig")
        report = audit.anonymize(
            photos, out=tmp_path / "out", treatment="box", corrections=tmp_path / "c.csv", **options
        )
        return report["files"][0]["reason"] or read_photo(tmp_path / "out/files/day 1/a.png").image

    assert find_gray_pixels(run_anonymize(also="Cat"))[CAT_SLICES].all()
    treated = run_anonymize("day 1/a.png;clear;0;0;300;360", r"day 1\a.png;Add;600,5;0;640;20")
    assert find_equal_pixels(treated, SCENE)[20:].all()
    assert (treated[:20, 600:] == FILL_GREY).all()
    with pytest.raises(passerby.BadInputError, match="outside the image"):
        run_anonymize("day 1/a.png;add;700;0;800;20")
    assert (read_photo(tmp_path / "out/files/day 1/a.png").image == treated).all()
    with pytest.raises(passerby.BadInputError, match=r"row 1: the input has no file b\.png"):
        run_anonymize("b.png;add;0;0;9;9")


def test_a_distant_person_in_a_large_photo_is_found_by_tiles(detr, tmp_path):
    scene = paste_image(
        resize_image(create_background(), (9000, 300)), resize_image(WOMAN, (56, 80)), 3000, 200
    )
    assert not len(
        detect_region(detr, scene, compute_photo_scale((9000, 300))).detections.select_people(0.05)
    )
    audit.anonymize(save_image(tmp_path / "wide.png", scene), out=tmp_path / "out", treatment="box")
    assert find_gray_pixels(read_photo(tmp_path / "out/files/wide.png").image)[204:276, 3008:3048].all()


def test_a_sideways_photo_in_which_nobody_is_detected_is_rotated(block_detector, tmp_path):
    block_detector.is_missed = lambda detections: (np.diff(geometry.get_sizes(detections.boxes)) < 0).any()
    scene = np.rot90(paste_image(create_background(), create_color_block(0, 64, 200), 300, 100))
    audit.anonymize(save_image(tmp_path / "a.png", scene), out=tmp_path / "out", treatment="box")
    assert find_gray_pixels(np.rot90(read_photo(tmp_path / "out/files/a.png").image, -1))[
        100:300, 300:364
    ].all()


def test_the_output_may_not_lie_in_the_input_or_replace_other_files(photos, tmp_path):
    with pytest.raises(passerby.UsageError, match="inside the input"):
        audit.anonymize(photos, out=photos / "out")
    assert not (photos / "out").exists()
    for user_path in ("one/files/mine.png", "two/names.csv"):
        file = tmp_path / user_path
        file.parent.mkdir(parents=True)
        file.write_text("mine")
        with pytest.raises(passerby.UsageError, match="was not made by"):
            audit.anonymize(photos, out=tmp_path / user_path[:3])
        assert file.read_text() == "mine"


def test_a_stopped_run_leaves_only_complete_files_and_resumes(block_detector, tmp_path):
    for index in range(2):
        write_test_video(
            save_image(tmp_path / f"in/{index}.png", CAT[index:]).with_suffix(".mp4"),
            2,
            (create_color_block(0, 40, 96), lambda t, n=index: (99 * t + n, 99)),
        )

    def interrupt_writing(stage, fraction):
        if stage == "Writing" and (tmp_path / "out/files/0.png").exists() and fraction > 0.6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        audit.anonymize(tmp_path / "in", out=tmp_path / "out", progress=interrupt_writing)
    finished = {file: file.stat().st_mtime_ns for file in (tmp_path / "out/files").iterdir()}
    assert sorted(file.name for file in finished) == ["0.mp4", "0.png"]
    assert not (tmp_path / "out/report.json").exists()
    report = audit.anonymize(tmp_path / "in", out=tmp_path / "out")
    assert [file["status"] for file in report["files"]] == ["treated"] * 4
    assert {file: file.stat().st_mtime_ns for file in finished} == finished
    assert not (tmp_path / "out/.cache").exists()


def test_no_file_is_written_if_the_detector_fails(photos, tmp_path, monkeypatch):
    def raise_guard_error(self, images):
        raise passerby.GuardError("not numbers")

    monkeypatch.setattr(Detr, "detect", raise_guard_error)
    write_test_video(photos / "b.mp4", 1)
    assert [file["status"] for file in audit.anonymize(photos, out=tmp_path / "out")["files"]] == [
        "failed"
    ] * 2
    assert not any((tmp_path / "out/files").iterdir())


def test_a_person_is_covered_on_entering_on_leaving_and_while_the_detector_misses_them(
    block_detector, tmp_path
):
    def is_missed(detections):
        return any(box[2] - box[0] < 38 or 200 < box[0] < 430 for box in detections.boxes)

    block_detector.is_missed = is_missed
    walking_person = (create_color_block(0, 40, 96), lambda t: (100 * t - 60, 40))
    brief_person = (create_color_block(0, 40, 96), lambda t: 5.05 < t < 5.35 and (60, 230))
    audit.anonymize(
        write_test_video(tmp_path / "a.mp4", 8, walking_person, brief_person), out=tmp_path / "out"
    )
    with Video(tmp_path / "out/files/a.mp4") as video:
        images = [frame.image for frame in video.decode_frames()]
    assert len(images) == 80
    assert not any(map(len, BlockDetector({0: "person"}).detect(images)))
    assert np.mean([find_gray_pixels(image)[330:].mean() for image in images]) < 0.9
    assert block_detector.call_count < 60


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_keeps_its_times_size_and_rotation_and_loses_its_metadata(block_detector, tmp_path, name):
    with av.open(tmp_path / name, "w") as container:
        container.metadata["location"] = container.metadata["title"] = "+51.5000-000.1000/"
        stream = container.add_stream("libx264", 10, width=181, height=121, pix_fmt="yuv444p")
        audio_stream = container.add_stream("aac", 8000)
        stream.codec_context.time_base = Fraction(1, 1000)
        audio_stream.metadata["handler_name"] = "+51.5000"
        stream.set_display_rotation(90, hflip=True)
        for pts in (500, 600, 650, 1400, 1500):
            frame = av.VideoFrame.from_ndarray(resize_image(CAT // 2, (181, 121)), "rgb24")
            frame.pts = pts
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 8000), np.float32), "fltp", "stereo")
        silence.sample_rate = 8000
        silence.pts = 0
        container.mux([*stream.encode(), *audio_stream.encode(silence), *audio_stream.encode()])

    def probe_video(path):
        """Return each frame's time, size and rotation; the stream types; and the first image."""
        with av.open(path) as container, Video(path) as video:
            frames = [
                (frame.time, frame.width, frame.height, frame.rotation) for frame in container.decode(video=0)
            ]
            return (
                frames,
                [stream.type for stream in container.streams],
                next(video.decode_frames()).image.astype(int),
            )

    block_detector.labels = {}
    input_frames, _, input_image = probe_video(tmp_path / name)
    start_time = input_frames[0][0]
    expected_frames = np.array(input_frames) - [start_time, 0, 0, 0]  # The output starts at 0.
    for keep_audio, expected_types in ((False, ["video"]), (True, ["video", "audio"])):
        audit.anonymize(tmp_path / name, out=tmp_path / "out", keep_audio=keep_audio)
        output_frames, stream_types, output_image = probe_video(tmp_path / "out/files" / name)
        assert np.array(output_frames) == pytest.approx(expected_frames, abs=0.002)
        assert stream_types == expected_types
        assert np.abs(output_image - input_image).mean() < 3
        assert b"51.5000" not in (tmp_path / "out/files" / name).read_bytes()


@pytest.fixture
def stub_models(plate_detector, monkeypatch):
    """Replace detection and segmentation by the known box and mask of the people of `write_figures`."""
    monkeypatch.setattr(
        cached_detector.CachedDetector,
        "detect_frame",
        lambda self, image: build_detections(("person", 0.99, [10, 2, 54, 124])),
    )
    monkeypatch.setattr(
        cached_detector.CachedDetector, "_segment_tiles", lambda self, tiles: [np.ones((44, 24))] * len(tiles)
    )


def test_the_default_is_the_lightest_treatment_that_meets_the_limit(stub_models, tmp_path):
    def draw_with_same_trousers(person, shot):
        image = draw_figure(person, shot)
        image[65:] = draw_figure(0, shot)[65:]
        return image

    people = write_figures(tmp_path / "in", 52, 3, draw_with_same_trousers)
    report = audit.anonymize(people, out=tmp_path / "out", max_risk=0.08, rename=True)
    risks = {row["label"]: row["risk"] for row in report["treatments"]}
    assert risks["head"] > 0.5 > 0.08 > risks["targeted (upper body)"]
    assert (report["treatment"], report["passed"], report["warnings"]) == ("targeted (upper body)", True, [])
    before, after = (max(attack["map"] for attack in report[key]["attacks"]) for key in ("before", "after"))
    assert before > 0.8 > 0.2 > after
    assert report["treatments"][2]["pixels_saved"] > 0
    names = list(csv.DictReader((tmp_path / "out/names.csv").read_text("utf-8-sig").splitlines()))
    assert {row["file"] for row in names} == {file.name for file in (tmp_path / "out/files").iterdir()}
    assert len(names) == 156
    assert not any("_c" in row["file"] for row in names)


def test_too_few_people_never_get_less_than_the_silhouette(stub_models, tmp_path):
    report = audit.anonymize(write_figures(tmp_path / "in", 4, 2), out=tmp_path / "out", max_risk=1)
    assert report["treatment"] == "silhouette"
    assert "--rename" in report["warnings"][0]


def test_all_of_a_labelled_box_is_covered_although_the_detector_found_most_of_it():
    detections = build_detections(("person", 0.99, [100, 185, 200, 400]))
    labelled_box = np.array([100.0, 100, 200, 400])
    treated = BOX(
        np.zeros((500, 300, 3), np.uint8),
        RedactionTargets.from_detections(detections, (300, 500), [labelled_box], is_crop=False),
    )
    assert find_gray_pixels(treated)[100:400, 100:200].all()


def test_the_bag_of_someone_who_is_only_likely_is_covered():
    detections = build_detections(
        ("person", 0.5, [100, 100, 200, 400]), ("backpack", 0.95, [170, 150, 250, 260])
    )
    treated = BOX(
        np.zeros((500, 300, 3), np.uint8),
        RedactionTargets.from_detections(detections, (300, 500), [], is_crop=False),
    )
    assert find_gray_pixels(treated)[150:260, 170:250].all()


@pytest.mark.parametrize("treatment", [HEAD, SILHOUETTE, BOX], ids=lambda treatment: treatment.name)
@pytest.mark.parametrize(("score", "is_covered"), [(0.06, True), (0.04, False)])
def test_a_photo_is_covered_from_the_same_person_score_as_a_preview(treatment, score, is_covered):
    detections = build_detections(("person", score, [100, 100, 200, 400]))
    targets = RedactionTargets.from_detections(detections, (300, 500), [], is_crop=False)
    treated = treatment(np.zeros((500, 300, 3), np.uint8), targets)
    assert find_gray_pixels(treated)[100:400, 100:200].all() == is_covered


def test_the_box_treatment_of_a_photo_covers_all_that_a_preview_masks():
    detections = build_detections(
        ("person", 0.99, [100, 100, 140, 400]),
        ("cup", 0.9, [150, 200, 190, 240]),
        ("person", 0.9, [20, 20, 50, 50]),
    )
    image = np.zeros((500, 300, 3), np.uint8)
    preview = mask_regions(image, compute_redaction_regions(detections, FRAME_POLICY).boxes)
    treated = BOX(image, RedactionTargets.from_detections(detections, (300, 500), [], is_crop=False))
    assert find_gray_pixels(preview)[200:240, 150:190].all()
    assert find_gray_pixels(treated)[find_gray_pixels(preview)].all()


def test_a_label_that_cannot_be_used_is_named(block_detector, photos, tmp_path):
    rows = ["file,identity,x1,y1,x2,y2", "day 1/a.png,1,9,9,50,99", "day 1/a.png,2,9O,9,150,99"]
    (photos / "labels.csv").write_text("\n".join(rows))
    report = audit.anonymize(photos, out=tmp_path / "out", treatment="box")
    (warning,) = report["warnings"]
    assert "labels.csv, line 3, data row 2: x1='9O' is not a number" in warning
    assert [file["status"] for file in report["files"] if file["file"] == "day 1/a.png"] == ["failed"]
    assert not any((tmp_path / "out/files").iterdir())


def test_a_treatment_that_failed_is_remembered_for_limits_that_it_would_fail_again(photos, tmp_path):
    with open_output(tmp_path / "out", photos) as output:
        output.record_rejection("head", 0.05)
    with open_output(tmp_path / "out", photos) as output:
        assert (output.get_rejected_treatments(0.03), output.get_rejected_treatments(0.1)) == (
            {"head"},
            set(),
        )


def test_a_treatment_that_is_named_is_measured_alone(tmp_path, cache):
    people = write_figures(tmp_path / "people", 3, 2)
    report = audit.anonymize(people, out=tmp_path / "out", treatment="silhouette", cache=cache)
    assert [row["name"] for row in report["treatments"]] == ["none", "silhouette"]
