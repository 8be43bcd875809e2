"""The command that labels audio which nobody has transcribed."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import fedvox
from fedvox.cli.model_options import Language, Model, Precision
from fedvox.cli.output import Json, show
from fedvox.data.unusable import counts_by_reason
from fedvox.speech.settings import MIN_CONFIDENCE

app = typer.Typer()


@app.command()
def label(
    model: Model,
    manifest: Annotated[str, typer.Argument(help="A manifest in which some rows have no text.")],
    out: Annotated[Path, typer.Option(help="The manifest to write.", metavar="FILE.jsonl")],
    min_confidence: Annotated[
        float, typer.Option(help="Drop a label whose words have a lower mean probability.")
    ] = MIN_CONFIDENCE,
    language: Language = None,
    precision: Precision = "float32",
    as_json: Json = False,
) -> None:
    """Transcribe the rows that have no text, to train on. The same command again resumes."""
    result = fedvox.label(
        model, manifest, out=out, min_confidence=min_confidence, language=language, precision=precision
    )
    text = (
        f"{result.path}: {result.labelled:,} clips labelled by {result.label_by}, and {result.transcribed:,} "
        f"that had text already.\nDropped: {counts_by_reason(result.dropped)}."
    )
    show(asdict(result) | {"path": str(result.path)}, text, as_json)
