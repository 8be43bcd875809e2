"""From matched phrases to segments: dropping what does not fit, and joining the rest."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from fedvox.labelling.alignment.listening import Phrase
from fedvox.labelling.alignment.matching import Match
from fedvox.labelling.alignment.script import SENTENCE, TURN, Script

NOT_IN_TEXT = "speech that is not in the transcript"
NOT_SPOKEN = "words that were not found in the audio"
MISFIT = "text that does not fit its audio"
TWO_SPEAKERS = "two speakers without a pause between them"

_LONGEST = 24  # seconds of a segment, before its margins
_MARGIN = 0.4  # seconds of pause that are kept at each end
_LONG_PAUSE = 3  # Seconds. No segment holds a longer one.
_SENTENCE_PAUSE = 0.5  # Seconds. Phrases that are closer are too short to judge apart.
_WORST_FIT, _SPARE_SCORE = -5, -100  # A sentence must reach the first for each letter, or the second in all.
_SPARE_LETTERS = 15  # by which what was heard and what was typed may differ in length, beside a half
_LEAST_RUN = 200  # the score of an unbroken run of phrases. Less is reached by chance.
# A cut is clear at a pause of so many seconds, between phrases with so high a score for each letter.
_CLEAR_PAUSE, _CLEAR_FIT = 0.7, 12
_SHORTEST = 1  # seconds of a segment that a clear cut makes


class Stretch(NamedTuple):
    """Seconds of the recording and words of its transcript. It is kept unless it has a `problem`."""

    start: float
    end: float
    first: int
    last: int  # the word after its last
    problem: str = ""


def stretches(
    phrases: Sequence[Phrase],
    lengths: Sequence[int],
    matches: Sequence[Match | None],
    script: Script,
    seconds: float,
) -> Iterator[Stretch]:
    """All of a recording's speech, in order. `lengths` are the numbers of letters that were heard."""
    pauses = [np.inf, *(second.start - first.end for first, second in pairwise(phrases)), np.inf]
    words = [match or Match(0, 0, 0) for match in matches]
    problems = [_own_problem(match, script) for match in matches]

    def runs(longest_pause: float, across_turns: bool = False) -> Iterator[range]:
        """Phrases that follow each other in the audio and in the text, and have the same problem or none."""
        starts = [
            number
            for number in range(len(phrases))
            if not number
            or problems[number] != problems[number - 1]
            or words[number].first != words[number - 1].end
            or (not problems[number] and pauses[number] > longest_pause)
            or (not problems[number] and not across_turns and script.breaks[words[number].first] == TURN)
        ]
        return (range(first, end) for first, end in pairwise([*starts, len(phrases)]))

    def fits(run: range) -> bool:
        heard = sum(lengths[number] for number in run)
        typed = script.starts[words[run[-1]].end] - script.starts[words[run[0]].first]
        alike = abs(heard - typed) <= _SPARE_LETTERS + min(heard, typed) / 2
        return alike and score(run) >= min(_SPARE_SCORE, _WORST_FIT * max(heard, typed))

    def score(run: range) -> int:
        return sum(words[number].score for number in run)

    def drop(misfits: list[range]) -> None:
        for number in chain(*misfits):
            problems[number] = problems[number] or MISFIT

    drop([run for run in runs(_SENTENCE_PAUSE) if not fits(run)])
    drop([run for run in runs(np.inf, across_turns=True) if score(run) < _LEAST_RUN])

    def fit_around(cut: int) -> float:
        return min(words[side].score / max(1, lengths[side]) for side in (cut - 1, cut))

    def span(run: range) -> float:
        return phrases[run[-1]].end - phrases[run[0]].start

    has_sentences = SENTENCE in script.breaks

    def is_clear(run: range, cut: int) -> bool:
        return (
            pauses[cut] >= _CLEAR_PAUSE
            and fit_around(cut) >= _CLEAR_FIT
            and (script.breaks[words[cut].first] >= SENTENCE or not has_sentences)
            and min(span(range(run.start, cut)), span(range(cut, run.stop))) >= _SHORTEST
        )

    def merit(run: range, cut: int) -> float:
        off_centre = abs((cut - run.start) / len(run) - 0.5)
        pause, text_break = min(pauses[cut], 1.5), script.breaks[words[cut].first]
        return pause + 0.3 * text_break + fit_around(cut) / 40 - off_centre / 2

    def divided(run: range) -> Iterator[range]:
        """Wherever a sentence clearly ends, and at the best pause of a run that is too long.

        Training can pack short segments again, but long ones alone teach a model little about short clips.
        """
        cuts = [cut for cut in run[1:] if span(run) > _LONGEST or is_clear(run, cut)]
        if problems[run[0]] or not cuts:
            yield run
            return
        cut = max(cuts, key=partial(merit, run))
        yield from divided(range(run.start, cut))
        yield from divided(range(cut, run.stop))

    for run in chain.from_iterable(map(divided, runs(_LONG_PAUSE))):
        start = max(0, phrases[run[0]].start - min(_MARGIN, pauses[run[0]] / 2))
        end = min(seconds, phrases[run[-1]].end + min(_MARGIN, pauses[run.stop] / 2))
        first, last = words[run[0]].first, words[run[-1]].end
        yield Stretch(start, end, first, last, problems[run[0]] or NOT_IN_TEXT * (first == last))


def unspoken(kept: Sequence[Stretch], words: int) -> Iterator[tuple[int, int]]:
    """The runs of a transcript's words that no stretch has."""
    edges = [0, *(word for stretch in kept if stretch.last for word in (stretch.first, stretch.last)), words]
    return ((first, end) for first, end in zip(edges[::2], edges[1::2], strict=True) if end > first)


def _own_problem(match: Match | None, script: Script) -> str:
    if match is None:
        return NOT_IN_TEXT
    return TWO_SPEAKERS * (TURN in script.breaks[match.first + 1 : match.end])
