"""The seam between a model's outputs and text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from fedvox.audio.pauses import Cutting
from fedvox.decoding.settings import Guidance
from fedvox.decoding.timing import Span
from fedvox.manifest.index import Utterance
from fedvox.text.normalising import normalise


@dataclass(frozen=True)
class Hypothesis:
    """A clip's transcript, how sure the model is of it, and when it is spoken."""

    text: str  # as the model writes it
    confidence: float  # the geometric mean of the probabilities of its words, or of its tokens
    runaway: bool = False  # whether decoding had to be stopped, in a loop or at its limit
    spans: Sequence[Span] = ()  # its symbols or tokens, in order. They need not spell `text` exactly.


class Transcriber(ABC):
    """A family's search. `models.recognition` finds the speech, cuts long recordings and times the words."""

    whole_seconds: float  # A longer clip is cut at pauses and transcribed in pieces.
    cutting = Cutting()  # how long those pieces are
    recognition_seconds: float  # the audio that is transcribed at once
    # Whether the search can pass over whole sentences, as an attention decoder does. If so, speech that no
    # span covers is decoded again.
    skips_speech = False

    @abstractmethod
    def decode(
        self, model: nn.Module, clips: Sequence[np.ndarray], seconds: Sequence[float], language: str | None
    ) -> list[Hypothesis]:
        """A hypothesis for the features of each clip, which lasts `seconds`. No clip affects another's."""

    @abstractmethod
    def guide(self, guidance: Guidance, language: str | None) -> None:
        """Replace the greedy search by one that follows `guidance`, or refuse what it cannot follow."""


class Orthography:
    """How a model writes, which decides how it is scored. By default it can write any text."""

    normaliser = "basic"  # the one that scores this model, unless the user chooses another

    def plain_text(self, transcript: str, language: str | None) -> str:
        """A transcript in the form of a manifest's `text`."""
        return normalise(transcript, language)

    def reference(self, utterance: Utterance) -> str:
        """The normalised text that a transcript is scored against."""
        return utterance.text

    def folded(self, text: str, language: str | None) -> str:
        """A normalised reference or transcript, less the distinctions that this model is not held to."""
        return text
