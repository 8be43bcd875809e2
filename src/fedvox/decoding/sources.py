"""Reading the user's text and terms, which must not be anybody's transcripts."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from fedvox.corpora.readers.listing import AUDIO_SUFFIXES
from fedvox.errors import FedvoxError, log
from fedvox.progress import ProgressLines
from fedvox.text import normalise
from fedvox.text.lines import read_lines
from fedvox.text.numbers import NUMERAL, spell_numbers
from fedvox.text.words import spaced

MOST_WORDS = 100_000_000
MOST_TERMS, LONGEST_TERM = 50_000, 100

_JSON_ROW = re.compile(r'^\s*\[?\s*\{\s*"[^"]*"\s*:|"(?:audio_filepath|text)"\s*:')
_AUDIO = "|".join(map(re.escape, AUDIO_SUFFIXES))
# A cell that names a recording, with a delimiter beside it, as no sentence has.
_TABLE_ROW = re.compile(
    rf'(?:{_AUDIO})"?(?:[\t|]|[,;]\S)|[\t|,;]"?[^\s|,;]+(?:{_AUDIO})"?\s*$', re.IGNORECASE
)
_TABLE_LINES = 30  # A table shows itself at its top. Further down, a file's name is taken for prose.
_DELIMITERS = ",;\t"


def read_sentences(paths: Iterable[Path], language: str | None) -> Iterator[list[str]]:
    """Each line's words, normalised, with numbers spelt out where the language's rules leave no doubt."""
    progress, total = ProgressLines(), 0
    for path in paths:
        before = total
        for number, line in _public_lines(path):
            spoken = NUMERAL.search(line) and spell_numbers(line, language)
            if words := spaced(normalise(spoken or line, language)).split():
                yield words
            if (total := total + len(words)) > MOST_WORDS:
                raise FedvoxError(
                    f"At {path}, line {number}, the text passes the limit of {MOST_WORDS:,} words. "
                    "Use a part of it, or build the ARPA file with KenLM's lmplz, which works on disk."
                )
            progress.update(f"Reading {path}: line {number:,}")
        if total == before:
            raise FedvoxError(f"{path} has no words. Give plain text with a sentence on each line.")


def read_terms(path: Path) -> list[str]:
    """The distinct terms as written, without a list's bullets or a spreadsheet's empty cells."""
    terms: dict[str, None] = {}
    for number, line in _public_lines(path):
        term = re.sub(r"^[-*•]\s+", "", line.strip().strip(_DELIMITERS + ' "'))
        if len(term) > LONGEST_TERM or any(each in term for each in _DELIMITERS):
            raise FedvoxError(
                f"{path}, line {number} is not one term. Put each name or term on a line of its own, in at "
                f"most {LONGEST_TERM} characters, with no weight, comma, semicolon or tab."
            )
        if term:
            terms[" ".join(term.split())] = None
        if len(terms) > MOST_TERMS:
            raise FedvoxError(
                f"{path} has more than the limit of {MOST_TERMS:,} terms. Keep those that matter most, and "
                "put the others in a language model's text."
            )
    if not terms:
        raise FedvoxError(f"{path} has no terms. Put a name or a term on each line.")
    return list(terms)


def _belongs_to_a_corpus(path: Path) -> bool:
    """Kaldi, LibriSpeech and speakers' folders keep plain lines, which only their place gives away."""
    neighbour = {"text": "wav.scp", "transcripts.txt": "audio"}.get(path.name)
    if path.name.endswith(".trans.txt") or (neighbour and path.with_name(neighbour).exists()):
        return True
    return path.is_file() and any(path.with_suffix(suffix).is_file() for suffix in AUDIO_SUFFIXES)


def _public_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines, of a file that is not a listing of recordings with their transcripts."""
    of_corpus = _belongs_to_a_corpus(path)
    for number, line in enumerate(read_lines(path), 1):
        if of_corpus or _JSON_ROW.search(line) or (number <= _TABLE_LINES and _TABLE_ROW.search(line)):
            raise FedvoxError(
                f"{path}, line {number} looks like a row of a manifest or of a corpus's listing. A language "
                "model or a list of terms repeats its text without noise, so one made from users' "
                "transcripts would leak what they said. Give public text, as plain lines."
            )
        if "\0" in line:
            raise FedvoxError(f"{path} is not UTF-8 text. Save it as plain text in UTF-8.")
        yield number, line


Form = TypeVar("Form")


@dataclass(eq=False, slots=True)
class TermNode:
    """The beginning of one or more terms."""

    children: dict[Any, "TermNode"] = field(default_factory=dict)
    bonus: float | None = None  # for the term that ends here, if one does
    # A share of a term's bonus, lent so that it stays in the beam until it is whole.
    advance: float = 0.0

    def add(self, term: Sequence[Hashable], bonus: float) -> None:
        node = self
        for length, unit in enumerate(term, 1):
            node = node.children.setdefault(unit, TermNode())
            node.advance = max(node.advance, bonus * length / len(term))
        node.bonus = bonus


def writable_forms(forms: Mapping[str, Form], source: str | Path) -> list[Form]:
    """Each term's form for the model, unless it is empty, which means that the model cannot write it."""
    if lost := [term for term, form in forms.items() if not form]:
        listed = ", ".join(lost[:10]) + ", ..." * (len(lost) > 10)
        cure = "Write numbers and signs as they are spoken, in the model's own letters or words."
        if len(lost) == len(forms):
            raise FedvoxError(f"The model cannot write any term in {source} ({listed}). {cure}")
        log.warning(f"The model cannot write {len(lost):,} of the terms in {source} ({listed}). {cure}")
    return [form for form in forms.values() if form]
