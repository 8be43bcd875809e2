"""A worker that the leading worker has started on the same machine."""

import pkgutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fedvox.federated.workers import Workers
from fedvox.processes.group import joined, reporting_lost_workers
from fedvox.recipe.schema import Recipe
from fedvox.speech.hardware import choose_device
from fedvox.storage.run_folder import RunFolder
from fedvox.training.inputs import open_inputs
from fedvox.training.loop import run_rounds
from fedvox.training.machine import using_device
from fedvox.training.start import share_start


class Follower:
    def load(
        self, rank: int, count: int, threads: int, recipe: Any, folder: str, kind: str, options: Any
    ) -> None:
        self._inputs, self._folder = open_inputs(Recipe.model_validate(recipe)), RunFolder(folder)
        self._workers = Workers(rank, count, choose_device(self._inputs.recipe.device, rank))
        self._threads, self._kind = threads, pkgutil.resolve_name(kind)(**options)

    def train(self, rendezvous: str) -> None:
        # Closed only on success: an error must be replied before the leader sees this worker leave the group.
        self._stack = ExitStack()
        self._stack.enter_context(using_device(self._workers.device, self._threads))
        self._stack.enter_context(joined(self._workers, Path(rendezvous)))
        with reporting_lost_workers():
            trainer = self._kind.trainer(share_start(None, self._inputs, self._folder, self._workers))
            run_rounds(trainer, self._inputs.dev)
            self._workers.meet()
        self._stack.close()
