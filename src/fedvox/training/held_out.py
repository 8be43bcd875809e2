"""Scoring the seed and the trained model on the users of `data.held_out`, who never train."""

import json
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from fedvox.errors import FedvoxError, log, summarised
from fedvox.evaluation.held_out import Counts, bounded_sum, estimate, exact_score
from fedvox.evaluation.manifests import score_manifest
from fedvox.evaluation.normalisers import choose_normaliser
from fedvox.federated.failures import describe
from fedvox.federated.workers import Workers
from fedvox.files import write_json
from fedvox.manifest.index import Manifest
from fedvox.manifest.writing import write_manifest
from fedvox.models.core.model import SpeechModel
from fedvox.optim.average import swapped
from fedvox.privacy.accounting.epsilon import epsilon_of
from fedvox.privacy.gaussian import add_noise
from fedvox.privacy.held_out import score_spend
from fedvox.privacy.key import Key
from fedvox.privacy.ledger import Spend
from fedvox.privacy.plan import plan_of
from fedvox.runs.checkpoint import HeldOutRelease
from fedvox.runs.folder import EXACT_SCORE, FORMAT
from fedvox.runs.specification import RunSpec
from fedvox.speech.cache import FeatureCache
from fedvox.training.setup.inputs import Inputs
from fedvox.training.setup.seed_model import round_zero_model
from fedvox.training.trainer import Trainer


def planned_score(spec: RunSpec) -> Spend:
    assert spec.plan  # A central run has no users to hold out.
    return score_spend(spec.plan, spec.lineage.inherited, spec.recipe.privacy)


def check_held_out(manifest: Manifest, speakers: list[str]) -> None:
    """Refuse, before any training, held-out speakers who could not be scored."""
    if manifest.iid:
        raise FedvoxError(f"The users of {manifest.path} are an IID reshuffle. Set data.held_out=0.")
    if len(speakers) == len(manifest.speakers):
        raise FedvoxError(f"Every speaker of {manifest.path} is held out. Lower data.held_out.")
    rows = (row for speaker in speakers for row in manifest.rows(speaker).tolist())
    if speakers and not any(_is_reference(manifest, row) for row in rows):
        raise FedvoxError(
            f"No held-out speaker of {manifest.path} has a transcript that a person wrote, so there is "
            "nothing to score against. Transcribe some of their clips, or set data.held_out=0."
        )


def count_errors_of(
    speakers: Iterable[str],
    manifest: Manifest,
    model: SpeechModel,
    timing: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> dict[str, Counts]:
    """Each speaker's counts. One who has no reference, who fails or whom `timing` stops is left out."""
    counts, failures = {}, []
    with TemporaryDirectory(prefix="fedvox-") as scratch:
        for speaker in speakers:
            try:
                with timing():
                    rows = [row for row in manifest.rows(speaker).tolist() if _is_reference(manifest, row)]
                    own = _count(model, manifest, rows, Path(scratch) / "held-out.jsonl") if rows else None
            except Exception as error:
                failures.append(describe(error))
                continue
            if own:
                counts[speaker] = own
    if failures:
        summary = "Some held-out speakers count as zero."
        log.warning(f"{summary} For one of the {len(failures):,}: {failures[0]}", extra=summarised(summary))
    return counts


def write_exact_score(folder: Path, seed: dict[str, Counts], trained: dict[str, Counts]) -> None:
    write_json(folder / EXACT_SCORE, {"format": FORMAT, **exact_score(seed, trained)}, private=True)


def simulate_score(trainer: Trainer, inputs: Inputs, speakers: list[str], key: Key) -> HeldOutRelease:
    """Called by every worker after the last round."""
    assert inputs.train  # A deployed run asks its nodes.
    workers, model, manifest = trainer.workers, trainer.model, inputs.train
    own = speakers[workers.rank :: workers.count]
    if workers.leads:
        log.info("Scoring the seed and the trained model on the held-out speakers.")
    # The model of round 0 has been trained since, and with data.public it was the baseline.
    layers = dict(round_zero_model(trainer.spec.recipe, inputs.seed_model)[0].named_parameters())
    with swapped(trainer.parameters, [layers[name].to(workers.device) for name in trainer.layers]):
        seed = _gathered(count_errors_of(own, manifest, model), workers)
    with trainer.averaged():
        trained = _gathered(count_errors_of(own, manifest, model), workers)
    manifest.check_unedited()
    if workers.leads:
        write_exact_score(trainer.folder.private, seed, trained)
    return release_with_noise(trainer.spec, bounded_sum(seed, trained), key)


def release_with_noise(spec: RunSpec, total: np.ndarray, key: Key) -> HeldOutRelease:
    """Add a server's noise to a `bounded_sum`."""
    deviation = plan_of(planned_score(spec)).delta_and_vote_noise_std(1)[0]
    noised = torch.tensor(total, dtype=torch.float64)
    # No round has this number, so no round shares its noise.
    add_noise(noised, deviation, key.for_sum(total.data), spec.recipe.rounds, 0)
    return release_of(spec, estimate(noised.numpy(), deviation))


def release_of(spec: RunSpec, score: dict[str, object], *histories: list[Spend]) -> HeldOutRelease:
    """`histories` are all that each node's held-out speakers have spent."""
    spend, privacy, epsilon = planned_score(spec), spec.recipe.privacy, None
    if privacy.delta and not spec.no_guarantee_reason:
        records = [[*spec.lineage.inherited, spend], *histories]
        epsilon = max(epsilon_of(spends, privacy.delta, privacy.accountant) for spends in records)
    return HeldOutRelease(epsilon=epsilon, noise_multiplier=spend.noise_multiplier, score=score)


def _is_reference(manifest: Manifest, row: int) -> bool:
    return not (manifest.untranscribed[row] or manifest[row].label_by)


def _count(model: SpeechModel, manifest: Manifest, rows: list[int], scratch: Path) -> Counts:
    """The language and the normaliser follow from a manifest, and no other speaker may affect them."""
    clips = [replace(manifest[row], kept={}) for row in rows]
    write_manifest(scratch, clips, language=clips[0].language)
    own = Manifest(scratch)
    normaliser = choose_normaliser(None, model.orthography, own)
    scored = score_manifest(model, own, FeatureCache(0, model.extractor), Workers(), normaliser)
    errors, words = scored.word_errors.T
    return Counts(int(errors.sum()), int(np.minimum(errors, words).sum()), int(words.sum()))


def _gathered(counts: dict[str, Counts], workers: Workers) -> dict[str, Counts]:
    parts = map(json.loads, workers.gather_text(json.dumps(counts)))
    return {speaker: Counts(*figures) for part in parts for speaker, figures in part.items()}
