"""A run from its recipe to its finished folder."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from fedvox.errors import FedvoxError
from fedvox.federated.workers import Workers
from fedvox.runs.beginning import begin, check_resume
from fedvox.runs.folder import RunFolder
from fedvox.runs.inputs import Inputs, open_inputs
from fedvox.runs.launch import joined, local_workers, torchrun_workers
from fedvox.runs.loop import Progress, run_rounds, take_up
from fedvox.runs.machine import worker_count, working
from fedvox.runs.publishing import finish
from fedvox.runs.recipe import NODES, Recipe
from fedvox.runs.state import load_checkpoint
from fedvox.runs.trainer import Trainer

log = logging.getLogger("fedvox")


def run(
    recipe: Recipe,
    folder: RunFolder,
    report: Callable[[Path], object],
    progress: Callable[[Progress], None] | None = None,
    kind: Callable[..., Trainer] | None = None,
    canaries: int = 0,
) -> None:
    """Train in `folder`, resume what is there, or do nothing if that is finished.

    `report` writes the folder's report; it runs just before the run is marked as finished.
    `kind` makes the trainer of an audit or a deployment, and `canaries` are an audit's.
    """
    if recipe.deployed and not kind:
        raise FedvoxError(
            f"data.train is {NODES}, so this recipe is a deployed run's. Resume it with `flwr run` or "
            "`fedvox tryout`, or name a manifest and a new --out."
        )
    inputs = open_inputs(recipe, canaries)
    recipe = inputs.recipe
    if _finished(inputs, folder):
        log.info(f"The run in {folder.path} is finished already.")
        return
    with ExitStack() as stack:
        if workers := torchrun_workers(recipe):
            stack.enter_context(working(workers.device, torch.get_num_threads()))
            stack.enter_context(joined(workers))
            if workers.leads:
                stack.enter_context(folder.locked())
                _prepare(inputs, folder)
            workers.meet()
            if not workers.leads:
                _check_follower(inputs, folder, workers)
        else:
            count = worker_count(recipe, sum(inputs.layers.values()), inputs.frozen)
            stack.enter_context(folder.locked())
            join = stack.enter_context(local_workers(recipe, folder, count, kind))
            _prepare(inputs, folder)
            workers = join()
        trainer = take_up(recipe, inputs.data, folder, workers, kind)
        with closing(trainer.cache):
            run_rounds(trainer, inputs.data.dev, progress if workers.leads else None)
        if workers.leads:
            finish(trainer, report)
        workers.meet()


def _finished(inputs: Inputs, folder: RunFolder) -> bool:
    published = folder.statement()
    if not (published and published["finished"] and folder.checkpoint.exists()):
        return False
    if published["rounds"] < inputs.recipe.rounds:
        return False  # An extension, which `_prepare` checks.
    return check_resume(inputs, folder).round == inputs.recipe.rounds


def _prepare(inputs: Inputs, folder: RunFolder) -> None:
    # A run that has neither published nor trained begins anew, so that its settings can still be corrected.
    if folder.checkpoint.exists() and (folder.privacy.exists() or load_checkpoint(folder)[0].round):
        log.info(f"Resuming {folder.path} after round {check_resume(inputs, folder).round}.")
    else:
        begin(inputs, folder)


def _check_follower(inputs: Inputs, folder: RunFolder, workers: Workers) -> None:
    """Each of torchrun's workers read its own recipe and data, and all must train the leader's."""
    if not folder.checkpoint.exists():
        raise FedvoxError(
            f"Worker {workers.rank} cannot see {folder.checkpoint}. Put --out on a file system that all "
            "nodes share."
        )
    check_resume(inputs, folder)
