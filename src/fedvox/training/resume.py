"""Making sure that a command continues the run that is in its folder."""

from dataclasses import replace

from fedvox.errors import FedvoxError
from fedvox.privacy.accounting import epsilon_of, rounded_up
from fedvox.recipe.loading import flatten
from fedvox.recipe.schema import PATHS, WITHOUT_EFFECT, Recipe
from fedvox.storage.checkpoint import Purpose, RunState
from fedvox.storage.run_folder import RunFolder
from fedvox.storage.tensor_files import digest
from fedvox.training.budget import planned_spend
from fedvox.training.inputs import Inputs

_MAY_CHANGE = {*WITHOUT_EFFECT, *PATHS, "rounds"}  # What lies behind the paths is fingerprinted.
_SEED_WEIGHTS = "the weights of init"


def fingerprints(inputs: Inputs) -> dict[str, str]:
    """Digests of the seed model and the data, by what a message should call them."""
    found = {_SEED_WEIGHTS: inputs.seed_digest} if inputs.seed_digest else {}
    for key, manifest in (("data.train", inputs.train), ("data.dev", inputs.dev)):
        if manifest:
            found |= {f"the {part} of {key}": value for part, value in manifest.fingerprint().items()}
            if inputs.model is not None and inputs.model.objective.reads_written:
                found[f"the capitals or punctuation of {key}"] = manifest.written_digest
    return found


def check_resume(inputs: Inputs, folder: RunFolder, state: RunState, purpose: Purpose) -> None:
    """Refuse `inputs` that do not continue the stored `state`. Writes nothing."""
    if state.purpose.command != purpose.command:
        raise FedvoxError(
            f"{folder.path} holds {state.purpose.description}, which only `fedvox {state.purpose.command}` "
            "resumes. Choose a new --out."
        )
    old = flatten(state.recipe.model_dump(), "") | state.purpose.settings
    new = flatten(inputs.recipe.model_dump(), "") | purpose.settings
    if new["precision"] == "auto":
        new["precision"] = old["precision"]
    changes = [
        f"{key} was {old[key]!r} and is {new[key]!r}"
        for key in old
        if old[key] != new[key] and key not in _MAY_CHANGE
    ]
    changes += [f"{name} changed" for name in _changed_inputs(inputs, state.fingerprints)]
    if new["rounds"] < old["rounds"]:
        changes.append(f"rounds was {old['rounds']} and may not fall to {new['rounds']}")
    if new["rounds"] > old["rounds"] and not purpose.extensible:
        changes.append(f"rounds was {old['rounds']}, and {purpose.description} cannot be extended")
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


def _changed_inputs(inputs: Inputs, stored: dict[str, str]) -> list[str]:
    now = fingerprints(inputs)
    if inputs.seed_model and now[_SEED_WEIGHTS] != stored.get(_SEED_WEIGHTS):
        # Runs of the first release have a digest of the whole seed, from before the recipe reshaped it.
        now[_SEED_WEIGHTS] = digest(inputs.seed_model.load().state_dict())
    return [name for name in sorted(now | stored) if now.get(name) != stored.get(name)]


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
