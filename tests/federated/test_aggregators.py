"""What every aggregator must do."""

from dataclasses import replace

import pytest
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedvox.federated.aggregators import AGGREGATORS, SumsNoisedAtNodes, SumsNoisedAtServer
from fedvox.privacy.key import Key
from fedvox.privacy.plan import Sampler
from fedvox.privacy.secure_sum.encoding import Encoding
from fedvox.privacy.secure_sum.masks import Masker, identity_of
from tests.federated.toy import Simulation, unlike_users


def over_two_nodes(everyone):
    users = everyone.sampler.users
    nodes = [replace(everyone, sampler=Sampler(part, Key.from_seed(0))) for part in (users[:1], users[1:])]

    def ask(terms, weights):
        for number, node in enumerate(nodes):
            summed, _ = node.gather(terms, weights, False)
            yield number, summed.total, summed.votes

    return SumsNoisedAtServer(ask, node_users=3)


def over_two_masked_nodes(everyone):
    encoding, identities = Encoding(2**24, 32), [Ed25519PrivateKey.generate() for _ in range(2)]
    maskers = [Masker(each, list(map(identity_of, identities)), b"pin") for each in identities]

    def ask(terms, weights):
        for masker, (_, total, votes) in zip(
            maskers, over_two_nodes(everyone).ask(terms, weights), strict=True
        ):
            words = encoding.encode(torch.cat([total / terms.clipper.clip, votes]).numpy())
            masker.mask(words, [each.member for each in maskers], b"order")
            yield words

    return SumsNoisedAtNodes(ask, encoding)


MAKERS = {"workers": lambda everyone: everyone, "nodes": over_two_nodes, "masked": over_two_masked_nodes}


@pytest.mark.parametrize("name", AGGREGATORS)
def test_it_gives_the_sum_of_each_users_clipped_delta_and_leaves_the_weights_alone(name):
    run = Simulation(unlike_users(), privacy={"clip": 0.3}, steps=3, lr=0.15)
    aggregator, before = MAKERS[name](run.aggregator), run.weights.clone()
    deltas = run.deltas()
    assert type(aggregator) is AGGREGATORS[name] and deltas.norm(dim=1).max() > 0.3
    summed, _ = aggregator.gather(run.mechanism.next_round(), run.client.weights, diagnose=False)
    torch.testing.assert_close(summed.total, deltas.renorm(2, 0, 0.3).sum(0))
    assert run.weights.equal(before)
