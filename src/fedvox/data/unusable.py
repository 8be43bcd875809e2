"""Why a recording or an utterance cannot be used."""

from collections import Counter
from collections.abc import Mapping


def counts_by_reason(reasons: Mapping[str, int]) -> str:
    """Such as "3 unsure, 1 silence", commonest first. A count without a reason is left out."""
    listed = (f"{count:,} {reason}" for reason, count in Counter(reasons).most_common() if reason)
    return ", ".join(listed) or "none"


class Unusable(Exception):
    """An utterance has to be skipped. The argument is the reason under which it is counted."""
