"""Loading a model to recognise speech with."""

from fedvox.speech.decoding.settings import GREEDY, Guidance
from fedvox.speech.hardware import choose_device, choose_precision
from fedvox.speech.model import SpeechModel
from fedvox.speech.settings import PRETRAINED
from fedvox.speech.trainable import choose_trainable
from fedvox.storage.model_folder import ModelFolder


def load_recogniser(
    folder: ModelFolder,
    language: str | None,
    precision: str,
    as_trained: bool,
    guidance: Guidance = GREEDY,
    device_setting: str = "auto",
) -> SpeechModel:
    """Frozen `as_trained`, a pretrained model finds the features that its run has cached."""
    settings, device = (
        folder.settings(language).model_copy(update={"language": language}),
        choose_device(device_setting),
    )
    chosen = choose_precision(precision, device, settings.architecture == PRETRAINED)
    model = folder.load(settings)
    if not guidance.is_greedy:
        model.objective.guide(guidance, language)
    if as_trained:
        choose_trainable(model)
    model.prepare_to_run(chosen)
    return model.to(device)
