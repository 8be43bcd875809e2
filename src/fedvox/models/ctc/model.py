"""A Hugging Face CTC model, reshaped as a recipe asks."""

import math
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.errors import FedvoxError
from fedvox.models.ctc import mms
from fedvox.models.ctc.head import make_tokenizer, replace_head
from fedvox.models.ctc.stages import LAYERED, stages_of
from fedvox.models.ctc.tokens import WORD_END, CtcTokens
from fedvox.models.huggingface.checkpoints import fetch_also, folder_with
from fedvox.models.huggingface.library import VOCABULARY_FILES, load_tokenizer
from fedvox.models.huggingface.pretrained import Pretrained, load_network, replace_settings
from fedvox.models.huggingface.stages import Stage
from fedvox.speech.settings import PRETRAINED, ModelSettings, Precision

_SPECIAL_TOKENS = ("bos_token", "eos_token", "unk_token", "pad_token", "word_delimiter_token")
_HEADLESS = ("ForPreTraining", "Model")  # how the names of classes without a CTC head end


class CtcModel(Pretrained):
    _has_new_outputs = False

    def __init__(self, settings: ModelSettings, network: Any, preprocessor: Any, tokenizer: Any) -> None:
        super().__init__(settings, network, preprocessor, tokenizer)
        self.symbols = CtcTokens(tokenizer, network.config)
        # The loss of transformers takes the blank from here, and its decoding from the tokenizer.
        network.config.pad_token_id = self.symbols.blank
        if strides := getattr(network.config, "conv_stride", None):
            self.frames_per_second = SAMPLE_RATE / math.prod(strides)

    @classmethod
    def read_settings(cls, library: Any, name: str, config: Any, language: str | None) -> ModelSettings:
        tokenizer = _read_tokenizer(library, name, config)
        if adapter := _other_adapter(tokenizer, config, language):
            tokenizer = _tokenizer_of(library, tokenizer, adapter)
            config.vocab_size = tokenizer.vocab_size
        encoder = _encoder(config)
        return ModelSettings(
            architecture=PRETRAINED,
            alphabet=" " if tokenizer is None else CtcTokens(tokenizer, config).alphabet,
            width=encoder.hidden_size,
            blocks=encoder.num_hidden_layers,
            heads=encoder.num_attention_heads,
            mlp=encoder.intermediate_size,
            norm="pre" if getattr(encoder, "do_stable_layer_norm", True) else "post",
            dropout=getattr(encoder, "hidden_dropout", 0),
            layer_drop=0,
            position_shift=0,
        )

    @classmethod
    def choose_language(
        cls, library: Any, name: str, config: Any, stated: str | None, listed: Collection[str]
    ) -> str | None:
        tokenizer = _read_tokenizer(library, name, config)
        adapters = mms.adapters_of(tokenizer, config)
        return (
            mms.choose_adapter(adapters, tokenizer.target_lang, name, stated, listed) if adapters else stated
        )

    @classmethod
    def load(cls, library: Any, name: str, config: Any, settings: ModelSettings) -> Self:
        """The model, cut to `keep_blocks`, and with a new head if the settings give it other symbols."""
        rates, tokenizer = _configure(config, settings, name), _read_tokenizer(library, name, config)
        adapter = _other_adapter(tokenizer, config, settings.language)
        if not adapter:  # An adapter's file only loads into all of the blocks.
            _encoder(config).num_hidden_layers = settings.depth
        network, preprocessor, headless = load_network(
            library, library.AutoModelForCTC, name, config, "fine-tuned for CTC", optional="lm_head."
        )
        if adapter:
            fetch_also(name, f"adapter.{adapter}.safetensors")
            network.load_adapter(adapter)
            del network.base_model.encoder.layers[settings.depth :]
            network.config.num_hidden_layers = settings.depth
        if mms.adapters_of(tokenizer, config):  # A saved model has the weights of this language alone.
            tokenizer = _tokenizer_of(library, tokenizer, adapter or tokenizer.target_lang)
        known = None if tokenizer is None else CtcTokens(tokenizer, network.config)
        tokens = _other_tokens(settings, known)
        if not tokens and (headless or known is None):
            raise FedvoxError(
                f"{name} has no weights for lm_head, or no tokenizer, so it cannot write. To train a new "
                "head, state model.alphabet or model.vocabulary. To transcribe, choose a fine-tuned model."
            )
        kept = known.rows(whole_words=bool(settings.vocabulary)) if known and not headless else {}
        if tokens:
            tokenizer = replace_head(library, network, tokens, kept)
        # The modules have taken their rates. A saved model keeps the seed's for its next user.
        _encoder(network.config).update(rates)
        if extractor := getattr(network.base_model, "feature_extractor", None):
            extractor._requires_grad = False  # Otherwise it asks for a gradient of the samples.
        model = cls(settings, network, preprocessor, tokenizer)
        model._has_new_outputs = not set(tokens) <= set(kept)
        return model

    def stages(self) -> list[Stage]:
        return stages_of(self.parts[0])

    def prepare_to_run(self, precision: Precision) -> None:
        head = getattr(self.parts[0], "lm_head", None)
        if head and self._has_new_outputs and not head.weight.requires_grad:
            raise FedvoxError(
                "New letters and words cannot be learnt unless the head is trained. Add head to model.train."
            )
        super().prepare_to_run(precision)
        self._by_frame = len(self._stages) == 1 and head is not None

    def forward(
        self, features: Tensor, lengths: Sequence[int], rng: np.random.Generator
    ) -> tuple[Tensor, list[int]]:
        if self._by_frame:  # A head alone sees each frame by itself, so all clips go through it at once.
            return self._stages[0].run(features), list(lengths)
        logits = self._run_stages(features, lengths, rng)
        return torch.cat(logits), [len(each) for each in logits]

    def traceable_logits(self, features: Tensor) -> Tensor:
        for module in self.modules():
            if hasattr(module, "extend_pe"):  # A conformer's table of positions would limit the length.
                module.register_buffer("pe", None, persistent=False)
        hidden = features[None]
        for stage in self.stages():
            hidden = stage.run(hidden)
        return hidden[0]


def _encoder(config: Any) -> Any:
    """The part of a configuration that describes the blocks."""
    return getattr(config, "encoder_config", None) or getattr(config, "audio_config", config)


def _configure(config: Any, settings: ModelSettings, name: str) -> dict[str, float]:
    """Change the configuration as the settings ask. Returns the dropout rates that it had."""
    # The model's own masks and layer drop draw from generators that are not keyed on the user, so ours stand
    # in. Without masks there is no `masked_spec_embed`, which would be random wherever a checkpoint lacks it.
    encoder = _encoder(config)
    replace_settings(encoder, dict.fromkeys(("mask_time_prob", "mask_feature_prob", "layerdrop"), 0.0))
    dropouts = [key for key in encoder.to_dict() if "dropout" in key]
    rates = replace_settings(encoder, dict.fromkeys(dropouts, settings.dropout))
    if settings.layer_drop and config.model_type not in LAYERED:
        raise FedvoxError(f"model.layer_drop does not work with a {config.model_type} model. Set it to 0.")
    if settings.depth > encoder.num_hidden_layers:
        raise FedvoxError(
            f"model.keep_blocks is {settings.depth}, and {name} has {encoder.num_hidden_layers}. Lower it."
        )
    return rates


def _read_tokenizer(library: Any, name: str, config: Any) -> Any:
    """None for a checkpoint that has none, or that was only pre-trained, whatever files lie beside it."""
    if not any(each.endswith(_HEADLESS) for each in config.architectures or ()):
        folder = folder_with(name, *VOCABULARY_FILES)
        if any((folder / file).is_file() for file in VOCABULARY_FILES):
            return load_tokenizer(library, name)
    return None


def _other_adapter(tokenizer: Any, config: Any, language: str | None) -> str | None:
    """The adapter to load, if it is not the one in the checkpoint's weights."""
    return (
        language
        if language in mms.adapters_of(tokenizer, config) and language != tokenizer.target_lang
        else None
    )


def _tokenizer_of(library: Any, multilingual: Any, adapter: str) -> Any:
    special = {key: getattr(multilingual, key) for key in _SPECIAL_TOKENS}
    return make_tokenizer(library, multilingual.vocab[adapter], **special)


def _other_tokens(settings: ModelSettings, known: CtcTokens | None) -> list[str]:
    """The outputs that the settings ask for, beside the blank; none if they are the checkpoint's own."""
    if settings.vocabulary:
        same = known and set(settings.vocabulary) == set(known.words)
        return [] if same else [word + WORD_END for word in settings.vocabulary]
    same = set(settings.alphabet) == {" ", *(known.alphabet if known else "")}
    return [] if same else list(settings.alphabet.replace(" ", "|"))
