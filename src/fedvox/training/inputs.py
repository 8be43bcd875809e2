"""Opening a recipe's data and seed model, and refusing before any training what cannot be trained."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fedvox.data.language import subtags
from fedvox.data.manifest import Manifest
from fedvox.data.synthetic import PREFIX, SENTENCES, manifest_path
from fedvox.data.text.characters import PAPER_LANGUAGES
from fedvox.data.text.normalising import NUMBER_MARKS
from fedvox.errors import FedvoxError, log
from fedvox.optim.optimizers import Optimizer
from fedvox.privacy.accounting import check_delta
from fedvox.privacy.clipping import Clipper, matching
from fedvox.recipe.schema import NODES, Recipe
from fedvox.speech.model import SpeechModel
from fedvox.speech.objectives import Objective
from fedvox.speech.settings import PRETRAINED, ModelSettings
from fedvox.speech.task import check_durations, check_transcribed, check_utterances
from fedvox.storage.find_model import find_seed_model, on_hub
from fedvox.storage.model_folder import ModelFolder
from fedvox.storage.teacher import Teacher
from fedvox.training.machine import check_memory
from fedvox.training.seed_model import inherit_settings, layer_sizes, round_zero_model, weightless_model


@dataclass(frozen=True)
class Inputs:
    recipe: Recipe  # resolved: absolute paths, the seed's shape, the alphabet and the population
    train: Manifest | None  # None on the server of a deployed run
    dev: Manifest | None
    public: Manifest | None
    seed_model: ModelFolder | None
    seed_digest: str | None  # of its weights
    teacher: Teacher | None  # `train` is as it was read, without this model's labels.
    model: SpeechModel | None  # that of round 0, if loading the seed model has made it
    layers: dict[str, int]  # the trainable tensors' sizes
    frozen: int  # the other parameters
    default_population: bool  # whether `privacy.population` comes from the manifest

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
    seed_model = None if recipe.init is None else find_seed_model(recipe.init)
    to_label = bool(recipe.data.teacher)
    train = None if recipe.deployed else Manifest(manifest_path(recipe.data.train), to_label=to_label)
    dev = Manifest(manifest_path(recipe.data.dev)) if recipe.data.dev else None
    if dev:
        dev.check_references()
    public = Manifest(manifest_path(recipe.data.public)) if recipe.data.public else None
    listed: Collection[str] = ()
    if seed_model or recipe.data.teacher:
        listed = next(
            (common_languages(each) for each in (train, dev, public) if each and each.languages), ()
        )
    if seed_model:
        model = inherit_settings(recipe.model, seed_model, seed_model.language(recipe.model.language, listed))
    else:
        model = _with_alphabet(recipe, train)
    privacy, default_population = recipe.privacy, recipe.privacy.population is None
    if recipe.mode == "federated":
        privacy = privacy.model_copy(update={"population": _population(recipe, train)})
    teacher = Teacher(other, model.language, listed) if (other := recipe.data.other_teacher) else None
    paths = {key: _absolute(getattr(recipe.data, key)) for key in ("train", "dev", "public")}
    paths["teacher"] = teacher.name if teacher else recipe.data.teacher
    init = recipe.init if recipe.init and on_hub(recipe.init) else _absolute(recipe.init)
    changes = {"data": recipe.data.model_copy(update=paths), "init": init}
    recipe = recipe.model_copy(update=changes | {"model": model, "privacy": privacy})
    local = sorted(recipe.client.model_dump(include={"steps", "epochs", "lr"}, exclude_defaults=True))
    if recipe.mode == "central" and local:
        log.warning(f"A central run ignores client.{', client.'.join(local)}. It has rounds and server.lr.")
    if ignored := sorted(
        recipe.server.model_dump(include=recipe.server.without_effect, exclude_defaults=True)
    ):
        log.warning(f"With server.lr={recipe.server.lr}, server.{', server.'.join(ignored)} has no effect.")
    _check_pretrained(recipe)
    if model.architecture != PRETRAINED:  # before the weights are made
        check_memory(recipe, *_sizes(weightless_model(model)))
    loaded, seed_digest = round_zero_model(recipe, seed_model) if seed_model else (None, None)
    inspected = weightless_model(model) if loaded is None else loaded
    if train and not teacher:  # With one, the check comes once the labels are there.
        check_rows(recipe, train, inspected.objective)
    if public:
        _check_public(public, inspected.objective)
    layers, frozen = layer_sizes(inspected)
    check_memory(recipe, sum(layers.values()), frozen)
    # Building these finds a wrong name or pattern before a run folder is made.
    Optimizer(recipe.server)
    Clipper(privacy, layers)
    for pattern in privacy.noise_layers or []:
        matching(pattern, list(layers), "privacy.noise_layers")
    for pattern in recipe.server.layer_rates:  # A frozen layer counts, so that `model.train` may change.
        matching(pattern, [name for name, _ in inspected.named_parameters()], "server.layer_rates")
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


def check_rows(recipe: Recipe, train: Manifest, objective: Objective) -> None:
    """Warn of the rows that training leaves out, and refuse a manifest that has no others."""
    if recipe.data.self_training and train.blank.all():
        return check_durations(train, objective)
    if not recipe.data.teacher:
        check_transcribed(train)
    check_utterances(train, objective)


def _check_public(public: Manifest, objective: Objective) -> None:
    if missing := int(public.untranscribed.sum()):
        raise FedvoxError(
            f"{missing:,} rows of data.public, {public.path}, have no `text`. Transcribe them, or label them "
            "with `fedvox label`."
        )
    check_utterances(public, objective)


def common_languages(manifest: Manifest) -> Collection[str]:
    """Without one that only a single speaker among many is listed in: their rows must not stop a run."""
    if len(manifest.languages) == 1:
        return manifest.languages
    speakers = manifest.sample_of_speakers(200)
    counts = Counter(
        each for rows in speakers for each in {manifest[row].language for row in rows[:20].tolist()}
    )
    common = {each for each in manifest.languages if counts[each] > 1}
    if not common or len(speakers) < 10:
        return manifest.languages
    if rare := manifest.languages - common:
        log.warning(
            f"A few rows of {manifest.path} are in another language than the rest: {', '.join(sorted(rare))}."
        )
    return common


def _sizes(model: SpeechModel) -> tuple[int, int]:
    layers, frozen = layer_sizes(model)
    return sum(layers.values()), frozen


def _absolute(name: str | None) -> str | None:
    is_path = name is not None and not name.startswith((PREFIX, NODES))
    return str(Path(str(name)).expanduser().absolute()) if is_path else name


def _check_pretrained(recipe: Recipe) -> None:
    model, augment = recipe.model, recipe.augment
    if model.architecture != PRETRAINED and (model.keep_blocks or model.vocabulary):
        raise FedvoxError(
            "model.keep_blocks and model.vocabulary reshape a pretrained Hugging Face model, and init is "
            "none. Set them to null, or name such a model."
        )
    if model.architecture == PRETRAINED and (augment.voice or augment.room):
        raise FedvoxError(
            "augment.voice and augment.room change log-mel features, which a pretrained model does not take. "
            "Set both to 0, and change the audio with augment.speed and augment.snr."
        )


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


def _population(recipe: Recipe, train: Manifest | None) -> int:
    privacy = recipe.privacy
    population = _count_speakers(recipe, train) if train else privacy.population
    if population is None:
        raise FedvoxError(
            "A deployed run cannot count its speakers. State their number, which is public, with "
            "privacy.population=..."
        )
    if recipe.cohort != "all" and recipe.cohort > population:
        raise FedvoxError(
            f"cohort is {recipe.cohort:,}, above the population of {population:,}. Lower cohort."
        )
    if privacy.noisy and privacy.delta:
        check_delta(privacy.delta, population)
    return population


def _count_speakers(recipe: Recipe, train: Manifest) -> int:
    """The stated population if it can serve for this manifest, and by default one from the manifest."""
    if train.unattributed:
        raise FedvoxError(
            f"{train.path} has {train.unattributed:,} rows with no speaker, and federated training "
            "needs one for each. Add the speakers, or train centrally with mode=central."
        )
    privacy, speakers = recipe.privacy, len(train.speakers)
    population = privacy.population or speakers
    # Whether one speaker is there is just what Poisson sampling's guarantee hides, and an exact count shows
    # it.
    if privacy.secret and privacy.sampling == "poisson" and not privacy.population:
        rounded = _rounded_down(speakers)
        population = max(rounded, 5) if recipe.cohort == "all" else min(speakers, max(recipe.cohort, rounded))
    if privacy.sampling == "fixed" and population != speakers:
        raise FedvoxError(
            f"privacy.population is {population:,}, and fixed-size cohorts are drawn from the "
            f"{speakers:,} speakers of {train.path}. Set privacy.population=null, or use "
            "privacy.sampling=poisson."
        )
    if not 0.5 <= speakers / population <= 2:
        cohort = population if recipe.cohort == "all" else recipe.cohort
        log.warning(
            f"privacy.population is {population:,} and {train.path} has {speakers:,} speakers, so a round "
            f"will train about {cohort * speakers / population:.3g} users and not {cohort:,}."
        )
    return population


def _rounded_down(speakers: int) -> int:
    """To a multiple of 5, and from 100 to two digits. Rounded up, fewer users than `cohort` would train."""
    step = 5 if speakers < 100 else 10 ** (len(str(speakers)) - 2)
    return speakers // step * step
