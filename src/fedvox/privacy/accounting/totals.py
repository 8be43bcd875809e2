"""Adding up the runs that one person is in, when each run was chosen after seeing the earlier ones.

A PLD composes only mechanisms that were fixed beforehand, so it serves for a person's first run alone. After
that, a privacy filter decides whether a run fits the person's limit:

- If no run samples its users, each is a Gaussian mechanism with mu² = sum(rounds / z²). The mu² add up, and
  the sum must stay within the limit's (Smith and Thakurta, arXiv 2210.17520).
- Otherwise the Rényi divergences add up at one order, which must not depend on any result (Feldman and Zrnic,
  arXiv 2008.11193). It is the order at which the limit admits the most repeats of the person's first run.

Each filter guarantees the limit, whatever was chosen and whenever the runs stop. Choosing between the filters
by earlier results can at most double delta. A total is the epsilon of the runs as they were chosen, at the
best order, so it is never above the limit that admitted them.

`member` is always [runs, people], oldest run first: whether the run could have sampled the person.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedvox.errors import FedvoxError
from fedvox.privacy.accounting.epsilon import (
    Accountant,
    check_target,
    epsilon_of,
    least_within,
    renyi_divergence,
)
from fedvox.privacy.ledger import Spend
from fedvox.privacy.plan import plan_of

# Stored curves are at these orders. Neighbours differ so little that the best is within 0.3% of any order's.
ORDERS = np.array(
    [
        *(1 + np.round(0.1 * 1.15 ** np.arange(33), 3)),
        11,
        12,
        14,
        16,
        18,
        21,
        24,
        28,
        32,
        40,
        48,
        64,
        128,
        256,
        1024,
    ]
)
_HUGE = 1e30  # in place of infinity, which a product with 0 would turn into NaN
_ROUNDING = 1e-9  # A run must fit the limit that its own epsilon has set.


@dataclass
class Cost:
    """What one run releases about each of its people. The slow figures may be given, if they are known."""

    spends: tuple[Spend, ...]
    accountant: Accountant = "pld"
    known_epsilon: tuple[float, float] | None = None  # epsilon and delta
    known_curve: np.ndarray | None = None

    def epsilon(self, delta: float) -> float:
        if self.known_epsilon and self.known_epsilon[1] == delta:
            return self.known_epsilon[0]
        return epsilon_of(self.spends, delta, self.accountant)

    def curve(self) -> np.ndarray:
        """The Rényi divergence at each of ORDERS."""
        if self.known_curve is None:
            divergences = ORDERS * self.mu_squared / 2
            if self.sampled:
                divergences = np.array([renyi_divergence(self.spends, order) for order in ORDERS.tolist()])
            self.known_curve = np.minimum(divergences, _HUGE)
        return self.known_curve

    @cached_property
    def mu_squared(self) -> float:
        """Of the Gaussian mechanism that the run would be without sampling, for a sensitivity of C."""
        return sum(spend.rounds / max(spend.noise_multiplier, 1e-12) ** 2 for spend in self._accounted)

    @property
    def sampled(self) -> bool:
        return self.replaces or any(spend.cohort < spend.population for spend in self._accounted)

    @property
    def replaces(self) -> bool:
        """Whether its guarantee is for replacing a person, and not for adding or removing one."""
        return any(spend.sampling == "fixed" for spend in self.spends)

    @cached_property
    def _accounted(self) -> list[Spend]:
        return [plan_of(spend).accounted() for spend in self.spends if spend.rounds]


def largest_total(costs: Sequence[Cost], member: np.ndarray, delta: float) -> tuple[float, int]:
    """The largest epsilon that any of the people has over all of their runs, and that person's column."""
    alone, gaussian, renyi, mu_squared = _rules(costs, member)
    totals = [(0.0, 0)]
    for run in np.flatnonzero(member[:, alone].any(1)).tolist():
        totals.append((costs[run].epsilon(delta), int((member[run] & alone).argmax())))
    if gaussian.any():
        person = int(np.where(gaussian, mu_squared, -1).argmax())
        totals.append((_gaussian_epsilon(mu_squared[person], delta), person))
    if renyi.any():
        epsilons = (_divergences(costs, member[:, renyi]) + _conversion(delta)).min(1)
        totals.append((float(epsilons.max()), int(np.flatnonzero(renyi)[epsilons.argmax()])))
    return max(totals)


def over_limit(costs: Sequence[Cost], member: np.ndarray, epsilon: float, delta: float) -> np.ndarray:
    """Whether each person's runs together pass the limit."""
    alone, gaussian, renyi, mu_squared = _rules(costs, member)
    over, epsilon = np.zeros(member.shape[1], bool), epsilon * (1 + _ROUNDING)
    for run in np.flatnonzero(member[:, alone].any(1)).tolist():
        over[member[run] & alone] = costs[run].epsilon(delta) > epsilon
    if gaussian.any():
        over[gaussian] = mu_squared[gaussian] > gaussian_deviation(epsilon, delta) ** -2
    if renyi.any():
        allowed, first_runs = epsilon - _conversion(delta), member[:, renyi].argmax(0)
        orders = np.zeros(len(costs), int)
        for run in np.unique(first_runs).tolist():
            orders[run] = (allowed / np.maximum(costs[run].curve(), 1 / _HUGE)).argmax()
        chosen = orders[first_runs]
        spent = np.take_along_axis(_divergences(costs, member[:, renyi]), chosen[:, None], 1)[:, 0]
        over[renyi] = spent > allowed[chosen]
    return over


def epsilon_left(earlier: Sequence[Cost], like: Cost, epsilon: float, delta: float) -> float:
    """The epsilon of the largest further run that fits a person's limit: `like`, with more or less noise."""

    def scaled(factor: float) -> Cost:
        spends = (replace(spend, noise_multiplier=factor * spend.noise_multiplier) for spend in like.spends)
        return Cost(tuple(spends), like.accountant)

    def fits(log_factor: float) -> bool:
        costs = [*earlier, scaled(math.exp(log_factor))]
        return not over_limit(costs, np.ones((len(costs), 1), bool), epsilon, delta)[0]

    if not earlier:
        return epsilon
    low, high = -7.0, 7.0
    if not fits(high):
        return 0.0
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if fits(middle) else (middle, high)
    return scaled(math.exp(high)).epsilon(delta)


def total_of_repeats(cost: Cost, runs: int, delta: float) -> float:
    """The total of a person who is in so many runs like this one."""
    if runs == 1:
        return cost.epsilon(delta)
    if cost.sampled:
        return float((runs * cost.curve() + _conversion(delta)).min())
    return _gaussian_epsilon(runs * cost.mu_squared, delta)


def noise_for_repeats(target: float, delta: float, plan: Spend, runs: int) -> float:
    """A noise multiplier at which two or more such runs together stay just within the target."""
    check_target(target)
    epsilon_of([], delta, "rdp")  # refuses a delta that is none

    def total_at(noise: float) -> float:
        return total_of_repeats(Cost((replace(plan, noise_multiplier=noise),)), runs, delta)

    noise = plan.rounds and least_within(
        0.999 * target, total_at, lambda z: float(f"{z:.5g}"), start=1, low=1e-3, high=1e6, slack=0.003
    )
    if not noise:
        raise FedvoxError(
            f"No noise keeps {runs:,} runs of {plan.rounds:,} rounds within epsilon {target:g} at delta "
            f"{delta:g}. Give 1 or more rounds, and raise epsilon or delta."
        )
    return noise


def gaussian_deviation(epsilon: float, delta: float) -> float:
    """Of the noise that makes one release of sensitivity 1 exactly (epsilon, delta)-private."""
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta))


def _rules(
    costs: Sequence[Cost], member: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Who is in one run, who falls under each of the two filters, and everyone's mu² without sampling."""

    def in_any(runs: list[bool]) -> np.ndarray:
        return member[np.array(runs, bool)].any(0)

    counts, replaces = member.sum(0), [cost.replaces for cost in costs]
    # Sampling under the two adjacencies has no joint bound. Without it, a replaced person moves a sum by 2C.
    mixed = in_any(replaces) & in_any([not flag for flag in replaces])
    renyi = (counts > 1) & in_any([cost.sampled for cost in costs]) & ~mixed
    mu_squared = np.array([cost.mu_squared for cost in costs]) @ member * np.where(mixed, 4, 1)
    return counts == 1, (counts > 1) & ~renyi, renyi, mu_squared


def _divergences(costs: Sequence[Cost], member: np.ndarray) -> np.ndarray:
    """[people, orders]."""
    runs = np.flatnonzero(member.any(1))
    return member[runs].T.astype(float) @ np.stack([costs[run].curve() for run in runs.tolist()])


def _conversion(delta: float) -> np.ndarray:
    """What each order adds to a divergence to make it an epsilon (Canonne et al., arXiv 2004.00010)."""
    return np.log1p(-1 / ORDERS) - np.log(delta * ORDERS) / (ORDERS - 1)


def _gaussian_epsilon(mu_squared: float, delta: float) -> float:
    return epsilon_of([Spend.one_release(float(mu_squared) ** -0.5)], delta, "pld")
