import numpy as np
import pytest
from scipy import stats

from fedvox.reports.scores import SpeakerErrors, align, histogram


def test_the_interval_is_scipys_bootstrap_over_speakers():
    rng = np.random.default_rng(1)
    words = rng.integers(5, 200, 60)
    edits = rng.binomial(
        words, rng.beta(1, 3, 60)
    )  # Speakers differ, so resampling words would be too narrow.
    expected = stats.bootstrap(
        (edits, words),
        lambda edits, words, axis: 100 * edits.sum(axis) / words.sum(axis),
        paired=True,
        method="percentile",
        random_state=rng,
    ).confidence_interval
    assert SpeakerErrors(edits, words).interval() == pytest.approx(expected, abs=0.4)


def test_speakers_without_words_are_left_out_and_one_has_no_interval():
    columns = ["words", "insertions", "deletions", "substitutions"]
    speakers = SpeakerErrors.of({"columns": columns, "speakers": [[0, 2, 0, 0], [8, 1, 2, 3]]})
    assert (speakers.rates.tolist(), speakers.interval()) == ([75], None)


def test_histogram():
    counts = dict(histogram(np.array([0, 9.9, 10, 99.9, 100, 450])))
    assert {name: count for name, count in counts.items() if count} == {
        "0–10": 2,
        "10–20": 1,
        "90–100": 1,
        "100+": 2,
    }


@pytest.mark.parametrize(
    ("said", "written", "expected"),
    [
        ("a b c", "a x c", [("equal", "a", "a"), ("substitute", "b", "x"), ("equal", "c", "c")]),
        (
            "a b c",
            "b c d",
            [("delete", "a", ""), ("equal", "b", "b"), ("equal", "c", "c"), ("insert", "", "d")],
        ),
        ("a b", "", [("delete", "a", ""), ("delete", "b", "")]),
        ("", "a", [("insert", "", "a")]),
    ],
)
def test_alignment(said, written, expected):
    assert align(said, written) == expected
