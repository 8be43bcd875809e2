"""What all Hugging Face models share: an encoder that is cut where training begins."""

import hashlib
import json
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.audio.reading import SAMPLE_RATE
from fedvox.errors import FedvoxError
from fedvox.models.core.model import SpeechModel
from fedvox.models.huggingface.checkpoints import ADAPTER_CONFIG, adapter_folder, folder_with, model_folder
from fedvox.models.huggingface.faster_layers import FasterLayers
from fedvox.models.huggingface.stages import FrozenEncoder, Stage, run_stages
from fedvox.plugins import require
from fedvox.speech.settings import ModelSettings, Precision

# Settings that only describe the files, or that a recipe's own take the place of.
_WITHOUT_EFFECT = re.compile(r"^_|version|_class$|architectures|dtype|drop|^mask_|use_cache")


class Pretrained(SpeechModel):
    """Its parameters keep the names that transformers gives them. `forward` takes its extractor's output.

    The class methods take the transformers module, the model's name or folder, and its configuration.
    """

    encoder_type = FrozenEncoder

    def __init__(self, settings: ModelSettings, network: Any, preprocessor: Any, tokenizer: Any) -> None:
        super().__init__(settings)
        self.parts = network, preprocessor, tokenizer  # In a tuple, the network does not become a child.
        for name, child in network.named_children():
            self.add_module(name, child)
        self.outputs = network.config.vocab_size
        self.prepare_to_run(self.compute_precision)

    @classmethod
    def read_settings(cls, library: Any, name: str, config: Any, language: str | None) -> ModelSettings:
        raise NotImplementedError

    @classmethod
    def choose_language(
        cls, library: Any, name: str, config: Any, stated: str | None, listed: Collection[str]
    ) -> str | None:
        """The model's `language` setting. Only a multilingual model has to be told one."""
        raise NotImplementedError

    @classmethod
    def load(cls, library: Any, name: str, config: Any, settings: ModelSettings) -> Self:
        raise NotImplementedError

    def stages(self) -> list[Stage]:
        """The chain from the preprocessor's output up, as far as it does not depend on a transcript."""
        raise NotImplementedError

    def fixed_settings(self) -> dict[str, str]:
        network, preprocessor, tokenizer = self.parts
        sources = {"preprocessor": preprocessor, "configuration": network.config}
        if network.can_generate():
            sources["generation"] = network.generation_config
        found = {
            f"{source} setting {name}": repr(value)
            for source, settings in sources.items()
            for name, value in settings.to_dict().items()
            if isinstance(value, int | float | str | list) and not _WITHOUT_EFFECT.search(name)
        }
        tokens = json.dumps([sorted(tokenizer.get_vocab().items()), tokenizer.pad_token])
        return found | {"vocabulary": hashlib.sha256(tokens.encode()).hexdigest()}

    def prepare_to_run(self, precision: Precision) -> None:
        """Hand every stage below the first trainable parameter to the extractor."""
        super().prepare_to_run(precision)
        stages, self._faster_layers = self.stages(), FasterLayers()
        trains = [any(each.requires_grad for each in nn.ModuleList(s.modules).parameters()) for s in stages]
        first = [*trains, True].index(True)
        self._frozen, self._stages = stages[:first], stages[first:]
        self.extractor = self.encoder_type(self.parts[0], self.parts[1], self._frozen, precision)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.parts[0].eval()
        for module in nn.ModuleList(self._running_modules()).modules():
            # BatchNorm keeps the seed's statistics: new ones would carry users' data around the noise.
            module.training = mode and not isinstance(module, nn.modules.batchnorm._BatchNorm)
        return self

    def _running_modules(self) -> list[nn.Module]:
        """Those above the cut, which have dropout in training."""
        return [module for stage in self._stages for module in stage.modules]

    def _skips_block(self, rng: np.random.Generator) -> bool:
        return bool(self.training and self.settings.layer_drop and rng.random() < self.settings.layer_drop)

    def _run_stages(self, features: Tensor, lengths: Sequence[int], rng: np.random.Generator) -> list[Tensor]:
        stages = [stage for stage in self._stages if not (stage.droppable and self._skips_block(rng))]
        clips = features.split(list(lengths))
        with self._faster_layers:
            return [
                each for group in self._run_together(lengths) for each in run_stages(stages, clips[group])
            ]

    def _run_together(self, lengths: Sequence[int]) -> list[slice]:
        """The groups in which a batch's clips pass through the stages."""
        return [slice(None)]


def load_network(
    library: Any, auto_class: Any, name: str, config: Any, purpose: str, optional: str | None = None
) -> tuple[Any, Any, bool]:
    """The network in float32, its preprocessor, and whether it lacks weights that start with `optional`."""
    network, report = auto_class.from_pretrained(
        model_folder(name),
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
    )
    preprocessor = library.AutoFeatureExtractor.from_pretrained(
        folder_with(name, "preprocessor_config.json", "processor_config.json"), trust_remote_code=False
    )
    unused = [key for key in report["missing_keys"] if key.endswith("masked_spec_embed")]
    for key in unused:  # A few kinds have one even without masks.
        nn.init.zeros_(network.get_parameter(key))
    absent = {key for key in report["missing_keys"] if optional and key.startswith(optional)}
    if missing := sorted(set(report["missing_keys"]) - set(unused) - absent):
        raise FedvoxError(
            f"{name} has no weights for {missing[0]}, so it would write nonsense. "
            f"Choose a model that was {purpose}."
        )
    if preprocessor.sampling_rate != SAMPLE_RATE:
        raise FedvoxError(f"{name} takes audio at {preprocessor.sampling_rate} Hz. Choose a 16 kHz model.")
    if adapter := adapter_folder(name):
        network = _merged(network, adapter)
    return network, preprocessor, bool(absent)


def _merged(network: Any, adapter: Path) -> Any:
    peft = require("peft", "hf", f"The adapter {adapter}")
    frozen = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}
    if not any(adapter.glob("adapter_model.*")):  # PEFT would look for them on the hub.
        raise FedvoxError(f"{adapter} has no adapter_model.safetensors. Restore the adapter's weights.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Found missing adapter keys")
            # Of the plain class, because those for a task expect a model of text.
            config = peft.PeftConfig.from_pretrained(str(adapter))
            config.task_type = None
            with torch.random.fork_rng([]):
                adapted = peft.PeftModel.from_pretrained(network, str(adapter), config=config)
    except UserWarning:
        raise FedvoxError(
            f"The weights in {adapter} do not fit its base model. Correct base_model_name_or_path in its "
            f"{ADAPTER_CONFIG}."
        ) from None
    merged = adapted.merge_and_unload()
    for name, parameter in merged.named_parameters():
        parameter.requires_grad_(name not in frozen)
    return merged


def replace_settings(config: Any, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Change those settings that the configuration has, and return what they were."""
    before = {key: getattr(config, key) for key in changes if hasattr(config, key)}
    config.update({key: changes[key] for key in before})
    return before
