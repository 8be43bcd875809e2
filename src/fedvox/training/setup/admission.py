"""Who may be in a new run, and what the ledger of people will charge them for it."""

from dataclasses import dataclass, replace

import numpy as np

from fedvox.errors import FedvoxError, log
from fedvox.manifest.index import Manifest
from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.held_out import score_spend, split_users
from fedvox.privacy.ledger import Spend
from fedvox.privacy.people.ledger import Charge, OverBudgetError, PeopleLedger
from fedvox.privacy.people.register import RegisteredSpeakers
from fedvox.recipe.schema import Recipe
from fedvox.runs.earlier_models import EarlierModel
from fedvox.runs.entries import Entry
from fedvox.runs.identities import roster_of
from fedvox.runs.lineage import Lineage, read_lineage
from fedvox.training.setup.inputs import Inputs, no_guarantee_reason
from fedvox.training.setup.planning import check_signal, planned_spend
from fedvox.training.setup.population import with_population

_FULL = 0.9  # of privacy.epsilon. Models that have spent more leave their speakers no room for a useful run.
_OTHER_PEOPLE = (
    " If they are other people with the same ids, name their corpus with `fedvox prepare --corpus`."
)

Bill = list[tuple[Charge, RegisteredSpeakers]]


@dataclass(frozen=True)
class Admission:
    recipe: Recipe  # with the population of those who are admitted
    plan: Spend | None
    left_out: list[str]  # speakers who have withdrawn, or who are skipped
    bill: Bill  # which fits


def sets_aside(inputs: Inputs, earlier: list[EarlierModel]) -> bool:
    """Whether the earlier models' spend does not count, because their speakers are not in this run.

    Under `skip` that follows from the recipe and the models alone, so the statement tells of no speaker.
    """
    privacy = inputs.recipe.privacy
    if privacy.disjoint or not (
        privacy.spent == "skip" and privacy.epsilon and privacy.delta and inputs.train
    ):
        return privacy.disjoint
    traced = not any(model.foreign for model in earlier)
    inherited = read_lineage([model.spent for model in earlier], disjoint=False).inherited
    return traced and epsilon_of(inherited, privacy.delta, privacy.accountant) > _FULL * privacy.epsilon


def candidates(
    inputs: Inputs,
    ledger: PeopleLedger,
    people: RegisteredSpeakers,
    earlier: list[EarlierModel],
    set_aside: bool,
) -> RegisteredSpeakers:
    """The speakers of data.train, without those who cannot be in the run whatever its noise."""
    assert inputs.train  # A deployed run's people are at the nodes.
    left_out = people.withdrawn
    if set_aside and inputs.recipe.privacy.spent == "skip":
        private = [key for model in earlier for key in model.charges if ledger.is_private(key)]
        left_out = left_out | ledger.holds(private, people)
    return _the_rest(inputs.train, people, left_out)


def admit(
    inputs: Inputs,
    ledger: PeopleLedger,
    people: RegisteredSpeakers,
    lineage: Lineage,
    foreign: tuple[Spend, ...],
    entry: Entry,
) -> Admission:
    """`foreign` is what the lineage counts and the ledger does not hold. It is charged to all of `people`."""
    train, private = inputs.train, no_guarantee_reason(inputs) is None
    assert train
    while True:  # The noise depends on who is counted, and who is skipped depends on the noise.
        left_out = sorted(set(train.true_speakers).difference(people.speakers.tolist()))
        recipe = _recounted(inputs, left_out)
        try:
            plan = planned_spend(recipe, lineage.inherited)
            if plan and private:
                share = 1 if plan.everyone or inputs.default_population else len(people) / plan.population
                users = len(people) if plan.everyone else max(1, round(plan.cohort * share))
                check_signal(recipe, plan, lineage.inherited, sum(inputs.layers.values()), users)
        except FedvoxError as error:
            if private and lineage.inherited:
                alone = bill_of(recipe, planned_spend(recipe, ()), (), (), people, entry)
                check_bill(ledger, alone, train, f"{error} ")
            raise
        bill = bill_of(recipe, plan if private else None, lineage.inherited, foreign, people, entry)
        if recipe.privacy.spent == "refuse":
            check_bill(ledger, bill, train)
            return Admission(recipe, plan, left_out, bill)
        over = [
            speaker for charge, some in bill for speaker in some.speakers[ledger.over_budget(charge, some)]
        ]
        if not over:
            return Admission(recipe, plan, left_out, bill)
        people = _the_rest(train, people, people.among(over))


def bill_of(
    recipe: Recipe,
    plan: Spend | None,
    inherited: tuple[Spend, ...],
    foreign: tuple[Spend, ...],
    people: RegisteredSpeakers,
    entry: Entry,
) -> Bill:
    """A run without a guarantee has no `plan` here. Only a charge's last spend may be given back."""
    privacy = recipe.privacy
    held_out = people.among(split_users(people.speakers.tolist(), recipe.data.held_out)[1])
    training, scoring = Charge(entry.key), Charge(entry.held_out_key, purpose="a score of held-out speakers")
    if plan and privacy.delta:
        spends = (*foreign, *privacy.counts, replace(plan, rounds=plan.rounds - entry.first_round))
        epsilon = privacy.epsilon or max(
            epsilon_of(rounds, privacy.delta, privacy.accountant)
            for rounds in ((*inherited, *privacy.counts, plan), spends)
        )
        training = Charge(entry.key, spends, epsilon, privacy.delta, privacy.accountant, privacy.secret)
        if held_out.any():
            spends = (*foreign, score_spend(plan, inherited, privacy))
            scoring = replace(training, key=scoring.key, purpose=scoring.purpose, spends=spends)
    return [(training, people[~held_out]), *[(scoring, people[held_out])] * bool(held_out.any())]


def check_bill(
    ledger: PeopleLedger, bill: Bill, train: Manifest, opening: str = "", new: bool = True
) -> None:
    """Refuse a run that would pass a limit, with the ways on."""
    try:
        ledger.check(bill)
    except OverBudgetError as error:
        skip = "set privacy.spent=skip to train on the other speakers alone"
        if not new:
            skip = "start a new run with privacy.spent=skip"
        raise OverBudgetError(
            f"{opening}{error} To go on, {skip}; or allow more with `fedvox budget set {train.path} "
            f"--epsilon E --delta D`; or, if this is a public corpus, say so with `fedvox budget set "
            f"{train.path} --public`.{_OTHER_PEOPLE * (train.corpus is None)}"
        ) from None


def check_nobody_withdrew(inputs: Inputs, ledger: PeopleLedger) -> None:
    """Users are left out without a word. Leaving rows out of these would change the published scores."""
    for key, manifest in (("data.dev", inputs.dev), ("data.public", inputs.public)):
        if manifest and (count := int(ledger.identify(roster_of(manifest)).withdrawn.sum())):
            raise FedvoxError(
                f"{count:,} speakers of {key}, {manifest.path}, have withdrawn. Remove their rows. "
                f"`fedvox budget show {manifest.path}` names them."
            )


def _the_rest(train: Manifest, people: RegisteredSpeakers, left_out: np.ndarray) -> RegisteredSpeakers:
    if left_out.any() and left_out.all():
        raise FedvoxError(
            f"Every speaker of {train.path} has withdrawn or has no privacy budget left for this run. Train "
            f"on other speakers, or allow more with `fedvox budget set {train.path} --epsilon E --delta D`."
        )
    return people[~left_out]


def _recounted(inputs: Inputs, left_out: list[str]) -> Recipe:
    """Those who are left out are not counted, so nothing that is published depends on them."""
    recipe = inputs.recipe
    if not left_out or recipe.mode == "central":
        return recipe
    if inputs.default_population:
        recipe = recipe.model_copy(update={"privacy": recipe.privacy.model_copy(update={"population": None})})
    return with_population(recipe, inputs.users(left_out))


def warn_of_shared_recordings(train: Manifest, people: RegisteredSpeakers) -> None:
    if repeats := len(people) - len(np.unique(people.ids)):
        log.warning(
            f"{repeats:,} speakers of {train.path} share a recording with another, so the ledger takes them "
            "for one person. A run protects each id by itself: give a person's recordings one id."
        )
