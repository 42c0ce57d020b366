"""Pseudo-labels for unlabelled footage: each track stands for one identity."""

import random
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from passerby.services.perception.detections import Detector
from passerby.services.perception.image_detection import FRAME_PLAN, PHOTO_PLAN, detect_image, is_person_crop
from passerby.services.perception.person_thresholds import RELIABLE_PERSON_SCORE
from passerby.services.perception.scheduling.motion_scheduler import TrackingUpdate, track_video
from passerby.services.perception.tracking.track import Track
from passerby.services.redaction.person_regions import PersonRegions
from passerby.shared import geometry
from passerby.shared.config.perception import ScanSettings
from passerby.shared.datasets.crops import MAX_CROP_COUNT, Crops, crop_image
from passerby.shared.datasets.samples import Dataset, Sample
from passerby.shared.errors import BadInputError
from passerby.shared.geometry import BoxArray
from passerby.shared.images import RgbImage, get_image_size
from passerby.shared.media.files import PHOTO_SUFFIXES
from passerby.shared.media.photo import Photo
from passerby.shared.media.reading import open_media
from passerby.shared.media.video import Video

_SCAN_SETTINGS = ScanSettings(idle_interval=0.5)
_MIN_CROP_SIDE_PIXELS = 8
_MIN_STILL_COUNT = 32
"""Photos are skipped for lack of time only once this many people have been cropped from photos."""
_MAX_CROPS_PER_TRACK = 48


class TrackLabels:
    """Crops of the people and objects in the unlabelled files of a dataset.

    `people` and `objects` come from video tracks. `stills` are people in photos, who have no identity.
    `skipped` is the number of photos that were not searched for lack of time.
    """

    def __init__(
        self,
        dataset: Dataset,
        detector: Detector,
        report_progress: Callable[[float], None],
        is_out_of_time: Callable[[], bool] = lambda: False,
    ) -> None:
        """Read the files in random order. Once `is_out_of_time` returns True, photos may be skipped."""
        self.skipped = 0
        self.people = Crops([], [])
        self.objects = Crops([], [])
        self.stills = Crops([], [])
        self._detector = detector
        file_count = len(dataset.unlabelled)
        for file_index, path in enumerate(random.Random(0).sample(dataset.unlabelled, file_count)):
            is_photo = path.suffix.lower() in PHOTO_SUFFIXES
            if is_photo and len(self.stills) >= _MIN_STILL_COUNT and is_out_of_time():
                self.skipped += 1
                continue

            def report_file_progress(fraction: float, file_index: int = file_index) -> None:
                report_progress((file_index + fraction) / file_count)

            self._add_file(dataset, path, report_file_progress)
            if len(self.people) + len(self.objects) + len(self.stills) > MAX_CROP_COUNT:
                raise BadInputError(
                    f"{dataset.root} gives more than {MAX_CROP_COUNT} crops: name a part of it"
                )
            report_file_progress(1)

    def _add_file(self, dataset: Dataset, path: Path, report_progress: Callable[[float], None]) -> None:
        """Add the crops of `path`. If it is damaged or unreadable, record that in `dataset`."""
        try:
            with open_media(path) as media:
                if isinstance(media, Photo):
                    self._add_photo(path, media.image)
                else:
                    self._add_video(path, media, report_progress)
                    if media.damage:
                        dataset.record_skipped(path, media.damage)
        except BadInputError as error:
            dataset.record_skipped(path, error)

    def _add_photo(self, path: Path, image: RgbImage) -> None:
        """Add the people in `image` to `stills`, with the detection passes that anonymization uses."""
        plan = FRAME_PLAN if is_person_crop(get_image_size(image)) else PHOTO_PLAN
        detections = detect_image(self._detector, image, plan).detections
        for box in detections.select_people(RELIABLE_PERSON_SCORE).boxes:
            _append_crop(self.stills, Sample(path), image, box)

    def _add_video(self, path: Path, video: Video, report_progress: Callable[[float], None]) -> None:
        """Add each track of `video` that has at least two crops to `people` or `objects`."""
        samplers: dict[Track, _TrackSampler] = {}
        with closing(track_video(video, self._detector, _SCAN_SETTINGS, gated=True)) as updates:
            for update in updates:
                if not isinstance(update, TrackingUpdate):
                    continue
                detection_pass = update.detection_pass
                people = PersonRegions.from_detections(detection_pass.detections, update.person_boxes)
                for track in update.visible_tracks:
                    if track.last_detected_time != detection_pass.time:
                        continue
                    if track not in samplers:
                        samplers[track] = _TrackSampler(Sample(path, f"{path} {len(samplers)}"))
                    # An object with a person in its box would teach a model what the person looks like.
                    if track.is_person or not _is_near_person(track, people):
                        samplers[track].add_crop(detection_pass.image, track.box)
                report_progress(min(detection_pass.time / (video.duration or float("inf")), 1))
        for track, sampler in samplers.items():
            destination = self.people if track.is_person else self.objects
            if len(sampler.crops) > 1:
                destination.samples.extend(sampler.crops.samples)
                destination.images.extend(sampler.crops.images)


class _TrackSampler:
    """Keeps a bounded number of crops of one track, evenly spaced however long it lasts."""

    def __init__(self, sample: Sample) -> None:
        self.crops = Crops([], [])
        self._sample = sample
        self._seen_count = 0
        self._stride = 1

    def add_crop(self, image: RgbImage, box: BoxArray) -> None:
        """Keep `box` of `image` if it falls on the stride. When full, drop every second crop."""
        if self._seen_count % self._stride == 0:
            _append_crop(self.crops, self._sample, image, box)
        self._seen_count += 1
        if len(self.crops) > _MAX_CROPS_PER_TRACK:
            self.crops = self.crops[range(0, len(self.crops), 2)]
            self._stride *= 2


def _is_near_person(track: Track, people: PersonRegions) -> bool:
    """Return whether the box of `track` overlaps the mask of `people`, or is carried by one of them."""
    overlaps_mask = geometry.compute_intersections(track.box, people.mask_boxes).any()
    return bool(overlaps_mask or people.find_carried_objects(track.box, [track.label])[0])


def _append_crop(crops: Crops, sample: Sample, image: RgbImage, box: BoxArray) -> None:
    """Append `box` of `image` to `crops` with the path and identity of `sample`, unless it is too small."""
    box = geometry.clip_boxes(box, get_image_size(image))
    if geometry.get_sizes(box).min() >= _MIN_CROP_SIDE_PIXELS:
        crops.samples.append(Sample(sample.path, sample.identity, box=tuple(box.tolist())))
        crops.images.append(crop_image(image, box))
