"""The terms on which nodes add the noise themselves. Operators agree on them, and each node pins them."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fedvox.deploy.settings import node_settings
from fedvox.errors import FedvoxError
from fedvox.files import read_json
from fedvox.privacy.accounting.epsilon import check_delta, epsilon_of, epsilon_without_sampling, rounded_up
from fedvox.privacy.ledger import MAX_NODES, Spend
from fedvox.privacy.secure_sum.shares import FEWEST_STEPS, Encoding
from fedvox.privacy.settings import LARGEST_CLIP, SMALLEST_CLIP, PrivacySettings
from fedvox.runs.specification import RunSpec

FORMAT = 1
LONGEST_DEADLINE = 10**6


class PrivacyPolicy(BaseModel):
    """All that a node's guarantee rests on. A node takes none of it from the server's messages."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: Literal[1] = 1
    epsilon: float = Field(gt=0)  # at which a node stops answering, over all of its runs
    noise_multiplier: float = Field(gt=0)
    rounds: int = Field(ge=1)
    smallest_clip: float = Field(ge=SMALLEST_CLIP)
    largest_clip: float = Field(le=LARGEST_CLIP)
    fewest_nodes: int = Field(le=MAX_NODES)
    scale: int = Field(ge=1, le=2**53)
    word_bits: Literal[32, 64]
    deadline: float = Field(gt=0, le=LONGEST_DEADLINE)  # seconds of training, after which a node replies
    recipe: dict[str, Any]  # see `node_settings`

    @classmethod
    def of(cls, spec: RunSpec, fewest_nodes: int, deadline: float) -> Self:
        plan, privacy = spec.plan, spec.recipe.privacy
        assert plan and privacy.clip and privacy.delta  # Noise at the nodes needs all three.
        # What the seed model spent without the nodes is in no node's ledger, so their limit leaves it out.
        inherited = spec.lineage.inherited
        in_ledgers = tuple(each for each in inherited if each.run)
        target = privacy.epsilon if in_ledgers == inherited else None
        # The margin is calibration's: a PLD's grid changes with the number of rounds.
        spent = 1.001 * epsilon_of([*in_ledgers, plan], privacy.delta, privacy.accountant)
        encoding = Encoding.fitting(plan)
        return cls(
            epsilon=target or float(rounded_up(spent, 4)),
            noise_multiplier=plan.noise_multiplier,
            rounds=plan.rounds,
            smallest_clip=SMALLEST_CLIP if privacy.quantile else privacy.clip,
            largest_clip=LARGEST_CLIP if privacy.quantile else privacy.clip,
            fewest_nodes=fewest_nodes,
            scale=encoding.scale,
            word_bits=encoding.bits,
            deadline=deadline,
            recipe=node_settings(spec.recipe),
        )

    @classmethod
    def parse(cls, content: Any, source: Path) -> Self:
        try:
            return cls.model_validate(content)
        except (ValidationError, FedvoxError) as error:
            reason = str(error).rstrip(".")
            if isinstance(error, ValidationError):
                first = error.errors()[0]
                reason = (
                    f"{'.'.join(map(str, first['loc']))} {first['msg'].removeprefix('Value error, ')}".strip()
                )
            raise FedvoxError(
                f"{source} holds no terms that a node can accept: {reason}. Have `fedvox deploy` write them "
                "again."
            ) from None

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise FedvoxError(
                f"There is no file {path}. `fedvox deploy` writes node/terms.json for privacy.noise_at=nodes."
            )
        return cls.parse(read_json(path, FORMAT), path)

    @property
    def privacy(self) -> PrivacySettings:
        keys = [key for key in self.recipe if key.startswith("privacy.")]
        return PrivacySettings.model_validate(
            {key.removeprefix("privacy."): self.recipe[key] for key in keys}
        )

    @property
    def delta(self) -> float:
        delta = self.privacy.delta
        assert delta  # Noise needs one.
        return delta

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.scale, self.word_bits)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).hexdigest()

    def spend(self, rounds: int, run: str = "") -> Spend:
        spend = self.privacy.spend(self.recipe["cohort"], rounds)
        return replace(spend, noise_multiplier=self.noise_multiplier, run=run)

    def epsilon_of(self, spends: list[Spend], with_sampling: bool = True) -> float:
        return (epsilon_of if with_sampling else epsilon_without_sampling)(
            spends, self.delta, self.privacy.accountant
        )

    @model_validator(mode="after")
    def _protect(self) -> Self:
        privacy, cohort = self.privacy, self.recipe.get("cohort")
        if (
            privacy.noise_at != "nodes"
            or not privacy.population
            or not (cohort == "all" or isinstance(cohort, int))
        ):
            raise ValueError("the recipe needs a cohort, a population and privacy.noise_at=nodes")
        if privacy.noise_seed is not None:
            raise ValueError("privacy.noise_seed would make the cohorts public")
        if self.fewest_nodes <= privacy.colluders:
            raise ValueError("fewest_nodes must be above privacy.colluders")
        spend = self.spend(1)
        if not self.encoding.resolves(spend):
            raise ValueError(f"a node's noise would be under {FEWEST_STEPS:,} steps of the scale")
        if self.encoding != Encoding.fitting(spend):  # A finer scale could show the last bits of the noise.
            raise ValueError("the scale and the word size do not fit the population and the noise")
        check_delta(self.delta, spend.population)
        return self
