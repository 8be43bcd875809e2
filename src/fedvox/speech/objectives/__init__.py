"""What a model is trained to do: CTC, or predicting the next token of the transcript."""

from fedvox.speech.objectives.ctc import Ctc
from fedvox.speech.objectives.objective import Objective
from fedvox.speech.objectives.sequence_to_sequence import SequenceToSequence

OBJECTIVES: dict[str, type[Objective]] = {kind.name: kind for kind in (Ctc, SequenceToSequence)}
