"""The coefficients of banded correlated noise (Choquette-Choo et al., arXiv 2306.08153).

Round t's noise is n_t = w_t - sum_j c_j n_{t-j}, for independent normals w_t and j from 1 to bands - 1. It
partly cancels the noise of earlier rounds, so less of it is left in the sum over rounds.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from fedvox.errors import FedvoxError
from fedvox.privacy.accounting.epsilon import Accountant, calibrate
from fedvox.privacy.ledger import MAX_BANDS, Spend


def error(coefficients: Sequence[float], rounds: int) -> float:
    """The deviation of the running sums of the noise, as a root mean square over rounds, for z = C = 1."""
    return math.exp(_log_error(np.array(coefficients[1:]), rounds)[0])


@cache
def best_coefficients(bands: int, rounds: int) -> tuple[float, ...]:
    """Those with the least `error`. The guarantee holds for any, so they are rounded for the ledger."""
    from scipy.optimize import minimize

    if bands == 1:
        return (1.0,)
    start = np.cumprod(1 - 1 / (2 * np.arange(1, bands)))
    best = minimize(
        _log_error, start, (min(rounds, 100_000),), "L-BFGS-B", True, bounds=[(0, 1)] * (bands - 1), tol=1e-12
    )
    return (1.0, *np.round(best.x, 4).tolist())


def best_bands(
    target: float, delta: float, accountant: Accountant, plan: Spend, inherited: Sequence[Spend] = ()
) -> int:
    """The number of bands whose noise, calibrated to the target, has the least `error`."""

    def calibrated_error(bands: int, using: Accountant) -> float:
        noise = calibrate(target, delta, using, replace(plan, bands=bands), inherited)
        return noise * error(best_coefficients(bands, plan.rounds), min(plan.rounds, 100_000))

    most = min(plan.population // plan.cohort, plan.rounds, MAX_BANDS)
    # A user takes part in ceil(rounds / bands) rounds, so the error is jagged and every number is tried. RDP
    # does that quickly, unless it finds no room beside an inherited budget, and the accountant then decides.
    likely = list(range(2, most + 1)) if plan.sampling == "poisson" else []
    with suppress(FedvoxError):
        likely = sorted(likely, key=partial(calibrated_error, using="rdp"))[:4]
    return min([1, *likely], key=partial(calibrated_error, using=accountant))


def _log_error(later: np.ndarray, rounds: int) -> tuple[float, np.ndarray]:
    """log(|c| * err) and its gradient in c_1 onwards. e is the running sum of the inverse's first column."""
    from scipy.signal import lfilter

    coefficients = np.concatenate([[1], later])
    e = lfilter([1], coefficients, np.ones(rounds))
    weighted = e * np.arange(rounds, 0, -1) / rounds
    mean_square, norm_square = weighted @ e, coefficients @ coefficients
    slope = lfilter([1], coefficients, e)  # de_t / dc_j = -slope[t - j]
    pulls = np.array([weighted[j:] @ slope[: max(0, rounds - j)] for j in range(1, len(coefficients))])
    return math.log(norm_square * mean_square) / 2, later / norm_square - pulls / mean_square
