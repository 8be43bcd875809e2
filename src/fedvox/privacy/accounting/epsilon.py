"""From rounds to epsilon and back, through dp-accounting.

dp-accounting and SciPy take over a second to import, so functions import them when they run.
"""

import bisect
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from functools import cache, lru_cache, reduce
from typing import Any, Literal

from fedvox.errors import FedvoxError
from fedvox.privacy.ledger import Spend
from fedvox.privacy.plan import plan_of

Accountant = Literal["pld", "rdp"]

# Outside this range the library's arithmetic fails. Less noise counts as none, more as the upper end.
_LEAST_NOISE, _MOST_NOISE = 1e-12, 1e6
# dp-accounting's default whole orders. Below 11 it also takes every tenth between them.
_ORDERS = (*range(2, 64), 128, 256, 512, 1024)
# Past any of these a PLD needs too much time or memory, and RDP gives the figure.
_PLD_LEAST_NOISE, _PLD_MOST_ROUNDS, _PLD_MOST_EPSILON = 0.05, 100_000, 10_000


def epsilon_of(spends: Sequence[Spend], delta: float, accountant: Accountant) -> float:
    """An epsilon at which all of `spends` together are (epsilon, delta)-private for each user.

    It is always an upper bound: 0 for no rounds, infinite if any round had no noise. Under "pld" it is the
    lower of the PLD and RDP bounds, and RDP's where there is no PLD; `accountant_used` tells which.
    """
    return _account(_merge(spends), delta, accountant)[0]


def epsilon_without_sampling(spends: Sequence[Spend], delta: float, accountant: Accountant) -> float:
    """The epsilon that holds even against someone who learns every cohort."""
    return epsilon_of([plan_of(each).without_sampling() for each in spends], delta, accountant)


def accountant_used(spends: Sequence[Spend], accountant: Accountant, delta: float = 1e-5) -> Accountant:
    """The accountant whose figure `epsilon_of` returns. Pass the same delta, for the answer depends on it."""
    return _account(_merge(spends), delta, accountant)[1]


def renyi_divergence(spends: Sequence[Spend], order: float) -> float:
    """Of all of `spends` together. Infinite if any round had no noise."""
    return sum(
        count * _round_rdp(one, order) if one.noise_multiplier >= _LEAST_NOISE else math.inf
        for one, count in _merge(spends)
    )


def calibrate(
    target: float, delta: float, accountant: Accountant, plan: Spend, inherited: Sequence[Spend] = ()
) -> float:
    """A noise multiplier at which `inherited` and `plan` together spend just under the target.

    `epsilon_of` has been evaluated at the very number returned, and is at most the target. It is within
    0.5% of it, unless the target falls in the gap where PLD gives way to RDP.
    """
    check_target(target)
    if plan.rounds < 1:
        raise FedvoxError("Noise cannot be calibrated to no rounds. Set rounds to 1 or more.")

    def epsilon_at(noise: float) -> float:
        return epsilon_of([*inherited, replace(plan, noise_multiplier=noise)], delta, accountant)

    # The PLD's grid changes with the round count. The margin keeps earlier rounds' figures under the target.
    aim = 0.999 * target
    spent = epsilon_of(inherited, delta, accountant)
    # Five digits, so that the last bits of another machine's arithmetic do not change a resumed run's noise.
    noise = spent < aim and least_within(
        aim, epsilon_at, lambda z: float(f"{z:.5g}"), start=1, low=_LEAST_NOISE, high=_MOST_NOISE, slack=0.003
    )
    if noise:
        return noise
    if spent > 0:
        raise FedvoxError(
            f"The starting model has already spent epsilon {spent:.4g} on these users, which leaves no room "
            f"under {target:g}. Raise epsilon, or start from a model that has not seen them."
        )
    raise FedvoxError(
        f"No noise reaches epsilon {target:g} at delta {delta:g}: the least that the accountant can "
        f"certify is {epsilon_at(_MOST_NOISE):.4g}. Raise epsilon or delta."
    )


def rounded_up(epsilon: float, digits: int = 3) -> str:
    """A few digits, never below the true figure."""
    return f"{float(Context(prec=digits, rounding=ROUND_CEILING).create_decimal(repr(float(epsilon)))):g}"


def rounded_down(epsilon: float, digits: int = 3) -> str:
    """A few digits of what is left of a budget, never above the true figure."""
    return f"{float(Context(prec=digits, rounding=ROUND_FLOOR).create_decimal(repr(float(epsilon)))):g}"


def check_delta(delta: float, population: int) -> None:
    """Refuse a delta that publishing one random user's data outright would satisfy."""
    if not 0 < delta < 1 / population:
        raise FedvoxError(
            f"delta is {delta:g}, and must be above 0 and below 1/population = {1 / population:.3g} "
            f"for {population:,} users. Set privacy.delta to {10 ** -len(str(population)):g} or less."
        )


def check_target(epsilon: float) -> None:
    if not 0 < epsilon < math.inf:
        raise FedvoxError(f"The target epsilon must be a finite number above 0, not {epsilon}.")


def least_within(
    target: float,
    epsilon_at: Callable[[Any], float],
    snap: Callable[[float], float],
    *,
    start: float,
    low: float,
    high: float,
    slack: float,
) -> float | None:
    """The smallest x in [low, high] with epsilon_at(x) <= target, or None. `epsilon_at` decreases.

    Only values of `snap` are tried, and the answer is one that was tried, so it meets the target even if
    epsilon has small jumps. The search ends once epsilon is within the fraction `slack` of the target.
    """
    from scipy.optimize import brentq

    met = []

    @cache
    def excess(log_x: float) -> float:
        x = min(max(snap(math.exp(log_x)), low), high)
        ratio = epsilon_at(x) / target
        if ratio <= 1:
            met.append(x)
        # Epsilon is nearly a power of x, so on log scales the root takes few steps.
        return 0.0 if 1 - slack <= ratio <= 1 else math.log(min(max(ratio, 1e-9), 1e9))

    here = math.log(start)
    stride = math.copysign(math.log(2), excess(here))
    while excess(here) != 0 and (here <= math.log(high) if stride > 0 else here >= math.log(low)):
        if excess(here) * excess(here + stride) < 0:
            brentq(excess, here, here + stride, xtol=1e-6)
            break
        here, stride = here + stride, 1.5 * stride
    return min(met, default=None)


def _merge(spends: Sequence[Spend]) -> tuple[tuple[Spend, int], ...]:
    """Each distinct round, with the number of times that it ran."""
    counts: Counter[Spend] = Counter()
    for spend in (plan_of(each).accounted() for each in spends):
        if spend.rounds:
            noise = min(spend.noise_multiplier, _MOST_NOISE)
            counts[replace(spend, noise_multiplier=noise, rounds=1)] += spend.rounds
    return tuple(counts.items())


@lru_cache(maxsize=4096)
def _account(
    rounds: tuple[tuple[Spend, int], ...], delta: float, accountant: Accountant
) -> tuple[float, Accountant]:
    if accountant not in ("pld", "rdp"):
        raise FedvoxError(f"There is no accountant {accountant!r}. Choose pld or rdp.")
    if not 0 < delta < 1:
        raise FedvoxError(f"delta must be above 0 and below 1, not {delta}. Try 1e-9.")
    plans = [plan_of(one) for one, _ in rounds]
    if len({plan.adjacency for plan in plans}) > 1:
        raise FedvoxError(
            "Rounds with Poisson and with fixed-size cohorts have no joint epsilon: the first protect adding "
            "or removing a user, the second replacing one. Use the sampling that the starting model used."
        )
    if not rounds:
        return 0.0, accountant
    least_noise = min(one.noise_multiplier for one, _ in rounds)
    if least_noise < _LEAST_NOISE:
        return math.inf, "rdp"
    rdp = _rdp_epsilon(rounds, delta)
    unsampled = all(one.everyone for one, _ in rounds)
    if accountant == "pld" and unsampled and least_noise >= _PLD_LEAST_NOISE and rdp <= _PLD_MOST_EPSILON:
        return min(rdp, _gaussian_epsilon(rounds, delta)), "pld"
    if accountant == "rdp" or not all(plan.has_pld for plan in plans) or least_noise < _PLD_LEAST_NOISE:
        return rdp, "rdp"
    pld = _pld_epsilon(rounds, delta, rdp)
    return (pld, "pld") if pld <= rdp else (rdp, "rdp")


def _gaussian_epsilon(rounds: Sequence[tuple[Spend, int]], delta: float) -> float:
    """Unsampled rounds compose to one Gaussian release, whose epsilon is exact (arXiv 1805.06530)."""
    from dp_accounting import get_epsilon_gaussian

    deviation = sum(count / one.noise_multiplier**2 for one, count in rounds) ** -0.5
    tolerance = 1e-10  # of the root that the library finds. Adding it keeps the figure an upper bound.
    return float(get_epsilon_gaussian(deviation, delta, tolerance)) + tolerance


def _rdp_epsilon(rounds: Sequence[tuple[Spend, int]], delta: float) -> float:
    """The best of the bounds that the Renyi orders give (Canonne et al., arXiv 2004.00010).

    The library's own conversion answers 0 when rounding makes a divergence negative, so it is not used.
    """

    def at(order: float) -> float:
        divergence = sum(count * _round_rdp(one, order) for one, count in rounds)
        return divergence + math.log1p(-1 / order) - math.log(delta * order) / (order - 1)

    # Every order gives a valid bound, and the bounds fall and then rise, so few need computing.
    turn = bisect.bisect(range(len(_ORDERS) - 1), False, key=lambda i: at(_ORDERS[i]) < at(_ORDERS[i + 1]))
    whole = _ORDERS[turn]
    tenths = [whole + tenth / 10 for tenth in range(-9, 10) if whole + tenth / 10 < 11]
    return max(0.0, min(map(at, [whole, *tenths])))


@lru_cache(maxsize=4096)
def _round_rdp(one: Spend, order: float) -> float:
    import dp_accounting as dp

    event, adjacency = plan_of(one).accounting_event()
    logging.getLogger("absl").addFilter(_is_news)
    return max(float(dp.rdp.RdpAccountant([order], adjacency).compose(event).rdp[0]), 0.0)


def _is_news(record: logging.LogRecord) -> bool:
    """The library warns of each order that it cannot compute. That order is infinite, and so never chosen."""
    return "_compute_log_a_frac" not in str(record.msg)


def _pld_epsilon(rounds: Sequence[tuple[Spend, int]], delta: float, rdp: float) -> float:
    """The PLD's bound, or infinity. Its rounding is pessimistic, so any grid gives a valid one."""
    total = sum(count for _, count in rounds)
    # Composition raises an FFT to the power of the rounds. Part of delta is set aside for its rounding.
    budget = delta - 1e-15 * (total + 10)
    if rdp == 0 or budget <= 0 or total > _PLD_MOST_ROUNDS or rdp > _PLD_MOST_EPSILON:
        return math.inf

    def grid(epsilon: float, at_delta: float) -> float:
        """A tenth or less of one round's spread of loss, were it Gaussian. That costs 0.1% of epsilon."""
        tail = -2 * math.log(at_delta)
        spread = (math.sqrt(tail + 2 * epsilon) - math.sqrt(tail)) / math.sqrt(total)
        # At most 2^17 points a round. Powers of two let a growing round count reuse the one-round PLD.
        least = max(2**-24, *(_widest_loss(one) / 2**16 for one, _ in rounds))
        return 2.0 ** math.floor(math.log2(max(spread / 10, least)))

    def on(interval: float) -> float:
        parts = (_round_pld(one, interval).self_compose(count) for one, count in rounds)
        delta_at = reduce(lambda left, right: left.compose(right), parts).get_delta_for_epsilon
        # The library's own inverse underflows above epsilon 700. `high` always has a delta within budget.
        low, high = 0.0, rdp
        if not delta_at(high) <= budget:
            return math.inf
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (low, middle) if delta_at(middle) <= budget else (middle, high)
        return high

    # At a large delta epsilon says little of the spread, so the first grid is sized at a small one.
    small = min(delta, 1e-5)
    coarse = grid(_rdp_epsilon(rounds, small), small)
    epsilon = on(coarse)
    # For small epsilons RDP overstates the spread many times over, and a second pass is worth its cost.
    fine = max(grid(min(epsilon, rdp), small), coarse / 16)
    return min(epsilon, on(fine)) if fine < coarse / 2 else epsilon


def _widest_loss(one: Spend) -> float:
    """One round's privacy loss ten standard deviations out, where the library cuts it off."""
    z = one.noise_multiplier
    return math.log1p(one.cohort / one.population * math.expm1(0.5 / z**2 + 10 / z))


@lru_cache(maxsize=32)
def _round_pld(one: Spend, interval: float) -> Any:
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    return from_gaussian_mechanism(
        one.noise_multiplier,
        sampling_prob=one.cohort / one.population,
        value_discretization_interval=interval,
    )
