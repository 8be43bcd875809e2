"""What pfl's programs share. They run in the peer's environment."""

from collections.abc import Iterator
from typing import Self

from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDatasetBase
from pfl.hyperparam import NNTrainHyperParams
from pfl.model.pytorch import PyTorchModel
from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism

NEVER = 10**9  # rounds between evaluations


class _Cohort(FederatedDatasetBase):
    """This process's users in the coming round.

    The caller balances them by the rule of pfl's own scheduler, without the helper process that it starts.
    """

    users: Iterator[Dataset]

    def __next__(self) -> tuple[Dataset, int]:
        return next(self.users), 0

    def get_cohort(self, cohort_size: int) -> Self:
        return self


class PrivateRounds:
    """pfl's own algorithm, backend and mechanism, a round at a time."""

    def __init__(self, model: PyTorchModel, local: NNTrainHyperParams) -> None:
        self._model, self._local, self._algorithm, self.done = model, local, FederatedAveraging(), 0

    def run(self, own_users: list[Dataset], cohort: int, clip: float, noise_multiplier: float) -> None:
        users = _Cohort()
        users.users = iter(own_users)
        mechanism = CentrallyAppliedPrivacyMechanism(GaussianMechanism(clip, noise_multiplier))
        self.done += 1
        central = NNAlgorithmParams(self.done, NEVER, cohort, val_cohort_size=None)
        backend = SimulatedBackend(users, users, [mechanism])
        self._algorithm.run(central, backend, self._model, self._local, send_metrics_to_platform=False)
