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
    boost: str | Path | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a run's, a model folder's or a Hugging Face model as a folder to ship, and return that folder.

    `format` is huggingface for transformers, onnx for CTC and Parakeet, or ctranslate2 for Whisper.
    `int8` quantises the weights in the last two.
    `language` is for a multilingual model that fedvox has not trained.
    `boost` is a file of terms, one a line, that the export favours. They are published with it.
    `overwrite` replaces the export of another model, or in another format.
    """
    path = Path(out).expanduser()
    terms = None if boost is None else Path(boost).expanduser()
    exporting.export(find_model(model), path.absolute(), format, int8, language, overwrite, terms)
    return path
