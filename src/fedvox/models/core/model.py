"""What fedvox asks of a speech model."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fedvox.audio.log_mel import FRAMES_PER_SECOND
from fedvox.models.core.ctc import CtcObjective, CtcTranscriber
from fedvox.models.core.hardware import computing_in, device_of
from fedvox.models.core.objective import Objective
from fedvox.models.core.symbols import Symbols
from fedvox.models.core.transcriber import Orthography, Transcriber
from fedvox.speech.extractor import Extractor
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
        return CtcObjective(self.symbols, self.frames_per_second)

    @cached_property
    def transcriber(self) -> Transcriber:
        return CtcTranscriber(self.symbols)

    @cached_property
    def orthography(self) -> Orthography:
        return self.symbols

    def computing(self) -> AbstractContextManager[object]:
        """While this lasts, arithmetic has the precision that the model was prepared for."""
        return computing_in(self.compute_precision, device_of(self))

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

    def damping(self, layer: str) -> float:
        """A factor of at most 1 on the named parameter's calibrated scale, in the rounds of a run."""
        return 1.0

    def seconds_at_once(self) -> float | None:
        """The most padded audio in one backward pass, if a batch's gradient should be gathered in parts."""
        return None

    def fixed_settings(self) -> dict[str, str]:
        """What else than its weights and `settings` decides what the model computes, by name."""
        return {}

    def prepare_to_run(self, precision: Precision) -> None:
        """Called once the parameters that will not be trained are frozen."""
        self.compute_precision = precision


class ExportedModel(SpeechModel):
    """A model that another runtime computes. It recognises speech on the CPU, and cannot be trained."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        # Callers find a model's device from its first parameter, and the weights are the runtime's.
        self.placeholder = nn.Parameter(torch.empty(0), requires_grad=False)

    def prepare_to_run(self, precision: Precision) -> None:
        """The precision was fixed by the export."""
