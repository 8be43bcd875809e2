"""Opening a recipe's data and seed model, and refusing before any training what cannot be trained."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedvox.errors import FedvoxError, log
from fedvox.labelling.teachers import Teacher, choose_teacher
from fedvox.manifest.index import Manifest
from fedvox.manifest.synthetic import PREFIX, SENTENCES, manifest_path
from fedvox.models.core.family import Family
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.objective import Objective
from fedvox.models.folder import ModelFolder, find_seed_model
from fedvox.models.task import check_utterances
from fedvox.optim.optimizers import Optimizer
from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.ledger import Spend
from fedvox.privacy.mechanism.clipping import Clipper, matching
from fedvox.recipe.schema import NODES, Recipe
from fedvox.speech.settings import ModelSettings
from fedvox.text.characters import PAPER_LANGUAGES
from fedvox.text.language import subtags
from fedvox.text.normalising import NUMBER_MARKS
from fedvox.training.setup.machine import check_memory
from fedvox.training.setup.population import with_population
from fedvox.training.setup.seed_model import (
    family_of_run,
    inherit_settings,
    layer_sizes,
    parameter_counts,
    round_zero_model,
    weightless_model,
)
from fedvox.training.setup.stated_by_rows import common_languages, languages_of_users


@dataclass(frozen=True)
class Inputs:
    recipe: Recipe  # resolved: absolute paths, the seed's shape, the alphabet and the population
    train: Manifest | None  # None on the server of a deployed run
    dev: Manifest | None
    public: Manifest | None
    seed_model: ModelFolder | None
    seed_digest: str | None  # of its weights
    teacher: Teacher  # `train` is as it was read, without its labels.
    model: SpeechModel | None  # that of round 0, if loading the seed model has made it
    layers: dict[str, int]  # the trainable tensors' sizes
    frozen: int  # the other parameters
    default_population: bool  # whether `privacy.population` comes from the manifest

    @property
    def family(self) -> Family:
        return family_of_run(self.seed_model)

    def users(self, left_out: Sequence[str]) -> Manifest:
        """`train` without the speakers who have withdrawn or are skipped. None of their audio is used."""
        assert self.train  # A deployed run's users are at the nodes.
        if (key := tuple(left_out)) not in self._users:
            self._users.clear()
            self._users[key] = self.train.without(left_out)
        return self._users[key]

    @cached_property
    def _users(self) -> dict[tuple[str, ...], Manifest]:
        return {}

    @cached_property
    def probe(self) -> Manifest | None:
        """The audio that the model is calibrated on, if it is. It is never a user's."""
        if self.public is None and self.recipe.server.calibrated:
            return Manifest(manifest_path(SENTENCES))
        return self.public

    @cached_property
    def round_zero_model(self) -> SpeechModel:
        """One object, so that training it on `public` changes what the rounds begin with."""
        return self.model if self.model is not None else round_zero_model(self.recipe, None)[0]


def open_inputs(recipe: Recipe) -> Inputs:
    data, seed_model = recipe.data, None if recipe.init is None else find_seed_model(recipe.init)
    train = None if recipe.deployed else Manifest(manifest_path(data.train), to_label=bool(data.teacher))
    dev, public = (Manifest(manifest_path(name)) if name else None for name in (data.dev, data.public))
    if dev:
        dev.check_references()
    listed: Collection[str] = ()
    if seed_model or data.teacher:
        listed = languages_of_users(train, recipe) if train else ()
        listed = listed or next(filter(None, map(common_languages, filter(None, (dev, public)))), ())

    default_population = recipe.privacy.population is None
    recipe = _resolved(recipe, seed_model, train, listed)
    teacher, family = teacher_of(recipe, listed), family_of_run(seed_model)
    recipe = recipe.model_copy(update={"data": recipe.data.model_copy(update={"teacher": teacher.name})})
    _warn_of_ignored_settings(recipe)
    family.check(recipe.model, recipe.augment)

    if (weightless := weightless_model(recipe.model, family)) is not None:  # before the weights are made
        check_memory(recipe, *parameter_counts(weightless))
    loaded, seed_digest = round_zero_model(recipe, seed_model) if seed_model else (None, None)
    model = weightless if loaded is None else loaded
    assert model is not None  # Without a seed, the family can build one.
    if train:
        teacher.check_unlabelled(train, model.objective)
    if public:
        _check_public(public, model.objective)
    layers, frozen = layer_sizes(model)
    check_memory(recipe, sum(layers.values()), frozen)
    _check_names(recipe, model, layers)
    return Inputs(
        recipe,
        train,
        dev,
        public,
        seed_model,
        seed_digest,
        teacher,
        loaded,
        layers,
        frozen,
        default_population,
    )


def teacher_of(recipe: Recipe, listed: Collection[str], copy: Path | None = None) -> Teacher:
    """`listed` are the data's languages. A node may have a `copy` of the model that the recipe names."""
    data, language = recipe.data, recipe.model.language
    name = data.teacher and (copy or data.teacher)
    return choose_teacher(name, language, listed, data.min_confidence, recipe.precision, recipe.device)


def _resolved(
    recipe: Recipe, seed_model: ModelFolder | None, train: Manifest | None, listed: Collection[str]
) -> Recipe:
    """With absolute paths, the seed's shape and language, the alphabet and the population."""
    if seed_model:
        model = inherit_settings(recipe.model, seed_model, seed_model.language(recipe.model.language, listed))
    else:
        model = _with_alphabet(recipe, train)
    if recipe.mode == "federated":
        recipe = with_population(recipe, train)
    paths = {key: _absolute(getattr(recipe.data, key)) for key in ("train", "dev", "public")}
    init = (seed_model and seed_model.pinned_name) or _absolute(recipe.init)
    changes = {"data": recipe.data.model_copy(update=paths), "init": init, "model": model}
    return recipe.model_copy(update=changes)


def _warn_of_ignored_settings(recipe: Recipe) -> None:
    local = sorted(recipe.client.model_dump(include={"steps", "epochs", "lr"}, exclude_defaults=True))
    if recipe.mode == "central" and local:
        log.warning(f"A central run ignores client.{', client.'.join(local)}. It has rounds and server.lr.")
    server = recipe.server
    if ignored := sorted(server.model_dump(include=server.without_effect, exclude_defaults=True)):
        log.warning(f"With server.lr={server.lr}, server.{', server.'.join(ignored)} has no effect.")


def _check_names(recipe: Recipe, model: SpeechModel, layers: dict[str, int]) -> None:
    """Find a wrong plug-in or pattern of layers before a run folder is made."""
    Optimizer(recipe.server)
    Clipper(recipe.privacy, layers)
    for pattern in recipe.privacy.noise_layers or []:
        matching(pattern, list(layers), "privacy.noise_layers")
    for pattern in recipe.server.layer_rates:  # A frozen layer counts, so that `model.train` may change.
        matching(pattern, [name for name, _ in model.named_parameters()], "server.layer_rates")


def _check_public(public: Manifest, objective: Objective) -> None:
    if missing := int(public.untranscribed.sum()):
        raise FedvoxError(
            f"{missing:,} rows of data.public, {public.path}, have no `text`. Transcribe them, or label them "
            "with `fedvox label`."
        )
    check_utterances(public, objective)


def _absolute(name: str | None) -> str | None:
    is_path = name is not None and not name.startswith((PREFIX, NODES))
    return str(Path(str(name)).expanduser().absolute()) if is_path else name


def _with_alphabet(recipe: Recipe, train: Manifest | None) -> ModelSettings:
    if (
        "alphabet" in recipe.model.model_fields_set
        or not (train and train.language)
        or subtags(train.language)[0] in PAPER_LANGUAGES
    ):
        return recipe.model
    if recipe.mode == "federated":
        raise FedvoxError(
            f"{train.path} is in the language {train.language!r}, and an alphabet taken from the users' "
            "text would leak it. State one with model.alphabet=..., or give as init a model trained on "
            "public text."
        )
    if recipe.data.teacher:
        raise FedvoxError(
            f"{train.path} is in the language {train.language!r}, and its labels are not there yet to take "
            "an alphabet from. State one with model.alphabet=..., or run `fedvox label` first."
        )
    letters = {each for each in train.characters if not (each.isdigit() or each in NUMBER_MARKS)}
    alphabet = "".join(sorted({" ", *letters}))
    log.info(f"The alphabet comes from {train.path}, which a central run treats as public: {alphabet!r}")
    return recipe.model.model_copy(update={"alphabet": alphabet})


def no_guarantee_reason(inputs: Inputs) -> str | None:
    """Why the run has no guarantee, or None if it has one."""
    privacy, cohort = inputs.recipe.privacy, inputs.recipe.cohort_size
    if not privacy.noisy:
        return "it added no noise"
    if privacy.sigma and privacy.delta and privacy.population:
        one_round = Spend(privacy.sampling, cohort, privacy.population, privacy.sigma * cohort, 1)
        if math.isinf(epsilon_of([one_round], privacy.delta, "rdp")):
            return "its noise is too small to account for"
    if privacy.noise_layers:
        return "it added noise to chosen layers only"
    if inputs.train and inputs.train.iid:
        return "its users are an IID reshuffle and not speakers"
    return None
