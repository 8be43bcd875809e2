"""The cues of Praat's TextGrids and ELAN's files, in which each speaker has a tier."""

import re
from bisect import bisect_right
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fedvox.corpora.readers.transcripts.cues import Cue
from fedvox.errors import FedvoxError, first_line, log

# What a tier holds, as in "words", "Ann - words" and "tx@Ann". Of a speaker's tiers, the first here wins.
_SPEECH = (
    *("transcription", "transcript", "orthography", "orthographic", "ortho", "ort", "text", "tx", "speech"),
    *(
        "utterances",
        "utterance",
        "utt",
        "sentences",
        "sentence",
        "phrases",
        "phrase",
        "segments",
        "ipu",
        "ipus",
    ),
    *("default", "words", "word"),
)
_NOT_SPEECH = re.compile(
    r"phon(?:e|eme|etic)?s?|pho|ipa|mau|kan|syllables?|tones?|breaks?|prosody|stress|pos|gloss(?:es)?|ge|mb|morph\w*"
    r"|ft|translations?|comments?|notes?|nt|noises?|events?|bell|gestures?|gaze|topics?|tasks?|silences|ref|misc"
)
_WHO = ("speaker", "speakers", "turns")  # a tier whose intervals hold names
_SILENCES = ("sil", "sp", "spn", "#", "_", "+", "xxx")
_SEPARATOR = re.compile(r"\s*[-@_:/()\[\]\"]\s*|\s+")


class _Tier(NamedTuple):
    name: str
    intervals: list[tuple[float, float, str]]
    participant: str | None = None


def read_textgrid(path: Path) -> list[Cue]:
    from praatio import textgrid
    from praatio.utilities.errors import PraatioException

    try:
        grid = textgrid.openTextgrid(str(path), False, "silence")
    except (PraatioException, ValueError, IndexError, AttributeError, OSError) as error:
        raise FedvoxError(
            f"Cannot read {path} as a TextGrid: {first_line(error)}. In Praat, give each tier its own name, "
            "and save it as a text file in UTF-8."
        ) from None
    tiers = [_Tier(tier.name, list(tier.entries)) for tier in grid.tiers if tier.tierType == "IntervalTier"]
    return _cues(path, tiers)


def read_elan(path: Path) -> list[Cue]:
    document, tiers = _open_elan(path), []
    for name, (aligned, referring, attributes, _) in document.tiers.items():
        # A dependent tier divides or comments on its parent, but for a `tx` under a tier of references.
        speaker, kind = _holds(name)
        if attributes.get("PARENT_REF") and (speaker == name.strip() or kind not in _SPEECH):
            continue
        spans = [
            (*document.get_parent_aligned_annotation(parent)[:2], text)
            for parent, text, *_ in referring.values()
        ]
        times = [
            (document.timeslots[start], document.timeslots[end], text)
            for start, end, text, *_ in [*aligned.values(), *spans]
        ]
        origin = sum(int(media.get("TIME_ORIGIN", 0)) for media in document.media_descriptors[:1])
        intervals = [
            ((origin + start) / 1000, (origin + end) / 1000, text)
            for start, end, text in times
            if None not in (start, end)
        ]
        if len({interval[:2] for interval in intervals}) == len(
            intervals
        ):  # Words may share their sentence's times.
            tiers.append(_Tier(name, intervals, attributes.get("PARTICIPANT", "").strip() or None))
    return _cues(path, tiers)


def elan_media(path: Path) -> list[str]:
    """The names of the recordings that an ELAN file links."""
    links = (
        media.get(key, "")
        for media in _open_elan(path).media_descriptors
        for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL")
    )
    return [unquote(link).replace("\\", "/").rpartition("/")[2] for link in links if link]


def _open_elan(path: Path) -> Any:
    from pympi.Elan import Eaf

    try:
        return Eaf(str(path), suppress_version_warning=True)
    except Exception as error:  # It raises the base class for XML that is not well formed.
        raise FedvoxError(
            f"Cannot read {path} as an ELAN file ({first_line(error)}). Save it again in ELAN."
        ) from None


def _holds(name: str) -> tuple[str | None, str]:
    """From a tier's name, its speaker and what it holds. A name alone is a speaker's speech."""
    parts = list(filter(None, _SEPARATOR.split(name)))
    kinds = [
        part
        for part in parts[:1] + parts[-1:]
        if part.lower() in _SPEECH or _NOT_SPEECH.fullmatch(part.lower())
    ]
    if not kinds:
        return name.strip() or None, _SPEECH[0]
    kind = min(kinds, key=lambda kind: kind.lower() in _SPEECH)
    speaker = name
    for word in kinds:
        speaker = speaker.replace(word, "", 1)
    return speaker.strip(' -@_:/()[]"') or None, kind.lower()


def _cues(path: Path, tiers: list[_Tier]) -> list[Cue]:
    spoken = [
        tier._replace(intervals=[span for span in tier.intervals if span[2].strip() not in ("", *_SILENCES)])
        for tier in tiers
    ]
    naming = next((tier for tier in spoken if tier.name.lower() in _WHO and len(spoken) > 1), None)
    best: dict[str | None, tuple[int, _Tier]] = {}
    for tier in spoken:
        speaker, kind = _holds(tier.name)
        if kind in _SPEECH and tier.intervals and tier is not naming:
            ranked = _SPEECH.index(kind), tier
            speaker = tier.participant or speaker
            if speaker in best and best[speaker][0] == ranked[0]:
                log.warning(
                    f"{path}: the tier {tier.name!r} is ignored, because {best[speaker][1].name!r} has that "
                    "speaker."
                )
            best[speaker] = min(best.get(speaker, ranked), ranked, key=lambda pair: pair[0])
    if len(best) > 1 and None in best:
        named = [tier for speaker, (_, tier) in best.items() if speaker]
        if _are_speakers(named, best[None][1]):
            del best[None]
        else:
            log.warning(
                f"{path}: only the tier {best[None][1].name!r} is read. If others are speakers', rename it."
            )
            best = {None: best[None]}
    cues = [
        Cue(start, end, " ".join(text.split()), speaker)
        for speaker, (_, tier) in best.items()
        for start, end, text in tier.intervals
    ]
    turns = sorted(naming.intervals) if naming and None in best else []
    return [_named(cue, turns) for cue in cues] if turns else cues


def _are_speakers(named: list[_Tier], plain: _Tier) -> bool:
    """Whether the tiers beside one such as "words" hold its speech by speaker, or much more speech."""
    intervals = [interval for tier in named for interval in tier.intervals]
    theirs, own = (
        {word for *_, text in spans for word in text.lower().split()}
        for spans in (intervals, plain.intervals)
    )
    their_seconds, own_seconds = (
        sum(end - start for start, end, _ in spans) for spans in (intervals, plain.intervals)
    )
    return 2 * len(own & theirs) > len(own) or their_seconds > 3 * own_seconds


def _named(cue: Cue, turns: list[tuple[float, float, str]]) -> Cue:
    middle = (cue.start + cue.end) / 2
    place = bisect_right(turns, middle, key=lambda turn: turn[0]) - 1
    if place < 0 or turns[place][1] < middle:
        return replace(cue, problem="no speaker named")
    return replace(cue, label=turns[place][2].strip())
