"""Clipping rules.

A rule only says how the bound C is shared among layers: from a delta's layer norms and the layers' sizes
it gives relative bounds. `Clipper` scales those to an L2 norm of C, so no rule can let a delta past C.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from fnmatch import fnmatchcase
from typing import Self

import numpy as np

from fedvox.errors import FedvoxError
from fedvox.plugins import resolve
from fedvox.privacy.settings import PrivacySettings

Rule = Callable[[np.ndarray, np.ndarray], np.ndarray]

RULES: dict[str, Rule] = {
    "global": lambda norms, sizes: norms,  # Bounds in the delta's own proportions shrink it as a whole.
    "uniform": lambda norms, sizes: np.ones(len(sizes)),  # C / sqrt(H)
    "dim": lambda norms, sizes: np.sqrt(sizes),  # C * sqrt(d_h / D)
}

_MARGIN = 1 - 2.0**-20  # covers the rounding of factors and products to float32
_FLOAT32 = np.finfo(np.float32)


class Clipper:
    def __init__(self, settings: PrivacySettings, layers: Mapping[str, int]) -> None:
        self.clip, self._rescale = settings.clip, settings.rescale
        self._rule = resolve("clipping rule", settings.clipping, RULES)
        self.sizes = np.array(list(layers.values()))
        self._weights = np.ones(len(layers))
        for pattern, weight in settings.layer_weights.items():
            self._weights[matching(pattern, list(layers), "privacy.layer_weights")] = weight

    def with_bound(self, clip: float | None) -> Self:
        """The same rule at another C."""
        other = copy(self)
        other.clip = clip
        return other

    def bounds(self, norms: np.ndarray) -> np.ndarray:
        """Each layer's bound for a delta with these layer norms. Their L2 norm is C, or all are 0."""
        if self.clip is None:
            return np.full(len(norms), np.inf)
        shares = np.abs(self._rule(norms.copy(), self.sizes.copy())) * np.sqrt(self._weights)
        length = np.linalg.norm(shares)
        return shares * (self.clip * _MARGIN / length) if 0 < length < np.inf else np.zeros(len(norms))

    def factors(self, norms: np.ndarray) -> np.ndarray:
        """What to multiply each layer by, given finite norms."""
        factors = np.divide(self.bounds(norms), norms, out=np.ones(len(norms)), where=norms > 0)
        if not self._rescale or self.clip is None:
            factors = np.minimum(factors, 1)
        elif np.linalg.norm(norms) <= self.clip * _MARGIN:
            factors = np.ones(len(norms))
        # Below its normal range float32 could round a factor up by far more than the margin.
        return np.where(factors < _FLOAT32.tiny, 0, np.minimum(factors, _FLOAT32.max))


def matching(pattern: str, names: Sequence[str], key: str) -> list[int]:
    """The numbers of the layers whose names match a shell-style pattern."""
    numbers = [number for number, name in enumerate(names) if fnmatchcase(name, pattern)]
    if not numbers:
        raise FedvoxError(
            f"{key}: {pattern!r} matches no layer. Use * for any text. "
            f"The names begin {', '.join(names[:10])}."
        )
    return numbers
