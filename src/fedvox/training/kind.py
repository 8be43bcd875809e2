"""What sets an audit or a deployed run apart from an ordinary run."""

from dataclasses import dataclass

from fedvox.errors import FedvoxError
from fedvox.recipe.schema import NODES
from fedvox.runs.specification import Purpose
from fedvox.training.central import CentralTrainer
from fedvox.training.federated import FederatedTrainer
from fedvox.training.setup.inputs import Inputs
from fedvox.training.trainer import Start, Trainer


@dataclass(frozen=True)
class RunKind:
    """An ordinary run. A subclass trains other users, or reaches them in another way.

    The other workers make their own from its fields, which must then be JSON values.
    """

    def purpose(self) -> Purpose:
        return Purpose()

    def check(self, inputs: Inputs) -> None:
        """Refuse what this kind cannot run."""
        if inputs.recipe.deployed:
            raise FedvoxError(
                f"data.train is {NODES}, so this recipe is a deployed run's. Resume it with `flwr run` or "
                "`fedvox tryout`, or name a manifest and a new --out."
            )

    def trainer(self, start: Start) -> Trainer:
        return CentralTrainer(start) if start.spec.recipe.mode == "central" else FederatedTrainer(start)
