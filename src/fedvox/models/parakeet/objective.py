"""Training a transducer: which transcripts it can learn, their targets, and the loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedvox.manifest.index import Manifest, Utterance
from fedvox.models.core.hardware import device_of, to_device
from fedvox.models.core.objective import Batch, Objective
from fedvox.models.parakeet.lattice import lattice_arcs
from fedvox.models.parakeet.loss import tdt_loss
from fedvox.models.parakeet.next_token import next_token_log_probabilities
from fedvox.models.parakeet.search import Transducer, greedy_paths
from fedvox.models.parakeet.style import restyled
from fedvox.models.parakeet.tokens import ParakeetTokens
from fedvox.text.language import language_code
from fedvox.text.style import Styled, styled

# The lattice grows with frames x tokens. Speech has about 5 tokens a second.
_TOKENS_A_SECOND, _SPARE_TOKENS = 25, 8


@dataclass(frozen=True)
class Target:
    transcript: Styled
    tokens: list[int]  # in sentence case and with a full stop, before the model's own style is taken

    @property
    def is_open(self) -> bool:
        return self.transcript.open_case or self.transcript.open_punctuation


class ParakeetObjective(Objective):
    reads_written = True

    def __init__(self, tokens: ParakeetTokens, durations: Sequence[int], language: str | None) -> None:
        self._tokens, self._durations, self._language = tokens, durations, language

    def target(self, utterance: Utterance) -> Target:
        # A teacher's capitals and punctuation are left open, so that a clipped delta is spent on the words.
        written = None if utterance.label_by else utterance.written
        text = written if written and utterance.text and self._tokens.can_write(written) else utterance.text
        transcript = styled(text, language_code(utterance.language or self._language or "en"))
        return Target(transcript, self._tokens.encode(transcript.text + transcript.full_stop))

    def has_words(self, utterance: Utterance) -> bool:
        return any(sign.isalnum() for sign in self._tokens.text(self.target(utterance).tokens))

    def trainable_rows(self, manifest: Manifest) -> np.ndarray:
        return super().trainable_rows(manifest) & self._fitting(manifest) & self._writable(manifest)

    def check_transcripts(self, manifest: Manifest) -> None:
        self._check_rows(manifest, self._fitting(manifest), f"have over {_TOKENS_A_SECOND} tokens a second")
        cure = "Choose a model that knows this language, such as openai/whisper-small."
        self._check_rows(manifest, self._writable(manifest), "have letters that the model cannot write", cure)

    def loss(self, model: Any, batch: Batch, rng: np.random.Generator) -> Tensor:
        """-log(the probability of the transcripts), for each of their tokens."""
        features = to_device(batch.features, device_of(model))
        lattices = model(features, batch.lengths, partial(self._in_own_style, batch.targets), rng)
        losses = [tdt_loss(arcs, self._durations) for arcs in lattices]
        return torch.stack(losses).sum() / self.loss_terms(batch)

    def loss_terms(self, batch: Batch) -> int:
        return sum(len(target.tokens) + 1 for target in batch.targets)

    def log_probabilities(self, model: Any, batch: Batch, rng: np.random.Generator) -> Tensor:
        """The targets do not take the model's own style here, so the positions never change."""
        frames = model.encode(to_device(batch.features, device_of(model)).split(batch.lengths))
        targets, joint = [target.tokens for target in batch.targets], model.joint_network
        predictions = model.predict(targets)
        clips = zip(frames, predictions, lattice_arcs(joint, frames, predictions, targets), strict=True)
        return torch.cat([next_token_log_probabilities(joint, *clip) for clip in clips])

    @torch.no_grad()
    def _in_own_style(
        self, targets: list[Target], model: Transducer, frames: list[Tensor]
    ) -> list[list[int]]:
        """Each depends on its own clip and on the weights being trained, and on no other user."""
        tokens = [target.tokens for target in targets]
        if numbers := [number for number, target in enumerate(targets) if target.is_open]:
            paths = greedy_paths(model, [frames[number] for number in numbers])
            for number, path in zip(numbers, paths, strict=True):
                heard = self._tokens.text(path.tokens)
                tokens[number] = self._tokens.encode(restyled(targets[number].transcript, heard))
        return tokens

    def _fitting(self, manifest: Manifest) -> np.ndarray:
        limits = _SPARE_TOKENS + _TOKENS_A_SECOND * manifest.durations
        fits = manifest.text_bytes + 2 <= limits  # The start of the first word and the full stop are added.
        for row in np.flatnonzero(~fits).tolist():
            fits[row] = len(self.target(manifest[row]).tokens) <= limits[row]
        return fits

    def _writable(self, manifest: Manifest) -> np.ndarray:
        if self._tokens.can_write(" ".join(manifest.characters)):
            return np.ones(len(manifest), bool)
        return np.array([self._tokens.can_write(utterance.text) for utterance in manifest])

    def _longest_targets(self, seconds: Sequence[float], wordiest: Sequence[Utterance]) -> list[Target]:
        longest = max(map(self.target, wordiest), key=lambda target: len(target.tokens))
        return [longest] * len(seconds)
