"""The `server` section of a recipe."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field


class ServerSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    optimizer: str = Field(
        default="lamb",
        min_length=1,
        description="lamb, lars, adam, adamw, adagrad, yogi, sgd, or your own as module:name.",
    )
    lr: Annotated[float, Field(gt=0, le=1e12)] | Literal["auto"] = Field(
        default=0.002,
        description="Learning rate, before warm-up and decay. `auto` calibrates it on public audio.",
    )
    noise_cost: float = Field(
        default=0.1, gt=0, le=10, description="With `auto`: the most that a run's noise changes the outputs."
    )
    step_bound: float = Field(
        default=0.1, gt=0, le=10, description="With `auto`: the most that one step changes the outputs."
    )
    layer_rates: dict[str, Annotated[float, Field(gt=0, le=1e6)]] = Field(
        default={}, description="Factors on `lr`, by pattern of layer names. Others have 1."
    )
    beta1: float = Field(
        default=0.9, ge=0, lt=1, description="Decay of the first moment in lamb, adam, adamw and yogi."
    )
    beta2: float = Field(
        default=0.999, ge=0, lt=1, description="Decay of the second moment in lamb, adam, adamw and yogi."
    )
    # The lower bound keeps eps above zero in float32, where a zero gradient would give 0/0.
    eps: float | None = Field(
        default=None,
        ge=1e-30,
        le=1e3,
        description="Added to the denominator. By default 1e-6 in lamb, 1e-8 in lars, adam and adamw, "
        "1e-10 in adagrad and 1e-3 in yogi.",
    )
    weight_decay: float = Field(
        default=0.0,
        ge=0,
        le=1e3,
        description="Times the weights, added to the direction in lamb and adamw, otherwise to the gradient.",
    )
    momentum: float = Field(
        default=0.9, ge=0, lt=1, description="Momentum of lars and sgd. sgd with 0 and lr 1 is FedAvg."
    )
    trust_coefficient: float = Field(
        default=0.001, gt=0, le=1e3, description="Factor on the trust ratio of lars."
    )
    average: float = Field(
        default=0.0,
        ge=0,
        lt=1,
        description="Score and save a moving average of weights with this decay.",
    )
    schedule: Literal["constant", "step", "exponential"] = Field(
        default="constant", description="How the rate decays: constant, step or exponential."
    )
    warmup: int = Field(default=0, ge=0, le=10**9, description="Rounds over which the rate rises linearly.")
    decay_start: int = Field(
        default=750, ge=0, le=10**9, description="Round at which decay starts, counted from 0."
    )
    decay_period: int = Field(
        default=750, ge=1, le=10**9, description="Rounds for each factor of decay_rate."
    )
    decay_rate: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Factor for each period. By default 0.5 for step and 0.6 for exponential.",
    )

    @property
    def calibrated(self) -> bool:
        return self.lr == "auto"

    @property
    def without_effect(self) -> set[str]:
        """A calibrated rate replaces the optimizer and the schedule, and has settings of its own."""
        of_auto = {"noise_cost", "step_bound"}
        return type(self).model_fields.keys() - {"lr", "average", *of_auto} if self.calibrated else of_auto
