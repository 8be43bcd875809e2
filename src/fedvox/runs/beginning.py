"""Beginning a run, or making sure that a command continues the run that is there."""

import hashlib
from dataclasses import replace

import torch

from fedvox.data.manifest import WRITTEN
from fedvox.errors import FedvoxError
from fedvox.files import replacing, write_json
from fedvox.privacy.accounting import calibrate, epsilon_of, rounded_up
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Ledger, Spend
from fedvox.runs.folder import RunFolder
from fedvox.runs.inputs import Inputs
from fedvox.runs.lineage import trace, voided
from fedvox.runs.machine import precision_of
from fedvox.runs.models import ModelFolder
from fedvox.runs.recipe import PATHS, WITHOUT_EFFECT, Recipe
from fedvox.runs.recipe_files import flatten
from fedvox.runs.seeds import starting_model
from fedvox.runs.state import RunState, changing, load_checkpoint, prefixed, save_checkpoint
from fedvox.speech.model import SpeechModel

_FREE = {*WITHOUT_EFFECT, *PATHS, "rounds"}  # What lies behind the paths is fingerprinted.


def begin(inputs: Inputs, folder: RunFolder) -> None:
    """Write the key and the checkpoint of round 0."""
    if folder.privacy.exists():
        raise FedvoxError(
            f"{folder.checkpoint} is missing, and the run has published rounds that must not be run "
            "again. Restore it, or train in a new folder."
        )
    recipe = inputs.recipe.model_copy(update={"precision": precision_of(inputs.recipe)})
    if inputs.canaries:
        _check_auditable(inputs)
    lineage, exposure = trace(inputs)
    key = new_key(recipe)
    state = RunState(
        recipe=recipe,
        fingerprints=_fingerprints(inputs),
        key_digest=hashlib.sha256(key.secret).hexdigest(),
        parameters=sum(inputs.layers.values()),
        plan=plan(recipe, lineage.inherited),
        voided=voided(inputs),
        lineage=lineage,
        ledger=Ledger(lineage.inherited),
        canaries=inputs.canaries,
    )
    model = first_model(recipe, inputs.seed)
    with replacing(folder.key, private=True) as scratch:
        scratch.write_bytes(key.secret)
    write_json(folder.speakers, exposure.to_json(), private=True)
    save_checkpoint(folder, state, prefixed("model", changing(model, recipe)))


def new_key(recipe: Recipe) -> Key:
    if recipe.privacy.noise_seed is not None:
        return Key.from_seed(recipe.privacy.noise_seed)
    # Without noise there is nothing to keep secret, and `seed` alone repeats the run.
    return Key.generate() if recipe.privacy.noisy else Key.from_seed(recipe.seed)


def first_model(recipe: Recipe, seed: ModelFolder | None) -> SpeechModel:
    """The model of round 0, the same wherever it is built."""
    torch.manual_seed(recipe.seed % 2**64)
    return starting_model(recipe.model, seed, precision_of(recipe))


def uncalibrated(recipe: Recipe) -> Spend:
    """A federated recipe's rounds, with no noise unless it states a sigma."""
    privacy = recipe.privacy
    assert privacy.population  # Resolving a recipe sets it.
    noise, share = (privacy.sigma or 0) * recipe.cohort, privacy.quantile_share if privacy.quantile else 0.0
    return Spend(privacy.sampling, recipe.cohort, privacy.population, noise, recipe.rounds, share)


def plan(recipe: Recipe, inherited: tuple[Spend, ...]) -> Spend | None:
    """The rounds that a resolved recipe will spend; None if it is central."""
    privacy = recipe.privacy
    if recipe.mode == "central":
        return None
    planned = uncalibrated(recipe)
    noise = planned.noise_multiplier
    if privacy.epsilon and privacy.delta:
        noise = calibrate(
            privacy.epsilon,
            privacy.delta,
            privacy.accountant,
            sampling=planned.sampling,
            cohort=planned.cohort,
            population=planned.population,
            rounds=planned.rounds,
            inherited=inherited,
        )
    elif noise and privacy.delta:
        epsilon_of([*inherited, planned], privacy.delta, privacy.accountant)  # refuses what it cannot account
    return replace(planned, noise_multiplier=noise)


def check_resume(inputs: Inputs, folder: RunFolder) -> RunState:
    """The stored state, if `inputs` continue it. Writes nothing."""
    state, _ = load_checkpoint(folder)
    if bool(state.canaries) != bool(inputs.canaries):
        held, command = ("an audit", "audit") if state.canaries else ("a training run", "train")
        raise FedvoxError(
            f"{folder.path} holds {held}, which only `fedvox {command}` resumes. Choose a new --out."
        )
    old, new = (flatten(recipe.model_dump(), "") for recipe in (state.recipe, inputs.recipe))
    if new["precision"] == "auto":
        new["precision"] = old["precision"]
    now = {
        name: each
        for name, each in _fingerprints(inputs).items()
        if name in state.fingerprints or WRITTEN not in name
    }
    changes = [
        f"{key} was {old[key]!r} and is {new[key]!r}"
        for key in old
        if old[key] != new[key] and key not in _FREE
    ]
    changes += [
        f"{name} changed"
        for name in sorted(now | state.fingerprints)
        if now.get(name) != state.fingerprints.get(name)
    ]
    if new["rounds"] < old["rounds"]:
        changes.append(f"rounds was {old['rounds']} and may not fall to {new['rounds']}")
    if state.canaries != inputs.canaries:
        changes.append(f"canaries was {state.canaries} and is {inputs.canaries}")
    if state.canaries and new["rounds"] > old["rounds"]:
        # Going on until the guesses look good would break the bound's confidence.
        changes.append(f"rounds was {old['rounds']}, and an audit cannot be extended")
    if changes:
        raise FedvoxError(
            f"{folder.path} holds another run: {'; '.join(changes)}. "
            "Undo that to resume, or choose a new --out."
        )
    if new["rounds"] > old["rounds"] and state.recipe.privacy.epsilon:
        raise FedvoxError(_over_budget(state, inputs.recipe))
    published = folder.statement()
    if published and published["rounds"] > state.round:
        raise FedvoxError(
            f"{folder.checkpoint} is from round {state.round}, and round {published['rounds']} has been "
            "published. Running it again would reuse its noise. Restore the latest checkpoint, or train in "
            "a new folder."
        )
    return state


def read_key(folder: RunFolder, state: RunState) -> Key:
    secret = folder.key.read_bytes() if folder.key.is_file() else b""
    if hashlib.sha256(secret).hexdigest() != state.key_digest:
        raise FedvoxError(
            f"{folder.key} is missing or is not this run's key. Restore it, or train in a new folder."
        )
    return Key(secret)


def _check_auditable(inputs: Inputs) -> None:
    if reason := voided(inputs):
        raise FedvoxError(
            f"This run would claim no epsilon ({reason}), so there is nothing to audit. "
            "Audit a private recipe, on real speakers and with noise on every layer."
        )
    if inputs.recipe.privacy.sampling != "poisson":
        raise FedvoxError(
            "An audit adds and removes users, and fixed-size cohorts only protect replacing one. "
            "Set privacy.sampling=poisson."
        )


def _fingerprints(inputs: Inputs) -> dict[str, str]:
    found = {"the weights of init": inputs.seed.fingerprint()} if inputs.seed else {}
    for key, manifest in (("data.train", inputs.data.train), ("data.dev", inputs.data.dev)):
        if manifest:
            found |= {f"the {part} of {key}": value for part, value in manifest.fingerprint().items()}
    return found


def _over_budget(state: RunState, recipe: Recipe) -> str:
    privacy, inherited = recipe.privacy, state.ledger.inherited
    needed = plan(recipe, inherited)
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
