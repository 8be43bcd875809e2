"""Reading and writing Hugging Face models of any kind."""

import json
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from fedvox.errors import FedvoxError
from fedvox.files import check_format
from fedvox.models.core.family import CONFIG, FORMAT, Config, Family, Runtime
from fedvox.models.core.model import SpeechModel
from fedvox.models.huggingface.checkpoints import model_folder
from fedvox.models.huggingface.library import transformers_for
from fedvox.models.huggingface.pretrained import Pretrained
from fedvox.speech.settings import AugmentSettings, ModelSettings

MARK = "fedvox"  # the key in config.json of a model that fedvox has trained


def pretrained_family(
    title: str, kind: type[Pretrained], recognises: Callable[[Config], bool], runtimes: Mapping[str, Runtime]
) -> Family:
    """The record of a family whose models transformers stores."""

    def read_settings(source: str, language: str | None) -> ModelSettings:
        config = _read_config(source)
        with transformers_for(source) as library:
            settings = kind.read_settings(library, source, config, language)
        if (mark := getattr(config, MARK, None)) is None:
            return settings
        check_format(Path(source, CONFIG), mark, FORMAT)
        return settings.model_copy(update={"train": tuple(mark.get("train", settings.train))})

    def choose_language(source: str, stated: str | None, listed: Collection[str]) -> str | None:
        with transformers_for(source) as library:
            return kind.choose_language(library, source, _read_config(source), stated, listed)

    def load(source: str, settings: ModelSettings) -> SpeechModel:
        with transformers_for(source) as library:
            return kind.load(library, source, _read_config(source), settings)

    return Family(
        title=title,
        library="transformers",
        recognises=recognises,
        is_trained=lambda config: config.get(MARK) is not None,
        read_settings=read_settings,
        load=load,
        save=_save,
        choose_language=choose_language,
        check=_check,
        reshapable=("alphabet",),
        runtimes=runtimes,
    )


def _read_config(source: str) -> Any:
    """Code that comes with a model is never run."""
    with transformers_for(source) as library:
        return library.AutoConfig.from_pretrained(model_folder(source), trust_remote_code=False)


def _check(model: ModelSettings, augment: AugmentSettings) -> None:
    if augment.voice or augment.room:
        raise FedvoxError(
            "augment.voice and augment.room change log-mel features, which a pretrained model does not take. "
            "Set both to 0, and change the audio with augment.speed and augment.snr."
        )


def _save(model: SpeechModel, folder: Path, trained: bool) -> None:
    """What `transformers.pipeline` loads. Any adapters must be merged."""
    assert isinstance(model, Pretrained)
    network, preprocessor, tokenizer = model.parts
    with transformers_for(str(folder)):
        if trained:
            network.config.update({MARK: {"format": FORMAT, "train": model.settings.train}})
        # Copies, because the trained parameters are views of one buffer, which would pass for tied weights.
        # A weight that really is tied is stored once, under its first name.
        tied = dict(network.named_parameters(remove_duplicate=False)).keys() - dict(
            network.named_parameters()
        )
        tensors = {
            name: tensor.detach().clone() if tensor.requires_grad else tensor.detach()
            for name, tensor in network.state_dict(keep_vars=True).items()
            if name not in tied
        }
        network.save_pretrained(folder, state_dict=tensors)
        preprocessor.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    forget_language_model(folder)


def forget_language_model(folder: Path) -> None:
    """A seed's n-gram model is not carried along, and `AutoProcessor` fails on a folder that names one."""
    for path in folder.glob("*config.json"):
        settings = json.loads(path.read_bytes())
        if settings.get("processor_class") == "Wav2Vec2ProcessorWithLM":
            path.write_text(json.dumps(settings | {"processor_class": "Wav2Vec2Processor"}, indent=2) + "\n")
