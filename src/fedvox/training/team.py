"""A run's workers: those that torchrun has started, or else this process and children of its own."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fedvox.errors import FedvoxError
from fedvox.federated.workers import Workers
from fedvox.models.core.hardware import choose_device
from fedvox.recipe.schema import Recipe
from fedvox.runs.folder import RunFolder
from fedvox.training.kind import RunKind
from fedvox.training.loop import run_rounds
from fedvox.training.processes.child import name_of
from fedvox.training.processes.followers import started_followers
from fedvox.training.processes.group import joined, reporting_lost_workers, torchrun_place
from fedvox.training.setup.inputs import Inputs, open_inputs
from fedvox.training.setup.machine import using_device, worker_count
from fedvox.training.trainer import share_start


class Team(NamedTuple):
    workers: Workers
    threads: int  # that the leading worker may use while the others wait
    join: Callable[[], None]  # returns once the leading worker has prepared the run, and all can begin


@contextmanager
def started_team(inputs: Inputs, folder: RunFolder, kind: RunKind) -> Iterator[Team]:
    """The leading worker holds the folder's lock while this lasts."""
    with ExitStack() as stack:
        place = torchrun_place()
        yield (
            _under_torchrun(stack, inputs, folder, place)
            if place
            else _with_followers(stack, inputs, folder, kind)
        )


def _with_followers(stack: ExitStack, inputs: Inputs, folder: RunFolder, kind: RunKind) -> Team:
    recipe, cores = inputs.recipe, torch.get_num_threads()
    count = worker_count(recipe, sum(inputs.layers.values()), inputs.frozen)
    workers, threads = Workers(0, count, choose_device(recipe.device)), max(1, cores // count)
    arguments = {"count": count, "threads": threads, "kind": name_of(type(kind)), "folder": str(folder.path)}
    arguments |= {"recipe": recipe.model_dump(), "options": asdict(kind) if count > 1 else {}}
    stack.enter_context(folder.locked())
    stack.enter_context(using_device(workers.device, threads))
    join = stack.enter_context(started_followers(Follower, arguments, workers, folder.rendezvous.absolute()))
    return Team(workers, cores, join)


def _under_torchrun(stack: ExitStack, inputs: Inputs, folder: RunFolder, place: tuple[int, int, int]) -> Team:
    rank, local_rank, count = place
    workers = Workers(rank, count, choose_device(inputs.recipe.device, local_rank))
    stack.enter_context(using_device(workers.device, torch.get_num_threads()))
    stack.enter_context(joined(workers))
    if workers.leads:
        stack.enter_context(folder.locked())

    def join() -> None:
        workers.meet()
        if not workers.leads and not folder.key.exists():
            raise FedvoxError(
                f"Worker {rank} cannot see {folder.key}. Put --out on a file system that all nodes share."
            )

    return Team(workers, torch.get_num_threads(), join)


class Follower:
    """A worker that the leading worker has started on the same machine."""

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
