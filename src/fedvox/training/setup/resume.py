"""Making sure that a command continues the run that is in its folder."""

from dataclasses import replace

from fedvox.errors import FedvoxError, log
from fedvox.files import read_json
from fedvox.models.huggingface.checkpoints import on_hub, without_revision
from fedvox.outputs import OutputExistsError
from fedvox.privacy.accounting.epsilon import epsilon_of, rounded_up
from fedvox.privacy.people.ledger import open_ledger
from fedvox.recipe.loading import flatten, load_recipe
from fedvox.recipe.schema import PATHS, WITHOUT_EFFECT, Recipe
from fedvox.runs.checkpoint import Checkpoint, RunState, load_checkpoint
from fedvox.runs.entries import read_entry
from fedvox.runs.folder import FORMAT, RunFolder
from fedvox.runs.migrations import upgrade_fingerprints
from fedvox.runs.specification import Purpose, RunSpec
from fedvox.training.setup.inputs import Inputs, no_guarantee_reason
from fedvox.training.setup.planning import planned_spend
from fedvox.training.setup.specification import SEED_SETTING, fingerprints

_MAY_CHANGE = {*WITHOUT_EFFECT, *PATHS, "rounds"}  # What lies behind the paths is fingerprinted.
_MAY_CHANGE |= {"privacy.population_noise", "privacy.spent", "privacy.unit"}  # The run keeps its own.
_RATES = ("client.lr", "server.lr")
_CURES = {*_RATES, "client.batch_seconds"}  # These may change too, once a run has stopped itself.


def with_stored_revisions(recipe: Recipe, folder: RunFolder) -> Recipe:
    """A name on the hub stands for the commit that the run in this folder began with."""
    names = recipe.init, recipe.data.teacher
    if not (folder.recipe.is_file() and any(name and on_hub(name) for name in names)):
        return recipe
    try:
        stored = load_recipe(folder.recipe)
    except FedvoxError:  # It is only a copy. The checkpoint decides whether this recipe continues the run.
        return recipe
    init, teacher = (
        earlier if earlier and without_revision(earlier) == name else name
        for name, earlier in zip(names, (stored.init, stored.data.teacher), strict=True)
    )
    return recipe.model_copy(
        update={"init": init, "data": recipe.data.model_copy(update={"teacher": teacher})}
    )


def is_finished(inputs: Inputs, folder: RunFolder, purpose: Purpose) -> bool:
    published, rounds = folder.statement() or {}, inputs.recipe.rounds
    if not (published.get("finished") and published["rounds"] >= rounds and folder.checkpoint.exists()):
        return False
    spec, state, _ = load_checkpoint(folder)
    check_resume(inputs, folder, spec, state, purpose)
    return state.round == rounds and spec.recipe.report == inputs.recipe.report


def resume_run(inputs: Inputs, folder: RunFolder, purpose: Purpose) -> Checkpoint | None:
    """None if the run has neither published nor trained. It then begins anew, and any setting may change."""
    if not folder.checkpoint.exists():
        return None
    spec, state, tensors = load_checkpoint(folder)
    if not (folder.privacy.exists() or state.round):
        return None
    spec = spec.model_copy(update={"fingerprints": check_resume(inputs, folder, spec, state, purpose)})
    log.info(f"Resuming {folder.path} after round {state.round}.")
    return Checkpoint(continued(spec, inputs.recipe), state.model_copy(update={"stopped": None}), tensors)


def check_resume(
    inputs: Inputs, folder: RunFolder, spec: RunSpec, state: RunState, purpose: Purpose
) -> dict[str, str]:
    """Refuse `inputs` that do not continue the stored run, and return their fingerprints."""
    if spec.purpose.command != purpose.command:
        raise OutputExistsError(
            f"{folder.path} holds {spec.purpose.description}, which only `fedvox {spec.purpose.command}` "
            "resumes. Choose a new --out, or add --overwrite."
        )
    old = flatten(spec.recipe.model_dump(), "") | spec.purpose.settings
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
    if inputs.default_population and (new["privacy.sampling"] == "poisson" or spec.left_out):
        new["privacy.population"] = old["privacy.population"]
    free, now = _MAY_CHANGE | (_CURES if state.stopped else set()), fingerprints(inputs)
    if "auto" in (old["server.lr"], new["server.lr"]):  # The calibration is made once, before round 1.
        free -= {"server.lr"}
    changes = [
        f"{key} was {old[key]!r} and is {new[key]!r}"
        for key in old
        if old[key] != new[key] and key not in free
    ]
    changed = _changed_inputs(inputs, now, spec.fingerprints)
    mended = changed and (state.stopped or _may_lose_rows(folder, spec, state))
    if mended and _has_the_same_users(inputs, folder, spec):
        changed = [name for name in changed if not name.endswith("data.train")]
    changes += [f"{name} changed" for name in changed]
    if (teacher := old["data.teacher"]) and without_revision(teacher) != teacher != new["data.teacher"]:
        changes.append(f"data.teacher was {teacher} and is {new['data.teacher']}")
    if new["rounds"] < old["rounds"]:
        changes.append(f"rounds was {old['rounds']} and may not fall to {new['rounds']}")
    if new["rounds"] > old["rounds"] and not purpose.extensible:
        changes.append(f"rounds was {old['rounds']}, and {purpose.description} cannot be extended")
    if new["rounds"] > old["rounds"] and new["data.held_out"]:
        changes.append(f"rounds was {old['rounds']}, and a run with data.held_out cannot be extended")
    if changes:
        raise OutputExistsError(
            f"{folder.path} holds another run: {'; '.join(changes)}. "
            "Undo that to resume, or choose a new --out, or add --overwrite to delete that run. Its own "
            f"settings are in {folder.recipe}."
        )
    if new["rounds"] > old["rounds"] and spec.recipe.privacy.epsilon:
        raise FedvoxError(_over_budget(spec, spec.recipe.model_copy(update={"rounds": new["rounds"]})))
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


def continued(spec: RunSpec, recipe: Recipe) -> RunSpec:
    """With this recipe's paths and rounds. The precision and the population stay as the run chose them."""
    recipe = recipe.model_copy(update={"precision": spec.recipe.precision, "privacy": spec.recipe.privacy})
    return spec.model_copy(
        update={"recipe": recipe, "plan": spec.plan and replace(spec.plan, rounds=recipe.rounds)}
    )


def _may_lose_rows(folder: RunFolder, spec: RunSpec, state: RunState) -> bool:
    """Erasing the recordings of someone who has withdrawn must not cost the others their unfinished run."""
    entry, fixed_size = read_entry(folder), spec.plan and spec.plan.sampling == "fixed"
    if not entry or fixed_size or state.round == spec.recipe.rounds:
        return False
    with open_ledger(commit=False) as ledger:
        return bool(spec.left_out or ledger.withdrawn_from([entry.key, entry.held_out_key]))


def _has_the_same_users(inputs: Inputs, folder: RunFolder, spec: RunSpec) -> bool:
    """Whether mended data holds only speakers who were checked for overlap, under the same guarantee."""
    if inputs.train is None or no_guarantee_reason(inputs) != spec.no_guarantee_reason:
        return False
    seen = read_json(folder.speakers, FORMAT)
    own = seen["groups" if spec.no_guarantee_reason else "protected"][-1]
    users = set(inputs.train.true_speakers).difference(spec.left_out)
    return inputs.train.corpus == own["corpus"] and users <= set(own["speakers"])


def _changed_inputs(inputs: Inputs, now: dict[str, str], stored: dict[str, str]) -> list[str]:
    manifests = {"data.train": inputs.train, "data.dev": inputs.dev}
    stored = upgrade_fingerprints(
        stored, now, inputs.seed_model.load if inputs.seed_model else None, manifests
    )
    # Another version of transformers may have other settings.
    unknown = {name for name in now.keys() ^ stored.keys() if name.startswith(SEED_SETTING)}
    return [
        name for name in sorted(now | stored) if now.get(name) != stored.get(name) and name not in unknown
    ]


def _over_budget(spec: RunSpec, recipe: Recipe) -> str:
    privacy, inherited = recipe.privacy, spec.lineage.inherited
    needed = planned_spend(recipe, inherited)
    assert spec.plan and needed and privacy.delta  # A calibrated run has all three.
    spent = epsilon_of(
        [*inherited, *privacy.counts, replace(spec.plan, rounds=recipe.rounds)],
        privacy.delta,
        privacy.accountant,
    )
    return (
        f"This run's noise was calibrated to spend epsilon {privacy.epsilon:g} in {spec.plan.rounds} "
        f"rounds, and {recipe.rounds} rounds would spend {rounded_up(spent)}. To stay within "
        f"{privacy.epsilon:g} they would have needed a noise multiplier of {needed.noise_multiplier:.4g}, "
        f"not {spec.plan.noise_multiplier:.4g}, from the start. To go on, start a new run with this one as "
        "init and a larger privacy.epsilon, which counts both."
    )
