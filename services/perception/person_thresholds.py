"""Every threshold on the detector's person score, for perception, redaction, the guard and audits.

A person score is `Detections.person_scores`, from 0 to 1. Each threshold is a minimum. They are constants,
not settings, so that no configuration can weaken the guard. The thresholds of the guard's second check,
which are the embedder's probabilities, are in `guard/person_classifier.py`.
"""

# General levels.

SUSPECTED_PERSON_SCORE = 0.05
"""A box is masked from this score. A higher value masks less, and exposes more people."""
LIKELY_PERSON_SCORE = 0.3
"""A box counts as a person from this score, and objects beside it count as worn or carried."""
RELIABLE_PERSON_SCORE = 0.7
"""A box is taken for exactly one person: audits crop and count it, and a crop of it gets a mannequin."""
CONFIDENT_PERSON_SCORE = 0.9
"""A box is certainly a person. Its aspect ratio shows whether the image is upright."""

# Additional detection passes.

ROTATED_PERSON_SCORE = 0.3
"""A box is kept from a rotated image, and counts in the decision to rotate, from this score."""
UPSCALED_PERSON_SCORE = 0.5
"""A small box is kept from an upscaled image from this score."""
STRETCHED_PERSON_SCORE = 0.3
"""A box is kept from a contrast-stretched region from this score. Lower ones are mostly amplified noise."""

# Tracking and scheduling.

TRACK_START_PERSON_SCORE = 0.5
"""A box starts a person track, or turns an object track into one, from this score."""
TRACK_CONTINUE_PERSON_SCORE = 0.15
"""A box continues an existing person track from this score."""
KEYFRAME_PERSON_SCORE = 0.3
"""Between keyframes, changes beside a box with this score are masked without a detection pass."""
PROPAGATION_FIRM_SCORE = 0.5
"""A box below this score is propagated for only `score` seconds, or until the next detection pass."""
PROPAGATION_CERTAIN_SCORE = 0.9
"""A box with this score stays masked for as long as its pixels do not change."""

# The guard.

LOOKALIKE_HALVES_PERSON_SCORE = 0.5
"""Above this score, a box is relabelled as a toy or an animal only if each half of it also looks like one."""

# Anonymization of single people. A box that is mostly inside other people's needs `LIKELY_PERSON_SCORE`.

INSTANCE_PERSON_SCORE = 0.2
"""A box becomes a `PersonInstance` from this score."""
TINY_INSTANCE_PERSON_SCORE = 0.1
"""The same for a box that is too small to segment."""

# Audits.

EXCLUSION_PERSON_SCORE = 0.5
"""A box counts as labelled "person" in the audit of the exclusion stage, as in the overlearning paper."""
