"""The run's secret, from which all noise and all cohorts derive."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field
from typing import Self

from typing_extensions import Buffer


@dataclass(frozen=True)
class Key:
    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        return cls(secrets.token_bytes(32))

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        """A key that anyone who knows the seed can rebuild. It protects nobody."""
        return cls(hashlib.sha256(f"fedvox noise seed {seed}".encode()).digest())

    def for_sum(self, *values: Buffer) -> "Key":
        """The key of the noise on this sum. A round that is run again must never put old noise on a new sum:
        the difference of the two releases would have none. This key does, so it is for repeatable runs."""
        return self

    def for_start(self, nonce: str) -> "Key":
        """The key of one start of a run. A round that is run again after a resume gets independent noise."""
        return Key(self.derive(f"start/{nonce}", 0))

    def derive(self, purpose: str, round_number: int) -> bytes:
        """An independent AES-256 key for each purpose and round (HMAC-SHA256)."""
        return hmac.digest(self.secret, f"{purpose}/{round_number}".encode(), "sha256")


class SumBoundKey(Key):
    """The same sum gets the same noise, so that a resumed run is exact. Any other gets independent noise."""

    def for_sum(self, *values: Buffer) -> Key:
        digest = hashlib.sha256()
        for part in values:
            digest.update(part)
        return Key(self.derive(f"sum/{digest.hexdigest()}", 0))


class OneTimeKey(Key):
    """New noise for every release. With cohorts drawn anew, equal releases would show equal cohorts."""

    def for_sum(self, *values: Buffer) -> Key:
        return Key.generate()
