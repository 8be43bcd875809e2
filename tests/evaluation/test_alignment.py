import pytest

from fedvox.evaluation.scoring import align, commonest_confusions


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
        ("你好", "你 们", [("equal", "你", "你"), ("substitute", "好", "们")]),
        ("", "a", [("insert", "", "a")]),
    ],
)
def test_alignment(said, written, expected):
    assert align(said, written) == expected


def test_confusions_are_ranked_by_the_utterances_that_have_them():
    pairs = [("go up", "no up"), ("go", "no"), ("bed", "bad"), ("cat", "cut"), ("the end", "end")]
    pairs += [("stop", "stop la la la la"), ("yes", "yes um"), ("no", "um no")]
    found = commonest_confusions(pairs, most=2)
    assert {kind: [tuple(each.values()) for each in listed] for kind, listed in found.items()} == {
        "substitutions": [("go", "no", 2), ("bed", "bad", 1)],
        "deletions": [("the", "", 1)],
        "insertions": [("", "um", 2), ("", "la", 1)],
    }
