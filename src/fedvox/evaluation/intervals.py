"""95% intervals for a WER and for the difference of two.

The speakers are the sample, because one speaker's errors are not independent of each other. A WER is a ratio
of two sums over them, and its variance is estimated from their residuals, errors - WER * words.

Where errors are rare or come in bursts, a few speakers often show too little of that variance, and none at
all if they make no error. So the variance is never taken below that of independent errors, and the interval
of a WER is the skewed one of a count (Korn and Graubard's idea of an effective sample size, with the exact
limits of a Poisson count). studies/intervals.py measures the coverage.
"""

import numpy as np
import scipy

_TAIL = 0.025
_WER_TAIL = 0.02  # With 0.025, speakers of very uneven size leave the coverage near 92%.

Interval = tuple[float, float]


def error_rate(errors: np.ndarray, words: np.ndarray, axis: int = -1) -> np.ndarray:
    """In percent: all errors over all words."""
    return 100 * errors.sum(axis) / np.maximum(1, words.sum(axis))


def wer_interval(speakers: np.ndarray) -> Interval | None:
    """From [speakers, 2]: each one's errors and words. None unless two or more speakers have words."""
    if (count := int(np.count_nonzero(speakers[:, 1]))) < 2:
        return None
    errors, words = speakers.sum(0).tolist()
    variance = max(_variance(_residuals(speakers), count) * _widening(count, _WER_TAIL) ** 2, errors)
    burst = variance / errors if errors else 1.0  # The errors vary as if they came so many at a time.
    low = scipy.special.gammaincinv(errors / burst, _WER_TAIL) if errors else 0.0
    high = scipy.special.gammaincinv(errors / burst + 1, 1 - _WER_TAIL)
    return float(100 * burst * low / words), float(100 * burst * high / words)


def difference_interval(speakers: np.ndarray, other: np.ndarray) -> Interval | None:
    """For the WER of `speakers` minus that of `other`, whose rows are the same people.

    Swapping the two mirrors the interval exactly, so it cannot change which is judged better.
    """
    if (count := int(np.count_nonzero(speakers[:, 1]))) < 2:
        return None
    words, other_words = int(speakers[:, 1].sum()), max(1, int(other[:, 1].sum()))
    paired = _variance(_residuals(speakers) / words - _residuals(other) / other_words, count)
    # As if the errors that only one model makes were independent, with one more that nobody has seen.
    independent = (np.abs(speakers[:, 0] - other[:, 0]).sum() + 1) / (words * other_words)
    reach = (
        100 * scipy.special.ndtri(1 - _TAIL) * max(paired * _widening(count, _TAIL) ** 2, independent) ** 0.5
    )
    difference = error_rate(*speakers.T) - error_rate(*other.T)
    return float(difference - reach), float(difference + reach)


def _residuals(speakers: np.ndarray) -> np.ndarray:
    """Each is enlarged for the share of it that its own speaker has pulled the WER by."""
    errors, words = speakers.T
    shares = words / max(1, words.sum())
    return (errors - errors.sum() * shares) / np.maximum(1 - shares, 1e-9)


def _variance(residuals: np.ndarray, count: int) -> float:
    """The jackknife's. Sorted, so that not even its rounding depends on the order of a manifest."""
    return float(np.sort(residuals**2).sum() * (count - 1) / count)


def _widening(count: int, tail: float) -> float:
    """For a variance that is itself estimated: Student's quantile over the normal's."""
    return float(scipy.special.stdtrit(count - 1, 1 - tail) / scipy.special.ndtri(1 - tail))
