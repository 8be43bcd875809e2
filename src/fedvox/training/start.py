"""The state that a run starts from, and giving every worker the same one."""

import hashlib
import shutil
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from fedvox.data import synthetic
from fedvox.data.manifest import Manifest
from fedvox.errors import FedvoxError
from fedvox.federated.workers import Workers
from fedvox.files import replacing, write_json
from fedvox.privacy.accounting import check_delta
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger
from fedvox.speech.model import SpeechModel
from fedvox.speech.task import check_utterances
from fedvox.storage.checkpoint import Checkpoint, Purpose, RunState, load_checkpoint, section, stored_weights
from fedvox.storage.lineage import SeenSpeakers
from fedvox.storage.run_folder import RunFolder, published_name
from fedvox.training.budget import new_key, no_guarantee_reason, planned_spend
from fedvox.training.inputs import Inputs
from fedvox.training.machine import precision_of
from fedvox.training.overlap import trace_lineage, with_speakers
from fedvox.training.resume import check_resume, fingerprints, resumed_recipe
from fedvox.training.seed_model import reshapes

_MOST_TEACHERS = 5


@dataclass(frozen=True)
class Start:
    """What a trainer is made from."""

    folder: RunFolder
    state: RunState
    tensors: dict[str, Tensor]  # the checkpoint's; none in a new run
    model: SpeechModel  # on the worker's device, with the weights of round `state.round`
    train: Manifest | None  # None on the server of a deployed run
    dev: Manifest | None
    probe: Manifest | None  # the public audio that the model was calibrated on
    workers: Workers


class NewRun(NamedTuple):
    state: RunState
    key: Key
    seen: SeenSpeakers
    seen_by_baseline: SeenSpeakers


def new_run(inputs: Inputs, purpose: Purpose) -> NewRun:
    """Refuse what a new run may not do with its users, and plan its budget. Writes nothing."""
    recipe = inputs.recipe.model_copy(update={"precision": precision_of(inputs.recipe)})
    privacy, train = recipe.privacy, inputs.train
    if train and privacy.noisy and privacy.delta:  # The stated population may be far smaller.
        check_delta(privacy.delta, len(train.speakers))
    lineage, seen = trace_lineage(inputs)
    key = new_key(recipe)
    state = RunState(
        recipe=recipe,
        fingerprints=fingerprints(inputs),
        key_digest=hashlib.sha256(key.secret).hexdigest(),
        parameters=sum(inputs.layers.values()),
        plan=planned_spend(recipe, lineage.inherited),
        no_guarantee_reason=no_guarantee_reason(inputs),
        lineage=lineage,
        ledger=Ledger(lineage.inherited),
        purpose=purpose.model_copy(update={"synthetic": purpose.synthetic or is_synthetic(train)}),
        labelled_by=_published_teachers(inputs),
        starts_as_seed_model=bool(inputs.seed_model and not reshapes(recipe.model, inputs.seed_model)),
    )
    return NewRun(state, key, with_speakers(seen, train, protected=not state.no_guarantee_reason), seen)


def _published_teachers(inputs: Inputs) -> list[str]:
    """The run's own, and those that rows name. Many names would be notes on the clips, which are private."""
    named = set(inputs.train.teachers if inputs.train else ())
    names = set(map(published_name, named)) if len(named) <= _MOST_TEACHERS else {"several models"}
    if inputs.recipe.data.self_training:
        names.add("the model itself")
    return sorted(names | {published_name(inputs.teacher.name)} if inputs.teacher else names)


def first_state(inputs: Inputs, folder: RunFolder, purpose: Purpose) -> RunState:
    """The state of a new run. It writes the run's secret key and its list of speakers."""
    if folder.privacy.exists():
        raise FedvoxError(
            f"{folder.checkpoint} is missing, and the run has published rounds that must not be run "
            "again. Restore it, or train in a new folder."
        )
    state, key, seen, seen_by_baseline = new_run(inputs, purpose)
    with replacing(folder.key, private=True) as scratch:
        scratch.write_bytes(key.secret)
    write_json(folder.speakers, seen.to_json(), private=True)
    shutil.rmtree(folder.baseline, ignore_errors=True)  # An earlier attempt to begin may have left one.
    if inputs.public:
        write_json(folder.baseline_speakers, seen_by_baseline.to_json(), private=True)
    return state


def is_synthetic(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.corpus == synthetic.CORPUS


def share_start(
    leaders: Checkpoint | None,
    inputs: Inputs,
    folder: RunFolder,
    workers: Workers,
    purpose: Purpose | None = None,
) -> Start:
    """Called by every worker. The leader has the checkpoint, which is known to fit its `inputs`.

    A follower that read its own recipe and data, as torchrun's do, gives its `purpose` and is checked.
    """
    # Followers get the state from the leader. Those of a resumed run read the tensors from the checkpoint.
    state = RunState.from_json(workers.broadcast_text(leaders.state.to_json() if leaders else ""))
    new = bool(workers.broadcast_text("new" if leaders and not leaders.tensors else ""))
    tensors = leaders.tensors if leaders else {} if new else load_checkpoint(folder).tensors
    if purpose and not leaders:
        check_resume(inputs, folder, state, purpose)
    state.recipe = resumed_recipe(inputs, state)  # A follower's paths may differ from the leader's.
    state.plan = state.plan and replace(state.plan, rounds=state.recipe.rounds)
    model = inputs.round_zero_model.to(workers.device)
    model.prepare_to_run(state.recipe.precision)
    weights = stored_weights(model, state.recipe)
    if new:
        for tensor in weights.values():  # A user's own model might not draw them from the run's seed.
            workers.broadcast(tensor)
    elif weights.keys() <= section("model", tensors).keys():
        model.load_state_dict(section("model", tensors), strict=False)
    else:
        raise FedvoxError(f"{folder.checkpoint} does not fit the model's class. Undo the change to it.")
    workers.meet()  # No checkpoint is replaced until all have read this one.
    train = inputs.train
    if train and inputs.teacher:
        train = Manifest(folder.labelled)
        if workers.leads:
            check_utterances(train, model.objective)
    return Start(folder, state, tensors, model, train, inputs.dev, inputs.probe, workers)
