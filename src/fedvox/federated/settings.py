"""The `client` section of a recipe."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class ClientSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    steps: int | None = Field(
        default=None, ge=1, description="Local steps. A user with too little data reuses it."
    )
    epochs: int | None = Field(
        default=None, ge=1, description="Local epochs, in place of steps; 1 if neither is set."
    )
    step_limit: int | None = Field(
        default=None,
        ge=1,
        description="A cap on the local steps of a user's epochs. A deployed run has 100 unless it is set.",
    )
    lr: float = Field(default=0.2, gt=0, description="Learning rate of each user's local SGD.")
    batch_seconds: float = Field(
        default=120.0, gt=0, description="Seconds of audio in a batch, also in central runs."
    )
    gradient_clip: float | None = Field(
        default=1.0, gt=0, description="Bound on each gradient's L2 norm, also in central runs."
    )
    prox: float = Field(default=0.0, ge=0, description="FedProx's mu, the pull towards the server's weights.")
    scaffold: bool = Field(
        default=False, description="Correct client drift with SCAFFOLD. It cannot be combined with noise."
    )

    @model_validator(mode="after")
    def _steps_or_epochs(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("set client.steps or client.epochs, and the other to null")
        return self
