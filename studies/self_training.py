"""The student as its own teacher, in stages that share one privacy budget.

Each stage labels the clean clips with the weights that the stage before has released, which costs no privacy,
and trains on those labels: with the clean audio, or with a copy at another speed and in noise.
"""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch

import fedvox
from fedvox.data.audio import SAMPLE_RATE
from fedvox.data.labelled import write_labelled
from fedvox.data.manifest import Manifest, write_manifest
from fedvox.data.pauses import varying_seconds
from fedvox.recipe.loading import load_recipe
from fedvox.speech.features.cache import FeatureCache
from fedvox.speech.labels import judged
from fedvox.speech.settings import CacheSettings
from fedvox.storage.find_model import find_model
from fedvox.storage.recogniser import load_recogniser
from fedvox.storage.results import Run
from fedvox.training.budget import planned_spend

RECIPE = "whisper-private"
SPEEDS, SIGNAL_TO_NOISE = (0.9, 1.1), (10, 25)  # ranges; the second in dB


def self_taught(clean: Manifest, overrides: dict[str, Any], stages: int, augment: bool, out: Path) -> Run:
    """The last stage's run, whose epsilon counts all of them."""
    recipe = load_recipe(RECIPE, overrides)
    whole, model = planned_spend(recipe, ()), str(recipe.init)
    assert whole  # The recipe is federated.
    heard = augmented(clean, out.with_name("augmented")) if augment else clean
    out.mkdir(exist_ok=True)
    for stage in range(stages):
        texts, labelled = own_labels(model, clean, recipe.data.min_confidence), out / f"{stage}.jsonl"
        write_labelled(labelled, heard, {row: [(heard[row], texts[row])] for row in texts}, "the student")
        changes = {"init": model, "data.train": labelled, "rounds": max(1, recipe.rounds // stages)}
        changes |= {"privacy.sigma": whole.noise_multiplier / recipe.cohort, "seed": stage}
        if stage < stages - 1:  # The next stage goes on from the latest weights.
            changes |= {"server.average": None, "data.dev": None}
        run = fedvox.train(RECIPE, overrides | changes, out=out / str(stage))
        model = str(run.path)
    return run


@torch.no_grad()
def own_labels(name: str, clean: Manifest, min_confidence: float) -> dict[int, str]:
    """By row, with "" for one that is dropped. Unlike `fedvox label`, it uses the student's feature cache."""
    model, texts = load_recogniser(find_model(name), "en", "float32", as_trained=True).eval(), {}
    with closing(FeatureCache(CacheSettings().gigabytes, model.extractor)) as cache:
        for rows in (clean.rows(speaker).tolist() for speaker in clean.speakers):
            clips = [clean[row] for row in rows]
            found = model.objective.hypotheses(
                model, cache.features(clips), [c.duration for c in clips], "en"
            )
            for row, clip, hypothesis in zip(rows, clips, found, strict=True):
                label = judged(hypothesis, varying_seconds(clip.samples()), "en")
                texts[row] = "" if label.reason_to_drop(min_confidence) else label.text
    return texts


def augmented(clean: Manifest, folder: Path) -> Manifest:
    if not (path := folder / "train.jsonl").exists():
        folder.mkdir(exist_ok=True)
        copies = []
        for row, clip in enumerate(clean):
            rng, file = np.random.default_rng(row), folder / f"{row}.flac"
            samples = soxr.resample(clip.samples(), SAMPLE_RATE * rng.uniform(*SPEEDS), SAMPLE_RATE)
            noise = rng.normal(0, samples.std() / 10 ** (rng.uniform(*SIGNAL_TO_NOISE) / 20), len(samples))
            soundfile.write(file, (samples + noise).clip(-1, 1), SAMPLE_RATE)
            copies.append(replace(clip, audio=str(file), offset=None, duration=len(samples) / SAMPLE_RATE))
        write_manifest(path, copies, corpus=clean.corpus, language=clean.language)
    return Manifest(path)
