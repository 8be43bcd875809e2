"""What a run does with public audio before round 1: it calibrates the model, and trains the baseline."""

import math
from contextlib import closing

import numpy as np
import torch

from fedvox.errors import log
from fedvox.evaluation.manifests import score_manifest
from fedvox.evaluation.normalisers import choose_normaliser
from fedvox.federated.weights import Buffers, keyed_rng, seed_torch
from fedvox.federated.workers import Workers
from fedvox.manifest.index import Manifest
from fedvox.models.core.hardware import device_of
from fedvox.models.core.model import SpeechModel
from fedvox.models.probe import Probe
from fedvox.models.task import SpeechTask
from fedvox.optim.calibrated import Calibration, calibrate, descend
from fedvox.progress import ProgressLines
from fedvox.recipe.schema import Recipe
from fedvox.runs.folder import RunFolder
from fedvox.runs.publishing import publish_baseline
from fedvox.runs.specification import RunSpec
from fedvox.speech.cache import FeatureCache
from fedvox.training.setup.inputs import Inputs


def use_public_audio(inputs: Inputs, folder: RunFolder, spec: RunSpec, device: torch.device) -> RunSpec:
    """In a new run, calibrate the model of round 0 and make it the baseline. It reads no user's data."""
    if inputs.probe is None or spec.calibration:
        return spec
    recipe, model, seed_errors = spec.recipe, inputs.round_zero_model.to(device), None
    model.prepare_to_run(recipe.precision)
    with closing(FeatureCache(recipe.cache.gigabytes, model.extractor)) as cache:
        log.info(f"Calibrating on {inputs.public.path.name if inputs.public else 'synthetic speech'}.")
        layers = {name: layer for name, layer in model.named_parameters() if layer.requires_grad}
        probe = Probe(model, inputs.probe, cache)
        if inputs.public and inputs.dev:
            normaliser = choose_normaliser(None, model.orthography, inputs.dev)
            scored = score_manifest(model, inputs.dev, cache, Workers(), normaliser, "the seed model")
            seed_errors = scored.word_errors.tolist()
        if inputs.public:
            train_baseline(model, inputs.public, cache, recipe, calibrate(layers, probe))
            publish_baseline(folder, spec, model, inputs.family)
        # The rounds start from the baseline, if there is one, and its scales differ from the seed's.
        calibration = calibrate(layers, probe, model.damping)
    return spec.model_copy(update={"calibration": calibration, "seed_errors": seed_errors})


def train_baseline(
    model: SpeechModel, public: Manifest, cache: FeatureCache, recipe: Recipe, calibration: Calibration
) -> None:
    """Normalised SGD in the calibrated coordinates, one window of audio a step.

    The model ends with the mean of the steps' weights, in which step t counts t times.
    """
    window = model.objective.training_seconds
    task, buffers = SpeechTask(public, model, cache, recipe.augment, window), Buffers(model)
    weights: list[torch.Tensor] = [each for each in model.parameters() if each.requires_grad]
    mean, scales = [each.detach().clone() for each in weights], list(calibration.scales.values())
    rows, epochs, steps = task.trainable(np.arange(len(public))), recipe.baseline.epochs, 0
    progress, done = ProgressLines(), 0.0
    model.train()
    for epoch in range(epochs):
        rng = keyed_rng(recipe.seed, "baseline", epoch)
        seed_torch(rng, device_of(model))
        for examples in task.batched(task.shuffled(rows, rng)):
            model.zero_grad()
            task.backward(model, task.batch_of(examples, epoch, rng), rng)
            gradient = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
            # A gradient's length grows with the root of its audio, and normalising must not undo that.
            seconds = sum(each.duration for each in examples)
            descend(weights, gradient, scales, calibration.length(recipe.baseline.step * seconds / window))
            steps, done = steps + 1, done + seconds
            torch._foreach_lerp_(mean, [each.detach() for each in weights], 2 / (steps + 1))
            share = done / (epochs * public.durations[rows].sum())
            progress.update(f"Training the baseline on {public.path.name}: {math.floor(100 * share)}%.")
    model.zero_grad()
    buffers.restore()  # A node's model has the seed's.
    with torch.no_grad():
        torch._foreach_copy_(weights, mean)
