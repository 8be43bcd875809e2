"""Finding a recording's transcript, and reading it in whichever format it has."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from fedvox.audio.reading import Recording, measure, video_delay
from fedvox.corpora.readers.listing import Entry, visible
from fedvox.corpora.readers.transcripts.cues import Cue, joined
from fedvox.corpora.readers.transcripts.plain import read_transcript
from fedvox.corpora.readers.transcripts.roles import is_role
from fedvox.corpora.readers.transcripts.stm import read_stm
from fedvox.corpora.readers.transcripts.subtitles import read_subtitles
from fedvox.corpora.readers.transcripts.tiers import read_elan, read_textgrid
from fedvox.errors import FedvoxError, Unusable
from fedvox.manifest.segments import WINDOW_SECONDS
from fedvox.text.language import LANGUAGE_CODE, language_code

STM, ELAN = ".stm", ".eaf"
# Best first: tiers name their speakers.
_TIMED: dict[str, Callable[[Path], list[Cue]]] = {
    ELAN: read_elan,
    ".textgrid": read_textgrid,
    STM: lambda path: [cue for cues in read_stm(path).values() for cue in cues],
    **dict.fromkeys((".vtt", ".srt", ".ass", ".ssa"), read_subtitles),
}
_PLAIN = (".txt", ".normalized.txt", ".lab")  # The others are LibriTTS's and Montreal Forced Aligner's.
SUFFIXES = (*_TIMED, *_PLAIN)


def is_timed(name: str) -> bool:
    return name.lower().endswith(tuple(_TIMED))


class Transcripts:
    """Those among some files, by the name of the recording that each belongs to."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.files = [file for file in files if file.name.lower().endswith(SUFFIXES)]
        self._by_stem: dict[str, list[tuple[Path, str | None]]] = {}  # each with the language in its name
        for file in self.files:
            stem = file.stem.lower()
            self._by_stem.setdefault(stem, []).append((file, None))
            start, _, tag = stem.rpartition(".")
            if tag == "normalized" or (start and is_timed(file.name) and LANGUAGE_CODE.fullmatch(tag)):
                self._by_stem.setdefault(start, []).append((file, None if tag == "normalized" else tag))

    def candidates(self, audio: Path) -> list[tuple[Path, str | None]]:
        """For talk.mp4 they are such as talk.txt, talk.mp4.srt and talk.en.vtt, best first."""
        named = {
            file: tag
            for stem in (audio.stem, audio.name)
            for file, tag in self._by_stem.get(stem.lower(), ())
        }

        def rank(file: Path) -> tuple[int, bool, bool]:
            kind = max(place for place, suffix in enumerate(SUFFIXES) if file.name.lower().endswith(suffix))
            return kind, not file.name.startswith(audio.stem), not file.name.startswith(audio.name)

        return [(file, named[file]) for file in sorted(named, key=rank)]

    def of(self, audio: Path, language: str | None) -> Path | None:
        candidates = self.candidates(audio)
        plain = next((file for file, _ in candidates if not is_timed(file.name)), None)
        timed = [(file, tag) for file, tag in candidates if is_timed(file.name)]
        if plain and (not timed or _measured(str(audio)).seconds <= WINDOW_SECONDS):
            return plain
        codes = {language_code(tag) for _, tag in timed}
        for code in (language_code(language), "") if language else ("",):
            if code in codes:
                return next(file for file, tag in timed if language_code(tag) == code)
        if len(codes) > 1 or (codes and language):
            raise FedvoxError(
                f"{audio} has subtitles in {', '.join(sorted(codes))}, and a translation is no transcript. "
                "Give the language that is spoken as --language, or remove the subtitles in other languages."
            )
        return timed[0][0] if timed else None


def transcript_beside(audio: Path, language: str | None) -> Path | None:
    return (
        _in_folder(audio.parent, audio.parent.stat().st_mtime_ns).of(audio, language)
        if audio.parent.is_dir()
        else None
    )


@lru_cache(maxsize=256)
def _in_folder(folder: Path, modified: int) -> Transcripts:
    return Transcripts(filter(visible, map(folder.joinpath, sorted(os.listdir(folder)))))  # noqa: PTH208


def transcript_entries(transcript: Path, recording: Entry) -> Iterator[Entry]:
    """The whole of `recording` with its text, or else its segments."""
    if read := _TIMED.get(transcript.suffix.lower()):
        cues = read(transcript)
        if read is read_subtitles and (delay := _delay(recording.audio)):  # Their clock is the player's.
            cues = [replace(cue, start=max(0, cue.start - delay), end=cue.end - delay) for cue in cues]
        yield from cue_entries(transcript, cues, recording)
    else:
        yield recording._replace(text=read_transcript(transcript), from_transcript=True)


def cue_entries(transcript: Path, cues: list[Cue], recording: Entry) -> Iterator[Entry]:
    if any(cue.channel is not None for cue in cues) and _measured(recording.audio).channels == 1:
        cues = [replace(cue, channel=None) for cue in cues]  # Both sides of a call, already mixed.
    labels = {cue.label for cue in cues} - {None}
    if recording.speaker and len(labels) == 1 and all(map(is_role, filter(None, labels))):
        cues = [replace(cue, label=None) for cue in cues]  # Whoever has the only role is the known speaker.
    segments = list(joined(cues))
    if not segments:
        yield recording._replace(text="")
    for cue in segments:
        yield recording._replace(
            origin=f"{transcript}, at {cue.start:.2f} s",
            text=cue.text,
            offset=round(cue.start, 6),
            duration=round(cue.end - cue.start, 6),
            channel=recording.channel if cue.channel is None else cue.channel,
            problem=cue.problem,
            label=cue.label,
            from_transcript=True,
        )


def _delay(audio: str) -> float:
    with suppress(FedvoxError):  # Screening gives the reason.
        return video_delay(audio)
    return 0


def _measured(audio: str) -> Recording:
    with suppress(Unusable):  # Screening gives the reason.
        return measure(audio)
    return Recording(0)
