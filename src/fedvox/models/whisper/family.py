"""Whisper's record."""

from fedvox.models.huggingface.loading import pretrained_family
from fedvox.models.whisper.ctranslate2.model import CTRANSLATE2
from fedvox.models.whisper.model import WhisperModel

WHISPER = pretrained_family(
    "Whisper",
    WhisperModel,
    lambda config: config.get("model_type") == "whisper",
    {"ctranslate2": CTRANSLATE2},
)
