"""From a run's inputs to its specification: its key, its lineage and the noise that its recipe calls for."""

import hashlib
import secrets
import shutil
from dataclasses import replace
from typing import NamedTuple

from fedvox.files import replacing, write_json
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import CORPUS
from fedvox.privacy.accounting.epsilon import check_delta
from fedvox.privacy.key import Key
from fedvox.privacy.people.ledger import PeopleLedger, open_ledger
from fedvox.recipe.schema import Recipe
from fedvox.runs.checkpoint import Checkpoint, first_state
from fedvox.runs.entries import Entry
from fedvox.runs.folder import RunFolder, published_name
from fedvox.runs.identities import roster_of
from fedvox.runs.licences import distinct
from fedvox.runs.lineage import SeenSpeakers
from fedvox.runs.specification import Purpose, RunSpec
from fedvox.training.setup.admission import (
    Admission,
    Bill,
    admit,
    candidates,
    check_nobody_withdrew,
    sets_aside,
    warn_of_shared_recordings,
)
from fedvox.training.setup.inputs import Inputs, no_guarantee_reason
from fedvox.training.setup.machine import precision_of
from fedvox.training.setup.overlap import earlier_models, trace_lineage, with_speakers
from fedvox.training.setup.planning import check_signal, planned_spend
from fedvox.training.setup.seed_model import reshapes
from fedvox.training.setup.speaker_ids import check_ids_are_people

TEACHER = "data.teacher"  # the key of its digest among the fingerprints
_SEED_WEIGHTS, SEED_SETTING = "the weights of init", "init's "


class NewRun(NamedTuple):
    spec: RunSpec
    key: Key
    seen: SeenSpeakers  # by the trained model
    seen_by_baseline: SeenSpeakers
    entry: Entry
    bill: Bill  # what the ledger of people is to charge, and to whom


def new_run(inputs: Inputs, purpose: Purpose, ledger: PeopleLedger | None = None) -> NewRun:
    """Refuse what a new run may not do with its users, and plan its budget. It reserves nothing."""
    if ledger is None:
        with open_ledger(commit=False) as ledger:
            return new_run(inputs, purpose, ledger)
    privacy, train, private = inputs.recipe.privacy, inputs.train, no_guarantee_reason(inputs) is None
    if train and privacy.noisy and privacy.delta:  # The stated population may be far smaller.
        check_delta(privacy.delta, len(train.speakers))
    everyone = ledger.identify(roster_of(train)) if train else None
    if train and everyone and private and privacy.unit == "person":
        check_ids_are_people(train, everyone)
    earlier = earlier_models(inputs, ledger)
    check_nobody_withdrew(inputs, ledger)
    set_aside = sets_aside(inputs, earlier)
    users = candidates(inputs, ledger, everyone, earlier, set_aside) if everyone else None
    lineage, seen = trace_lineage(inputs, ledger, earlier, users, set_aside)
    foreign = tuple(spend for model in earlier for spend in model.foreign)
    lineage = lineage.model_copy(update={"foreign": foreign})
    entry = Entry(
        key=secrets.token_hex(16),
        parents=[model.digest for model in earlier],
        earlier=sorted({key for model in earlier for key in model.charges}),
    )
    if train and users:
        admitted = admit(inputs, ledger, users, lineage, () if set_aside else foreign, entry)
        if private:
            warn_of_shared_recordings(train, users)
    else:
        admitted = Admission(inputs.recipe, planned_spend(inputs.recipe, lineage.inherited), [], [])
        if admitted.plan and private:
            parameters = sum(inputs.layers.values())
            check_signal(inputs.recipe, admitted.plan, lineage.inherited, parameters, admitted.plan.cohort)
    recipe = admitted.recipe.model_copy(update={"precision": precision_of(inputs.recipe, inputs.family)})
    key, plan = new_key(recipe), admitted.plan
    key_digest = hashlib.sha256(key.secret).hexdigest()
    if plan and plan.nodes and recipe.deployed:
        plan = replace(plan, run=key_digest[:16])
    teachers = [model.licences[0]["model"] for model in earlier if model.named_as]
    spec = RunSpec(
        recipe=recipe,
        purpose=purpose.model_copy(update={"synthetic": purpose.synthetic or is_synthetic(train)}),
        fingerprints=fingerprints(inputs),
        key_digest=key_digest,
        parameters=sum(inputs.layers.values()),
        plan=plan,
        no_guarantee_reason=no_guarantee_reason(inputs),
        lineage=lineage,
        labelled_by=sorted({published_name(name) for name in (*teachers, inputs.teacher.label_by) if name}),
        licences=distinct([link for model in earlier for link in model.licences]),
        starts_as_seed_model=bool(inputs.seed_model and not reshapes(recipe.model, inputs.seed_model)),
        left_out=admitted.left_out,
    )
    trained = with_speakers(seen, train and inputs.users(spec.left_out), protected=private)
    return NewRun(spec, key, trained, seen, entry, admitted.bill)


def begin_run(inputs: Inputs, folder: RunFolder, run: NewRun) -> Checkpoint:
    """Write a new run's secret key and its lists of speakers."""
    with replacing(folder.key, private=True) as scratch:
        scratch.write_bytes(run.key.secret)
    write_json(folder.speakers, run.seen.to_json(), private=True)
    shutil.rmtree(folder.baseline, ignore_errors=True)  # An earlier attempt to begin may have left one.
    if inputs.public:
        write_json(folder.baseline_speakers, run.seen_by_baseline.to_json(), private=True)
    return Checkpoint(run.spec, first_state(run.spec), {})


def is_synthetic(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.corpus == CORPUS


def new_key(recipe: Recipe) -> Key:
    if recipe.privacy.noise_seed is not None:
        return Key.from_seed(recipe.privacy.noise_seed)
    # Without noise there is nothing to keep secret, and `seed` alone repeats the run.
    return Key.generate() if recipe.privacy.noisy else Key.from_seed(recipe.seed)


def fingerprints(inputs: Inputs) -> dict[str, str]:
    """Digests of the seed model and the data, by what a message should call them."""
    digests = {_SEED_WEIGHTS: inputs.seed_digest} if inputs.seed_digest else {}
    if inputs.model is not None:
        digests |= {f"{SEED_SETTING}{name}": value for name, value in inputs.model.fixed_settings().items()}
    if inputs.teacher.digest:
        digests[TEACHER] = inputs.teacher.digest
    if inputs.train and inputs.train.teachers:
        digests["the rows' label_by"] = repr(sorted(inputs.train.teachers))
    manifests = {"data.train": inputs.train, "data.dev": inputs.dev, "data.public": inputs.public}
    for key, manifest in manifests.items():
        if manifest:
            # In a private run, one speaker's missing file costs that speaker's update and no more.
            parts = manifest.fingerprint(missing_ok=key == "data.train" and inputs.recipe.privacy.noisy)
            digests |= {f"the {part} of {key}": value for part, value in parts.items()}
            if inputs.model is not None and inputs.model.objective.reads_written:
                digests[f"the capitals or punctuation of {key}"] = manifest.written_digest
    return digests
