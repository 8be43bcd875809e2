import numpy as np
import pytest
from scipy import stats

from fedvox.evaluation.intervals import difference_interval, wer_interval
from studies.intervals import POPULATIONS, coverage


def test_with_eight_speakers_the_intervals_cover_where_plain_percentiles_do_not():
    found = coverage(POPULATIONS["even"], speakers=8, trials=300)  # The standard error is 1.3 points.
    assert 92 <= found["wer"] <= 98 and 92 <= found["difference"] <= 98 and 2 <= found["false_verdicts"] <= 8
    assert found["percentile"] < 91


@pytest.mark.parametrize("speakers", [8, 200])
def test_with_equal_words_they_are_students_intervals_for_the_speakers_mean(speakers):
    rng = np.random.default_rng(0)
    errors = rng.normal(300, 60, speakers).round()
    fewer = errors - rng.normal(20, 10, speakers).round()
    first, second = (np.stack([each, np.full(speakers, 1000)], 1) for each in (errors, fewer))
    for found, test in (
        (wer_interval(first), stats.ttest_1samp(errors / 10, 0)),
        (difference_interval(second, first), stats.ttest_rel(fewer / 10, errors / 10)),
    ):
        low, high = test.confidence_interval()
        assert found == pytest.approx((low, high), abs=0.12 * (high - low))


def test_the_order_of_speakers_does_not_count_and_that_of_models_mirrors_it():
    rng = np.random.default_rng(0)
    first, second = POPULATIONS["uneven"].draw(12, [1, 0.8], rng)
    order, (low, high) = rng.permutation(12), difference_interval(first, second)
    assert wer_interval(first[order]) == wer_interval(first)
    assert difference_interval(second[order], first[order]) == (-high, -low)


def test_few_errors_give_the_exact_limits_of_a_count_and_never_an_interval_of_no_width():
    flawless, one_each = np.array([[0, 100]] * 5), np.array([[1, 100]] * 5)
    assert wer_interval(flawless) == pytest.approx((0, -np.log(0.02) / 5))
    low, high = 5 * np.array(wer_interval(one_each))
    assert (stats.poisson.sf(4, low), stats.poisson.cdf(5, high)) == pytest.approx((0.02, 0.02))
    assert difference_interval(flawless, flawless)[1] > 0


@pytest.mark.parametrize("name", POPULATIONS)
def test_five_speakers_are_enough_for_the_coverage(name):
    population, rng = POPULATIONS[name], np.random.default_rng(1)
    intervals = np.array([wer_interval(population.draw(5, [1], rng)[0]) for _ in range(2000)])
    assert np.mean((intervals[:, 0] <= population.wer) & (population.wer <= intervals[:, 1])) >= 0.92


def test_it_takes_two_speakers_with_words_and_never_goes_below_zero():
    for speakers in (np.zeros((0, 2), int), np.array([[3, 10]]), np.array([[3, 10], [2, 0]])):
        assert wer_interval(speakers) is None and difference_interval(speakers, speakers) is None
    assert wer_interval(np.array([[0, 10], [1, 10]]))[0] >= 0


def test_insertions_into_a_speakers_silence_count_as_in_the_wer():
    low, high = wer_interval(np.array([[1, 10]] * 40 + [[5, 0]] * 40))
    assert 10 < low < 60 < high
