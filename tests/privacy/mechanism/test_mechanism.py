import numpy as np
import pytest
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy import stats

from fedvox import FedvoxError
from fedvox.privacy import gaussian
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.privacy.mechanism.clipped_sum import ClippedSum
from fedvox.privacy.mechanism.clipping import RULES
from fedvox.privacy.mechanism.release import Mechanism
from fedvox.privacy.plan import plan_of
from fedvox.privacy.settings import PrivacySettings
from tests.operations import count_operations

LAYERS = {"a.weight": 900, "a.bias": 99, "gain": 1}
KEY = Key.from_seed(0)


def mechanism(z=0.0, cohort=1, population=1, layers=LAYERS, key=KEY, **settings):
    plan = plan_of(Spend("poisson", cohort, population, z, rounds=3))
    return Mechanism(PrivacySettings(**{"clip": 1} | settings), plan, layers, key, Ledger())


def sum_of(mechanism, deltas):
    summed = ClippedSum(mechanism.next_round(), torch.device("cpu"))
    for delta in deltas:
        summed.add_user(delta)
    return summed


def release(mechanism, deltas=()):
    return mechanism.release(sum_of(mechanism, deltas))


def clipped_sum(deltas, **settings):
    return release(mechanism(**settings), deltas.values()).double()


def greedy(norms, sizes):
    return 1e6 * sizes


def broken(norms, sizes):
    return np.array([np.nan, -1, np.inf])


def awkward_deltas(rng):
    for _ in range(40):
        scales = rng.choice([0, 1e-44, 1e-30, 1e-9, 1e-3, 1, 1e9, 1e25, 5e37], 3)
        delta = torch.from_numpy(rng.uniform(-5, 5, 1000) * np.repeat(scales, list(LAYERS.values()))).float()
        yield delta
        yield delta.index_fill(0, torch.tensor(rng.integers(1000)), rng.choice([np.nan, np.inf, -np.inf]))
    yield torch.zeros(1000)


@pytest.mark.parametrize("clip", [1e-8, 0.01, 100])
@pytest.mark.parametrize("rescale", [False, True])
@pytest.mark.parametrize(
    "rule",
    [
        *({"clipping": name} for name in [*RULES, f"{__name__}:greedy", f"{__name__}:broken"]),
        {"clipping": "dim", "layer_weights": {"*.bias": 50}},
    ],
)
def test_one_user_moves_the_sum_by_at_most_the_clip(rule, rescale, clip):
    rng, settings = np.random.default_rng(0), {"clip": clip, "rescale": rescale, **rule}
    others = {user: torch.from_numpy(rng.normal(size=1000)).float() for user in "az"}
    without = clipped_sum(others, **settings)
    for delta in awkward_deltas(rng):
        alone = clipped_sum({"m": delta}, **settings)
        assert alone.norm() <= clip
        assert delta.isfinite().all() or not alone.any()
        assert (clipped_sum(others | {"m": delta}, **settings) - without - alone).norm() <= 1e-6 * clip


@pytest.mark.parametrize(
    ("settings", "before", "after"),
    [
        ({"clipping": "global"}, [3, 4, 0], [0.6, 0.8, 0]),
        ({"clipping": "global"}, [0.3, 0.4, 0.5], [0.3, 0.4, 0.5]),
        ({"clipping": "uniform"}, [0.7, 0.1, 4], [3**-0.5, 0.1, 3**-0.5]),
        ({"clipping": "dim"}, [3, 0.1, 4], [0.9**0.5, 0.1, 0.001**0.5]),
        ({"clipping": "dim", "layer_weights": {"gain": 1001}}, [3, 3, 3], np.sqrt([0.45, 0.0495, 0.5005])),
        ({"clipping": "uniform", "rescale": True}, [3, 0.1, 0], [3**-0.5, 3**-0.5, 0]),
        ({"clipping": "uniform", "rescale": True}, [0.9, 0.1, 0], [0.9, 0.1, 0]),
        ({"clip": None}, [30, 40, 50], [30, 40, 50]),
    ],
)
def test_rules_give_their_bounds(settings, before, after):
    def with_norms(norms):
        return torch.cat(
            [torch.full((size,), norm / size**0.5) for norm, size in zip(norms, LAYERS.values(), strict=True)]
        )

    result = clipped_sum({"u": with_norms(before)}, **settings)
    torch.testing.assert_close(result.float(), with_norms(after).float(), rtol=1e-5, atol=0)


def test_the_sum_is_divided_by_the_expected_cohort_not_the_realised_one():
    mean = release(mechanism(cohort=30, population=100), [torch.full((1000,), 0.01)] * 24)
    assert mean[0].item() == pytest.approx(0.01 * 24 / 30)


def test_only_a_sum_clipped_for_this_very_round_is_released_and_only_once():
    strict, lax = mechanism(z=1), mechanism(z=1, clip=100)
    summed = sum_of(strict, [torch.ones(1000)])
    with pytest.raises(ValueError, match="not clipped under the terms"):
        strict.release(sum_of(lax, [torch.ones(1000)]))
    strict.release(summed)
    with pytest.raises(ValueError, match="not clipped under the terms"):
        strict.release(summed)
    assert strict.ledger.rounds == 1


def test_an_empty_round_has_the_accounted_gaussian_noise_and_is_counted():
    empty = mechanism(z=1.3, cohort=20, population=100, clip=0.01, layers={"a": 150_001, "b": 50_000})
    noise = release(empty).numpy() * 20 / 0.01
    assert empty.ledger.own == (Spend("poisson", 20, 100, 1.3, 1),)
    assert noise.std() == pytest.approx(1.3, rel=0.005)
    assert stats.kstest(noise, "norm", (0, 1.3)).pvalue > 0.01
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.01


def test_no_two_rounds_layers_chunks_or_keys_share_noise():
    size, layers, draws = 1 << 16, {"a": 1 << 17, "b": 1 << 16}, []
    for key in (KEY, Key.from_seed(1)):
        noisy = mechanism(z=1, layers=layers, key=key)
        draws += [release(noisy).view(3, size) for _ in range(3)]
    assert (torch.corrcoef(torch.cat(draws)) - torch.eye(18)).abs().max() < 0.02


def test_the_noise_is_box_muller_on_one_aes_stream_whatever_the_chunks_and_threads(monkeypatch):
    stream = Cipher(algorithms.AES(KEY.derive("noise/3", 7)), modes.CTR(bytes(16))).encryptor()
    length, angle = ((np.frombuffer(stream.update(bytes(16 * 501)), "<u8") >> 11) + 1).reshape(
        -1, 2
    ).T / 2**53
    expected = (np.sqrt(-2 * np.log(length)) * np.exp(2j * np.pi * angle)).view(float)[:1001]
    monkeypatch.setattr(gaussian, "_CHUNK", 64)
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        gaussian.add_noise(values := torch.ones(1001, dtype=torch.float64), 2, KEY, 7, 3)
        np.testing.assert_allclose(values, 1 + 2 * expected, atol=1e-12)


def test_noise_that_is_drawn_ahead_is_the_same_and_leaves_few_operations_for_the_release():
    settings, plan = PrivacySettings(clip=1), plan_of(Spend("poisson", 1, 1, 1.0, rounds=3))
    releases, operations = [], []
    for ahead in (False, True):
        noisy = Mechanism(settings, plan, {"a": 1 << 19, "b": 3}, KEY, Ledger(), ahead=ahead)
        first, summed = release(noisy), sum_of(noisy, [])
        with count_operations() as counter:
            releases.append(torch.cat([first, noisy.release(summed)]))
        operations.append(counter.count)
    assert releases[0].equal(releases[1])
    assert operations[1] <= 10 < 100 < operations[0]


def test_noise_can_be_kept_to_chosen_layers():
    mean = release(mechanism(z=1, sigma=1, delta=1e-5, noise_layers=["*.bias"]))
    assert mean.nonzero().flatten().tolist() == list(range(900, 999))
    with pytest.raises(FedvoxError, match="'mlp' matches no layer"):
        mechanism(z=1, sigma=1, delta=1e-5, noise_layers=["mlp"])


def test_no_round_runs_past_the_plan():
    planned = mechanism(z=1)
    for _ in range(3):
        release(planned)
    with pytest.raises(FedvoxError, match="3 planned rounds"):
        release(planned)
