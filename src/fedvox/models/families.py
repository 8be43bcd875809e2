"""The table of model families."""

from fedvox.errors import FedvoxError
from fedvox.models.core.family import Config, Family
from fedvox.models.ctc.family import CTC
from fedvox.models.parakeet.family import PARAKEET
from fedvox.models.transformer.family import TRANSFORMER
from fedvox.models.whisper.family import WHISPER

# A checkpoint belongs to the first family that recognises it.
FAMILIES: dict[str, Family] = {
    "transformer": TRANSFORMER,
    "whisper": WHISPER,
    "parakeet": PARAKEET,
    "ctc": CTC,
}
WITHOUT_SEED = TRANSFORMER  # the family of a run that starts from random weights


def family_of(config: Config, source: str) -> Family:
    for family in FAMILIES.values():
        if family.recognises(config):
            return family
    raise FedvoxError(
        f"{source} is a {config.get('model_type')} model, which is not Whisper, Parakeet TDT or a CTC model. "
        "Choose one such as openai/whisper-tiny, nvidia/parakeet-tdt-0.6b-v3 or facebook/wav2vec2-base-960h."
    )
