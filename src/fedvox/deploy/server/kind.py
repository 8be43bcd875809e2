"""A deployed run: an ordinary federated run whose sums come from nodes."""

from dataclasses import dataclass, replace

from fedvox.deploy.activity import Activity
from fedvox.deploy.server.connection import Nodes
from fedvox.deploy.server.masked import MaskedServerTrainer
from fedvox.deploy.server.trusted import TrustedServerTrainer
from fedvox.deploy.settings import RunOptions, deployable
from fedvox.errors import log
from fedvox.privacy.plan import plan_of
from fedvox.recipe.schema import Recipe
from fedvox.reports.pages import write_run_reports
from fedvox.runs.folder import RunFolder
from fedvox.runs.specification import Purpose
from fedvox.training.federated import FederatedTrainer
from fedvox.training.kind import RunKind
from fedvox.training.loop import Progress
from fedvox.training.run import run
from fedvox.training.setup.inputs import Inputs
from fedvox.training.trainer import Start

_TRAINERS = {"server": TrustedServerTrainer, "nodes": MaskedServerTrainer}  # by the place of the noise


@dataclass(frozen=True)
class Deployed(RunKind):
    """The kind of run whose users train on remote nodes."""

    nodes: Nodes
    options: RunOptions
    activity: Activity

    def purpose(self) -> Purpose:
        return Purpose(synthetic=self.options.synthetic)

    def check(self, inputs: Inputs) -> None:
        # Each round, with its ledger entry, must be checkpointed before the next one sends its weights out.
        assert inputs.recipe.deployed and inputs.recipe.checkpoint_seconds == 0  # See `deployable`.

    def trainer(self, start: Start) -> FederatedTrainer:
        assert start.spec.plan  # A deployed run is federated.
        trainer = _TRAINERS[plan_of(start.spec.plan).noise_at]
        spec = start.spec.model_copy(update={"total_epsilon": self.options.total_epsilon})
        return trainer(replace(start, spec=spec), self.nodes, self.options, self.activity)


def run_deployed(recipe: Recipe, folder: RunFolder, kind: Deployed) -> None:
    """Train or resume, and keep the record that `fedvox status` reads."""

    def progress(now: Progress) -> None:
        log.info(now if now.round == now.scored else f"round {now.round}/{now.rounds}")
        deadline = kind.options.deadline
        kind.activity.expect_end(now.seconds_left or (deadline and deadline * (now.rounds - now.round)))

    with kind.activity.running():
        kind.activity.update(ready=None, ends_at=None)
        run(deployable(recipe), folder, write_run_reports, progress, kind)
