"""Making sure that a command continues the run that is in its folder."""

from dataclasses import replace

from fedvox.errors import FedvoxError
from fedvox.files import read_json
from fedvox.privacy.accounting import epsilon_of, rounded_up
from fedvox.recipe.loading import flatten
from fedvox.recipe.schema import PATHS, WITHOUT_EFFECT, Recipe
from fedvox.storage.checkpoint import Purpose, RunState
from fedvox.storage.migrations import upgrade_fingerprints
from fedvox.storage.run_folder import FORMAT, RunFolder
from fedvox.training.budget import no_guarantee_reason, planned_spend
from fedvox.training.inputs import Inputs

_MAY_CHANGE = {*WITHOUT_EFFECT, *PATHS, "rounds"}  # What lies behind the paths is fingerprinted.
_RATES = ("client.lr", "server.lr")
_CURES = {*_RATES, "client.batch_seconds"}  # These may change too, once a run has stopped itself.
TEACHER = "data.teacher"  # the key of its digest among the fingerprints
_SEED_WEIGHTS, _SEED_SETTING = "the weights of init", "init's "


def fingerprints(inputs: Inputs) -> dict[str, str]:
    """Digests of the seed model and the data, by what a message should call them."""
    found = {_SEED_WEIGHTS: inputs.seed_digest} if inputs.seed_digest else {}
    if inputs.model is not None:
        found |= {f"{_SEED_SETTING}{name}": value for name, value in inputs.model.fixed_settings().items()}
    if named := inputs.recipe.data.teacher:
        found[TEACHER] = inputs.teacher.digest if inputs.teacher else named
    if inputs.train and inputs.train.teachers:
        found["the rows' label_by"] = repr(sorted(inputs.train.teachers))
    manifests = {"data.train": inputs.train, "data.dev": inputs.dev, "data.public": inputs.public}
    for key, manifest in manifests.items():
        if manifest:
            # In a private run, one speaker's missing file costs that speaker's update and no more.
            digests = manifest.fingerprint(missing_ok=key == "data.train" and inputs.recipe.privacy.noisy)
            found |= {f"the {part} of {key}": value for part, value in digests.items()}
            if inputs.model is not None and inputs.model.objective.reads_written:
                found[f"the capitals or punctuation of {key}"] = manifest.written_digest
    return found


def check_resume(inputs: Inputs, folder: RunFolder, state: RunState, purpose: Purpose) -> dict[str, str]:
    """Refuse `inputs` that do not continue the stored `state`, and return their fingerprints."""
    if state.purpose.command != purpose.command:
        raise FedvoxError(
            f"{folder.path} holds {state.purpose.description}, which only `fedvox {state.purpose.command}` "
            "resumes. Choose a new --out."
        )
    old = flatten(state.recipe.model_dump(), "") | state.purpose.settings
    new = flatten(inputs.recipe.model_dump(), "") | purpose.settings
    if new["precision"] == "auto":
        new["precision"] = old["precision"]
    language, seed_model = new["model.language"], inputs.seed_model
    if (
        old["model.language"] is None
        and language
        and seed_model
        and not seed_model.language(None, [language])
    ):
        new["model.language"] = None  # It names the adapter that the seed model uses when none is named.
    if inputs.default_population and new["privacy.sampling"] == "poisson":
        new["privacy.population"] = old["privacy.population"]
    free, now = _MAY_CHANGE | (_CURES if state.stopped else set()), fingerprints(inputs)
    if "auto" in (old["server.lr"], new["server.lr"]):  # The calibration is made once, before round 1.
        free -= {"server.lr"}
    changes = [
        f"{key} was {old[key]!r} and is {new[key]!r}"
        for key in old
        if old[key] != new[key] and key not in free
    ]
    changed = _changed_inputs(inputs, now, state.fingerprints)
    if state.stopped and _has_the_same_users(inputs, folder, state):
        changed = [name for name in changed if not name.endswith("data.train")]
    changes += [f"{name} changed" for name in changed]
    if new["rounds"] < old["rounds"]:
        changes.append(f"rounds was {old['rounds']} and may not fall to {new['rounds']}")
    if new["rounds"] > old["rounds"] and not purpose.extensible:
        changes.append(f"rounds was {old['rounds']}, and {purpose.description} cannot be extended")
    if changes:
        raise FedvoxError(
            f"{folder.path} holds another run: {'; '.join(changes)}. "
            f"Undo that to resume, or choose a new --out. The run's own settings are in {folder.recipe}."
        )
    if new["rounds"] > old["rounds"] and state.recipe.privacy.epsilon:
        raise FedvoxError(_over_budget(state, state.recipe.model_copy(update={"rounds": new["rounds"]})))
    published = folder.statement()
    if published and published["rounds"] > state.round:
        raise FedvoxError(
            f"{folder.checkpoint} is from round {state.round}, and round {published['rounds']} has been "
            "published. Running it again would reuse its noise. Restore the latest checkpoint, or train in "
            "a new folder."
        )
    if state.stopped == "divergence" and not any(new[key] < old[key] for key in _RATES):
        raise FedvoxError(
            f"The run in {folder.path} has diverged, and would do so again. Lower server.lr (it was "
            f"{old['server.lr']:g}) to go on from its last finite checkpoint."
        )
    return now


def resumed_recipe(inputs: Inputs, state: RunState) -> Recipe:
    """The precision and the population, which a recipe may leave open, stay as the run has chosen them."""
    stored = state.recipe
    return inputs.recipe.model_copy(update={"precision": stored.precision, "privacy": stored.privacy})


def _has_the_same_users(inputs: Inputs, folder: RunFolder, state: RunState) -> bool:
    """Whether mended data holds only speakers who were checked for overlap, under the same guarantee."""
    if inputs.train is None or no_guarantee_reason(inputs) != state.no_guarantee_reason:
        return False
    seen = read_json(folder.speakers, FORMAT)
    own = seen["groups" if state.no_guarantee_reason else "protected"][-1]
    return inputs.train.corpus == own["corpus"] and set(inputs.train.true_speakers) <= set(own["speakers"])


def _changed_inputs(inputs: Inputs, now: dict[str, str], stored: dict[str, str]) -> list[str]:
    manifests = {"data.train": inputs.train, "data.dev": inputs.dev}
    stored = upgrade_fingerprints(
        stored, now, inputs.seed_model.load if inputs.seed_model else None, manifests
    )
    # Another version of transformers may have other settings.
    unknown = {name for name in now.keys() ^ stored.keys() if name.startswith(_SEED_SETTING)}
    return [
        name for name in sorted(now | stored) if now.get(name) != stored.get(name) and name not in unknown
    ]


def _over_budget(state: RunState, recipe: Recipe) -> str:
    privacy, inherited = recipe.privacy, state.ledger.inherited
    needed = planned_spend(recipe, inherited)
    assert state.plan and needed and privacy.delta  # A calibrated run has all three.
    spent = epsilon_of(
        [*inherited, replace(state.plan, rounds=recipe.rounds)], privacy.delta, privacy.accountant
    )
    return (
        f"This run's noise was calibrated to spend epsilon {privacy.epsilon:g} in {state.plan.rounds} "
        f"rounds, and {recipe.rounds} rounds would spend {rounded_up(spent)}. To stay within "
        f"{privacy.epsilon:g} they would have needed a noise multiplier of {needed.noise_multiplier:.4g}, "
        f"not {state.plan.noise_multiplier:.4g}, from the start. To go on, start a new run with this one as "
        "init and a larger privacy.epsilon, which counts both."
    )
