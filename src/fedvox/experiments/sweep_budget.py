"""Refusing a sweep that does not fit its speakers' budgets, before its first run can use them up."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import manifest_path
from fedvox.privacy.people.ledger import OverBudgetError, open_ledger
from fedvox.recipe.schema import Recipe
from fedvox.runs.entries import Entry, note_runs
from fedvox.runs.folder import RunFolder
from fedvox.runs.identities import roster_of
from fedvox.training.setup.admission import bill_of, check_bill
from fedvox.training.setup.planning import planned_spend
from fedvox.training.setup.population import with_population


def check_sweep_fits(recipes: Mapping[Path, Recipe]) -> None:
    """A forecast for the runs that have yet to begin, by their folders. Each still reserves for itself."""
    note_runs(*recipes)
    manifest_of = cache(lambda name: Manifest(manifest_path(name), to_label=True))
    waiting = [
        recipe
        for folder, recipe in recipes.items()
        if recipe.privacy.noisy
        and not (recipe.privacy.noise_layers or RunFolder(folder).private.exists())
        and recipe.privacy.spent == "refuse"
    ]
    with open_ledger(commit=False) as ledger:
        for number, recipe in enumerate(waiting):
            try:
                train = manifest_of(recipe.data.train)
                people = ledger.identify(roster_of(train))
                if not (people := people[~people.withdrawn & ~people.public]) or train.iid:
                    continue
                recipe = with_population(recipe, train)
                bill = bill_of(
                    recipe, planned_spend(recipe, ()), (), (), people, Entry(key=f"sweep/{number}")
                )
                opening = (
                    f"Only {number:,} of the sweep's {len(waiting):,} private runs fit, so none was begun. "
                )
                check_bill(ledger, bill, train, opening)
            except OverBudgetError as error:
                raise OverBudgetError(f"{error} `fedvox privacy noise --runs N` plans for N runs.") from None
            except FedvoxError:  # The run itself will report it.
                continue
            for charge, some in bill:
                ledger.record(charge, some)
