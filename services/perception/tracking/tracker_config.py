"""The thresholds of `Tracker`."""

from dataclasses import dataclass

from passerby.services.perception.person_thresholds import (
    TRACK_CONTINUE_PERSON_SCORE,
    TRACK_START_PERSON_SCORE,
)


@dataclass(frozen=True)
class TrackerConfig:
    """Every threshold of `Tracker`. The guard relies on person tracks, so none of them is a user setting.

    IoU is intersection over union. IoA is the fraction of one box's area that lies inside another box.
    """

    # Selection of detections.

    min_person_score: float = TRACK_CONTINUE_PERSON_SCORE
    """A detection can continue a person track from this score. Higher values lose occluded people sooner."""
    min_new_person_score: float = TRACK_START_PERSON_SCORE
    """A detection can start a person track, or convert an object track into one, from this score.
    Higher values leave more people untracked."""
    min_object_score: float = 0.15
    """A detection can continue an object track from this score. Higher values fragment more tracks."""
    roi_edge_tolerance_pixels: float = 4
    """An object box that ends this close to an inner edge of the ROI, in detector input pixels, is truncated
    and is ignored. Higher values ignore more boxes."""

    # Association stages, in the order in which they run.

    person_min_iou: float = 0.1
    """Stage 1, person tracks with person detections. Higher values leave more pairs to stage 2."""
    buffered_person_min_iou: float = 0.2
    """Stage 2, the same with buffered boxes. Higher values split more tracks of fast or small people."""
    person_box_buffer: float = 1.0
    """The fraction of its size by which stage 2 expands each side of a box. Higher values follow faster
    people, and confuse more neighbors."""
    object_min_iou: float = 0.25
    """Stage 3, object tracks with confident detections. Higher values leave more pairs to stage 4."""
    buffered_object_min_iou: float = 0.3
    """Stage 4, the same with buffered boxes. Higher values split more tracks of fast or small objects."""
    object_box_buffer: float = 0.5
    """The fraction of its size by which stage 4 expands each side of a box. Higher values follow faster
    objects, and confuse more neighbors."""
    low_confidence_min_iou: float = 0.4
    """Stage 5, object tracks with low-confidence detections. Higher values continue fewer tracks."""
    cross_class_min_iou: float = 0.6
    """Stages 6 and 7, person tracks with object detections and the reverse. Higher values let more
    misclassified people become or remain object tracks."""

    # Conversion of a new object track that is part of a person.

    min_confirmed_hit_count: int = 3
    """An unmatched object track with fewer detections becomes a person track if it lies inside a person.
    Higher values convert older tracks too."""
    person_part_ioa: float = 0.7
    """Such a track lies inside a person above this IoA. Higher values convert fewer tracks."""

    # Creation of tracks.

    duplicate_person_ioa: float = 0.8
    """A detection above this IoA with a visible person track starts no track. Higher values separate
    overlapping people, and start more duplicates."""
    duplicate_object_iou: float = 0.6
    """A detection above this IoU with a visible object track starts no track. Higher values separate
    overlapping objects, and start more duplicates."""
    static_object_iou: float = 0.3
    """A box from background subtraction belongs to a visible object track above this IoU. Higher values
    start more unlabelled tracks."""

    # Stationary tracks.

    min_stationary_seconds: float = 0.4
    """A track becomes stationary when its pixels are unchanged this long after its last detection.
    Higher values delay that."""
    stationary_iou: float = 0.7
    """A stationary track that reappears stays stationary above this IoU with its last detected box.
    Higher values return more tracks to the moving state."""
    last_detected_iou_weight: float = 0.8
    """A stationary object also matches by its last detected box, with the IoU multiplied by this weight.
    Higher values prefer that box to the one predicted by optical flow."""
    stationary_miss_limit: int = 2
    """After this many misses, a stationary object matches nothing until its pixels reappear. Higher values
    let a different object at the same position take over the track for longer."""
    occlusion_ioa: float = 0.1
    """A stationary object is occluded, and not missed, above this summed IoA with the person tracks.
    Higher values count more misses."""

    # Removal of tracks.

    max_track_age_seconds: float = 1.2
    """A moving track is removed after this long without a detection. Higher values bridge occlusions but
    merge more objects."""
    max_stationary_age_seconds: float = 60.0
    """A stationary object is removed after this long out of view, for example behind a bus. Higher values
    bridge longer occlusions but release its sighting later."""
    person_miss_limit: int = 2
    """A person track is removed only after this many misses. Higher values mask its box for longer."""
    stale_interval_count: int = 2
    """A moving object track is removed before association once it is this many detection intervals older
    than `max_track_age_seconds`. Higher values let it match an unrelated object after a longer pause."""
    min_in_frame_fraction: float = 0.2
    """A track is removed when less of its box is inside the frame. Higher values end tracks earlier."""
