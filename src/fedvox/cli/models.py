"""The commands that write a file from a model or for one: `label`, `lm` and `export`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import fedvox
from fedvox.cli.options import Language, Model, Precision
from fedvox.cli.output import Json, Overwrite, show
from fedvox.decoding.settings import ORDER
from fedvox.errors import counts_by_reason
from fedvox.speech.settings import MIN_CONFIDENCE

app = typer.Typer()


@app.command()
def export(
    model: Annotated[str, typer.Argument(help="A finished run, a model folder or a Hugging Face name.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    format: Annotated[
        str,
        typer.Option(help="huggingface (transformers), onnx for CTC and Parakeet, ctranslate2 for Whisper."),
    ] = "huggingface",
    int8: Annotated[
        bool, typer.Option("--int8", help="Quantise the weights, in onnx or ctranslate2.")
    ] = False,
    language: Language = None,
    boost: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Terms to favour, one a line. They are published with the model."),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a model as a folder to ship, with the privacy statement in its card."""
    path = fedvox.export(
        model, out=out, format=format, int8=int8, language=language, boost=boost, overwrite=overwrite
    )
    size = sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
    text = f"The model is in {path} ({size / 1e6:,.1f} MB). Its README.md states its use and its privacy."
    if boost:
        text += " The list of terms is published with it."
    if int8:
        text += " Quantising changes some transcripts, so score this folder with `fedvox eval`."
    show({"model": str(path), "format": format, "int8": int8, "bytes": size}, text, as_json)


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
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Transcribe the rows that have no text, to train on. The same command again resumes."""
    result = fedvox.label(
        model,
        manifest,
        out=out,
        min_confidence=min_confidence,
        language=language,
        precision=precision,
        overwrite=overwrite,
    )
    text = (
        f"{result.path}: {result.labelled:,} clips labelled by {result.label_by}, and {result.transcribed:,} "
        f"that had text already.\nDropped: {counts_by_reason(result.dropped)}."
    )
    show(asdict(result) | {"path": str(result.path)}, text, as_json)


@app.command()
def lm(
    text: Annotated[list[Path], typer.Argument(help="Public text, a sentence a line: UTF-8, or its .gz.")],
    out: Annotated[Path, typer.Option(help="The ARPA file to write.", metavar="FILE.arpa")],
    order: Annotated[int, typer.Option(help="The most words in an n-gram, from 2 to 6.")] = ORDER,
    language: Annotated[
        str | None, typer.Option(help="The text's language, such as en. Numbers are then spelt out.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Build an n-gram language model for --lm, from public text and never from users' transcripts."""
    built = fedvox.lm(text, out=out, order=order, language=language, overwrite=overwrite)
    summary = (
        f"Wrote {built.path}: a {order}-gram model of {built.vocabulary:,} distinct words, from "
        f"{built.words:,} words in {built.sentences:,} sentences. Give it to eval or transcribe with --lm."
    )
    show(asdict(built) | {"path": str(built.path)}, summary, as_json)
