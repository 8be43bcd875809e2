"""Writing a run's files from its checkpointed state. Call these only once that checkpoint is durable."""

import json
from collections.abc import Callable
from pathlib import Path

from fedvox.files import write_json, write_text
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.models import ModelFolder
from fedvox.runs.pretrained import PretrainedFolder
from fedvox.runs.recipe_files import to_yaml
from fedvox.runs.state import RunState
from fedvox.runs.statement import model_card, statement
from fedvox.runs.trainer import Trainer
from fedvox.speech.settings import PRETRAINED


def publish(folder: RunFolder, state: RunState, layers: dict[str, int]) -> None:
    """Each file is rewritten whole, so that a resume can neither repeat a row nor miss one."""
    # The statement first: it is the record of which rounds may have been seen.
    write_json(folder.privacy, statement(state, finished=False))
    write_text(folder.recipe, to_yaml(state.recipe))
    write_text(folder.metrics, "".join(json.dumps({"format": FORMAT, **row}) + "\n" for row in state.metrics))
    if state.evaluation:
        write_json(folder.evaluation, {"format": FORMAT, **state.evaluation})
    diagnostics = {"format": FORMAT, "layers": layers, "rounds": state.diagnostics}
    write_text(folder.diagnostics, json.dumps(diagnostics), private=True)


def finish(trainer: Trainer, report: Callable[[Path], object]) -> None:
    folder, state = trainer.folder, trainer.state
    final = statement(state, finished=True)
    kind = PretrainedFolder if state.recipe.model.architecture == PRETRAINED else ModelFolder
    with trainer.averaged():
        kind(folder.model).save(trainer.model, final, model_card(state, final, trainer.model.objective.name))
    report(folder.path)
    folder.seal()
    write_json(folder.privacy, final)  # last, so that a finished run has all its files
