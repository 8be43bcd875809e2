"""CTC targets, loss and greedy decoding."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedvox.speech.packing import padded_rows, to_device


class Symbols:
    """What a model's outputs stand for: the characters of an alphabet, and then the blank."""

    def __init__(self, alphabet: str) -> None:
        self.alphabet, self.blank = alphabet, len(alphabet)

    def encode(self, text: str) -> list[int]:
        """Symbol numbers with a space at each end. Characters outside the alphabet are left out."""
        known = "".join(symbol for symbol in text if symbol in self.alphabet)
        return [self.alphabet.index(symbol) for symbol in " ".join(["", *known.split(), ""])]

    def text(self, numbers: list[int], language: str | None) -> str:
        """What symbols spell, in the form of a manifest of that language."""
        return " ".join("".join(self.alphabet[number] for number in numbers).split())


def decode(logits: Tensor, frames: Sequence[int], symbols: Symbols, language: str | None = None) -> list[str]:
    paths = logits.argmax(-1).cpu().split(list(frames))
    return [
        symbols.text([number for number, _ in groupby(path.tolist()) if number != symbols.blank], language)
        for path in paths
    ]


def ctc_loss(
    logits: Tensor, frames: Sequence[int], targets: Sequence[Sequence[int]], blank: int | None = None
) -> Tensor:
    """Summed over time and averaged over utterances. One with too few frames for its target counts as 0.

    Unless `blank` says otherwise, it is the last output.
    """
    sizes = np.array(frames)
    rows = to_device(padded_rows(sizes, sizes.cumsum() - sizes).T.ravel(), logits.device)
    log_probs = (
        logits.log_softmax(-1, torch.float32).index_select(0, rows).view(-1, len(frames), logits.shape[1])
    )
    total = functional.ctc_loss(
        log_probs,
        to_device(np.array([number for target in targets for number in target], np.int64), logits.device),
        torch.from_numpy(sizes),
        torch.tensor([len(target) for target in targets]),
        blank=logits.shape[1] - 1 if blank is None else blank,
        reduction="sum",
        zero_infinity=True,
    )
    return total / len(frames)
