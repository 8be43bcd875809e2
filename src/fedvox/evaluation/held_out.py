"""Comparing two models from one noised sum over held-out speakers. Needs no torch.

A speaker's counts are bounded: an utterance has no more errors than words, and a speaker with over
MOST_WORDS words is scaled down to that many. In units of MOST_WORDS, let u be their words, a and b their
errors under the seed and the trained model, and d = b - a. They contribute (1, u, d, d², a + b - u), each
entry times its weight. The difference in WER is the sum of d over the sum of u, and the sum of d² shows how
much it varies between speakers. studies/held_out.py measures the interval's coverage.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fedvox.evaluation.evidence import FEWEST_SPEAKERS

MOST_WORDS = 10
# |d| + |a + b - u| <= u <= 1, so the last three entries together have a squared norm of at most 0.85, and a
# speaker's vector has a norm of at most 1.
_WEIGHTS = np.sqrt([0.05, 0.1, 0.65, 0.2, 0.85]) * (1 - 2.0**-30)
ENTRIES = len(_WEIGHTS)


class Counts(NamedTuple):
    """One speaker's, under one model."""

    errors: int
    capped_errors: int  # with no utterance counting more errors than it has words
    words: int


def bounded_sum(seed: Mapping[str, Counts], trained: Mapping[str, Counts]) -> np.ndarray:
    """Over the speakers whom both models have scored. Each moves it by at most 1 in L2 norm."""
    total = np.zeros(ENTRIES)
    for speaker in sorted(seed.keys() & trained.keys()):
        if words := seed[speaker].words:
            errors = (min(counts[speaker].capped_errors, words) for counts in (seed, trained))
            u, a, b = np.array([words, *errors]) / max(words, MOST_WORDS)
            total += _WEIGHTS * (1, u, b - a, (b - a) ** 2, a + b - u)
    return total


def exact_score(seed: Mapping[str, Counts], trained: Mapping[str, Counts]) -> dict[str, Any]:
    """The ordinary WERs of the same speakers, with no bound and no noise. They are private."""
    speakers = seed.keys() & trained.keys()
    words = sum(seed[speaker].words for speaker in speakers)
    seed_wer, wer = (
        100 * sum(counts[speaker].errors for speaker in speakers) / words if words else None
        for counts in (seed, trained)
    )
    return {"speakers": len(speakers), "words": words, "seed_wer": seed_wer, "wer": wer}


def estimate(total: np.ndarray, deviation: float) -> dict[str, Any]:
    """The score from a `bounded_sum` that has noise of this deviation in each entry. WERs are in percent.

    The interval is Fieller's for a ratio, with the variance of the noise and of the sample of speakers.
    """
    from scipy.special import stdtrit

    speakers, words, change, squares, level = (total / _WEIGHTS).tolist()
    speakers_noise, words_noise, change_noise, squares_noise, _ = (deviation / _WEIGHTS).tolist()
    count = max(round(speakers), 0)
    score = {"speakers": count} | dict.fromkeys(["seed_wer", "wer", "difference", "interval"])
    # Both noised figures are raised, so that bad luck in them seldom narrows the interval.
    most_speakers = max(speakers + speakers_noise, 2)
    spread = max(squares - change**2 / most_speakers, 0) + squares_noise / 2
    variance = spread * most_speakers / (most_speakers - 1) + change_noise**2
    quantile = float(stdtrit(most_speakers - 1, 0.975))
    leading = words**2 - (quantile * words_noise) ** 2
    if count < FEWEST_SPEAKERS or words <= 0 or leading <= 0:
        return score | {"outcome": "not judged"}
    reach = quantile * math.sqrt((change * words_noise) ** 2 + leading * variance)
    low, high = (_percent((change * words + sign * reach) / leading, -1) for sign in (-1, 1))
    seed_wer, wer = (_percent((level + words + sign * change) / (2 * words), 0) for sign in (-1, 1))
    outcome = "better" if high < 0 else "worse" if low > 0 else "not distinguishable"
    score |= {"seed_wer": seed_wer, "wer": wer, "difference": _percent(change / words, -1)}
    return score | {"interval": [low, high], "outcome": outcome}


def _percent(rate: float, least: float) -> float:
    return 100 * min(max(rate, least), 1.0)
