"""SCAFFOLD (Karimireddy et al., arXiv 1910.06378, option II): control vectors against client drift."""

from typing import Protocol

import torch
from torch import Tensor

from fedvox.federated.client import Update


class Controls(Protocol):
    """Where each user's control vector is kept between rounds."""

    def read(self, user: str) -> Tensor | None:
        """The vector of the user's last finished round, if there was one."""

    def write(self, user: str, round_number: int, control: Tensor) -> None: ...

    def commit(self, cohort: list[str], round_number: int) -> None:
        """The round is over, and some worker has written a vector for each of these users."""


class Scaffold:
    """A user's control c_i estimates their gradient, and the server's c is the mean of all c_i."""

    def __init__(self, controls: Controls, like: Tensor, local_rate: float, population: int) -> None:
        self.controls = controls
        self.mean = torch.zeros_like(like)
        self._rate, self._population = local_rate, population

    def correction(self, user: str) -> Tensor:
        """c - c_i, which is added to each local gradient."""
        control = self.controls.read(user)
        return self.mean.clone() if control is None else self.mean - control.to(self.mean.device)

    def record(self, user: str, round_number: int, correction: Tensor, update: Update) -> Tensor:
        """Store c_i' = c_i - c + delta / (steps * rate), and return what that adds to c."""
        old_control = self.mean - correction
        usable = update.losses and bool(update.delta.isfinite().all())
        new_control = update.delta / (len(update.losses) * self._rate) - correction if usable else old_control
        self.controls.write(user, round_number, new_control)
        return (new_control - old_control) / self._population
