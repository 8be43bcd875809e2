"""A run from its recipe to its finished folder: check, open, label, train, publish."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

import torch

from fedvox.errors import FedvoxError, log
from fedvox.federated.workers import Workers
from fedvox.processes.child import name_of
from fedvox.processes.followers import started_followers
from fedvox.processes.group import joined, torchrun_place
from fedvox.recipe.schema import Recipe
from fedvox.speech.hardware import choose_device
from fedvox.storage.checkpoint import Checkpoint, RunState, load_checkpoint
from fedvox.storage.publishing import publish_model
from fedvox.storage.run_folder import RunFolder
from fedvox.training.evaluation import teacher_wer
from fedvox.training.follower import Follower
from fedvox.training.inputs import Inputs, open_inputs
from fedvox.training.kind import RunKind
from fedvox.training.labelling import label_for_training
from fedvox.training.loop import Progress, run_rounds
from fedvox.training.machine import using_device, worker_count
from fedvox.training.public import use_public_audio
from fedvox.training.resume import check_resume, resumed_recipe
from fedvox.training.start import first_state, share_start

ORDINARY = RunKind()


def run(
    recipe: Recipe,
    folder: RunFolder,
    report: Callable[[Path], object],
    progress: Callable[[Progress], None] | None = None,
    kind: RunKind = ORDINARY,
) -> None:
    """Train in `folder`, resume what is there, or do nothing if that is finished.

    `report` writes the folder's report; it runs just before the run is marked as finished.
    """
    inputs = open_inputs(recipe)
    kind.check(inputs)
    if _is_finished(inputs, folder, kind):
        log.info(f"The run in {folder.path} is finished already.")
        return
    with ExitStack() as stack:
        if place := torchrun_place():
            rank, local_rank, count = place
            workers = Workers(rank, count, choose_device(recipe.device, local_rank))
            checkpoint = _open_under_torchrun(stack, inputs, folder, kind, workers)
        else:
            checkpoint, workers = _open_with_followers(stack, inputs, folder, kind)
        trainer = kind.trainer(share_start(checkpoint, inputs, folder, workers, kind.purpose()))
        del checkpoint  # The trainer has what it needs of its tensors.
        with closing(trainer.cache):
            run_rounds(trainer, inputs.dev, progress if workers.leads else None)
        if workers.leads:
            with trainer.averaged():
                publish_model(folder, trainer.state, trainer.model, report)
        workers.meet()


def _open_with_followers(
    stack: ExitStack, inputs: Inputs, folder: RunFolder, kind: RunKind
) -> tuple[Checkpoint, Workers]:
    recipe = inputs.recipe
    count = worker_count(recipe, sum(inputs.layers.values()), inputs.frozen)
    workers = Workers(0, count, choose_device(recipe.device))
    threads = max(1, torch.get_num_threads() // count)
    arguments = {"count": count, "threads": threads, "kind": name_of(type(kind)), "folder": str(folder.path)}
    arguments |= {"recipe": recipe.model_dump(), "options": asdict(kind) if count > 1 else {}}
    stack.enter_context(folder.locked())
    cores = torch.get_num_threads()
    stack.enter_context(using_device(workers.device, threads))
    join = stack.enter_context(started_followers(Follower, arguments, workers, folder.rendezvous.absolute()))
    checkpoint = _begin_or_resume(inputs, folder, kind)
    with using_device(workers.device, cores):  # The followers wait, so that there is one copy of the teacher.
        _consult_teacher(inputs, folder, checkpoint.state)
        use_public_audio(inputs, folder, checkpoint.state, workers.device)
    join()
    return checkpoint, workers


def _open_under_torchrun(
    stack: ExitStack, inputs: Inputs, folder: RunFolder, kind: RunKind, workers: Workers
) -> Checkpoint | None:
    stack.enter_context(using_device(workers.device, torch.get_num_threads()))
    stack.enter_context(joined(workers))
    if workers.leads:
        stack.enter_context(folder.locked())
    checkpoint = _begin_or_resume(inputs, folder, kind) if workers.leads else None
    if checkpoint:
        _consult_teacher(inputs, folder, checkpoint.state)
        use_public_audio(inputs, folder, checkpoint.state, workers.device)
    workers.meet()
    if not workers.leads and not folder.key.exists():
        raise FedvoxError(
            f"Worker {workers.rank} cannot see {folder.key}. Put --out on a file system that all nodes share."
        )
    return checkpoint


def _consult_teacher(inputs: Inputs, folder: RunFolder, state: RunState) -> None:
    """Score it on dev, which shows whether to ship it in the student's place, and have it label the clips."""
    if inputs.teacher and inputs.dev and state.teacher_wer is None:
        student = inputs.round_zero_model.objective
        state.teacher_wer = teacher_wer(inputs.teacher, inputs.recipe, inputs.dev, student)
        log.info(f"The teacher's own dev WER is {state.teacher_wer:.1f}.")
    if inputs.teacher and inputs.train:
        label_for_training(inputs.train, inputs.teacher, inputs.recipe, folder.labelled)


def _is_finished(inputs: Inputs, folder: RunFolder, kind: RunKind) -> bool:
    published, rounds = folder.statement() or {}, inputs.recipe.rounds
    if not (published.get("finished") and published["rounds"] >= rounds and folder.checkpoint.exists()):
        return False
    state = load_checkpoint(folder).state
    check_resume(inputs, folder, state, kind.purpose())
    return state.round == rounds and state.recipe.report == inputs.recipe.report


def _begin_or_resume(inputs: Inputs, folder: RunFolder, kind: RunKind) -> Checkpoint:
    # A run that has neither published nor trained begins anew, so that its settings can still be corrected.
    stored = load_checkpoint(folder) if folder.checkpoint.exists() else None
    if not (stored and (folder.privacy.exists() or stored.state.round)):
        return Checkpoint(first_state(inputs, folder, kind.purpose()), {})
    state = stored.state
    state.fingerprints = check_resume(inputs, folder, state, kind.purpose())
    state.stopped = None
    state.recipe = resumed_recipe(inputs, state)
    log.info(f"Resuming {folder.path} after round {state.round}.")
    return stored
