"""Settings of perception. None of them changes the guard's thresholds."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, field_validator

from passerby.shared.config.base import SettingsModel

Phrase = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^[^.?]*\w[^.?]*$")]

GROUNDING_DINO_MODEL = "IDEA-Research/grounding-dino-tiny"
GROUNDING_DINO_BOX_THRESHOLD = 0.2
"""The default of the overlearning paper's detection script."""


class GroundingDinoSettings(SettingsModel):
    """The open-vocabulary detector of indexing, `anonymize --also` and the audit's body parts."""

    vocabulary: tuple[Phrase, ...] | None = Field(None, min_length=1)
    """What indexing finds in place of DETR's classes, such as "parcel". "person" is always added."""
    model: str = GROUNDING_DINO_MODEL
    """A hub name or a directory, of Grounding DINO or of OWL-ViT ("google/owlvit-base-patch32")."""
    box_threshold: float | None = Field(None, gt=0, lt=1)
    """The minimum score of a detection. The default depends on the model."""

    @field_validator("vocabulary")
    @classmethod
    def _check_vocabulary(cls, vocabulary: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if vocabulary and set(vocabulary) == {"person"}:
            raise ValueError('it names no object, only "person"')
        return vocabulary

    def fill_released_defaults(self) -> Self:
        """Return a copy with the default `box_threshold` that the signatures of anonymized files contain."""
        return self.model_copy(update={"box_threshold": self.box_threshold or GROUNDING_DINO_BOX_THRESHOLD})


class ScanSettings(SettingsModel):
    interval: float = Field(0.5, ge=0.04, le=60)
    """Seconds between detection passes while something moves. 0.5 finds objects that show for a second."""
    idle_interval: float = Field(2.0, gt=0)
    """Seconds between detection passes while only people, leaves, shadows or an on-screen clock move."""
    survey_interval: float = Field(15.0, gt=0)
    """Seconds between full-frame passes at full resolution, which find small stationary objects."""
