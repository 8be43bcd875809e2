"""A run folder's entries in the ledger of people. Needs no torch.

A run has up to four: its users', its held-out users', its public speakers' and its dev speakers'. A folder
that the ledger has not seen, because an earlier release or another $FEDVOX_HOME made it, is entered from its
own files.
"""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from fedvox.errors import FedvoxError
from fedvox.files import read_json, write_json
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.privacy.people.ledger import Charge, KnownModel, PeopleLedger, open_ledger
from fedvox.privacy.people.register import RegisteredSpeakers
from fedvox.recipe.loading import load_recipe
from fedvox.recipe.schema import NODES, Recipe
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.identities import roster_of, roster_of_names, weights_digest
from fedvox.runs.licences import chain_of
from fedvox.runs.migrations import read_statement


class Entry(BaseModel, frozen=True):
    """private/ledger.json: where the ledger of people has this run."""

    format: int = FORMAT
    key: str
    first_round: int = 0  # that this entry pays for. It is above 0 in a copy that went on separately.
    earlier: list[str] = []  # the keys of the other runs whose people's data is in the model
    parents: list[str] = []  # the digests of the seed model and the teachers

    @property
    def held_out_key(self) -> str:
        return f"{self.key}/held-out"

    @property
    def public_key(self) -> str:
        return f"{self.key}/public"

    @property
    def dev_key(self) -> str:
        return f"{self.key}/dev"

    def write(self, folder: RunFolder) -> None:
        write_json(folder.entry, self.model_dump(), private=True)


def read_entry(folder: RunFolder) -> Entry | None:
    try:
        return Entry.model_validate(read_json(folder.entry, FORMAT)) if folder.entry.is_file() else None
    except ValidationError:
        raise FedvoxError(f"{folder.entry} is damaged. Restore it from a copy.") from None


def place_of(folder: RunFolder) -> str:
    return str(folder.path.resolve())


def note_runs(*names: str | Path | None) -> None:
    """Enter the runs that a command has been given, as a run folder or a model's. Other names are ignored."""
    for folder in filter(None, map(run_folder_of, names)):
        entry = read_entry(folder)
        with open_ledger() as ledger:
            if not (entry and ledger.charge(entry.key)):
                enter_run(ledger, folder)


def run_folder_of(name: str | Path | None) -> RunFolder | None:
    """None unless the name is a begun run's or one of its models', and its speakers are ours to read."""
    path = Path(name or "").expanduser().resolve()
    around = RunFolder(path.parent)
    folder = around if path in (around.model, around.baseline) else RunFolder(path)
    files = (folder.speakers, folder.privacy, folder.recipe)
    return folder if name and all(os.access(file, os.R_OK) for file in files) else None


def enter_run(ledger: PeopleLedger, folder: RunFolder) -> Entry:
    """The entry of a run that has begun. It is never refused, for the run has happened."""
    entry = read_entry(folder)
    if entry and ledger.charge(entry.key):
        return entry
    statement, recipe = folder.statement(), load_recipe(folder.recipe)
    assert statement  # The run has begun.
    if entry and recipe.deployed:  # Its people are in the nodes' ledgers.
        return entry
    try:
        entry = _record(ledger, folder, entry.key if entry else _key_of_files(folder), statement, recipe)
    except (KeyError, TypeError, IndexError):
        raise FedvoxError(
            f"{folder.privacy} or {folder.speakers} is damaged, so the run's privacy spend is unknown. "
            "Restore it."
        ) from None
    remember_models(ledger, folder, entry)
    return entry


def note_models(folder: RunFolder) -> None:
    """Call it when the run has saved a model."""
    if entry := read_entry(folder):
        with open_ledger() as ledger:
            remember_models(ledger, folder, entry)


def remember_models(ledger: PeopleLedger, folder: RunFolder, entry: Entry) -> None:
    """Keep the statements of the run's models, so that a copy of the weights alone is known."""
    baseline = [*entry.earlier, entry.public_key]
    models = (
        (folder.baseline, folder.baseline_speakers, baseline),
        (folder.model, folder.speakers, [*baseline, entry.key]),
    )
    for path, speakers, keys in models:
        if (stated := path / folder.privacy.name).is_file() and speakers.is_file():
            if (digest := weights_digest(path)) in entry.parents:  # Unchanged weights hold nobody new.
                continue
            facts = {
                "statement": read_statement(stated, FORMAT),
                "traced": ledger.charge(keys[-1]) is not None,  # A deployed run's people are at its nodes.
                "complete": read_json(speakers, FORMAT)["complete"],
                "licences": chain_of(str(path.resolve())),
            }
            held = [key for key in keys if ledger.charge(key)]
            ledger.remember_model(digest, KnownModel(held, str(path.resolve()), facts))


def _record(
    ledger: PeopleLedger, folder: RunFolder, key: str, statement: dict[str, Any], recipe: Recipe
) -> Entry:
    seen, private = read_json(folder.speakers, FORMAT), statement["epsilon"] is not None
    groups = {"groups": list(seen["groups"]), "protected": list(seen["protected"])}
    own_groups = groups["protected" if private else "groups"]
    # A try-out lists its speakers, and a deployed run has none to list. The last are then an earlier model's.
    own = own_groups[-1] if own_groups else None
    if own and not recipe.deployed:
        own_groups.pop()
    earlier: list[str] = []
    for parent in filter(None, map(run_folder_of, (recipe.init, recipe.data.teacher))):
        theirs = read_json(parent.speakers, FORMAT)
        if place_of(parent) != place_of(folder) and all(
            group in seen[kind] for kind in groups for group in theirs[kind]
        ):
            parent_entry = enter_run(ledger, parent)
            earlier += [*parent_entry.earlier, parent_entry.key, parent_entry.public_key]
            groups = {kind: [group for group in groups[kind] if group not in theirs[kind]] for kind in groups}
    spent, privacy = Ledger.from_json(statement["ledger"]), recipe.privacy
    date = datetime.fromtimestamp(folder.speakers.stat().st_mtime, UTC).isoformat(timespec="seconds")
    base = Charge(key, place=place_of(folder), saved=statement["rounds"], date=date)
    before = (*spent.inherited, *map(Spend.from_json, statement["lineage"]["set_aside"]))
    for kind, listed in groups.items():  # of earlier models whose own folders are gone
        spends = before if kind == "protected" else ()
        for group in listed if spends or kind == "groups" else ():
            delta = privacy.delta or 0.1 / (len(group["speakers"]) + 1)
            earlier.append(hashlib.sha256(json.dumps([group, repr(spends)]).encode()).hexdigest())
            charge = replace(
                base, key=earlier[-1], purpose="the training of a model that this run began with"
            )
            if spends:
                charge = replace(charge, spends=spends, epsilon=epsilon_of(spends, delta, "pld"), delta=delta)
            ledger.record(charge, _people(ledger, group, None))
    if own and own["speakers"] and not ledger.charge(key):
        charge = replace(base, purpose="an audit" if statement.get("canaries") else base.purpose)
        if private:
            charge = _with_guarantee(charge, statement, recipe)
        ledger.record(charge, _people(ledger, own, recipe.data.train))
    return Entry(key=key, earlier=earlier)


def _with_guarantee(charge: Charge, statement: dict[str, Any], recipe: Recipe) -> Charge:
    """An unfinished run is charged for all of its rounds, since it may be running."""
    spent, privacy = Ledger.from_json(statement["ledger"]), recipe.privacy
    figures = (statement[name] for name in ("sampling", "cohort", "population", "noise_multiplier"))
    planned = Spend(
        *figures,
        rounds=recipe.rounds,
        bands=statement["bands"],
        everyone=privacy.spend(recipe.cohort, 1).everyone,
    )  # type: ignore[misc]
    spends = (*spent.counts, *(spent.own if statement["finished"] else [planned]))
    assert privacy.delta  # The run has a guarantee.
    epsilon = privacy.epsilon or epsilon_of([*spent.inherited, *spends], privacy.delta, privacy.accountant)
    return replace(
        charge,
        spends=spends,
        epsilon=epsilon,
        delta=privacy.delta,
        accountant=privacy.accountant,
        secure=privacy.secret,
    )


def _people(ledger: PeopleLedger, group: dict[str, Any], manifest_name: str | None) -> RegisteredSpeakers:
    """By their names, and by their recordings too if the run's manifest is still there."""
    if manifest_name and manifest_name != NODES:
        with suppress(FedvoxError):
            manifest = Manifest(manifest_path(manifest_name), to_label=True)
            if manifest.corpus == group["corpus"] and set(group["speakers"]) <= set(manifest.true_speakers):
                people = ledger.identify(roster_of(manifest))
                return people[people.among(group["speakers"])]
    return ledger.identify(roster_of_names(group["corpus"], group["speakers"]))


def _key_of_files(folder: RunFolder) -> str:
    """The same for a run that has moved, and another for a copy that has gone on separately."""
    files = (folder.key, folder.speakers, folder.recipe, folder.privacy, folder.metrics)
    return hashlib.sha256(b"".join(file.read_bytes() for file in files if file.is_file())).hexdigest()
