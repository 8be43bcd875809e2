"""Telling a broken run from a few users with bad data."""

from collections.abc import Sequence
from typing import TypeVar

from fedvox.errors import FedvoxError

# At least this many users are tried before a run is stopped, so that one with bad data cannot stop it.
FEWEST_JUDGED = 15
NOT_FINITE = "the delta was not finite, so client.lr or server.lr may be too high"

T = TypeVar("T")


class UpdatesFailedError(FedvoxError):
    """Most updates failed, so a round would release little but noise. The round has cost no budget."""


def describe(error: Exception) -> str:
    return str(error) if isinstance(error, FedvoxError) else f"{type(error).__name__}: {error}"


def most_fail(failed: int, tried: int) -> bool:
    return 2 * failed > tried


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` items. A manifest is often sorted by site, so its first users do not stand for all."""
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]
