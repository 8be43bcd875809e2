import math

import numpy as np
import pytest

from fedvox.errors import FedvoxError
from fedvox.privacy.accounting.audit import epsilon_lower_bound


@pytest.mark.parametrize(
    ("canaries", "guesses", "correct", "delta", "published"),
    [
        (100, 100, 75, 0, 0.702),
        (100, 100, 75, 1e-4, 0.699),
        (1000, 100, 75, 1e-4, 0.673),
        (100_000, 1510, 1439, 1e-5, 2.675),
    ],
)
def test_the_papers_worked_examples(canaries, guesses, correct, delta, published):
    assert epsilon_lower_bound(canaries, guesses, correct, delta, 0.95) == pytest.approx(published, abs=1e-3)


def test_perfect_guesses_have_a_closed_form():
    accuracy = 0.01 ** (1 / 200)
    assert epsilon_lower_bound(200, 200, 200, 0, 0.99) == pytest.approx(math.log(accuracy / (1 - accuracy)))


def test_randomised_response_is_overestimated_as_often_as_the_confidence_allows():
    hits = np.random.default_rng(0).binomial(1000, math.e / (1 + math.e), size=4000)
    bound = {count: epsilon_lower_bound(1000, 1000, count, 0, 0.9) for count in set(hits)}
    bounds = np.array([bound[count] for count in hits])
    assert 0.07 < np.mean(bounds > 1) < 0.11
    assert np.median(bounds) > 0.88


def test_leaks_that_delta_allows_do_not_refute_a_claim():
    # Revealing each canary with probability 0.01 is (0, 0.01)-private, and gives 100 sure guesses.
    assert epsilon_lower_bound(10_000, 100, 100, 0.01, 0.95) == 0
    assert epsilon_lower_bound(10_000, 100, 100, 0, 0.95) > 3


@pytest.mark.parametrize(("guesses", "correct"), [(0, 0), (100, 0), (100, 50)])
def test_no_evidence_gives_zero(guesses, correct):
    assert epsilon_lower_bound(100, guesses, correct, 1e-5, 0.95) == 0


@pytest.mark.parametrize(
    "bad", [(10, 11, 5, 0, 0.9), (10, 5, 6, 0, 0.9), (10, 5, 5, -1, 0.9), (10, 5, 5, 0, 95)]
)
def test_impossible_input_is_refused(bad):
    with pytest.raises(FedvoxError):
        epsilon_lower_bound(*bad)
