import json
from dataclasses import asdict, replace

import pytest

from fedvox.errors import FedvoxError
from fedvox.privacy.ledger import Ledger, Spend

ROUND = Spend("poisson", 10, 100, 0.1 + 0.2, 1)


@pytest.mark.parametrize(
    "change", [{"noise_multiplier": 0.3}, {"cohort": 11}, {"population": 101}, {"sampling": "fixed"}]
)
def test_only_equal_consecutive_rounds_merge(change):
    other = replace(ROUND, **change)
    ledger = Ledger().record(ROUND).record(replace(ROUND, rounds=2)).record(other).record(ROUND)
    assert ledger.own == (replace(ROUND, rounds=3), other, ROUND)
    assert ledger.rounds == 5


def test_inherited_rounds_are_spent_but_not_this_runs_own():
    ledger = Ledger(inherited=(ROUND,)).record(ROUND)
    assert ledger.rounds == 1
    assert ledger.spends == (ROUND, ROUND)


def test_json_keeps_every_bit():
    ledger = Ledger((replace(ROUND, rounds=7),), (ROUND, replace(ROUND, cohort=3)))
    assert Ledger.from_json(json.loads(json.dumps(ledger.to_json()))) == ledger


def test_an_entry_names_its_kind_and_an_unknown_kind_is_refused():
    assert ROUND.to_json()["kind"] == "poisson" and Spend.from_json(ROUND.to_json()) == ROUND
    with pytest.raises(FedvoxError, match=r"kind 'banded'\. Upgrade"):
        Ledger.from_json({"inherited": [], "own": [asdict(ROUND) | {"kind": "banded"}]})


@pytest.mark.parametrize(
    "own",
    [
        None,
        [3],
        [{}],
        [asdict(ROUND)],
        *([ROUND.to_json() | each] for each in ({"rounds": -1}, {"cohort": "9"})),
    ],
)
def test_a_damaged_ledger_is_refused(own):
    with pytest.raises(FedvoxError, match="ledger is damaged"):
        Ledger.from_json({"inherited": [], "own": own})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cohort": 101}, "above the population"),
        ({"cohort": 0}, "cohort must be"),
        ({"rounds": 1.5}, "rounds must be"),
        ({"population": 10**400}, "population must be"),
        ({"noise_multiplier": float("nan")}, "noise multiplier"),
        ({"sampling": "shuffle"}, "poisson or fixed"),
    ],
)
def test_an_impossible_spend_is_refused(change, message):
    with pytest.raises(FedvoxError, match=message):
        replace(ROUND, **change)
