"""Telling the user how far long work has come, a line at a time, so that it also reads well in a file."""

from fedvox.errors import log
from fedvox.throttle import Throttle

_SECONDS_BETWEEN_LINES = 15


class ProgressLines:
    """Call `update` as often as you like. Work that ends within the first interval says nothing."""

    def __init__(self) -> None:
        self._throttle = Throttle(_SECONDS_BETWEEN_LINES)

    def update(self, line: str) -> None:
        if self._throttle.due():
            log.info(line)
