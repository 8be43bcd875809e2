"""Parakeet TDT as a SpeechModel."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.errors import FedvoxError
from fedvox.models.core.hardware import computing_in, device_of
from fedvox.models.huggingface.fast_conformer import conformer_stages
from fedvox.models.huggingface.library import load_tokenizer
from fedvox.models.huggingface.pretrained import Pretrained, load_network, replace_settings
from fedvox.models.huggingface.stages import FrozenEncoder, Stage, run_stages
from fedvox.models.parakeet.lattice import Joint, lattice_arcs
from fedvox.models.parakeet.objective import ParakeetObjective
from fedvox.models.parakeet.search import Transducer
from fedvox.models.parakeet.tokens import ParakeetTokens
from fedvox.models.parakeet.transcriber import ParakeetOrthography, ParakeetTranscriber
from fedvox.speech.settings import PRETRAINED, ModelSettings
from fedvox.text import PAPER_ALPHABET

_DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")
_ARITHMETIC = ("hidden_act", "subsampler_hidden_act", "scale_input")  # The weights' shapes fix the rest.
_SECONDS_AT_ONCE = {"cpu": 40, "cuda": 240}  # of audio in one backward pass


class ParakeetEncoder(FrozenEncoder):
    def extract_uncached(self, samples: np.ndarray) -> np.ndarray:
        """Not rounded as for the cache, so that the transcript is the one that transformers gives."""
        return self._encode([samples])[0].float().cpu().numpy()


class ParakeetModel(Pretrained):
    """`model.train` counts the encoder's blocks. `head` is the joint network's output layer."""

    encoder_type = ParakeetEncoder

    def __init__(self, settings: ModelSettings, network: Any, preprocessor: Any, tokenizer: Any) -> None:
        super().__init__(settings, network, preprocessor, tokenizer)
        config = network.config
        self.blank: int = config.blank_token_id
        self.durations: Sequence[int] = list(config.durations)
        self.outputs, self.tokens_a_frame = (
            config.vocab_size + len(self.durations),
            config.max_symbols_per_step,
        )
        self.state_shape = config.num_decoder_layers, config.decoder_hidden_size
        hop = preprocessor.hop_length * config.encoder_config.subsampling_factor
        self.frames_per_second, tokens = SAMPLE_RATE / hop, ParakeetTokens(tokenizer, self.blank)
        self.objective = ParakeetObjective(tokens, self.durations, settings.language)
        self.transcriber = ParakeetTranscriber(tokens, self.frames_per_second)
        self.orthography = ParakeetOrthography(settings.language)

    @classmethod
    def read_settings(cls, library: Any, name: str, config: Any, language: str | None) -> ModelSettings:
        encoder = config.encoder_config
        return ModelSettings(
            architecture=PRETRAINED,
            width=encoder.hidden_size,
            blocks=encoder.num_hidden_layers,
            heads=encoder.num_attention_heads,
            mlp=encoder.intermediate_size,
            dropout=encoder.dropout,
            layer_drop=0,
            position_shift=0,
        )

    @classmethod
    def choose_language(
        cls, library: Any, name: str, config: Any, stated: str | None, listed: Collection[str]
    ) -> str | None:
        return stated  # It tells the language from the speech.

    @classmethod
    def load(cls, library: Any, name: str, config: Any, settings: ModelSettings) -> Self:
        if settings.keep_blocks or settings.vocabulary or settings.alphabet != PAPER_ALPHABET:
            raise FedvoxError(
                f"model.keep_blocks, model.vocabulary and model.alphabet reshape a CTC model, and {name} is "
                "a transducer. Set them to null, or start from parakeet-private."
            )
        if config.blank_token_id != config.vocab_size - 1:
            raise FedvoxError(f"The blank of {name} is not its last token. Restore its own config.json.")
        rates = replace_settings(config.encoder_config, dict.fromkeys(_DROPOUTS, settings.dropout))
        network, preprocessor, _ = load_network(
            library, library.ParakeetForTDT, name, config, "trained to transcribe"
        )
        network.config.encoder_config.update(rates)  # The modules have taken theirs.
        tokenizer = load_tokenizer(library, name)
        if len(tokenizer) < config.blank_token_id:
            raise FedvoxError(
                f"{name} has no tokenizer for its {config.blank_token_id:,} tokens. Copy in the tokenizer's "
                "files of the model it came from."
            )
        return cls(settings, network, preprocessor, tokenizer)

    def fixed_settings(self) -> dict[str, str]:
        encoder = self.parts[0].config.encoder_config
        return super().fixed_settings() | {
            f"configuration setting encoder_config.{name}": repr(getattr(encoder, name))
            for name in _ARITHMETIC
        }

    def block_stack(self) -> nn.ModuleList:
        return self.parts[0].encoder.layers

    def seconds_at_once(self) -> float:
        return _SECONDS_AT_ONCE[device_of(self).type]

    def stages(self) -> list[Stage]:
        projector = self.parts[0].encoder_projector

        def project(clips: Sequence[Tensor]) -> Sequence[Tensor]:
            return projector(torch.cat(list(clips))).split([len(clip) for clip in clips])

        return [*conformer_stages(self.parts[0].encoder), Stage(projector, [projector], ragged=project)]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self._decoder.lstm.train()  # It has no dropout, and cuDNN gives no gradient in evaluation.
        return self

    def forward(  # type: ignore[override]
        self,
        features: Tensor,
        lengths: Sequence[int],
        choose_targets: Callable[[Transducer, list[Tensor]], list[list[int]]],
        rng: np.random.Generator,
    ) -> list[Tensor]:
        """Each clip's `lattice_arcs`. The targets are chosen once there are frames to decode."""
        frames = self._run_stages(features, lengths, rng)
        targets = choose_targets(self, frames)
        return lattice_arcs(self.joint_network, frames, self.predict(targets), targets)

    def encode(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """Each clip's frames, as the joint network takes them."""
        with self._faster_layers:
            return run_stages(self._stages, clips)

    def predict(self, targets: Sequence[Sequence[int]]) -> list[Tensor]:
        """For each target, the prediction network's output before each token and after the last."""
        rows, device = [torch.tensor([self.blank, *target]) for target in targets], device_of(self)
        with computing_in("float32", device):
            outputs = self._decoder(nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device))
        return [output[: len(row)] for output, row in zip(outputs, rows, strict=True)]

    @property
    def joint_network(self) -> Joint:
        joint = self.parts[0].joint
        return Joint(joint.activation, joint.head.weight, joint.head.bias, self.blank, self.durations)

    def step(self, frames: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """A `Transducer`'s. The LSTM is written out, because PyTorch's repacks its weights at every call."""
        decoder, layers = self._decoder, []
        with self._faster_layers:
            hidden = decoder.embedding(tokens)
            for weights, output, cell in zip(decoder.lstm.all_weights, *state, strict=True):
                of_input, of_output, input_bias, output_bias = weights
                gates = functional.linear(hidden, of_input, input_bias).float()
                gates += functional.linear(output, of_output, output_bias)
                admit, forget, candidate, emit = gates.chunk(4, 1)
                cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
                hidden = emit.sigmoid() * cell.tanh()
                layers.append(torch.stack([hidden, cell]))
            logits = self.parts[0].joint(decoder.decoder_projector(hidden).float(), frames)
        return logits, torch.stack(layers, 1)

    @property
    def _decoder(self) -> Any:
        return self.parts[0].decoder
