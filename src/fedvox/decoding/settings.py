"""What guides a search beside the model. studies/decoding.py measures the defaults."""

import math
from dataclasses import dataclass
from pathlib import Path

from fedvox.errors import FedvoxError

ORDER, ORDERS = 3, range(2, 7)  # of a new language model. KenLM reads no other orders.
LM_WEIGHT, WORD_BONUS, UNKNOWN_PENALTY = 1.0, 0.0, 10.0
CTC_BOOST_WEIGHT, CTC_BEAM = 0.7, 32
TOKEN_BOOST_WEIGHT, TOKEN_BEAM = 4.0, 4

_WIDEST_BEAM = 1024
_NEEDS = {"lm_weight": "lm", "word_bonus": "lm", "unknown_penalty": "lm", "boost_weight": "boost"}


@dataclass(frozen=True)
class Guidance:
    """None stands for the default. Weights are on the scale of natural logarithms.

    Attributes:
        lm: An ARPA file, for a CTC model.
        boost: A file of names and terms to favour, one a line.
        lm_weight: Multiplies the language model's log probability.
        word_bonus: Is added for each word, since a language model alone favours short transcripts.
        unknown_penalty: Is taken from the log probability of a word that the language model lacks.
        boost_weight: Is added for each letter of a term by a CTC model, and for each term by Whisper.
        beam: The most hypotheses that the search keeps.
    """

    lm: str | Path | None = None
    boost: str | Path | None = None
    lm_weight: float | None = None
    word_bonus: float | None = None
    unknown_penalty: float | None = None
    boost_weight: float | None = None
    beam: int | None = None

    def __post_init__(self) -> None:
        for name, file in _NEEDS.items():
            value, option = getattr(self, name), "--" + name.replace("_", "-")
            if value is None:
                continue
            if getattr(self, file) is None:
                raise FedvoxError(f"{option} has no effect without --{file}. Add that, or leave it out.")
            if not math.isfinite(value) or (value < 0 and name != "word_bonus"):
                allowed = "a finite number" if name == "word_bonus" else "a finite number, 0 or more"
                raise FedvoxError(f"{option} is {value}. It must be {allowed}.")
        if self.beam is not None and self.is_greedy:
            raise FedvoxError("--beam has no effect without --lm or --boost. Add one, or leave it out.")
        if self.beam is not None and not 1 <= self.beam <= _WIDEST_BEAM:
            raise FedvoxError(f"--beam is {self.beam}. It must be from 1 to {_WIDEST_BEAM}.")

    @property
    def is_greedy(self) -> bool:
        return self.lm is None and self.boost is None


GREEDY = Guidance()


def stated_or(value: float | None, default: float) -> float:
    return default if value is None else value
