"""Writing a run's files from its checkpointed state. Call these only once that checkpoint is durable."""

import json
from collections.abc import Callable
from pathlib import Path

from fedvox.files import write_json, write_text
from fedvox.models.core.family import Family
from fedvox.models.core.model import SpeechModel
from fedvox.models.folder import save_model
from fedvox.privacy.settings import PrivacySettings
from fedvox.recipe.loading import to_yaml
from fedvox.runs.checkpoint import RunState, first_state
from fedvox.runs.entries import note_models
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.model_card import model_card
from fedvox.runs.specification import RunSpec
from fedvox.runs.statement import statement

# The dev speakers' words, their own counts, and the values of their columns.
_WITHHELD: dict[str, object] = {
    "examples": [],
    "confusions": {},
    "speakers": [],
    "groups": {},
    "withheld": True,
}


def publish_progress(folder: RunFolder, spec: RunSpec, state: RunState, layers: dict[str, int]) -> None:
    """Each file is rewritten whole, so that a resume can neither repeat a row nor miss one."""
    scores = state.scores
    # The statement first: it is the record of which rounds may have been seen.
    write_json(folder.privacy, statement(spec, state, finished=False))
    write_text(folder.recipe, to_yaml(spec.recipe))
    write_text(
        folder.metrics, "".join(json.dumps({"format": FORMAT, **row}) + "\n" for row in scores.metrics)
    )
    if scores.evaluation:
        most = spec.recipe.report.examples  # A resume may lower it.
        words = {"examples": scores.evaluation["examples"][:most]}
        if not most:
            words["confusions"] = {}
        whole = {"format": FORMAT, **scores.evaluation, **words}
        write_json(folder.private_evaluation, whole, private=True)
        write_json(folder.evaluation, whole if spec.dev_is_public else whole | _WITHHELD)
    diagnostics = {"format": FORMAT, "layers": layers, "rounds": scores.diagnostics}
    write_text(folder.diagnostics, json.dumps(diagnostics), private=True)


def publish_model(
    folder: RunFolder,
    spec: RunSpec,
    state: RunState,
    model: SpeechModel,
    family: Family,
    report: Callable[[Path], object],
) -> None:
    """Save the model, write the report and mark the run as finished."""
    final = statement(spec, state, finished=True)
    save_model(folder.model, model, family, final, model_card(spec, state, final, family))
    note_models(folder)
    write_json(folder.privacy, final | {"finished": False})  # The report reads the totals as they are now.
    report(folder.path)
    folder.seal()
    write_json(folder.privacy, final)  # last, so that a finished run has all its files


def publish_baseline(folder: RunFolder, spec: RunSpec, model: SpeechModel, family: Family) -> None:
    """Save the model as it is before round 1. No user's data is in it, so it needs no checkpoint."""
    recipe = spec.recipe.model_copy(update={"privacy": PrivacySettings()})
    reason = "it is the baseline, which was trained without noise on the speakers of data.public alone"
    spec = spec.model_copy(
        update={"recipe": recipe, "plan": None, "labelled_by": [], "no_guarantee_reason": reason}
    )
    state = first_state(spec)
    final = statement(spec, state, finished=True)
    save_model(folder.baseline, model, family, final, model_card(spec, state, final, family))
    note_models(folder)
