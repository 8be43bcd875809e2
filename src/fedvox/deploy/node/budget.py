"""A node's part in its site's ledger of people, the same one that `fedvox train` draws on.

A run is reserved whole at its first attempt, and each attempt is counted before audio is read. The rest
is given back when another run begins, and when the node stops or starts. Nothing here reaches the server:
once a node has joined, a speaker who has withdrawn or has no budget left just counts as zero.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedvox.deploy.node.attempts import Attempts, Positions
from fedvox.deploy.node.state import NodeState
from fedvox.errors import FedvoxError, log
from fedvox.manifest.index import Manifest
from fedvox.models.folder import ModelFolder
from fedvox.privacy.held_out import position_of
from fedvox.privacy.ledger import Spend
from fedvox.privacy.people.ledger import Charge, KnownModel, OverBudgetError, PeopleLedger, open_ledger
from fedvox.privacy.people.register import RegisteredSpeakers
from fedvox.recipe.schema import Recipe
from fedvox.runs.earlier_models import EarlierModel, know_model, teachers_of_rows
from fedvox.runs.identities import roster_of

TRAINING, SCORING = "a deployed run", "a score of held-out speakers"  # the purposes of a node's charges


@dataclass(frozen=True)
class Part:
    """The training of a deployed run, or its score."""

    spend: Spend  # all of its rounds, under the run's name
    positions: Positions  # of its speakers
    epsilon: float | None  # the limit of those whose first run it is; None without a guarantee
    node: str = ""  # the identity of a node that counts its own attempts

    @property
    def trains(self) -> bool:
        return self.positions[1] == 1

    @property
    def key(self) -> str:
        """A server that gives two mechanisms one name gets no discount."""
        figures = json.dumps([self.node, replace(self.spend, rounds=1).to_json(), self.positions])
        return f"{_prefix(self.spend.run)}{hashlib.sha256(figures.encode()).hexdigest()[:16]}"


class SiteBudget:
    def __init__(self, manifest: Manifest, recipe: Recipe, state: NodeState) -> None:
        self._manifest, self._privacy, self._state = manifest, recipe.privacy, state
        self._roster, self._place = roster_of(manifest), place_of_node(state)
        self._positions = np.array([position_of(speaker) for speaker in self._roster.speakers])
        self._in_earlier_models = np.zeros(len(self._positions), bool)  # and so left out
        self._run: str | None = None

    def people(self) -> RegisteredSpeakers:
        with open_ledger() as ledger:
            return ledger.identify(self._roster)

    def check_models(self, seed_model: ModelFolder | None, teacher: ModelFolder | None) -> None:
        """The server counts what these two have spent. It cannot see their speakers, nor `label_by`."""
        if not self._privacy.noisy:
            return
        with open_ledger() as ledger:
            folders = {"seed model": seed_model, "teacher": teacher}
            named = [know_model(ledger, folder, role) for role, folder in folders.items() if folder]
            people = ledger.identify(self._roster)
            for model in (*named, *teachers_of_rows(ledger, self._manifest, named)):
                self._check_model(ledger, model, people)

    def enter(self, attempts: Attempts, epsilon: float, node: str) -> None:
        """Charge the attempts that the ledger lacks: an earlier release made them, or it has been lost."""
        with open_ledger() as ledger:
            people = ledger.identify(self._roster)
            for entry in attempts.entries:
                part = Part(entry.spend, entry.positions, epsilon, node)
                if ((known := ledger.charge(part.key)) is None) or (known.saved or 0) < entry.spend.rounds:
                    # Who was in the manifest then is not known, so it is all who are in it now.
                    charge = self._charge(part, entry.spend.rounds)
                    self._record(ledger, part, charge, people[self._reaches(part)])
            if attempts.overruns:
                purpose = "a node's late reply, which can show who is on the node"
                ledger.record(Charge(f"late/{node}", purpose=purpose, place=self._place, saved=0), people)
            self._give_back(ledger)

    def check(self, parts: Sequence[Part]) -> None:
        """Under privacy.spent=refuse, refuse a run that would pass a speaker's limit.

        Under skip too it computes the earlier runs' Rényi curves, which would take long within a deadline.
        """
        with open_ledger() as ledger:
            people, path = ledger.identify(self._roster), self._manifest.path
            try:
                ledger.check([(self._charge(part, 0), self._candidates(part, people)) for part in parts])
            except OverBudgetError as error:
                if self._privacy.spent == "skip":
                    return
                raise OverBudgetError(
                    f"{error} To go on, set `spent: skip` under `privacy` in this node's recipe.yaml, to "
                    f"train on the other speakers alone; or allow more with `fedvox budget set {path} "
                    f"--epsilon E --delta D`; or, if this is a public corpus, say so with `fedvox budget set "
                    f"{path} --public`."
                ) from None

    def admit(
        self, ledger: PeopleLedger, parts: Sequence[Part], scoring: bool, round_number: int | None = None
    ) -> set[str]:
        """Count an attempt, and return who may be in it. `parts` are the run's training, and then any score.

        A trusted server's `round_number` counts once, however often it is asked for.
        """
        admitted: set[str] = set()
        if self._run != (run := parts[0].spend.run):
            self._give_back(ledger)
        people = ledger.identify(self._roster)
        for part in parts[scoring:]:
            known, is_asked = ledger.charge(part.key), part.trains != scoring
            answered = (known.saved or 0) if known else 0
            if is_asked:
                answered = answered + 1 if round_number is None else max(answered, round_number + 1)
            charge, candidates = self._charge(part, answered), self._candidates(part, people)
            fitting = candidates[~ledger.over_budget(charge, candidates)]
            self._record(ledger, part, charge, fitting)
            if is_asked:
                admitted, skipped = set(fitting.speakers.tolist()), len(candidates) - len(fitting)
        self._run = run
        if skipped and self._privacy.spent == "refuse":
            log.warning(fault := f"{skipped:,} speakers have no privacy budget left, and count as zero.")
            self._state.activity.fault(fault)
        return admitted

    def give_back(self) -> None:
        if self._run is not None:
            with open_ledger() as ledger:
                self._give_back(ledger)

    def _check_model(self, ledger: PeopleLedger, model: EarlierModel, people: RegisteredSpeakers) -> None:
        privacy, path = self._privacy, self._manifest.path
        runs = tuple(_prefix(spend.run) for spend in model.spent.spends if spend.run)
        keys = [
            *model.charges,
            *(run.key for run in ledger.charges() if run.key.startswith(runs) and run.purpose == TRAINING),
        ]
        if count := ledger.holds([key for key in keys if not ledger.is_private(key)], people).sum():
            raise FedvoxError(
                f"{count:,} speakers of {path} are also in the data of the non-private {model.role} "
                f"{model.name}, so epsilon would not cover them. Take them out of the manifest."
            )
        plain = [run.key for run in ledger.charges() if run.purpose == TRAINING and run.epsilon is None]
        if model.untraced and not privacy.disjoint and (count := ledger.holds(plain, people).sum()):
            raise FedvoxError(
                f"{count:,} speakers of {path} have been in a deployed run without noise, and it cannot be "
                f"checked that the {model.role} {model.name} does not come from that run. If it does, "
                "epsilon would not cover them. If not, have the run deployed with privacy.disjoint=true."
            )
        if privacy.disjoint:
            held = ledger.holds(keys, people)
            if held.any() and privacy.spent == "refuse":
                raise FedvoxError(
                    f"{held.sum():,} speakers of {path} are also in the data of the private {model.role} "
                    f"{model.name}, and the run declares privacy.disjoint. Set `spent: skip` under `privacy` "
                    "in this node's recipe.yaml to leave them out."
                )
            self._in_earlier_models |= held
        elif model.named_as and (model.spent.spends or model.untraced):
            raise FedvoxError(
                f"Rows of {path} were labelled by {model.name}, whose training may have used the same "
                "speakers. The server cannot see `label_by`, so its epsilon would be too low. Have the run "
                "deployed with that model as data.teacher, or label the rows with a public model."
            )

    def _reaches(self, part: Part) -> np.ndarray:
        return (part.positions[0] <= self._positions) & (self._positions < part.positions[1])

    def _candidates(self, part: Part, people: RegisteredSpeakers) -> RegisteredSpeakers:
        return people[self._reaches(part) & ~people.withdrawn & ~self._in_earlier_models]

    def _charge(self, part: Part, answered: int) -> Charge:
        privacy, purpose = self._privacy, TRAINING if part.trains else SCORING
        charge = Charge(part.key, purpose=purpose, place=self._place, saved=answered)
        if part.epsilon is None:
            return charge
        rounds = replace(part.spend, rounds=max(part.spend.rounds, answered))
        return replace(
            charge,
            spends=(*(privacy.counts if part.trains else ()), rounds),
            epsilon=part.epsilon,
            delta=privacy.delta,
            accountant=privacy.accountant,
            secure=privacy.secret,
        )

    def _record(self, ledger: PeopleLedger, part: Part, charge: Charge, people: RegisteredSpeakers) -> None:
        ledger.record(charge, people)
        if part.trains:  # so that `budget withdraw` names it
            place = f"the model of the deployed run {part.spend.run}, on its server"
            ledger.remember_model(_prefix(part.spend.run), KnownModel([charge.key], place, {}))

    def _give_back(self, ledger: PeopleLedger) -> None:
        for charge in charges_of_node(ledger, self._place):
            if not charge.saved:
                ledger.settle(charge.key, None)
            elif charge.spends and charge.saved < (last := charge.spends[-1]).rounds:
                ledger.settle(charge.key, [*charge.spends[:-1], replace(last, rounds=charge.saved)])


def place_of_node(state: NodeState) -> str:
    return str(state.path.resolve())


def charges_of_node(ledger: PeopleLedger, place: str) -> list[Charge]:
    return [charge for charge in ledger.charges() if charge.place == place and charge.key.startswith("node/")]


def _prefix(run: str) -> str:
    return f"node/{run}/"
