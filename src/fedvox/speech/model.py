"""What fedvox asks of a speech model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor, nn

from fedvox.data.log_mel import FRAMES_PER_SECOND
from fedvox.speech.features.extractor import Extractor
from fedvox.speech.objectives.ctc import Ctc
from fedvox.speech.objectives.objective import Objective
from fedvox.speech.objectives.symbols import Symbols
from fedvox.speech.settings import ModelSettings, Precision


class SpeechModel(nn.Module):
    """Subclass this to bring your own model, and name the class in `model.architecture`."""

    frames_per_second: float = FRAMES_PER_SECOND  # of the logits, at most

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.outputs = len(settings.alphabet) + 1  # The blank is last.
        self.symbols, self.extractor = Symbols(settings.alphabet), Extractor()
        self.compute_precision: Precision = "float32"

    @cached_property
    def objective(self) -> Objective:
        return Ctc(self.symbols, self.frames_per_second)

    def forward(
        self, features: Tensor, lengths: Sequence[int], rng: np.random.Generator
    ) -> tuple[Tensor, list[int]]:
        """Logits [output frames, self.outputs], and the number of output frames of each utterance.

        `features` is [sum(lengths), 80]: normalised log-mel frames of the utterances, end to end.
        Randomness may come from `rng` or from PyTorch's default generator; both are seeded for each user.
        """
        raise NotImplementedError

    def traceable_logits(self, features: Tensor) -> Tensor:
        """One utterance's logits in evaluation, by operations that an export to ONNX can trace.

        Override this if `forward` turns lengths into Python numbers, which a trace would keep as constants.
        """
        return self(features, [features.shape[0]], np.random.default_rng(0))[0]

    def block_stack(self) -> nn.ModuleList:
        """The blocks that `model.train` counts: a list of `model.blocks` modules; of several, the largest."""
        depth = self.settings.depth
        lists = [each for each in self.modules() if isinstance(each, nn.ModuleList) and len(each) == depth]
        return max(lists, key=lambda each: sum(p.numel() for p in each.parameters()), default=nn.ModuleList())

    def encoder_stack(self) -> nn.ModuleList:
        """The blocks that `encoder` counts in `model.train`. In a model without a decoder, the same ones."""
        return self.block_stack()

    def examples_at_once(self) -> int | None:
        """The most examples in one backward pass, if a batch's gradient should be gathered in parts."""
        return None

    def fixed_settings(self) -> dict[str, str]:
        """What else than its weights and `settings` decides what the model computes, by name."""
        return {}

    def prepare_to_run(self, precision: Precision) -> None:
        """Called once the parameters that will not be trained are frozen."""
        self.compute_precision = precision
