"""All that federated training knows of the data and the loss."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn


class Task(Protocol):
    def size(self, user: str) -> float:
        """The user's data, in full batches. It only serves to balance the workers."""

    def passes(
        self, user: str, round_number: int, steps: int | None, rng: np.random.Generator
    ) -> Iterator[Iterable[Any]]:
        """Endless passes over the user's batches, and over nobody else's. At most `steps` batches are used.

        The model has the server's weights during this call, and no longer while the batches are drawn.
        """

    def backward(self, model: nn.Module, batch: Any, rng: np.random.Generator) -> Tensor:
        """Add the gradient of the batch's loss to the parameters' own, and return the loss, detached."""
