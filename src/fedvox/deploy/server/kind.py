"""A deployed run: an ordinary federated run whose sums come from nodes."""

from dataclasses import dataclass

from fedvox.deploy.server.connection import Nodes
from fedvox.deploy.server.masked import MaskedServerTrainer
from fedvox.deploy.server.trusted import TrustedServerTrainer
from fedvox.deploy.settings import RunOptions
from fedvox.privacy.plan import plan_of
from fedvox.runs.specification import Purpose
from fedvox.training.federated import FederatedTrainer
from fedvox.training.kind import RunKind
from fedvox.training.setup.inputs import Inputs
from fedvox.training.trainer import Start


@dataclass(frozen=True)
class Deployed(RunKind):
    """The kind of run whose users train on remote nodes."""

    nodes: Nodes
    options: RunOptions

    def purpose(self) -> Purpose:
        return Purpose(synthetic=self.options.synthetic)

    def check(self, inputs: Inputs) -> None:
        # Each round, with its ledger entry, must be checkpointed before the next one sends its weights out.
        assert inputs.recipe.deployed and inputs.recipe.checkpoint_seconds == 0  # See `deployable`.

    def trainer(self, start: Start) -> FederatedTrainer:
        options, plan = self.options, start.spec.plan
        if plan and plan_of(plan).noise_at == "server":
            return TrustedServerTrainer(start, self.nodes, options.node_speakers)
        assert options.fewest_nodes and options.deadline  # `deploy` has written both.
        return MaskedServerTrainer(start, self.nodes, options.fewest_nodes, options.deadline)
