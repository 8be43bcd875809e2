"""The record of the models in fedvox's own format: the paper's transformer, and users' own classes."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file

from fedvox.errors import FedvoxError
from fedvox.files import write_json
from fedvox.models.core.cpu_products import NARROWEST
from fedvox.models.core.family import CONFIG, FORMAT, WEIGHTS, Family, stored_settings
from fedvox.models.core.model import SpeechModel
from fedvox.models.onnx.conversion import convert, onnx_export_format
from fedvox.models.onnx.front_ends import LogMel
from fedvox.models.onnx.model import OnnxModel
from fedvox.models.transformer.model import Transformer
from fedvox.plugins import resolve
from fedvox.speech.settings import AugmentSettings, ModelSettings
from fedvox.tensor_files import write_tensors

ARCHITECTURES: dict[str, type[SpeechModel]] = {"transformer": Transformer}


def build_model(settings: ModelSettings) -> SpeechModel:
    architecture = resolve("architecture", settings.architecture, ARCHITECTURES)
    # A model folder may come from a stranger, so what its configuration names is never simply called.
    if not (isinstance(architecture, type) and issubclass(architecture, SpeechModel)):
        raise FedvoxError(
            f"model.architecture {settings.architecture!r} is not a subclass of fedvox.SpeechModel."
        )
    return architecture(settings)


def _load(source: str, settings: ModelSettings) -> SpeechModel:
    model, weights = build_model(settings), Path(source, WEIGHTS)
    try:
        model.load_state_dict(load_file(weights))
    except SafetensorError as error:
        raise FedvoxError(f"{weights} is corrupt ({error}). Restore it from a copy.") from None
    except RuntimeError as error:
        raise FedvoxError(f"{weights} does not fit {Path(source, CONFIG)}: {str(error)[:300]}") from None
    return model


def _save(model: SpeechModel, folder: Path, trained: bool) -> None:
    write_tensors(folder / WEIGHTS, model.state_dict())
    write_json(folder / CONFIG, {"format": FORMAT, "model": model.settings.model_dump()})


def _check(model: ModelSettings, augment: AugmentSettings) -> None:
    if model.keep_blocks or model.vocabulary:
        raise FedvoxError(
            "model.keep_blocks and model.vocabulary reshape a pretrained Hugging Face model, and init is "
            "none. Set them to null, or name such a model."
        )


def _to_onnx(model: SpeechModel, folder: Path, int8: bool, privacy: str) -> None:
    cure = "Give its class a traceable_logits method that works for any length"
    convert(model, LogMel(), [*model.symbols.alphabet, ""], folder, int8, privacy, cure)


TRANSFORMER = Family(
    title="CTC",
    library="fedvox",
    recognises=lambda config: "model_type" not in config,
    is_trained=lambda config: True,
    read_settings=lambda source, language: stored_settings(Path(source, CONFIG)),
    load=_load,
    save=_save,
    build=build_model,
    check=_check,
    bfloat16_on_cpu=lambda settings: settings.architecture == "transformer" and settings.width >= NARROWEST,
    runtimes={"onnx": onnx_export_format(_to_onnx, OnnxModel)},
)
