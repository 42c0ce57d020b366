"""The second person check: zero-shot classification of each view's vector (Radford et al., 2021).

It always uses SigLIP 2, whichever embedder the store has, so no training can weaken it.
"""

import numpy as np
from scipy.special import softmax

from passerby.services.embedding.embedder import Embedder
from passerby.services.embedding.zero_shot import PromptSet, ZeroShotLabeler, read_phrase_lists
from passerby.shared.errors import GuardError
from passerby.shared.geometry import ScoreArray, Vectors

PERSON_PROBABILITY = 0.35
"""A view is rejected as a person from this probability."""
DOUBTFUL_PERSON_PROBABILITY = 0.1
"""From this probability, the detector searches a small view again, enlarged."""
LARGE_VIEW_PERSON_PROBABILITY = 0.25
"""A large view is rejected from this probability, because large objects rarely score over 0.05."""
LARGE_VIEW_MIN_SIDE_PIXELS = 100
"""The shorter side from which the embedder tells a toy from a person better than the detector does."""
TINY_PHOTO_PERSON_PROBABILITY = 0.1
"""A tiny photo, in which the detector has no context, is rejected from this probability."""
MISSED_PERSON_PROBABILITY = 0.8
"""From this probability, an unmasked whole photo contains a person whom the detector missed."""
DIFFICULT_SCENE_PROBABILITY = 0.15
"""From this probability, a photo is a night, infrared or aerial scene, where the detector misses people."""
SCENE_PART_PROBABILITY = 0.5
"""From this probability of a difficult scene, a view in such a photo is a part of it, and not an object."""
MAX_LOOKALIKE_PROBABILITY = 0.1
"""Below this probability, a large box that the detector labels a person may be a toy or an animal."""


def is_doubtful(person_probability: float) -> bool:
    return DOUBTFUL_PERSON_PROBABILITY <= person_probability < PERSON_PROBABILITY


class PersonClassifier:
    """Compares image vectors of `embedder` with the prompts in `prompts.toml` and with the object labels."""

    def __init__(self, embedder: Embedder) -> None:
        self.labeler = ZeroShotLabeler(embedder)
        prompts = read_phrase_lists(__package__, "prompts.toml")
        self._person_prompts = PromptSet(embedder, prompts["people"])
        self._lookalike_labels = prompts["lookalikes"]
        self._unattended_prompts = PromptSet(embedder, prompts["alone"])
        self._difficult_scene_prompts = PromptSet(embedder, prompts["difficult_scenes"])
        self._empty_scene_prompts = PromptSet(embedder, prompts["empty_scenes"])

    @property
    def prompt_vectors(self) -> tuple[Vectors, Vectors]:
        """The vectors of the prompts for people, and those of the prompts for everything else."""
        other_vectors = np.vstack([self.labeler.vectors, self._unattended_prompts.vectors])
        return self._person_prompts.vectors, other_vectors

    def is_lookalike(self, vector: Vectors, max_probability: float) -> bool:
        """Return whether the (1, D) `vector` shows an object that detectors mistake for a person.

        Its person probability must also be below `max_probability`.
        """
        is_unlikely_person = bool(self.predict_probabilities(vector)[0] < max_probability)
        return is_unlikely_person and self.labeler.find_best_label(vector) in self._lookalike_labels

    def predict_difficult_scene_probability(self, vector: Vectors) -> float:
        """Return the probability that the (1, D) `vector` shows a wide night, infrared or aerial view."""
        scene_logits = self._difficult_scene_prompts.compute_logits(vector)[0]
        label_logits = self.labeler.compute_logits(vector)[0]
        empty_logits = self._empty_scene_prompts.compute_logits(vector)[0]
        probabilities = softmax(np.concatenate([scene_logits, label_logits, empty_logits]))
        return float(probabilities[: len(scene_logits)].sum())

    def predict_probabilities(self, vectors: Vectors) -> ScoreArray:
        """Return the probability that each of `vectors` shows a person, a body part or worn clothing."""
        is_finite = np.isfinite(vectors)
        if not is_finite.all():
            raise GuardError(
                "the crop check was given values that are not numbers: "
                f"vectors has {np.count_nonzero(~is_finite)} NaN or infinite values"
            )
        person_logits = self._person_prompts.compute_logits(vectors)
        logits = np.hstack(
            [
                person_logits,
                self.labeler.compute_logits(vectors),
                self._unattended_prompts.compute_logits(vectors),
            ]
        )
        probabilities = softmax(logits, axis=1)
        return probabilities[:, : person_logits.shape[1]].sum(1)
