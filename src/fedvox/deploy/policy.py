"""The policy under which nodes add the noise. The commands and the files call it their terms."""

import hashlib
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from fedvox.deploy.settings import RunOptions, node_settings
from fedvox.errors import FedvoxError
from fedvox.files import read_json
from fedvox.privacy.accounting.epsilon import check_delta, epsilon_of, epsilon_without_sampling, rounded_up
from fedvox.privacy.held_out import score_spend
from fedvox.privacy.ledger import MAX_NODES, Spend
from fedvox.privacy.secure_sum.encoding import FEWEST_STEPS, Encoding
from fedvox.privacy.settings import LARGEST_CLIP, SMALLEST_CLIP, PrivacySettings
from fedvox.runs.migrations import upgrade_policy

if TYPE_CHECKING:
    from fedvox.runs.specification import RunSpec

FORMAT = 1
LONGEST_DEADLINE = 10**6
# A deadline is this many times its speakers' own times. The rest is for the step that each speaker is in
# when their time ends, for clipping and for the noise.
DEADLINE_FACTOR = 1.5
SCORING_FACTOR = 5  # Decoding a held-out speaker may take this many times as long as training a speaker.


def time_for_a_speaker(deadline: float, most_speakers: int) -> float:
    return deadline / DEADLINE_FACTOR / most_speakers


class PrivacyPolicy(BaseModel):
    """All that a node's guarantee rests on. A node takes none of it from the server's messages."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: Literal[1] = 1
    epsilon: float = Field(gt=0)  # at which a node stops answering, over all of its runs
    noise_multiplier: float = Field(gt=0)
    score_multiplier: float | None = Field(default=None, gt=0)  # of the held-out speakers' score
    rounds: int = Field(ge=1)
    smallest_clip: float = Field(ge=SMALLEST_CLIP)
    largest_clip: float = Field(le=LARGEST_CLIP)
    fewest_nodes: int = Field(le=MAX_NODES)
    scale: int = Field(ge=1, le=2**53)
    word_bits: Literal[32, 64]
    deadline: float = Field(gt=0, le=LONGEST_DEADLINE)  # seconds of training, after which a node replies
    most_speakers: int = Field(ge=1)  # on one node
    speaker_seconds: float = Field(gt=0)  # after which a speaker counts as zero
    recipe: dict[str, Any]  # see `node_settings`

    @classmethod
    def of(cls, spec: "RunSpec", options: RunOptions) -> Self:
        plan, privacy = spec.plan, spec.recipe.privacy
        assert plan and privacy.clip and privacy.delta  # Noise at the nodes needs all three.
        assert options.fewest_nodes and options.deadline  # `deploy` has written both.
        # What the seed model spent without the nodes is in no node's ledger, so their limit leaves it out.
        inherited = spec.lineage.inherited
        in_ledgers = tuple(spend for spend in inherited if spend.nodes and spend.run)
        target = privacy.epsilon if in_ledgers == inherited else None
        # The margin is calibration's: a PLD's grid changes with the number of rounds.
        spent = 1.001 * epsilon_of([*in_ledgers, *privacy.counts, plan], privacy.delta, privacy.accountant)
        encoding, most_speakers = Encoding.fitting(plan), options.most_speakers or plan.population
        score = score_spend(plan, inherited, privacy) if spec.recipe.data.held_out else None
        return cls(
            epsilon=target or float(rounded_up(spent, 4)),
            noise_multiplier=plan.noise_multiplier,
            score_multiplier=score.noise_multiplier if score else None,
            rounds=plan.rounds,
            smallest_clip=SMALLEST_CLIP if privacy.quantile else privacy.clip,
            largest_clip=LARGEST_CLIP if privacy.quantile else privacy.clip,
            fewest_nodes=options.fewest_nodes,
            scale=encoding.scale,
            word_bits=encoding.bits,
            deadline=options.deadline,
            most_speakers=most_speakers,
            speaker_seconds=time_for_a_speaker(options.deadline, most_speakers),
            recipe=node_settings(spec.recipe),
        )

    @classmethod
    def parse(cls, content: Any, source: Path) -> Self:
        try:
            return cls.model_validate(upgrade_policy(content, time_for_a_speaker))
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
                f"There is no file {path}. `fedvox deploy` writes node/terms.json if the nodes add the noise."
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
    def held_out(self) -> float:
        return self.recipe.get("data.held_out", 0.0)

    @property
    def most_held_out(self) -> int:
        """On one node. The largest node has more with a probability of under 1 in 10,000."""
        mean = self.held_out * self.most_speakers
        return min(self.most_speakers, math.ceil(mean + 4 * math.sqrt(mean) + 1))

    @property
    def digest(self) -> str:
        """A figure that follows from the others is left out."""
        figures = self.model_dump()
        implied = {
            "score_multiplier": None,
            "most_speakers": self.privacy.population,
            "speaker_seconds": time_for_a_speaker(self.deadline, self.most_speakers),
        }
        for name, value in implied.items():
            if figures[name] == value:
                del figures[name]
        return hashlib.sha256(json.dumps(figures, sort_keys=True).encode()).hexdigest()

    def times(self, scoring: bool) -> tuple[float, float]:
        """An attempt's deadline, and each speaker's own time in it."""
        if not scoring:
            return self.deadline, self.speaker_seconds
        seconds = SCORING_FACTOR * self.speaker_seconds
        return DEADLINE_FACTOR * self.most_held_out * seconds, seconds

    def spend(self, scoring: bool = False, run: str = "") -> Spend:
        """That of one attempt."""
        spend = replace(self.privacy.spend(self.recipe["cohort"], 1), run=run)
        if not scoring:
            return replace(spend, noise_multiplier=self.noise_multiplier)
        assert self.score_multiplier  # The caller has refused to score without held-out speakers.
        everyone = replace(spend, cohort=spend.population, everyone=True, quantile_share=0.0)
        return replace(everyone, noise_multiplier=self.score_multiplier)

    def encoding(self, scoring: bool = False) -> Encoding:
        return Encoding.fitting(self.spend(scoring)) if scoring else Encoding(self.scale, self.word_bits)

    def epsilon_of(self, spends: list[Spend], with_sampling: bool = True) -> float:
        return (epsilon_of if with_sampling else epsilon_without_sampling)(
            spends, self.delta, self.privacy.accountant
        )

    @model_validator(mode="after")
    def _protect(self) -> Self:
        privacy, cohort = self.privacy, self.recipe.get("cohort")
        if not (privacy.population and (cohort == "all" or isinstance(cohort, int)) and self.spend().nodes):
            raise ValueError("the recipe needs a cohort, a population and privacy.noise_at=nodes")
        if privacy.noise_seed is not None:
            raise ValueError("privacy.noise_seed would make the cohorts public")
        if self.fewest_nodes <= privacy.colluders:
            raise ValueError("fewest_nodes must be above privacy.colluders")
        if self.speaker_seconds > time_for_a_speaker(self.deadline, self.most_speakers):
            raise ValueError(f"the deadline must be {DEADLINE_FACTOR} times most_speakers * speaker_seconds")
        share = self.held_out
        if not (isinstance(share, float) and 0 <= share < 1) or bool(share) != bool(self.score_multiplier):
            raise ValueError("data.held_out must be below 1, and goes together with score_multiplier")
        spend = self.spend()
        if not self.encoding().resolves(spend):
            raise ValueError(f"a node's noise would be under {FEWEST_STEPS:,} steps of the scale")
        if self.encoding() != Encoding.fitting(spend):  # A finer scale could show the last bits of the noise.
            raise ValueError("the scale and the word size do not fit the population and the noise")
        self.encoding(scoring=bool(share))  # refuses noise that no scale resolves
        check_delta(self.delta, spend.population)
        return self
