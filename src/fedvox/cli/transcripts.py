"""The command that transcribes recordings."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fedvox.cli.options import (
    Beam,
    Boost,
    BoostWeight,
    Language,
    Lm,
    LmWeight,
    Model,
    Precision,
    UnknownPenalty,
    WordBonus,
)
from fedvox.cli.output import Json, Overwrite, show, stderr
from fedvox.errors import FedvoxError

app = typer.Typer()


@app.command()
def transcribe(
    model: Model,
    audio: Annotated[list[Path], typer.Argument(help="Audio or video files, of any length.")],
    format: Annotated[
        str, typer.Option(help="txt; json, with word times; or the subtitles srt or vtt.")
    ] = "txt",
    out: Annotated[Path | None, typer.Option(help="A folder that gets a file for each recording.")] = None,
    language: Language = None,
    precision: Precision = "float32",
    lm: Lm = None,
    boost: Boost = None,
    lm_weight: LmWeight = None,
    word_bonus: WordBonus = None,
    unknown_penalty: UnknownPenalty = None,
    boost_weight: BoostWeight = None,
    beam: Beam = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Transcribe recordings, as text or as subtitles. A file that fails does not stop the others."""
    from fedvox.api.transcripts import transcribe_each
    from fedvox.decoding.settings import Guidance

    format = format.lower()
    as_json = as_json or (format == "json" and out is None)
    if format in ("srt", "vtt") and out is None and (as_json or len(audio) > 1):
        raise FedvoxError("Each recording's subtitles are a file of their own. Name a folder with --out.")
    result: dict[str, list[dict[str, Any]]] = {"transcripts": [], "failed": []}
    guidance = Guidance(lm, boost, lm_weight, word_bonus, unknown_penalty, boost_weight, beam)
    for each in transcribe_each(model, audio, None, format, out, language, precision, guidance, overwrite):
        if each.transcript is None:
            stderr.print(f"Error: {each.error}")
            result["failed"].append({"audio": each.name, "error": str(each.error)})
        elif as_json:
            file = {"file": str(each.file)} if each.file else {}
            result["transcripts"].append({"audio": each.name} | each.transcript.as_json() | file)
        elif each.file or format == "txt":
            print(f"{each.name}\t{each.file or each.transcript}", flush=True)
        else:
            print(each.transcript, end="")
    if as_json:
        show(result, "", as_json)
    if result["failed"]:
        if len(audio) > 1:
            stderr.print(f"{len(result['failed']):,} of {len(audio):,} recordings were not transcribed.")
        raise typer.Exit(1)
