"""Each person's privacy budget over all runs: `fedvox budget`. Needs no torch."""

from dataclasses import dataclass
from pathlib import Path

from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.privacy.accounting.epsilon import check_delta, check_target
from fedvox.privacy.people.database import ledger_path
from fedvox.privacy.people.ledger import Charge, PeopleLedger, open_ledger
from fedvox.privacy.people.register import RegisteredSpeakers, Roster
from fedvox.runs.identities import roster_of, roster_of_names

__all__ = ["Spending", "Use", "set", "show", "withdraw"]


@dataclass(frozen=True)
class Use:
    """A run that could have sampled some of the speakers."""

    run: str  # its folder, where it was last seen
    date: str
    purpose: str
    speakers: int  # of those who were asked about
    epsilon: float | None  # of this run alone, with the rounds that it has reserved; None without a guarantee
    delta: float | None
    secure: bool  # whether it had noise from a secret key


@dataclass(frozen=True)
class Spending:
    """What the ledger holds of some speakers. The first four are those of the one who has spent the most."""

    epsilon: float  # over all private runs
    delta: float | None
    limit: float | None  # None for a public speaker, or before a first run or `set` has given one
    left: float | None  # the epsilon of a further run with `cohort: all` that would fit
    speakers: int
    public: int
    withdrawn: list[str]
    runs: list[Use]  # the private ones
    runs_without_noise: list[Use]  # and any others without a guarantee. `epsilon` does not cover them.
    models: list[str]  # that hold their data, where each was last seen
    ledger: str


def show(manifest: str | Path, *, speaker: str | None = None) -> Spending:
    """What has been done with the voices of a manifest's speakers, or with one speaker's."""
    source = _open(manifest)
    with open_ledger(commit=False) as ledger:
        return _spending(ledger, ledger.identify(_roster(ledger, source, speaker)))


def set(
    manifest: str | Path,
    *,
    epsilon: float | None = None,
    delta: float | None = None,
    public: bool = False,
    speaker: str | None = None,
) -> Spending:
    """Give the speakers a limit on their total over all runs, or declare that their recordings are public."""
    if (epsilon is None, delta is None) != (public, public):
        raise FedvoxError("Give either --epsilon and --delta, or --public.")
    source = _open(manifest)
    if epsilon is not None and delta is not None:
        check_target(epsilon)
        try:
            check_delta(delta, len(source.true_speakers))
        except FedvoxError as error:
            raise FedvoxError(str(error).replace("privacy.delta", "--delta")) from None
    with open_ledger() as ledger:
        roster = _roster(ledger, source, speaker)
        if epsilon is None or delta is None:
            ledger.set_public(roster)
        else:
            ledger.set_limit(ledger.identify(roster), epsilon, delta)
        return _spending(ledger, ledger.identify(roster))


def withdraw(manifest: str | Path, *, speaker: str) -> Spending:
    """Keep a person out of every run that starts or resumes from now on. `models` already hold their data."""
    source = _open(manifest)
    with open_ledger() as ledger:
        roster = _roster(ledger, source, speaker)
        ledger.withdraw(ledger.identify(roster))
        return _spending(ledger, ledger.identify(roster))


def _open(manifest: str | Path) -> Manifest:
    source = Manifest(manifest_path(manifest), to_label=True)
    if not source.true_speakers:
        raise FedvoxError(f"No row of {source.path} has a speaker, so nobody has a budget. Add the speakers.")
    return source


def _roster(ledger: PeopleLedger, manifest: Manifest, speaker: str | None) -> Roster:
    """One whose rows have been deleted is still found, by their name in the manifest's corpus."""
    everyone = roster_of(manifest)
    if speaker is None:
        return everyone
    if (speaker := str(speaker).strip()) in manifest.true_speakers:
        position = manifest.true_speakers.index(speaker)
        return Roster([speaker], [everyone.listings[position]], lambda _: everyone.identity(position))
    named = roster_of_names(manifest.corpus, [speaker])
    person = ledger.identify(named)
    if not (person.withdrawn.any() or ledger.charges_of(person)):
        raise FedvoxError(
            f"There is no speaker {speaker!r} in {manifest.path}, nor in any run on its corpus. Give the id "
            "as the rows' `speaker` has it."
        )
    return named


def _spending(ledger: PeopleLedger, people: RegisteredSpeakers) -> Spending:
    uses = [_use(ledger, charge, count) for charge, count in ledger.charges_of(people)]
    return Spending(
        *ledger.account(people),
        speakers=len(people),
        public=int(people.public.sum()),
        withdrawn=people.speakers[people.withdrawn].tolist(),
        runs=[use for use in uses if use.epsilon is not None],
        runs_without_noise=[use for use in uses if use.epsilon is None],
        models=sorted({*ledger.models_of(people).values()}),
        ledger=str(ledger_path()),
    )


def _use(ledger: PeopleLedger, charge: Charge, speakers: int) -> Use:
    epsilon = ledger.spent(charge.key) if charge.delta else None
    secure = charge.secure and epsilon is not None
    return Use(charge.place, charge.date, charge.purpose, speakers, epsilon, charge.delta, secure)
