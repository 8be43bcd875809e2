"""Reading and writing Hugging Face models, and reshaping one as a recipe asks."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn

from fedvox.data.audio import SAMPLE_RATE
from fedvox.errors import FedvoxError
from fedvox.plugins import require
from fedvox.speech.pretrained.model import Pretrained
from fedvox.speech.pretrained.stages import LAYERED
from fedvox.speech.pretrained.symbols import WORD_END, Tokens
from fedvox.speech.settings import PRETRAINED, ModelSettings

_DROPOUTS = (
    "hidden_dropout",
    "attention_dropout",
    "activation_dropout",
    "feat_proj_dropout",
    "final_dropout",
)
_FRAMES_A_WORD = 100  # A new head starts by expecting one output in so many frames.


def read_config(name: str) -> Any:
    """`name` is a folder, or a model on the hub. Code that comes with a model is never run."""
    with _transformers(name) as library:
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if type(config) not in library.MODEL_FOR_CTC_MAPPING:
            raise FedvoxError(
                f"{name} is a {config.model_type} model, which is no CTC model. Choose one of the kind of "
                "wav2vec2, HuBERT or WavLM, such as facebook/wav2vec2-base-960h."
            )
        return config


def fetch(name: str, file: str) -> Path:
    """One file of a model on the hub."""
    with _transformers(name) as library:
        return Path(library.utils.cached_file(name, file))


def read_settings(name: str) -> ModelSettings:
    config = read_config(name)
    with _transformers(name) as library:
        return _settings(config, library.AutoTokenizer.from_pretrained(name, trust_remote_code=False))


def _settings(config: Any, tokenizer: Any) -> ModelSettings:
    encoder = _encoder(config)
    return ModelSettings(
        architecture=PRETRAINED,
        alphabet=Tokens(tokenizer, config.pad_token_id).alphabet,
        width=encoder.hidden_size,
        blocks=encoder.num_hidden_layers,
        heads=encoder.num_attention_heads,
        mlp=encoder.intermediate_size,
        norm="pre" if getattr(encoder, "do_stable_layer_norm", True) else "post",
        dropout=getattr(encoder, "hidden_dropout", 0),
        layer_drop=0,
        position_shift=0,
    )


def load(name: str, settings: ModelSettings) -> Pretrained:
    """The model, cut to `keep_blocks`, and with a new head if the settings give it other symbols."""
    config = read_config(name)
    rates = _configure(config, settings, name)
    with _transformers(name) as library:
        network, report = library.AutoModelForCTC.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
        preprocessor = library.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
        tokenizer = library.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        unused = [name for name in report["missing_keys"] if name.endswith("masked_spec_embed")]
        for name in unused:  # A few kinds have one even without masks.
            nn.init.zeros_(network.get_parameter(name))
        if missing := sorted(set(report["missing_keys"]) - set(unused)):
            raise FedvoxError(
                f"{name} has no weights for {missing[0]}, so it would write nonsense. "
                "Choose a model that was fine-tuned for CTC."
            )
        if preprocessor.sampling_rate != SAMPLE_RATE:
            raise FedvoxError(
                f"{name} takes audio at {preprocessor.sampling_rate} Hz. Choose a 16 kHz model."
            )
        known = Tokens(tokenizer, config.pad_token_id)
        if settings.vocabulary:
            if set(settings.vocabulary) != set(known.words):
                tokenizer = _new_head(
                    library, network, [word + WORD_END for word in settings.vocabulary], None
                )
        elif set(settings.alphabet) != set(known.alphabet):
            tokenizer = _new_head(library, network, settings.alphabet.replace(" ", "|"), "|")
    # The modules have taken their rates from the settings. A saved model keeps the seed's for its next user.
    _encoder(network.config).update(rates)
    if extractor := getattr(network.base_model, "feature_extractor", None):
        extractor._requires_grad = False  # Otherwise it asks for a gradient of the samples.
    return Pretrained(settings, network, preprocessor, tokenizer)


def save(model: Pretrained, folder: Path, extras: Mapping[str, Any]) -> None:
    """What `transformers.pipeline` loads, with `extras` in config.json. Any adapters must be merged."""
    network, preprocessor, tokenizer = model.parts
    with _transformers(str(folder)):
        network.config.update(dict(extras))
        # Copies, because the trained parameters are views of one buffer, which would pass for tied weights.
        tensors = {name: each.clone() for name, each in network.state_dict().items()}
        network.save_pretrained(folder, state_dict=tensors)
        preprocessor.save_pretrained(folder)
        tokenizer.save_pretrained(folder)


def _encoder(config: Any) -> Any:
    """The part of a configuration that describes the blocks."""
    return getattr(config, "encoder_config", None) or getattr(config, "audio_config", config)


def _configure(config: Any, settings: ModelSettings, name: str) -> dict[str, float]:
    """Change the configuration as the settings ask. Returns the dropout rates that it had."""
    # The model's own masks and layer drop draw from generators that are not keyed on the user, so ours stand
    # in. Without masks there is no `masked_spec_embed`, which would be random wherever a checkpoint lacks it.
    changes = dict.fromkeys(("mask_time_prob", "mask_feature_prob", "layerdrop"), 0.0)
    changes |= dict.fromkeys(_DROPOUTS, settings.dropout)
    encoder = _encoder(config)
    rates = {key: getattr(encoder, key) for key in _DROPOUTS if hasattr(encoder, key)}
    encoder.update({key: value for key, value in changes.items() if hasattr(encoder, key)})
    if settings.layer_drop and config.model_type not in LAYERED:
        raise FedvoxError(f"model.layer_drop does not work with a {config.model_type} model. Set it to 0.")
    if settings.depth > encoder.num_hidden_layers:
        raise FedvoxError(
            f"model.keep_blocks is {settings.depth}, and {name} has {encoder.num_hidden_layers}. Lower it."
        )
    encoder.num_hidden_layers = settings.depth
    return rates


def _new_head(library: Any, network: Any, tokens: Sequence[str], space: str | None) -> Any:
    """Give the network a head for `tokens`, and return their tokenizer."""
    if not hasattr(network, "lm_head"):
        raise FedvoxError(
            f"A {network.config.model_type} model cannot get a new head. Clear model.vocabulary and "
            "model.alphabet."
        )
    head = network.lm_head = nn.Linear(network.lm_head.in_features, 1 + len(tokens))
    with torch.no_grad():
        head.weight.zero_()
        # Starting at blanks makes a symbol one spike. From an even start it becomes a long run of frames,
        # and any doubt within the run is an insertion.
        head.bias.zero_()[0] = math.log(len(tokens) * _FRAMES_A_WORD / (10 if space else 1))
    network.config.update(
        {"vocab_size": 1 + len(tokens), "pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    )
    with TemporaryDirectory() as folder:
        listing = Path(folder) / "vocab.json"
        listing.write_text(json.dumps({token: n for n, token in enumerate(["<pad>", *tokens, "<unk>"])}))
        return library.Wav2Vec2CTCTokenizer(
            str(listing), bos_token=None, eos_token=None, word_delimiter_token=space or "|"
        )


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    """The library, without its progress bars and reports, and with its errors as ours."""
    library = require("transformers", "hf", f"The Hugging Face model {name}")
    reports = library.utils.logging
    level, bars = reports.get_verbosity(), reports.is_progress_bar_enabled()
    reports.set_verbosity_error()
    reports.disable_progress_bar()
    try:
        yield library
    except FedvoxError:
        raise
    except (
        AttributeError,
        ImportError,
        OSError,
        ValueError,
        TypeError,
        RuntimeError,
        SafetensorError,
    ) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise FedvoxError(
            f"Cannot use {name} as a Hugging Face CTC model: {reason}. "
            "Name a run folder, a model folder or a model on the hub."
        ) from None
    finally:
        reports.set_verbosity(level)
        if bars:
            reports.enable_progress_bar()
