"""Exporting a model."""

from pathlib import Path

from fedvox.models.folder import find_model
from fedvox.runs import exporting


def export(
    model: str | Path,
    *,
    out: str | Path,
    format: str = "huggingface",
    int8: bool = False,
    language: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a run's, a model folder's or a Hugging Face model as a folder to ship, and return that folder.

    `format` is huggingface for `transformers.pipeline`, onnx for a CTC model, or ctranslate2 for Whisper.
    `int8` quantises the weights in the last two.
    `language` is for a multilingual model that fedvox has not trained.
    `overwrite` replaces the export of another model, or in another format.
    """
    path = Path(out).expanduser()
    exporting.export(find_model(model), path.absolute(), format, int8, language, overwrite)
    return path
