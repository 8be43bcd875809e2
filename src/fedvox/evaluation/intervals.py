"""95% intervals for a WER and for the difference of two, from a bootstrap over speakers.

Whole speakers are resampled, because one speaker's errors are not independent of each other. With n speakers
the percentile interval is too narrow: resampling understates the variance by (n - 1) / n, and takes that
variance as known. So its distances from the estimate are multiplied by

    sqrt(n / (n - 1)) t(0.975, n - 1) / z(0.975),

which is 1.29 for 8 speakers and 1.02 for 100. studies/intervals.py measures the coverage.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import stats

RESAMPLES = 2000
_DRAWS_AT_ONCE = 1_000_000  # bounds the memory

Interval = tuple[float, float]


def error_rate(errors: np.ndarray, words: np.ndarray, axis: int = -1) -> np.ndarray:
    """In percent: all errors over all words."""
    return 100 * errors.sum(axis) / np.maximum(1, words.sum(axis))


def wer_interval(speakers: np.ndarray) -> Interval | None:
    """From [speakers, 2]: each one's errors and words. None unless two or more speakers have words."""
    interval = _bootstrap(speakers, error_rate)
    return interval and (max(0.0, interval[0]), interval[1])


def difference_interval(speakers: np.ndarray, other: np.ndarray) -> Interval | None:
    """For the WER of `speakers` minus that of `other`. It is paired: a resample has the same rows of both."""
    if error_rate(*speakers.T) < error_rate(*other.T):
        # Swapping two models then mirrors the interval exactly, so it cannot change which is judged better.
        mirrored = difference_interval(other, speakers)
        return mirrored and (0.0 - mirrored[1], 0.0 - mirrored[0])

    def difference(*columns: np.ndarray, axis: int = -1) -> np.ndarray:
        return error_rate(columns[0], columns[1], axis) - error_rate(columns[2], columns[3], axis)

    return _bootstrap(np.hstack([speakers, other]), difference)


@cache
def _widening(speakers: int) -> float:
    return float(
        np.sqrt(speakers / (speakers - 1)) * stats.t.ppf(0.975, speakers - 1) / stats.norm.ppf(0.975)
    )


def _bootstrap(speakers: np.ndarray, statistic: Callable[..., np.ndarray]) -> Interval | None:
    count = int(np.count_nonzero(speakers[:, 1]))
    if count < 2:
        return None
    # Sorted and seeded, so that the interval depends on neither the order of a manifest nor its ids.
    columns = tuple(speakers[np.lexsort(speakers.T)].T)
    percentiles = stats.bootstrap(
        columns,
        statistic,
        n_resamples=RESAMPLES,
        batch=max(1, _DRAWS_AT_ONCE // len(speakers)),
        vectorized=True,
        paired=True,
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    estimate = statistic(*columns)
    low, high = estimate + _widening(count) * (np.array(percentiles) - estimate)
    return float(low), float(high)
