"""`PrivacyGuard`, the only source of the views that the store and the search accept."""

from collections.abc import Sequence
from dataclasses import InitVar, dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from passerby.services.embedding.color_naming import ColorClassifier
from passerby.services.embedding.embedder import Embedder, ImageFeatures
from passerby.services.guard import cropping, person_classifier, photo_filter
from passerby.services.guard.cropping import CandidateCrop
from passerby.services.guard.view_selection import SightingCandidate, ViewSelectionPolicy
from passerby.services.perception.contrast import list_contrast_variants
from passerby.services.perception.detection_pass import DetectionPass
from passerby.services.perception.detections import Detector
from passerby.services.perception.image_detection import GUARD_PLAN, detect_image
from passerby.services.redaction.person_regions import PersonRegions
from passerby.shared import geometry
from passerby.shared.errors import Refused
from passerby.shared.geometry import BoxArray
from passerby.shared.images import RgbImage, from_jpeg, to_jpeg
from passerby.shared.records import UNKNOWN_LABEL, Box

_SEAL = object()
"""The token without which no `ClearedView` can be constructed."""
_NEGLIGIBLE_MASKED_FRACTION = 0.02
"""A view with less than this fraction masked counts as one in which the detector found nobody."""
_MIN_LOW_CONTRAST_FRACTION = 0.5
"""A view of which this fraction is dark or washed out is also checked with its contrast restored."""
_MIN_LYING_ASPECT_RATIO = 1.5
_MASK_LOOKALIKE_LABELS = frozenset({"bollard", "pole"})
"""What the classifier calls the gray box of a masked person in an empty street."""
_MIN_QUERY_PERSON_IOU = 0.4
"""A query box with a higher IoU with a person was drawn around that person."""
_QUERY_ADVICE = (
    "Search for an object instead, such as a vehicle or a bag left behind: draw a box around it alone."
)


@dataclass(frozen=True)
class ClearedView:
    """An image that passed every person check. Only `PrivacyGuard` can construct one."""

    time: float
    box: Box
    jpeg: bytes
    features: ImageFeatures
    """One row: the features of exactly this JPEG, by the guard's embedder."""
    seal: InitVar[object]

    def __post_init__(self, seal: object) -> None:
        if seal is not _SEAL:
            raise TypeError(f"only the guard makes cleared views: seal={seal!r} is not the guard's")


@dataclass(frozen=True)
class ClearedSighting:
    """An object from `start` to `end` seconds, with its cleared views in order of time."""

    label: str
    start: float
    end: float
    views: list[ClearedView]
    color: str | None = None
    confidence: float | None = None


@dataclass(frozen=True)
class _ClassifiedCrop:
    """A crop as it would be stored, with the classifier's probability that it shows a person."""

    crop: CandidateCrop
    jpeg: bytes
    features: ImageFeatures
    """One row."""
    person_probability: float

    def is_person_free(self, is_tiny_photo: bool = False) -> bool:
        """Return whether `person_probability` is below the threshold for a crop of this size."""
        if is_tiny_photo:
            return self.person_probability < person_classifier.TINY_PHOTO_PERSON_PROBABILITY
        if min(self.crop.person_mask.shape) >= person_classifier.LARGE_VIEW_MIN_SIDE_PIXELS:
            return self.person_probability < person_classifier.LARGE_VIEW_PERSON_PROBABILITY
        return self.person_probability < person_classifier.PERSON_PROBABILITY

    def to_cleared_view(self) -> ClearedView:
        return ClearedView(self.crop.time, tuple(self.crop.box.tolist()), self.jpeg, self.features, _SEAL)


class PrivacyGuard:
    """Runs the final person checks on crops. `embedder` must be SigLIP 2.

    No method catches an error of a model, so a failed check clears nothing.
    """

    def __init__(self, detector: Detector, embedder: Embedder) -> None:
        self._detector = detector
        self._embedder = embedder

    def detect_photo(self, image: RgbImage, scale: float | None = None) -> DetectionPass:
        """Return the detections of `GUARD_PLAN` in `image`, with toys and animals relabelled as objects.

        `scale` overrides the scale of the first pass.
        """
        return detect_image(
            self._detector,
            image,
            replace(GUARD_PLAN, scale=scale),
            revise_upright_pass=lambda upright_pass: photo_filter.relabel_lookalikes(
                upright_pass, self._is_lookalike
            ),
        )

    def filter_candidates(self, candidates: Sequence[SightingCandidate]) -> list[ClearedSighting]:
        """Return the `candidates` that pass the person checks.

        If one crop fails, every candidate of its track is rejected.
        """
        return self._build_sightings(candidates, self._verify_crops(candidates), is_tiny_photo=False)

    def filter_photo_crops(self, photo: photo_filter.PhotoCrops) -> list[ClearedSighting]:
        """Return the sightings in `photo` that pass the person checks.

        An object that fails is masked in the other views. If the whole image shows a person whom the
        detector missed, nothing is returned. Of a night, infrared or aerial scene, only objects are returned.
        """
        widest_views = self._classify_crops([photo.widest_view] if photo.widest_view else [])
        is_difficult = self._is_difficult_scene(photo, widest_views)
        if is_difficult:
            photo = photo_filter.restrict_difficult_scene(photo)
        candidates = photo_filter.build_candidates(photo)
        crop_groups = self._verify_crops(candidates, already_classified=widest_views)
        all_crops = list(chain(*crop_groups))
        for classified in all_crops:
            if (
                classified.crop is photo.full_image
                and classified.crop.masked_fraction < _NEGLIGIBLE_MASKED_FRACTION
                and classified.person_probability >= person_classifier.MISSED_PERSON_PROBABILITY
            ):
                return []
        passed_crops = [classified.crop for classified in all_crops if classified.is_person_free()]
        mask_rejected_objects = photo_filter.build_crop_masker(photo, passed_crops)
        remask_crops = partial(self._remask_crops, mask_rejected_objects)
        crop_groups = list(map(remask_crops, crop_groups))
        if is_difficult:
            crop_groups = list(map(self._drop_scene_parts, crop_groups))
        return self._build_sightings(candidates, crop_groups, photo.is_crop)

    def validate_query_image(self, image: RgbImage, box: BoxArray | None) -> list[ClearedView]:
        """Return the views of `image`, or of `box` in it, that a search may use.

        Raise `Refused` if the query shows a person.
        """
        detection_pass = self.detect_photo(image)
        if box is None:
            photo = photo_filter.extract_photo_crops(detection_pass, ViewSelectionPolicy(), as_query=True)
            people = photo.people
            crops = [photo.full_image, photo.subject] if photo.subject else [photo.full_image]
        else:
            people = PersonRegions.from_detections(detection_pass.detections).drop_carried_boxes()
            crops = [cropping.extract_crop(detection_pass, box, UNKNOWN_LABEL, people)]
        results = cropping.redetect_upscaled_crops([crop for crop in crops if crop], self._detector)
        usable_crops = [crop for crop, _ in filter(None, results)]
        if len(usable_crops) < len(crops) or (box is not None and _is_person_box(box, people)):
            raise Refused(
                f"The example shows a person, or something that a person wears or holds. {_QUERY_ADVICE}"
            )
        classified_crops = self._classify_crops(usable_crops)
        if not all(classified.is_person_free() for classified in classified_crops):
            raise Refused(f"The example looks like a person, a part of one or worn clothing. {_QUERY_ADVICE}")
        if self._has_masked_scene(classified_crops[:1]):
            raise Refused(f"The example shows people and their surroundings, but no object. {_QUERY_ADVICE}")
        return [classified.to_cleared_view() for classified in classified_crops]

    def _is_lookalike(self, image: RgbImage, max_probability: float) -> bool:
        return self._classifier.is_lookalike(self._embedder.embed_images([image]), max_probability)

    def _is_difficult_scene(
        self, photo: photo_filter.PhotoCrops, widest_views: Sequence[_ClassifiedCrop]
    ) -> bool:
        """Return whether `photo` is a difficult scene. `widest_views` has its `widest_view`, if any."""
        if photo.is_crop or not (widest_views or photo.objects):
            return False
        if widest_views:
            vector = widest_views[0].features.vectors
        else:
            vector = self._embedder.embed_images([photo.detection_pass.image])
        probability = self._classifier.predict_difficult_scene_probability(vector)
        return probability >= person_classifier.DIFFICULT_SCENE_PROBABILITY

    def _drop_scene_parts(self, classified_crops: Sequence[_ClassifiedCrop]) -> list[_ClassifiedCrop]:
        """Return `classified_crops` without parts of a scene, such as a hedge that is labelled "train"."""
        return [
            classified
            for classified in classified_crops
            if self._classifier.predict_difficult_scene_probability(classified.features.vectors)
            < person_classifier.SCENE_PART_PROBABILITY
        ]

    def _verify_crops(
        self, candidates: Sequence[SightingCandidate], already_classified: Sequence[_ClassifiedCrop] = ()
    ) -> list[list[_ClassifiedCrop]]:
        """Redetect and classify the selected crops of `candidates`, and return one list per candidate.

        A crop of a carried object is dropped. If people fill one crop, all lists of its track are empty.
        """
        selections = [candidate.selected_crops for candidate in candidates]
        results = iter(cropping.redetect_upscaled_crops(list(chain(*selections)), self._detector))
        result_groups = [[next(results) for _ in crops] for crops in selections]
        pairs = list(zip(candidates, result_groups, strict=True))
        rejected_tracks = {candidate.track for candidate, group in pairs if not all(group)}

        crop_groups: list[list[CandidateCrop]] = []
        for candidate, group in pairs:
            if candidate.track in rejected_tracks:
                crop_groups.append([])
            else:
                crop_groups.append(
                    [crop for crop, people in filter(None, group) if not _is_carried(crop, people)]
                )
        results_by_id = {id(classified.crop): classified for classified in already_classified}
        pending_crops = [crop for crop in chain(*crop_groups) if id(crop) not in results_by_id]
        results_by_id |= {
            id(classified.crop): classified for classified in self._classify_crops(pending_crops)
        }
        return [[results_by_id[id(crop)] for crop in crops] for crops in crop_groups]

    def _classify_crops(self, crops: Sequence[CandidateCrop]) -> list[_ClassifiedCrop]:
        """Encode each of `crops` as the JPEG that would be stored, and classify that JPEG."""
        if not crops:
            return []
        jpegs = [to_jpeg(crop.masked_image) for crop in crops]
        images = [from_jpeg(jpeg) for jpeg in jpegs]
        features = self._embedder.extract_features(images)
        probabilities = self._classifier.predict_probabilities(features.vectors)
        for index, image in enumerate(images):
            if variants := _list_view_variants(crops[index], image):
                variant_vectors = self._embedder.embed_images(variants)
                variant_probabilities = self._classifier.predict_probabilities(variant_vectors)
                probabilities[index] = max(probabilities[index], variant_probabilities.max())
            # The classifier describes a view's main object, so a half-hidden person only makes it doubtful.
            is_doubtful = person_classifier.is_doubtful(probabilities[index])
            if is_doubtful and cropping.has_person_when_enlarged(image, self._detector):
                probabilities[index] = 1
        return list(map(_ClassifiedCrop, crops, jpegs, features.split_rows(), probabilities))

    def _remask_crops(
        self, mask_crop: photo_filter.CropMasker, classified_crops: Sequence[_ClassifiedCrop]
    ) -> list[_ClassifiedCrop]:
        """Apply `mask_crop` to the `classified_crops` that passed, and classify again those that change."""
        results = []
        for classified in classified_crops:
            if not classified.is_person_free():
                results.append(classified)  # It stays, so that its candidate is rejected.
                continue
            masked_crop = mask_crop(classified.crop)
            if masked_crop is None:
                continue
            if masked_crop.masked_fraction == classified.crop.masked_fraction:
                results.append(classified)
            else:
                results += self._classify_crops([masked_crop])
        return results

    def _build_sightings(
        self,
        candidates: Sequence[SightingCandidate],
        crop_groups: list[list[_ClassifiedCrop]],
        is_tiny_photo: bool,
    ) -> list[ClearedSighting]:
        """Return a sighting for each of `candidates` whose track has no failed crop in `crop_groups`."""
        pairs = list(zip(candidates, crop_groups, strict=True))
        rejected_tracks = set()
        for candidate, group in pairs:
            if not all(classified.is_person_free(is_tiny_photo) for classified in group):
                rejected_tracks.add(candidate.track)
        sightings = []
        for candidate, group in pairs:
            if not group or candidate.track in rejected_tracks or self._has_masked_scene(group):
                continue
            sightings.append(self._build_sighting(candidate, group))
        return sightings

    def _build_sighting(
        self, candidate: SightingCandidate, classified_crops: Sequence[_ClassifiedCrop]
    ) -> ClearedSighting:
        """Return `candidate` with a label and a color. `classified_crops` have passed, and are best first."""
        vectors = np.concatenate([classified.features.vectors for classified in classified_crops])
        best_side = geometry.get_sizes(classified_crops[0].crop.box).min()
        label, confidence = self._classifier.labeler.predict_label(vectors, candidate.label, best_side)
        images = [classified.crop.masked_image for classified in classified_crops]
        color = self._color_classifier.predict_color(images, vectors)
        views = [classified.to_cleared_view() for classified in classified_crops]
        views.sort(key=lambda view: view.time)
        return ClearedSighting(label, candidate.start, candidate.end, views, color, confidence)

    def _has_masked_scene(self, classified_crops: Sequence[_ClassifiedCrop]) -> bool:
        """Return whether a crop shows only a scene with masked people. Its subject is then the people."""
        labeler = self._classifier.labeler
        scene_labels = labeler.scene_labels | _MASK_LOOKALIKE_LABELS
        return any(
            classified.crop.label == UNKNOWN_LABEL
            and classified.crop.masked_fraction >= _NEGLIGIBLE_MASKED_FRACTION
            and labeler.find_best_label(classified.features.vectors) in scene_labels
            for classified in classified_crops
        )

    @cached_property
    def _classifier(self) -> person_classifier.PersonClassifier:
        return person_classifier.PersonClassifier(self._embedder)

    @cached_property
    def _color_classifier(self) -> ColorClassifier:
        return ColorClassifier(self._embedder)


def _list_view_variants(crop: CandidateCrop, image: RgbImage) -> list[RgbImage]:
    """Return the variants of `image`, the finished view of `crop`, that must also show no person.

    A dark or washed-out view has its contrast restored. A wide object that adjoins a mask may be the legs
    of a lying person, which the classifier recognizes only upright.
    """
    variants = list_contrast_variants(image, _MIN_LOW_CONTRAST_FRACTION)
    height, width = image.shape[:2]
    is_masked_object = crop.label != UNKNOWN_LABEL and crop.masked_fraction >= _NEGLIGIBLE_MASKED_FRACTION
    if is_masked_object and width >= _MIN_LYING_ASPECT_RATIO * height:
        variants = [*variants, np.rot90(image).copy()]
    return variants


def _is_carried(crop: CandidateCrop, people: PersonRegions) -> bool:
    """Return whether `people`, in pixels of the crop's context image, carry the object of `crop`."""
    fills_context = geometry.compute_areas(crop.box_in_context) == crop.context_image[..., 0].size
    if crop.label == UNKNOWN_LABEL and fills_context:
        return False  # It is a whole photo, not an object.
    return bool(people.find_carried_objects(crop.box_in_context, [crop.label])[0])


def _is_person_box(box: BoxArray, people: PersonRegions) -> bool:
    """Return whether `box` was drawn loosely around one of `people`."""
    return bool((geometry.compute_iou(box, people.likely_boxes) > _MIN_QUERY_PERSON_IOU).any())
