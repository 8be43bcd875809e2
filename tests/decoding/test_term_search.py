import math

import pytest
import torch

from fedvox.decoding.greedy import greedy_search
from fedvox.decoding.term_search import TermSearch

PIECES = ["", " call", " an", " An", "n", "ie", " Shi", " Sio", "von", "bhan", " now", "'s"]
END = 0


class Chain:
    """A decoder whose next token depends on each clip's table and on all that its row has read."""

    def __init__(self, tables):
        self.rows = [(table, None) for table in tables]

    def step(self, tokens):
        self.rows = [
            (table, "" if read is None else read + text(more))
            for (table, read), more in zip(self.rows, tokens, strict=True)
        ]
        logits = torch.full((len(self.rows), len(PIECES)), -40.0)
        for row, (table, read) in enumerate(self.rows):
            for piece, probability in table.get(read, {"": 1}).items():
                logits[row, PIECES.index(piece)] = math.log(probability)
        return logits

    def keep(self, rows):
        self.rows = [self.rows[row] for row in rows]


def text(tokens):
    return "".join(PIECES[token] for token in tokens)


def decode(tables, *terms, weight=5.0, beam=4, limit=20, suppressed=()):
    spelt = [list(map(PIECES.index, term)) for term in terms]
    search = TermSearch(spelt, text, weight, beam) if terms else greedy_search
    found = search(Chain(tables), [END], END, [limit] * len(tables), list(suppressed), [])
    return [text(each.tokens).strip() for each in found]


SIOBHAN, ANN = [" Sio", "bhan"], [" An", "n"]
CALL = {
    "": {" call": 1},
    " call": {" Shi": 0.9, " Sio": 0.1},
    " call Shi": {"von": 1},
    " call Shivon": {" now": 1},
    " call Sio": {"von": 0.8, "bhan": 0.2},
    " call Siobhan": {" now": 1},
}


def test_a_term_wins_once_its_bonus_exceeds_its_cost():
    cost = math.log(0.9 / (0.1 * 0.2))
    assert decode([CALL], SIOBHAN, weight=cost + 0.1) == ["call Siobhan now"]
    assert decode([CALL], SIOBHAN, weight=cost - 0.1) == decode([CALL]) == ["call Shivon now"]


@pytest.mark.parametrize("beam", [1, 4])
def test_a_term_that_fails_leaves_the_greedy_transcript(beam):
    never = CALL | {" call Sio": {"von": 1}}
    assert decode([never], SIOBHAN, beam=beam) == ["call Shivon now"]
    assert decode([CALL], SIOBHAN, beam=beam, suppressed=[PIECES.index("bhan")]) == ["call Shivon now"]
    assert decode([CALL], SIOBHAN, beam=beam, limit=2) == ["call Shi"]


@pytest.mark.parametrize(
    ("after", "expected"), [("", "Ann"), (" now", "Ann now"), ("'s", "Ann's"), ("ie", "an")]
)
def test_a_term_counts_only_as_a_whole_word(after, expected):
    assert decode([{"": {" an": 0.7, " An": 0.3}, " An": {"n": 1}, " Ann": {after: 1}}], ANN) == [expected]


def test_repeating_a_term_earns_nothing():
    table = {" Ann" * count: {"": 0.8, " An": 0.2} for count in range(20)}
    table |= {" Ann" * count + " An": {"n": 1} for count in range(20)}
    assert decode([table], ANN) == ["Ann"]


def test_clips_do_not_affect_each_other():
    ann = {"": {" an": 0.7, " An": 0.3}, " An": {"n": 1}}
    assert decode([ann, CALL, {}, CALL], ANN, SIOBHAN) == ["Ann", "call Siobhan now", "", "call Siobhan now"]


def test_a_loop_ends_as_in_greedy_decoding():
    loop = {" now" * count: {" now": 1} for count in range(60)}
    assert decode([loop], ANN, limit=50) == decode([loop], limit=50) == ["now"]
