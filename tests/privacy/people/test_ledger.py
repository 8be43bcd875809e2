"""The ledger of people, with plain identities."""

import resource
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedvox import FedvoxError
from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.ledger import Spend
from fedvox.privacy.people.ledger import Charge, OverBudgetError, open_ledger
from fedvox.privacy.people.register import Identity, Roster, mark_of

DELTA = 1e-4


def roster(**recordings):
    """Speakers by name, each with a recording for every letter."""
    identities = [
        Identity([mark_of(f"name {name}".encode())], [mark_of(clip.encode()) for clip in clips])
        for name, clips in recordings.items()
    ]
    listings = [mark_of(repr(identity).encode()) for identity in identities]
    return Roster(list(recordings), listings, identities.__getitem__)


def charge(key, rounds=8):
    spends = (Spend("poisson", 10, 10, 2.0, rounds, everyone=True),)
    return Charge(key, spends, epsilon_of(spends, DELTA, "pld"), DELTA)


def reserve(key, rounds=8, **recordings):
    with open_ledger() as ledger:
        entry = charge(key, rounds), ledger.identify(roster(**recordings))
        ledger.check([entry])
        ledger.record(*entry)


def account(**recordings):
    with open_ledger(commit=False) as ledger:
        return ledger.account(ledger.identify(roster(**recordings)))


def test_the_first_run_sets_the_limit_and_a_refused_run_changes_nothing(home):
    reserve("first", ann="a", bob="b")
    with pytest.raises(OverBudgetError, match=r"of 2 speakers.* a run of epsilon 0"):
        reserve("second", 1, ann="a", bob="b", eve="e")
    spent = charge("").epsilon
    assert account(ann="a")[:3] == (spent, DELTA, spent)
    assert account(eve="e") == (0, None, None, None)
    assert [stat.S_IMODE(path.stat().st_mode) for path in home.iterdir()] == [0o600]


def test_a_name_or_any_recording_leads_to_the_same_budget():
    reserve("first", ann="ab")
    for renamed in ({"ann": "x"}, {"anna": "bx"}):
        with pytest.raises(OverBudgetError):
            reserve("second", **renamed)


def test_speakers_who_turn_out_to_be_one_person_have_the_runs_and_the_withdrawal_of_both():
    reserve("first", ann="a")
    reserve("second", bob="b")
    with open_ledger() as ledger:
        ledger.withdraw(ledger.identify(roster(bob="b")))
        ledger.identify(roster(both="ab"))
        assert ledger.identify(roster(ann="a", eve="e")).withdrawn.tolist() == [True, False]
    assert account(ann="a").epsilon == pytest.approx(charge("", 16).epsilon)


def test_only_the_recordings_that_were_declared_are_public():
    with open_ledger() as ledger:
        ledger.identify(roster(ann="a"))
        ledger.set_public(roster(ann="ab"))
        public = [ledger.identify(roster(ann=clips)).public[0] for clips in ("a", "ab", "ax", "x")]
        assert public == [True, True, False, False]
    reserve("first", ann="a")
    reserve("second", ann="a")
    with open_ledger() as ledger:
        ledger.set_limit(ledger.identify(roster(ann="a")), 8, DELTA)
    with pytest.raises(OverBudgetError):
        reserve("third", ann="a")


def test_rounds_that_are_given_back_can_be_reserved_again_but_no_more():
    reserve("first", ann="a")
    with open_ledger() as ledger:
        ledger.settle("first", charge("", 2).spends)
    assert account(ann="a").left == pytest.approx(charge("", 6).epsilon, rel=0.01)
    with pytest.raises(OverBudgetError):
        reserve("first", 9, ann="a")
    reserve("first", ann="a")
    with open_ledger() as ledger:
        ledger.settle("first", None)
    reserve("second", 50, ann="a")


def test_a_run_without_noise_is_recorded_and_neither_counted_nor_refused():
    reserve("first", ann="a")
    with open_ledger() as ledger:
        ledger.check([(Charge("plain"), people := ledger.identify(roster(ann="a")))])
        ledger.record(Charge("plain"), people)
        assert [run.key for run, _ in ledger.charges_of(people)] == ["first", "plain"]
    assert account(ann="a").epsilon == charge("").epsilon


def test_of_runs_that_start_at_once_only_one_fits():
    def fits(key):
        try:
            reserve(key, ann="a")
        except OverBudgetError:
            return False
        return True

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(fits, "abcdef")) == 1


@pytest.mark.slow
def test_a_process_that_is_killed_while_it_gives_back_leaves_the_reservation():
    reserve("first", ann="a")
    program = (
        "import os; from fedvox.privacy.people.ledger import open_ledger\n"
        "with open_ledger() as ledger: ledger.settle('first', None); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert account(ann="a").epsilon == charge("").epsilon


def test_a_full_disk_refuses_the_run_and_keeps_the_ledger(home):
    reserve("first", ann="a")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((home / "ledger.sqlite").stat().st_size, before[1]))
    try:
        with pytest.raises(FedvoxError, match="Free some space"):
            reserve("second", **{f"speaker {number}": "" for number in range(2000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert account(ann="a").epsilon == charge("").epsilon


@pytest.mark.parametrize("content", [b"", b"not a database" * 100])
def test_a_damaged_ledger_is_not_taken_for_a_new_one(home, content):
    (home / "ledger.sqlite").write_bytes(content)
    with pytest.raises(FedvoxError, match=r"ledger\.sqlite, is damaged"):
        reserve("first", ann="a")
