"""The step from a manifest of long recordings to one of their segments."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import groupby, pairwise
from pathlib import Path

from fedvox.corpora.people import NOBODY
from fedvox.errors import FedvoxError
from fedvox.files import make_folder
from fedvox.labelling.alignment.listening import Phrase, listen
from fedvox.labelling.alignment.matching import match_phrases
from fedvox.labelling.alignment.script import Script, letters_of
from fedvox.labelling.alignment.segmenting import NOT_SPOKEN, stretches, unspoken
from fedvox.labelling.journal import open_journal
from fedvox.labelling.teachers import ModelTeacher
from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.segments import WINDOW_SECONDS
from fedvox.models.folder import ModelFolder, find_model
from fedvox.progress import ProgressLines
from fedvox.text import normalise

Skip = Callable[[str, str, str], None]  # takes where something is, why it is left out, and its words


class Aligner:
    """Each recording is aligned alone, so no segment depends on another recording."""

    def __init__(self, model: str | Path, journal: Path, name_of: Callable[[ModelFolder, str], str]) -> None:
        """The `journal` keeps what the model heard, so that a second call only has to do the rest.

        `name_of` gives the rows' `aligned_by`, by which a run knows what the model has spent on its speakers.
        """
        find_model(model)  # A wrong name is refused before the corpus is read.
        self._model, self._journal, self._name_of = model, journal, name_of
        self._totals: Counter[str] = Counter()

    def segments(self, manifest: Manifest, skip: Skip) -> Iterator[Utterance]:
        """Adjacent rows of the same audio are the passages of its transcript. A short clip stays as it is."""
        teacher = ModelTeacher(self._model, None, manifest.languages)
        load, progress = cache(lambda: teacher.load().eval()), ProgressLines()
        total = sum(rows[0].duration for rows in _recordings(manifest) if _needs_aligning(rows))
        name, done = self._name_of(teacher.folder, teacher.name), 0.0
        make_folder(self._journal.parent)
        with open_journal(self._journal, f"{teacher.journal_name}, timed") as journal:
            for passages in _recordings(manifest):
                if not _needs_aligning(passages):
                    yield from passages
                    continue
                recording, phrases = passages[0], []
                try:
                    for phrase in listen(recording, load, journal):
                        phrases.append(phrase)
                        progress.update(
                            f"Aligning: {(done + phrase.end) / 60:,.0f} of {total / 60:,.0f} minutes."
                        )
                except FedvoxError as error:
                    load()  # If it is the model that fails, that is the error.
                    skip(recording.audio, "unreadable audio", str(error))
                else:
                    for segment in self._matched(passages, phrases, skip):
                        yield replace(segment, aligned_by=name)
                done += recording.duration

    def shares(self) -> dict[str, float]:
        """What it was given, and the shares of that which it kept, from 0 to 1."""
        totals = self._totals
        return {
            "recordings": totals["recordings"],
            "hours": totals["frames"] / 360_000,
            "words": totals["words"],
            "audio_kept": totals["frames_kept"] / max(1, totals["frames"]),
            "words_kept": totals["words_kept"] / max(1, totals["words"]),
        }

    def _matched(self, passages: list[Utterance], phrases: list[Phrase], skip: Skip) -> Iterator[Utterance]:
        recording, language = passages[0], passages[0].language
        script, offset = Script(passages, language), recording.offset or 0
        heard = [letters_of(phrase.heard, language) for phrase in phrases]
        pauses = [float("inf"), *(second.start - first.end for first, second in pairwise(phrases))]
        matches = match_phrases(heard, pauses, script)
        parts = list(stretches(phrases, list(map(len, heard)), matches, script, recording.duration))
        self._totals.update(recordings=1, frames=round(100 * recording.duration), words=len(script))
        for start, end, first, last, problem in parts:
            written = script.text(first, last)
            if not problem and script.passage(first).speaker == NOBODY:
                problem = "turn that is left out by --speakers, or has no words"
            if problem:
                skip(
                    f"{recording.audio}, {offset + start:.1f} to {offset + end:.1f} s",
                    problem,
                    written or "no words",
                )
                continue
            self._totals.update(frames_kept=round(100 * (end - start)), words_kept=last - first)
            text, start, end = normalise(written, language), round(start, 3), math.floor(1000 * end) / 1000
            yield replace(
                script.passage(first),
                text=text,
                written=None if written == text else written,
                offset=round(offset + start, 6),
                duration=round(end - start, 3),
            )
        for first, last in unspoken(parts, len(script)):
            skip(f"{recording.audio}, words {first + 1:,} to {last:,}", NOT_SPOKEN, script.text(first, last))


def _recordings(manifest: Manifest) -> Iterator[list[Utterance]]:
    return (
        list(rows)
        for _, rows in groupby(manifest, lambda row: (row.audio, row.offset, row.duration, row.channel))
    )


def _needs_aligning(passages: list[Utterance]) -> bool:
    return bool(passages[0].text) and (len(passages) > 1 or passages[0].duration > WINDOW_SECONDS)
