"""A Hugging Face CTC model as a SpeechModel."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.errors import FedvoxError
from fedvox.speech.model import SpeechModel
from fedvox.speech.pretrained.lower import Lower
from fedvox.speech.pretrained.stages import run_stages, stages_of
from fedvox.speech.pretrained.symbols import Tokens
from fedvox.speech.settings import ModelSettings


class Pretrained(SpeechModel):
    """Its parameters keep the names that transformers gives them. `forward` takes its extractor's output."""

    def __init__(self, settings: ModelSettings, network: Any, preprocessor: Any, tokenizer: Any) -> None:
        super().__init__(settings)
        self.parts = network, preprocessor, tokenizer  # In a tuple, the network does not become a child.
        for name, child in network.named_children():
            self.add_module(name, child)
        self.outputs = network.config.vocab_size
        self.symbols = Tokens(tokenizer, network.config.pad_token_id)
        self.cut()

    def cut(self) -> None:
        """Hand every stage below the first trainable parameter to the extractor."""
        network, preprocessor, _ = self.parts
        stages = stages_of(network)
        trains = [any(each.requires_grad for each in nn.ModuleList(s.modules).parameters()) for s in stages]
        first = trains.index(True)
        head = getattr(network, "lm_head", None)
        if head and not (head.weight.requires_grad or head.weight.any()):
            raise FedvoxError(
                "A new head starts at zero, so nothing can learn unless it does. Add head to model.train."
            )
        self._frozen, self._stages = stages[:first], stages[first:]
        self._by_frame = first == len(stages) - 1 and hasattr(network, "lm_head")
        self.extractor = Lower(network, preprocessor, self._frozen)
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        self.parts[0].eval()
        for stage in self._stages:
            for module in nn.ModuleList(stage.modules).modules():
                # BatchNorm keeps the seed's statistics: new ones would carry users' data around the noise.
                module.training = mode and not isinstance(module, nn.modules.batchnorm._BatchNorm)
        return self

    def forward(
        self, features: Tensor, lengths: Sequence[int], rng: np.random.Generator
    ) -> tuple[Tensor, list[int]]:
        if self._by_frame:  # A head alone sees each frame by itself, so all clips go through it at once.
            return self._stages[0].run(features), list(lengths)
        drop = self.settings.layer_drop if self.training else 0
        stages = [stage for stage in self._stages if not (stage.droppable and drop and rng.random() < drop)]
        logits = run_stages(stages, features.split(list(lengths)))
        return torch.cat(logits), [len(each) for each in logits]
