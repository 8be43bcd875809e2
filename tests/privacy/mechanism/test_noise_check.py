import numpy as np
import pytest

from fedvox.privacy import gaussian
from fedvox.privacy.key import Key, SumBoundKey
from fedvox.privacy.ledger import Spend
from fedvox.privacy.mechanism.clipping import Clipper
from fedvox.privacy.mechanism.noise_check import check_mechanism
from fedvox.privacy.settings import PrivacySettings

LAYERS = {"weight": 3000, "bias": 40}
ADD_NOISE = gaussian.add_noise


def check(seed=0, share=0.0):
    settings = PrivacySettings(clip=0.01, quantile=0.5 if share else None)
    key = SumBoundKey(Key.from_seed(seed).secret)
    return check_mechanism(settings, Spend("poisson", 50, 500, 0.7, 10, share), LAYERS, key)


def scale_noise(monkeypatch, factor, layers=range(9)):
    def scaled(values, deviation, key, number, layer):
        ADD_NOISE(values, deviation * (factor if layer in layers else 1), key, number, layer)

    monkeypatch.setattr(gaussian, "add_noise", scaled)


def test_it_passes_the_right_noise_and_catches_a_tenth_less_with_each_of_a_hundred_keys(monkeypatch):
    right = [check(seed) for seed in range(100)]
    assert not any(each.faults for each in right)
    assert np.mean([each.noise_ratio for each in right]) == pytest.approx(1, abs=0.002)
    scale_noise(monkeypatch, 0.9)
    for seed in range(100):
        (fault,) = check(seed).faults
        assert fault.startswith(("the noise is 8", "the noise is 9"))


def test_it_names_a_small_layer_without_noise(monkeypatch):
    scale_noise(monkeypatch, 0.3, layers=[1])
    assert check().faults == ["the layer bias gets too little noise"]


def test_it_finds_noise_that_repeats(monkeypatch):
    monkeypatch.setattr(gaussian, "add_noise", lambda *given: ADD_NOISE(*given[:3], 0, given[4]))
    assert "correlated" in check().faults[-1]


def test_it_finds_a_delta_that_escapes_the_bound(monkeypatch):
    factors = Clipper.factors
    monkeypatch.setattr(Clipper, "factors", lambda self, norms: 1.01 * factors(self, norms))
    assert check().faults == ["a delta was left longer than the clipping bound"]


def test_it_measures_the_noise_on_the_votes_too(monkeypatch):
    assert not check(share=0.1).faults
    monkeypatch.setattr(Spend, "vote_deviation", property(lambda spend: 0.9 * 0.7 / (2 * 0.1**0.5)))
    assert check(share=0.1).faults[0].startswith("the noise on the votes is")
