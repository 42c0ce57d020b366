"""Settings of the vision-language model that describes people."""

from typing import Literal, Self

from pydantic import Field, model_validator

from passerby.shared.config.base import SettingsModel


class DescriberSettings(SettingsModel):
    backend: Literal["transformers", "vllm", "server"] = "transformers"
    model: str = "HuggingFaceTB/SmolVLM-256M-Instruct"
    """A hub name or a directory. For a server, the name under which it serves the model."""
    url: str | None = Field(None, pattern=r"^https?://[^@\s]+$")
    """An OpenAI-compatible server, up to "/v1". Images are sent there, with $PASSERBY_VLM_KEY if set."""
    style: Literal["questions", "graph"] = "questions"
    """A small model answers questions far better than it writes a graph. A large one says more in a graph."""
    timeout: float = Field(120, gt=0)
    """Seconds for one request to a server."""
    retries: int = Field(2, ge=0, le=10)

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if (self.backend == "server") != (self.url is not None):
            raise ValueError(
                f'a url goes with the back end "server", and only with it, but backend="{self.backend}"'
            )
        return self
