"""Selects the few crops that represent an object."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from passerby.services.guard.cropping import CandidateCrop
from passerby.shared import geometry
from passerby.shared.geometry import Array, BoxArray, Boxes, Mask
from passerby.shared.images import RgbImage
from passerby.shared.records import UNKNOWN_LABEL

_DESCRIPTOR_SIZE = (4, 4)
_MAX_SIMILAR_DIFFERENCE = 20
"""The mean difference in levels between two descriptors, below which the second crop adds nothing."""
_MIN_SAME_POSITION_IOU = 0.7
_NEAR_DUPLICATE_SIDE_RATIO = 1.1
_SIMILAR_SIDE_RATIO = 1.6
_SPARE_CROP_COUNT = 6
"""Crops that are kept beyond `max_views`, because only at the end is it known which differ from the best."""
_MIN_EXTRA_VIEW_QUALITY = 14
"""The quality that a view other than the best needs. Quality is roughly the side of a crop in pixels."""
_MIN_EXTRA_VIEW_QUALITY_FRACTION = 0.33
"""The same, relative to the best view."""
_VOTES_PER_QUALITY = 100


@dataclass(frozen=True, eq=False)
class _ScoredCrop:
    """A crop with what is needed to rank it and to compare it with others."""

    crop: CandidateCrop
    quality: float
    descriptor: Array
    """float (4, 4, 3): the masked crop, scaled down."""
    anchor_box: BoxArray
    """The crop's box, or that of the first of the near duplicates that it has replaced."""


@dataclass
class SightingCandidate:
    """An object that may become a sighting from `start` to `end` seconds, with its best crops so far."""

    start: float
    end: float
    max_views: int
    merges_similar_views: bool = True
    track: object = field(default_factory=object)
    """A key shared by all candidates of one track. If one of them shows a person, all are rejected."""
    _scored_crops: list[_ScoredCrop] = field(default_factory=list)
    """Best first."""
    _label_votes: Counter[str] = field(default_factory=Counter)

    def add_crop(self, crop: CandidateCrop, quality_weight: float = 1.0) -> None:
        """Vote for the label of `crop`, and keep the crop if its quality is among the highest.

        With `merges_similar_views`, only the best of several near duplicates is kept.
        `quality_weight`, up to 1, states how confident, complete and unoccluded the detection is.
        """
        side = float(geometry.compute_areas(crop.box)) ** 0.5
        quality = quality_weight * side * (1 - crop.masked_fraction) ** 4
        self._label_votes[crop.label] += (
            int(_VOTES_PER_QUALITY * quality) if crop.label != UNKNOWN_LABEL else 0
        )
        descriptor = cv2.resize(crop.masked_image, _DESCRIPTOR_SIZE, interpolation=cv2.INTER_AREA).astype(
            float
        )
        new = _ScoredCrop(crop, quality, descriptor, crop.box)

        # Only near duplicates are merged now. Otherwise each crop of an approaching object would replace the
        # one before it.
        duplicates = []
        if self.merges_similar_views:
            for kept in self._scored_crops:
                if _is_redundant(new, kept.descriptor, kept.anchor_box, _NEAR_DUPLICATE_SIDE_RATIO):
                    duplicates.append(kept)
        if not all(quality > duplicate.quality for duplicate in duplicates):
            return
        if duplicates:
            new = replace(new, anchor_box=duplicates[0].anchor_box)
        others = [kept for kept in self._scored_crops if kept not in duplicates]
        ranked = sorted([*others, new], key=lambda scored: -scored.quality)
        self._scored_crops = ranked[: self.max_views + _SPARE_CROP_COUNT]

    @property
    def label(self) -> str:
        """The label of the crops, by a vote weighted by quality."""
        return self._label_votes.most_common(1)[0][0] if self._label_votes else UNKNOWN_LABEL

    @property
    def selected_crops(self) -> list[CandidateCrop]:
        """Up to `max_views` crops, best first; `merges_similar_views` drops poor or redundant extras."""
        selected = self._scored_crops[:1]
        for scored in self._scored_crops[1:]:
            if not self.merges_similar_views or _adds_information(scored, selected):
                selected.append(scored)
        return [scored.crop for scored in selected[: self.max_views]]


@dataclass(frozen=True)
class ViewSelectionPolicy:
    """How many views a profile keeps of an object, and whether they are boxes or segmented objects."""

    max_views: int = 3
    merges_similar_views: bool = True
    segmenter: Callable[[RgbImage, Boxes], Array] | None = None
    """Returns bool (N, height, width): a mask over the image for each box. None keeps whole boxes."""

    def create_candidate(self, time: float, track: object) -> SightingCandidate:
        """Return a candidate of `track` that starts at `time` and has no crops yet."""
        return SightingCandidate(time, time, self.max_views, self.merges_similar_views, track)

    def segment_boxes(self, image: RgbImage, boxes: Boxes) -> Sequence[Mask | None]:
        """Return the object mask of each of `boxes` in `image`, or None for each if there is no segmenter."""
        if self.segmenter and len(boxes):
            return list(self.segmenter(image, boxes))
        return [None] * len(boxes)


def _adds_information(scored: _ScoredCrop, selected: Sequence[_ScoredCrop]) -> bool:
    """Return whether `scored` has enough quality and differs from all of `selected`, which is best first."""
    min_quality = max(_MIN_EXTRA_VIEW_QUALITY, _MIN_EXTRA_VIEW_QUALITY_FRACTION * selected[0].quality)
    return scored.quality >= min_quality and not any(
        _is_redundant(scored, other.descriptor, other.crop.box, _SIMILAR_SIDE_RATIO) for other in selected
    )


def _is_redundant(scored: _ScoredCrop, descriptor: Array, box: BoxArray, max_side_ratio: float) -> bool:
    """Return whether `scored` adds nothing to a crop with `descriptor` at `box`.

    That is so if it has the same position, or looks the same at a size within `max_side_ratio`.
    """
    if geometry.compute_iou(box, scored.crop.box)[0, 0] > _MIN_SAME_POSITION_IOU:
        return True
    side_ratio = np.sqrt(geometry.compute_areas(box) / geometry.compute_areas(scored.crop.box))
    has_same_size = 1 / max_side_ratio < side_ratio < max_side_ratio
    return bool(has_same_size and np.abs(descriptor - scored.descriptor).mean() < _MAX_SIMILAR_DIFFERENCE)
