"""From a run's inputs to its specification: its key, its lineage and the noise that its recipe calls for."""

import hashlib
import shutil
from dataclasses import replace
from typing import NamedTuple

from fedvox.errors import FedvoxError
from fedvox.files import replacing, write_json
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import CORPUS
from fedvox.privacy.accounting.bands import best_bands, best_coefficients
from fedvox.privacy.accounting.epsilon import calibrate, check_delta, epsilon_of
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Spend
from fedvox.recipe.schema import Recipe
from fedvox.runs.checkpoint import Checkpoint, first_state
from fedvox.runs.folder import RunFolder, published_name
from fedvox.runs.lineage import SeenSpeakers
from fedvox.runs.specification import Purpose, RunSpec
from fedvox.training.setup.inputs import Inputs, no_guarantee_reason
from fedvox.training.setup.machine import precision_of
from fedvox.training.setup.overlap import trace_lineage, with_speakers
from fedvox.training.setup.seed_model import reshapes

TEACHER = "data.teacher"  # the key of its digest among the fingerprints
_SEED_WEIGHTS, SEED_SETTING = "the weights of init", "init's "
_MOST_TEACHERS = 5


class NewRun(NamedTuple):
    spec: RunSpec
    key: Key
    seen: SeenSpeakers  # by the trained model
    seen_by_baseline: SeenSpeakers


def new_run(inputs: Inputs, purpose: Purpose) -> NewRun:
    """Refuse what a new run may not do with its users, and plan its budget. Writes nothing."""
    recipe = inputs.recipe.model_copy(update={"precision": precision_of(inputs.recipe, inputs.family)})
    privacy, train = recipe.privacy, inputs.train
    if train and privacy.noisy and privacy.delta:  # The stated population may be far smaller.
        check_delta(privacy.delta, len(train.speakers))
    lineage, seen = trace_lineage(inputs)
    key, plan = new_key(recipe), planned_spend(recipe, lineage.inherited)
    key_digest = hashlib.sha256(key.secret).hexdigest()
    if plan and plan.nodes and recipe.deployed:
        plan = replace(plan, run=key_digest[:16])
    spec = RunSpec(
        recipe=recipe,
        purpose=purpose.model_copy(update={"synthetic": purpose.synthetic or is_synthetic(train)}),
        fingerprints=fingerprints(inputs),
        key_digest=key_digest,
        parameters=sum(inputs.layers.values()),
        plan=plan,
        no_guarantee_reason=no_guarantee_reason(inputs),
        lineage=lineage,
        labelled_by=_published_teachers(inputs),
        starts_as_seed_model=bool(inputs.seed_model and not reshapes(recipe.model, inputs.seed_model)),
    )
    return NewRun(spec, key, with_speakers(seen, train, protected=not spec.no_guarantee_reason), seen)


def begin_run(inputs: Inputs, folder: RunFolder, purpose: Purpose) -> Checkpoint:
    """Specify a new run, and write its secret key and its lists of speakers."""
    if folder.privacy.exists():
        raise FedvoxError(
            f"{folder.checkpoint} is missing, and the run has published rounds that must not be run "
            "again. Restore it, or train in a new folder."
        )
    spec, key, seen, seen_by_baseline = new_run(inputs, purpose)
    with replacing(folder.key, private=True) as scratch:
        scratch.write_bytes(key.secret)
    write_json(folder.speakers, seen.to_json(), private=True)
    shutil.rmtree(folder.baseline, ignore_errors=True)  # An earlier attempt to begin may have left one.
    if inputs.public:
        write_json(folder.baseline_speakers, seen_by_baseline.to_json(), private=True)
    return Checkpoint(spec, first_state(spec), {})


def is_synthetic(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.corpus == CORPUS


def new_key(recipe: Recipe) -> Key:
    if recipe.privacy.noise_seed is not None:
        return Key.from_seed(recipe.privacy.noise_seed)
    # Without noise there is nothing to keep secret, and `seed` alone repeats the run.
    return Key.generate() if recipe.privacy.noisy else Key.from_seed(recipe.seed)


def planned_spend(recipe: Recipe, inherited: tuple[Spend, ...]) -> Spend | None:
    """The rounds that a resolved recipe will spend; None if it is central."""
    privacy = recipe.privacy
    if recipe.mode == "central":
        return None
    planned = privacy.spend(recipe.cohort, recipe.rounds)
    noise = planned.noise_multiplier
    if privacy.epsilon and privacy.delta:
        if privacy.bands == "auto":
            planned = replace(
                planned,
                bands=best_bands(privacy.epsilon, privacy.delta, privacy.accountant, planned, inherited),
            )
        noise = calibrate(privacy.epsilon, privacy.delta, privacy.accountant, planned, inherited)
    elif noise and privacy.delta:
        epsilon_of([*inherited, planned], privacy.delta, privacy.accountant)  # refuses what it cannot account
    coefficients = best_coefficients(planned.bands, planned.rounds) if planned.bands > 1 else ()
    return replace(planned, noise_multiplier=noise, coefficients=coefficients)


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


def _published_teachers(inputs: Inputs) -> list[str]:
    """The run's own, and those that rows name. Many names would be notes on the clips, which are private."""
    named, own = set(inputs.train.teachers if inputs.train else ()), inputs.teacher.label_by
    names = set(map(published_name, named)) if len(named) <= _MOST_TEACHERS else {"several models"}
    return sorted(names | {published_name(own)} if own else names)
