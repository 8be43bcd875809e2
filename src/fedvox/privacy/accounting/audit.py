"""The statistics of an audit in one training run (Steinke, Nasr and Jagielski, arXiv 2305.08846)."""

import numpy as np
import scipy

from fedvox.errors import FedvoxError


def epsilon_lower_bound(canaries: int, guesses: int, correct: int, delta: float, confidence: float) -> float:
    """An epsilon below which the run is not (epsilon, delta)-private, or 0 if the guesses show nothing.

    Each canary must have been included by its own fair coin, and the guesses made from the run's output
    alone, under adding or removing one user. Then the bound is above the true epsilon with probability at
    most 1 - confidence. That holds for one attempt: fix the number of guesses before seeing which are
    correct, or divide 1 - confidence among the numbers tried.
    """
    if not 0 <= correct <= guesses <= canaries:
        raise FedvoxError(
            f"An audit needs 0 <= correct <= guesses <= canaries, not {correct}, {guesses} and {canaries}."
        )
    if not 0 <= delta < 1:
        raise FedvoxError(f"delta must be at least 0 and below 1, not {delta}.")
    if not 0 < confidence < 1:
        raise FedvoxError(f"The confidence must be above 0 and below 1, not {confidence}. Try 0.95.")
    if correct == 0:
        return 0.0
    shortfalls = np.arange(1, correct + 1)

    def chance(epsilon: float) -> float:
        """The most probability that an (epsilon, delta)-private run gives to `correct` or more hits.

        It is P[W >= v] + 2·m·delta·max_i P[v - i <= W < v] / i, for m canaries and v hits, where W counts
        the hits of randomised response: Binomial(guesses, e^epsilon / (1 + e^epsilon)).
        """
        accuracy = scipy.special.expit(epsilon)
        near_misses = np.cumsum(scipy.stats.binom.pmf(correct - shortfalls, guesses, accuracy))
        delta_term = 2 * canaries * delta * np.max(near_misses / shortfalls)
        return scipy.stats.binom.sf(correct - 1, guesses, accuracy) + delta_term

    # At 64 randomised response never errs in float64, so no count refutes it.
    refuted, possible = 0.0, 64.0
    for _ in range(36):
        middle = (refuted + possible) / 2
        refuted, possible = (middle, possible) if chance(middle) < 1 - confidence else (refuted, middle)
    return refuted
