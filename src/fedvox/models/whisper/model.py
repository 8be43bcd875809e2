"""Whisper as a SpeechModel."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.errors import FedvoxError
from fedvox.models.core.hardware import as_computed, device_of
from fedvox.models.core.padding import GPU_GROUP_COST, similar_lengths
from fedvox.models.huggingface.library import load_tokenizer
from fedvox.models.huggingface.pretrained import Pretrained, load_network, replace_settings
from fedvox.models.huggingface.stages import FrozenEncoder, Stage, by_frame, run_stages
from fedvox.models.whisper import tokens as whisper_tokens
from fedvox.models.whisper.decoder import WhisperDecoding, fitting_heads, teacher_forced
from fedvox.models.whisper.objective import WhisperObjective
from fedvox.models.whisper.padding import merge_padding, padded_bias
from fedvox.models.whisper.transcriber import WhisperOrthography, WhisperTranscriber
from fedvox.speech.settings import PRETRAINED, AugmentSettings, ModelSettings
from fedvox.text import PAPER_ALPHABET

_DROPOUTS = ("dropout", "attention_dropout", "activation_dropout")
# A GPU's backward pass takes at least 4 windows, and more where the encoder's blocks have few channels.
_FEWEST_GPU_WINDOWS, _GPU_WINDOW_CHANNELS = 4, 24_576
_DECODER_DAMPING = 0.4  # of the calibrated scales


class WhisperEncoder(FrozenEncoder):
    """Whisper pads every clip to its window of 30 s, and the decoder attends to the padding too."""

    @cached_property
    def shape(self) -> tuple[int, int]:
        config, rate = self._network.config, SAMPLE_RATE // self._preprocessor.hop_length
        return (rate // 2, config.d_model) if self._stages else (rate, config.num_mel_bins)

    def padded_seconds(self, seconds: np.ndarray) -> np.ndarray:
        return np.maximum(seconds, self._preprocessor.chunk_length)

    def extract(self, clips: Sequence[np.ndarray]) -> list[np.ndarray]:
        # One at a time: a window is a large batch already.
        return [FrozenEncoder.extract(self, [samples])[0] for samples in clips]

    def extract_uncached(self, samples: np.ndarray) -> np.ndarray:
        """Not rounded as for the cache, so that the transcript is the one that transformers gives."""
        return self._encode([samples])[0].float().cpu().numpy()

    def varied(
        self,
        features: np.ndarray,
        seconds: float,
        augment: AugmentSettings,
        masks: bool,
        rng: np.random.Generator,
    ) -> np.ndarray:
        features = super().varied(features, seconds, augment, masks, rng)
        if not (augment.merge_padding and self._stages):  # The convolutions need every frame.
            return features
        return merge_padding(features, len(self._spoken(features, seconds / (1 - augment.speed))))

    def _spoken(self, features: np.ndarray, seconds: float) -> np.ndarray:
        return features[: int(seconds * self.shape[0]) + 1]

    def _preprocessed(self, samples: np.ndarray, **options: Any) -> np.ndarray:
        if len(samples) > self._preprocessor.n_samples:  # The preprocessor would silently truncate it.
            raise FedvoxError(
                f"A clip lasts {len(samples) / SAMPLE_RATE:.2f} s, longer than its manifest lists, and "
                f"the model takes {self._preprocessor.chunk_length} s. Let `fedvox prepare` measure it."
            )
        # The frames of the padding are all alike, so only the first few are computed.
        computed = min(len(samples) + 3 * self._preprocessor.n_fft, self._preprocessor.n_samples)
        frames = super()._preprocessed(samples, max_length=computed).T
        return np.ascontiguousarray(
            np.pad(frames, ((0, self._preprocessor.nb_max_frames - len(frames)), (0, 0)), "edge")
        )


class WhisperModel(Pretrained):
    """`model.train` counts the decoder's blocks. The output layer is the token embedding, one parameter."""

    encoder_type = WhisperEncoder

    def __init__(self, settings: ModelSettings, network: Any, preprocessor: Any, tokenizer: Any) -> None:
        super().__init__(settings, network, preprocessor, tokenizer)
        generation, language = network.generation_config, settings.language or "en"
        whisper_tokens.force_language(generation, tokenizer, language)
        positions, frames = network.config.max_target_positions, network.config.max_source_positions
        timed = generation.no_timestamps_token_id + 1 + frames < self.outputs
        tokens = whisper_tokens.WhisperTokens(tokenizer, generation, language, positions, frames * timed)
        # A distilled model keeps its teacher's list, and transformers too would fail on its word times.
        if getattr(generation, "alignment_heads", None):
            generation.alignment_heads = self.alignment_heads
        self.objective = WhisperObjective(
            tokens, preprocessor.chunk_length, settings.generalised_cross_entropy
        )
        self.transcriber = WhisperTranscriber(tokens, preprocessor.chunk_length)
        self.orthography = WhisperOrthography(language)

    @classmethod
    def read_settings(cls, library: Any, name: str, config: Any, language: str | None) -> ModelSettings:
        return ModelSettings(
            architecture=PRETRAINED,
            language=whisper_tokens.stored_language(whisper_tokens.read_generation(library, name, config)),
            train=("model.decoder.*",),  # So a seed that is scored shares the cache of a frozen encoder.
            width=config.d_model,
            blocks=config.decoder_layers,
            heads=config.decoder_attention_heads,
            mlp=config.decoder_ffn_dim,
            dropout=config.dropout,
            layer_drop=0,
            position_shift=0,
        )

    @classmethod
    def choose_language(
        cls, library: Any, name: str, config: Any, stated: str | None, listed: Collection[str]
    ) -> str:
        generation = whisper_tokens.read_generation(library, name, config)
        return whisper_tokens.choose_language(generation, name, stated, listed)

    @classmethod
    def load(cls, library: Any, name: str, config: Any, settings: ModelSettings) -> Self:
        if settings.keep_blocks or settings.vocabulary or settings.alphabet != PAPER_ALPHABET:
            raise FedvoxError(
                f"model.keep_blocks, model.vocabulary and model.alphabet reshape a CTC model, and {name} is "
                "Whisper. Set them to null, or start from whisper-private."
            )
        rates = replace_settings(config, dict.fromkeys(_DROPOUTS, settings.dropout))
        network, preprocessor, _ = load_network(
            library, library.WhisperForConditionalGeneration, name, config, "trained to transcribe"
        )
        tokenizer = load_tokenizer(library, name)
        network.config.update(rates)  # The modules have taken theirs. A saved model keeps the seed's.
        frames = 2 * config.max_source_positions
        if (preprocessor.feature_size, preprocessor.nb_max_frames) != (config.num_mel_bins, frames):
            raise FedvoxError(
                f"{name} takes {frames} frames of {config.num_mel_bins} mel bins, and its preprocessor gives "
                f"{preprocessor.nb_max_frames} of {preprocessor.feature_size}. Restore its own "
                "preprocessor_config.json."
            )
        if "<|notimestamps|>" not in tokenizer.get_vocab():
            raise FedvoxError(
                f"{name} has no Whisper tokenizer. Copy in the tokenizer's files of the model it came from."
            )
        network.generation_config = whisper_tokens.read_generation(library, name, config)
        network.model.encoder.embed_positions.requires_grad_(False)  # These are fixed sinusoids.
        return cls(settings, network, preprocessor, tokenizer)

    def block_stack(self) -> nn.ModuleList:
        return self._decoder.layers

    def encoder_stack(self) -> nn.ModuleList:
        return self.parts[0].model.encoder.layers

    def damping(self, layer: str) -> float:
        """A corpus's style needs little of the decoder, and noise there makes it misspell rare words."""
        return _DECODER_DAMPING if layer.startswith("model.decoder.") else 1.0

    def seconds_at_once(self) -> float | None:
        """The encoder's activations for one window take more memory than all of the decoder's for a batch."""
        channels = self.settings.width * len(self.encoder_stack())
        on_a_gpu = max(_FEWEST_GPU_WINDOWS, _GPU_WINDOW_CHANNELS // channels)
        windows = 1 if device_of(self).type == "cpu" else on_a_gpu
        return windows * self.parts[1].chunk_length if self._stages else None

    def stages(self) -> list[Stage]:
        encoder = self.parts[0].model.encoder

        def embed(mel: Tensor) -> Tensor:
            hidden = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(mel.mT))))
            hidden = hidden.mT.contiguous() + encoder.embed_positions.weight
            return functional.dropout(hidden, encoder.dropout, encoder.conv1.training)

        def block(layer: nn.Module) -> Stage:
            def padded(hidden: Tensor, frames: list[int]) -> tuple[Tensor, list[int]]:
                return layer(hidden, padded_bias(frames, encoder.max_source_positions, hidden.device)), frames

            def run(hidden: Tensor) -> Tensor:
                return padded(hidden, [hidden.shape[1]])[0]

            return Stage(run, [layer], droppable=True, padded=padded)

        return [
            Stage(embed, [encoder.conv1, encoder.conv2, encoder.embed_positions]),
            *map(block, encoder.layers),
            by_frame(encoder.layer_norm, [encoder.layer_norm]),
        ]

    def forward(  # type: ignore[override]
        self,
        features: Tensor,
        lengths: Sequence[int],
        inputs: Sequence[Sequence[int]],
        skip: int,
        rng: np.random.Generator,
    ) -> Tensor:
        """The logits [tokens, vocabulary] that follow each input token, but for each clip's first `skip`."""
        audio = list(map(as_computed, self._run_stages(features, lengths, rng)))
        layers = [layer for layer in self._decoder.layers if not self._skips_block(rng)]
        with self._faster_layers:
            outputs = teacher_forced(self._decoder, layers, audio, inputs).split(list(map(len, inputs)))
            return self.parts[0].proj_out(torch.cat([each[skip:] for each in outputs]))

    def start_decoding(self, clips: Sequence[Tensor]) -> WhisperDecoding:
        with self._faster_layers:  # A window is a large batch already, so the encoder takes one at a time.
            audio = [as_computed(run_stages(self._stages, [clip])[0]) for clip in clips]
        return WhisperDecoding(
            self._decoder, self.parts[0].proj_out, audio, self.alignment_heads, self._faster_layers
        )

    @cached_property
    def alignment_heads(self) -> list[Sequence[int]]:
        listed = getattr(self.parts[0].generation_config, "alignment_heads", None)
        return fitting_heads(listed, len(self._decoder.layers), self.parts[0].config.decoder_attention_heads)

    @property
    def _decoder(self) -> Any:
        return self.parts[0].model.decoder

    def _run_together(self, lengths: Sequence[int]) -> list[slice]:
        """A clip whose padding was merged must not be padded again, to the length of a packed window."""
        return similar_lengths(lengths, GPU_GROUP_COST)

    def _running_modules(self) -> list[nn.Module]:
        return [*super()._running_modules(), self._decoder]
