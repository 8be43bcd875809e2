"""Speaker-disjoint parts of a manifest, and the IID reshuffle."""

import filecmp
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from fedvox.errors import FedvoxError
from fedvox.manifest.copying import copy_rows
from fedvox.manifest.index import Manifest, Utterance
from fedvox.manifest.rows import written_by_fedvox
from fedvox.manifest.writing import write_manifest
from fedvox.outputs import Output


@dataclass(frozen=True)
class Summary:
    path: Path
    utterances: int
    speakers: int
    unattributed: int  # Utterances with no speaker.
    hours: float
    minutes_per_speaker: dict[str, float]  # min, p10, median, p90 and max; empty without speakers.
    untranscribed: int = 0  # Utterances that have no text yet.


class Tally:
    """Counts utterances on their way into a manifest, so that none has to be kept."""

    def __init__(self) -> None:
        self._utterances = self._unattributed = self._untranscribed = 0
        self._seconds: defaultdict[str | None, float] = defaultdict(float)

    def count(self, utterances: Iterable[Utterance]) -> Iterator[Utterance]:
        for utterance in utterances:
            self._utterances += 1
            self._unattributed += utterance.speaker is None
            self._untranscribed += utterance.untranscribed
            self._seconds[utterance.speaker] += utterance.duration
            yield utterance

    def count_speakers(self, manifest: Manifest, speakers: Iterable[str]) -> None:
        for speaker in speakers:
            rows = manifest.rows(speaker)
            self._utterances += len(rows)
            self._untranscribed += int(manifest.untranscribed[rows].sum())
            self._seconds[speaker] += float(manifest.durations[rows].sum())

    def summary(self, path: Path) -> Summary:
        minutes = [seconds / 60 for speaker, seconds in self._seconds.items() if speaker is not None]
        spread = {name: float(np.percentile(minutes, at)) for name, at in _PERCENTILES.items() if minutes}
        hours = sum(self._seconds.values()) / 3600
        return Summary(
            path, self._utterances, len(minutes), self._unattributed, hours, spread, self._untranscribed
        )


@dataclass(frozen=True)
class Split:
    splits: dict[str, Summary]


def split(
    manifest: str | Path,
    out: str | Path,
    *,
    parts: Mapping[str, float] | None = None,
    iid: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> Split:
    """Write `out/<name>.jsonl` for each part: all of them, or none.

    Args:
        manifest: The manifest to divide.
        out: The folder to write to. A file there that would change is refused.
        parts: Percent of the speakers by name, such as {"seed": 10, "users": 90}. A speaker's part depends
            on `seed` and their own id alone, so the shares are approximate, and a first part of 5 lies
            within one of 10.
        iid: Give each utterance of a part to a uniformly random one of its users. Without `parts`, the
            whole manifest becomes `<its name>-iid`.
        seed: Chooses the parts and the reshuffle.
        overwrite: Replace parts that would change.
    """
    if not parts and not iid:
        raise FedvoxError("Say how to split: --part NAME=PERCENT for each part, --iid, or both.")
    source = Manifest(manifest)
    if source.unattributed:
        raise FedvoxError(
            f"{source.path}: {source.unattributed} utterances have no speaker, so it cannot be split by "
            "speaker. Add the speakers, or remove those rows."
        )
    if source.iid:
        raise FedvoxError(f"{source.path} is reshuffled, so its users are not speakers. Split the original.")
    out = Path(out).expanduser()
    chosen = _partition(source, parts, seed, out) if parts else {f"{source.path.stem}-iid": source.speakers}

    splits = {}
    with ExitStack() as pending:
        for name, speakers in chosen.items():
            target, tally = out / f"{name}.jsonl", Tally()
            rows = np.sort(np.concatenate([source.rows(speaker) for speaker in speakers])).tolist()
            # A part with other speakers has another purpose: runs may rest on the earlier division.
            output = Output(target, ("split", sorted(speakers), iid and seed), [source.path], overwrite)
            scratch = pending.enter_context(output.file(private=True))
            if source.is_prepared and not iid:
                copy_rows(source, rows, scratch)
                tally.count_speakers(source, speakers)
            else:
                utterances = (source[row] for row in rows)
                counted = tally.count(_reshuffle(utterances, len(speakers), seed) if iid else utterances)
                write_manifest(scratch, counted, corpus=source.corpus, language=source.language, iid=iid)
            if target.exists() and not filecmp.cmp(scratch, target, shallow=False):
                output.check()  # before any part is renamed
            splits[name] = tally.summary(target)
    return Split(splits)


def _partition(source: Manifest, parts: Mapping[str, float], seed: int, out: Path) -> dict[str, list[str]]:
    if not all(percent > 0 for percent in parts.values()) or round(sum(parts.values()), 6) > 100:
        raise FedvoxError(f"Parts are percentages above 0 that add up to at most 100, not {dict(parts)}.")
    for name in parts:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise FedvoxError(f"{name!r} cannot name a part. Use letters, digits, '.', '-' and '_'.")
    positions = {speaker: 100 * _digest(f"{seed}/{speaker}") / 2**256 for speaker in source.speakers}
    ends = [round(end, 6) for end in accumulate(parts.values())]
    spans = dict(zip(parts, pairwise([0, *ends]), strict=True))
    if stored := _stored_parts(sorted(positions, key=positions.__getitem__), spans, out):
        return stored
    chosen = {}
    for name, (start, end) in spans.items():
        chosen[name] = [speaker for speaker, position in positions.items() if start <= position < end]
        if not chosen[name]:
            raise FedvoxError(
                f"{parts[name]:g}% of the {len(positions)} speakers in {source.path} leaves none for "
                f"{name!r}. Give it a larger percentage, or choose another --seed."
            )
    return chosen


def _stored_parts(
    speakers: list[str], spans: Mapping[str, tuple[float, float]], out: Path
) -> dict[str, list[str]] | None:
    """The parts in `out`, if they hold exactly these shares of these speakers. Runs may rest on them."""
    parts = {}
    for name, (start, end) in spans.items():
        parts[name] = speakers[round(len(speakers) * start / 100) : round(len(speakers) * end / 100)]
        path = out / f"{name}.jsonl"
        try:
            if not written_by_fedvox(path) or set(Manifest(path).true_speakers) != set(parts[name]):
                return None
        except FedvoxError:  # It is damaged, and only --overwrite will replace it.
            return None
    return parts


def _reshuffle(utterances: Iterator[Utterance], users: int, seed: int) -> Iterator[Utterance]:
    for number, utterance in enumerate(utterances):
        user = _digest(f"{seed}/{utterance.speaker}/{number}") % users
        yield replace(utterance, speaker=f"iid-{user}", true_speaker=utterance.speaker)


def _digest(key: str) -> int:
    """A uniform number that, unlike a library's generator, is the same in every version."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest())


_PERCENTILES = {"min": 0, "p10": 10, "median": 50, "p90": 90, "max": 100}
