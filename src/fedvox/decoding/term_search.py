"""A beam search over a sequence-to-sequence model's tokens, which favours a list of terms."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from fedvox.decoding.greedy import Decoded, Stepping, looped_tokens
from fedvox.decoding.settings import TOKEN_BEAM, TOKEN_BOOST_WEIGHT, Guidance, stated_or
from fedvox.decoding.sources import TermNode, read_terms, writable_forms
from fedvox.errors import FedvoxError
from fedvox.text.style import capitalised, lowered
from fedvox.text.words import spaced

_MARGIN = 8.0  # A hypothesis whose rank is further than this below the best is dropped.


@dataclass(frozen=True)
class _Hypothesis:
    tokens: tuple[int, ...]
    score: float  # the log probability, and the bonuses of whole terms
    term: TermNode | None = None  # the one under way
    bound: bool = False  # whether it has left the greedy choice for that term, and so must finish it
    row: int = 0  # the decoder's row that has read all but the last token
    earned: frozenset[TermNode] = frozenset()  # the terms whose bonus it has had
    log_probabilities: tuple[float, ...] = ()  # of its tokens

    @property
    def rank(self) -> float:
        return self.score + (self.term.advance if self.term else 0.0)

    def paid(self, term: TermNode) -> "_Hypothesis":
        """A term pays once. A decoder readily repeats itself, so a bonus each time would reward a loop."""
        if term in self.earned:
            return self
        return replace(self, score=self.score + (term.bonus or 0.0), earned=self.earned | {term})


class TermSearch:
    """Called as `greedy_search` is. Each term that a transcript has as whole words earns `weight` once.

    A hypothesis takes the likeliest token, except to write a term. So the result is the greedy transcript
    unless it has a term in it, and the search lacks a free beam's taste for transcripts that stop early.
    """

    def __init__(
        self, terms: Iterable[Sequence[int]], text: Callable[[Sequence[int]], str], weight: float, beam: int
    ) -> None:
        self._root, self._text, self._width = TermNode(), text, beam
        for tokens in terms:
            self._root.add(tokens, weight)
        self._firsts = torch.tensor(list(self._root.children))
        self._advances = torch.tensor([node.advance for node in self._root.children.values()])

    def __call__(
        self,
        decoding: Stepping,
        prompt: list[int],
        end: int,
        limits: Sequence[int],
        suppressed: list[int],
        suppressed_first: list[int],
    ) -> list[Decoded]:
        beams = [[_Hypothesis((), 0.0)] for _ in limits]
        ended: list[list[_Hypothesis]] = [[] for _ in limits]
        logits = decoding.step([prompt] * len(limits))
        logits[:, suppressed_first] = -torch.inf
        while True:
            logits[:, suppressed] = -torch.inf
            rows = enumerate(logits.log_softmax(1, torch.float32).cpu())
            for clip, limit in enumerate(limits):
                longer = [each for old in beams[clip] for each in self._successors(old, *next(rows))]
                beams[clip] = self._prune(longer, ended[clip], end, limit)
            going = [each for beam in beams for each in beam]
            if not going:
                return [_decoded(max(rivals, key=lambda one: one.score), end) for rivals in ended]
            if [each.row for each in going] != list(range(len(logits))):
                decoding.keep([each.row for each in going])
            logits = decoding.step([each.tokens[-1:] for each in going])

    def _successors(self, old: _Hypothesis, row: int, scores: Tensor) -> Iterator[_Hypothesis]:
        likeliest, term = int(scores.argmax()), old.term

        def take(token: int, node: TermNode | None, bound: bool, base: _Hypothesis = old) -> _Hypothesis:
            own = float(scores[token])
            chosen = (*old.log_probabilities, own)
            return _Hypothesis((*old.tokens, token), base.score + own, node, bound, row, base.earned, chosen)

        for token, node in term.children.items() if term else ():
            yield take(token, node, old.bound or token != likeliest)
        best = (scores[self._firsts] + self._advances).topk(min(self._width, len(self._firsts))).indices
        for token in dict.fromkeys([likeliest, *self._firsts[best].tolist()]):
            if term and term.bonus is not None and self._ends_word(old.tokens, token):
                yield take(token, self._root.children.get(token), token != likeliest, old.paid(term))
            elif not old.bound:
                yield take(token, self._root.children.get(token), token != likeliest)

    def _ends_word(self, tokens: tuple[int, ...], following: int) -> bool:
        """Whether the following token leaves the last word as it is, but for an ending such as 's."""
        before, after = self._text(tokens[-8:]), self._text([*tokens[-8:], following])
        return " " in spaced(after[len(before) - 1 : len(before) + 1].ljust(2)).replace("'", " ")

    def _prune(
        self, longer: list[_Hypothesis], ended: list[_Hypothesis], end: int, limit: int
    ) -> list[_Hypothesis]:
        """The hypotheses that go on. Those that stop, as they would in `greedy_search`, join `ended`."""
        distinct: dict[object, _Hypothesis] = {}
        for each in sorted(longer, key=lambda each: -each.rank):
            cut = 1 if each.tokens[-1] == end else looped_tokens(list(each.tokens))
            if not cut and len(each.tokens) < limit:
                distinct.setdefault((each.tokens, each.term), each)
            elif not each.bound:
                ended.append(each)
        # One that has fallen behind a whole transcript could catch up only by terms that it has yet to begin.
        ranked = [each for each in distinct.values() if not any(each.rank <= one.score for one in ended)]
        kept = [each for each in ranked[: self._width] if each.rank > ranked[0].rank - _MARGIN]
        if all(each.bound for each in kept):  # Every term under way may yet fail.
            kept += [each for each in ranked if not each.bound][:1]
        return kept


def term_search(
    guidance: Guidance,
    language: str,
    forms: Callable[[str], list[list[int]]],
    text: Callable[[Sequence[int]], str],
) -> TermSearch:
    """The search that `guidance` asks for. `forms` gives the ways to write a text in the model's tokens."""
    if guidance.lm is not None or guidance.boost is None:
        raise FedvoxError(
            "--lm is for CTC models. This one is sequence-to-sequence, as Whisper and Parakeet TDT are, and "
            "its decoder is a language model already. Leave out --lm, and favour names and terms with "
            "--boost."
        )
    terms = {
        term: [form for cased in cased_forms(term, language) for form in forms(cased)]
        for term in read_terms(Path(guidance.boost).expanduser())
    }
    weight = stated_or(guidance.boost_weight, TOKEN_BOOST_WEIGHT)
    return TermSearch(
        chain(*writable_forms(terms, guidance.boost)), text, weight, guidance.beam or TOKEN_BEAM
    )


def cased_forms(term: str, language: str) -> list[str]:
    """A term that is all in one case does not say which is right."""
    term = unicodedata.normalize("NFC", term)
    if not (term.isupper() or term.islower()):
        return [term]
    lower = lowered(term, language)
    title = " ".join(capitalised(word, language) for word in lower.split())
    return list(dict.fromkeys([term, lower, capitalised(lower, language), title]))


def _decoded(hypothesis: _Hypothesis, end: int) -> Decoded:
    tokens, log_probabilities = list(hypothesis.tokens), list(hypothesis.log_probabilities)
    if tokens[-1] == end:
        return Decoded(tokens[:-1], log_probabilities, ended=True)
    kept = len(tokens) - looped_tokens(tokens)
    return Decoded(tokens[:kept], log_probabilities, repeats=tokens[kept:])
