"""Doing something now and then in a loop whose steps may be short."""

from time import monotonic


class Throttle:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._last = seconds, monotonic()

    def due(self) -> bool:
        """True when `seconds` have passed since the throttle was made or was last due."""
        if (now := monotonic()) - self._last < self._seconds:
            return False
        self._last = now
        return True
