import numpy as np
import pytest

from fedvox.evaluation.evidence import Against, Evidence, outcome
from fedvox.evaluation.intervals import wer_interval

ERRORS = np.array([[1, 10], [3, 10], [0, 5], [5, 5], [2, 20], [1, 50]])


def test_a_speakers_utterances_are_resampled_together():
    found = Evidence(list("abacba"), ERRORS, ERRORS * [2, 1]).of_all_rows()
    assert (found.wer, found.speakers, found.utterances, found.too_small) == (12, 3, 6, True)
    assert found.interval == wer_interval(np.array([[2, 65], [5, 30], [5, 5]]))
    assert (found.against.wer, found.against.difference) == (24, -12)


def test_one_row_without_a_speaker_leaves_an_interval_only_to_the_groups_without_it():
    evidence = Evidence([*"abcde", None], ERRORS, ERRORS)
    whole, known = evidence.of_all_rows(), evidence.of_rows(np.arange(5))
    assert (whole.speakers, whole.interval, whole.against.interval, whole.too_small) == (5, None, None, True)
    assert known.interval[0] < known.wer == 22 < known.interval[1] and not known.too_small


@pytest.mark.parametrize(
    ("interval", "speakers", "expected"),
    [
        ((-3, -0.01), 5, "better"),
        ((0.01, 3), 5, "worse"),
        ((-3, 0), 50, "not distinguishable"),
        ((0, 0), 50, "not distinguishable"),
        ((-3, -3), 4, "not distinguishable"),
        (None, 50, "not distinguishable"),
    ],
)
def test_outcome(interval, speakers, expected):
    assert outcome(Against(10, 0, interval), speakers) == expected
