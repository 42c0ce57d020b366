"""The whole product on real recordings."""

import pytest

import passerby
from scenes import get_recording_path

pytestmark = pytest.mark.recordings


def test_each_car_is_one_sighting_and_is_found_by_a_crop_by_text_and_by_a_sighting(tmp_path):
    video = get_recording_path("footage/car-detection.mp4")
    with passerby.open(tmp_path) as archive:
        archive.index(video)
        assert [round(sighting.start / 5) for sighting in archive.sightings(label="car")] == [1, 3, 3, 5]
        text_hit = archive.search(text="red car")[0]
        crop_hit = archive.search(video, at=16.8, box=(300, 5, 450, 230))[0]
        assert text_hit.sighting == crop_hit.sighting
        assert (text_hit.strong, crop_hit.strong, 14 < crop_hit.sighting.start < 17) == (True, True, True)
        assert not any(hit.strong for hit in archive.search(like=crop_hit.sighting))
        first, *_, last = archive.sightings(label="car")
        assert archive.search(like=first)[0].sighting.start in {
            last.start,
            archive.sightings(label="car")[1].start,
        }


def test_a_moving_camera_gives_one_sighting_of_the_object_that_it_follows(tmp_path):
    with passerby.open(tmp_path) as archive:
        archive.index(get_recording_path("davis/blackswan.mp4"))
        swan = archive.search(text="a black swan")[0].sighting
        assert (swan.start, swan.end > 1.5) == (0, True)


def test_objects_outside_the_detectors_classes_are_found(tmp_path):
    with passerby.open(tmp_path) as archive:
        archive.index(
            [
                get_recording_path(f"objects/{name}/01.jpg")
                for name in ("can", "colorful_sneaker", "fancy_boot", "vase")
            ]
        )
        for name in ("can", "colorful_sneaker"):
            assert name in archive.search(get_recording_path(f"objects/{name}/02.jpg"))[0].sighting.source


@pytest.mark.parametrize("name", ["backpack/00.jpg", "backpack/01.jpg", "clock/00.jpg", "clock/01.jpg"])
def test_worn_or_held_objects_are_not_stored(tmp_path, name):
    with passerby.open(tmp_path) as archive:
        (outcome,) = archive.index(get_recording_path(f"objects/{name}"))
        assert (outcome.status, outcome.sightings) == ("indexed", 0)


def test_a_vehicle_is_found_in_another_camera_and_an_absent_one_is_not_strong(tmp_path):
    """Some of these crops are small and have masked windows. None may be lost or refused."""
    names = [f"car_images{number:04}.jpg" for number in (8, 22, 26, 52, 60, 74, 86, 88, 92, 94, 134, 136)]
    with passerby.open(tmp_path) as archive:
        outcomes = archive.index([get_recording_path(f"vehicles/cam2/{name}") for name in names])
        assert all(outcome.sightings for outcome in outcomes)
        hits = [archive.search(get_recording_path(f"vehicles/cam1/{name}"))[0] for name in names]
        assert sum(hit.sighting.source.endswith(name) for hit, name in zip(hits, names, strict=True)) >= 11
        assert sum(hit.strong for hit in hits) >= 7
        assert not archive.search(get_recording_path("vehicles/cam1/car_images0118.jpg"))[0].strong
