"""How fedvox speaks to its users: its exceptions and its logger."""

import logging
from collections import Counter
from collections.abc import Mapping

log = logging.getLogger("fedvox")


class FedvoxError(Exception):
    """A mistake that the user can cure. The message names the file, line or key, and the cure."""


SUMMARY = "summary"


def summarised(summary: str) -> dict[str, str]:
    """The `extra` of a message that names a speaker, a file or their words. A run shows this in its place."""
    return {SUMMARY: summary}


def counts_by_reason(reasons: Mapping[str, int]) -> str:
    """Such as "3 unsure, 1 silence", commonest first. A count without a reason is left out."""
    listed = (f"{count:,} {reason}" for reason, count in Counter(reasons).most_common() if reason)
    return ", ".join(listed) or "none"


class Unusable(Exception):
    """An utterance has to be skipped. The argument is the reason under which it is counted."""


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
