"""Building a language model."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fedvox.decoding.arpa import write_arpa
from fedvox.decoding.kneser_ney import END, estimate, number_words
from fedvox.decoding.settings import ORDER, ORDERS
from fedvox.decoding.sources import read_sentences
from fedvox.errors import FedvoxError
from fedvox.outputs import Output
from fedvox.text.language import LANGUAGE_CODE


@dataclass(frozen=True)
class LanguageModel:
    """`sentences` and `words` count the text, `vocabulary` its distinct words, and `ngrams` each order's."""

    path: Path
    sentences: int
    words: int
    vocabulary: int
    ngrams: list[int]


def lm(
    text: str | Path | Iterable[str | Path],
    *,
    out: str | Path,
    order: int = ORDER,
    language: str | None = None,
    overwrite: bool = False,
) -> LanguageModel:
    """Write an n-gram model in ARPA format, from files of public text with a sentence on each line.

    With a `language`, the text is normalised as that language's manifests are, and numbers are spelt out.
    Manifests are refused, because the model would publish what their speakers said.
    """
    paths = [Path(each).expanduser() for each in ([text] if isinstance(text, str | Path) else text)]
    out = Path(out).expanduser()
    if not paths:
        raise FedvoxError("A language model needs text. Name at least one file.")
    if order not in ORDERS:
        raise FedvoxError(f"--order is {order}. It must be from {ORDERS[0]} to {ORDERS[-1]}.")
    if language is not None and not LANGUAGE_CODE.fullmatch(language):
        raise FedvoxError(f"--language is {language!r}. Give a code such as en or pt-BR.")
    output = Output(out, "lm", paths, overwrite).check()
    vocabulary, numbered = number_words(read_sentences(paths, language))
    tables = estimate(numbered, len(vocabulary), order)
    with output.file() as scratch:
        write_arpa(scratch, vocabulary, tables)
    sentences = int((numbered == vocabulary.index(END)).sum())
    counts = [len(table.words) for table in tables]
    return LanguageModel(out, sentences, len(numbered) - 2 * sentences, len(vocabulary) - 3, counts)
