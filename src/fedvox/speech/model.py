"""What fedvox asks of a speech model."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from fedvox.speech.ctc import Symbols
from fedvox.speech.extractor import Extractor
from fedvox.speech.settings import ModelSettings


class SpeechModel(nn.Module):
    """Subclass this to bring your own model, and name the class in `model.architecture`."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.outputs = len(settings.alphabet) + 1  # The blank is last.
        self.symbols, self.extractor = Symbols(settings.alphabet), Extractor()

    def forward(
        self, features: Tensor, lengths: Sequence[int], rng: np.random.Generator
    ) -> tuple[Tensor, list[int]]:
        """Logits [output frames, self.outputs], and the number of output frames of each utterance.

        `features` is [sum(lengths), 80]: normalised log-mel frames of the utterances, end to end.
        Randomness may come from `rng` or from PyTorch's default generator; both are seeded for each user.
        """
        raise NotImplementedError
