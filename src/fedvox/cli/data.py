"""The commands that fetch corpora and make manifests."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvox.cli.output import Json, Overwrite, show, stderr
from fedvox.errors import FedvoxError
from fedvox.progress import ProgressLines

if TYPE_CHECKING:
    from fedvox.corpora.prepare import Prepared
    from fedvox.manifest.split import Split

app = typer.Typer()

Out = Annotated[Path, typer.Option(help="The folder to write to.", metavar="DIR")]


@app.command()
def download(
    name: Annotated[
        str,
        typer.Argument(
            help="speech-commands, mini-speech-commands, or a part such as librispeech-dev-clean."
        ),
    ],
    out: Out,
    url: Annotated[str | None, typer.Option(help="A mirror's address for the archive.")] = None,
    sha256: Annotated[str | None, typer.Option(help="A checksum in place of the built-in one.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Download a public corpus, check it and unpack it."""
    from rich.progress import DownloadColumn, Progress

    from fedvox.corpora.download import download

    with Progress(*Progress.get_default_columns(), DownloadColumn(), console=stderr) as bar:
        task, lines = bar.add_task("Downloading", total=None, visible=False), ProgressLines()

        def progress(received: int, total: int | None) -> None:
            bar.update(task, completed=received, total=total, visible=True)
            if not stderr.is_terminal:
                whole = f" of {total / 1e6:,.0f}" if total else ""
                lines.update(f"Downloaded {received / 1e6:,.0f}{whole} MB")

        result = download(name, out, url=url, sha256=sha256, progress=progress, overwrite=overwrite)
    text = f"{name} is in {result.path}. Next: fedvox prepare {out} --out {out / 'manifests'}"
    show({"name": name, "path": str(result.path)}, text, as_json)


@app.command()
def prepare(
    source: Annotated[Path, typer.Argument(help="A corpus folder, a table, or a NeMo or Lhotse manifest.")],
    out: Out,
    language: Annotated[
        str | None, typer.Option(help="A code such as fr or hi. By default, the one that the corpus states.")
    ] = None,
    corpus: Annotated[
        str | None,
        typer.Option(help="A name shared by the manifests whose speaker ids mean the same people."),
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Decode every clip, even where Common Voice lists its duration.")
    ] = False,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            help="A column to keep, beside age, gender, accent and site. Repeat it for more.",
            metavar="COLUMN",
        ),
    ] = None,
    untranscribed: Annotated[
        bool,
        typer.Option(
            "--untranscribed", help="Keep audio that has no text, and cut it at pauses if it is long."
        ),
    ] = False,
    column: Annotated[
        list[str] | None,
        typer.Option(
            help='The header of the audio, text, speaker, start, end or channel: speaker="Patient no.".',
            metavar="ROLE=NAME",
        ),
    ] = None,
    speakers: Annotated[
        Path | None,
        typer.Option(help="A table of people, joined by id. It may also say who is who.", metavar="TABLE"),
    ] = None,
    align: Annotated[
        str | None,
        typer.Option(
            help="Cut long recordings, and give each part its words, with this model.", metavar="MODEL"
        ),
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a manifest for each split of a corpus."""
    from fedvox.api.corpora import prepare

    prepared = prepare(
        source,
        out,
        language=language,
        corpus=corpus,
        verify=verify,
        keep=keep or (),
        untranscribed=untranscribed,
        columns=_columns(column or []),
        speakers=speakers,
        align=align,
        overwrite=overwrite,
    )
    notes = []
    if aligned := prepared.aligned:
        notes.append(
            f"Aligned {aligned['recordings']:,} recordings, and kept {aligned['audio_kept']:.1%} of their "
            f"audio ({aligned['hours']:,.2f} hours) and {aligned['words_kept']:.1%} of their "
            f"{aligned['words']:,} words."
            if aligned["recordings"]
            else "No recording was long enough to need aligning."
        )
    _show_manifests(prepared, as_json, notes)


def _columns(options: list[str]) -> dict[str, str]:
    columns = {}
    for option in options:
        role, _, title = option.partition("=")
        if not title.strip() or role in columns:
            raise FedvoxError(
                f'Cannot use --column {option}. Write each role once, as in speaker="Patient no.".'
            )
        columns[role] = title
    return columns


@app.command()
def split(
    manifest: Annotated[Path, typer.Argument(help="The manifest to divide.")],
    out: Out,
    part: Annotated[
        list[str] | None,
        typer.Option(help="A share of the speakers: --part seed=10 --part users=90.", metavar="NAME=PERCENT"),
    ] = None,
    iid: Annotated[bool, typer.Option("--iid", help="Give each utterance to a random user.")] = False,
    seed: Annotated[int, typer.Option(help="The same seed gives the same parts.")] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Divide a manifest by speaker, or reshuffle it to IID."""
    from fedvox.manifest.split import split

    _show_manifests(
        split(manifest, out, parts=_percentages(part or []), iid=iid, seed=seed, overwrite=overwrite), as_json
    )


def _percentages(parts: list[str]) -> dict[str, float]:
    percentages = {}
    for part in parts:
        name, _, percent = part.partition("=")
        if name in percentages:
            raise FedvoxError(f"Two parts are called {name!r}. Give each its own name.")
        try:
            percentages[name] = float(percent.removesuffix("%"))
        except ValueError:
            raise FedvoxError(f"Cannot read --part {part}. Write NAME=PERCENT, such as seed=10.") from None
    return percentages


def _show_manifests(result: "Prepared | Split", as_json: bool, notes: Sequence[str] = ()) -> None:
    lines = []
    for summary in result.splits.values():
        lines.append(
            f"{summary.path}: {summary.utterances:,} utterances, {summary.speakers:,} speakers, "
            f"{summary.hours:,.2f} hours"
        )
        if summary.untranscribed:
            lines.append(f"  without text: {summary.untranscribed:,}, for `fedvox label` or data.teacher")
        if spread := summary.minutes_per_speaker:
            lines.append("  minutes per speaker: " + ", ".join(f"{at} {spread[at]:.2f}" for at in spread))
    show(json.loads(json.dumps(asdict(result), default=str)), "\n".join([*lines, *notes]), as_json)
