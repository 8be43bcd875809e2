"""The `privacy` section of a recipe."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from fedvox.privacy.ledger import MAX_BANDS, MAX_NODES, Spend

SMALLEST_CLIP, LARGEST_CLIP = 1e-12, 1e12


class PrivacySettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epsilon: float | None = Field(
        default=None, gt=0, description="Calibrate the noise to spend this, and no more."
    )
    sigma: float | None = Field(
        default=None, ge=0, description="In place of epsilon: the mean gets noise of deviation clip * sigma."
    )
    delta: float | None = Field(
        default=None, gt=0, lt=1, description="Needed with noise; below 1 / population."
    )
    clip: float | None = Field(
        default=None, ge=SMALLEST_CLIP, le=LARGEST_CLIP, description="C, the bound on a delta's L2 norm."
    )
    quantile: float | None = Field(
        default=None, gt=0, lt=1, description="Adapt C, from `clip`, to this private quantile of the norms."
    )
    quantile_rate: float = Field(default=0.2, gt=0, le=10, description="How fast log C adapts.")
    quantile_share: float = Field(
        default=0.05, gt=0, lt=1, description="The share of a round's budget, 1 / z², that adapts C."
    )
    clipping: str = Field(
        default="global", description="`global`, `uniform`, `dim`, or your own as module:name."
    )
    layer_weights: dict[str, Annotated[float, Field(gt=0)]] = Field(
        default={}, description="Weights a_h of a per-layer rule, by pattern of layer names. Others have 1."
    )
    rescale: bool = Field(
        default=False, description="If a delta's norm exceeds C, scale each layer, up or down, to its bound."
    )
    noise_layers: list[str] | None = Field(
        default=None,
        min_length=1,
        description="Noise only the layers that match these patterns. The run then has no guarantee.",
    )
    sampling: Literal["poisson", "fixed"] = Field(default="poisson", description="How a cohort is drawn.")
    bands: Annotated[int, Field(ge=1, le=MAX_BANDS)] | Literal["auto"] = Field(
        default=1, description="Correlate the noise over so many rounds. `auto` picks the least error."
    )
    noise_at: Literal["server", "nodes"] = Field(
        default="server",
        description="Who adds the noise. `deploy` and `tryout` take `nodes` unless it is set.",
    )
    colluders: int = Field(
        default=1,
        ge=1,
        lt=MAX_NODES,
        description="Nodes that may side with the server, with noise at the nodes.",
    )
    nodes: int = Field(
        default=3,
        ge=2,
        le=MAX_NODES,
        description="Nodes whose noise a simulation adds. `--nodes` sets it in a deployment.",
    )
    population: int | None = Field(
        default=None,
        ge=1,
        description="K, public. By default the manifest's speakers; with secret noise, counted with noise.",
    )
    population_noise: float | None = Field(
        default=None, gt=0, description="The deviation of that count, which epsilon pays for. A run sets it."
    )
    spent: Literal["refuse", "skip"] = Field(
        default="refuse", description="What happens to speakers whose budget the run would pass."
    )
    unit: Literal["person", "id"] = Field(
        default="person", description="`id` accepts ids that may be chapters, or hold both sides of a call."
    )
    accountant: Literal["pld", "rdp"] = Field(default="pld", description="How epsilon is computed.")
    disjoint: bool = Field(
        default=False, description="Declare that no user was in the training of `init` or a teacher."
    )
    noise_seed: int | None = Field(
        default=None, description="Make noise and cohorts repeatable, and so not secure."
    )

    @property
    def noisy(self) -> bool:
        return bool(self.epsilon or self.sigma)

    @property
    def secret(self) -> bool:
        """Whether there is noise that nobody can rebuild from the recipe."""
        return self.noisy and self.noise_seed is None

    @property
    def counts(self) -> tuple[Spend, ...]:
        """The ledger entry of `population`, if that is a noised count."""
        return (Spend.one_release(self.population_noise),) if self.population_noise and self.secret else ()

    def spend(self, cohort: int | Literal["all"], rounds: int) -> Spend:
        """The ledger entry of these rounds, with no noise unless `sigma` states it. It needs `population`."""
        assert self.population  # Resolving a recipe sets it.
        size, share = (
            self.population if cohort == "all" else cohort,
            self.quantile_share * bool(self.quantile),
        )
        spend = Spend(self.sampling, size, self.population, (self.sigma or 0) * size, rounds, share)
        spend = replace(spend, everyone=cohort == "all" and self.sampling == "poisson")
        if self.noise_at == "nodes":
            return replace(spend, nodes=self.nodes, colluders=self.colluders)
        return spend if self.bands == "auto" else replace(spend, bands=self.bands)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.epsilon is not None and self.sigma is not None:
            raise ValueError("set privacy.epsilon or privacy.sigma, and the other to null")
        if self.noisy and (self.clip is None or self.delta is None):
            raise ValueError("noise needs both privacy.clip (such as 0.01) and privacy.delta (such as 1e-6)")
        if self.clip is None and (self.clipping != "global" or self.rescale or self.quantile):
            raise ValueError(
                "privacy.clipping, privacy.rescale and privacy.quantile do nothing without a bound: "
                "set privacy.clip"
            )
        if self.layer_weights and self.clipping == "global":
            raise ValueError("privacy.layer_weights needs a per-layer rule: set privacy.clipping=dim")
        if self.noise_layers and not self.sigma:
            raise ValueError(
                "privacy.noise_layers gives no guarantee, so it needs privacy.sigma, not an epsilon"
            )
        if self.spent == "skip" and self.sampling == "fixed":
            raise ValueError(
                "fixed-size cohorts publish the exact number of users, which would show how many "
                "privacy.spent=skip has left out. Set privacy.sampling=poisson"
            )
        if self.bands != 1 or self.noise_at == "nodes":
            self._check_plan()
        return self

    def _check_plan(self) -> None:
        key = "privacy.bands" if self.bands != 1 else "privacy.noise_at=nodes"
        if not self.noisy or self.noise_layers or self.sampling != "poisson":
            raise ValueError(f"{key} needs noise on every layer, and privacy.sampling=poisson")
        if self.bands != 1 and self.noise_at == "nodes":
            raise ValueError(
                "privacy.bands cannot go with privacy.noise_at=nodes, whose attempts may be repeated. Set "
                "privacy.bands=1, or trust the server with privacy.noise_at=server"
            )
        if self.bands == "auto" and not self.epsilon:
            raise ValueError("privacy.bands=auto compares calibrated noise, so it needs privacy.epsilon")
        if self.noise_at == "nodes" and self.colluders >= self.nodes:
            raise ValueError(
                f"privacy.colluders is {self.colluders}, and must be below the {self.nodes} nodes"
            )
