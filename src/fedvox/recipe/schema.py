"""The settings of a run."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedvox.federated.settings import ClientSettings
from fedvox.optim.settings import ServerSettings
from fedvox.privacy.settings import PrivacySettings
from fedvox.speech.settings import (
    MIN_CONFIDENCE,
    SELF,
    AugmentSettings,
    CacheSettings,
    ModelSettings,
    Precision,
)

FORMAT = 1
# Keys that change no result beyond rounding, and keys whose files may move.
WITHOUT_EFFECT = {
    "workers",
    "device",
    "checkpoint_seconds",
    "cache.gigabytes",
    "tensorboard",
    "report.examples",
}
PATHS = ("data.train", "data.dev", "data.public", "data.teacher", "init")
NODES = "flower:nodes"  # the data.train of a deployed run, whose server has no recordings


class DataSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    train: str = Field(description="The training manifest, or `synthetic:<part>`.")
    dev: str | None = Field(default=None, description="The manifest that progress is scored on.")
    public: str | None = Field(
        default=None, description="A manifest of speakers who consent to be used without protection."
    )
    held_out: float = Field(
        default=0.0, ge=0, lt=1, description="The share of users kept out of training, for a private score."
    )
    teacher: str | None = Field(
        default=None, description="The model that labels the rows that have no text, or `self`: the student."
    )
    min_confidence: float = Field(
        default=MIN_CONFIDENCE, ge=0, le=1, description="A label that the teacher is less sure of is dropped."
    )


class BaselineSettings(BaseModel):
    """The training on `data.public` that comes before round 1."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(default=3, ge=1, le=10**6, description="Passes over `data.public` before round 1.")
    step: float = Field(
        default=0.04, gt=0, le=10, description="How much a step on one window of it changes the outputs."
    )


class ReportSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    examples: int = Field(default=12, ge=0, le=1000, description="Dev transcripts to quote; 0 quotes none.")


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    format: Literal[1] = Field(default=1, description="Version of the recipe format.")
    mode: Literal["federated", "central"] = Field(
        default="federated", description="Central runs pool the data."
    )
    data: DataSettings
    init: str | None = Field(
        default=None,
        description="The seed model: a run, a model folder or a hub name. null is random weights.",
    )
    seed: int = Field(default=0, ge=0, description="Seeds weights, batches and dropout; never the noise.")
    rounds: int = Field(ge=1, le=10**9, description="Server steps.")
    cohort: Annotated[int, Field(ge=1, le=10**9)] | Literal["all"] = Field(
        description="S, the expected users a round, or `all`. In a central run, batches a step."
    )
    workers: int | None = Field(
        default=None, ge=1, le=1024, description="Processes. By default one a GPU, or one a core."
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="`auto` takes CUDA if it is there."
    )
    precision: Precision = Field(
        default="auto", description="The compute precision. `auto` takes bfloat16 where it is faster."
    )
    evaluate_every: int = Field(
        default=50, ge=1, description="Rounds between dev scores, each with a checkpoint."
    )
    checkpoint_seconds: float = Field(
        default=300.0, ge=0, description="Also checkpoint when this long has passed."
    )
    tensorboard: bool = Field(default=False, description="Write the metrics to RUN/tensorboard too.")
    model: ModelSettings = Field(default_factory=ModelSettings)
    augment: AugmentSettings = Field(default_factory=AugmentSettings)
    baseline: BaselineSettings = Field(default_factory=BaselineSettings)
    client: ClientSettings = Field(default_factory=ClientSettings)
    server: ServerSettings = Field(default_factory=ServerSettings)
    privacy: PrivacySettings = Field(default_factory=PrivacySettings)
    cache: CacheSettings = Field(default_factory=CacheSettings)
    report: ReportSettings = Field(default_factory=ReportSettings)

    @property
    def deployed(self) -> bool:
        return self.data.train == NODES

    @property
    def cohort_size(self) -> int:
        """`cohort` as a number, once the population is known."""
        size = self.privacy.population if self.cohort == "all" else self.cohort
        assert size  # Resolving a recipe sets the population.
        return size

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.client.scaffold and self.privacy.noisy:
            raise ValueError(
                "SCAFFOLD cannot be private: each user sends a control vector that is neither clipped nor "
                "noised, and keeps state that ties rounds together. Set client.scaffold=false, or turn the "
                "noise off"
            )
        if self.client.scaffold and self.server.calibrated:
            raise ValueError("client.scaffold needs a number as server.lr")
        if self.mode == "central" and self.cohort == "all":
            raise ValueError(
                "in a central run, cohort is the batches of a step. Set it to a number, such as 1"
            )
        if self.data.held_out and (self.mode == "central" or self.privacy.sampling != "poisson"):
            raise ValueError("data.held_out needs a federated recipe with privacy.sampling=poisson")
        federated = (self.privacy.noisy, self.privacy.clip, self.client.scaffold, self.client.prox)
        if self.mode == "central" and any(federated):
            raise ValueError(
                "a central run has no users, so privacy.epsilon, privacy.sigma, privacy.clip, "
                "client.prox and client.scaffold do not apply. Clear them, or start from a federated recipe"
            )
        if self.mode == "central" and self.data.teacher == SELF:
            raise ValueError(
                "with data.teacher=self each user labels their own clips, and a central run has no users. "
                "Name the seed model as data.teacher, or start from a federated recipe"
            )
        return self
