"""The time that each phase of the private mechanism takes."""

import time
from collections import defaultdict
from typing import Any

import numpy as np
from torch import Tensor

from fedvox.privacy.collector import Contributions
from fedvox.privacy.mechanism import Mechanism


class TimedMechanism(Mechanism):
    """The real mechanism. `seconds` holds this worker's last round by phase, as the host's clock saw it."""

    seconds: dict[str, float]

    def private_mean(self, contributions: Contributions) -> Tensor:
        watched = _Watched(contributions)
        mean = super().private_mean(watched)
        watched.end("noise")
        self.seconds = dict(watched.seconds)
        return mean


class _Watched:
    """Contributions that note the time whenever the mechanism turns to them."""

    def __init__(self, contributions: Contributions) -> None:
        self._contributions = contributions
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._since = time.perf_counter()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._contributions, name)

    def end(self, phase: str) -> None:
        now = time.perf_counter()
        self.seconds[phase] += now - self._since
        self._since = now

    def share(self, cohort: list[str]) -> list[str]:
        self.end("drawing")
        return self._contributions.share(cohort)

    def delta(self, user: str) -> Tensor:
        delta = self._contributions.delta(user)
        self.end("training")
        return delta

    def observe(self, norms: np.ndarray, factors: np.ndarray) -> None:
        self.end("clipping")  # the norms, and adding the scaled delta to the sum
        self._contributions.observe(norms, factors)

    def reduce(self) -> None:
        self._contributions.reduce()
        self.end("reducing")  # waiting for slower workers too
