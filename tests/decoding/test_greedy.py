import pytest
import torch

from fedvox.decoding.greedy import greedy_search

END, VOCABULARY = 0, 200


class Script:
    """Writes each clip's given tokens. Its second choice is always token 1."""

    def __init__(self, scripts):
        self.scripts = [iter(each) for each in scripts]

    def step(self, tokens):
        logits = 2 * torch.eye(VOCABULARY)[[next(each) for each in self.scripts]]
        logits[:, 1] += 1
        return logits

    def keep(self, rows):
        self.scripts = [self.scripts[row] for row in rows]


def decode(scripts, limit=150, suppressed=(), first=()):
    results = greedy_search(Script(scripts), [9], END, [limit] * len(scripts), list(suppressed), list(first))
    return [result.tokens for result in results]


def test_clips_end_at_their_own_end_tokens():
    assert decode([[5, 6, 7, END], [END], [8, END]]) == [[5, 6, 7], [], [8]]


@pytest.mark.parametrize("phrase", [[4], [4, 5, 6], list(range(10, 40))])
def test_endless_repetition_ends_and_keeps_the_phrase_once(phrase):
    assert decode([[2, 3, *phrase * 500], [7, END]]) == [[2, 3, *phrase], [7]]


def test_what_people_really_repeat_is_kept():
    digits, chorus = [4] * 16, list(range(10, 30)) * 3
    assert decode([[*digits, END], [*chorus, END]]) == [digits, chorus]


def test_a_runaway_that_never_repeats_ends_at_its_limit():
    assert decode([range(2, VOCABULARY)], limit=20) == [list(range(2, 22))]


def test_suppressed_tokens_are_not_written():
    assert decode([[END, 5, 6, END]], suppressed=[5], first=[END]) == [[1, 1, 6]]
