"""Which users are kept out of training for a private score, and what that score costs them."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

from fedvox.privacy.accounting.epsilon import calibrate, epsilon_of
from fedvox.privacy.ledger import Spend
from fedvox.privacy.settings import PrivacySettings


def position_of(user: str) -> float:
    """A number in [0, 1) that depends on the user's id alone. Users below `data.held_out` never train."""
    digest = hashlib.sha256(f"fedvox held out\0{user}".encode()).digest()
    return (int.from_bytes(digest[:8]) >> 11) / 2**53


def split_users(users: Sequence[str], share: float) -> tuple[list[str], list[str]]:
    """Those who train, and those who are held out."""
    if not share:
        return list(users), []
    held_out = dict.fromkeys(user for user in users if position_of(user) < share)
    return [user for user in users if user not in held_out], list(held_out)


def score_spend(plan: Spend, inherited: Sequence[Spend], privacy: PrivacySettings) -> Spend:
    """One Gaussian release of every held-out user, which costs them no more than `plan` costs the others.

    That holds whether a user was in all of the `inherited` rounds, in those that nodes ran, or in none.
    """
    release = Spend("poisson", plan.population, plan.population, 0.0, 1, everyone=True)
    release = replace(release, nodes=plan.nodes, colluders=plan.colluders, run=plan.run)
    if not (plan.noise_multiplier and privacy.delta):
        return release
    multipliers = [0.0]
    for earlier in {tuple(inherited), tuple(spend for spend in inherited if spend.nodes), ()}:
        target = epsilon_of([*earlier, plan], privacy.delta, privacy.accountant)
        if math.isfinite(target):
            multipliers.append(calibrate(target, privacy.delta, privacy.accountant, release, earlier))
    return replace(release, noise_multiplier=max(multipliers))
