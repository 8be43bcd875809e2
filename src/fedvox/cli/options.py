"""The arguments of every command that uses a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fedvox.decoding.settings import (
    CTC_BEAM,
    CTC_BOOST_WEIGHT,
    LM_WEIGHT,
    TOKEN_BEAM,
    TOKEN_BOOST_WEIGHT,
    UNKNOWN_PENALTY,
    WORD_BONUS,
)

Model = Annotated[str, typer.Argument(help="A run folder, a model folder, an export or a Hugging Face name.")]
Language = Annotated[
    str | None, typer.Option(help="The language for a multilingual model, such as fr. It is never guessed.")
]
Precision = Annotated[str, typer.Option(help="The compute precision: float32, bfloat16 or auto.")]


def _decoding(text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Decoding")


Lm = Annotated[Path | None, _decoding("An ARPA language model, for a CTC model's beam search.", "FILE")]
Boost = Annotated[Path | None, _decoding("Names and terms to favour, one a line.", "FILE")]
LmWeight = Annotated[float | None, _decoding(f"The language model's weight. By default {LM_WEIGHT:g}.")]
WordBonus = Annotated[float | None, _decoding(f"Added for each word, with --lm. By default {WORD_BONUS:g}.")]
UnknownPenalty = Annotated[
    float | None, _decoding(f"For a word that the language model lacks. By default {UNKNOWN_PENALTY:g}.")
]
BoostWeight = Annotated[
    float | None,
    _decoding(
        f"By default {CTC_BOOST_WEIGHT:g} a letter for CTC, and {TOKEN_BOOST_WEIGHT:g} a term otherwise."
    ),
]
Beam = Annotated[
    int | None, _decoding(f"Hypotheses to keep. By default {CTC_BEAM} for CTC, and {TOKEN_BEAM} otherwise.")
]
