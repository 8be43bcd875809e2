"""Training, evaluation and transcription, under the names of their commands."""

import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from fedvox.data.audio import read_audio
from fedvox.data.manifest import Manifest
from fedvox.data.synthetic import manifest_path
from fedvox.deploy import defaults
from fedvox.deploy import tryout as trying
from fedvox.deploy.deployment import Deployment
from fedvox.errors import FedvoxError
from fedvox.federated.workers import Workers
from fedvox.report.pages import TUNING, report, write_run_reports
from fedvox.report.tensorboard import require_tensorboard, write_events
from fedvox.runs import audit as auditing
from fedvox.runs import pretrained
from fedvox.runs.estimate import Estimate, estimate
from fedvox.runs.evaluation import count_manifest
from fedvox.runs.folder import RunFolder
from fedvox.runs.loop import Progress
from fedvox.runs.machine import choose_device
from fedvox.runs.models import ModelFolder
from fedvox.runs.recipe import NODES, Recipe
from fedvox.runs.recipe_files import flatten, load_recipe
from fedvox.runs.results import Run
from fedvox.runs.seeds import find_model
from fedvox.runs.sweep import REPORT, Sweep, run_sweep
from fedvox.runs.sweep_grid import cells_of
from fedvox.runs.training import run
from fedvox.speech.decoding.recognition import recognise
from fedvox.speech.features.cache import FeatureCache
from fedvox.speech.model import SpeechModel
from fedvox.speech.normalisers import choose_normaliser
from fedvox.speech.precision import choose_precision
from fedvox.speech.scoring import Score
from fedvox.speech.settings import PRETRAINED, CacheSettings
from fedvox.speech.trainable import choose_trainable


def train(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    progress: Callable[[Progress], None] | None = None,
) -> Run:
    """Train a built-in recipe or a YAML file in the folder `out`. The same call again resumes.

    `overrides` holds dotted keys, such as {"privacy.epsilon": 8}. `progress` is called after every round.
    """
    _train(load_recipe(recipe, overrides), RunFolder(out).path, progress)
    return Run.open(out)


def _train(recipe: Recipe, out: Path, progress: Callable[[Progress], None] | None = None) -> None:
    def after_round(now: Progress) -> None:
        if recipe.tensorboard and now.round == now.scored:
            write_events(out)
        if progress:
            progress(now)

    if recipe.tensorboard:
        require_tensorboard()
    run(recipe, RunFolder(out), write_run_reports, after_round)


def sweep(
    recipe: str | Path, grid: Mapping[str, Any], *, out: str | Path, repeats: int = 1, jobs: int | None = None
) -> Sweep:
    """Train every combination in `grid`, with `repeats` seeds each, and write results.csv and report.html.

    `grid` maps dotted keys to a list of values, or to one value that all runs share. A run that fails is
    listed in the result's `failures`. The same call again, or one with a wider grid, keeps what is finished.
    """
    done = run_sweep(cells_of(recipe, grid, repeats), Path(out).expanduser(), _train, jobs)
    if done.runs:
        report(done.runs, out=done.path / REPORT)
    else:
        (done.path / REPORT).unlink(missing_ok=True)  # It would describe an earlier grid.
    logging.getLogger("fedvox").warning(TUNING)
    return done


def audit(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    canaries: int = auditing.CANARIES,
    confidence: float = auditing.CONFIDENCE,
    progress: Callable[[Progress], None] | None = None,
) -> auditing.Audit:
    """Train a private recipe with canary users, and bound its epsilon from below. The same call resumes."""
    return auditing.audit(
        recipe,
        overrides,
        out=out,
        canaries=canaries,
        confidence=confidence,
        report=write_run_reports,
        progress=progress,
    )


def deploy(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    nodes: int,
    host: str = defaults.LOOPBACK,
    listen: str | None = None,
    port: int = defaults.PORT,
    link_port: int = defaults.LINK_PORT,
    timeout: float = defaults.TIMEOUT,
    node_speakers: int | None = None,
) -> dict[str, list[str]]:
    """Write the Flower app for a recipe in `out`. Returns the commands to run, under where they are run."""
    changes = dict(overrides or {})
    if flatten(changes, "The overrides").get("data.train") not in (None, NODES):
        raise FedvoxError("Each node names its own manifest, so leave data.train out.")
    target = Deployment(Path(out).expanduser().absolute(), host, port, link_port, listen)
    loaded = load_recipe(recipe, changes | {"data.train": NODES})
    target.write(loaded, target.path / "run", nodes, timeout, node_speakers)
    return target.commands()


def tryout(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | Path,
    nodes: int = 3,
    timeout: float = defaults.TIMEOUT,
) -> Run:
    """Train with a SuperLink and `nodes` SuperNodes on loopback, which share the speakers of data.train."""
    trying.tryout(load_recipe(recipe, overrides), RunFolder(out), nodes, timeout)
    return Run.open(out)


def dry_run(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Estimate:
    """Make the checks that `train` makes, and estimate its time, memory and epsilon."""
    return estimate(load_recipe(recipe, overrides))


def evaluate(
    model: str | Path,
    manifest: str | Path,
    *,
    cache: bool = False,
    normaliser: str | None = None,
    language: str | None = None,
    precision: str = "float32",
) -> Score:
    """Score a run folder's, a model folder's or a Hugging Face model on every utterance of a manifest.

    `normaliser` is basic or english; by default english for Whisper in English, and otherwise basic.
    `language` is that of a multilingual model, by default the manifest's.
    `cache` uses training's feature cache, which pays when several models are scored on one manifest.
    """
    folder, utterances = find_model(model), Manifest(manifest_path(manifest))
    loaded = _recogniser(folder, folder.language(language, utterances.language), precision, cache)
    chosen = choose_normaliser(normaliser, loaded.objective, utterances)
    with closing(FeatureCache(CacheSettings().gigabytes if cache else 0, loaded.extractor)) as features:
        counts = count_manifest(loaded, utterances, features, Workers(device=choose_device()), chosen)
    return Score.of(counts, chosen.name)


eval = evaluate  # The command's name. `evaluate` can be imported without hiding Python's own eval.


def transcribe(
    model: str | Path,
    audio: str | Path | Iterable[str | Path],
    *,
    language: str | None = None,
    precision: str = "float32",
) -> list[str]:
    """Each audio file's transcript, as the model writes it. `language` is for a multilingual model."""
    folder = find_model(model)
    loaded = _recogniser(folder, folder.language(language, None), precision, as_trained=False)
    paths = [audio] if isinstance(audio, str | Path) else audio
    return [recognise(loaded, read_audio(path)) for path in paths]


def _recogniser(folder: ModelFolder, language: str | None, precision: str, as_trained: bool) -> SpeechModel:
    """Frozen `as_trained`, a pretrained model finds the features that its run has cached."""
    settings, device = folder.settings().model_copy(update={"language": language}), choose_device()
    chosen = choose_precision(precision, device, settings.architecture == PRETRAINED)
    model = folder.load(settings)
    if as_trained:
        choose_trainable(model)
    model.prepare_to_run(chosen)
    return model.to(device)


def export(model: str | Path, *, out: str | Path) -> Path:
    """Write a model trained from a pretrained seed as a folder that `transformers.pipeline` loads."""
    path = Path(out).expanduser()
    pretrained.export(find_model(model), path.absolute())
    return path
