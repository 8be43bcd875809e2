"""Pairwise masks that cancel in the sum of all nodes' replies, and the keys that they come from.

This protocol is fedvox's own, and has had no outside review.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedvox.errors import FedvoxError

_SIGNED = b"fedvox mask key 1\0"


@dataclass(frozen=True, order=True)
class Member:
    """A node in an attempt. All three are lower-case hexadecimal."""

    identity: str  # Ed25519
    key: str  # X25519
    signature: str  # of the key, by the identity


def identity_of(secret: Ed25519PrivateKey) -> str:
    return secret.public_key().public_bytes_raw().hex()


def signed_member(identity: Ed25519PrivateKey, key: bytes, fingerprint: bytes) -> Member:
    return Member(identity_of(identity), key.hex(), identity.sign(_SIGNED + fingerprint + key).hex())


class Masker:
    """One start of one node. Its key is new and is never stored, so a restored backup cannot repeat a mask.

    `fingerprint` is that of the policy and the roster. A key that was signed under another is not accepted.
    """

    def __init__(self, identity: Ed25519PrivateKey, roster: Collection[str], fingerprint: bytes) -> None:
        self._secret, self._roster, self._fingerprint = X25519PrivateKey.generate(), roster, fingerprint
        self.member = signed_member(identity, self._secret.public_key().public_bytes_raw(), fingerprint)

    def check(self, members: Sequence[Member]) -> None:
        """Refuse an attempt unless each member is another node of the roster, and this node is among them."""
        if self.member not in members:
            raise FedvoxError("The attempt does not name this node's current key.")
        if strangers := [member.identity for member in members if member.identity not in self._roster]:
            raise FedvoxError(
                f"The attempt names the identity {strangers[0][:64]!r}, which is not on the roster."
            )
        self._check_distinct(members)
        for member in members:
            try:
                key, signer = (
                    bytes.fromhex(member.key),
                    Ed25519PublicKey.from_public_bytes(bytes.fromhex(member.identity)),
                )
                signer.verify(bytes.fromhex(member.signature), _SIGNED + self._fingerprint + key)
                self._secret.exchange(X25519PublicKey.from_public_bytes(key))  # refuses a key of small order
            except (InvalidSignature, ValueError):
                raise FedvoxError(
                    f"The attempt has a key that {member.identity} has not signed under the same terms and "
                    "roster."
                ) from None

    def _check_distinct(self, members: Sequence[Member]) -> None:
        # A colluder who counted several times would shrink the others' shares of the noise.
        if any(
            len({getattr(member, name) for member in members}) < len(members) for name in ("identity", "key")
        ):
            raise FedvoxError("The attempt names an identity or a key twice.")

    def mask(self, words: np.ndarray, members: Sequence[Member], request: bytes) -> None:
        """Add a mask for each other member, in place. `request` is a digest of all that was sent."""
        zeros = bytes(words.nbytes)
        for other in members:
            if other != self.member:
                secret = self._secret.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other.key)))
                key = HKDF(SHA256(), 32, None, self._pair(other) + self._fingerprint + request).derive(secret)
                stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor().update(zeros)
                combine = np.add if self.member.identity < other.identity else np.subtract
                combine(words, np.frombuffer(stream, words.dtype), out=words)

    def _pair(self, other: Member) -> bytes:
        """Two keys can give the same secret. Without the pair in it, two of a node's masks could cancel."""
        return b"".join(
            bytes.fromhex(member.identity + member.key) for member in sorted([self.member, other])
        )
