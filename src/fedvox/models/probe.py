"""A few minutes of public audio, on which to measure how a change of weights changes a model's outputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from fedvox.errors import FedvoxError
from fedvox.manifest.index import Manifest
from fedvox.models.core.model import SpeechModel
from fedvox.models.core.objective import LONGEST_SECONDS, Batch
from fedvox.models.task import SpeechTask
from fedvox.speech.cache import FeatureCache
from fedvox.speech.settings import AugmentSettings

_BATCHES = 8  # of one window of audio each
_COMPARED_BATCHES = 4  # of those, on which every step is measured
_SPEAKERS, _CLIPS_A_SPEAKER = 100, 20  # the most that the batches are drawn from
_PLAIN = AugmentSettings(frequency_masks=0, time_masks=0, packing=1)


class Probe:
    """It runs the model without dropout, and leaves no gradient in it. A manifest fixes its audio."""

    def __init__(self, model: SpeechModel, manifest: Manifest, cache: FeatureCache) -> None:
        self._model, rng = model, np.random.default_rng(0)
        window = model.objective.window
        task = SpeechTask(manifest, model, cache, _PLAIN, window.seconds if window else LONGEST_SECONDS)
        speakers = manifest.rows_of_evenly_spaced_speakers(_SPEAKERS) or [np.arange(len(manifest))]
        rows = np.concatenate([task.trainable(each)[:_CLIPS_A_SPEAKER] for each in speakers])
        batches = islice(task.batched(task.shuffled(rows, rng)), _BATCHES)
        self._batches = [task.batch_of(examples, 0, rng) for examples in batches]
        if not self._batches:
            raise FedvoxError(
                f"{manifest.path} has no clip that this model can be calibrated on. Name a manifest of "
                "transcribed clips as data.public."
            )

    def sampled_gradients(self, count: int, seed: int) -> Iterator[tuple[list[Tensor], float]]:
        """Gradients of the log-likelihood of outputs that the model itself draws, each with their entropy.

        The expected outer product of such a gradient is the Fisher information of its batch.
        """
        generator = torch.Generator().manual_seed(seed)
        parameters = [each for each in self._model.parameters() if each.requires_grad]
        for number in range(count):
            with self._evaluating():
                outputs = self._log_probabilities(self._batches[number % len(self._batches)])
                probabilities = outputs.detach().exp().cpu()
                if not probabilities.isfinite().all():
                    raise FedvoxError(
                        "The model's outputs are not finite on the audio that it is calibrated on. Choose "
                        "another init, or set precision=float32."
                    )
                drawn = torch.multinomial(probabilities, 1, generator=generator).to(outputs.device)
                gradient = torch.autograd.grad(
                    outputs.gather(1, drawn).sum(), parameters, materialize_grads=True
                )
            yield list(gradient), torch.special.entr(probabilities).sum().item()

    @torch.no_grad()
    def outputs(self) -> list[Tensor]:
        """The log-probabilities that the model gives now."""
        with self._evaluating():
            return [self._log_probabilities(batch) for batch in self._batches[:_COMPARED_BATCHES]]

    def _log_probabilities(self, batch: Batch) -> Tensor:
        with self._model.computing():
            return self._model.objective.log_probabilities(self._model, batch, np.random.default_rng(0))

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        was_training = self._model.training
        self._model.eval()
        try:
            yield
        finally:
            self._model.train(was_training)
