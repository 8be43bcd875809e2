"""Writing a run's files from its checkpointed state. Call these only once that checkpoint is durable."""

import json
from collections.abc import Callable
from pathlib import Path

from fedvox.files import write_json, write_text
from fedvox.privacy.settings import PrivacySettings
from fedvox.recipe.loading import to_yaml
from fedvox.speech.model import SpeechModel
from fedvox.speech.settings import PRETRAINED
from fedvox.storage.checkpoint import RunState
from fedvox.storage.model_card import model_card
from fedvox.storage.model_folder import ModelFolder
from fedvox.storage.pretrained_folder import PretrainedFolder
from fedvox.storage.run_folder import FORMAT, RunFolder
from fedvox.storage.statement import statement


def publish_progress(folder: RunFolder, state: RunState, layers: dict[str, int]) -> None:
    """Each file is rewritten whole, so that a resume can neither repeat a row nor miss one."""
    # The statement first: it is the record of which rounds may have been seen.
    write_json(folder.privacy, statement(state, finished=False))
    write_text(folder.recipe, to_yaml(state.recipe))
    write_text(folder.metrics, "".join(json.dumps({"format": FORMAT, **row}) + "\n" for row in state.metrics))
    if state.evaluation:
        most = state.recipe.report.examples  # A resume may lower it.
        words = {"examples": state.evaluation["examples"][:most]}
        if not most:
            words["confusions"] = {}
        write_json(folder.evaluation, {"format": FORMAT, **state.evaluation, **words})
    diagnostics = {"format": FORMAT, "layers": layers, "rounds": state.diagnostics}
    write_text(folder.diagnostics, json.dumps(diagnostics), private=True)


def publish_model(
    folder: RunFolder, state: RunState, model: SpeechModel, report: Callable[[Path], object]
) -> None:
    """Save the model, write the report and mark the run as finished."""
    final = statement(state, finished=True)
    _model_folder(folder.model, model).save(model, final, model_card(state, final, model.objective.name))
    report(folder.path)
    folder.seal()
    write_json(folder.privacy, final)  # last, so that a finished run has all its files


def publish_baseline(folder: RunFolder, state: RunState, model: SpeechModel) -> None:
    """Save the model as it is before round 1. No user's data is in it, so it needs no checkpoint."""
    recipe = state.recipe.model_copy(update={"privacy": PrivacySettings()})
    reason = "it is the baseline, which was trained without noise on the speakers of data.public alone"
    baseline = state.model_copy(
        update={"recipe": recipe, "plan": None, "labelled_by": [], "no_guarantee_reason": reason}
    )
    final = statement(baseline, finished=True)
    _model_folder(folder.baseline, model).save(
        model, final, model_card(baseline, final, model.objective.name)
    )


def _model_folder(path: Path, model: SpeechModel) -> ModelFolder:
    return (PretrainedFolder if model.settings.architecture == PRETRAINED else ModelFolder)(path)
