"""The command that scores a model."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len

import fedvox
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
from fedvox.cli.output import Json, Overwrite, show

if TYPE_CHECKING:
    from fedvox.evaluation.evidence import Evaluation, GroupScore
    from fedvox.evaluation.terms import TermScore

app = typer.Typer()

_TERMS_SHOWN = 10  # --json has all.
_WIDEST_LABEL = 40  # A longer one gets a line of its own.


@app.command("eval")
def evaluate(
    model: Model,
    manifest: Annotated[str, typer.Argument(help="The manifest to score.")],
    against: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Compare with this model, speaker by speaker.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", help="Score each speaker, accent, age, gender, site or other kept column."
        ),
    ] = None,
    terms: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Give the recall and the false alarms of these terms, one a line."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.jsonl", help="Write each utterance's reference, transcript and errors."),
    ] = None,
    normaliser: Annotated[
        str | None,
        typer.Option(
            help="basic, english (Whisper's own) or english-with-brackets. By default it suits the model."
        ),
    ] = None,
    language: Language = None,
    precision: Precision = "float32",
    cache: Annotated[bool, typer.Option("--cache", help="Keep features on disk for the next model.")] = False,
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
    """Score a model: word and character error rates in percent, with a 95% interval."""
    score = fedvox.evaluate(
        model,
        manifest,
        against=against,
        by=by,
        terms=terms,
        out=out,
        overwrite=overwrite,
        cache=cache,
        normaliser=normaliser,
        language=language,
        precision=precision,
        lm=lm,
        boost=boost,
        lm_weight=lm_weight,
        word_bonus=word_bonus,
        unknown_penalty=unknown_penalty,
        boost_weight=boost_weight,
        beam=beam,
    )
    lines = _describe(score, against)
    if score.terms:
        lines += ["", *_describe_terms(score.terms, against)]
    if by and score.groups:
        lines += ["", *_group_table(by, score.groups)]
    show(asdict(score), "\n".join(lines), as_json)


def _describe(score: "Evaluation", other: str | None) -> list[str]:
    from fedvox.evaluation.evidence import FEWEST_SPEAKERS
    from fedvox.evaluation.verdict import comparison

    lines = [
        f"WER {score.wer:.2f}  CER {score.cer:.2f}  on {score.utterances:,} utterances "
        f"({score.words:,} words: "
        f"{score.substitutions:,} substituted, {score.deletions:,} deleted, {score.insertions:,} inserted), "
        f"with the {score.normaliser} normaliser{', ignoring accents' if score.ignores_accents else ''}"
    ]
    if score.interval:
        few = ", who are too few to rely on" if score.speakers < FEWEST_SPEAKERS else ""
        lines.append(
            f"95% interval of the WER: {_span(score.interval)}, over {score.speakers:,} speakers{few}."
        )
    else:
        lines.append("No interval: that takes two or more speakers, and a speaker on every row.")
    if other and score.against:
        lines.append(comparison(other, "WER", score.wer, score.against, score.speakers) + ".")
    return lines


def _describe_terms(terms: "TermScore", other: str | None) -> list[str]:
    def within(interval: tuple[float, float] | None, form: str) -> str:
        return f"95% interval {interval[0]:{form}} to {interval[1]:{form}}" if interval else "no interval"

    lines = ["Terms: none is in the references, so there is no recall."]
    if terms.recall is not None:
        counts = f"{terms.recognised:,} of {terms.spoken:,}"
        lines = [f"Terms: recall {terms.recall:.1f}%, {counts} ({within(terms.recall_interval, '.1f')})."]
    rate = f"{terms.false_alarm_rate:.2f} in 100 words ({within(terms.false_alarm_interval, '.2f')})"
    lines.append(f"False alarms: {terms.false_alarms:,}, or {rate}.")
    if against := terms.against:
        if against.recall is not None and against.recall_difference is not None:
            lines.append(
                f"{other} has a recall of {against.recall:.1f}%. This model's differs by "
                f"{against.recall_difference:+.1f} points ({within(against.recall_interval, '+.1f')})."
            )
        lines.append(
            f"{other} has {against.false_alarms:,} false alarms. This model's differ by "
            f"{against.false_alarm_difference:+.2f} in 100 words "
            f"({within(against.false_alarm_interval, '+.2f')})."
        )
    rows = [
        [term if term.isprintable() else repr(term), *(f"{number:,}" for number in astuple(count)), ""]
        for term, count in list(terms.by_term.items())[:_TERMS_SHOWN]
    ]
    return (
        [*lines, *_aligned([["term", "spoken", "recognised", "false alarms", ""], *rows])] if rows else lines
    )


def _group_table(key: str, groups: Mapping[str, "GroupScore"]) -> list[str]:
    from fedvox.evaluation.evidence import outcome

    compared = ["against", "difference", "95% interval"] * any(each.against for each in groups.values())
    rows = [[key, "speakers", "utterances", "WER", "95% interval", *compared, ""]]
    for label, group in groups.items():
        row = [label if label.isprintable() else repr(label), f"{group.speakers:,}", f"{group.utterances:,}"]
        row += [f"{group.wer:.1f}", _span(group.interval)]
        remark = ""
        if against := group.against:
            row += [f"{against.wer:.1f}", f"{against.difference:+.1f}", _span(against.interval, "+")]
            remark = outcome(against, group.speakers)
        rows.append([*row, "too small to judge" if group.too_small else remark])
    return _aligned(rows)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first and the last column are text, and the others numbers."""
    first = max((width for row in rows if (width := cell_len(row[0])) <= _WIDEST_LABEL), default=0)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][1:-1]
    lines = []
    for label, *numbers, remark in rows:
        room = first - cell_len(label)
        start = label + (" " * room if room >= 0 else "\n" + " " * first)
        lines.append("  ".join([start, *map(str.rjust, numbers, widths), remark]).rstrip())
    return lines


def _span(interval: tuple[float, float] | None, sign: str = "") -> str:
    return " to ".join(f"{end:{sign}.1f}" for end in interval) if interval else "-"
