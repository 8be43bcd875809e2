"""Whisper's record."""

from dataclasses import replace

from fedvox.models.huggingface.loading import pretrained_family
from fedvox.models.whisper.ctranslate2.model import CTRANSLATE2
from fedvox.models.whisper.model import WhisperModel
from fedvox.models.whisper.shipped_terms import as_sequence_bias

_PRETRAINED = pretrained_family(
    "Whisper",
    WhisperModel,
    lambda config: config.get("model_type") == "whisper",
    {"ctranslate2": CTRANSLATE2},
)
WHISPER = replace(_PRETRAINED, carry_terms=as_sequence_bias)
