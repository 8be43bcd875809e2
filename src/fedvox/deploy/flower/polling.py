"""How often the server and the nodes ask the SuperLink for news."""

import time

_SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 3.0  # seconds


def pause_since(started: float) -> float:
    """A twentieth of the wait so far, so that a long wait does not keep the SuperLink busy."""
    return min(max((time.monotonic() - started) / 20, _SHORTEST_PAUSE), LONGEST_PAUSE)
