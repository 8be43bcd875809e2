"""Training-time changes to log-mel features. They work on features so that audio is decoded only once."""

import numpy as np

from fedvox.audio.log_mel import BINS, FRAMES_PER_SECOND
from fedvox.speech.settings import AugmentSettings

LONGEST_STRETCH = 1.25  # of a clip by `vary_voice`

# Slow ripples across the mel axis; a random mix of them is a microphone's or a noise's colour.
_RIPPLES = np.cos(np.outer(np.arange(1, 7), np.linspace(0, np.pi, BINS))) / np.arange(1, 7)[:, None]


def spec_augment(
    features: np.ndarray, settings: AugmentSettings, rng: np.random.Generator, rate: float = FRAMES_PER_SECOND
) -> None:
    """Zero random bands of channels and of frames, in place (Park et al., arXiv 1904.08779).

    The settings count in log-mel's units. Other features lose the same seconds and share of their channels.
    """
    longest = min(settings.time_width * rate // FRAMES_PER_SECOND, int(settings.time_share * len(features)))
    for axis, count, limit in (
        (features.T, settings.frequency_masks, settings.frequency_width * features.shape[1] // BINS),
        (features, settings.time_masks, longest),
    ):
        for size, place in rng.random((count, 2)).tolist():
            width = int(size * limit)
            start = int(place * (len(axis) - width + 1))
            axis[start : start + width] = 0


def vary_voice(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Time warping, vocal tract length perturbation (VTLP) and a random channel response."""
    frames = max(2, round(len(features) * rng.uniform(0.85, LONGEST_STRETCH)))
    features = _resampled(features, _warp(frames, len(features), 0.08, rng))
    features = _resampled(features.T, _warp(BINS, BINS, 0.025, rng)).T
    return np.maximum(features + _colour(0.4, rng), 0)


def vary_room(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Place a short clip somewhere in up to a second of silence, then add an echo, a gain and noise."""
    silence = int(min(1, rng.uniform(0, 1.5)) * max(10, FRAMES_PER_SECOND - len(features)))
    before = int(rng.uniform(0.1, 0.9) * silence)
    power = np.zeros((len(features) + silence, BINS), np.float32)
    power[before : before + len(features)] = np.exp(2 * features)
    level = power.sum() / features.size
    if rng.random() < 0.5:
        tail, decay = power * np.float32(10 ** rng.uniform(-3, -0.8)), rng.uniform(0.4, 0.8)
        for lag in (1, 2, 4, 8):  # Doubling sums an exponential tail of 16 frames in four passes.
            tail[lag:] += decay**lag * tail[:-lag]
        power[1:] += tail[:-1]
    noise = level * 10 ** rng.uniform(-5.5, -1.5) * np.exp(2 * _colour(0.7, rng))
    power += noise * (0.3 + rng.standard_exponential(power.shape, np.float32))
    return np.maximum(0.5 * np.log(power) + rng.uniform(-2.5, 0.5), 0)


def _colour(depth: float, rng: np.random.Generator) -> np.ndarray:
    return (rng.normal(0, depth, len(_RIPPLES)) @ _RIPPLES).astype(np.float32)


def _warp(count: int, length: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    """`count` rising positions that span an axis of `length`, bent at two random knots."""
    knots = np.array([0, 1 / 3, 2 / 3, 1])
    bent = knots.copy()
    bent[1:3] += rng.uniform(-2 * spread, 2 * spread, 2)
    return np.interp(np.arange(count) / (count - 1), knots, bent) * (length - 1)


def _resampled(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    below = positions.astype(int)
    share = (positions - below).astype(np.float32)[:, None]
    lower = rows[below]
    return lower + share * (rows[np.minimum(below + 1, len(rows) - 1)] - lower)
