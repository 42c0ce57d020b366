"""The settings of a training run or a hyperparameter search."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from passerby.services.embedding import stripes
from passerby.shared.config.base import SettingsModel


def _resolve_model_directory(name: str) -> str:
    """Make `name` absolute if it is a model directory: workers have other working directories."""
    path = Path(name)
    if (path / "config.json").is_file() or (path / "open_clip_config.json").is_file():
        return str(path.absolute())
    return name


def _validate_storage_path(path: Path) -> Path:
    """Return `path` with `~` expanded. Reject a URL such as s3://bucket."""
    if path.parts and path.parts[0].endswith(":"):
        raise ValueError(
            f"storage must be a directory that every node has mounted, not an address ({path.parts[0]}//...)"
        )
    return path.expanduser()


BackboneName = Annotated[str, AfterValidator(_resolve_model_directory)]


class Placement(SettingsModel):
    """Where training runs, and where it writes checkpoints."""

    workers: int = Field(1, ge=1)
    """The number of data-parallel workers or, in a search, of concurrent trials."""
    cluster: str | None = None
    """A Ray cluster's address. If unset, one worker trains in this process, and more start a local Ray."""
    storage: Annotated[Path, AfterValidator(_validate_storage_path)] | None = None
    """Holds checkpoints and training data, at the same path on every node. Default: the output directory."""
    checkpoint_seconds: float = Field(60, ge=0)
    """The interval between checkpoints on Ray Train."""


class EmbedderSettings(SettingsModel):
    """The architecture, data and hyperparameters of an embedder."""

    backbone: BackboneName = "clip"
    """clip, resnet152, caformer or eva02, or any model that `audit model` accepts."""
    pretrained: bool = True
    trains: Literal["adapter", "blocks", "everything"] = "adapter"
    """What is trained: only the adapter, also the backbone's last `blocks` blocks, or the whole model."""
    blocks: int = Field(2, ge=1)
    people_are: Literal["confused", "instances", "left-out"] = "confused"
    """The last two are the paper's training sets with and without people, which have equal image counts."""
    gate: bool = True
    """Without the person gate, only the confusion loss unlinks people, which fails with an adapter."""
    steps: int = Field(300, ge=1)
    batch: int | None = Field(None, ge=8)
    """Objects per step, over all workers: 64 for an adapter, else 16. "confused" adds as many people."""
    head_rate: float = Field(5e-4, gt=0)
    """The learning rate of the layers after the backbone, except the gate."""
    trunk_rate: float = Field(1e-5, gt=0)
    """The learning rate of the backbone."""
    confusion_weight: float = Field(1.0, ge=0)
    gamma: float = Field(31.86, gt=0)
    """The sharpness of the confusion loss. The default is the paper's."""
    margin: float = Field(0.0126, ge=-1, lt=1)
    """The cosine similarity above which a pair of person images is penalized. The default is the paper's."""
    anchor_weight: float = Field(10.0, ge=0)
    """The weight of the loss that keeps objects near their CLIP vectors, so that text queries still work."""
    most_people: int = Field(600, ge=2)
    """The maximum number of person images to train on. Each costs two passes through the backbone."""

    @model_validator(mode="after")
    def _check_random_backbone_is_trained(self) -> Self:
        if not self.pretrained and self.trains != "everything":
            raise ValueError(f'pretrained = false needs trains = "everything", not "{self.trains}"')
        return self


class AttackerSettings(SettingsModel):
    """The architecture and hyperparameters of a re-identification model."""

    recipe: Literal["parts", "finetune", "crid"] = "parts"
    backbone: BackboneName = "facebook/dinov2-base"
    """For the recipes "finetune" and "crid". The cRID paper also uses timm/resnet50.a1_in1k."""
    epochs: float | None = Field(None, gt=0)
    """Default: 12 for "parts", 30 for "finetune" and 120 for "crid"."""
    batch: int = Field(64, ge=8)
    learning_rate: float | None = Field(None, gt=0)
    """Default: 0.003 for "parts", 0.00003 for "finetune" and 0.00035 for "crid"."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """For "parts" only."""
    weight_decay: float = Field(0.05, ge=0)
    """For "parts" and "finetune"."""

    def get_effective_values(self) -> dict[str, Any]:
        """Return the settings with the recipe's defaults filled in, and without the keys that it ignores."""
        if self.recipe == "crid":
            values = self.model_dump(exclude_none=True, exclude={"dropout", "weight_decay"})
            return {"epochs": 120, "learning_rate": 3.5e-4} | values
        if self.recipe == "finetune":
            values = self.model_dump(exclude_none=True, exclude={"dropout"})
            return {"epochs": 30, "learning_rate": 3e-5} | values
        values = self.model_dump(exclude_none=True)
        return {"epochs": 12, "learning_rate": 3e-3} | values | {"backbone": stripes.MODEL}

    def compute_step_count(self, image_count: int) -> int:
        """Return the number of steps, at least 1, that `epochs` passes over `image_count` images take."""
        return max(round(self.get_effective_values()["epochs"] * image_count / self.batch), 1)
