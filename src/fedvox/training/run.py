"""A run from its recipe to its finished folder."""

from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from fedvox.errors import log
from fedvox.recipe.schema import Recipe
from fedvox.runs.entries import note_runs
from fedvox.runs.folder import RunFolder
from fedvox.runs.private_log import details_kept_private
from fedvox.runs.publishing import publish_model
from fedvox.runs.specification import RunSpec
from fedvox.training.kind import RunKind
from fedvox.training.loop import Progress, run_rounds
from fedvox.training.reservation import conclude, giving_back, reserve_again, reserve_new_run
from fedvox.training.setup.inputs import Inputs, open_inputs
from fedvox.training.setup.machine import using_device
from fedvox.training.setup.public import use_public_audio
from fedvox.training.setup.resume import is_finished, resume_run, with_stored_revisions
from fedvox.training.team import started_team
from fedvox.training.trainer import share_start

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
    with details_kept_private(folder) if recipe.privacy.noisy else nullcontext():
        _run(recipe, folder, report, progress, kind)


def _run(
    recipe: Recipe,
    folder: RunFolder,
    report: Callable[[Path], object],
    progress: Callable[[Progress], None] | None,
    kind: RunKind,
) -> None:
    note_runs(folder.path)
    inputs, purpose = open_inputs(with_stored_revisions(recipe, folder)), kind.purpose()
    kind.check(inputs)
    if is_finished(inputs, folder, purpose):
        log.info(f"The run in {folder.path} is finished already.")
        return
    with started_team(inputs, folder, kind) as team, ExitStack() as stack:
        workers, checkpoint, trainer = team.workers, None, None
        if workers.leads:  # The others wait, so it may use their cores.
            with using_device(workers.device, team.threads):
                if resumed := resume_run(inputs, folder, purpose):
                    checkpoint = reserve_again(inputs, folder, resumed)
                else:
                    checkpoint = reserve_new_run(inputs, folder, purpose)
                del resumed
                stack.enter_context(giving_back(folder, lambda: trainer and trainer.spent()))
                spec = _consult_teacher(inputs, folder, checkpoint.spec)
                checkpoint = checkpoint._replace(spec=use_public_audio(inputs, folder, spec, workers.device))
        team.join()
        trainer = kind.trainer(share_start(checkpoint, inputs, folder, workers, purpose))
        del checkpoint  # The trainer has what it needs of its tensors.
        with closing(trainer.cache):
            state = run_rounds(trainer, inputs.dev, progress if workers.leads else None)
        if workers.leads:
            spec = conclude(inputs, folder, trainer.spec)
            with trainer.averaged():
                publish_model(folder, spec, state, trainer.model, inputs.family, report)
        workers.meet()


def _consult_teacher(inputs: Inputs, folder: RunFolder, spec: RunSpec) -> RunSpec:
    """Score it on dev, and have it label the clips."""
    teacher, student = inputs.teacher, inputs.round_zero_model
    if inputs.dev and spec.teacher_wer is None:
        spec = spec.model_copy(update={"teacher_wer": teacher.dev_wer(inputs.dev, student.orthography)})
    if inputs.train:
        teacher.label(users := inputs.users(spec.left_out), folder.labelled)
        if (labelled := teacher.labelled(users, folder.labelled)) is not users:
            teacher.check_rows(labelled, student.objective)
    return spec
