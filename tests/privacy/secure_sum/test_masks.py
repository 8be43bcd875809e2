import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from fedvox.privacy.ledger import Spend
from fedvox.privacy.secure_sum.encoding import Encoding
from fedvox.privacy.secure_sum.masks import Masker, identity_of, signed_member

PRIME = 2**255 - 19


def federation(count):
    identities = sorted((Ed25519PrivateKey.generate() for _ in range(count)), key=identity_of)
    roster = list(map(identity_of, identities))
    return identities, [Masker(each, roster, b"pin") for each in identities]


@pytest.mark.parametrize(("noise", "population", "bits"), [(1.76, 1500, 32), (0.5, 10**6, 64)])
def test_masks_cancel_and_leave_the_total_to_within_rounding(noise, population, bits):
    encoding = Encoding.fitting(Spend("poisson", 10, population, noise, 1, nodes=5, colluders=1))
    _, maskers = federation(5)
    vectors = np.random.default_rng(0).uniform(-1, 1, (5, 1000)) * population / 5
    vectors[:, :2] = [population / 5, -population / 5]
    total, members = np.zeros(1000, encoding.word), [each.member for each in maskers]
    for masker, vector in zip(maskers, vectors, strict=True):
        masker.check(members)
        masker.mask(words := encoding.encode(vector), members, b"order")
        total += words
    assert encoding.bits == bits and (bits == 64 or encoding.scale == 2**20)
    assert np.abs(encoding.decode(total) - vectors.sum(0)).max() <= 5 * 0.5 / encoding.scale + 1e-9


def test_two_keys_that_give_a_node_the_same_secret_do_not_cancel_its_masks():
    """A colluder signs the inverse of an honest key. The victim adds one mask and subtracts the other."""
    identities, (honest, victim, _) = federation(3)
    u = int.from_bytes(bytes.fromhex(honest.member.key), "little")
    inverse = pow(u, -1, PRIME).to_bytes(32, "little")
    anyone = X25519PrivateKey.generate()
    assert (
        len(
            {
                anyone.exchange(X25519PublicKey.from_public_bytes(key))
                for key in (u.to_bytes(32, "little"), inverse)
            }
        )
        == 1
    )
    members = [honest.member, victim.member, signed_member(identities[2], inverse, b"pin")]
    victim.check(members)
    victim.mask(words := np.zeros(1000, "<u4"), members, b"order")
    assert np.count_nonzero(words) > 990
