"""A run's reservation in the ledger of people, from before round 1 until the run ends.

The whole spend is reserved first, so no crash leaves the ledger below the truth. The ledger then hears of
each checkpoint before anything is published. A folder whose checkpoint is behind that, or whose original is
still in its place, is a copy: its remaining rounds are another release, and are charged again.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from fedvox.errors import FedvoxError, log
from fedvox.privacy.people.ledger import Charge, PeopleLedger, open_ledger
from fedvox.privacy.people.register import RegisteredSpeakers, Standing
from fedvox.runs.checkpoint import Checkpoint, Spending
from fedvox.runs.entries import Entry, enter_run, place_of, read_entry, run_folder_of
from fedvox.runs.folder import RunFolder
from fedvox.runs.identities import roster_of
from fedvox.runs.licences import chain_of
from fedvox.runs.specification import Purpose, RunSpec
from fedvox.training.setup.admission import Bill, bill_of, check_bill, check_nobody_withdrew
from fedvox.training.setup.inputs import Inputs
from fedvox.training.setup.specification import begin_run, new_run


def reserve_new_run(inputs: Inputs, folder: RunFolder, purpose: Purpose) -> Checkpoint:
    if folder.privacy.exists():
        raise FedvoxError(
            f"{folder.checkpoint} is missing, and the run has published rounds that must not be run "
            "again. Restore it, or train in a new folder."
        )
    with open_ledger() as ledger:
        _forget_false_starts(ledger, folder)
        run = new_run(inputs, purpose, ledger)
        checkpoint = begin_run(inputs, folder, run)
        _enter(ledger, run.bill, folder, run.entry, purpose)
        unprotected = (
            (inputs.public, Charge(run.entry.public_key, purpose="training on speakers who consent")),
            (
                inputs.dev,
                Charge(run.entry.dev_key, purpose="a score of dev speakers, who were not trained on"),
            ),
        )
        for manifest, charge in unprotected:
            if manifest:
                charge = replace(charge, place=place_of(folder), saved=0)
                ledger.record(charge, ledger.identify(roster_of(manifest)))
        users = RegisteredSpeakers.joined(*(people for _, people in run.bill)) if run.bill else None
        return checkpoint._replace(spec=_with_standing(run.spec, inputs, ledger, users, run.entry))


def reserve_again(inputs: Inputs, folder: RunFolder, checkpoint: Checkpoint) -> Checkpoint:
    """For a run that resumes. What it has reserved already is not charged again."""
    spec, state, _ = checkpoint
    if not spec.licences:  # A release did not list them.
        named = (("seed model", spec.recipe.init), ("teacher", inputs.teacher.folder and inputs.teacher.name))
        licences = [link for role, name in named if name for link in chain_of(name, role)]
        spec = spec.model_copy(update={"licences": licences})
    with open_ledger() as ledger:
        entry = enter_run(ledger, folder) if run_folder_of(folder.path) else read_entry(folder)
        entry, users = entry or Entry(key=secrets.token_hex(16)), None
        if state.round < spec.recipe.rounds:
            check_nobody_withdrew(inputs, ledger)
        if inputs.train and inputs.train.true_speakers:
            people = ledger.identify(roster_of(inputs.train))
            spec = _without_withdrawn(spec, people)
            users, reserved = people[~people.among(spec.left_out)], ledger.charge(entry.key)
            if copied := bool(reserved and _is_copy(reserved, folder, state.round)):
                # Correlated noise hides a round's deltas over the next bands - 1 rounds too.
                first = max(0, state.round - (spec.plan.bands - 1 if spec.plan else 0))
                earlier = [*entry.earlier, entry.key, entry.public_key]
                entry = Entry(
                    key=secrets.token_hex(16), first_round=first, earlier=earlier, parents=entry.parents
                )
            plan = None if spec.no_guarantee_reason else spec.plan
            bill = bill_of(spec.recipe, plan, spec.lineage.inherited, (), users, entry)
            bill = [(_remainder(ledger, charge, copied), some) for charge, some in bill]
            bill = bill[:1] if state.spent.held_out else bill
            opening = f"{folder.path} is a copy of a run that has gone on, or may go on, elsewhere. " * copied
            check_bill(
                ledger, [item for item in bill if _grows(ledger, item[0])], inputs.train, opening, False
            )
            _enter(ledger, bill, folder, entry, spec.purpose, state.round)
        else:
            entry.write(folder)
        return checkpoint._replace(spec=_with_standing(spec, inputs, ledger, users, entry))


def note_checkpoint(folder: RunFolder, spec: RunSpec, rounds: int) -> None:
    """Call it once the checkpoint is durable, and before anything of it is published."""
    if not (entry := read_entry(folder)):
        return
    with open_ledger() as ledger:
        charge = ledger.charge(entry.key)
        if not (charge or spec.no_guarantee_reason or spec.recipe.deployed):
            raise FedvoxError(
                "The ledger of people no longer holds this run's reservation. The ledger has been replaced, "
                f"or another machine that shares it has begun a run in {folder.path}. Run the command again."
            )
        if charge and _is_copy(charge, folder, rounds):
            raise FedvoxError(
                f"A copy of this run has gone on in {charge.place}. Run the command again, and the "
                "remaining rounds are charged to the speakers' budgets as another run."
            )
        for key in (entry.key, entry.held_out_key):
            ledger.note_progress(key, place_of(folder), rounds)


@contextmanager
def giving_back(folder: RunFolder, spent: Callable[[], Spending | None]) -> Iterator[None]:
    """If the block fails or is interrupted, give back what never ran. `spent` is None before any round."""
    try:
        yield
    except BaseException:
        with suppress(FedvoxError):  # The reservation then stays, and the first error is the one to report.
            _give_back(folder, spent())
        raise


def conclude(inputs: Inputs, folder: RunFolder, spec: RunSpec) -> RunSpec:
    """With the totals as they are now, since other runs may have begun in the meantime."""
    entry = read_entry(folder)
    if not (inputs.train and entry and spec.recipe.privacy.noisy):
        return spec
    with open_ledger() as ledger:
        people = ledger.identify(roster_of(inputs.train))
        return _with_standing(spec, inputs, ledger, people[~people.among(spec.left_out)], entry)


def _forget_false_starts(ledger: PeopleLedger, folder: RunFolder) -> None:
    """We hold the folder's lock, so whatever else was reserved for it was stopped before it published."""
    entry = read_entry(folder) if folder.checkpoint.exists() else None
    unpublished = (entry.key, entry.held_out_key) if entry else ()
    for charge in ledger.charges():
        began = charge.saved is not None and (charge.saved > 0 or charge.key not in unpublished)
        if charge.place == place_of(folder) and not began:
            ledger.settle(charge.key, None)


def _enter(
    ledger: PeopleLedger,
    bill: Bill,
    folder: RunFolder,
    entry: Entry,
    purpose: Purpose,
    saved: int | None = None,
) -> None:
    for charge, people in bill:
        described = purpose.description if charge.key == entry.key else charge.purpose
        ledger.record(replace(charge, purpose=described, place=place_of(folder), saved=saved), people)
    entry.write(folder)


def _is_copy(reserved: Charge, folder: RunFolder, rounds: int) -> bool:
    original = RunFolder(reserved.place)
    if reserved.place != place_of(folder) and original.checkpoint.exists():
        entry = read_entry(original)
        if (entry is None or entry.key == reserved.key) and not original.path.samefile(folder.path):
            return True
    return (reserved.saved or 0) > rounds


def _remainder(ledger: PeopleLedger, charge: Charge, copied: bool) -> Charge:
    """What came before the rounds was paid when the run began, and a copy does not release it again."""
    reserved = ledger.charge(charge.key)
    before = reserved.spends[:-1] if reserved else () if copied else charge.spends[:-1]
    return replace(charge, spends=(*before, *charge.spends[-1:]))


def _grows(ledger: PeopleLedger, charge: Charge) -> bool:
    reserved = ledger.charge(charge.key)
    return charge.rounds > (reserved.rounds if reserved else 0)


def _without_withdrawn(spec: RunSpec, people: RegisteredSpeakers) -> RunSpec:
    left_out = sorted({*spec.left_out, *people.speakers[people.withdrawn].tolist()})
    if people.among(left_out).all():
        raise FedvoxError("Every speaker of this run has withdrawn, so it cannot go on.")
    if left_out != spec.left_out and spec.plan and spec.plan.sampling == "fixed":
        raise FedvoxError(
            "A speaker of this run has withdrawn, and its fixed-size cohorts are accounted for all of the "
            "speakers that it began with. Start a new run, which leaves that speaker out."
        )
    return spec.model_copy(update={"left_out": left_out})


def _with_standing(
    spec: RunSpec, inputs: Inputs, ledger: PeopleLedger, users: RegisteredSpeakers | None, entry: Entry
) -> RunSpec:
    """With what only the ledger knows: the users' other runs, and whether dev's words may be published."""
    dev, delta, total = inputs.dev, spec.recipe.privacy.delta, None
    if users and delta and not spec.no_guarantee_reason:
        persons = users[users.standing != Standing.SYNTHETIC]
        own = (entry.key, entry.held_out_key)
        if any(charge.spends and charge.key not in own for charge, _ in ledger.charges_of(persons)):
            total = ledger.total(persons, delta)
    public = bool(dev and not dev.unattributed and ledger.identify(roster_of(dev)).public.all())
    return spec.model_copy(update={"total_epsilon": total, "dev_is_public": public})


def _give_back(folder: RunFolder, spent: Spending | None) -> None:
    if not (entry := read_entry(folder)):
        return
    with open_ledger() as ledger:
        if not (charge := ledger.charge(entry.key)) or charge.place != place_of(folder):
            return
        if charge.saved is None:
            public = [entry.public_key] * (not folder.baseline.exists())
            for key in (entry.key, entry.held_out_key, entry.dev_key, *public):
                ledger.settle(key, None)
            return
        if not charge.spends:
            return
        ran = max(charge.saved, spent.ledger.rounds if spent else 0) - entry.first_round
        if ran < (last := charge.spends[-1]).rounds:
            ledger.settle(entry.key, [*charge.spends[:-1], replace(last, rounds=ran)])
            ledger.settle(entry.held_out_key, None)  # The score comes after the last round.
            log.info(f"The budget of the {last.rounds - ran:,} rounds that never ran has been given back.")
